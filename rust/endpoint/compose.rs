// SPDX-License-Identifier: GPL-2.0

//! Making the Sends of both sides.

use super::{
    Live,
    Side, //
};
use crate::{
    ib::{
        Op,
        Splice, //
    },
    proto::{
        header::{
            Fixed,
            Refusal,
            MIN_SIZE, //
        },
        xdr::{
            Overrun,
            Writer, //
        }, //
    },
    sunrpc::XdrBuf, //
};
use core::{
    iter,
    ops::Range, //
};
use kernel::prelude::*;

/// Fewer bytes than this are copied more cheaply than they are mapped.
const LEAST_SPLICE: usize = 2048;

/// The bytes of an RPC message that follow its header.
pub(crate) enum Inline<I> {
    /// These parts, copied.
    Copied(I),
    /// All of them. The device reads the pages in place, if that is possible and pays.
    Whole,
}

/// A Send that has yet to be submitted.
pub(crate) struct Composed {
    pub(crate) op: Op,
    pub(crate) len: usize,
    /// The bytes of the RPC message that were copied.
    pub(crate) copied: usize,
}

impl<S: Side> Live<S> {
    /// Maps the pages of a message that follows `header` bytes, unless they are better copied.
    fn splice(&mut self, rpc: &XdrBuf<'_>, header: usize) -> Option<Splice> {
        let (queue, pages) = (self.queues.send(), rpc.shape().page_range());
        // Work that waits may be short of mappings, and must not be kept from them.
        if pages.len() < LEAST_SPLICE
            || rpc.shape().page_count() > queue.splice_pages()
            || queue.backlog() > 0
        {
            return None;
        }
        let at = header + pages.start;
        Splice::new(self.queues.domain(), rpc.lease(pages).ok()?, at).ok()
    }

    /// Puts a header and the inline bytes together, in a Send that perhaps invalidates a key.
    pub(crate) fn compose(
        &mut self,
        header: impl FnOnce(&mut Writer<'_>) -> Result<(), Overrun>,
        rpc: &XdrBuf<'_>,
        inline: Inline<impl Iterator<Item = Range<usize>>>,
        invalidate: Option<u32>,
    ) -> Result<Composed> {
        let mut message = self.queues.send().buffer()?;
        let mut writer = Writer::new(message.as_mut());
        header(&mut writer)?;
        let (start, end) = (writer.len(), rpc.shape().len());
        let (mut splice, mut gap) = (None, end..end);
        match inline {
            Inline::Copied(parts) => rpc.copy_to(parts, &mut writer)?,
            Inline::Whole => {
                splice = self.splice(rpc, start);
                if splice.is_some() {
                    gap = rpc.shape().page_range();
                }
                rpc.copy_to([0..gap.start, gap.end..end].into_iter(), &mut writer)?;
            }
        }
        let len = writer.len();
        message.truncate(len);
        Ok(Composed {
            op: match splice {
                Some(splice) => Op::SendSpliced(message, invalidate, splice),
                None => Op::Send(message, invalidate),
            },
            len: len + gap.len(),
            copied: len - start,
        })
    }

    /// Sends a message that the transport makes up itself, and returns its length.
    pub(crate) fn send_own(
        &mut self,
        write: impl FnOnce(&mut Writer<'_>) -> Result<(), Overrun>,
    ) -> Result<usize> {
        let mut message = self.queues.send().buffer()?;
        let mut writer = Writer::new(message.as_mut());
        write(&mut writer)?;
        let len = writer.len();
        message.truncate(len);
        self.queues.send().submit_one(Op::Send(message, None))?;
        Ok(len)
    }

    /// Sends an `RDMA_ERROR` message, and returns its length.
    pub(crate) fn send_error(&mut self, fixed: Fixed, why: Refusal) -> Result<usize> {
        self.send_own(|writer| fixed.write_error(why, writer))
    }

    /// Makes a Send for an RPC message without chunks. One above the threshold gives `EMSGSIZE`.
    pub(crate) fn compose_plain(
        &mut self,
        fixed: Fixed,
        rpc: &XdrBuf<'_>,
        threshold: usize,
        may_splice: bool,
    ) -> Result<Composed> {
        let len = rpc.shape().len();
        if MIN_SIZE + len > threshold {
            return Err(EMSGSIZE);
        }
        let inline = match may_splice {
            true => Inline::Whole,
            false => Inline::Copied(iter::once(0..len)),
        };
        self.compose(|writer| fixed.write_plain(writer), rpc, inline, None)
    }

    /// Sends a copy of an RPC message without chunks, and returns the length.
    pub(crate) fn send_plain(
        &mut self,
        fixed: Fixed,
        rpc: &XdrBuf<'_>,
        threshold: usize,
    ) -> Result<usize> {
        let Composed { op, len, .. } = self.compose_plain(fixed, rpc, threshold, false)?;
        self.queues.send().submit_one(op)?;
        Ok(len)
    }
}
