// SPDX-License-Identifier: GPL-2.0

//! When a requester connects again, and which failures it reports. Times are in milliseconds.

/// The shortest time from one attempt's start to the next.
const MIN_INTERVAL: u64 = 125;

/// This many connections in a row that die without a reply are reported as a pattern.
const FLAPPING: u32 = 3;

/// A first mount's steps take up to this many connect time-outs.
const PATIENT: u64 = 8;

/// With the default time-out, this outlasts the connection manager's own retries.
const VERY_PATIENT: u64 = 64;

/// How long the same complaint is not repeated.
const REPEAT_AFTER: u64 = 30_000;

/// How many lines a transport may log in a burst.
const BURST: u64 = 10;

/// What may still be logged: a burst, and then five lines a minute. It holds the time at which it
/// will be whole again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Allowance(pub(crate) u64);

impl Allowance {
    const LINE_COST: u64 = 12_000;

    /// Takes a line, if one is left.
    pub(crate) fn take(&mut self, now: u64, burst: u64) -> bool {
        let full_at = self.0.max(now).saturating_add(Self::LINE_COST);
        let is_left = full_at.saturating_sub(now) <= burst.saturating_mul(Self::LINE_COST);
        if is_left {
            self.0 = full_at;
        }
        is_left
    }
}

/// How an attempt to connect ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// No connection came about.
    Failed,
    /// The connection died before any reply.
    Stillborn,
    /// The connection died after carrying a reply.
    Lost,
}

/// A line to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Complaint {
    CannotConnect,
    Lost,
    Flapping,
}

/// What became of one transport's connections. `C` is the cause of a failure.
#[derive(Debug)]
pub(crate) struct History<C> {
    /// Attempts since the last reply. Only a reply proves that a connection works.
    failures: u32,
    /// How many of the latest attempts, in a row, connected and then died.
    flaps: u32,
    last_start: Option<u64>,
    has_worked: bool,
    /// From when on the peer counts as present, though perhaps too busy to answer soon.
    present_from: Option<u64>,
    down_since: Option<u64>,
    last_cause: Option<C>,
    last_complaint: Option<(Complaint, C, u64)>,
    log: Allowance,
}

impl<C> Default for History<C> {
    fn default() -> Self {
        Self {
            failures: 0,
            flaps: 0,
            last_start: None,
            has_worked: false,
            present_from: None,
            down_since: None,
            last_cause: None,
            last_complaint: None,
            log: Allowance::default(),
        }
    }
}

impl<C: Copy + PartialEq> History<C> {
    pub(crate) fn last_cause(&self) -> Option<C> {
        self.last_cause
    }

    /// When the next attempt may start: the interval doubles up to `longest`, plus up to a quarter.
    pub(crate) fn next_start(&self, longest: u64, random: u32) -> u64 {
        let interval = match self.flaps {
            0 => MIN_INTERVAL.saturating_mul(1 << self.failures.saturating_sub(1).min(20)),
            _ => longest,
        };
        let interval = interval.min(longest);
        let jitter = u64::from(random).checked_rem(interval / 4).unwrap_or(0);
        let start = self.last_start.map(|last| last.saturating_add(interval));
        start.map_or(0, |start| start.saturating_add(jitter))
    }

    /// Notes an attempt's start, and returns how long each of its steps may take.
    ///
    /// Giving up early finds a path that has come back sooner than the adapter's own retries
    /// would. A slow path is waited for at first, and now and then in a long outage.
    pub(crate) fn started(&mut self, now: u64, timeout: u64) -> u64 {
        self.last_start = Some(now);
        timeout.saturating_mul(match self.failures {
            _ if !self.has_worked => PATIENT,
            failures if failures >= 32 && failures % 4 == 0 => PATIENT,
            _ => 1,
        })
    }

    /// Notes that an attempt sends its request. Returns how long to wait for a server that is known
    /// to be there, since giving up only adds to the work of one that all its clients connect to.
    ///
    /// The earlier steps get no such time: the core does not repeat an address lookup that failed.
    pub(crate) fn requested(&mut self, now: u64, timeout: u64) -> Option<u64> {
        let is_present = self.present_from.take().is_some_and(|from| from <= now);
        (is_present && self.has_worked).then(|| timeout.saturating_mul(VERY_PATIENT))
    }

    /// Notes that the peer has just been heard from.
    ///
    /// One that `may_be_leaving`, as when it closes a connection that worked, may be losing its
    /// adapter. An attempt that follows at once could go unheard, and so must be a short one.
    pub(crate) fn heard(&mut self, now: u64, may_be_leaving: bool) {
        self.present_from = Some(now.saturating_add(if may_be_leaving { 500 } else { 0 }));
    }

    /// Starts the back-off anew, because a device or port has appeared.
    pub(crate) fn hope(&mut self) {
        self.failures = 0;
    }

    /// Notes a connection's first reply. Returns the downtime, if a recovery should be logged.
    pub(crate) fn replied(&mut self, now: u64) -> Option<u64> {
        (self.failures, self.flaps, self.has_worked) = (0, 0, true);
        let since = self.down_since.take()?;
        self.last_complaint.take()?;
        // Whoever reads of a failure must also read of its end, so this line goes on credit.
        self.log.take(now, u64::MAX);
        Some(now.saturating_sub(since))
    }

    /// Notes a failure, and returns what to log about it.
    pub(crate) fn ended(&mut self, now: u64, outcome: Outcome, cause: C) -> Option<Complaint> {
        self.last_cause = Some(cause);
        self.down_since.get_or_insert(now);
        if outcome != Outcome::Lost {
            self.failures = self.failures.saturating_add(1);
        }
        self.flaps = match outcome {
            Outcome::Stillborn => self.flaps.saturating_add(1),
            _ => 0,
        };
        let complaint = match outcome {
            Outcome::Failed => Complaint::CannotConnect,
            _ if self.flaps >= FLAPPING => Complaint::Flapping,
            _ => Complaint::Lost,
        };
        let is_repeat = self.last_complaint.is_some_and(|(last, last_cause, at)| {
            let same = last == complaint && (last_cause == cause || last == Complaint::Flapping);
            same && now.saturating_sub(at) < REPEAT_AFTER
        });
        if is_repeat || !self.log.take(now, BURST) {
            return None;
        }
        self.last_complaint = Some((complaint, cause, now));
        Some(complaint)
    }
}

/// How long a resent call may stay unanswered before it is sent once more, when that has been going
/// on for `elapsed`, and a NULL call took `round_trip`. It grows with both, so that a server that is
/// merely slow gets to answer.
pub(crate) fn resend_delay(elapsed: u64, round_trip: u64) -> u64 {
    (elapsed / 8).max(round_trip.saturating_mul(4)).max(1000)
}
