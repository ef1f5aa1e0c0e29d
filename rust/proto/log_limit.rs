// SPDX-License-Identifier: GPL-2.0

//! How many lines about failed connections may be logged.

use super::Millis;

/// Allows a burst of lines, and then five a minute.
///
/// Unlike the kernel's `ratelimit_state`, it does not allow a new burst in each interval. It holds
/// the time at which a whole burst will be allowed again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LogLimit(pub(crate) Millis);

impl LogLimit {
    const PER_LINE: Millis = 12_000;

    /// Counts a line, if it is allowed.
    pub(crate) fn allow(&mut self, now: Millis, burst: u64) -> bool {
        let refilled_at = self.0.max(now).saturating_add(Self::PER_LINE);
        let is_allowed = refilled_at.saturating_sub(now) <= burst.saturating_mul(Self::PER_LINE);
        if is_allowed {
            self.0 = refilled_at;
        }
        is_allowed
    }
}
