// SPDX-License-Identifier: GPL-2.0

//! Which rail a connection should be on.
//!
//! As with NVMe's paths, the best class of rail that exists is used alone. Within it, a mount's
//! connections are spread evenly, and then those of all mounts. Each connection decides for itself,
//! and moves only to a rail that is strictly better for it, so the moves come to an end.

use super::health::State;

/// A rail, as one connection sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) state: State,
    pub(crate) is_standby: bool,
    pub(crate) is_drained: bool,
    /// Whether it is safe for this connection.
    pub(crate) is_allowed: bool,
    /// The other connections on it: those of the same mount, and all.
    pub(crate) siblings: usize,
    pub(crate) connections: usize,
}

impl Candidate {
    /// Whether a connection that has failed elsewhere has good hope here.
    pub(crate) fn is_usable(&self) -> bool {
        self.is_allowed && !self.is_drained && matches!(self.state, State::Live | State::Untried)
    }
}

/// Why a connection that works is to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Motive {
    Balance,
    Drained,
    Removed,
    Down,
}

/// How ties between rails are broken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub(crate) rails: usize,
    /// The rail that comes first. It differs between hosts, so that clients with one connection
    /// each spread over a server's adapters.
    pub(crate) home: usize,
    /// Counts the transport's attempts, so that it tries each rail in turn while all are down.
    pub(crate) attempt: usize,
}

impl Order {
    /// Less is better.
    fn rank(self, index: usize, rail: &Candidate) -> (u8, bool, usize, usize, usize) {
        let after = |first: usize| {
            let first = first.checked_rem(self.rails).unwrap_or(0);
            index.wrapping_sub(first)
        };
        let class = match rail.state {
            State::Live | State::Untried if !rail.is_drained => 0,
            State::Suspect if !rail.is_drained => 1,
            // Better a drained rail than none.
            _ => return (2, false, 0, 0, after(self.attempt)),
        };
        (
            class,
            rail.is_standby,
            rail.siblings,
            rail.connections,
            after(self.home),
        )
    }

    fn best(self, rails: impl Iterator<Item = (usize, Candidate)>) -> Option<(usize, Candidate)> {
        rails.min_by_key(|(index, rail)| self.rank(*index, rail))
    }

    /// The rail for a new connection, unless none is allowed.
    pub(crate) fn choose(self, rails: impl Iterator<Item = Candidate>) -> Option<usize> {
        let allowed = rails.enumerate().filter(|(_, rail)| rail.is_allowed);
        self.best(allowed).map(|(index, _)| index)
    }

    /// Where a connection that works should move to, if it should. It goes only to a rail that is
    /// known to work. `current` is `None` if its own is not listed.
    pub(crate) fn advise(
        self,
        rails: impl Iterator<Item = Candidate>,
        current: Option<(usize, Candidate)>,
    ) -> Option<(usize, Motive)> {
        let is_target = |rail: &Candidate| rail.is_usable() && rail.state == State::Live;
        let (index, best) = self.best(rails.enumerate().filter(|(_, rail)| is_target(rail)))?;
        let motive = match current {
            None => Motive::Removed,
            Some((_, own)) if own.is_drained => Motive::Drained,
            Some((_, own)) if own.state == State::Down => Motive::Down,
            Some((_, own)) if own.state == State::Suspect => return None,
            Some((at, own)) if self.rank(index, &best) < self.rank(at, &own) => Motive::Balance,
            Some(_) => return None,
        };
        Some((index, motive))
    }
}
