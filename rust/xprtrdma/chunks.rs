// SPDX-License-Identifier: GPL-2.0

//! Choosing a call's chunks, and registering their memory.

use super::{
    connection::Open,
    shared::LARGEST_REPLY,
    staging::Staging,
    statistics::Statistics, //
};
use crate::{
    frwr::CallRegions,
    ib::{
        Access,
        WrChain, //
    },
    os::{
        page_refs::{
            FromDevice,
            PageRefs,
            Run,
            SpareBvecs,
            ToDevice, //
        },
        pages::{
            Pages,
            PAGE, //
        },
        trace,
        Errno, //
    },
    proto::{
        call_plan::{
            CallLimits,
            CallPlan,
            ChunkKind, //
        },
        error::ProtoError,
        header::MIN_SIZE,
        layout::{
            SegmentLimit,
            XdrLayout, //
        }, //
    },
    sunrpc::{
        Request,
        XdrBuf, //
    }, //
};
use core::ops::Range;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// Whose memory a call's chunks lie in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    /// The RPC's own.
    Direct,
    /// The connection's. See [`super::staging`].
    Staged,
}

/// A call and the room for its reply, and which parts of them travel in chunks.
pub(super) struct Chunks<'a> {
    pub(super) xid: u32,
    pub(super) call: XdrBuf<'a, ToDevice>,
    reply: XdrBuf<'a, FromDevice>,
    /// The call and the reply as they lie where their chunks are.
    call_layout: XdrLayout,
    reply_layout: XdrLayout,
    limit: SegmentLimit,
    pub(super) plan: CallPlan,
    /// How many regions the chunks take.
    pub(super) segments: usize,
    /// Whether the reply may be longer than the room that is offered, and more could be.
    pub(super) may_need_room: bool,
}

impl<'a> Chunks<'a> {
    /// `room_for_unbounded` is what to offer if the call cannot say how long its reply may be.
    pub(super) fn plan(
        request: &Request<'a>,
        placement: Placement,
        mut limits: CallLimits,
        room_for_unbounded: usize,
    ) -> Result<Self, ProtoError> {
        let (call, reply) = (request.call(), request.reply());
        let mut call_layout = *call.layout();
        let mut reply_layout = *reply.layout();
        let is_unbounded = request.is_killable()
            && reply_layout.pages.len > 0
            && request.procedure().is_unbounded();
        if placement == Placement::Staged {
            let room = reply_layout
                .len()
                .max(if is_unbounded { room_for_unbounded } else { 0 });
            call_layout = XdrLayout::flat(call_layout.len(), PAGE);
            reply_layout = XdrLayout::flat(room, PAGE);
            // Whole pages are registered, and bounce buffers do not move those.
            limits.segment.bounces = false;
        }
        let plan = CallPlan::new(&call_layout, &reply_layout, &limits)?;
        let count = |layout: &XdrLayout, range: &Range<usize>| {
            layout.split(range.clone(), limits.segment).count()
        };
        let for_reply = (plan.reply.as_ref()).map_or(0, |(_, range)| count(&reply_layout, range));
        Ok(Self {
            segments: count(&call_layout, &plan.read) + for_reply,
            xid: request.xid(),
            call,
            reply,
            call_layout,
            reply_layout,
            limit: limits.segment,
            plan,
            may_need_room: is_unbounded && reply_layout.len() < LARGEST_REPLY,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.plan.read.is_empty() && self.plan.reply.is_none()
    }

    /// The sizes of the two messages, if the call and its reply were to go inline.
    pub(super) fn sizes_inline(&self) -> (usize, usize) {
        (
            MIN_SIZE + self.call_layout.len(),
            MIN_SIZE + self.reply_layout.len(),
        )
    }

    /// Each chunk's kind, its message's layout, and its part of that message.
    fn iter(&self) -> impl Iterator<Item = (ChunkKind, &XdrLayout, Range<usize>)> {
        let read = Some((ChunkKind::Read, &self.call_layout, self.plan.read.clone()));
        let written = self
            .plan
            .reply
            .clone()
            .map(|(kind, range)| (kind, &self.reply_layout, range));
        [read.filter(|_| !self.plan.read.is_empty()), written]
            .into_iter()
            .flatten()
    }
}

/// References for one segment: to the staged pages if there are any, and otherwise to the RPC's.
fn segment_refs<D>(
    buffer: &XdrBuf<'_, D>,
    staged: Option<&Pages>,
    range: Range<usize>,
    run: Run,
    spare: &mut SpareBvecs,
) -> Result<PageRefs<D>> {
    match staged {
        Some(pages) => pages.refs_in(
            range.start..range.end.next_multiple_of(PAGE_SIZE),
            run,
            spare,
        ),
        None => buffer.refs_in(range, run, spare),
    }
}

impl Open<'_> {
    /// Takes pages for the chunks of a call that was planned as [`Placement::Staged`].
    pub(super) fn stage(&mut self, chunks: &Chunks<'_>) -> Result<Staging> {
        let call = chunks.plan.is_long().then_some(&chunks.call);
        let room = chunks
            .plan
            .reply
            .is_some()
            .then_some(chunks.reply_layout.len());
        Staging::new(&mut self.state.spare_pages, call, room)
    }

    /// Adds a registration to `chain` for each segment of the chunks.
    ///
    /// After a failure, `regions` has those that were taken so far.
    pub(super) fn register(
        &mut self,
        chunks: &Chunks<'_>,
        staging: &Staging,
        regions: &mut CallRegions<u32>,
        chain: &mut WrChain<u32>,
    ) -> Result {
        let id = self.connection.client.id;
        let xid = chunks.xid;
        let pool = &mut self.state.regions;
        let run = self.qp.send().limits().run;
        let reserved = regions.reserve(pool, self.qp, chunks.segments);
        reserved.inspect_err(|error| trace::xprtrdma_frwr_alloc(id, xid, &Errno(*error)))?;
        for (kind, layout, range) in chunks.iter() {
            for piece in layout.split(range, chunks.limit) {
                regions.add(
                    pool,
                    self.qp.send(),
                    chain,
                    (xid, kind, piece.len()),
                    |spare| match kind {
                        ChunkKind::Read => {
                            segment_refs(&chunks.call, staging.call.as_deref(), piece, run, spare)
                                .map(Access::Read)
                        }
                        _ => {
                            segment_refs(&chunks.reply, staging.reply.as_deref(), piece, run, spare)
                                .map(Access::Write)
                        }
                    },
                )?;
            }
        }
        Ok(())
    }
}

/// Counts and traces the segments of a call that has been submitted.
pub(super) fn record_segments(
    statistics: &Statistics,
    id: u64,
    xid: u32,
    regions: &CallRegions<u32>,
) {
    for (kind, segment) in regions.all_segments() {
        statistics.offered(kind, segment.len());
        trace::xprtrdma_mr_fastreg(id, xid, [segment]);
        match kind {
            ChunkKind::Read => trace::xprtrdma_chunk_read(id, xid, [segment]),
            ChunkKind::Write => trace::xprtrdma_chunk_write(id, xid, [segment]),
            ChunkKind::Reply => trace::xprtrdma_chunk_reply(id, xid, [segment]),
        }
    }
}
