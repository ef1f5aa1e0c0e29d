// SPDX-License-Identifier: GPL-2.0

//! When a requester's failure to connect becomes an error for its calls.
//!
//! A reliable connection ends after a few seconds of silence, and a TCP connection only after the
//! default RPC time-out with all its retries. Until then a call on TCP sees no error, so one on
//! RDMA sees none until its own time-out has run out.

use super::Millis;

/// How long a failure stands for the state of the network, so that the calls which were waiting
/// for a slot learn of it too.
const FRESH: Millis = 1000;

/// A connection that was lost in silence, and that TCP would still have.
#[derive(Clone, Copy, Debug)]
struct Silence {
    since: Millis,
    /// When TCP would give up.
    until: Millis,
}

/// One transport's state between two connections. `E` is the error for a call.
#[derive(Debug)]
pub(crate) struct Outage<E> {
    silence: Option<Silence>,
    /// The error that is due, and when its attempt failed.
    due: Option<(E, Millis)>,
}

impl<E> Default for Outage<E> {
    fn default() -> Self {
        Self {
            silence: None,
            due: None,
        }
    }
}

impl<E: Copy> Outage<E> {
    /// Notes that a connection broke without either end closing it.
    pub(crate) fn fell_silent(&mut self, now: Millis) {
        self.silence = Some(Silence {
            since: now,
            until: Millis::MAX,
        });
    }

    /// Notes a failed attempt. A peer that has no listener has closed its end.
    pub(crate) fn failed(&mut self, now: Millis, error: E, has_no_listener: bool) {
        self.silence = self.silence.filter(|s| !has_no_listener && now < s.until);
        self.due = self.silence.is_none().then_some((error, now));
    }

    /// Forgets the latest failure, because the network has changed.
    pub(crate) fn forget_failure(&mut self) {
        self.due = None;
    }

    /// Notes that a call waits, and returns the error that is due to it. The call began at
    /// `started`, and its retransmissions take `timeout` in all.
    pub(crate) fn waiting(&mut self, now: Millis, started: Millis, timeout: Millis) -> Option<E> {
        if let Some(Silence { since, until }) = &mut self.silence {
            // TCP gives unacknowledged data the whole time-out. With none, its keep-alive gives up
            // after as long, so data that comes later than that gains nothing.
            let sent = started.clamp(*since, since.saturating_add(timeout));
            *until = sent.saturating_add(timeout).min(*until);
        }
        let (error, at) = self.due?;
        (started <= at && now.saturating_sub(at) <= FRESH).then_some(error)
    }
}
