// SPDX-License-Identifier: GPL-2.0

//! The server's files in `/proc/sys/sunrpc/svc_rdma`. `docs/settings.md` says what each does.

use crate::{
    endpoint::hub::DEFAULT_INLINE,
    os::sysctl::{
        Counter,
        Setting,
        Table, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(super) static CREDITS: Setting = Setting::new(c"max_requests", 128, 4..=16384);
pub(super) static INLINE: Setting = Setting::new(c"max_req_size", DEFAULT_INLINE, 4096..=65536);
pub(super) static PENDING: Setting = Setting::new(c"max_pending_connections", 128, 1..=65536);
pub(super) static READ_REGIONS: Setting = Setting::new(c"read_regions", 32, 1..=1024);
pub(super) static PROBE_INTERVAL: Setting =
    Setting::new(c"probe_interval_ms", 10_000, 0..=3_600_000);
pub(super) static STALL_TIMEOUT: Setting =
    Setting::new(c"stall_timeout_ms", 30_000, 100..=3_600_000);
pub(super) static TOS: Setting = Setting::new(c"tos", 0, 0..=255);

/// These have no effect, as in the C module, and exist for the scripts that use them.
static RETIRED: [Setting; 6] = [
    Setting::new(c"max_outbound_read_requests", 16, 1..=255),
    Setting::new(c"rdma_stat_rq_starve", 0, 0..=0),
    Setting::new(c"rdma_stat_rq_poll", 0, 0..=0),
    Setting::new(c"rdma_stat_rq_prod", 0, 0..=0),
    Setting::new(c"rdma_stat_sq_poll", 0, 0..=0),
    Setting::new(c"rdma_stat_sq_prod", 0, 0..=0),
];

/// Counts for all connections together.
pub(super) struct Counters {
    pub(super) receives: Arc<Counter>,
    /// Segments, not work requests.
    pub(super) reads: Arc<Counter>,
    pub(super) writes: Arc<Counter>,
    /// Replies that queued behind work for which the send queue had no room.
    pub(super) delayed: Arc<Counter>,
}

impl Counters {
    pub(super) fn new() -> Result<Arc<Self>> {
        let counters = Self {
            receives: Counter::new(c"rdma_stat_recv")?,
            reads: Counter::new(c"rdma_stat_read")?,
            writes: Counter::new(c"rdma_stat_write")?,
            delayed: Counter::new(c"rdma_stat_sq_starve")?,
        };
        Ok(Arc::new(counters, GFP_KERNEL)?)
    }
}

pub(super) fn register(counters: &Counters) -> Result<Table> {
    let current = [
        &CREDITS,
        &INLINE,
        &PENDING,
        &READ_REGIONS,
        &PROBE_INTERVAL,
        &STALL_TIMEOUT,
        &TOS,
    ];
    let counters = [
        &counters.receives,
        &counters.reads,
        &counters.writes,
        &counters.delayed,
    ];
    Table::register(
        c"sunrpc/svc_rdma",
        Iterator::chain(current.into_iter(), &RETIRED),
        &counters,
    )
}
