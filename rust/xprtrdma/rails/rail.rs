// SPDX-License-Identifier: GPL-2.0

//! What is known of one rail, and how the log and the status show it.

use super::{
    check::Check,
    report::Report, //
};
use crate::{
    endpoint::{
        status::{
            write_last_error,
            OnDevice,
            OrDash, //
        },
        Cause,
        Endpoint,
        LocalEnd,
        Reason, //
    },
    os::{
        self,
        log,
        procfs::Output, //
    },
    proto::{
        log_limit::LogLimit,
        rails::{
            health::{
                Fault,
                Health,
                State, //
            },
            line::Entry, //
        },
        Millis, //
    }, //
};
use core::net::IpAddr;
use kernel::sync::Arc;

/// How many lines a rail may log in a burst.
const LOG_BURST: u64 = 6;

pub(super) struct RailState {
    pub(super) entry: Entry,
    pub(super) health: Health,
    /// Our end of the latest connection or attempt that had a device.
    pub(super) local: Option<LocalEnd>,
    /// The check that is under way.
    pub(super) check: Option<Arc<Endpoint<Check>>>,
    /// When the next may start, however the last one ended.
    pub(super) next_check: Millis,
    /// Whether it has ever led to the mount's server.
    pub(super) has_matched: bool,
    /// How often it has gone down.
    failures: u64,
    last_error: Option<Reason>,
    /// The cause that the log last gave for its being down, until it says that it is up.
    logged: Option<Reason>,
    log: LogLimit,
}

impl RailState {
    pub(super) fn new(entry: Entry) -> Self {
        Self {
            entry,
            health: Health::default(),
            local: None,
            check: None,
            next_check: 0,
            has_matched: false,
            failures: 0,
            last_error: None,
            logged: None,
            log: LogLimit::default(),
        }
    }

    /// The address that its connections come from, if that is known.
    pub(super) fn source(&self) -> Option<IpAddr> {
        self.entry
            .rail
            .source
            .or(self.local.map(|local| local.address.ip()))
    }

    pub(super) fn is_down_for(&self, reason: Reason) -> bool {
        self.health.state() == State::Down && self.last_error == Some(reason)
    }

    /// Forgets whether it works, and where it leads.
    pub(super) fn forget(&mut self) {
        (self.health, self.has_matched) = (Health::default(), false);
    }

    pub(super) fn cancel_check(&self) {
        if let Some(check) = &self.check {
            check.as_arc_borrow().end(Reason::Closed);
        }
    }

    pub(super) fn on_answer(&mut self, server: IpAddr, local: Option<LocalEnd>, is_needed: bool) {
        (self.local, self.has_matched) = (local.or(self.local), true);
        self.health.on_answer(os::now(), is_needed);
        if self.health.state() == State::Live && self.logged.take().is_some() {
            let (rail, device) = (self.entry.rail, OnDevice(self.local));
            log!(pr_info, "rail {rail}{device} of server {server} is up");
        }
    }

    pub(super) fn on_fault(
        &mut self,
        server: IpAddr,
        fault: Fault,
        report: &Report,
        is_needed: bool,
    ) {
        let now = os::now();
        let was_down = self.health.state() == State::Down;
        self.local = report.local.or(self.local);
        // A flush is only ever the result of something else, which may be known already.
        let known = self
            .last_error
            .filter(|_| was_down && report.reason.is_flush());
        let reason = *self.last_error.insert(known.unwrap_or(report.reason));
        self.health.on_fault(fault, report.began, now, is_needed);
        if self.health.state() != State::Down {
            return;
        }
        self.failures += u64::from(!was_down);
        if self.logged != Some(reason) && self.log.allow(now, LOG_BURST) {
            self.logged = Some(reason);
            let (rail, device) = (self.entry.rail, OnDevice(self.local));
            log!(
                pr_warn,
                "rail {rail}{device} of server {server} is down: {reason}"
            );
        }
    }

    /// Writes its line of `rail_states`.
    pub(super) fn write_status(
        &self,
        output: &Output<'_>,
        server: IpAddr,
        connections: usize,
        now: Millis,
    ) {
        let Entry {
            rail,
            is_standby,
            is_drained,
        } = self.entry;
        let state = match self.health.state() {
            State::Untried => "untried",
            State::Live => "live",
            State::Suspect => "suspect",
            State::Down => "down",
        };
        let port = self.local.map(|local| local.port);
        write!(output, "server={server} rail=\"{rail}\" state={state}");
        write!(
            output,
            " destination={} source={}",
            rail.destination,
            OrDash(self.source())
        );
        write!(
            output,
            " device={} port={}",
            OrDash(port),
            OrDash(port.map(|port| port.number))
        );
        write!(
            output,
            " standby={} drained={}",
            u8::from(is_standby),
            u8::from(is_drained)
        );
        write!(
            output,
            " connections={connections} failures={}",
            self.failures
        );
        let mismatch = [
            (Cause::OtherServer, "other-server"),
            (Cause::ServerUnproven, "unproven"),
        ]
        .into_iter()
        .find(|(cause, _)| self.is_down_for(Reason::GaveUp(*cause)))
        .map_or("-", |(_, name)| name);
        write!(
            output,
            " held_ms={} mismatch={mismatch}",
            self.health.hold(now)
        );
        write_last_error(output, self.last_error);
        writeln!(output);
    }
}
