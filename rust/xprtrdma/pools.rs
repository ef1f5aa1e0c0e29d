// SPDX-License-Identifier: GPL-2.0

//! What a connection keeps for when memory has run out, and what it gives back after a burst.

use super::connection::{
    Open,
    PAYLOAD_PAGES, //
};
use crate::{
    frwr::{
        slots_for,
        SurplusRegions, //
    },
    ib::RECEIVE_BATCH,
    proto::Millis, //
};

/// The regions of the largest WRITE, whose head and tail may need one each.
fn reserved_regions(open: &Open<'_>) -> usize {
    PAYLOAD_PAGES.div_ceil(open.state.limits.segment.pages.max(1)) + 2
}

/// Sets aside all that one call takes, so that writeback can go on when memory has run out.
///
/// What cannot be had now is allocated when a call needs it, and then stays.
pub(super) fn fill_reserve(open: &mut Open<'_>) {
    let count = reserved_regions(open);
    let before = open.state.regions.count();
    if let Ok(mut call) = open.state.calls.allocate(0, 0) {
        let _ = call
            .regions
            .reserve(&mut open.state.regions, open.qp, count);
        open.state.calls.recycle(call);
    }
    let _ = open.qp.send().buffer();
    open.connection
        .client
        .statistics
        .count_regions(before, open.state.regions.count());
}

/// Gives back the memory that the pools no longer need.
pub(super) fn trim(open: &mut Open<'_>, now: Millis, surplus: &mut SurplusRegions) {
    let Some(is_burst_over) = open.state.usage.review(now) else {
        return;
    };
    if open.state.spare_pages.check_idle() || is_burst_over {
        open.state.spare_pages.shrink_to(0);
    }
    if is_burst_over {
        let client = &open.connection.client;
        let count = reserved_regions(open);
        let before = open.state.regions.count();
        *surplus = open.state.regions.trim(count);
        open.state.calls.trim();
        open.qp.trim(slots_for(count), RECEIVE_BATCH);
        client.xprt.trim_buffers();
        client
            .statistics
            .count_regions(before, open.state.regions.count());
        fill_reserve(open);
    }
}
