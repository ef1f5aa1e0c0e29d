// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl status`.

use crate::{
    cli::{Exit, StatusRequest},
    connections::{objects, Row},
    module::Module,
    rails,
    snapshot::{Group, Snapshot},
    table::{self, Column, Column::Left, Column::Right},
    text::printable,
};
use serde_json::json;
use std::{
    collections::HashSet,
    io::{self, Write},
};

/// How many clients that have gone, and how many departures, the tables show.
const RECENT: usize = 10;

/// A younger call is not worth a remark.
const OLD_CALL_MS: u64 = 1000;

fn bytes(row: &Row, key: &str) -> String {
    row.number(key)
        .map_or("-".into(), |amount| table::bytes(amount as f64))
}

fn age(row: &Row, key: &str) -> String {
    row.number(key).map_or("-".into(), table::age)
}

/// A table of connections, with this first column.
fn connections(first: Column<Row>) -> [Column<Row>; 11] {
    [
        first,
        Left("STATE", |row| row.text("state")),
        Left("PEER", |row| row.text("peer")),
        Left("DEVICE", |row| row.pair("device", "port")),
        Right("AGE", |row| age(row, "age")),
        Right("CALLS", |row| row.pair("in_flight", "credits")),
        Right("SENT", |row| bytes(row, "bytes_sent")),
        Right("RCVD", |row| bytes(row, "bytes_received")),
        Right("INLINE", |row| row.pair("inline_send", "inline_receive")),
        Left("RINV", |row| match row.number("remote_invalidate") {
            Some(0) => "no".into(),
            Some(_) => "yes".into(),
            None => "-".into(),
        }),
        Left("LOCAL", |row| row.text("local")),
    ]
}

const CLIENTS: [Column<Row>; 7] = [
    Left("CLIENT", |row| row.text("client")),
    Left("STATE", |row| match row.number("gone") {
        Some(seconds) => format!("gone {}", table::age(seconds)),
        None => "connected".into(),
    }),
    Right("CONNS", |row| row.text("connections")),
    Right("CALLS", |row| row.text("in_flight")),
    Right("SENT", |row| bytes(row, "bytes_sent")),
    Right("RCVD", |row| bytes(row, "bytes_received")),
    Right("CONNECTS", |row| row.text("connects")),
];

const LISTENERS: [Column<Row>; 5] = [
    Left("LISTENER", |row| row.text("local")),
    Left("STATE", |row| row.text("state")),
    Left("DEVICE", |row| row.pair("device", "port")),
    Right("ACCEPTED", |row| row.text("accepted")),
    Right("REFUSED", |row| row.text("refused")),
];

const DEPARTURES: [Column<Row>; 4] = [
    Left("DEPARTED", |row| row.text("peer")),
    Left("DEVICE", |row| row.pair("device", "port")),
    Right("AGO", |row| age(row, "ago")),
    Right("LASTED", |row| age(row, "lasted")),
];

/// What else there is to say of a connection, a client or a listener.
fn remarks(row: &Row) -> Vec<String> {
    let text = |key| row.get(key).as_str();
    let mut parts =
        Vec::from_iter(text("shared_with").map(|others| format!("shared with {others}")));
    parts.extend(text("rail").map(|rail| format!("rail {rail} of {}", row.text("server"))));
    if let Some(millis @ OLD_CALL_MS..) = row.number("oldest_call_ms") {
        parts.push(format!("oldest call: {}", table::age(millis / 1000)));
    }
    for (key, name) in [
        ("failures", "failures"),
        ("failed_connects", "failed connects"),
        ("idle_closes", "idle closes"),
        ("moves", "moves"),
        ("bad_messages", "bad messages"),
    ] {
        if let Some(count @ 1..) = row.number(key) {
            parts.push(format!("{name}: {count}"));
        }
    }
    let caps = text("capped").into_iter().flat_map(|caps| caps.split(','));
    parts.extend(caps.map(|cap| cap.replace(':', " is capped by the ")));
    parts.extend(row.last_error());
    parts
}

/// A line for each of the group's connections, named for its first mount.
fn mount_rows(group: &Group) -> Vec<Row> {
    let mut points = group.mounts.iter().map(|mount| printable(&mount.point()));
    let first = points.next();
    let mut rows = group.rows.clone();
    rows.resize_with(rows.len().max(1), Row::default);
    rows.iter_mut()
        .for_each(|row| row.set("mount", first.clone()));
    let others = Vec::from_iter(points).join(", ");
    if let Some(last) = rows.last_mut().filter(|_| !others.is_empty()) {
        last.set("shared_with", others);
    }
    rows
}

fn every_field(rows: &[Row]) -> String {
    let keys = rows.iter().flat_map(|row| row.0.keys());
    let wide = keys.map(String::len).max().unwrap_or(0);
    let mut text = String::new();
    for row in rows {
        text.push('\n');
        text.extend(
            row.0
                .keys()
                .map(|key| format!("{key:wide$}  {}\n", row.text(key))),
        );
    }
    text
}

/// The latest departures. Failures have the first claim to the room.
fn recent(departures: &[Row]) -> Vec<Row> {
    let mut rows = Vec::from_iter(departures.iter().enumerate());
    rows.sort_by_key(|(_, row)| row.count("failed") == 0);
    rows.truncate(RECENT);
    rows.sort_by_key(|(index, _)| *index);
    rows.into_iter().map(|(_, row)| row.clone()).collect()
}

fn tables(snapshot: &Snapshot, with_all: bool, width: usize) -> String {
    let mounts = Vec::from_iter(snapshot.groups.iter().flat_map(mount_rows));
    let present = snapshot
        .clients
        .iter()
        .filter(|row| row.count("connections") > 0);
    let present: HashSet<_> = present.map(|row| row.text("client")).collect();
    // No client's line accounts for a connection that is not up yet, or is in another namespace.
    let is_counted = |row: &Row| {
        row.host("peer")
            .is_some_and(|host| present.contains(&host.to_string()))
    };
    let served = snapshot
        .rows
        .iter()
        .filter(|row| row.get("role") == "server" && (with_all || !is_counted(row)));
    let served = Vec::from_iter(served.cloned());
    let shown = if with_all {
        usize::MAX
    } else {
        present.len() + RECENT
    };
    let (clients, hidden) = snapshot.clients.split_at(shown.min(snapshot.clients.len()));
    let departures = if with_all {
        snapshot.departures.clone()
    } else {
        recent(&snapshot.departures)
    };
    [
        table::section(
            &connections(Left("MOUNT", |row| row.text("mount"))),
            &mounts,
            remarks,
            width,
        ),
        table::section(&CLIENTS, clients, remarks, width),
        match hidden.len() {
            0 => String::new(),
            more => format!("{more} more have gone; --all shows them.\n"),
        },
        table::section(
            &connections(Left("ROLE", |row| row.text("role"))),
            &served,
            remarks,
            width,
        ),
        table::section(
            &LISTENERS,
            &Vec::from_iter(snapshot.listeners().cloned()),
            remarks,
            width,
        ),
        table::section(
            &DEPARTURES,
            &departures,
            |row| vec![row.text("reason")],
            width,
        ),
    ]
    .concat()
}

fn render(snapshot: &Snapshot, request: &StatusRequest, width: usize) -> String {
    let text = match request.is_verbose {
        true => every_field(&snapshot.rows),
        false => tables(snapshot, request.with_all, width),
    };
    match (snapshot.is_restricted, text.is_empty()) {
        (true, true) => "\nNo mounts over RDMA. Only root sees a server's side.\n".into(),
        (false, true) => "\nNo connections and no listeners.\n".into(),
        _ => text,
    }
}

pub fn run(out: &mut impl Write, json: bool, request: &StatusRequest) -> (Exit, io::Result<()>) {
    let module = Module::loaded();
    let heading = if json {
        Ok(())
    } else {
        writeln!(out, "{module}")
    };
    let snapshot = Snapshot::read(&module, true).and_then(|snapshot| match &request.path {
        Some(path) => snapshot.only(path),
        None => Ok(snapshot),
    });
    let snapshot = match snapshot {
        Ok(snapshot) => snapshot,
        Err(why) => return why.report(out, json, &module),
    };
    let mut rails = rails::live::states().unwrap_or_default();
    rails.retain(|rail| request.path.is_none() || snapshot.has_server_of(rail));
    let width = table::screen().0;
    let written = match json {
        true => writeln!(
            out,
            "{}",
            json!({
                "module": module.to_json(),
                "connections": objects(snapshot.connections()),
                "listeners": objects(snapshot.listeners()),
                "rails": objects(&rails),
                "mounts": Vec::from_iter(snapshot.groups.iter().flat_map(Group::to_json)),
                "clients": objects(&snapshot.clients),
                "all_clients": (!snapshot.total.0.is_empty()).then_some(&snapshot.total.0),
                "departures": objects(&snapshot.departures),
                "restricted": snapshot.is_restricted,
            })
        ),
        false => write!(
            out,
            "{}{}",
            render(&snapshot, request, width),
            rails::show::states(&rails, width)
        ),
    };
    (Exit::Fine, heading.and(written))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{connections::parse, mounts};

    const FILE: &str = "role=listener state=listening local=[::]:20049 peer=- device=- port=-
role=server state=connected peer=192.0.2.7:5000
role=client state=connected local=192.0.2.2:41372 peer=192.168.100.101:20049 device=mlx5_0 port=1 \
inline_send=5120 inline_receive=4096 remote_invalidate=1 credits=128 in_flight=3 age=7300 \
bytes_sent=2048 bytes_received=3145728 bad_messages=0 failures=2 capped=rdma_max_inline_read:peer \
last_error=\"the port is down\" novel=9";

    #[test]
    fn the_tables_fit_and_show_trouble() {
        let rows = parse(FILE);
        let mounts =
            mounts::parse(b"1 0 0:1 / /data rw - nfs a rw\n2 0 0:2 / /a\x1b rw - nfs a rw");
        let snapshot = Snapshot {
            groups: vec![Group {
                mounts,
                rows: rows[..1].to_vec(),
            }],
            rows,
            clients: parse("client=192.0.2.7 connections=1 in_flight=1 oldest_call_ms=4200"),
            departures: parse(
                "peer=192.0.2.8:5000 ago=3 lasted=- reason=\"it allows no RDMA Reads\"",
            ),
            ..Snapshot::default()
        };
        let expected = r"
MOUNT STATE     PEER                  DEVICE   AGE CALLS SENT RCVD    INLINE
/data connected 192.168.100.101:20049 mlx5_0/1  2h 3/128 2.0K 3.0M 5120/4096
  shared with /a\u{1b}; failures: 2; rdma_max_inline_read is capped by the peer;
  last error: the port is down

CLIENT    STATE     CONNS CALLS SENT RCVD CONNECTS
192.0.2.7 connected     1     1    -    -        -
  oldest call: 4s

LISTENER   STATE     DEVICE ACCEPTED REFUSED
[::]:20049 listening -             -       -

DEPARTED       DEVICE AGO LASTED
192.0.2.8:5000 -       3s      -
  it allows no RDMA Reads
";
        assert_eq!(tables(&snapshot, false, 80), expected);
    }

    #[test]
    fn unmounts_do_not_hide_an_older_failure() {
        let rows = Vec::from_iter(
            (0..30).map(|ago| Row::parse(&format!("ago={ago} failed={}", u8::from(ago == 25)))),
        );
        let ages = Vec::from_iter(recent(&rows).iter().map(|row| row.count("ago")));
        assert_eq!(ages, [0, 1, 2, 3, 4, 5, 6, 7, 8, 25]);
    }

    #[test]
    fn verbose_shows_even_unknown_keys() {
        let text = every_field(&parse(FILE));
        assert!(text.contains("\nnovel              9\n"), "{text}");
    }
}
