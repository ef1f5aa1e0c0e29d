// SPDX-License-Identifier: GPL-2.0

//! The arithmetic behind the latency histogram and the times that calls wait.

use super::Micros;
use core::mem;

/// Two for each doubling from 8 µs to 67 s, and one for all that is longer.
pub(crate) const BUCKETS: usize = 48;

const FIRST_BOUND: Micros = 8;

/// The longest latency in a bucket: 8, 12, 16, 24, 32 and so on. The last has no bound.
pub(crate) fn bound(bucket: usize) -> Option<Micros> {
    let in_first_doubling: Micros = if bucket % 2 == 0 { FIRST_BOUND } else { 12 };
    (bucket < BUCKETS - 1).then(|| in_first_doubling << (bucket / 2))
}

/// The first bucket whose [`bound`] is not below `latency`.
pub(crate) fn bucket(latency: Micros) -> usize {
    let below = latency.saturating_sub(1);
    let Some(doublings) = (below / FIRST_BOUND).checked_ilog2() else {
        return 0;
    };
    // The bit after the leading one tells the halves of a doubling apart.
    let half = ((below >> doublings) / (FIRST_BOUND / 2) % 2) as u32;
    let bucket = doublings.saturating_mul(2).saturating_add(half);
    (bucket as usize).saturating_add(1).min(BUCKETS - 1)
}

/// What a call can wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Wait {
    #[default]
    Credit,
    /// Or any other memory of the client's.
    Region,
    SendQueue,
    Thread,
    /// From one of the server's budgets.
    Memory,
    Read,
}

/// Adds up the time that calls spend in a queue, from how its length changes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waiters {
    count: usize,
    since: Micros,
    cause: Wait,
}

impl Waiters {
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether [`Waiters::update`] would have no news.
    pub(crate) fn is(&self, count: usize, cause: Wait) -> bool {
        self.count == count && (count == 0 || self.cause == cause)
    }

    /// Like [`Waiters::update`] with no news, so that a long wait shows while it lasts.
    pub(crate) fn lap(&mut self, now: Micros) -> (Wait, Micros) {
        self.update(self.count, self.cause, now)
    }

    /// Notes that `count` calls wait for `cause` from now on. Returns what those before them have
    /// waited for, and how long together.
    pub(crate) fn update(&mut self, count: usize, cause: Wait, now: Micros) -> (Wait, Micros) {
        let since = now;
        let before = mem::replace(
            self,
            Self {
                count,
                since,
                cause,
            },
        );
        let each = now.saturating_sub(before.since);
        (before.cause, each.saturating_mul(before.count as u64))
    }
}

/// Tells whether a call was held up in a queue that we cannot see, from when its head was.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holdup {
    /// `None` if the latest was for some reason that is no shortage.
    cause: Option<Wait>,
    since: Option<Micros>,
    until: Micros,
}

impl Holdup {
    /// Notes that the head of the queue cannot go on.
    pub(crate) fn begin(&mut self, cause: Option<Wait>, now: Micros) {
        self.cause = cause;
        self.since = self
            .since
            .filter(|_| cause.is_some())
            .or(cause.and(Some(now)));
        self.until = now;
    }

    /// Notes that it can again.
    pub(crate) fn end(&mut self, now: Micros) {
        self.until = now;
    }

    /// What a call that leaves the queue now has waited for and how long, if it was held up.
    pub(crate) fn of_call(&self, queued: Micros, now: Micros) -> Option<(Wait, Micros)> {
        let waited = now.saturating_sub(queued.max(self.since?));
        (queued <= self.until).then_some((self.cause?, waited))
    }
}
