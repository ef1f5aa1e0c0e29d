// SPDX-License-Identifier: GPL-2.0

//! The owner's regular look at a connection that is up: for a stalled or dead client, and for
//! memory that is no longer needed.

use super::{
    connection::Open,
    settings, //
};
use crate::{
    endpoint::{
        Action,
        Cause,
        Liveness,
        Reason, //
    },
    ib::RECEIVE_BATCH,
    proto::{
        usage::PeakUsage,
        Millis, //
    }, //
};
use core::mem;
use kernel::prelude::*;

/// Returns the time until the next look.
pub(super) fn check(
    open: &mut Open<'_>,
    liveness: &mut Liveness,
    now: Millis,
) -> Result<Millis, Reason> {
    let interval = settings::PROBE_INTERVAL.millis();
    let stall_timeout = settings::STALL_TIMEOUT.millis();
    let queue = open.qp.send();
    if liveness.stalled_for(queue, now) >= stall_timeout {
        return Err(Reason::GaveUp(Cause::ClientStalled));
    }
    // The connection's own buffers may be what uses up the mappings.
    if liveness.out_of_memory_for(queue, now) >= stall_timeout {
        return Err(Reason::Failed(Action::MapChunk, ENOMEM));
    }
    // An iWARP responder must not be the first to send.
    let receives = Some(open.connection.traffic.receives.get()).filter(|receives| *receives > 0);
    liveness.probe(queue, receives, interval, now);
    queue.release_pages();
    open.lap_queues();
    trim(open, now);

    let tick = PeakUsage::PERIOD.min(stall_timeout / 4);
    Ok(if interval == 0 {
        tick
    } else {
        tick.min(interval.div_ceil(2))
    })
}

fn trim(open: &mut Open<'_>, now: Millis) {
    let Some(is_burst_over) = open.state.usage.review(now) else {
        return;
    };
    open.state.sinks.trim(is_burst_over);
    open.state.reply_share.trim();
    if is_burst_over {
        open.state.grant.shrink();
    }
    // A Receive cannot be taken back, so its buffer is freed only after a call has used it.
    let has_surplus = open.qp.posted_receives() >= open.state.grant.receives() + RECEIVE_BATCH;
    if mem::replace(&mut open.state.had_surplus, has_surplus) || is_burst_over {
        open.state
            .spare
            .shrink_to(open.qp.posted_receives() + RECEIVE_BATCH);
        open.state.loans.shrink_to(1);
        open.qp.trim(1, 0);
    }
}
