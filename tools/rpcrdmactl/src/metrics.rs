// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl metrics`. docs/metrics.md lists the names.

mod families;

use crate::{
    cli::Exit,
    connections::Row,
    figures::{self, STATES, WAITS},
    histogram::Histogram,
    module::Module,
    rails,
    refusal::{Refusal, Result},
    snapshot::{Group, Snapshot},
};
use families::{Families, Labels};
use std::{
    collections::HashSet,
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// So many have series of their own.
const MAX_MOUNTS: usize = 200;
const MAX_CLIENTS: usize = 1000;

/// The end of a metric's name, the key that it comes from, and its help.
type Field = (&'static str, &'static str, &'static str);

const SENT: Field = (
    "sent_bytes_total",
    "bytes_sent",
    "Bytes sent, with those in chunks.",
);
const RECEIVED: Field = (
    "received_bytes_total",
    "bytes_received",
    "Bytes received, with those in chunks.",
);
const FAILURES: Field = (
    "connection_failures_total",
    "failures",
    "Connections that broke.",
);
const OLDEST: Field = (
    "oldest_call_age_seconds",
    "oldest_call_ms",
    "Age of the oldest unanswered call.",
);
const CONNECTIONS: Field = ("connections", "connections", "Connections that are up.");

const OF_BOTH_SIDES: [Field; 9] = [
    SENT,
    RECEIVED,
    FAILURES,
    OLDEST,
    ("sent_messages_total", "sends", "Messages sent."),
    ("received_messages_total", "receives", "Messages received."),
    (
        "bad_messages_total",
        "bad_messages",
        "Messages that were discarded or refused.",
    ),
    ("connects_total", "connects", "Connections made."),
    ("calls_in_flight", "in_flight", "Calls that hold a credit."),
];

const OF_A_MOUNT: [Field; 4] = [
    ("credits", "credits", "Credits that the server grants."),
    (
        "failed_connects_total",
        "failed_connects",
        "Attempts to connect that failed.",
    ),
    (
        "idle_closes_total",
        "idle_closes",
        "Connections that were closed for being idle.",
    ),
    (
        "inline_misses_total",
        "inline_misses",
        "Calls that needed a chunk only because the inline sizes differ.",
    ),
];

const OF_THE_SERVER: [Field; 2] = [
    CONNECTIONS,
    (
        "queued_calls",
        "queued",
        "Calls that wait for an nfsd thread.",
    ),
];

const OF_A_CLIENT: [Field; 7] = [
    CONNECTIONS,
    SENT,
    RECEIVED,
    FAILURES,
    OLDEST,
    (
        "call_seconds_total",
        "latency_sum_us",
        "Time from Receive to reply, of all calls together.",
    ),
    (
        "thread_wait_seconds_total",
        "queue_wait_us",
        "Time that calls waited for an nfsd thread.",
    ),
];

/// A key's value in Prometheus' base unit.
fn value(row: &Row, key: &str) -> f64 {
    row.count(key) as f64
        / match key.rsplit('_').next() {
            Some("us") => 1e6,
            Some("ms") => 1e3,
            _ => 1.0,
        }
}

fn add_fields(all: &mut Families, scope: &str, labels: &Labels, row: &Row, fields: &[Field]) {
    for (name, key, help) in fields {
        all.value(&format!("{scope}_{name}"), help, labels, value(row, key));
    }
}

/// What a mount and the whole server both have.
fn add_side(all: &mut Families, scope: &str, labels: &Labels, row: &Row, latency_help: &str) {
    add_fields(all, scope, labels, row, &OF_BOTH_SIDES);
    all.latency(
        &format!("{scope}_call_duration_seconds"),
        latency_help,
        labels,
        row,
    );
    for (key, cause) in WAITS
        .into_iter()
        .filter(|(key, _)| row.number(key).is_some())
    {
        let labels = [labels, &[("cause", cause)]].concat();
        all.value(
            &format!("{scope}_wait_seconds_total"),
            "Time that calls waited, by what for.",
            &labels,
            value(row, key),
        );
    }
}

fn add_omitted(all: &mut Families, kind: &str, count: usize) {
    all.value(
        "omitted",
        "Mounts or clients beyond the limit, which have no series.",
        &[("kind", kind)],
        count as f64,
    );
}

fn add_mounts(all: &mut Families, groups: &[Group]) {
    let mut mounts = Vec::new();
    for group in groups.iter().filter(|group| !group.rows.is_empty()) {
        let mut points = Vec::from_iter(group.mounts.iter().map(|mount| mount.point()));
        points.resize(points.len().max(1), String::new());
        mounts.extend(
            points
                .into_iter()
                .enumerate()
                .map(|(rank, point)| (rank, point, group)),
        );
    }
    // Every connection gets a series before any gets a second. Two alike would spoil the whole file.
    mounts.sort_by_key(|(rank, ..)| *rank);
    let mut seen = HashSet::new();
    mounts.retain(|(_, point, group)| seen.insert((crate::text::printable(point), group.server())));
    add_omitted(all, "mount", mounts.len().saturating_sub(MAX_MOUNTS));
    for (_, point, group) in mounts.iter().take(MAX_MOUNTS) {
        let (server, total) = (group.server(), figures::sum(&group.rows));
        let labels = [("mountpoint", point.as_str()), ("server", &server)];
        add_side(all, "mount", &labels, &total, "Time from Send to reply.");
        add_fields(all, "mount", &labels, &total, &OF_A_MOUNT);
        for state in STATES {
            let count = group
                .rows
                .iter()
                .filter(|row| row.get("state") == state)
                .count();
            all.value(
                "mount_connections",
                "Connections in each state.",
                &[&labels[..], &[("state", state)]].concat(),
                count as f64,
            );
        }
    }
}

fn add_server(all: &mut Families, snapshot: &Snapshot) {
    add_side(
        all,
        "server",
        &[],
        &snapshot.total,
        "Time from Receive to reply.",
    );
    add_fields(all, "server", &[], &snapshot.total, &OF_THE_SERVER);
    for state in ["listening", "waiting"] {
        let count = snapshot
            .listeners()
            .filter(|row| row.get("state") == state)
            .count();
        all.value(
            "server_listeners",
            "Listeners in each state.",
            &[("state", state)],
            count as f64,
        );
    }
    let refused: u64 = snapshot.listeners().map(|row| row.count("refused")).sum();
    all.value(
        "server_refused_connects_total",
        "Requests to connect that were refused.",
        &[],
        refused as f64,
    );
    add_omitted(
        all,
        "client",
        snapshot.clients.len().saturating_sub(MAX_CLIENTS),
    );
    for row in snapshot.clients.iter().take(MAX_CLIENTS) {
        let client = row.text("client");
        let labels = [("client", client.as_str())];
        add_fields(all, "server_client", &labels, row, &OF_A_CLIENT);
        all.value(
            "server_client_calls_total",
            "Calls answered.",
            &labels,
            Histogram::of(row).calls() as f64,
        );
    }
}

fn render(module: &Module, snapshot: Option<&Snapshot>, rails: &[Row]) -> String {
    let mut all = Families::default();
    let about = module.to_json();
    let labels = [
        (
            "implementation",
            about["implementation"].as_str().unwrap_or("none"),
        ),
        ("version", about["version"].as_str().unwrap_or("")),
    ];
    all.value(
        "module_info",
        "Which rpcrdma is loaded: rust, c or none.",
        &labels,
        1.0,
    );
    if let Some(snapshot) = snapshot {
        add_mounts(&mut all, &snapshot.groups);
        if snapshot.listeners().next().is_some() || !snapshot.clients.is_empty() {
            add_server(&mut all, snapshot);
        }
    }
    for row in rails.iter().filter(|row| row.count("drained") == 0) {
        let (server, rail) = (row.text("server"), row.text("rail"));
        let is_up = row.get("state") != "down";
        all.value(
            "rail_up",
            "Whether a rail that is not drained can be used.",
            &[("server", &server), ("rail", &rail)],
            is_up.into(),
        );
    }
    all.encode()
}

/// A reader sees the old file or the new one. The collector passes over the name in between.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = path
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .prefix(".rpcrdma")
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path)?;
    Ok(())
}

fn collect(module: &Module) -> Result<String> {
    let snapshot = matches!(module, Module::Rust { .. })
        .then(|| Snapshot::read(module, false))
        .transpose()?;
    Ok(render(
        module,
        snapshot.as_ref(),
        &rails::live::states().unwrap_or_default(),
    ))
}

pub fn run(out: &mut impl Write, output: Option<&Path>) -> (Exit, io::Result<()>) {
    let module = Module::loaded();
    let written = collect(&module).and_then(|text| match output {
        Some(path) => replace(path, &text)
            .map(Ok)
            .map_err(|error| Refusal::of_file("write", path, &error)),
        None => Ok(out.write_all(text.as_bytes())),
    });
    written.map_or_else(
        |why| why.report(out, false, &module),
        |written| (Exit::Fine, written),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{connections::parse, mounts};

    fn samples(snapshot: &Snapshot) -> Vec<String> {
        let text = render(&Module::Absent, Some(snapshot), &[]);
        text.lines()
            .filter(|line| !line.starts_with('#'))
            .map(String::from)
            .collect()
    }

    #[test]
    fn a_mount_has_base_units_and_its_name_stays_a_label() {
        let line = br#"1 0 0:1 / /a"}\0401\012b rw - nfs a rw"#;
        let rows = parse("server=s state=connected credit_wait_us=2500 oldest_call_ms=1500 latency_us=24:1,32:2,inf:4");
        let groups = vec![Group {
            mounts: [mounts::parse(line), mounts::parse(line)].concat(),
            rows,
        }];
        let lines = samples(&Snapshot {
            groups,
            ..Snapshot::default()
        });
        let labels = r#"mountpoint="/a\"} 1\\nb",server="s""#;
        for expected in [
            format!("wait_seconds_total{{{labels},cause=\"credits\"}} 0.0025"),
            format!("oldest_call_age_seconds{{{labels}}} 1.5"),
            format!("call_duration_seconds_bucket{{{labels},le=\"0.000032\"}} 3"),
            format!("call_duration_seconds_bucket{{{labels},le=\"+Inf\"}} 7"),
        ] {
            let expected = format!("rpcrdma_mount_{expected}");
            assert_eq!(
                lines.iter().filter(|line| **line == expected).count(),
                1,
                "{expected} in {lines:#?}"
            );
        }
    }

    #[test]
    fn series_stop_growing_at_the_limit() {
        let with = |count: usize| {
            let clients = (0..count)
                .map(|number| Row::parse(&format!("client=c{number}")))
                .collect();
            samples(&Snapshot {
                clients,
                ..Snapshot::default()
            })
        };
        let (full, crowded) = (with(1000), with(4096));
        assert!(full.len() < 8100 && crowded.len() == full.len());
        assert!(crowded.contains(&r#"rpcrdma_omitted{kind="client"} 3096"#.into()));
    }
}
