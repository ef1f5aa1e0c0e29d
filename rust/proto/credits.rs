// SPDX-License-Identifier: GPL-2.0

//! Flow control (RFC 8166, 3.3.1).

/// How many calls a requester that asked for `requested` credits may have in flight.
///
/// A grant of zero is forbidden, and obeying one would deadlock the connection.
pub(crate) fn window(requested: usize, granted: u32) -> usize {
    requested.min(granted as usize).max(1)
}

/// A responder's credits. The grant follows their use, so that a quiet connection stays small.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    target: usize,
    /// The target before it was lowered, until the requester has been told.
    promised: usize,
    limit: usize,
    /// Receives beyond the grant, as for requesters that reuse the credit of a call they gave up
    /// on.
    slack: usize,
    unanswered: usize,
    /// Calls that got no reply. The requester cannot know, so it still counts their credits.
    dropped: usize,
}

impl Grant {
    pub(crate) const INITIAL: usize = 32;

    pub(crate) fn new(limit: usize, slack: usize) -> Self {
        Self {
            target: limit.min(Self::INITIAL),
            promised: 0,
            limit,
            slack,
            unanswered: 0,
            dropped: 0,
        }
    }

    /// The calls that hold a credit.
    pub(crate) fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// Counts a call, and doubles the grant if three quarters of it are in use.
    pub(crate) fn call_arrived(&mut self) {
        self.unanswered = self.unanswered.saturating_add(1);
        let in_use = self.unanswered.saturating_add(self.dropped);
        if in_use > self.target.saturating_sub(self.target / 4) {
            self.target = self.limit.min(self.target.saturating_mul(2));
        }
    }

    /// Counts a call that is about to be answered, or was dropped.
    pub(crate) fn call_ended(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    /// Notes that a call which has ended will never be answered.
    pub(crate) fn call_dropped(&mut self) {
        self.dropped = self.dropped.saturating_add(1);
    }

    /// Takes back the growth that is not in use now.
    pub(crate) fn shrink(&mut self) {
        let in_use = self.unanswered.saturating_add(self.dropped);
        let needed = in_use.saturating_mul(2).max(Self::INITIAL);
        self.promised = self.promised.max(self.target);
        self.target = self.target.min(needed);
    }

    /// Notes that a reply is about to carry the grant. The Receives that backed an earlier one are
    /// still posted, and serve the calls that the requester sends before it knows.
    pub(crate) fn announce(&mut self) {
        self.promised = 0;
    }

    /// How many Receives should be posted. A requester that overruns its credits runs out of them.
    pub(crate) fn receives(&self) -> usize {
        let all = self.target.max(self.promised).saturating_add(self.slack);
        all.saturating_sub(self.unanswered)
    }

    /// What to grant, given the Receives that really are posted.
    pub(crate) fn value(&self, posted: usize) -> u32 {
        let backed = posted
            .saturating_add(self.unanswered)
            .saturating_sub(self.slack);
        backed
            .min(self.target)
            .max(1)
            .try_into()
            .unwrap_or(u32::MAX)
    }
}
