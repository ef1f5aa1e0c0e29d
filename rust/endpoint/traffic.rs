// SPDX-License-Identifier: GPL-2.0

//! What connections have carried, how long their calls took, and what those waited for.

use super::status::write_stats;
use crate::{
    os::{
        self,
        procfs::Output,
        Stat, //
    },
    proto::{
        timing::{
            self,
            Wait,
            BUCKETS, //
        },
        Micros, //
    }, //
};
use core::{
    array,
    fmt, //
};

/// Displays as `BOUND:COUNT` for each bucket that is not empty, with commas between, or as `-`.
struct Histogram([Stat; BUCKETS]);

impl Default for Histogram {
    fn default() -> Self {
        Self(array::from_fn(|_| Stat::default()))
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for (bucket, count) in self.0.iter().map(Stat::get).enumerate() {
            match (timing::bound(bucket), count) {
                (_, 0) => continue,
                (Some(bound), _) => write!(f, "{separator}{bound}:{count}"),
                (None, _) => write!(f, "{separator}inf:{count}"),
            }?;
            separator = ",";
        }
        f.write_str(if separator.is_empty() { "-" } else { "" })
    }
}

fn key(wait: Wait) -> &'static str {
    match wait {
        Wait::Credit => "credit_wait_us",
        Wait::Region => "region_wait_us",
        Wait::SendQueue => "send_queue_wait_us",
        Wait::Thread => "queue_wait_us",
        Wait::Memory => "memory_wait_us",
        Wait::Read => "read_wait_us",
    }
}

/// But for `in_flight`, these only ever rise. Those who count hold the endpoint's lock.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) in_flight: Stat,
    sends: Stat,
    pub(crate) receives: Stat,
    pub(crate) bytes_sent: Stat,
    pub(crate) bytes_received: Stat,
    pub(crate) bad_messages: Stat,
    latency_sum: Stat,
    /// One for each [`Wait`].
    waits: [Stat; 6],
    latency: Histogram,
}

impl Traffic {
    /// Counts a message, with the bytes in its chunks.
    pub(crate) fn sent(&self, bytes: usize) {
        self.sends.add_in_turn(1);
        self.bytes_sent.add_in_turn(bytes);
    }

    /// Counts a message. The bytes in its chunks are added when they have arrived.
    pub(crate) fn received(&self, bytes: usize) {
        self.receives.add_in_turn(1);
        self.bytes_received.add_in_turn(bytes);
    }

    pub(crate) fn received_in_chunks(&self, bytes: usize) {
        self.bytes_received.add_in_turn(bytes);
    }

    /// Counts a call that began at that time, and has its reply now.
    pub(crate) fn answered(&self, began: Micros, now: Micros) {
        let latency = now.saturating_sub(began);
        self.latency.0[timing::bucket(latency)].add_in_turn(1);
        self.latency_sum.add_in_turn(latency as usize);
    }

    pub(crate) fn waited(&self, (wait, time): (Wait, Micros)) {
        if time > 0 {
            self.waits[wait as usize].add_in_turn(time as usize);
        }
    }

    fn counters(&self) -> impl Iterator<Item = &Stat> {
        let plain = [
            &self.sends,
            &self.receives,
            &self.bytes_sent,
            &self.bytes_received,
            &self.bad_messages,
            &self.latency_sum,
        ];
        Iterator::chain(
            plain.into_iter(),
            Iterator::chain(self.waits.iter(), &self.latency.0),
        )
    }

    /// Adds the counters of `other` to ours.
    pub(crate) fn absorb(&self, other: &Self) {
        for (sum, part) in self.counters().zip(other.counters().map(Stat::get)) {
            if part > 0 {
                sum.add(part as usize);
            }
        }
    }

    /// `waits` are those that this side has. `oldest` is when its oldest unanswered call began.
    pub(crate) fn write(&self, output: &Output<'_>, waits: &[Wait], oldest: Option<Micros>) {
        write_stats(
            output,
            &[
                ("in_flight", &self.in_flight),
                ("sends", &self.sends),
                ("receives", &self.receives),
                ("bytes_sent", &self.bytes_sent),
                ("bytes_received", &self.bytes_received),
                ("bad_messages", &self.bad_messages),
                ("latency_sum_us", &self.latency_sum),
            ],
        );
        for &wait in waits {
            write_stats(output, &[(key(wait), &self.waits[wait as usize])]);
        }
        let age = oldest.map(|began| os::micros().saturating_sub(began) / 1000);
        write!(
            output,
            " latency_us={} oldest_call_ms={}",
            self.latency,
            age.unwrap_or(0)
        );
    }
}
