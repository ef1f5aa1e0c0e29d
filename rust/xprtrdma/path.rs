// SPDX-License-Identifier: GPL-2.0

//! A way to reach the server, and what has become of the connections over it.

use super::settings;
use crate::{
    endpoint::{
        status::OnDevice,
        Cause,
        LocalEnd,
        Reason, //
    },
    os::{
        self,
        log, //
    },
    proto::{
        retry::{
            ConnectHistory,
            LogLine,
            Outcome, //
        },
        Millis, //
    }, //
};
use core::net::SocketAddr;

/// A destination, with its back-off and its last error. Routing chooses the source.
///
/// It knows nothing of calls or of sunrpc.
pub(super) struct Path {
    destination: SocketAddr,
    history: ConnectHistory<Reason>,
    /// When the next attempt may start.
    next_start: Millis,
}

impl Path {
    pub(super) fn new(destination: SocketAddr) -> Self {
        Self {
            destination,
            history: ConnectHistory::default(),
            next_start: 0,
        }
    }

    pub(super) fn destination(&self) -> SocketAddr {
        self.destination
    }

    pub(super) fn last_error(&self) -> Option<Reason> {
        self.history.last_cause()
    }

    /// Returns whether that is another host.
    pub(super) fn set_destination(&mut self, destination: SocketAddr) -> bool {
        core::mem::replace(&mut self.destination, destination).ip() != destination.ip()
    }

    /// Lets the next attempt start at once, because the network has changed.
    pub(super) fn reset_backoff(&mut self) {
        self.history.reset_backoff();
        self.next_start = 0;
    }

    /// Chooses when the next attempt may start.
    pub(super) fn schedule_attempt(&mut self) {
        self.next_start = self
            .history
            .next_start(settings::RECONNECT_DELAY.millis(), os::random());
    }

    /// Starts the attempt, and returns how long each of its steps may take. The error is the time
    /// that it must still wait.
    pub(super) fn start_attempt(&mut self, now: Millis) -> Result<Millis, Millis> {
        match now < self.next_start {
            true => Err(self.next_start - now),
            false => Ok(self
                .history
                .started(now, settings::CONNECT_TIMEOUT.millis())),
        }
    }

    /// Notes that the attempt sends its request. Returns how long that may take, if it gets longer
    /// than the other steps.
    pub(super) fn on_request(&mut self, now: Millis) -> Option<Millis> {
        self.history
            .requested(now, settings::CONNECT_TIMEOUT.millis())
    }

    /// Notes a connection's first reply, which is what proves that the path works.
    pub(super) fn on_first_reply(&mut self, local: Option<LocalEnd>) {
        if let Some(downtime) = self.history.replied(os::now()) {
            log!(
                pr_info,
                "reconnected to {}{} after {downtime} ms",
                self.destination,
                OnDevice(local)
            );
        }
    }

    /// Notes the end of an attempt or of a connection to `peer`, and says why it ended.
    pub(super) fn on_failure(
        &mut self,
        now: Millis,
        peer: SocketAddr,
        local: Option<LocalEnd>,
        outcome: Outcome,
        reason: Reason,
    ) {
        let device = OnDevice(local);
        match self.history.ended(now, outcome, reason) {
            Some(LogLine::CannotConnect) => {
                log!(pr_warn, "cannot connect to {peer}{device}: {reason}")
            }
            Some(LogLine::Lost) => log!(pr_warn, "lost connection to {peer}{device}: {reason}"),
            Some(LogLine::Flapping) => log!(
                pr_warn,
                "connections to {peer} keep dying at their first call: {reason}; check the \
                 server's log, and both ends' MTU, inline sizes and RDMA Read depth"
            ),
            None => {}
        }
        match reason {
            Reason::Disconnected => self.history.heard(now, outcome == Outcome::Lost),
            Reason::GaveUp(Cause::CallIgnored | Cause::ReplyChunkTooSmall) => {
                self.history.heard(now, false)
            }
            // Any other refusal may come from a dead adapter, which is about to be replaced.
            _ if reason.is_no_listener() => self.history.heard(now, false),
            _ => {}
        }
    }
}
