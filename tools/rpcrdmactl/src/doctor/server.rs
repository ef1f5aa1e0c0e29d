// SPDX-License-Identifier: GPL-2.0

//! Judges this host's NFS server.

use super::{
    errand::Answer,
    export,
    finding::{Findings, Problem},
    local::{add_listener, list},
    nfsd::{Daemon, Nfsd},
    STANDARD_PORT, STUCK_MS,
};
use crate::{connections::Row, table};

/// A client that was lost so many seconds ago is still worth a warning.
const RECENT: u64 = 600;

/// `wanted` is the port that the user named.
fn listeners(found: &mut Findings, nfsd: &Nfsd, wanted: Option<u16>) -> Result<(), Problem> {
    let problem =
        |cause, message: String, fix: String| Problem::new("listener", cause, message, fix);
    let rdma = nfsd
        .listeners
        .iter()
        .filter(|(transport, _)| transport == "rdma");
    let mut ports: Vec<_> = rdma.map(|(_, port)| *port).collect();
    ports.sort();
    let port = wanted.unwrap_or(STANDARD_PORT);
    let add = format!("As root, {}.", add_listener(port));
    if ports.is_empty() {
        return Err(problem(
            "server-tcp-only",
            "nfsd is running, but has no RDMA listener".into(),
            add,
        ));
    }
    if let waiting @ [_, ..] = &nfsd.waiting[..] {
        return Err(problem(
            "listener-waiting",
            format!("no RDMA device has the address of listener {}", list(waiting)),
            "Give that address to an interface with an RDMA device. The listener then resumes by itself.".into(),
        ));
    }
    let listening = format!("nfsd listens for RDMA on port {}", list(&ports));
    match (ports.contains(&port), wanted) {
        (true, _) => found.ok("listener", listening),
        (false, None) => found.warn(
            "listener",
            format!("{listening}, not on the standard {port}"),
        ),
        (false, Some(_)) => {
            let fix = format!("Mount with port={}. Or {}.", ports[0], add_listener(port));
            return Err(problem(
                "wrong-port",
                format!("{listening}, not on {port}"),
                fix,
            ));
        }
    }
    Ok(())
}

fn no_threads(message: &str) -> Problem {
    let fix =
        "Run `systemctl restart nfs-server`, and check threads= under [nfsd] in /etc/nfs.conf.";
    Problem::new("threads", "no-threads", message, fix)
}

fn threads(found: &mut Findings, nfsd: &Nfsd) -> Result<(), Problem> {
    let (threads, oldest) = (
        table::count(nfsd.threads as usize, "thread"),
        nfsd.total.count("oldest_call_ms"),
    );
    let fix = "See what nfsd waits for: `ps -C nfsd -o stat,wchan:30`. If that is a file system \
               which is only slow, raise threads= under [nfsd] in /etc/nfs.conf.";
    if nfsd.is_mute {
        return Err(Problem::new(
            "threads",
            "no-free-thread",
            format!("nfsd has {threads}, and none is free to answer a NULL call"),
            fix,
        ));
    }
    if oldest >= STUCK_MS {
        return Err(Problem::new(
            "threads",
            "call-stuck",
            format!("a call has had no answer for {}", table::age(oldest / 1000)),
            fix,
        ));
    }
    found.ok("threads", format!("nfsd has {threads}"));
    Ok(())
}

fn daemon(found: &mut Findings, daemon: Daemon) -> Result<(), Problem> {
    match daemon {
        Daemon::Running => found.ok("mountd", "it is running"),
        Daemon::Hung => {
            return Err(export::hung(
                "mountd does not answer, so no call that needs it can be served",
            ))
        }
        Daemon::Absent => {
            let message =
                "neither rpc.mountd nor nfsv4.exportd is running, so nfsd cannot look up an export";
            return Err(Problem::new(
                "mountd",
                "no-mountd",
                message,
                "Run `systemctl start nfs-mountd`.",
            ));
        }
    }
    Ok(())
}

/// Among many clients some are always failing, so this says little of the server's own health.
pub fn departures(found: &mut Findings, departures: &[Row]) {
    let mut lost = departures
        .iter()
        .filter(|row| row.count("failed") > 0 && row.count("ago") < RECENT);
    if let Some(latest) = lost.next() {
        found.warn(
            "clients",
            format!(
                "{} failed in the last ten minutes, the latest from {}: {}",
                table::count(1 + lost.count(), "connection"),
                latest.text("peer"),
                latest.text("reason")
            ),
        );
    }
}

/// `wanted` is the port that the user named.
pub fn judge(found: &mut Findings, nfsd: &Nfsd, wanted: Option<u16>) {
    match &nfsd.error {
        Some(Answer::Silent(_)) => {
            let message =
                "nfsd's files do not answer, as when it is being stopped and a thread is stuck";
            return found.fail(Problem::new(
                "threads",
                "nfsd-wedged",
                message,
                "See what nfsd waits for: `ps -C nfsd -o stat,wchan:30`.",
            ));
        }
        Some(Answer::Failed(error) | Answer::Unable(error)) => {
            let message = format!("cannot read nfsd's files: {error}");
            return found.fail(
                Problem::new("listener", "unreadable", message, "Run this as root.").inconclusive(),
            );
        }
        _ => {}
    }
    match (nfsd.threads, nfsd.listeners.is_empty()) {
        (0, true) if nfsd.has_exports => {
            return found.fail(no_threads("this host has exports, but nfsd has no threads"))
        }
        (0, true) => {
            return found.ok(
                "listener",
                "nfsd is not running here; name a SERVER to check the path to it",
            )
        }
        _ => {}
    }
    let listening = listeners(found, nfsd, wanted);
    found.note(listening);
    if nfsd.threads == 0 {
        return found.fail(no_threads("nfsd has listeners, but no threads"));
    }
    let working = threads(found, nfsd);
    found.note(working);
    let answering = daemon(found, nfsd.daemon);
    found.note(answering);
}
