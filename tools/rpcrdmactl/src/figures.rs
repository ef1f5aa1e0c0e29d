// SPDX-License-Identifier: GPL-2.0

//! Sums and differences of status lines, and where their calls' time went.

use crate::{connections::Row, histogram::Histogram};

/// What calls wait for: each one's key, and its name in tables, JSON and metrics.
pub const WAITS: [(&str, &str); 6] = [
    ("credit_wait_us", "credits"),
    ("region_wait_us", "regions"),
    ("queue_wait_us", "threads"),
    ("memory_wait_us", "memory"),
    ("read_wait_us", "reads"),
    ("send_queue_wait_us", "send_queue"),
];

/// The other keys that only ever rise.
const COUNTERS: [&str; 11] = [
    "sends",
    "receives",
    "bytes_sent",
    "bytes_received",
    "bad_messages",
    "latency_sum_us",
    "connects",
    "failures",
    "failed_connects",
    "idle_closes",
    "inline_misses",
];

/// A mount is in the first of these that any of its connections is in.
pub const STATES: [&str; 4] = ["connecting", "disconnected", "connected", "idle"];

fn counters() -> impl Iterator<Item = &'static str> {
    COUNTERS.into_iter().chain(WAITS.map(|(key, _)| key))
}

fn with_histogram(mut row: Row, histogram: &Histogram) -> Row {
    row.set(
        "latency_us",
        (histogram.calls() > 0).then(|| histogram.to_string()),
    );
    row
}

/// Several of a client's connections as one.
pub fn sum(rows: &[Row]) -> Row {
    let mut total = Row::default();
    let is_some_in = |state: &&str| rows.iter().any(|row| row.get("state") == state);
    total.set("state", STATES.into_iter().find(is_some_in));
    total.set("connections", rows.len());
    let each = |key| rows.iter().filter_map(move |row| row.number(key));
    for key in counters().chain(["in_flight", "credits"]) {
        if let Some(sum) = each(key).reduce(u64::saturating_add) {
            total.set(key, sum);
        }
    }
    total.set("oldest_call_ms", each("oldest_call_ms").max());
    let mut histogram = Histogram::default();
    rows.iter()
        .for_each(|row| histogram.add(&Histogram::of(row)));
    with_histogram(total, &histogram)
}

/// The line with only what it has counted since `earlier`.
pub fn since(now: &Row, earlier: Option<&Row>) -> Row {
    // A counter that fell has started again, as after a reload of the module.
    let is_same = |earlier: &&Row| counters().all(|key| earlier.count(key) <= now.count(key));
    let Some(earlier) = earlier.filter(is_same) else {
        return now.clone();
    };
    let mut moved = now.clone();
    for key in counters().filter(|key| now.number(key).is_some()) {
        moved.set(key, now.count(key) - earlier.count(key));
    }
    let mut histogram = Histogram::of(now);
    histogram.subtract(&Histogram::of(earlier));
    with_histogram(moved, &histogram)
}

/// The parts of the calls' time, as fractions of the whole, the largest first.
///
/// What is no wait is `server` on a client, where it includes the network, and `nfsd` on a server.
pub fn shares(row: &Row) -> Vec<(&'static str, f64)> {
    let mut parts = Vec::from_iter(WAITS.map(|(key, name)| (name, row.count(key))));
    // A client's latency begins when the call has its credit and its regions.
    let within: u64 = parts[2..].iter().map(|(_, time)| time).sum();
    let rest = if row.number("queue_wait_us").is_some() {
        "nfsd"
    } else {
        "server"
    };
    parts.push((rest, row.count("latency_sum_us").saturating_sub(within)));
    parts.retain(|(_, time)| *time > 0);
    parts.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
    let whole: f64 = parts.iter().map(|(_, time)| *time as f64).sum();
    parts
        .into_iter()
        .map(|(name, time)| (name, time as f64 / whole))
        .collect()
}

/// Those parts for people, but for the negligible ones.
pub fn describe_shares(row: &Row) -> String {
    let shares = shares(row).into_iter().filter(|(_, share)| *share >= 0.01);
    let words = Vec::from_iter(shares.map(|(name, share)| format!("{name} {:.0}%", share * 100.0)));
    if words.is_empty() {
        "-".into()
    } else {
        words.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connections::parse;

    #[test]
    fn a_mount_is_the_sum_of_its_connections_in_the_worst_state() {
        let total = sum(&parse(
            "state=idle sends=1 oldest_call_ms=0 latency_us=-\n\
             state=connected sends=2 oldest_call_ms=7 latency_us=8:1\n\
             state=connecting sends=4 oldest_call_ms=5 latency_us=8:2",
        ));
        let fields = [
            "state",
            "sends",
            "oldest_call_ms",
            "latency_us",
            "queue_wait_us",
        ];
        assert_eq!(
            fields.map(|key| total.text(key)),
            ["connecting", "7", "7", "8:3", "-"]
        );
    }

    #[test]
    fn a_difference_has_only_the_new_calls() {
        let earlier = Row::parse("sends=5 credits=9 latency_us=8:5");
        let moved = since(
            &Row::parse("sends=7 credits=9 latency_us=8:5,16:2"),
            Some(&earlier),
        );
        assert_eq!(moved.0, Row::parse("sends=2 credits=9 latency_us=16:2").0);
        let restarted = Row::parse("sends=3 latency_us=8:3");
        assert_eq!(since(&restarted, Some(&earlier)).0, restarted.0);
    }

    #[test]
    fn a_clients_waits_come_before_its_latency_and_a_servers_within() {
        let client = Row::parse("latency_sum_us=250 credit_wait_us=750 region_wait_us=0");
        assert_eq!(describe_shares(&client), "credits 75%, server 25%");
        let server =
            Row::parse("latency_sum_us=1000 queue_wait_us=100 read_wait_us=298 memory_wait_us=2");
        assert_eq!(describe_shares(&server), "nfsd 60%, reads 30%, threads 10%");
        assert_eq!(describe_shares(&Row::default()), "-");
    }
}
