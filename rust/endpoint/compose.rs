// SPDX-License-Identifier: GPL-2.0

//! Making the Sends of both sides.

use super::{
    EndpointOps,
    OpenEndpoint, //
};
use crate::{
    ib::{
        MappedPages,
        Op, //
    },
    os::page_refs::{
        Run,
        ToDevice, //
    },
    proto::{
        header::{
            FixedFields,
            RdmaError,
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
const MIN_MAPPED: usize = 2048;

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

impl<C: EndpointOps> OpenEndpoint<'_, C> {
    /// Maps the pages of a message that follows `header` bytes, unless they are better copied.
    fn map_pages(&mut self, rpc: &XdrBuf<'_, ToDevice>, header: usize) -> Option<MappedPages> {
        let queue = self.qp.send();
        let pages = rpc.layout().page_range();
        // Work that waits may be short of mappings, and must not be kept from them.
        if pages.len() < MIN_MAPPED
            || rpc.layout().page_count() > queue.limits().send_pages
            || queue.backlog() > 0
        {
            return None;
        }
        let at = header + pages.start;
        MappedPages::new(self.qp.pd(), rpc.refs(pages, Run::PAGE).ok()?, at).ok()
    }

    /// Puts a header and the inline bytes together, in a Send that perhaps invalidates a key.
    pub(crate) fn compose(
        &mut self,
        header: impl FnOnce(&mut Writer<'_>) -> Result<(), Overrun>,
        rpc: &XdrBuf<'_, ToDevice>,
        inline: Inline<impl Iterator<Item = Range<usize>>>,
        invalidate: Option<u32>,
    ) -> Result<Composed> {
        let mut message = self.qp.send().buffer()?;
        let mut writer = Writer::new(message.as_mut());
        header(&mut writer)?;
        let (start, end) = (writer.len(), rpc.layout().len());
        let (mut mapped, mut gap) = (None, end..end);
        match inline {
            Inline::Copied(parts) => rpc.copy_to(parts, &mut writer)?,
            Inline::Whole => {
                mapped = self.map_pages(rpc, start);
                if mapped.is_some() {
                    gap = rpc.layout().page_range();
                }
                rpc.copy_to([0..gap.start, gap.end..end].into_iter(), &mut writer)?;
            }
        }
        let len = writer.len();
        message.truncate(len);
        Ok(Composed {
            op: match mapped {
                Some(mapped) => Op::SendWithPages(message, invalidate, mapped),
                None => Op::Send(message, invalidate),
            },
            len: len + gap.len(),
            copied: len - start,
        })
    }

    /// Submits a message that the transport makes up itself, and returns its length.
    pub(crate) fn submit_own(
        &mut self,
        write: impl FnOnce(&mut Writer<'_>) -> Result<(), Overrun>,
    ) -> Result<usize> {
        let mut message = self.qp.send().buffer()?;
        let mut writer = Writer::new(message.as_mut());
        write(&mut writer)?;
        let len = writer.len();
        message.truncate(len);
        self.qp.send().submit_one(Op::Send(message, None))?;
        Ok(len)
    }

    /// Submits an `RDMA_ERROR` message, and returns its length.
    pub(crate) fn submit_error(&mut self, fixed: FixedFields, why: RdmaError) -> Result<usize> {
        self.submit_own(|writer| fixed.write_error(why, writer))
    }

    /// Makes a Send for an RPC message without chunks. One above the threshold gives `EMSGSIZE`.
    pub(crate) fn compose_plain(
        &mut self,
        fixed: FixedFields,
        rpc: &XdrBuf<'_, ToDevice>,
        threshold: usize,
        may_map: bool,
    ) -> Result<Composed> {
        let len = rpc.layout().len();
        if MIN_SIZE + len > threshold {
            return Err(EMSGSIZE);
        }
        let inline = match may_map {
            true => Inline::Whole,
            false => Inline::Copied(iter::once(0..len)),
        };
        self.compose(|writer| fixed.write_plain(writer), rpc, inline, None)
    }

    /// Submits a copy of an RPC message without chunks, and returns the length.
    pub(crate) fn submit_plain(
        &mut self,
        fixed: FixedFields,
        rpc: &XdrBuf<'_, ToDevice>,
        threshold: usize,
    ) -> Result<usize> {
        let Composed { op, len, .. } = self.compose_plain(fixed, rpc, threshold, false)?;
        self.qp.send().submit_one(op)?;
        Ok(len)
    }
}
