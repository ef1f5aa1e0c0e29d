// SPDX-License-Identifier: GPL-2.0

//! The server's files in `/proc/sys/sunrpc/svc_rdma`. `docs/settings.md` says what each does.

use crate::{
    endpoint::registry::DEFAULT_INLINE,
    os::sysctl::{
        Setting,
        Table, //
    }, //
};
use kernel::prelude::*;

pub(super) const DIRECTORY: &CStr = c"sunrpc/svc_rdma";

pub(super) static CREDITS: Setting = Setting::new(c"max_requests", 128, 4..=16384);
pub(super) static INLINE: Setting = Setting::new(c"max_req_size", DEFAULT_INLINE, 4096..=65536);
pub(super) static PENDING: Setting = Setting::new(c"max_pending_connections", 4096, 1..=65536);
pub(super) static MEMORY: Setting = Setting::new(c"max_memory_mb", 0, 0..=16_777_216);
pub(super) static READ_REGIONS: Setting = Setting::new(c"read_regions", 32, 1..=1024);
pub(super) static PROBE_INTERVAL: Setting =
    Setting::new(c"probe_interval_ms", 360_000, 0..=3_600_000);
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

pub(super) fn register() -> Result<Table> {
    let current = [
        &CREDITS,
        &INLINE,
        &PENDING,
        &MEMORY,
        &READ_REGIONS,
        &PROBE_INTERVAL,
        &STALL_TIMEOUT,
        &TOS,
    ];
    Table::settings(DIRECTORY, Iterator::chain(current.into_iter(), &RETIRED))
}
