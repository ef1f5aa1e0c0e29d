// SPDX-License-Identifier: GPL-2.0

//! What a roster learns of its rails from greetings, failures and device events, and the checks
//! that it starts to learn more.

use super::Roster;
use crate::{
    endpoint::{
        Cause,
        Endpoint,
        LocalEnd,
        Reason, //
    },
    ib::{
        DeviceEvent,
        DeviceKey, //
    },
    os::{
        self,
        net::Net, //
    },
    proto::{
        rails::{
            greeting::{
                Identity,
                Mismatch, //
            },
            health::State,
            line::Rail, //
        },
        Millis, //
    },
    xprtrdma::rails::{
        check::Check,
        rail::RailState,
        report::{
            Report,
            Stage, //
        }, //
    }, //
};
use core::{
    net::SocketAddr,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The shortest time from the start of one check of a rail to that of the next.
const CHECK_INTERVAL: Millis = 1000;

/// The shortest time between two rounds of checks that silence on a connection causes.
const DOUBT_INTERVAL: Millis = 5000;

impl Roster {
    /// Whether no other rail may work.
    fn is_needed(&self, index: usize) -> bool {
        !self
            .rails
            .iter()
            .enumerate()
            .any(|(other, RailState { entry, health, .. })| {
                other != index
                    && !entry.is_drained
                    && health.state() != State::Down
                    && self.can_verify(entry.rail)
            })
    }

    /// Whether what the server says over this rail tells who the mount's server is.
    ///
    /// Even the mount's address can lead to another server from another source. So only one rail
    /// counts, and only one that has agreed with it can stand in for it.
    fn is_witness(&self, rail: Rail) -> bool {
        let listed = |rail| self.index_of(rail).map(|index| &self.rails[index]);
        rail.destination == self.server
            && self.witness.and_then(listed).is_none_or(|witness| {
                witness.entry.rail == rail
                    || witness.health.state() == State::Down
                        && listed(rail).is_some_and(|own| own.has_matched)
            })
    }

    /// Takes in the answer to a greeting. An error means that the connection must not be used.
    pub(crate) fn on_answer(
        &mut self,
        rail: Rail,
        local: Option<LocalEnd>,
        identity: Identity,
    ) -> Result<(), Reason> {
        if self.is_witness(rail) {
            self.witness = Some(rail);
            if self.reference.learn(identity) && !self.options.trust {
                self.rails
                    .iter_mut()
                    .for_each(|rail| rail.health.reconsider());
            }
        } else {
            match self.reference.compare(identity) {
                Err(_) if self.options.trust => {}
                Err(Mismatch::Unproven) if rail.destination == self.server => {}
                Err(Mismatch::OtherServer) => return Err(Reason::GaveUp(Cause::OtherServer)),
                Err(Mismatch::Unproven) => return Err(Reason::GaveUp(Cause::ServerUnproven)),
                Ok(()) => {}
            }
        }
        if let Some(index) = self.index_of(rail) {
            let (is_needed, rail) = (self.is_needed(index), &mut self.rails[index]);
            self.has_news |= rail.health.state() != State::Live;
            rail.on_answer(self.server, local, is_needed);
        }
        Ok(())
    }

    pub(crate) fn on_report(&mut self, report: &Report) {
        if let Some((index, fault)) = self.index_of(report.rail).zip(report.fault()) {
            let (is_needed, rail) = (self.is_needed(index), &mut self.rails[index]);
            self.has_news |= rail.health.state() != State::Down;
            rail.on_fault(self.server, fault, report, is_needed);
        }
    }

    pub(in crate::xprtrdma::rails) fn on_check_ended(&mut self, ended: &Check, report: &Report) {
        if let Some(index) = self.index_of(report.rail) {
            // A rail that was removed and listed again may have a newer one.
            self.rails[index]
                .check
                .take_if(|check| ptr::eq(&check.connection, ended));
        }
        self.on_report(report);
    }

    /// Takes a rail down though none of its connections has failed.
    fn take_down(&mut self, index: usize, reason: Reason) {
        self.on_report(&Report {
            rail: self.rails[index].entry.rail,
            local: None,
            began: os::now(),
            stage: Stage::Connecting,
            reason,
        });
    }

    pub(crate) fn on_device_event(&mut self, device: DeviceKey, event: DeviceEvent) {
        for index in 0..self.rails.len() {
            let rail = &self.rails[index];
            let port = rail
                .local
                .map(|local| local.port)
                .filter(|port| port.device == device);
            let reason = match (port, event) {
                (Some(_), DeviceEvent::Fatal(_)) => Reason::DeviceFatal,
                (Some(_), DeviceEvent::Removed) => Reason::DeviceRemoved,
                (Some(port), DeviceEvent::PortDown(number)) if number == port.number => {
                    Reason::PortDown
                }
                _ => continue,
            };
            // Each transport passes the event on.
            if !rail.is_down_for(reason) {
                self.take_down(index, reason);
            }
        }
    }

    /// Has all live rails checked at once, which tells a dead one from a slow server.
    pub(crate) fn doubt_all(&mut self, now: Millis) {
        if now >= self.next_doubt {
            self.next_doubt = now + DOUBT_INTERVAL;
            self.rails.iter_mut().for_each(|rail| rail.health.doubt());
        }
    }

    /// Starts the checks that are due, and judges those that are overdue. Returns when to do so next.
    pub(in crate::xprtrdma::rails) fn review(
        &mut self,
        now: Millis,
        start: impl Fn(Net, SocketAddr, Rail) -> Result<Arc<Endpoint<Check>>>,
    ) -> Option<Millis> {
        let (net, count) = (self.net.clone()?, self.rails.len());
        let review_one = |index: usize| {
            let RailState {
                entry,
                health,
                check,
                ..
            } = &self.rails[index];
            let Some(check) = check else {
                let rail = entry.rail;
                let due = health.check_due(self.connections(rail) > 0, self.is_needed(index));
                // A drained rail is left in peace, unless no other can be verified without it.
                let is_wanted =
                    !entry.is_drained || !self.options.trust && !self.reference.is_known();
                let due = due.filter(|_| is_wanted && self.can_verify(rail))?;
                let due = due.max(self.rails[index].next_check);
                if now < due {
                    return Some(due);
                }
                let check = start(net.clone(), (self.server, self.port).into(), rail).ok();
                let own = &mut self.rails[index];
                (own.check, own.next_check) = (check, now + CHECK_INTERVAL);
                return own.check.is_none().then_some(own.next_check);
            };
            let others = self.rails.iter();
            let due = others
                .filter_map(|other| health.outrun_at(check.connection.began, &other.health))
                .min()?;
            if now < due {
                return Some(due);
            }
            self.take_down(index, Reason::GaveUp(Cause::RailSilent));
            None
        };
        (0..count).filter_map(review_one).min()
    }
}
