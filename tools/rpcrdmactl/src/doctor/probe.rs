// SPDX-License-Identifier: GPL-2.0

//! Everything that is sent to the server.
//!
//! Name look-ups and siw's connect take no timeout, so each probe has a thread that can be left
//! behind.

use super::{
    evidence::{Attempt, Evidence, Outcome, Tcp},
    host,
    lookup::{self, Lookup},
    mountd::{self, Mountd},
    rpc, STANDARD_PORT,
};
use crate::{
    adapters::{self, Port},
    rdma::{Event, Link},
};
use std::{
    io::{self, ErrorKind},
    net::{SocketAddr, ToSocketAddrs},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

pub const TCP_PORT: u16 = 2049;
/// InfiniBand's reason for rejecting a connect to a port where nothing listens.
const INVALID_SERVICE_ID: i32 = 8;
const ENODEV: i32 = 19;
/// Enough for a host on which TCP holds most of the ephemeral ports.
const SOURCE_PORTS_TO_TRY: usize = 32;

#[derive(Clone, Copy)]
pub struct Clock {
    deadline: Instant,
    /// The wait for one answer. It leaves time for a second opinion after a silence.
    pub step: Duration,
}

impl Clock {
    pub fn new(start: Instant, timeout: Duration) -> Self {
        Self {
            deadline: start + timeout,
            step: timeout * 3 / 8,
        }
    }

    pub fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

/// The local end of a path, and what is to be mounted over it.
#[derive(Clone)]
pub struct Start {
    pub address: SocketAddr,
    /// Whether a rail names it, so that routing does not choose.
    pub is_named: bool,
    pub export: Option<String>,
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()).is_ok());
    receiver
}

pub fn look_up(name: &str, port: u16, clock: Clock) -> io::Result<Vec<SocketAddr>> {
    let query = (name.to_owned(), port);
    let answer = spawn(move || query.to_socket_addrs().map(Vec::from_iter));
    answer
        .recv_timeout(clock.step)
        .unwrap_or(Err(ErrorKind::TimedOut.into()))
}

pub fn tcp(server: SocketAddr, limit: Duration) -> Tcp {
    match mountd::connect(server, limit) {
        Ok(mut channel) => match rpc::null(&mut channel) {
            Ok(_) => Tcp::Nfs,
            Err(error) if rpc::is_silence(&error) => Tcp::Mute,
            Err(_) => Tcp::HostOnly,
        },
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Tcp::HostOnly,
        Err(_) => Tcp::Silent,
    }
}

/// Reads the answer to a connect. `None` is success.
pub fn refusal(event: Event) -> Option<Outcome> {
    let error = match event {
        Event::Done => return None,
        Event::Unreachable => return Some(Outcome::Unanswered),
        Event::Rejected(INVALID_SERVICE_ID) => return Some(Outcome::NoListener),
        Event::Rejected(reason @ 0..) => {
            return Some(Outcome::Refused(format!("reject reason {reason}")))
        }
        Event::Rejected(errno) => io::Error::from_raw_os_error(errno.saturating_neg()),
        Event::Failed(error) => error,
    };
    Some(match error.kind() {
        ErrorKind::ConnectionRefused => Outcome::NoListener,
        ErrorKind::ConnectionReset => Outcome::Refused(error.to_string()),
        ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            Outcome::Unanswered
        }
        _ => Outcome::Broken("connecting", error),
    })
}

fn resolved(event: Event) -> io::Result<()> {
    match event {
        Event::Done => Ok(()),
        Event::Failed(error) => Err(error),
        Event::Rejected(_) | Event::Unreachable => Err(ErrorKind::HostUnreachable.into()),
    }
}

fn means_no_device(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ENODEV) || error.kind() == ErrorKind::AddrNotAvailable
}

/// Before each step that may hang, tells `report` what that would mean. The last word is the result.
fn walk(
    server: SocketAddr,
    source: &Start,
    ports: &[Port],
    step: Duration,
    report: impl Fn(Option<&Link>, Outcome),
) {
    let blame = |otherwise| host::lack(ports).map_or(otherwise, Outcome::Lacking);
    let mut link = match Link::open() {
        Ok(link) => link,
        Err(error) => return report(None, blame(Outcome::Broken("opening librdmacm", error))),
    };
    match source.is_named.then(|| link.bind(source.address)) {
        Some(Err(error)) if means_no_device(&error) => {
            return report(None, blame(Outcome::NoDevice))
        }
        Some(Err(error)) => {
            return report(
                None,
                blame(Outcome::Broken("taking the source address", error)),
            )
        }
        _ => {}
    }
    if let Err(error) = resolved(link.resolve_address(server, step)) {
        if means_no_device(&error) {
            return report(None, Outcome::NoDevice);
        }
        if !matches!(
            error.kind(),
            ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable
        ) {
            return report(None, blame(Outcome::Broken("resolving the address", error)));
        }
        // The kernel looks for the device only once the neighbour has answered.
        return match Link::open().and_then(|mut other| other.bind(source.address).map(|()| other)) {
            // Here librdmacm says the same of a device for which it has no provider.
            Err(error) if means_no_device(&error) => report(None, blame(Outcome::NoDevice)),
            bound => report(bound.as_ref().ok(), Outcome::NoNeighbour),
        };
    }
    if adapters::find(ports, &link.device()).is_some_and(|port| !port.is_active()) {
        return report(Some(&link), Outcome::NoPath(ErrorKind::NetworkDown.into()));
    }
    report(Some(&link), Outcome::NoPath(ErrorKind::TimedOut.into()));
    if let Err(error) = resolved(link.resolve_route(step)) {
        return report(Some(&link), Outcome::NoPath(error));
    }
    report(
        Some(&link),
        Outcome::Broken("creating queues", ErrorKind::TimedOut.into()),
    );
    if let Err(error) = link.create_queues() {
        return report(Some(&link), Outcome::Broken("creating queues", error));
    }
    report(Some(&link), Outcome::Unanswered);
    if let Some(outcome) = refusal(link.connect(step)) {
        return report(Some(&link), outcome);
    }
    report(Some(&link), Outcome::CallFailed(ErrorKind::TimedOut.into()));
    let deadline = Instant::now() + step;
    let answer = rpc::null(&mut rpc::over_rdma(|message| {
        link.exchange(message, deadline)
    }));
    let version = match answer {
        Ok(version) => version,
        Err(error) => return report(Some(&link), Outcome::CallFailed(error)),
    };
    report(
        Some(&link),
        Outcome::Answered(version, Lookup::Unknown("the time ran out".into())),
    );
    let deadline = Instant::now() + step;
    let found = lookup::look_up(
        &mut rpc::over_rdma(|message| link.exchange(message, deadline)),
        source.export.as_deref().unwrap_or("/"),
    );
    report(Some(&link), Outcome::Answered(version, found));
}

/// On iWARP the source port is TCP's too, but the connection manager picks it without asking TCP.
fn attempt(server: SocketAddr, source: &Start, ports: &[Port], clock: Clock) -> Attempt {
    let mut latest = attempt_once(server, source, ports, clock);
    for _ in 1..SOURCE_PORTS_TO_TRY {
        let is_taken = matches!(
            &latest.outcome,
            Outcome::Broken(_, error) if error.kind() == ErrorKind::AddrInUse
        );
        if !is_taken || clock.left() < clock.step {
            break;
        }
        latest = attempt_once(server, source, ports, clock);
    }
    latest
}

fn attempt_once(server: SocketAddr, source: &Start, ports: &[Port], clock: Clock) -> Attempt {
    let (sender, reports) = mpsc::channel();
    let (source, ports) = (source.clone(), ports.to_vec());
    thread::spawn(move || {
        walk(server, &source, &ports, clock.step, |link, outcome| {
            let _ = sender.send(Attempt {
                device: link.and_then(Link::device),
                outcome,
            });
        });
    });
    let outcome = Outcome::Broken("resolving the address", ErrorKind::TimedOut.into());
    let mut latest = Attempt {
        device: None,
        outcome,
    };
    // The channel closes when the connection has been taken down.
    let mut wait = clock.left();
    while let Ok(report) = reports.recv_timeout(wait) {
        latest = report;
        wait = clock.left().min(clock.step * 4 / 3);
    }
    latest
}

pub fn gather(server: SocketAddr, source: &Start, ports: &[Port], clock: Clock) -> Evidence {
    let at = |port| {
        let mut address = server;
        address.set_port(port);
        address
    };
    // Started now, so that two silences take no longer than one.
    let over_tcp = at(TCP_PORT);
    let second_opinion = spawn(move || tcp(over_tcp, clock.step));
    let wants_exports = source.export.is_some();
    let mountd = spawn(move || mountd::ask(server, wants_exports, clock.step));
    let first = attempt(server, source, ports, clock);
    let turned_down = matches!(
        first.outcome,
        Outcome::NoListener | Outcome::Refused(_) | Outcome::CallFailed(_)
    );
    let standard_port_answers = turned_down
        && server.port() != STANDARD_PORT
        && matches!(
            attempt(at(STANDARD_PORT), source, ports, clock).outcome,
            Outcome::Answered(..)
        );
    let wait = match first.outcome {
        Outcome::NoNeighbour | Outcome::Unanswered | Outcome::NoListener => clock.left(),
        _ => Duration::ZERO,
    };
    let tcp = second_opinion.recv_timeout(wait).unwrap_or(Tcp::Silent);
    let wait = match first.outcome {
        Outcome::Answered(..) => clock.left(),
        _ => Duration::ZERO,
    };
    Evidence {
        attempt: first,
        tcp,
        mountd: mountd.recv_timeout(wait).unwrap_or(Mountd::NotReached),
        standard_port_answers,
    }
}
