// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl top`.

use crate::{
    cli::Exit,
    connections::{self, Row},
    module::Module,
    table::{self, Column, Column::Left, Column::Right},
};
use serde_json::json;
use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    thread,
    time::{Duration, Instant, SystemTime},
};

const COUNTERS: [&str; 4] = ["sends", "receives", "bytes_sent", "bytes_received"];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

fn rate(row: &Row, counter: &str) -> f64 {
    row.get(&format!("{counter}_per_second"))
        .as_f64()
        .unwrap_or(0.0)
}

const COLUMNS: [Column<Row>; 9] = [
    Left("ROLE", |row| row.text("role")),
    Left("PEER", |row| row.text("peer")),
    Right("SENT/s", |row| table::bytes(rate(row, "bytes_sent"))),
    Right("RCVD/s", |row| table::bytes(rate(row, "bytes_received"))),
    Right("SENDS/s", |row| format!("{:.0}", rate(row, "sends"))),
    Right("RECVS/s", |row| format!("{:.0}", rate(row, "receives"))),
    Right("CALLS", |row| row.pair("in_flight", "credits")),
    Left("STATE", |row| row.text("state")),
    Left("DEVICE", |row| row.pair("device", "port")),
];

/// The connections of `after` with their rates added, busiest first.
fn rates(before: &[Row], after: &[Row], seconds: f64) -> Vec<Row> {
    let before: HashMap<_, _> = before.iter().map(|row| (row.number("id"), row)).collect();
    let mut rows: Vec<_> = after
        .iter()
        .filter(|row| !row.is_listener())
        .cloned()
        .collect();
    for row in &mut rows {
        let earlier = before.get(&row.number("id"));
        for counter in COUNTERS {
            let then = earlier.and_then(|row| row.number(counter)).unwrap_or(0);
            let now = row.number(counter).unwrap_or(0);
            // A counter that fell has started again, as after a reload of the module.
            let moved = now.checked_sub(then).unwrap_or(now);
            row.0.insert(
                format!("{counter}_per_second"),
                (moved as f64 / seconds).into(),
            );
        }
    }
    let load = |row: &Row| rate(row, "bytes_sent") + rate(row, "bytes_received");
    rows.sort_by(|a, b| load(b).total_cmp(&load(a)));
    rows
}

fn render(rows: &[Row], (width, height): (usize, usize)) -> String {
    let [sent, received] = ["bytes_sent", "bytes_received"]
        .map(|counter| table::bytes(rows.iter().fold(0.0, |sum, row| sum + rate(row, counter))));
    let mut lines = vec![format!(
        "connections: {}, sent: {sent}/s, received: {received}/s",
        rows.len()
    )];
    lines.extend(table::lines(&COLUMNS, rows, width));
    lines.truncate(height.saturating_sub(1).max(1));
    lines.join("\n")
}

pub fn run(
    out: &mut impl Write,
    json: bool,
    interval: Duration,
    count: Option<u64>,
) -> (Exit, io::Result<()>) {
    let mut previous: Option<(Instant, Vec<Row>)> = None;
    let mut reports = 0;
    loop {
        let module = Module::loaded();
        let (after, now) = match connections::read(&module) {
            Ok(rows) => (rows, Instant::now()),
            Err(why) => return why.report(out, json, &module),
        };
        if let Some((then, before)) = previous {
            let seconds = (now - then).as_secs_f64();
            let rows = rates(&before, &after, seconds);
            let written = if json {
                let time = SystemTime::UNIX_EPOCH
                    .elapsed()
                    .unwrap_or_default()
                    .as_secs_f64();
                let rows = Vec::from_iter(rows.iter().map(|row| &row.0));
                writeln!(
                    out,
                    "{}",
                    json!({ "module": module.to_json(), "time": time, "interval": seconds, "connections": rows })
                )
            } else if io::stdout().is_terminal() {
                writeln!(out, "{CLEAR_SCREEN}{}", render(&rows, table::screen()))
            } else {
                writeln!(out, "{}\n", render(&rows, table::screen()))
            };
            reports += 1;
            if written.is_err() || Some(reports) == count {
                return (Exit::Fine, written);
            }
        }
        previous = Some((now, after));
        thread::sleep(interval.saturating_sub(now.elapsed()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connections::parse;

    fn sent(before: &str, after: &str) -> Vec<f64> {
        let rows = rates(&parse(before), &parse(after), 2.0);
        rows.iter().map(|row| rate(row, "bytes_sent")).collect()
    }

    #[test]
    fn a_line_is_followed_by_its_id_across_a_reconnect() {
        let before = "id=1 local=a bytes_sent=100\nid=2 local=b bytes_sent=50\nid=9 bytes_sent=7";
        let after = "id=1 local=c bytes_sent=110\nid=2 local=b bytes_sent=90\nid=3 bytes_sent=2\nid=4 role=listener";
        assert_eq!(sent(before, after), [20.0, 5.0, 1.0]);
    }

    #[test]
    fn a_counter_that_fell_counts_from_zero() {
        assert_eq!(sent("id=1 bytes_sent=100", "id=1 bytes_sent=8"), [4.0]);
    }

    #[test]
    fn a_short_screen_keeps_the_total_and_the_busiest() {
        let rows = rates(
            &[],
            &parse("id=1 peer=idle\nid=2 peer=busy bytes_sent=2048"),
            1.0,
        );
        let text = render(&rows, (80, 4));
        assert!(
            text.starts_with("connections: 2, sent: 2.0K/s, received: 0B/s\n"),
            "{text}"
        );
        assert!(text.contains("busy") && !text.contains("idle"), "{text}");
    }
}
