// SPDX-License-Identifier: GPL-2.0

//! Tries each rail of a server, and looks for adapters that share a subnet.

use super::{
    finding::{Findings, Problem},
    host,
    probe::{self, Clock},
    remote,
};
use crate::{
    adapters::Port,
    connections::Row,
    network::Adapter,
    rails::{line::Entry, live},
};
use std::{
    fs,
    net::{IpAddr, SocketAddr},
    thread,
};

/// What all the paths to a server are tried with.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub export: Option<&'a str>,
    pub ports: &'a [Port],
    pub clock: Clock,
}

/// The checks of one path: from `source`, or else from where routing says.
fn try_path(
    found: &mut Findings,
    server: SocketAddr,
    source: Option<IpAddr>,
    Trial {
        export,
        ports,
        clock,
    }: Trial,
) -> Result<(), Problem> {
    let from = remote::route(server, host::source(server, source), ports)?;
    let evidence = probe::gather(
        server,
        &probe::Start {
            address: from.address,
            is_named: source.is_some(),
            export: export.map(String::from),
        },
        ports,
        clock,
    );
    remote::judge(
        found,
        &remote::Path {
            server,
            source: from,
            export,
            ports,
        },
        &evidence,
    )
}

/// Only the module compares the servers, so its word on that counts. Such a rail gets no call.
fn is_refused(state: &Row) -> Option<Problem> {
    let why = state.text("last_error");
    let (cause, fix) = match state.get("mismatch").as_str()? {
        "other-server" => ("rail-other-server", "Take that address out of the line."),
        "unproven" => (
            "rail-unproven",
            "Enable NFSv4.1 on the server, or add `trust` to the line if it is the same server.",
        ),
        _ => return None,
    };
    Some(Problem::new("rail", cause, why, fix))
}

fn try_rail(entry: Entry, state: Option<&Row>, port: u16, trial: Trial) -> Result<String, Problem> {
    let rail = entry.rail;
    if entry.is_drained {
        return Ok(format!("{rail} is drained, and was not tried"));
    }
    let (mut steps, server) = (Findings::default(), (rail.destination, port).into());
    let tried = || try_path(&mut steps, server, rail.source, trial).err();
    match state.and_then(is_refused).or_else(tried) {
        Some(problem) => Err(Problem {
            check: "rail",
            message: format!("{rail}: {}", problem.message),
            ..problem
        }),
        None => {
            let route = steps
                .checks
                .into_iter()
                .find(|(check, ..)| *check == "route");
            Ok(format!(
                "{} answers {}",
                rail.destination,
                route.map(|(.., way)| way).unwrap_or_default()
            ))
        }
    }
}

/// Tries all the server's rails at once, or the one path to it if it has none that can be read.
pub fn examine(found: &mut Findings, server: SocketAddr, trial: Trial) {
    let mut lines = live::lines().unwrap_or_default().into_iter();
    let Some(line) = lines.find(|line| line.server() == server.ip()) else {
        let tried = try_path(found, server, None, trial);
        found.note(tried);
        return;
    };
    let states = live::states().unwrap_or_default();
    let results = thread::scope(|scope| {
        let tries = Vec::from_iter(line.entries.iter().map(|&entry| {
            let state = live::state_of(&states, server.ip(), entry.rail);
            scope.spawn(move || try_rail(entry, state, server.port(), trial))
        }));
        Vec::from_iter(
            tries
                .into_iter()
                .map(|tried| tried.join().expect("a probe does not panic")),
        )
    });
    for result in results {
        if let Some(message) = found.note(result) {
            found.ok("rail", message);
        }
    }
}

/// An interface's setting in effect, which is the larger of its own and that for all.
fn setting(interface: &str, name: &str) -> u32 {
    let read = |place| fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{place}/{name}"));
    let values = [interface, "all"].map(|place| read(place).ok()?.trim().parse().ok());
    values.into_iter().flatten().max().unwrap_or(0)
}

/// Linux answers ARP for an address on any interface, and sends to a subnet through just one. So a
/// peer's RDMA packets can go to an adapter that does not have their address.
pub fn subnets(found: &mut Findings, adapters: &[Adapter]) {
    for (table, adapter) in (100..).zip(adapters) {
        let Adapter {
            interface,
            address,
            prefix,
            ..
        } = adapter;
        let is_neighbour =
            |other: &&Adapter| other.interface != *interface && adapter.is_on_link(other.address);
        let Some(other) = adapters.iter().find(is_neighbour) else {
            continue;
        };
        let mut needs = Vec::new();
        for (name, good, value) in [("arp_ignore", 1..=2, 1), ("arp_announce", 2..=2, 2)] {
            if address.is_ipv4() && !good.contains(&setting(interface, name)) {
                needs.push(format!(
                    "`sysctl -w net/ipv4/conf/{interface}/{name}={value}`"
                ));
            }
        }
        let is_own = |candidate| adapters.iter().any(|own| own.address == candidate);
        let (subnet, mut hosts) = adapter.subnet();
        if hosts
            .find(|host| !is_own(*host))
            .is_some_and(|host| !adapter.routes_to(host))
        {
            let ip = if address.is_ipv4() { "ip" } else { "ip -6" };
            needs.push(format!(
                "`{ip} route add {subnet}/{prefix} dev {interface} src {address} table {table}`"
            ));
            needs.push(format!("`{ip} rule add from {address} table {table}`"));
        }
        let shares = format!(
            "{interface} ({address}) shares a subnet with {}",
            other.interface
        );
        match needs.is_empty() {
            true => found.ok(
                "subnet",
                format!("{shares}, and has the ARP settings and the route for that"),
            ),
            false => found.warn(
                "subnet",
                format!("{shares}, and for that needs {}", needs.join(", ")),
            ),
        }
    }
}
