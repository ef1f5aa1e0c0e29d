// SPDX-License-Identifier: GPL-2.0

//! Wraps `xdr_buf`, as one run of bytes.
//!
//! # Examples
//!
//! ```ignore
//! let call = request.call();
//! let data = call.layout().page_range();
//! call.copy_to(iter::once(0..data.start), &mut writer)?; // The head is copied,
//! let refs = call.refs(data, run)?;                      // and the pages are left in place.
//! ```

use crate::{
    os::{
        bindings,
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
        use_count::UseCount, //
    },
    proto::{
        layout::{
            XdrLayout,
            XdrPart, //
        },
        xdr::{
            Overrun,
            Writer, //
        }, //
    }, //
};
use core::{
    marker::PhantomData,
    ops::Range, //
};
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

/// A message to send, if `D` is [`ToDevice`], or the room for one, if it is [`FromDevice`].
///
/// Its bytes are copied or referred to, never borrowed.
///
/// # Invariants
///
/// For `'a`, `raw` and `layout` describe live memory, and `raw` does not change, except that the
/// head of a [`FromDevice`] buffer may get shorter. Only that kind may be written to. Any slab
/// memory in it stays allocated while `users` is in use.
pub(crate) struct XdrBuf<'a, D> {
    raw: *const bindings::xdr_buf,
    users: Option<&'a UseCount>,
    layout: XdrLayout,
    direction: PhantomData<D>,
}

impl<'a, D> XdrBuf<'a, D> {
    /// # Safety
    ///
    /// For `'a`, `raw` describes live memory and does not change, but for what the type's
    /// invariants allow. Its owner waits for `users` before it frees any slab memory in it. Unless
    /// `D` is [`ToDevice`], it is a buffer for receiving.
    pub(super) unsafe fn new(
        raw: *const bindings::xdr_buf,
        users: Option<&'a UseCount>,
        is_ddp_eligible: bool,
    ) -> Self {
        let linear = |kvec: *const bindings::kvec| {
            // SAFETY: The `kvec` is part of `raw`, which is valid.
            let bindings::kvec { iov_base, iov_len } = unsafe { kvec.read_volatile() };
            XdrPart {
                base: iov_base.addr() % PAGE_SIZE,
                len: iov_len,
            }
        };
        // SAFETY: By the safety requirements `raw` is valid, and the fields of its pages stay.
        let layout = unsafe {
            XdrLayout {
                head: linear(&raw const (*raw).head[0]),
                pages: XdrPart {
                    base: (*raw).page_base as usize,
                    len: (*raw).page_len as usize,
                },
                tail: linear(&raw const (*raw).tail[0]),
                page_size: PAGE,
                is_ddp_eligible,
            }
        };
        // INVARIANT: The layout is that of `raw`, and the caller vouches for the rest.
        Self {
            raw,
            users,
            layout,
            direction: PhantomData,
        }
    }

    pub(crate) fn layout(&self) -> &XdrLayout {
        &self.layout
    }

    /// The arguments for sunrpc's copying functions, if the range is within the buffer.
    fn span(&self, at: usize, len: usize) -> Result<(u32, u32)> {
        if at
            .checked_add(len)
            .is_none_or(|end| end > self.layout.len())
        {
            return Err(EMSGSIZE);
        }
        Ok((at.try_into()?, len.try_into()?))
    }

    /// Where a range begins, if it lies in the head. Most do, and need no call to sunrpc.
    fn in_head(&self, at: usize, len: usize) -> Option<*mut u8> {
        // SAFETY: By the type invariant, `raw` is valid.
        let head = unsafe { (*self.raw).head[0].iov_base.cast::<u8>() };
        (len > 0 && at.checked_add(len)? <= self.layout.head.len).then(|| head.wrapping_add(at))
    }

    /// # Safety
    ///
    /// The buffer is a message to send, or no other thread writes to it. (A file's pages can change
    /// while they are sent. The copy may be torn then, as on a socket, and is only passed on.)
    /// `to` has room for `len` bytes, and is no part of it.
    unsafe fn read(&self, at: usize, to: *mut u8, len: usize) -> Result {
        if let Some(start) = self.in_head(at, len) {
            // SAFETY: The range is in the head, which is live, and `to` has room for it.
            unsafe { start.copy_to_nonoverlapping(to, len) };
            return Ok(());
        }
        let (at, len) = self.span(at, len)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: The range is in the buffer, which is live, and `to` has room for it.
        to_result(unsafe { bindings::read_bytes_from_xdr_buf(self.raw, at, to.cast(), len) })
    }

    /// The XDR word at `at`.
    ///
    /// # Safety
    ///
    /// The buffer is a message to send, or no other thread writes to it.
    pub(super) unsafe fn peek(&self, at: usize) -> Option<u32> {
        let mut word = [0; 4];
        // SAFETY: The array is on our stack, and the caller rules out a writer.
        unsafe { self.read(at, word.as_mut_ptr(), word.len()) }.ok()?;
        Some(u32::from_be_bytes(word))
    }

    /// Takes references for a range that [`XdrLayout::split`] gave.
    pub(crate) fn refs(&self, range: Range<usize>, run: Run) -> Result<PageRefs<D>> {
        self.refs_in(range, run, &mut SpareBvecs::default())
    }

    /// Like [`XdrBuf::refs`], with an array that may spare an allocation.
    pub(crate) fn refs_in(
        &self,
        range: Range<usize>,
        run: Run,
        spare: &mut SpareBvecs,
    ) -> Result<PageRefs<D>> {
        let located = self.layout.locate(range.start);
        let (index, part) = located
            .filter(|(_, part)| range.len() <= part.len)
            .ok_or(EINVAL)?;
        // SAFETY: By the type invariant, `raw` is valid.
        let (head, pages, tail) = unsafe {
            (
                (*self.raw).head[0].iov_base,
                (*self.raw).pages,
                (*self.raw).tail[0].iov_base,
            )
        };
        // SAFETY: The memory's owner waits for the count before it frees either.
        let guard = self.users.map(|users| unsafe { users.acquire() });
        let page = |n: usize| {
            let linear = match index {
                0 => head,
                // SAFETY: The range is within `page_len`, so the array has this entry.
                1 => return unsafe { *pages.add(n) },
                _ => tail,
            };
            let address = linear.map_addr(|start| start - start % PAGE_SIZE + n * PAGE_SIZE);
            // SAFETY: sunrpc keeps heads and tails in the kernel's linear mapping.
            unsafe { bindings::rpcrdma_virt_to_page(address) }
        };
        // SAFETY: By the type invariant the pages are live, the guard covers any that are slab
        // memory, and the buffer may be written to if `D` says so.
        unsafe { PageRefs::new(part.base, range.len(), run, guard, spare, page) }
    }
}

impl XdrBuf<'_, ToDevice> {
    pub(crate) fn word_at(&self, at: usize) -> Option<u32> {
        // SAFETY: This is a message to send.
        unsafe { self.peek(at) }
    }

    /// Copies the whole message to the start of `pages`.
    pub(crate) fn copy_to_pages(&self, pages: &mut Pages) -> Result {
        pages.pieces(0, self.layout.len(), |to, range| {
            // SAFETY: This is a message to send, and the piece lies within a page that
            // only `pages` has.
            unsafe { self.read(range.start, to, range.len()) }
        })
    }

    /// Appends the given parts of the buffer to a message.
    pub(crate) fn copy_to(
        &self,
        ranges: impl Iterator<Item = Range<usize>>,
        writer: &mut Writer<'_>,
    ) -> Result {
        ranges
            .filter(|range| !range.is_empty())
            .try_for_each(|range| {
                let room = writer.reserve(range.len())?;
                // SAFETY: This is a message to send, and the slice is borrowed, which the
                // buffer's bytes never are.
                unsafe { self.read(range.start, room.as_mut_ptr(), room.len()) }
            })
    }
}

impl XdrBuf<'_, FromDevice> {
    /// # Safety
    ///
    /// No other thread reads or writes the buffer. `from` has `len` bytes, and is no part of it.
    pub(super) unsafe fn write(&self, at: usize, from: *const u8, len: usize) -> Result {
        if let Some(start) = self.in_head(at, len) {
            // SAFETY: The range is in the head, which by the type invariant is live and writable.
            unsafe { start.copy_from_nonoverlapping(from, len) };
            return Ok(());
        }
        let (at, len) = self.span(at, len)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: By the type invariant the buffer is live and writable, and `from` is only read.
        to_result(unsafe {
            bindings::write_bytes_to_xdr_buf(self.raw, at, from.cast_mut().cast(), len)
        })
    }
}

#[kunit_tests(rpcrdma_xdr)]
mod tests {
    use super::*;
    use crate::os::memory::SlabBuffer;

    #[test]
    fn copies_and_refers_to_every_part() -> Result {
        let slab = SlabBuffer::new(64)?;
        let mut pages = Pages::default();
        let users = UseCount::new();
        pages.grow(2 * PAGE_SIZE, crate::os::memory::NumaNode::ANY)?;
        // SAFETY: All zeroes is an empty buffer.
        let mut raw: bindings::xdr_buf = unsafe { core::mem::zeroed() };
        (raw.head[0].iov_base, raw.head[0].iov_len) = (slab.start().cast(), 4);
        (raw.tail[0].iov_base, raw.tail[0].iov_len) = (slab.start().wrapping_add(4).cast(), 4);
        raw.pages = pages.as_slice().as_ptr().cast_mut();
        raw.page_base = PAGE_SIZE as u32 - 2;
        raw.page_len = 4;
        // SAFETY: The memory outlives the views and their references, and is ours to write.
        let (buf, uncounted) = unsafe {
            XdrBuf::<FromDevice>::new(&raw, None, false).write(0, b"headpagetail".as_ptr(), 12)?;
            (
                XdrBuf::<ToDevice>::new(&raw, Some(&users), false),
                XdrBuf::<ToDevice>::new(&raw, None, false),
            )
        };
        assert_eq!(&slab[..8], b"headtail");
        assert_eq!(buf.word_at(6), Some(u32::from_be_bytes(*b"geta")));
        assert_eq!(buf.word_at(9), None);
        assert_eq!(buf.refs(4..8, Run::PAGE)?.bvecs().len(), 2);
        assert_eq!(buf.refs(9..12, Run::PAGE)?.len(), 3);
        // References lie in one part, and slab memory needs a count of its users.
        assert!(buf.refs(2..6, Run::PAGE).is_err());
        assert!(uncounted.refs(0..4, Run::PAGE).is_err());
        assert!(!users.is_in_use());
        Ok(())
    }
}
