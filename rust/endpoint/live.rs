// SPDX-License-Identifier: GPL-2.0

//! An open endpoint, and the simple messages that both sides send on it.

use super::{
    Reason,
    Side, //
};
use crate::{
    ib::{
        Buffer,
        Flushed,
        Op,
        QueuePair, //
    },
    proto::{
        header::{
            Fixed,
            MIN_SIZE, //
        },
        xdr::Writer, //
    },
    sunrpc::XdrBuf, //
};
use core::iter;
use kernel::prelude::*;

/// The part of an endpoint that holds the device. The fields are dropped in this order.
pub(crate) struct Live<S: Side> {
    pub(crate) queues: QueuePair<S::Tag>,
    pub(crate) state: S::State,
    /// Whether the owner must try again, because memory ran out.
    pub(super) flushed: Flushed,
}

impl<S: Side> Live<S> {
    /// Has at least `wanted` Receives posted, memory permitting.
    pub(crate) fn fill_receives(&mut self, wanted: usize) -> Result<Flushed, Reason> {
        self.queues
            .fill_receives(wanted)
            .map_err(Reason::verb("posting a Receive"))?;
        Ok(match self.queues.posted_receives() < wanted {
            true => Flushed::Starved,
            false => Flushed::Done,
        })
    }

    /// A send buffer with what `write` puts in it.
    pub(crate) fn compose(
        &mut self,
        write: impl FnOnce(&mut Writer<'_>) -> Result,
    ) -> Result<Buffer> {
        let mut message = self.queues.send().buffer()?;
        let mut writer = Writer::new(message.as_mut());
        write(&mut writer)?;
        let len = writer.len();
        message.truncate(len);
        Ok(message)
    }

    /// Sends what `write` composes, and returns its length.
    pub(crate) fn send_message(
        &mut self,
        write: impl FnOnce(&mut Writer<'_>) -> Result,
    ) -> Result<usize> {
        let message = self.compose(write)?;
        let len = message.as_ref().len();
        self.queues.send().submit_one(Op::Send(message, None))?;
        Ok(len)
    }

    /// Sends an RPC message without chunks. One above the threshold gives `EMSGSIZE`.
    pub(crate) fn send_inline(
        &mut self,
        fixed: Fixed,
        rpc: &XdrBuf<'_>,
        threshold: usize,
    ) -> Result<usize> {
        let len = rpc.shape().len();
        if MIN_SIZE + len > threshold {
            return Err(EMSGSIZE);
        }
        self.send_message(|writer| {
            fixed.write_plain(writer)?;
            rpc.copy_to(iter::once(0..len), writer)
        })
    }
}
