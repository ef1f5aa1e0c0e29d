// SPDX-License-Identifier: GPL-2.0

//! Whether a rail works, when it is checked, and how long one that keeps failing is held out.
//!
//! ```text
//! Untried --> Live <--> Suspect
//!    |         ^ |         |
//!    |         | v         |
//!    '-------> Down <------'
//! ```

use crate::proto::Millis;

/// How long a rail is held out at its first strike. Each further one doubles that.
const FIRST_HOLD: Millis = 1000;
const LONGEST_HOLD: Millis = 300_000;

/// A rail that has worked for this long starts again with no strikes.
const STABLE: Millis = 60_000;

/// The time between two checks of a rail that is down. It grows with the outage.
const FIRST_RETRY: Millis = 1000;
const LONGEST_RETRY: Millis = 8000;

/// The time between two checks of a live rail that no connection is on. Each costs the server a
/// connection, and it may have a thousand clients.
const IDLE_CHECK: Millis = 120_000;

/// How long the check of a suspect rail may take while the server answers on another.
const RACE: Millis = 1500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Untried,
    Live,
    /// A check is to tell whether it works. Meanwhile its connections stay, and new ones avoid it.
    Suspect,
    Down,
}

/// What a failure says of a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A connection ended, for a cause that may have been its own.
    Doubtful,
    Broken,
    /// It connects, but carries nothing or leads to another server.
    Useless,
}

/// The methods take `is_needed`, which says that the server has no other rail that may work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Health {
    state: State,
    /// The outages since it last was stable.
    strikes: u32,
    struck_at: Millis,
    /// Whether it has yet to work since the latest strike.
    is_struck: bool,
    /// When it began to work again, and when it went down.
    working_since: Millis,
    down_since: Millis,
    /// When the server last answered a greeting over it.
    answered_at: Millis,
    held_until: Millis,
    retry_at: Millis,
}

impl Health {
    pub(crate) fn state(&self) -> State {
        self.state
    }

    /// How much longer it is held out.
    pub(crate) fn hold(&self, now: Millis) -> Millis {
        match self.state {
            State::Down => self.held_until.saturating_sub(now),
            _ => 0,
        }
    }

    /// Notes that the right server has answered over it.
    pub(crate) fn on_answer(&mut self, now: Millis, is_needed: bool) {
        self.answered_at = now;
        if is_needed || self.hold(now) == 0 {
            self.state = State::Live;
            if core::mem::take(&mut self.is_struck) {
                self.working_since = now;
            }
        }
    }

    /// Notes the failure of a connection or an attempt that `began` then.
    pub(crate) fn on_fault(&mut self, fault: Fault, began: Millis, now: Millis, is_needed: bool) {
        // One outage ends many connections, and one that lasts fails many checks. If no rail is of
        // use, the server is the likely cause.
        let is_strike =
            began >= self.struck_at && (!self.is_struck || fault == Fault::Useless && !is_needed);
        if is_strike {
            if !self.is_struck && now.saturating_sub(self.working_since) >= STABLE {
                self.strikes = 0;
            }
            let hold = FIRST_HOLD.saturating_mul(1 << self.strikes.min(20));
            self.held_until = now.saturating_add(hold.min(LONGEST_HOLD));
            self.strikes = self.strikes.saturating_add(1);
            (self.struck_at, self.is_struck) = (now, true);
        }
        if self.state != State::Down {
            if fault == Fault::Doubtful && !(is_strike && self.strikes > 1) {
                self.state = State::Suspect;
                return;
            }
            (self.state, self.down_since) = (State::Down, now);
        }
        let outage = now.saturating_sub(self.down_since);
        self.retry_at = now.saturating_add((outage / 2).clamp(FIRST_RETRY, LONGEST_RETRY));
    }

    /// Has a live rail checked at once, with no strike against it.
    pub(crate) fn doubt(&mut self) {
        if self.state == State::Live {
            self.state = State::Suspect;
        }
    }

    /// Has it checked at once whatever its state, because what it was judged by has changed.
    pub(crate) fn reconsider(&mut self) {
        (self.strikes, self.held_until, self.retry_at) = (0, 0, 0);
        self.doubt();
    }

    /// When it is to be checked next, if it is.
    pub(crate) fn check_due(&self, has_connections: bool, is_needed: bool) -> Option<Millis> {
        match self.state {
            State::Untried | State::Suspect => Some(0),
            State::Live => (!has_connections).then(|| self.answered_at.saturating_add(IDLE_CHECK)),
            State::Down if is_needed => Some(self.retry_at),
            State::Down => Some(self.retry_at.max(self.held_until)),
        }
    }

    /// When a suspect rail, whose check `began` then, counts as broken because of `other`.
    ///
    /// A server that is too busy to answer looks like a dead rail, but is as slow on every rail.
    pub(crate) fn outrun_at(&self, began: Millis, other: &Self) -> Option<Millis> {
        let is_race = (self.state, other.state) == (State::Suspect, State::Live);
        let margin = other.answered_at.saturating_add(RACE / 2);
        (is_race && other.answered_at >= began).then(|| began.saturating_add(RACE).max(margin))
    }
}
