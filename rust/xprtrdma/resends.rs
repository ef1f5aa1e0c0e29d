// SPDX-License-Identifier: GPL-2.0

//! Calls that were sent again on a new connection, and that the server may never answer.
//!
//! A server that still works on the first copy of a call discards the second, or with NFSv4.1
//! tells the client to wait, and then sends the first's reply to the connection that is gone. Only
//! asking once more gets that reply from its cache. The discarded copy keeps its credit, and no
//! call may be repeated on the same connection (RFC 7530, 3.1.1), so that takes another one.
//!
//! A call counts as ignored once the server has answered a NULL call that was sent after it. A NULL
//! call also fetches a larger grant before such calls use up the credits.

use super::calls::{
    Call,
    Calls, //
};
use crate::{
    os,
    proto::{
        nfs::{
            self,
            Program, //
        },
        retry::resend_delay,
        Millis, //
    },
    sunrpc::Request, //
};

/// The time between two looks at resent calls, and between two while draining.
pub(super) const TICK: Millis = 250;
const DRAIN_TICK: Millis = 10;

/// How long new calls are held back so that those in flight can finish. Any that the reconnect
/// catches would be ignored in their turn.
const DRAIN: Millis = 1000;

/// Whether the server may discard this call, because it is still working on an earlier copy.
pub(super) fn may_be_discarded(request: &Request<'_>) -> bool {
    request.is_resent()
        && request.procedure().is_cached()
        && !nfs::has_session(|at| request.call().word_at(at))
}

/// What to do about resent calls now.
pub(super) enum Verdict {
    /// Nothing, until the given time has passed or another such call is sent.
    Wait(Option<Millis>),
    /// Send a NULL call, and look again after [`TICK`].
    SendNull,
    Reconnect,
}

#[derive(Default)]
pub(super) struct Resends {
    /// Whether there may be a call for which [`Call::may_be_ignored`].
    pub(super) is_active: bool,
    /// The [`Call::order`] of the latest NULL call that has been answered, and how long that took.
    answered: u64,
    round_trip: Millis,
    ignored_since: Option<Millis>,
    draining_since: Option<Millis>,
    /// The program of the NULL calls, and how long their replies are waited for.
    pub(super) null_program: Program,
    pub(super) null_timeout: Millis,
    /// The window when a NULL call last took the last credit.
    pub(super) asked_at: usize,
}

impl Resends {
    pub(super) fn is_draining(&self) -> bool {
        self.draining_since.is_some()
    }

    /// Has NULL calls go to the same program as this call.
    pub(super) fn model_null_on(&mut self, request: &Request<'_>) {
        let word_at = |at| request.call().word_at(at).unwrap_or(0);
        self.null_program = Program {
            number: word_at(12),
            version: word_at(16),
        };
        self.null_timeout = request.timeout();
    }

    /// Notes a call's reply, before the call has it.
    pub(super) fn on_reply(&mut self, call: &Call) {
        if let (true, Some(sent_at)) = (call.is_null, call.abandoned_at) {
            self.answered = call.order;
            self.round_trip = os::now().saturating_sub(sent_at);
        }
        // A server that is working through them needs no reminder.
        if call.may_be_ignored() {
            self.ignored_since = None;
        }
    }

    /// `resending_since` is when the first connection was replaced for an ignored call.
    pub(super) fn review(
        &mut self,
        calls: &mut Calls,
        resending_since: Option<Millis>,
        now: Millis,
    ) -> Verdict {
        if !self.is_active {
            return Verdict::Wait(None);
        }
        if !calls
            .any(|call| call.may_be_ignored() && (call.is_delayed || call.order < self.answered))
        {
            self.ignored_since = None;
            self.draining_since = None;
            self.is_active = calls.any(Call::may_be_ignored);
            return match self.is_active && !calls.any(|call| call.is_null) {
                true => Verdict::SendNull,
                false => Verdict::Wait(self.is_active.then_some(TICK)),
            };
        }
        let elapsed = resending_since.map_or(0, |since| now.saturating_sub(since));
        let due = *self.ignored_since.get_or_insert(now) + resend_delay(elapsed, self.round_trip);
        if now < due {
            self.draining_since = None;
            return Verdict::Wait(Some(due - now));
        }
        let is_busy = calls.any(|call| !call.may_be_ignored() && !call.is_abandoned());
        match is_busy && now < *self.draining_since.get_or_insert(now) + DRAIN {
            true => Verdict::Wait(Some(DRAIN_TICK)),
            false => Verdict::Reconnect,
        }
    }
}
