// SPDX-License-Identifier: GPL-2.0

//! Judges the path to a server.

use super::{
    evidence::{Evidence, Outcome, Tcp},
    export,
    finding::{Findings, Problem},
    host::{Lack, Source},
    local::{add_listener, list, port_down},
    STANDARD_PORT,
};
use crate::adapters::{self, Fabric, Port};
use std::{io, net::SocketAddr};

const ASK_SERVER: &str = "Run `rpcrdmactl doctor` on the server.";

pub struct Path<'a> {
    pub server: SocketAddr,
    pub source: Source,
    pub ports: &'a [Port],
    pub export: Option<&'a str>,
}

/// Prefers IPv4, as a mount with `proto=rdma` does.
pub fn address(
    found: &mut Findings,
    name: &str,
    answer: io::Result<Vec<SocketAddr>>,
) -> Result<SocketAddr, Problem> {
    let first = |all: Vec<SocketAddr>| all.into_iter().min_by_key(SocketAddr::is_ipv6);
    let chosen = answer.and_then(|all| first(all).ok_or(io::ErrorKind::NotFound.into()));
    let server = chosen.map_err(|error| {
        let fix = "Check the name, or give the address of the server's RDMA interface.";
        Problem::new(
            "address",
            "unknown-host",
            format!("cannot look up {name}: {error}"),
            fix,
        )
    })?;
    found.ok(
        "address",
        format!("{}, port {}", server.ip(), server.port()),
    );
    Ok(server)
}

pub fn route(
    server: SocketAddr,
    source: io::Result<Source>,
    ports: &[Port],
) -> Result<Source, Problem> {
    source.map_err(|error| {
        let mut fix = "Give the RDMA interface an address on the server's network, or add a route."
            .to_owned();
        if let Some(port) = ports.iter().find(|port| !port.is_active()) {
            fix += &format!(" If the route should use {port}, bring that up: it is down.");
        }
        Problem::new(
            "route",
            "no-route",
            format!("there is no route to {}: {error}", server.ip()),
            fix,
        )
    })
}

fn lacking(lack: &Lack) -> Problem {
    let (cause, what, fix) = match lack {
        Lack::Module(name) => (
            "no-user-access",
            format!("the {name} module is not loaded"),
            format!("Run `modprobe {name}`."),
        ),
        Lack::DeviceFiles => (
            "no-user-access",
            "/dev/infiniband/rdma_cm is missing".into(),
            "Run this outside the container, or pass /dev/infiniband into it.".into(),
        ),
        Lack::Provider(devices) => (
            "no-provider",
            format!("libibverbs has no provider for {}", list(devices)),
            "Install rdma-core's providers (ibverbs-providers on Debian), or the vendor's.".into(),
        ),
    };
    let message = format!("cannot test the path, because {what}; NFS itself does not need it");
    Problem::new("route", cause, message, fix).inconclusive()
}

fn broken(check: &'static str, doing: &str, error: &io::Error) -> Problem {
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => "Run this as root.",
        io::ErrorKind::OutOfMemory => {
            "Raise the limit on locked memory (`ulimit -l`), or run this as root."
        }
        io::ErrorKind::TimedOut => "Allow more time with --timeout.",
        _ => "See `dmesg` for the driver's messages.",
    };
    let message = format!("cannot test the path, because {doing} failed on this host: {error}");
    Problem::new(check, "probe-failed", message, fix).inconclusive()
}

fn no_device(path: &Path) -> Problem {
    let message = format!(
        "the route to {} starts at {}, which has no RDMA device",
        path.server.ip(),
        path.source
    );
    let fix = format!(
        "Use the server's address on the network of {}, or correct the route: see `ip route get {}` and `rdma link`.",
        list(path.ports.iter().filter(|port| port.is_active())),
        path.server.ip()
    );
    Problem::new("route", "route-no-device", message, fix)
}

fn unreachable(check: &'static str, server: SocketAddr) -> Problem {
    let message = format!("no host answers at {}, over RDMA or over TCP", server.ip());
    let fix =
        "Check the address, that the server is up, and the VLAN, cables and firewalls between.";
    Problem::new(check, "host-unreachable", message, fix)
}

/// The host answers over TCP, but nothing came back over RDMA.
fn unanswered(server: SocketAddr, fabric: Fabric) -> Problem {
    let silence = format!("{} answers over TCP, but not over RDMA", server.ip());
    let other = match fabric {
        // An iWARP connect is TCP, so even a host with no device would have refused it.
        Fabric::Iwarp => {
            let message = format!("{silence}: a firewall probably drops TCP port {}", server.port());
            let fix = format!("Let TCP port {} through. {ASK_SERVER}", server.port());
            return Problem::new("listener", "port-filtered", message, fix);
        }
        Fabric::Roce => "that it has a RoCE and not an iWARP device there, and that no firewall drops UDP port 4791",
        Fabric::InfiniBand => "that both ports are in the same partition",
    };
    let message = format!("{silence}: the server probably has no RDMA device at that address");
    let fix = format!("{ASK_SERVER} If that finds nothing, check {other}.");
    Problem::new("listener", "server-no-device", message, fix)
}

/// It takes an nfsd thread to accept an RDMA connection, but not one over TCP.
fn no_thread(server: SocketAddr) -> Problem {
    let message = format!(
        "nfsd listens at {}, but has no threads or none that is free",
        server.ip()
    );
    let fix = format!(
        "{ASK_SERVER} That tells whether to start threads, or to look at what they wait for."
    );
    Problem::new("listener", "server-no-threads", message, fix)
}

/// The connect was rejected because nothing listens.
fn no_listener(server: SocketAddr, fabric: Fabric, tcp: Tcp) -> Problem {
    let (host, port) = (server.ip(), server.port());
    let listen = format!(
        "{}. If it listens for RDMA on another port, name that with --port.",
        add_listener(port)
    );
    let (cause, message, fix) = match (tcp, fabric) {
        (Tcp::Nfs, Fabric::Iwarp) => (
            "server-tcp-only-or-no-device",
            format!(
                "{host} serves NFS over TCP, but refuses RDMA on port {port}: it listens on TCP \
                 only, or has no iWARP device at that address. From here the two look the same"
            ),
            format!("{ASK_SERVER} That tells which. If the listener is missing, {listen}"),
        ),
        (Tcp::Nfs, _) => (
            "server-tcp-only",
            format!("{host} has an RDMA device and serves NFS over TCP, but has no RDMA listener on port {port}"),
            format!("On the server, {listen}"),
        ),
        _ => (
            "server-no-nfs",
            format!("{host} refuses RDMA on port {port}, and NFS does not answer over TCP either"),
            format!("Start the NFS server: `systemctl start nfs-server`. If it is running, {listen}"),
        ),
    };
    Problem::new("listener", cause, message, fix)
}

pub fn judge(found: &mut Findings, path: &Path, evidence: &Evidence) -> Result<(), Problem> {
    let (server, outcome) = (path.server, &evidence.attempt.outcome);
    let port = adapters::find(path.ports, &evidence.attempt.device);
    if let Some(port) = port.filter(|port| !port.is_active()) {
        return Err(port_down(port));
    }
    let fabric = port.map_or(Fabric::Roce, |port| port.fabric);
    match outcome {
        Outcome::Lacking(lack) => return Err(lacking(lack)),
        Outcome::Broken(doing, error) if port.is_none() => {
            return Err(broken("route", doing, error))
        }
        Outcome::NoDevice => {
            // A RoCE port that is down has no addresses, so the kernel finds no device.
            let is_under =
                |port: &&Port| port.interface.is_some() && port.interface == path.source.interface;
            let down = path
                .ports
                .iter()
                .filter(is_under)
                .find(|port| !port.is_active());
            return Err(down.map_or_else(|| no_device(path), port_down));
        }
        Outcome::NoNeighbour if evidence.tcp == Tcp::Silent => {
            return Err(unreachable("route", server))
        }
        Outcome::NoNeighbour | Outcome::NoPath(_) => {
            let mut message = format!("the RDMA path to {} cannot be resolved", server.ip());
            if let Outcome::NoPath(error) = outcome {
                message += &format!(": {error}");
            }
            let fix = "Try a longer --timeout. On InfiniBand, check the subnet manager and the partition.";
            return Err(Problem::new("route", "no-path", message, fix));
        }
        _ => {}
    }
    let through = port.map(|port| format!(", through {}/{}", port.device, port.number));
    found.ok(
        "route",
        format!("from {}{}", path.source, through.unwrap_or_default()),
    );

    if evidence.standard_port_answers {
        let message = format!(
            "NFS over RDMA does not answer on port {}, but does on port {STANDARD_PORT}",
            server.port()
        );
        return Err(Problem::new(
            "listener",
            "wrong-port",
            message,
            format!("Mount with port={STANDARD_PORT}."),
        ));
    }
    match outcome {
        Outcome::Broken(doing, error) => return Err(broken("connect", doing, error)),
        Outcome::Unanswered if evidence.tcp == Tcp::Silent => {
            return Err(unreachable("listener", server))
        }
        Outcome::Unanswered if evidence.tcp == Tcp::Mute => return Err(no_thread(server)),
        Outcome::Unanswered => return Err(unanswered(server, fabric)),
        Outcome::NoListener => return Err(no_listener(server, fabric, evidence.tcp)),
        _ => found.ok("listener", format!("something listens at {server}")),
    }
    if let Outcome::Refused(why) = outcome {
        let message = format!("the server turned the connection down: {why}");
        let fix = "Look for `rpcrdma: refused client` in the server's log, and check that the port is nfsd's RDMA port.";
        return Err(Problem::new("connect", "server-refused", message, fix));
    }
    found.ok("connect", "the server accepted an RDMA connection");
    match outcome {
        Outcome::Answered(version, lookup) => {
            found.ok(
                "call",
                format!("NFSv{version} answered a NULL call over RDMA"),
            );
            export::mountd(found, &evidence.mountd, lookup)?;
            if let Some(export) = path.export {
                export::export(
                    found,
                    export,
                    path.source.address.ip(),
                    &evidence.mountd,
                    lookup,
                )?;
            }
        }
        Outcome::CallFailed(error) => {
            let fix = "Check that nfsd has free threads and that the port is its own, and see the server's log.";
            return Err(Problem::new(
                "call",
                "call-failed",
                format!("an NFS NULL call failed: {error}"),
                fix,
            ));
        }
        _ => unreachable!("every other outcome has been judged"),
    }
    Ok(())
}
