// SPDX-License-Identifier: GPL-2.0

//! Messages that cannot be served: those that are discarded, and those that get an `RDMA_ERROR`
//! (RFC 8166, 4.5). Neither ends the connection.

use super::{
    call::Call,
    connection::{
        Connection,
        Open, //
    }, //
};
use crate::{
    endpoint::{
        Action,
        Reason, //
    },
    ib::Posted,
    os::{
        self,
        fifo::Node,
        log,
        trace, //
    },
    proto::{
        error::ProtoError,
        header::{
            FixedFields,
            RdmaError, //
        }, //
    }, //
};
use kernel::prelude::*;

impl Connection {
    /// Counts a message that gets no answer.
    pub(super) fn discard(&self, why: ProtoError) {
        self.traffic.bad_messages.add(1);
        self.last_error.set(why);
    }

    fn log_refusal(&self, xid: u32, why: ProtoError) {
        self.discard(why);
        if os::may_log() {
            log!(
                pr_warn,
                "refused call {xid:#010x} from {}: {why}",
                self.peer
            );
        }
    }
}

impl Open<'_> {
    /// Queues a call that no thread will see, to be answered with `ERR_CHUNK` unless it has another
    /// error.
    pub(super) fn refuse_call(&mut self, mut call: Node<Call>, why: ProtoError) {
        let (id, xid) = (self.connection.id, call.state.xid);
        match why {
            ProtoError::NotVersionOne => trace::svcrdma_decode_badvers_err(id, xid, 0),
            ProtoError::BadProcedure => trace::svcrdma_decode_badproc_err(id, xid, &why),
            _ => trace::svcrdma_decode_parse_err(id, xid, &why),
        }
        self.connection.log_refusal(xid, why);
        call.state.error.get_or_insert(RdmaError::Chunk);
        self.state.to_refuse.push_back(call);
    }

    /// Submits `ERR_CHUNK` in place of a reply that does not fit its call's chunks.
    pub(super) fn refuse_reply(&mut self, fixed: FixedFields, why: ProtoError) -> Result {
        let id = self.connection.id;
        match why {
            ProtoError::WriteChunkTooSmall => trace::svcrdma_small_wrch_err(id, fixed.xid, &why),
            _ => trace::svcrdma_send_err(id, fixed.xid, &why),
        }
        self.connection.log_refusal(fixed.xid, why);
        self.answer_with_error(fixed, RdmaError::Chunk)
    }

    fn answer_with_error(&mut self, fixed: FixedFields, error: RdmaError) -> Result {
        let len = self.submit_error(fixed, error)?;
        match error {
            RdmaError::Version(_) => trace::svcrdma_err_vers(self.connection.id, fixed.xid, len),
            RdmaError::Chunk => trace::svcrdma_err_chunk(self.connection.id, fixed.xid, len),
        }
        self.connection.traffic.sent(len);
        Ok(())
    }

    /// Answers the refused calls, as far as the send queue has room.
    pub(super) fn submit_refusals(&mut self) -> Result<Posted, Reason> {
        while !self.is_backlogged() {
            let Some(mut call) = self.state.to_refuse.pop_front() else {
                break;
            };
            self.stop_clock(&mut call.state);
            let fixed = self.return_credit(&mut call.state)?;
            match self.answer_with_error(fixed, call.state.error.unwrap_or(RdmaError::Chunk)) {
                Ok(()) => self.state.recycle(call),
                Err(ENOMEM) => {
                    self.state.to_refuse.push_front(call);
                    return Ok(Posted::OutOfMemory);
                }
                Err(error) => return Err(Reason::Failed(Action::SendError, error)),
            }
        }
        Ok(Posted::All)
    }
}
