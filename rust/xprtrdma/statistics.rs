// SPDX-License-Identifier: GPL-2.0

//! A client transport's counters, which last across its connections.

use crate::{
    endpoint::{
        status::write_stats,
        terms::{
            Capped,
            Terms, //
        },
        traffic::Traffic, //
    },
    os::{
        procfs::Output,
        Stat, //
    },
    proto::{
        call_plan::ChunkKind,
        timing::Wait,
        Micros, //
    }, //
};

/// What has capped each setting on the latest connection.
#[derive(Default)]
pub(super) struct Caps {
    pub(super) slots: Capped,
    pub(super) inline_send: Capped,
    pub(super) inline_receive: Capped,
    pub(super) region_pages: Capped,
}

#[derive(Default)]
pub(super) struct Statistics {
    pub(super) traffic: Traffic,
    pub(super) terms: Terms,
    pub(super) caps: Caps,
    read_segments: Stat,
    write_segments: Stat,
    reply_segments: Stat,
    /// In Write and Reply chunks.
    bytes_offered: Stat,
    pub(super) bytes_placed: Stat,
    pub(super) bytes_copied_out: Stat,
    pub(super) bytes_copied_in: Stat,
    pub(super) buffer_growth: Stat,
    pub(super) failed_calls: Stat,
    pub(super) long_calls: Stat,
    /// Replies that waited for their call's Send to complete.
    pub(super) early_replies: Stat,
    regions_made: Stat,
    regions: Stat,
    registrations: Stat,
    pub(super) local_invalidates: Stat,
    pub(super) remote_invalidates: Stat,
    /// From one rail to another.
    pub(super) moves: Stat,
    /// Calls that needed a chunk only because the two ends offered different inline sizes.
    pub(super) inline_misses: Stat,
    /// How connections have ended, and the attempts that came to none.
    pub(super) idle_closes: Stat,
    pub(super) failures: Stat,
    pub(super) failed_connects: Stat,
}

impl Statistics {
    pub(super) fn offered(&self, kind: ChunkKind, bytes: usize) {
        self.registrations.add_in_turn(1);
        match kind {
            ChunkKind::Read => return self.read_segments.add_in_turn(1),
            ChunkKind::Write => self.write_segments.add_in_turn(1),
            ChunkKind::Reply => self.reply_segments.add_in_turn(1),
        }
        self.bytes_offered.add_in_turn(bytes);
    }

    /// Notes that the connection's regions went from `before` to `after`.
    pub(super) fn count_regions(&self, before: usize, after: usize) {
        if before != after {
            self.regions_made.add(after.saturating_sub(before));
            self.regions.set(after);
        }
    }

    pub(super) fn disconnected(&self) {
        for gauge in [&self.regions, &self.traffic.in_flight, &self.terms.credits] {
            gauge.set(0);
        }
    }

    /// Writes the last 17 of the 27 numbers, which tools know by position.
    pub(super) fn write_mountstats(&self, output: &Output<'_>) {
        let never = Stat::default();
        let fields = [
            &self.read_segments,
            &self.write_segments,
            &self.reply_segments,
            &self.bytes_offered,
            &self.bytes_placed,
            &self.bytes_copied_out,
            &self.bytes_copied_in,
            &self.buffer_growth,
            &self.failed_calls,
            &self.traffic.bad_messages,
            &self.long_calls,
            &never, // Regions recovered.
            &never, // Regions orphaned.
            &self.regions_made,
            &self.local_invalidates,
            &never, // Waits for a send context.
            &self.early_replies,
        ];
        for field in fields {
            write!(output, " {}", field.get());
        }
        writeln!(output);
    }

    pub(super) fn write_status(
        &self,
        output: &Output<'_>,
        is_connected: bool,
        oldest: Option<Micros>,
    ) {
        let caps = [
            ("rdma_slot_table_entries", &self.caps.slots),
            ("rdma_max_inline_write", &self.caps.inline_send),
            ("rdma_max_inline_read", &self.caps.inline_receive),
            ("rdma_region_pages", &self.caps.region_pages),
        ];
        self.terms.write(output, is_connected, &caps);
        self.traffic.write(
            output,
            &[Wait::Credit, Wait::Region, Wait::SendQueue],
            oldest,
        );
        let fields = [
            ("regions", &self.regions),
            ("registrations", &self.registrations),
            ("local_invalidates", &self.local_invalidates),
            ("remote_invalidates", &self.remote_invalidates),
            ("moves", &self.moves),
            ("inline_misses", &self.inline_misses),
            ("idle_closes", &self.idle_closes),
            ("failures", &self.failures),
            ("failed_connects", &self.failed_connects),
        ];
        write_stats(output, &fields);
    }
}
