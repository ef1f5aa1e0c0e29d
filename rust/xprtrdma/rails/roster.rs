// SPDX-License-Identifier: GPL-2.0

//! One server's rails, and the transports that use them.

mod evidence;

use super::rail::RailState;
use crate::{
    os::{
        self,
        compat::GFP_TRY,
        net::Net,
        procfs::Output, //
    },
    proto::{
        rails::{
            greeting::Reference,
            health::State,
            line::{
                Line,
                Options,
                Rail, //
            },
            placement::{
                Candidate,
                Motive,
                Order, //
            }, //
        },
        Millis, //
    },
    sunrpc::client::MountKey, //
};
use core::{
    mem,
    net::IpAddr, //
};
use kernel::prelude::*;

/// A transport.
#[derive(Clone, Copy)]
pub(crate) struct User {
    pub(crate) id: u64,
    pub(crate) mount: MountKey,
}

struct Placed {
    user: User,
    /// The rail that it counts towards: the one that it is on, is trying, or is about to move to.
    rail: Option<Rail>,
    /// The rail of its connection, while that is up.
    connected: Option<Rail>,
}

/// Where a connection stands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outlook {
    /// Of its rail, if that is listed.
    pub(crate) state: Option<State>,
    /// Whether it has another rail to go to.
    pub(crate) has_alternative: bool,
}

/// A `pin`, which several methods take, is the source that the transport must keep.
pub(crate) struct Roster {
    server: IpAddr,
    /// Empty once the line has been removed.
    rails: KVec<RailState>,
    options: Options,
    reference: Reference,
    /// The rail that gave the reference.
    witness: Option<Rail>,
    home: usize,
    users: KVec<Placed>,
    /// The users' port. Another may be another program's, with another identity.
    port: u16,
    /// The users' namespace, for checks. It is held only while there are users, so that it can go.
    net: Option<Net>,
    next_doubt: Millis,
    /// Whether something has changed that the users must look at.
    has_news: bool,
}

impl Roster {
    pub(super) fn new(server: IpAddr) -> Self {
        Self {
            server,
            rails: KVec::new(),
            options: Options::default(),
            reference: Reference::default(),
            witness: None,
            home: os::random() as usize,
            users: KVec::new(),
            port: 0,
            net: None,
            next_doubt: 0,
            has_news: false,
        }
    }

    fn index_of(&self, rail: Rail) -> Option<usize> {
        self.rails.iter().position(|known| known.entry.rail == rail)
    }

    /// Whether the server at the end of this rail could be told from another.
    fn can_verify(&self, rail: Rail) -> bool {
        self.options.trust || self.reference.is_known() || rail.destination == self.server
    }

    fn connections(&self, rail: Rail) -> usize {
        self.users
            .iter()
            .filter(|placed| placed.connected == Some(rail))
            .count()
    }

    pub(super) fn take_news(&mut self) -> bool {
        mem::take(&mut self.has_news)
    }
}

// The administrator's side.
impl Roster {
    /// Rails that were listed before keep what is known of them.
    pub(super) fn set(&mut self, line: &Line<'_>) -> Result {
        let mut rails = KVec::with_capacity(line.entries().count(), GFP_TRY)?;
        for entry in line.entries() {
            let mut rail = RailState::new(entry);
            if let Some(index) = self.index_of(entry.rail) {
                mem::swap(&mut rail, &mut self.rails[index]);
                rail.entry = entry;
            }
            if line.options.trust != self.options.trust {
                rail.health.reconsider();
            }
            rails.push_within_capacity(rail)?;
        }
        self.clear();
        (self.rails, self.options) = (rails, line.options);
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        self.rails.iter().for_each(RailState::cancel_check);
        self.rails.clear();
    }

    pub(super) fn write_line(&self, output: &Output<'_>) {
        for (index, rail) in self.rails.iter().enumerate() {
            write!(
                output,
                "{}{}",
                if index == 0 { "" } else { " " },
                rail.entry
            );
        }
        writeln!(output, "{}", self.options);
    }

    pub(super) fn write_status(&self, output: &Output<'_>) {
        for rail in self.rails.iter() {
            rail.write_status(
                output,
                self.server,
                self.connections(rail.entry.rail),
                os::now(),
            );
        }
    }
}

// The transports' side.
impl Roster {
    /// Returns whether the rails are for this transport's port.
    pub(crate) fn join(&mut self, user: User, net: Net, port: u16) -> Result<bool> {
        if self.users.is_empty() {
            // The address may have gone to another server since it was last mounted.
            (self.port, self.reference, self.witness) = (port, Reference::default(), None);
            self.rails.iter_mut().for_each(RailState::forget);
        } else if port != self.port {
            return Ok(false);
        }
        self.users.push(
            Placed {
                user,
                rail: None,
                connected: None,
            },
            GFP_TRY,
        )?;
        self.net = Some(net);
        Ok(true)
    }

    /// The last user ends the checks here, so that none outlasts its count of the module.
    pub(crate) fn leave(&mut self, id: u64) {
        self.users.retain(|placed| placed.user.id != id);
        if self.users.is_empty() {
            self.net = None;
            self.rails.iter().for_each(RailState::cancel_check);
        }
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.rails.is_empty()
    }

    pub(crate) fn allows_any_source(&self) -> bool {
        self.options.any_source
    }

    fn placed(&mut self, user: User) -> Option<&mut Placed> {
        self.users
            .iter_mut()
            .find(|placed| placed.user.id == user.id)
    }

    /// Has the transport count towards that rail.
    pub(crate) fn place(&mut self, user: User, rail: Option<Rail>) {
        if let Some(placed) = self.placed(user) {
            (placed.user, placed.rail) = (user, rail);
        }
    }

    pub(crate) fn set_connected(&mut self, user: User, rail: Option<Rail>) {
        if let Some(placed) = self.placed(user) {
            placed.connected = rail;
        }
    }

    fn candidate(&self, rail: &RailState, user: User, pin: Option<IpAddr>) -> Candidate {
        let others = || {
            let users = self.users.iter();
            users.filter(|other| other.user.id != user.id && other.rail == Some(rail.entry.rail))
        };
        // An iWARP connect cannot be given up, so a check had better go first.
        let is_iwarp = || {
            self.rails
                .iter()
                .any(|rail| rail.local.is_some_and(|local| local.port.is_iwarp))
        };
        Candidate {
            state: match rail.health.state() {
                State::Untried if is_iwarp() => State::Suspect,
                state => state,
            },
            is_standby: rail.entry.is_standby,
            is_drained: rail.entry.is_drained,
            is_allowed: self.can_verify(rail.entry.rail) && (pin.is_none() || pin == rail.source()),
            siblings: others()
                .filter(|other| other.user.mount == user.mount)
                .count(),
            connections: others().count(),
        }
    }

    fn order(&self, attempt: usize) -> Order {
        Order {
            rails: self.rails.len(),
            home: self.home,
            attempt,
        }
    }

    /// The rail for the transport's next attempt, if any is safe.
    pub(crate) fn choose(
        &mut self,
        user: User,
        pin: Option<IpAddr>,
        attempt: usize,
    ) -> Option<Rail> {
        let rails = self
            .rails
            .iter()
            .map(|rail| self.candidate(rail, user, pin));
        let rail = self
            .order(attempt)
            .choose(rails)
            .map(|index| self.rails[index].entry.rail);
        self.place(user, rail);
        rail
    }

    /// Says why a connection that works should move, if it should, and keeps a place for it.
    pub(crate) fn advise(&mut self, user: User, current: Option<Rail>) -> Option<Motive> {
        if self.is_removed() {
            return current.map(|_| Motive::Removed);
        }
        let candidate = |rail| self.candidate(rail, user, None);
        let own = current.and_then(|rail| self.index_of(rail));
        let own = own.map(|index| (index, candidate(&self.rails[index])));
        let advice = self.order(0).advise(self.rails.iter().map(candidate), own);
        self.place(
            user,
            advice.map_or(current, |(index, _)| Some(self.rails[index].entry.rail)),
        );
        // One that is older than the line is in nobody's way.
        advice.map(|(_, motive)| current.map_or(Motive::Balance, |_| motive))
    }

    pub(crate) fn outlook(
        &self,
        user: User,
        current: Option<Rail>,
        pin: Option<IpAddr>,
    ) -> Outlook {
        let own = current.and_then(|rail| self.index_of(rail));
        Outlook {
            state: own.map(|index| self.rails[index].health.state()),
            has_alternative: self.rails.iter().any(|rail| {
                Some(rail.entry.rail) != current && self.candidate(rail, user, pin).is_usable()
            }),
        }
    }
}
