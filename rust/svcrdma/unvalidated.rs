// SPDX-License-Identifier: GPL-2.0

//! Counting the connections that are about to make their first valid call.
//!
//! sunrpc allows only so many without `XPT_PEER_VALID`, and closes the oldest for each that is
//! accepted beyond that. Many clients that return after a restart would throw each other out, so
//! listeners hold requests back while the count is high. A connection that shows no sign of such a
//! call stops counting.

use super::connection::Connection;
use crate::proto::Millis;
use kernel::sync::atomic::Relaxed;

/// The time between two looks at such a connection, or at the count.
pub(super) const TICK: Millis = 10;

/// How long a connection counts at most, how long it may take from the end of the
/// handshake to its first call, and how long from an answer to its next.
const TIMEOUT: Millis = 10_000;
const UNTIL_FIRST_CALL: Millis = 3000;
const UNTIL_NEXT_CALL: Millis = 500;

/// What the owner remembers of a connection that counts.
#[derive(Clone, Copy)]
pub(super) struct Unvalidated {
    accepted_at: Millis,
    receives: u64,
    active_at: Millis,
}

impl Unvalidated {
    pub(super) fn new(now: Millis) -> Self {
        Self {
            accepted_at: now,
            receives: 0,
            active_at: now,
        }
    }

    /// Returns the time until the next look, while the connection counts.
    pub(super) fn check(
        &mut self,
        connection: &Connection,
        is_up: bool,
        now: Millis,
    ) -> Option<Millis> {
        if !connection.is_unvalidated.load(Relaxed) {
            return None;
        }
        let receives = connection.traffic.receives.get();
        if !is_up || receives != self.receives || connection.traffic.in_flight.get() > 0 {
            (self.receives, self.active_at) = (receives, now);
        }
        let is_valid = connection.xprt().is_some_and(|xprt| xprt.is_peer_valid());
        let pause = if receives == 0 {
            UNTIL_FIRST_CALL
        } else {
            UNTIL_NEXT_CALL
        };
        if is_valid || now >= (self.accepted_at + TIMEOUT).min(self.active_at + pause) {
            stop_counting(connection);
            return None;
        }
        Some(TICK)
    }
}

pub(super) fn start_counting(connection: &Connection) {
    connection.listener.service.add_unvalidated(1);
    connection.is_unvalidated.store(true, Relaxed);
}

pub(super) fn stop_counting(connection: &Connection) {
    if connection.is_unvalidated.xchg(false, Relaxed) {
        connection.listener.service.add_unvalidated(-1);
    }
}
