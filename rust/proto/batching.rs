// SPDX-License-Identifier: GPL-2.0

//! When a busy connection's messages should wait for each other, to share a doorbell.
//!
//! No timer is involved. The first message that is held sends for the poller, and the poller posts
//! all that have gathered until it runs. That pays only where it has to wait for a processor, or has
//! completions to take in anyway. Where it does not pay, it is tried more and more seldom.

/// With fewer calls in flight than this, each message is posted at once.
const BUSY: usize = 8;

/// The most messages for one doorbell, and the fewest that are worth a poller's turn.
const FULL: usize = 8;
const WORTHWHILE: usize = 4;

/// The most messages between two tries.
const LONGEST_PAUSE: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Batching {
    /// The messages since the last doorbell, and those since the poller was sent for.
    held: usize,
    gathered: usize,
    /// The messages until the next try, and how many that was at first.
    pause: usize,
    penalty: usize,
}

impl Batching {
    /// Takes in so many new messages, and says whether they and any earlier ones are to be held.
    pub(crate) fn hold(&mut self, messages: usize, in_flight: usize) -> bool {
        if self.gathered == 0 {
            if messages == 0 || in_flight < BUSY {
                return false;
            }
            if self.pause > 0 {
                self.pause = self.pause.saturating_sub(messages);
                return false;
            }
        }
        self.gathered = self.gathered.saturating_add(messages);
        self.held = self.held.saturating_add(messages);
        self.held < FULL
    }

    /// Notes that nothing is held any more. `is_expected` says whether the poller has been sent for.
    pub(crate) fn posted(&mut self, is_expected: bool) {
        self.held = 0;
        if !is_expected {
            self.gathered = 0;
        }
    }

    /// Notes the poller's turn, and whether it has found completions.
    pub(crate) fn polled(&mut self, has_found_any: bool) {
        if self.gathered >= WORTHWHILE || self.gathered > 0 && has_found_any {
            self.penalty = 0;
        } else if self.gathered > 0 {
            self.penalty = self.penalty.saturating_mul(2).clamp(1, LONGEST_PAUSE);
            self.pause = self.penalty;
        }
        self.posted(false);
    }
}
