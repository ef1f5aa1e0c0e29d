// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl doctor`.
//!
//! | Gather facts | Judge them, and do no I/O | About |
//! |---|---|---|
//! | `installed` | `local` | this host |
//! | `nfsd` | `server` | its NFS server |
//! | `host`, `probe`, `lookup`, `mountd`, `rpc` | `remote`, `export` | a path to a server, of which `rails` tries each |
//! | `errand` | `health` | whether a mount works |
//! | `watch` | `limits` | what holds it back |

pub mod errand;
mod evidence;
mod export;
pub mod finding;
pub mod health;
pub mod host;
mod installed;
mod limits;
mod local;
mod lookup;
mod mountd;
pub mod nfsd;
pub mod probe;
mod rails;
mod remote;
mod rpc;
pub mod server;
#[cfg(test)]
mod tests;
mod watch;

use crate::{
    adapters::{self, Port},
    cli::{Exit, Request, Target},
    module::Module,
    mounts, network,
    snapshot::{self, Snapshot},
    table,
};
use finding::{Findings, Problem};
use health::Survey;
use probe::Clock;
use rails::Trial;
use std::{
    io::{self, Write},
    path::Path,
    time::Instant,
};

/// The port that IANA assigned to NFS over RDMA.
const STANDARD_PORT: u16 = 20049;

/// A call that has waited this long is stuck, however busy the server is. The NFS client says "not
/// responding" no sooner.
const STUCK_MS: u64 = 60_000;

/// What the module tells this user. Without the Rust module there are only the mounts.
pub fn look(module: &Module) -> Snapshot {
    Snapshot::read(module, false).unwrap_or_else(|_| Snapshot {
        groups: snapshot::groups(mounts::over_rdma().unwrap_or_default(), &[]),
        ..Snapshot::default()
    })
}

/// Returns the ports, if one is up.
pub fn examine_adapters(found: &mut Findings) -> Option<Vec<Port>> {
    let ports = adapters::ports();
    let has_one = local::ports(found, &ports);
    found.note(has_one)?;
    for port in adapters::with_failed_manager(&ports) {
        found.fail(local::failed_manager(port));
    }
    Some(ports)
}

fn examine_mount(
    found: &mut Findings,
    snapshot: Snapshot,
    path: &Path,
    request: &Request,
    trial: Option<Trial>,
) {
    let snapshot = snapshot.only(path).map_err(|why| {
        let fix = "Mount it with proto=rdma,port=20049. If that fails, run `rpcrdmactl doctor SERVER:/EXPORT`.";
        Problem::new("mount", "not-mounted", why.message, fix)
    });
    let Some(snapshot) = found.note(snapshot) else {
        return;
    };
    let rows = &snapshot.groups[0].rows;
    Survey::start(&snapshot.groups, true).finish(found, request.timeout * 5 / 8);
    let Some(server) = rows.first().and_then(|row| row.text("server").parse().ok()) else {
        let message = "the mount's connections cannot be seen, since that takes the Rust module and /sys/fs/nfs";
        return found.fail(
            Problem::new("load", "not-watched", message, "See `rpcrdmactl status`.").inconclusive(),
        );
    };
    if found
        .problems
        .iter()
        .all(|problem| problem.check != "mount")
    {
        limits::judge(found, &watch::watch(rows, server, request.watch));
    } else if let Some(trial) = trial {
        let clock = Clock::new(Instant::now(), request.timeout);
        rails::examine(found, server, Trial { clock, ..trial });
    }
}

pub fn examine(module: &Module, request: &Request) -> Findings {
    let (mut findings, clock) = (
        Findings::default(),
        Clock::new(Instant::now(), request.timeout),
    );
    let found = &mut findings;
    let installed = installed::Installed::read();
    let loaded = local::module(found, module, installed.rpcrdma.is_some());
    found.note(loaded);
    installed.judge(found, module);
    let ports = examine_adapters(found);
    rails::subnets(found, &network::adapters());
    let trial = |export| {
        ports.as_deref().map(|ports| Trial {
            export,
            ports,
            clock,
        })
    };
    let mut snapshot = look(module);
    match &request.target {
        Target::Host => {
            let survey = Survey::start(&snapshot.groups, true);
            server::judge(
                found,
                &nfsd::Nfsd::read(&snapshot, clock.step),
                request.port,
            );
            server::departures(found, &snapshot.departures);
            survey.finish(found, clock.left());
        }
        Target::Server { name, export } => {
            let answer = probe::look_up(name, request.port.unwrap_or(STANDARD_PORT), clock);
            let address = remote::address(found, name, answer);
            if let Some(server) = found.note(address) {
                snapshot
                    .groups
                    .retain(|group| group.has_server(server.ip()));
                let survey = Survey::start(&snapshot.groups, true);
                if let Some(trial) = trial(export.as_deref()) {
                    rails::examine(found, server, trial);
                }
                survey.finish(found, clock.left());
            }
        }
        Target::Mount(path) => examine_mount(found, snapshot, path, request, trial(None)),
    }
    findings
}

pub fn run(out: &mut impl Write, json: bool, request: &Request) -> (Exit, io::Result<()>) {
    let module = Module::loaded();
    let found = examine(&module, request);
    let written = match json {
        true => writeln!(out, "{}", found.to_json(&module)),
        false => write!(out, "{}", found.render(table::screen().0)),
    };
    (
        found.verdict().map_or(Exit::Fine, |problem| problem.exit),
        written,
    )
}
