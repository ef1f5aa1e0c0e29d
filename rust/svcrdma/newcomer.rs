// SPDX-License-Identifier: GPL-2.0

//! Counting the connections that are about to make their first valid call.
//!
//! sunrpc allows only so many without one, and closes the oldest for each that is accepted beyond
//! that. A crowd that returns after a restart would throw itself out, so listeners hold requests
//! back while the count is high. A connection that shows no sign of such a call stops counting.

use super::connection::Connection;
use kernel::sync::atomic::Relaxed;

/// The milliseconds between two looks at a newcomer, or at the count.
pub(super) const TICK: u64 = 10;

/// How long, in milliseconds, a connection counts at most, how long it may take from the end of the
/// handshake to its first call, and how long from an answer to its next.
const LONGEST: u64 = 10_000;
const UNTIL_FIRST_CALL: u64 = 3000;
const UNTIL_NEXT_CALL: u64 = 500;

/// What the owner remembers of a connection that counts.
#[derive(Clone, Copy)]
pub(super) struct Newcomer {
    accepted_at: u64,
    receives: u64,
    active_at: u64,
}

impl Newcomer {
    pub(super) fn new(now: u64) -> Self {
        Self {
            accepted_at: now,
            receives: 0,
            active_at: now,
        }
    }

    /// Returns the milliseconds until the next look, while the connection counts.
    pub(super) fn watch(&mut self, connection: &Connection, is_up: bool, now: u64) -> Option<u64> {
        if !connection.is_newcomer.load(Relaxed) {
            return None;
        }
        let receives = connection.traffic.receives.get();
        if !is_up || receives != self.receives || connection.traffic.in_flight.get() > 0 {
            (self.receives, self.active_at) = (receives, now);
        }
        let is_valid = (connection.xprt.as_ref()).is_some_and(|xprt| xprt.is_peer_valid());
        let pause = if receives == 0 {
            UNTIL_FIRST_CALL
        } else {
            UNTIL_NEXT_CALL
        };
        if is_valid || now >= (self.accepted_at + LONGEST).min(self.active_at + pause) {
            stop_counting(connection);
            return None;
        }
        Some(TICK)
    }
}

pub(super) fn start_counting(connection: &Connection) {
    connection.door.service.add_newcomers(1);
    connection.is_newcomer.store(true, Relaxed);
}

pub(super) fn stop_counting(connection: &Connection) {
    if connection.is_newcomer.xchg(false, Relaxed) {
        connection.door.service.add_newcomers(-1);
    }
}
