// SPDX-License-Identifier: GPL-2.0

//! When pools that grow with use should give their memory back.

use super::Millis;

/// Follows how many calls a connection has in flight, which is what its pools grow with.
#[derive(Debug, Default)]
pub(crate) struct PeakUsage {
    /// The most since the pools were last trimmed, and the most in this period.
    size: usize,
    peak: usize,
    since: Millis,
}

impl PeakUsage {
    pub(crate) const PERIOD: Millis = 5000;

    pub(crate) fn note(&mut self, in_flight: usize) {
        self.peak = self.peak.max(in_flight);
    }

    /// Whether the pools may hold something that a later period finds spare.
    pub(crate) fn is_pending(&self) -> bool {
        self.size.max(self.peak) > 0
    }

    /// Once in a period, says whether less than half of the pools was needed in it.
    pub(crate) fn review(&mut self, now: Millis) -> Option<bool> {
        // Timers may fire a little early.
        if now.saturating_sub(self.since) < Self::PERIOD - Self::PERIOD / 8 {
            return None;
        }
        let is_over = self.peak.saturating_mul(2) < self.size;
        self.size = match is_over {
            true => self.peak,
            false => self.size.max(self.peak),
        };
        (self.peak, self.since) = (0, now);
        Some(is_over)
    }
}
