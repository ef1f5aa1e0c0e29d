// SPDX-License-Identifier: GPL-2.0

//! A way to reach the server, and what has become of the connections over it.

use super::settings;
use crate::{
    endpoint::{
        status::OnDevice,
        Cause,
        LocalEnd,
        ProbeVerdict,
        Reason, //
    },
    os::{
        self,
        log, //
    },
    proto::{
        probing::Probing,
        retry::{
            ConnectHistory,
            LogLine,
            Outcome, //
        },
        Millis, //
    }, //
};
use core::{
    mem,
    net::SocketAddr, //
};

/// A mount's server, with the back-off and the last error of the attempts to reach it.
///
/// It knows nothing of calls or of sunrpc.
pub(super) struct Path {
    destination: SocketAddr,
    history: ConnectHistory<Reason>,
    /// When the next attempt may start.
    next_start: Millis,
    /// What the host at the destination does with probes.
    probes: Option<ProbeVerdict>,
    /// Whether that is a suspicion, which the next attempt will bear out or not.
    is_unconfirmed: bool,
    /// Whether the trial of a suspect that never spoke has borne it out.
    is_repeated: bool,
}

impl Path {
    pub(super) fn new(destination: SocketAddr) -> Self {
        Self {
            destination,
            history: ConnectHistory::default(),
            next_start: 0,
            probes: None,
            is_unconfirmed: false,
            is_repeated: false,
        }
    }

    pub(super) fn destination(&self) -> SocketAddr {
        self.destination
    }

    pub(super) fn last_error(&self) -> Option<Reason> {
        self.history.last_cause()
    }

    /// Returns whether that is another host.
    pub(super) fn set_destination(&mut self, destination: SocketAddr) -> bool {
        let is_another = mem::replace(&mut self.destination, destination).ip() != destination.ip();
        if is_another {
            (self.probes, self.is_unconfirmed) = (None, false);
        }
        is_another
    }

    /// Lets the next attempt start at once, because the network has changed.
    pub(super) fn reset_backoff(&mut self) {
        self.history.reset_backoff();
        self.next_start = 0;
    }

    /// Chooses when the next attempt may start.
    pub(super) fn schedule_attempt(&mut self) {
        self.next_start = self
            .history
            .next_start(settings::RECONNECT_DELAY.millis(), os::random());
    }

    /// Starts the attempt, and returns how long its address may take. The error is the time
    /// that it must still wait.
    pub(super) fn start_attempt(&mut self, now: Millis) -> Result<Millis, Millis> {
        match now < self.next_start {
            true => Err(self.next_start - now),
            false => Ok(self
                .history
                .started(now, settings::CONNECT_TIMEOUT.millis())),
        }
    }

    pub(super) fn route_timeout(&self) -> Millis {
        self.history
            .route_timeout(settings::CONNECT_TIMEOUT.millis())
    }

    /// Notes that the attempt sends its request, and returns how long that may take.
    pub(super) fn on_request(&mut self, now: Millis) -> Millis {
        self.history
            .requested(now, settings::CONNECT_TIMEOUT.millis())
    }

    fn is_suspected(&self) -> bool {
        self.probes.is_some_and(ProbeVerdict::is_suspicion)
            && ProbeVerdict::probing(self.probes).is_off()
    }

    pub(super) fn probing(&self) -> Probing {
        match self.is_suspected() && !self.is_repeated {
            true => Probing::withheld(os::now()),
            false => ProbeVerdict::probing(self.probes),
        }
    }

    /// `has_worked` says whether the connection carried a reply.
    pub(super) fn on_probe_verdict(
        &mut self,
        peer: SocketAddr,
        verdict: ProbeVerdict,
        has_worked: bool,
    ) {
        if peer.ip() != self.destination.ip() {
            return;
        }
        self.is_repeated = self.is_suspected() && !has_worked;
        self.probes = Some(verdict);
        self.is_unconfirmed = verdict.is_suspicion();
        if verdict == ProbeVerdict::Refused {
            self.log_refusal();
        }
    }

    fn log_refusal(&self) {
        log!(
            pr_warn,
            "server {} seems to refuse probes, so it gets no more",
            self.destination
        );
    }

    /// A server that accepts the very next attempt had not gone away, which bears out a suspicion.
    pub(super) fn on_connected(&mut self) {
        if mem::take(&mut self.is_unconfirmed) {
            self.log_refusal();
        }
    }

    /// A server that does not accept it may have gone away, which looks just like a refusal.
    pub(super) fn on_not_accepted(&mut self) {
        if mem::take(&mut self.is_unconfirmed) {
            self.probes = None;
        }
    }

    /// Notes a connection's first reply, which is what proves that the path works.
    pub(super) fn on_first_reply(&mut self, peer: SocketAddr, local: Option<LocalEnd>) {
        if let Some(downtime) = self.history.replied(os::now()) {
            log!(
                pr_info,
                "reconnected to {peer}{} after {downtime} ms",
                OnDevice(local)
            );
        }
    }

    /// Notes a failure that another rail makes up for. The rail and the move have their own lines.
    pub(super) fn on_failover(&mut self, reason: Reason) {
        self.history.note_cause(reason);
        self.reset_backoff();
    }

    /// Notes the end of an attempt or of a connection to `peer`, and says why it ended.
    pub(super) fn on_failure(
        &mut self,
        now: Millis,
        peer: SocketAddr,
        local: Option<LocalEnd>,
        outcome: Outcome,
        reason: Reason,
    ) {
        let device = OnDevice(local);
        match self.history.ended(now, outcome, reason) {
            Some(LogLine::CannotConnect) => {
                log!(pr_warn, "cannot connect to {peer}{device}: {reason}")
            }
            Some(LogLine::Lost) => log!(pr_warn, "lost connection to {peer}{device}: {reason}"),
            Some(LogLine::Flapping) => log!(
                pr_warn,
                "connections to {peer} keep dying at their first call: {reason}; check the \
                 server's log, and both ends' MTU, inline sizes and RDMA Read depth"
            ),
            None => {}
        }
        match reason {
            Reason::NoPathRecord => self.history.route_timed_out(),
            Reason::NoAnswer => self.history.request_timed_out(),
            Reason::Disconnected => self.history.heard(now, outcome == Outcome::Lost),
            Reason::GaveUp(Cause::CallIgnored | Cause::ReplyChunkTooSmall) => {
                self.history.heard(now, false)
            }
            // Any other refusal may come from a dead adapter, which is about to be replaced.
            _ if reason.is_no_listener() => self.history.heard(now, false),
            _ => {}
        }
    }
}
