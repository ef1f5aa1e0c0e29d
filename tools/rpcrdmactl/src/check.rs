// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl check`: `doctor`'s checks of this host, as a plugin for Nagios or Slurm.

use crate::{
    cli::{CheckRequest, Exit},
    doctor::{
        self,
        errand::Answer,
        finding::{Findings, Problem},
        health::Survey,
        nfsd::Nfsd,
        probe,
    },
    module::Module,
    mounts, rails,
    snapshot::{self, Snapshot},
    text::printable,
};
use serde_json::json;
use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

/// How many messages the line has room for.
const SHOWN: usize = 3;

/// What the checks may take beyond the time that mounts get to answer.
const GRACE: Duration = Duration::from_secs(2);

/// Leaves only the mounts that were named, each of which must be there.
fn choose(found: &mut Findings, snapshot: &mut Snapshot, request: &CheckRequest) {
    let named = request.paths.iter().filter_map(|path| {
        found.note(
            mounts::find(path)
                .map_err(|why| Problem::new("mount", "not-mounted", why, "Mount it.")),
        )
    });
    snapshot.groups = snapshot::groups(named.collect(), &snapshot.rows);
    snapshot.groups.retain(|group| !group.mounts.is_empty());
}

fn examine(module: &Module, request: &CheckRequest) -> (Findings, Snapshot) {
    let (mut found, began) = (Findings::default(), Instant::now());
    let mut snapshot = doctor::look(module);
    let is_whole = request.paths.is_empty();
    if !is_whole {
        choose(&mut found, &mut snapshot, request);
    }
    let survey = Survey::start(&snapshot.groups, !request.is_passive);
    match module {
        Module::Rust { .. } => {}
        _ => found.warn("module", format!("the Rust module is not in use: {module}")),
    }
    if is_whole {
        let mut adapters = Findings::default();
        doctor::examine_adapters(&mut adapters);
        // A port that is down may never have been meant to work.
        adapters
            .problems
            .into_iter()
            .for_each(|problem| found.fail(problem));
        let nfsd = Nfsd::read(&snapshot, request.timeout / 2);
        // Only root can judge the server, and another user may well ask about the mounts.
        if !matches!(nfsd.error, Some(Answer::Unable(_))) || snapshot.groups.is_empty() {
            doctor::server::judge(&mut found, &nfsd, None);
        }
    }
    survey.finish(&mut found, request.timeout.saturating_sub(began.elapsed()));
    for rail in rails::live::states().unwrap_or_default() {
        if rail.get("state") == "down"
            && rail.count("drained") == 0
            && snapshot.has_server_of(&rail)
        {
            found.warn("rail", format!("rail {} is down", rail.text("rail")));
        }
    }
    (found, snapshot)
}

/// The status, its name, and the messages that explain it.
fn summarise(found: &Findings) -> (Exit, &'static str, String) {
    let with = |wanted: &'static str| {
        found
            .checks
            .iter()
            .filter(move |(_, result, _)| *result == wanted)
    };
    let levels = [
        ("failed", Exit::Critical, "CRITICAL"),
        ("unknown", Exit::Unknown, "UNKNOWN"),
        ("warning", Exit::Problem, "WARNING"),
    ];
    let Some((result, exit, name)) = levels
        .into_iter()
        .find(|(result, ..)| with(result).next().is_some())
    else {
        let good = with("ok").filter(|(check, ..)| matches!(*check, "mount" | "threads"));
        let good = Vec::from_iter(good.map(|(.., message)| message.as_str())).join("; ");
        return (
            Exit::Fine,
            "OK",
            if good.is_empty() {
                "no mounts over RDMA, and no server".into()
            } else {
                good
            },
        );
    };
    let mut messages = Vec::from_iter(
        with(result)
            .take(SHOWN)
            .map(|(.., message)| message.clone()),
    );
    if let more @ 1.. = with(result).count() - messages.len() {
        messages.push(format!("and {more} more"));
    }
    (exit, name, messages.join("; "))
}

pub fn run(out: &mut impl Write, json: bool, request: CheckRequest) -> (Exit, io::Result<()>) {
    let (module, limit) = (Module::loaded(), request.timeout + GRACE);
    // A driver that has hung can hold up even a look at sysfs.
    let receiver = probe::spawn(move || examine(&Module::loaded(), &request));
    let (found, snapshot) = receiver.recv_timeout(limit).unwrap_or_else(|_| {
        let mut found = Findings::default();
        found.fail(
            Problem::new(
                "check",
                "timed-out",
                "the checks did not end in time",
                "Run `rpcrdmactl doctor`.",
            )
            .inconclusive(),
        );
        (found, Snapshot::default())
    });
    let (exit, name, message) = summarise(&found);
    let rows = snapshot
        .groups
        .iter()
        .flat_map(|group| &group.rows)
        .chain([&snapshot.total]);
    let oldest = rows
        .map(|row| row.count("oldest_call_ms"))
        .max()
        .unwrap_or(0);
    let mounts: usize = snapshot.groups.iter().map(|group| group.mounts.len()).sum();
    let clients = snapshot
        .clients
        .iter()
        .filter(|row| row.count("connections") > 0)
        .count();
    let written = match json {
        true => {
            let mut report = found.to_json(&module);
            (report["status"], report["message"]) = (json!(name), json!(message));
            writeln!(out, "{report}")
        }
        // A bar would begin the performance data.
        false => writeln!(
            out,
            "RPCRDMA {name} - {} | mounts={mounts} clients={clients} oldest_call={oldest}ms",
            printable(&message).replace('|', r"\u{7c}")
        ),
    };
    (exit, written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_result_gives_the_status_and_the_line() {
        let mut found = Findings::default();
        found.ok("mount", "/a answers");
        assert_eq!(summarise(&found), (Exit::Fine, "OK", "/a answers".into()));
        found.warn("rail", "w");
        assert_eq!(summarise(&found), (Exit::Problem, "WARNING", "w".into()));
        found.fail(Problem::new("", "", "u", "").inconclusive());
        assert_eq!(summarise(&found), (Exit::Unknown, "UNKNOWN", "u".into()));
        (0..5).for_each(|number| found.fail(Problem::new("", "", number.to_string(), "")));
        assert_eq!(
            summarise(&found),
            (Exit::Critical, "CRITICAL", "0; 1; 2; and 2 more".into())
        );
    }
}
