// SPDX-License-Identifier: GPL-2.0

//! Timing calls from their Receive to their reply, and what they wait for on the way.

use super::{
    call::CallState,
    connection::{
        Clocks,
        Connection,
        Open, //
    }, //
};
use crate::proto::timing::{
    Wait,
    Waiters, //
};
use core::mem;

impl Connection {
    /// This needs no lock, since nfsd may have a call for longer than its connection lasts.
    pub(super) fn forget_age(&self, call: &mut CallState) {
        if let Some(ages) = self.ages.as_ref() {
            ages.end(mem::take(&mut call.ticket));
        }
    }
}

impl Open<'_> {
    /// Starts the clock of a call that has just been taken in.
    ///
    /// If a thread had to come and poll for it, it arrived with the interrupt. Of any that the same
    /// poll finds behind it, we do not know that.
    pub(super) fn start_clock(&mut self, call: &mut CallState) {
        let now = self.now();
        call.arrived_at = self.state.clocks.interrupted_at.take().unwrap_or(now);
        self.connection
            .traffic
            .waited((Wait::Thread, now.saturating_sub(call.arrived_at)));
        if let Some(ages) = self.connection.ages.as_ref() {
            call.ticket = ages.begin(call.arrived_at);
        }
    }

    /// Stops the clock of a call that is about to be answered, unless that has been tried before.
    pub(super) fn stop_clock(&self, call: &mut CallState) {
        if call.has_credit {
            self.connection.forget_age(call);
            self.connection
                .traffic
                .answered(call.arrived_at, self.now());
        }
    }

    /// Notes that the next poll is one that has waited for a thread.
    pub(super) fn backdate_poll(&mut self) {
        self.state.clocks.interrupted_at = Some(self.connection.handoff.interrupted_at());
    }

    /// Notes how many calls wait at each stage, and what for. Only a step changes that.
    ///
    /// `needs_thread` is the result of [`Open::reserve_reply`].
    #[inline]
    pub(super) fn time_queues(&mut self, needs_thread: bool) {
        let (to_read, ready) = (self.state.to_read.len(), self.state.ready.len());
        let lacking = |is_full| {
            if is_full {
                Wait::SendQueue
            } else {
                Wait::Memory
            }
        };
        let before_reads = lacking(to_read > 0 && self.is_backlogged());
        self.time_stage(|clocks| &mut clocks.before_reads, to_read, before_reads);
        self.time_stage(
            |clocks| &mut clocks.in_reads,
            self.state.clocks.reading,
            Wait::Read,
        );
        let cause = match needs_thread {
            true => Wait::Thread,
            false => lacking(ready > 0 && self.is_congested()),
        };
        if self.time_stage(|clocks| &mut clocks.ready, ready, cause) {
            self.connection
                .queued
                .set(if needs_thread { ready } else { 0 });
        }
    }

    /// Returns whether anything has changed.
    #[inline(always)]
    fn time_stage(
        &mut self,
        stage: impl Fn(&mut Clocks) -> &mut Waiters,
        count: usize,
        cause: Wait,
    ) -> bool {
        let has_changed = !stage(&mut self.state.clocks).is(count, cause);
        if has_changed {
            let now = self.now();
            self.connection
                .traffic
                .waited(stage(&mut self.state.clocks).update(count, cause, now));
        }
        has_changed
    }

    /// Counts the waits that are still going on.
    pub(super) fn lap_queues(&mut self) {
        let now = self.now();
        let Clocks {
            before_reads,
            in_reads,
            ready,
            ..
        } = &mut self.state.clocks;
        for stage in [before_reads, in_reads, ready] {
            self.connection.traffic.waited(stage.lap(now));
        }
    }
}
