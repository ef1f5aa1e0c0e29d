// SPDX-License-Identifier: GPL-2.0

//! What holds a client back: its credits, the send queue's backlog, and the memory for replies.

use super::{
    budget::CONNECTION_LIMIT,
    call::{
        Call,
        CallState, //
    },
    connection::{
        Open,
        ServerState, //
    }, //
};
use crate::{
    endpoint::Reason,
    ib::{
        Posted,
        RECEIVE_BATCH, //
    },
    os::fifo::Node,
    proto::header::FixedFields, //
};

/// The depth of the hardware's send queue. Drivers add an entry or two, and round up to a power of
/// two. Each entry has room for 16 pages, so this is 8 MiB or more, and takes some 64 KiB.
pub(super) const SEND_DEPTH: usize = 126;

impl Open<'_> {
    /// Posts the Receives that back the grant, and one for the reply to each callback.
    #[inline]
    pub(super) fn refill_receives(&mut self) -> Result<Posted, Reason> {
        let wanted = self.state.grant.receives() + self.state.callbacks.in_flight();
        match self.qp.posted_receives() < wanted {
            true => self.add_receives(wanted),
            false => Ok(Posted::All),
        }
    }

    fn add_receives(&mut self, wanted: usize) -> Result<Posted, Reason> {
        while self.state.spare.len() < wanted + RECEIVE_BATCH {
            let call = Call {
                message: None,
                sink: None,
                gap_reach: 0,
                reach: 0,
                loan: None,
                state: CallState::default(),
            };
            let Ok(call) = Node::new(call) else {
                // Replies go on granting credits, so the Receives that we have must go on too.
                let covered = self.state.spare.len().saturating_sub(RECEIVE_BATCH);
                return Ok(self.post_receives(covered)?.max(Posted::OutOfMemory));
            };
            self.state.spare.push_back(call);
        }
        self.post_receives(wanted)
    }

    /// The credits that the Receives which are posted now can back.
    pub(super) fn credits(&self) -> u32 {
        let posted = self.qp.posted_receives();
        (self.state.grant).value(posted.saturating_sub(self.state.callbacks.in_flight()))
    }

    /// Ends a call's use of its credit, and returns the start of its reply's header.
    ///
    /// The Receive is posted before the reply that grants it (RFC 8166, 3.3.1). If there is no
    /// memory for it, the grant is smaller.
    pub(super) fn return_credit(&mut self, call: &mut CallState) -> Result<FixedFields, Reason> {
        self.state.end_call(call);
        self.state.grant.announce();
        let _ = self.refill_receives()?;
        Ok(FixedFields {
            xid: call.xid,
            credits: self.credits(),
        })
    }

    /// Whether the send queue has enough behind it that no more should be added.
    pub(super) fn is_backlogged(&mut self) -> bool {
        self.qp.send().backlog() >= SEND_DEPTH
    }

    /// Whether the client has too many replies to take.
    pub(super) fn is_congested(&mut self) -> bool {
        self.is_backlogged() || self.qp.send().write_bytes() >= CONNECTION_LIMIT
    }

    /// Reserves memory for the reply to the first call that is ready, and says whether that call
    /// can go to a thread now.
    ///
    /// It cannot while the client has too many replies to take, or all clients together have. So a
    /// thread never has to wait for a client.
    pub(super) fn reserve_reply(&mut self) -> bool {
        let writing = self.qp.send().write_bytes();
        let is_congested = self.is_congested();
        let ServerState {
            ready,
            reply_share,
            reply_reserved,
            ..
        } = &mut *self.state;
        if let Some(unneeded @ 1..) = reply_share.used().checked_sub(*reply_reserved + writing) {
            reply_share.give(unneeded);
        }
        let Some(Call { state: call, .. }) = ready.front_mut().filter(|_| !is_congested) else {
            return false;
        };
        if call.reply_reserved < call.reply_room && reply_share.take(call.reply_room) {
            call.reply_reserved = call.reply_room;
            *reply_reserved += call.reply_room;
        }
        call.reply_reserved == call.reply_room
    }
}
