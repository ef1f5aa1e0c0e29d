// SPDX-License-Identifier: GPL-2.0

//! What the server keeps of a call, from its Receive until nfsd releases it.

use crate::{
    ib::Buffer,
    os::ages::Ticket,
    proto::{
        header::{
            BodyOffsets,
            RdmaError, //
        },
        read_plan::ReadPlan,
        reply_plan::DataItems,
        Micros, //
    },
    sunrpc::SvcCall, //
};

/// A call: its message, the sink for its Read chunks, and its state.
pub(super) type Call = SvcCall<Buffer, CallState>;

#[derive(Default)]
pub(super) struct CallState {
    pub(super) xid: u32,
    /// Where the chunk lists and the inline part lie in the message, which is parsed only once.
    pub(super) offsets: BodyOffsets,
    pub(super) has_chunks: bool,
    /// How to fetch its Read chunks, unless it was whole on arrival.
    pub(super) read_plan: Option<ReadPlan>,
    /// The most that its reply can put in chunks, and how much of the budget it has for that.
    pub(super) reply_room: usize,
    pub(super) reply_reserved: usize,
    /// The data items that nfsd has marked in its reply.
    pub(super) items: DataItems,
    /// Set if it is to be answered with this, and not by nfsd.
    pub(super) error: Option<RdmaError>,
    /// Whether the client still counts it against its credits, as far as we know.
    pub(super) has_credit: bool,
    /// Whether a thread has been given it.
    pub(super) is_dispatched: bool,
    /// When it arrived, and its place among the unanswered calls.
    pub(super) arrived_at: Micros,
    pub(super) ticket: Ticket,
}

impl CallState {
    /// The bytes that its Read chunks bring, with any inline ones that are joined to them.
    pub(super) fn sink_len(&self) -> usize {
        self.read_plan
            .as_ref()
            .map_or(0, |plan| plan.layout.sink_len())
    }
}
