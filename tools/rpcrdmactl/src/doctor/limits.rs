// SPDX-License-Identifier: GPL-2.0

//! Judges what holds a working mount back.

use super::{
    finding::{Findings, Problem},
    local::list,
    watch::{Nulls, Watched},
};
use crate::{connections::Row, figures, histogram::Histogram, table};
use std::time::Duration;

/// Fewer calls than this say nothing.
const FEW_CALLS: u64 = 10;

/// A cause is named if it has this share of the time, or of the calls.
const SHARE: f64 = 0.25;

/// With so many bytes in flight on a connection, the link or the disks are what calls queue for.
/// It is 400 Gb/s for a third of a millisecond.
const FULL_PIPE: f64 = (16 << 20) as f64;

/// An idle nfsd thread answers within this, and within so many times a TCP handshake.
const WAKE_UP: Duration = Duration::from_micros(500);
const HANDSHAKES: u32 = 10;

/// The counters of the core, mlx5, bnxt_re, irdma and rxe that stand still on a good network, with
/// what they mean.
const SIGNS: [(&str, &str, &str); 4] = [
    (
        "retries",
        "local_ack_timeout_err roce_adp_retrans rnr_nak_retry_err out_of_buffer req_transport_retries_exceeded \
         to_retransmits max_retry_exceeded rnr_naks_rcvd RetransSegs completer_retry_err retry_exceeded_err \
         retry_rnr_exceeded_err rcvd_rnr_err send_rnr_err",
        "packets are lost, or a peer has no Receive ready",
    ),
    (
        "sequence errors",
        "out_of_sequence packet_seq_err implied_nak_seq_err duplicate_request seq_err_naks_rcvd dup_req \
         oos_drop_count out_of_seq_request rcvd_seq_err",
        "the network drops or reorders packets; check flow control (PFC) and the MTU",
    ),
    (
        "congestion",
        "rp_cnp_handled np_cnp_sent np_ecn_marked_roce_packets tx_cnp_pkts rx_cnp_pkts rx_ecn_marked_pkts \
         cnpHandled cnpSent RxECNMrkd port_xmit_wait port_xmit_discards",
        "a link on the way is full",
    ),
    (
        "link errors",
        "symbol_error port_rcv_errors link_error_recovery link_downed",
        "check the cable and the transceivers",
    ),
];

fn duration(time: Duration) -> String {
    table::micros(time.as_secs_f64() * 1e6)
}

/// Threads are short if most NULL calls had to wait for one, or if such waits filled most of the
/// time. A few long ones leave room for many quick ones in between.
fn threads(
    found: &mut Findings,
    Nulls { handshake, times }: &Nulls,
    seconds: f64,
) -> Result<(), Problem> {
    let slow = &times[times.partition_point(|time| *time < WAKE_UP.max(*handshake * HANDSHAKES))..];
    let seen = |times: &[Duration]| {
        format!(
            "{}, and a TCP handshake {}",
            duration(times[times.len() / 2]),
            duration(*handshake)
        )
    };
    if slow.len() * 2 <= times.len() && slow.iter().sum::<Duration>().as_secs_f64() * 2.0 <= seconds
    {
        found.ok(
            "threads",
            format!("the server has one free: a NULL call takes {}", seen(times)),
        );
        return Ok(());
    }
    let seen = format!(
        "{} of {} NULL calls took about {}",
        slow.len(),
        times.len(),
        seen(slow)
    );
    let fix = "On the server, double the number in /proc/fs/nfsd/threads with `rpc.nfsd N`, and to keep it \
               set threads= under [nfsd] in /etc/nfs.conf. That is no help if its processors or disks are fully busy.";
    Err(Problem::new(
        "threads",
        "few-threads",
        format!("calls wait for a free nfsd thread: {seen}"),
        fix,
    ))
}

fn credits(
    found: &mut Findings,
    watched: &Watched,
    total: &Row,
    calls: u64,
) -> Result<(), Problem> {
    let share = figures::shares(total)
        .into_iter()
        .find(|(name, _)| *name == "credits")
        .map_or(0.0, |(_, share)| share);
    let worst = watched
        .rows
        .iter()
        .max_by_key(|row| row.count("credit_wait_us"))
        .unwrap_or(total);
    let (granted, asked) = (worst.count("credits"), worst.count("max_credits"));
    let seen = format!(
        "calls spend {:.0}% of their time waiting for one of {granted} credits",
        share * 100.0
    );
    let in_flight = (total.count("bytes_sent") + total.count("bytes_received")) as f64
        / calls as f64
        * granted as f64;
    if share < SHARE {
        found.ok("credits", seen);
        return Ok(());
    }
    if in_flight >= FULL_PIPE {
        found.ok(
            "credits",
            format!(
                "{seen}, but those keep {} in flight, so more would only queue elsewhere",
                table::bytes(in_flight)
            ),
        );
        return Ok(());
    }
    let demand = (worst.count("credit_wait_us") + worst.count("latency_sum_us")) as f64
        / 1e6
        / watched.seconds;
    let wanted = (demand as u64)
        .max(granted + 1)
        .next_power_of_two()
        .clamp(128, 16384);
    let on_server = format!("`sysctl sunrpc.svc_rdma.max_requests={wanted}`");
    let fix = if granted < asked {
        format!("The server grants no more. If it is Linux, run {on_server} there, and mount again. Otherwise mount with nconnect=4.")
    } else if worst
        .text("capped")
        .contains("rdma_slot_table_entries:device")
    {
        "This adapter's queues allow no more. Mount with nconnect=4.".into()
    } else {
        format!("This host asks for no more. Run `sysctl sunrpc.rdma_slot_table_entries={wanted}`, see that the server grants as many ({on_server}), and mount again.")
    };
    Err(Problem::new("credits", "few-credits", seen, fix))
}

fn inline(found: &mut Findings, watched: &Watched, total: &Row, calls: u64) -> Result<(), Problem> {
    let worst = watched
        .rows
        .iter()
        .max_by_key(|row| row.count("inline_misses"))
        .unwrap_or(total);
    let [send, receive, their_send, their_receive] = [
        "our_inline_send",
        "our_inline_receive",
        "peer_inline_send",
        "peer_inline_receive",
    ]
    .map(|key| worst.count(key));
    let offers = format!(
        "this host offers {send}/{receive} bytes, and the server {their_receive}/{their_send}"
    );
    let share = (total.count("inline_misses") as f64 / calls as f64).min(1.0);
    if share < SHARE {
        found.ok("inline", offers);
        return Ok(());
    }
    let mut steps = Vec::new();
    if their_receive < send || their_send < receive {
        steps.push(format!(
            "on a Linux server `sysctl sunrpc.svc_rdma.max_req_size={}`",
            send.max(receive)
        ));
    }
    for (name, ours, theirs) in [
        ("write", send, their_receive),
        ("read", receive, their_send),
    ] {
        if ours < theirs {
            steps.push(format!(
                "here `sysctl sunrpc.rdma_max_inline_{name}={theirs}`"
            ));
        }
    }
    let message = format!(
        "{:.0}% of the calls need a chunk only because the inline sizes differ: {offers}",
        share * 100.0
    );
    Err(Problem::new(
        "inline",
        "inline-mismatch",
        message,
        format!("Run {}, and mount again.", steps.join(", and ")),
    ))
}

fn adapter(found: &mut Findings, counters: &[(String, String, u64)]) {
    let before = found.checks.len();
    for (kind, names, meaning) in SIGNS {
        let risen = counters
            .iter()
            .filter(|(_, name, _)| names.split(' ').any(|sign| sign == name));
        let risen = list(risen.map(|(port, name, rise)| format!("{port} {name} +{rise}")));
        if !risen.is_empty() {
            found.warn("adapter", format!("{kind}: {risen}: {meaning}"));
        }
    }
    if found.checks.len() == before {
        found.ok(
            "adapter",
            "it has counted no retries, sequence errors or congestion",
        );
    }
}

pub fn judge(found: &mut Findings, watched: &Watched) {
    let total = figures::sum(&watched.rows);
    let latency = Histogram::of(&total);
    let calls = latency.calls();
    let [p50, p99] =
        [0.5, 0.99].map(|fraction| table::micros(latency.quantile(fraction).unwrap_or(0.0)));
    match calls {
        ..FEW_CALLS => found.warn(
            "load",
            format!(
                "{} in {:.0} s: run this while the slow work is going on",
                table::count(calls as usize, "call"),
                watched.seconds
            ),
        ),
        _ => found.ok(
            "load",
            format!(
                "{:.0} calls/s, p50 {p50}, p99 {p99}; the time goes to {}",
                calls as f64 / watched.seconds,
                figures::describe_shares(&total)
            ),
        ),
    }
    if let failures @ 1.. = total.count("failures") {
        let why = watched
            .rows
            .iter()
            .filter(|row| row.count("failures") > 0)
            .map(|row| row.text("last_error"));
        let message = format!(
            "{} broke meanwhile: {}",
            table::count(failures as usize, "connection"),
            list(why)
        );
        found.fail(Problem::new(
            "mount",
            "connection-lost",
            message,
            "See `dmesg | grep rpcrdma:` here and on the server.",
        ));
    }
    let has_threads = match &watched.nulls {
        Ok(nulls) => threads(found, nulls, watched.seconds),
        Err(error) => {
            found.warn("threads", format!("cannot tell, since NFS does not answer over TCP ({error}); `rpcrdmactl top` on the server can"));
            Ok(())
        }
    };
    let has_threads = found.note(has_threads).is_some();
    if calls >= FEW_CALLS {
        // More credits would only lengthen the queue for a thread.
        if has_threads {
            let enough = credits(found, watched, &total, calls);
            found.note(enough);
        }
        let matched = inline(found, watched, &total, calls);
        found.note(matched);
    }
    adapter(found, &watched.counters);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problems(line: &str, null_us: [u64; 4]) -> Vec<(&'static str, String)> {
        let line =
            format!("latency_us=128:1000 latency_sum_us=100000 credits=128 max_credits=128 {line}");
        let nulls = Nulls {
            handshake: Duration::from_micros(80),
            times: null_us.map(Duration::from_micros).into(),
        };
        let watched = Watched {
            rows: vec![Row::parse(&line)],
            seconds: 1.0,
            nulls: Ok(nulls),
            counters: Vec::new(),
        };
        let mut found = Findings::default();
        judge(&mut found, &watched);
        found
            .problems
            .into_iter()
            .map(|problem| (problem.cause, problem.fix))
            .collect()
    }

    #[test]
    fn each_limit_names_the_setting_that_lifts_it() {
        let (free, busy) = ([90, 790, 5000, 9000], [90, 800, 5000, 9000]);
        let offers = "our_inline_send=5120 our_inline_receive=5120 peer_inline_send=5120 peer_inline_receive=5120";
        for (line, nulls, cause, advice) in [
            ("", [90, 90, 90, 600_000], "few-threads", "rpc.nfsd"),
            ("credit_wait_us=900000", busy, "few-threads", "rpc.nfsd"),
            (
                "credit_wait_us=900000",
                free,
                "few-credits",
                "rdma_slot_table_entries=256",
            ),
            (
                "credit_wait_us=900000 credits=8",
                free,
                "few-credits",
                "max_requests=128` there",
            ),
            (
                "credit_wait_us=900000 capped=rdma_slot_table_entries:device",
                free,
                "few-credits",
                "adapter",
            ),
            (
                &format!("{offers} inline_misses=250 peer_inline_send=4096"),
                free,
                "inline-mismatch",
                "max_req_size=5120`, and mount",
            ),
            (
                &format!("{offers} inline_misses=250 our_inline_send=1024"),
                free,
                "inline-mismatch",
                "Run here `sysctl sunrpc.rdma_max_inline_write=5120`, and mount",
            ),
            ("failures=1", free, "connection-lost", "dmesg"),
        ] {
            let found = problems(line, nulls);
            assert!(
                found.len() == 1 && found[0].0 == cause && found[0].1.contains(advice),
                "{line}: {found:?}"
            );
        }
    }

    #[test]
    fn a_small_wait_or_a_full_pipe_is_no_limit() {
        for line in [
            "credit_wait_us=30000 inline_misses=249",
            "credit_wait_us=900000 bytes_sent=1048576000",
            "latency_us=8:9 inline_misses=9",
        ] {
            assert_eq!(problems(line, [90; 4]), []);
        }
    }

    #[test]
    fn only_counters_of_trouble_are_reported() {
        let counters =
            ["rx_write_requests", "np_cnp_sent"].map(|name| ("mlx5_0/1".into(), name.into(), 3));
        let mut found = Findings::default();
        adapter(&mut found, &counters);
        let message = "congestion: mlx5_0/1 np_cnp_sent +3: a link on the way is full";
        assert_eq!(found.checks, [("adapter", "warning", message.into())]);
    }
}
