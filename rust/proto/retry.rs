// SPDX-License-Identifier: GPL-2.0

//! When a requester connects again, and which failures it reports.

use super::{
    log_limit::LogLimit,
    Millis, //
};

/// The shortest time from one attempt's start to the next.
const MIN_INTERVAL: Millis = 125;

/// This many connections in a row that die without a reply are reported as a pattern.
const FLAPPING: u32 = 3;

/// The connect time-outs that a step gets when the path may just be slow.
const SLOW_PATH_FACTOR: u64 = 8;

/// The connect time-outs that a server gets which is known to be there. With the default
/// time-out, this outlasts the connection manager's own retries.
const BUSY_SERVER_FACTOR: u64 = 64;

/// With the default time-out, this many make a fortnight.
const MAX_DOUBLINGS: u32 = 20;

/// How long the same line is not repeated.
const REPEAT_AFTER: Millis = 30_000;

/// How many lines a transport may log in a burst.
const LOG_BURST: u64 = 10;

/// How an attempt to connect ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// No connection came about.
    Failed,
    /// The connection died before any reply.
    NoReply,
    /// The connection died after carrying a reply.
    Lost,
}

/// A line to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogLine {
    CannotConnect,
    Lost,
    Flapping,
}

/// What became of the connections over one path. `C` is the cause of a failure.
#[derive(Debug)]
pub(crate) struct ConnectHistory<C> {
    /// Attempts since the last reply. Only a reply proves that a connection works.
    failures: u32,
    /// How many of the latest attempts, in a row, connected and then died.
    flaps: u32,
    last_start: Option<Millis>,
    has_worked: bool,
    /// Whether the latest attempt is one that waits for a slow path.
    is_patient: bool,
    /// Since the last reply: the routes that timed out, and the requests of patient attempts that did.
    late_routes: u32,
    late_requests: u32,
    /// From when on the peer counts as present, though perhaps too busy to answer soon.
    present_from: Option<Millis>,
    down_since: Option<Millis>,
    last_cause: Option<C>,
    last_line: Option<(LogLine, C, Millis)>,
    log: LogLimit,
}

impl<C> Default for ConnectHistory<C> {
    fn default() -> Self {
        Self {
            failures: 0,
            flaps: 0,
            last_start: None,
            has_worked: false,
            is_patient: false,
            late_routes: 0,
            late_requests: 0,
            present_from: None,
            down_since: None,
            last_cause: None,
            last_line: None,
            log: LogLimit::default(),
        }
    }
}

impl<C: Copy + PartialEq> ConnectHistory<C> {
    pub(crate) fn last_cause(&self) -> Option<C> {
        self.last_cause
    }

    /// Notes a failure that is no cause to back off or to log.
    pub(crate) fn note_cause(&mut self, cause: C) {
        self.last_cause = Some(cause);
    }

    /// When the next attempt may start: the interval doubles up to `longest`, plus up to a quarter.
    pub(crate) fn next_start(&self, longest: Millis, random: u32) -> Millis {
        let interval = match self.flaps {
            0 => MIN_INTERVAL.saturating_mul(1 << self.failures.saturating_sub(1).min(20)),
            _ => longest,
        };
        let interval = interval.min(longest);
        let jitter = u64::from(random).checked_rem(interval / 4).unwrap_or(0);
        let start = self.last_start.map(|last| last.saturating_add(interval));
        start.map_or(0, |start| start.saturating_add(jitter))
    }

    /// Notes an attempt's start, and returns how long its address may take.
    ///
    /// Giving up early finds a path that has come back sooner than the adapter's own retries
    /// would. A slow path is waited for at first, and now and then in a long outage.
    ///
    /// This step needs no more than that: the neighbour's lookup goes on when an attempt ends.
    pub(crate) fn started(&mut self, now: Millis, timeout: Millis) -> Millis {
        self.last_start = Some(now);
        self.is_patient = !self.has_worked || self.failures >= 32 && self.failures % 4 == 0;
        self.step_timeout(timeout)
    }

    fn step_timeout(&self, timeout: Millis) -> Millis {
        timeout.saturating_mul(if self.is_patient { SLOW_PATH_FACTOR } else { 1 })
    }

    /// How long the attempt's route may take.
    ///
    /// Only on InfiniBand is that a question to another machine, the subnet administrator, which all
    /// nodes may be asking at once. Ending an attempt cancels the question, so the time doubles with
    /// each time-out. The core repeats it ten times meanwhile, and so ever less often.
    pub(crate) fn route_timeout(&self, timeout: Millis) -> Millis {
        let grown = timeout.saturating_mul(1 << self.late_routes.min(MAX_DOUBLINGS));
        grown.max(self.step_timeout(timeout))
    }

    pub(crate) fn route_timed_out(&mut self) {
        self.late_routes = self.late_routes.saturating_add(1);
    }

    /// Notes that an attempt sends its request, and returns how long that may take.
    ///
    /// A server that is known to be there gets the longest, since giving up only adds to the work of
    /// one that all its clients connect to. A patient attempt gets twice what the last one did.
    pub(crate) fn requested(&mut self, now: Millis, timeout: Millis) -> Millis {
        let is_present = self.present_from.take().is_some_and(|from| from <= now);
        let grown = SLOW_PATH_FACTOR << self.late_requests.min(MAX_DOUBLINGS);
        timeout.saturating_mul(match (is_present && self.has_worked, self.is_patient) {
            (true, _) => BUSY_SERVER_FACTOR,
            (false, true) => grown.min(BUSY_SERVER_FACTOR),
            (false, false) => 1,
        })
    }

    pub(crate) fn request_timed_out(&mut self) {
        self.late_requests = self.late_requests.saturating_add(self.is_patient.into());
    }

    /// Notes that the peer has just been heard from.
    ///
    /// One that `may_be_leaving`, as when it closes a connection that worked, may be losing its
    /// adapter. An attempt that follows at once could go unheard, and so must be a short one.
    pub(crate) fn heard(&mut self, now: Millis, may_be_leaving: bool) {
        self.present_from = Some(now.saturating_add(if may_be_leaving { 500 } else { 0 }));
    }

    /// Starts the back-off anew, because a device or port has appeared.
    pub(crate) fn reset_backoff(&mut self) {
        self.failures = 0;
        self.late_routes = 0;
        self.late_requests = 0;
    }

    /// Notes a connection's first reply. Returns the downtime, if a recovery should be logged.
    pub(crate) fn replied(&mut self, now: Millis) -> Option<Millis> {
        self.reset_backoff();
        self.flaps = 0;
        self.has_worked = true;
        let since = self.down_since.take()?;
        self.last_line.take()?;
        // Whoever reads of a failure must also read of its end, so the limit only counts this line.
        self.log.allow(now, u64::MAX);
        Some(now.saturating_sub(since))
    }

    /// Notes a failure, and returns what to log about it.
    pub(crate) fn ended(&mut self, now: Millis, outcome: Outcome, cause: C) -> Option<LogLine> {
        self.last_cause = Some(cause);
        self.down_since.get_or_insert(now);
        if outcome != Outcome::Lost {
            self.failures = self.failures.saturating_add(1);
        }
        self.flaps = match outcome {
            Outcome::NoReply => self.flaps.saturating_add(1),
            _ => 0,
        };
        let line = match outcome {
            Outcome::Failed => LogLine::CannotConnect,
            _ if self.flaps >= FLAPPING => LogLine::Flapping,
            _ => LogLine::Lost,
        };
        let is_repeat = self.last_line.is_some_and(|(last, last_cause, at)| {
            let same = last == line && (last_cause == cause || last == LogLine::Flapping);
            same && now.saturating_sub(at) < REPEAT_AFTER
        });
        if is_repeat || !self.log.allow(now, LOG_BURST) {
            return None;
        }
        self.last_line = Some((line, cause, now));
        Some(line)
    }
}

/// How long a resent call may stay unanswered before it is sent once more, when that has been going
/// on for `elapsed`, and a NULL call took `round_trip`. It grows with both, so that a server that
/// is merely slow gets to answer.
pub(crate) fn resend_delay(elapsed: Millis, round_trip: Millis) -> Millis {
    (elapsed / 8).max(round_trip.saturating_mul(4)).max(1000)
}
