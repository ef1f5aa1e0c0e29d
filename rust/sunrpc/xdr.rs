// SPDX-License-Identifier: GPL-2.0

//! An `xdr_buf`, seen as one run of bytes.

use crate::{
    os::{
        bindings,
        lease::{
            ExtentRoom,
            Lease,
            Lender, //
        },
        pages::{
            Pages,
            PAGE, //
        }, //
    },
    proto::{
        shape::{
            Part,
            Shape, //
        },
        xdr::{
            Overrun,
            Writer, //
        }, //
    }, //
};
use core::ops::Range;
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*, //
};

impl From<Overrun> for Error {
    fn from(_: Overrun) -> Self {
        EMSGSIZE
    }
}

/// An RPC message, or the room for one. Its bytes are copied or leased, never borrowed.
///
/// # Invariants
///
/// For `'a`, `raw` describes live memory and does not change. Any slab memory in it stays
/// allocated until the loans of `lender` are back.
pub(crate) struct XdrBuf<'a> {
    raw: *const bindings::xdr_buf,
    lender: Option<&'a Lender>,
    shape: Shape,
}

impl<'a> XdrBuf<'a> {
    /// `eligible` says whether the pages may be placed directly.
    ///
    /// # Safety
    ///
    /// The arguments meet the type's invariants.
    pub(super) unsafe fn new(
        raw: *const bindings::xdr_buf,
        lender: Option<&'a Lender>,
        eligible: bool,
    ) -> Self {
        // SAFETY: As the caller promises.
        let buf = unsafe { &*raw };
        let linear = |[kvec]: &[bindings::kvec; 1]| Part {
            base: kvec.iov_base.addr() % PAGE_SIZE,
            len: kvec.iov_len,
        };
        let shape = Shape {
            head: linear(&buf.head),
            pages: Part {
                base: buf.page_base as usize,
                len: buf.page_len as usize,
            },
            tail: linear(&buf.tail),
            page_size: PAGE,
            eligible,
        };
        Self { raw, lender, shape }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The arguments for sunrpc's copying functions, if the range is within the buffer.
    fn span(&self, at: usize, len: usize) -> Result<(u32, u32)> {
        if at.checked_add(len).is_none_or(|end| end > self.shape.len()) {
            return Err(EMSGSIZE);
        }
        Ok((at.try_into()?, len.try_into()?))
    }

    /// Where a range begins, if it lies in the head. Most do, and need no call to sunrpc.
    fn in_head(&self, at: usize, len: usize) -> Option<*mut u8> {
        // SAFETY: The buffer is valid.
        let head = unsafe { (*self.raw).head[0].iov_base.cast::<u8>() };
        (len > 0 && at.checked_add(len)? <= self.shape.head.len).then(|| head.wrapping_add(at))
    }

    /// # Safety
    ///
    /// `to` has room for `len` bytes, and is not part of the buffer.
    unsafe fn read_raw(&self, at: usize, to: *mut u8, len: usize) -> Result {
        if let Some(start) = self.in_head(at, len) {
            // SAFETY: The range is in the head, which is live and which nothing borrows.
            unsafe { start.copy_to_nonoverlapping(to, len) };
            return Ok(());
        }
        let (at, len) = self.span(at, len)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: The buffer is valid, and there is room.
        to_result(unsafe { bindings::read_bytes_from_xdr_buf(self.raw, at, to.cast(), len) })
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result {
        // SAFETY: The slice is borrowed, which the buffer's bytes never are.
        unsafe { self.read_raw(at, bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Copies the whole message to the start of `pages`.
    pub(crate) fn copy_to_pages(&self, pages: &mut Pages) -> Result {
        pages.pieces(0, self.shape.len(), |to, range| {
            // SAFETY: The piece lies within a page that only `pages` has.
            unsafe { self.read_raw(range.start, to, range.len()) }
        })
    }

    /// Appends the given parts of the buffer to a message.
    pub(crate) fn copy_to(
        &self,
        ranges: impl Iterator<Item = Range<usize>>,
        writer: &mut Writer<'_>,
    ) -> Result {
        let mut ranges = ranges.filter(|range| !range.is_empty());
        ranges.try_for_each(|range| self.read(range.start, writer.reserve(range.len())?))
    }

    pub(crate) fn word_at(&self, at: usize) -> Option<u32> {
        let mut word = [0; 4];
        self.read(at, &mut word).ok()?;
        Some(u32::from_be_bytes(word))
    }

    /// # Safety
    ///
    /// The buffer is one for receiving, and so is the transport's to fill. `from` has `len` bytes,
    /// and is not part of the buffer.
    pub(super) unsafe fn write(&self, at: usize, from: *const u8, len: usize) -> Result {
        if let Some(start) = self.in_head(at, len) {
            // SAFETY: The range is in the head, which is writable and which nothing borrows.
            unsafe { start.copy_from_nonoverlapping(from, len) };
            return Ok(());
        }
        let (at, len) = self.span(at, len)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: The buffer is valid and writable, and `from` is only read.
        to_result(unsafe {
            bindings::write_bytes_to_xdr_buf(self.raw, at, from.cast_mut().cast(), len)
        })
    }

    /// Leases a range that [`Shape::split`] gave.
    pub(crate) fn lease(&self, range: Range<usize>) -> Result<Lease> {
        self.lease_in(range, &mut ExtentRoom::default())
    }

    pub(crate) fn lease_in(&self, range: Range<usize>, room: &mut ExtentRoom) -> Result<Lease> {
        let located = self.shape.locate(range.start);
        let (index, part) = located
            .filter(|(_, part)| range.len() <= part.len)
            .ok_or(EINVAL)?;
        // SAFETY: By the invariants, the buffer is valid, and its lender waits for the loan.
        let (buf, loan) = unsafe { (&*self.raw, self.lender.map(|lender| lender.lend())) };
        let page = |n: usize| {
            let linear = match index {
                0 => buf.head[0].iov_base,
                // SAFETY: The range is within `page_len`, so the array has this entry.
                1 => return unsafe { *buf.pages.add(n) },
                _ => buf.tail[0].iov_base,
            };
            let address = linear.map_addr(|start| start - start % PAGE_SIZE + n * PAGE_SIZE);
            // SAFETY: sunrpc keeps heads and tails in the kernel's linear mapping.
            unsafe { bindings::rpcrdma_virt_to_page(address) }
        };
        // SAFETY: The pages are live, and the loan covers any that are slab memory.
        unsafe { Lease::new(part.base, range.len(), loan, room, page) }
    }
}

#[kunit_tests(rpcrdma_xdr)]
mod tests {
    use super::*;
    use crate::os::memory::Block;

    #[test]
    fn copies_and_leases_every_part() -> Result {
        let (block, mut pages, lender) = (Block::new(64)?, Pages::default(), Lender::new());
        pages.grow(2 * PAGE_SIZE)?;
        let all = pages.lease(0..2 * PAGE_SIZE)?;
        let mut array = [0, 1].map(|n| all.extents()[n].bv_page);
        // SAFETY: All zeroes is an empty buffer.
        let mut raw: bindings::xdr_buf = unsafe { core::mem::zeroed() };
        (raw.head[0].iov_base, raw.head[0].iov_len) = (block.start().cast(), 4);
        (raw.tail[0].iov_base, raw.tail[0].iov_len) = (block.start().wrapping_add(4).cast(), 4);
        (raw.pages, raw.page_base, raw.page_len) = (array.as_mut_ptr(), PAGE_SIZE as u32 - 2, 4);

        // SAFETY: The memory outlives both views and their leases, and is ours to write.
        let (buf, unlent) = unsafe {
            XdrBuf::new(&raw, None, false).write(0, b"headpagetail".as_ptr(), 12)?;
            (
                XdrBuf::new(&raw, Some(&lender), false),
                XdrBuf::new(&raw, None, false),
            )
        };
        assert_eq!(&block[..8], b"headtail");
        assert_eq!(buf.word_at(6), Some(u32::from_be_bytes(*b"geta")));
        assert_eq!(buf.word_at(9), None);
        assert_eq!(buf.lease(4..8)?.extents().len(), 2);
        assert_eq!(buf.lease(9..12)?.len(), 3);
        // A lease lies in one part, and slab memory needs a lender.
        assert!(buf.lease(2..6).is_err());
        assert!(unlent.lease(0..4).is_err());
        lender.wait();
        Ok(())
    }
}
