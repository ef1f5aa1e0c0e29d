// SPDX-License-Identifier: GPL-2.0

//! The client's files in `/proc/sys/sunrpc`. `docs/settings.md` says what each does.

use crate::{
    endpoint::registry::DEFAULT_INLINE,
    os::sysctl::{
        Setting,
        Table, //
    }, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

pub(super) static SLOTS: Setting = Setting::new(c"rdma_slot_table_entries", 128, 4..=16384);
pub(super) static INLINE_RECEIVE: Setting =
    Setting::new(c"rdma_max_inline_read", DEFAULT_INLINE, 1024..=65536);
pub(super) static INLINE_SEND: Setting =
    Setting::new(c"rdma_max_inline_write", DEFAULT_INLINE, 1024..=65536);
pub(super) static REGION_PAGES: Setting = Setting::new(c"rdma_region_pages", 0, 0..=65536);
pub(super) static RECONNECT_DELAY: Setting =
    Setting::new(c"rdma_reconnect_delay_ms", 1000, 10..=600_000);
pub(super) static CONNECT_TIMEOUT: Setting =
    Setting::new(c"rdma_connect_timeout_ms", 1200, 100..=600_000);
pub(super) static PROBE_INTERVAL: Setting =
    Setting::new(c"rdma_probe_interval_ms", 1000, 0..=3_600_000);
pub(super) static TOS: Setting = Setting::new(c"rdma_tos", 0, 0..=255);

/// These have no effect, as in the C module, and exist for the scripts that set them.
static RETIRED: [Setting; 3] = [
    Setting::new(c"rdma_inline_write_padding", 0, 0..=PAGE_SIZE as i32),
    Setting::new(c"rdma_memreg_strategy", 5, 0..=6),
    Setting::new(c"rdma_pad_optimize", 0, i32::MIN..=i32::MAX),
];

pub(super) fn register() -> Result<Table> {
    let current = [
        &SLOTS,
        &INLINE_RECEIVE,
        &INLINE_SEND,
        &REGION_PAGES,
        &RECONNECT_DELAY,
        &CONNECT_TIMEOUT,
        &PROBE_INTERVAL,
        &TOS,
    ];
    Table::settings(c"sunrpc", Iterator::chain(current.into_iter(), &RETIRED))
}
