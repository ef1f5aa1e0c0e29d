// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl top`.

use crate::{
    cli::{Exit, TopRequest},
    connections::Row,
    figures,
    histogram::Histogram,
    module::Module,
    refusal::Result,
    snapshot::Snapshot,
    table::{self, Column, Column::Left, Column::Right},
};
use serde_json::{json, Map, Value};
use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    thread,
    time::{Instant, SystemTime},
};

const COUNTERS: [&str; 4] = ["sends", "receives", "bytes_sent", "bytes_received"];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// A connection, the mounts that share some, or a client, between two readings.
struct Sample {
    name: String,
    now: Row,
    /// With only what it has counted in between.
    moved: Row,
    seconds: f64,
}

impl Sample {
    fn rate(&self, counter: &str) -> f64 {
        self.moved.count(counter) as f64 / self.seconds
    }

    fn calls(&self) -> f64 {
        Histogram::of(&self.moved).calls() as f64 / self.seconds
    }

    fn quantile(&self, fraction: f64) -> Option<f64> {
        Histogram::of(&self.moved).quantile(fraction)
    }

    fn to_json(&self) -> Value {
        let mut row = self.now.clone();
        for counter in COUNTERS {
            row.set(format!("{counter}_per_second"), self.rate(counter));
        }
        row.set("calls_per_second", self.calls());
        row.set("p50_us", self.quantile(0.5));
        row.set("p99_us", self.quantile(0.99));
        let shares = figures::shares(&self.moved).into_iter();
        row.set(
            "time_shares",
            Map::from_iter(shares.map(|(name, share)| (name.into(), share.into()))),
        );
        row.0.into()
    }
}

fn time(micros: Option<f64>) -> String {
    micros.map_or("-".into(), table::micros)
}

fn columns(heading: &'static str) -> [Column<Sample>; 8] {
    [
        Left(heading, |sample| sample.name.clone()),
        Right("CALLS/s", |sample| format!("{:.0}", sample.calls())),
        Right("SENT/s", |sample| table::bytes(sample.rate("bytes_sent"))),
        Right("RCVD/s", |sample| {
            table::bytes(sample.rate("bytes_received"))
        }),
        Right("P50", |sample| time(sample.quantile(0.5))),
        Right("P99", |sample| time(sample.quantile(0.99))),
        Right("OLDEST", |sample| {
            time(
                sample
                    .now
                    .number("oldest_call_ms")
                    .filter(|age| *age > 0)
                    .map(|age| age as f64 * 1e3),
            )
        }),
        Left("TIME GOES TO", |sample| {
            match sample.now.get("state").as_str() {
                Some(state) if state != "connected" => format!("({state})"),
                _ => figures::describe_shares(&sample.moved),
            }
        }),
    ]
}

/// Each part has the busiest first.
struct Report {
    connections: Vec<Sample>,
    mounts: Vec<Sample>,
    clients: Vec<Sample>,
}

fn busiest_first(samples: impl Iterator<Item = Sample>) -> Vec<Sample> {
    let mut samples = Vec::from_iter(samples);
    let load = |Sample { moved, now, .. }: &Sample| {
        (
            moved.count("bytes_sent") + moved.count("bytes_received"),
            now.count("oldest_call_ms"),
        )
    };
    samples.sort_by_cached_key(|sample| std::cmp::Reverse(load(sample)));
    samples
}

impl Report {
    fn new(before: &Snapshot, after: &Snapshot, seconds: f64) -> Self {
        let index = |rows: &'_ [Row], key| {
            HashMap::<_, _>::from_iter(rows.iter().enumerate().map(|(at, row)| (row.text(key), at)))
        };
        let (by_id, by_client) = (index(&before.rows, "id"), index(&before.clients, "client"));
        let moved =
            |row: &Row| figures::since(row, by_id.get(&row.text("id")).map(|at| &before.rows[*at]));
        let sample = |name, now, moved| Sample {
            name,
            now,
            moved,
            seconds,
        };
        let mounts = after.groups.iter().map(|group| {
            let mut now = figures::sum(&group.rows);
            now.set(
                "points",
                Vec::from_iter(group.mounts.iter().map(|mount| mount.point())),
            );
            now.set("server", group.server());
            let name = if group.mounts.is_empty() {
                format!("({})", group.server())
            } else {
                group.name()
            };
            sample(
                name,
                now,
                figures::sum(&Vec::from_iter(group.rows.iter().map(moved))),
            )
        });
        let clients = after.clients.iter().map(|row| {
            let earlier = by_client
                .get(&row.text("client"))
                .map(|at| &before.clients[*at]);
            sample(
                row.text("client"),
                row.clone(),
                figures::since(row, earlier),
            )
        });
        let is_present =
            |client: &Sample| client.now.count("connections") + client.moved.count("receives") > 0;
        Self {
            connections: busiest_first(
                after
                    .connections()
                    .map(|row| sample(String::new(), row.clone(), moved(row))),
            ),
            mounts: busiest_first(mounts),
            clients: busiest_first(clients.filter(is_present)),
        }
    }

    fn render(&self, (width, height): (usize, usize)) -> String {
        let all = || self.mounts.iter().chain(&self.clients);
        let [sent, received] = ["bytes_sent", "bytes_received"]
            .map(|counter| table::bytes(all().map(|sample| sample.rate(counter)).sum()));
        let connections: u64 = all().map(|sample| sample.now.count("connections")).sum();
        let mut lines = vec![format!(
            "connections: {connections}, sent: {sent}/s, received: {received}/s"
        )];
        for (heading, samples) in [("MOUNT", &self.mounts), ("CLIENT", &self.clients)] {
            if !samples.is_empty() {
                lines.extend(table::lines(&columns(heading), samples, width));
            }
        }
        lines.truncate(height.saturating_sub(1).max(1));
        lines.join("\n")
    }

    fn to_json(&self, module: &Module, seconds: f64) -> Value {
        let [connections, mounts, clients] = [&self.connections, &self.mounts, &self.clients]
            .map(|samples| Vec::from_iter(samples.iter().map(Sample::to_json)));
        json!({
            "module": module.to_json(),
            "time": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
            "interval": seconds,
            "connections": connections,
            "mounts": mounts,
            "clients": clients,
        })
    }
}

fn read(module: &Module, json: bool, request: &TopRequest) -> Result<Snapshot> {
    let snapshot = Snapshot::read(module, json)?;
    match &request.path {
        Some(path) => snapshot.only(path),
        None => Ok(snapshot),
    }
}

pub fn run(out: &mut impl Write, json: bool, request: &TopRequest) -> (Exit, io::Result<()>) {
    let mut previous: Option<(Instant, Snapshot)> = None;
    let mut reports = 0;
    loop {
        let module = Module::loaded();
        let (now, after) = match (Instant::now(), read(&module, json, request)) {
            (now, Ok(snapshot)) => (now, snapshot),
            (_, Err(why)) => return why.report(out, json, &module),
        };
        if let Some((then, before)) = previous {
            let seconds = (now - then).as_secs_f64();
            let report = Report::new(&before, &after, seconds);
            let written = if json {
                writeln!(out, "{}", report.to_json(&module, seconds))
            } else if io::stdout().is_terminal() {
                writeln!(out, "{CLEAR_SCREEN}{}", report.render(table::screen()))
            } else {
                writeln!(out, "{}\n", report.render(table::screen()))
            };
            reports += 1;
            if written.is_err() || Some(reports) == request.count {
                return (Exit::Fine, written);
            }
        }
        previous = Some((now, after));
        thread::sleep(request.interval.saturating_sub(now.elapsed()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connections::parse;

    fn sent(before: &str, after: &str) -> Vec<f64> {
        let [before, after] = [before, after].map(|text| Snapshot {
            rows: parse(text),
            ..Snapshot::default()
        });
        let samples = Report::new(&before, &after, 2.0).connections;
        samples
            .iter()
            .map(|sample| sample.rate("bytes_sent"))
            .collect()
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
        let clients = parse(
            "client=idle connections=1\nclient=gone connections=0\n\
             client=busy connections=2 bytes_sent=2048 latency_us=128:80,192:20 latency_sum_us=10 queue_wait_us=6",
        );
        let report = Report::new(
            &Snapshot::default(),
            &Snapshot {
                clients,
                ..Snapshot::default()
            },
            1.0,
        );
        let expected = "connections: 3, sent: 2.0K/s, received: 0B/s
CLIENT CALLS/s SENT/s RCVD/s   P50   P99 OLDEST TIME GOES TO
busy       100   2.0K     0B 116us 189us      - threads 60%, nfsd 40%";
        assert_eq!(report.render((80, 4)), expected);
        assert_eq!(report.clients.len(), 2);
    }
}
