// SPDX-License-Identifier: GPL-2.0

//! A buffer made of pages from `alloc_pages`, which are contiguous as far as that comes free.
//!
//! # Examples
//!
//! ```ignore
//! let mut pages = Pages::default();
//! pages.grow(1 << 20, NumaNode::ANY)?;
//! pages.write(4094, b"across")?;
//! let refs: PageRefs<ToDevice> = pages.refs(0..1 << 20, Run::LONGEST)?;
//! ```

use super::{
    bindings,
    compat::GFP_TRY,
    memory::NumaNode,
    page_refs::{
        PageRefs,
        Run,
        SpareBvecs, //
    }, //
};
use core::{
    num::NonZeroUsize,
    ops::Range,
    ptr, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// The size of a page, as something to divide by.
pub(crate) const PAGE: NonZeroUsize = NonZeroUsize::new(PAGE_SIZE).unwrap();

/// A growable sequence of pages.
///
/// A device may be writing to them, so their bytes are only ever copied, never borrowed.
///
/// # Invariants
///
/// The value holds one reference on each page, which is in low memory and was cleared when it was
/// allocated.
// INVARIANT: The default has no pages.
#[derive(Default)]
pub(crate) struct Pages(KVVec<*mut bindings::page>);

// SAFETY: Page references can be used and dropped on any thread.
unsafe impl Send for Pages {}

impl Pages {
    /// The size in bytes.
    pub(crate) fn capacity(&self) -> usize {
        self.0.len() * PAGE_SIZE
    }

    /// Adds cleared pages until there is room for `len` bytes. After a failure, those it got
    /// remain.
    pub(crate) fn grow(&mut self, len: usize, node: NumaNode) -> Result {
        let wanted = len.div_ceil(PAGE_SIZE);
        self.0
            .reserve(wanted.saturating_sub(self.0.len()), GFP_TRY)?;
        let mut order = Run::LONGEST.0.ilog2();
        while let Some(missing @ 1..) = wanted.checked_sub(self.0.len()) {
            order = order.min(missing.ilog2());
            // Contiguous pages are not worth any reclaim or compaction.
            let effort = match order {
                0 => bindings::RPCRDMA_GFP_TRY,
                _ => bindings::RPCRDMA_GFP_IF_FREE,
            };
            let flags = effort | bindings::RPCRDMA_GFP_ZERO;
            // SAFETY: By its type invariant, the node is one that the allocator takes.
            let first = unsafe { bindings::rpcrdma_alloc_pages_node(flags, node.as_raw(), order) };
            if first.is_null() {
                order = order.checked_sub(1).ok_or(ENOMEM)?;
                continue;
            }
            for page in (0..1 << order).map(|index| first.wrapping_add(index)) {
                if page != first {
                    // SAFETY: The page is part of the compound one that we hold.
                    unsafe { bindings::rpcrdma_get_page(page) };
                }
                // INVARIANT: The page is new and cleared, and the flags do not allow high memory.
                // There is room for all that are missing.
                self.0.push_within_capacity(page)?;
            }
        }
        Ok(())
    }

    /// The pages, for an `xdr_buf` to point to. Its user may change their bytes but not the array.
    pub(crate) fn as_slice(&self) -> &[*mut bindings::page] {
        &self.0
    }

    /// Whether each page has no reference but ours. That is never so if some are contiguous.
    pub(crate) fn is_exclusive(&self) -> bool {
        // SAFETY: By the type invariant, each page is live.
        (self.0.iter()).all(|page| unsafe { bindings::rpcrdma_page_count(*page) } == 1)
    }

    /// Calls `visit` with the address, and the range within `len`, of each piece of a page.
    pub(crate) fn pieces(
        &self,
        at: usize,
        len: usize,
        mut visit: impl FnMut(*mut u8, Range<usize>) -> Result,
    ) -> Result {
        if at.checked_add(len).is_none_or(|end| end > self.capacity()) {
            return Err(EINVAL);
        }
        let mut done = 0;
        while done < len {
            let index = (at + done) / PAGE_SIZE;
            let offset = (at + done) % PAGE_SIZE;
            let size = (PAGE_SIZE - offset).min(len - done);
            // SAFETY: By the type invariant, the page is live and in low memory.
            let start = unsafe { bindings::rpcrdma_page_address(self.0[index]) };
            visit(start.cast::<u8>().wrapping_add(offset), done..done + size)?;
            done += size;
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, at: usize, bytes: &[u8]) -> Result {
        self.pieces(at, bytes.len(), |page, range| {
            let bytes = &bytes[range];
            // SAFETY: The piece lies within one of our pages, which no slice covers.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), page, bytes.len()) };
            Ok(())
        })
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result {
        self.pieces(at, bytes.len(), |page, range| {
            let bytes = &mut bytes[range];
            // SAFETY: The piece lies within one of our pages, which no slice covers.
            unsafe { ptr::copy_nonoverlapping(page, bytes.as_mut_ptr(), bytes.len()) };
            Ok(())
        })
    }

    pub(crate) fn word_at(&self, at: usize) -> Option<u32> {
        let mut word = [0; 4];
        self.read(at, &mut word).ok()?;
        Some(u32::from_be_bytes(word))
    }

    pub(crate) fn clear(&mut self, range: Range<usize>) -> Result {
        self.pieces(range.start, range.len(), |page, range| {
            // SAFETY: The piece lies within one of our pages, which no slice covers.
            unsafe { page.write_bytes(0, range.len()) };
            Ok(())
        })
    }

    pub(crate) fn refs<D>(&self, range: Range<usize>, run: Run) -> Result<PageRefs<D>> {
        self.refs_in(range, run, &mut SpareBvecs::default())
    }

    /// Like [`Pages::refs`], with an array that may spare an allocation.
    pub(crate) fn refs_in<D>(
        &self,
        range: Range<usize>,
        run: Run,
        spare: &mut SpareBvecs,
    ) -> Result<PageRefs<D>> {
        if range.end > self.capacity() {
            return Err(EINVAL);
        }
        let page = |index| self.0[index];
        // SAFETY: By the type invariant, every page in the range is live, counted and ours.
        unsafe { PageRefs::new(range.start, range.len(), run, None, spare, page) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        for page in self.as_slice() {
            // SAFETY: By the type invariant, we hold this reference.
            unsafe { bindings::rpcrdma_put_page(*page) };
        }
    }
}

#[kunit_tests(rpcrdma_pages)]
mod tests {
    use super::*;
    use crate::os::page_refs::ToDevice;

    #[test]
    fn copies_across_pages() -> Result {
        let mut pages = Pages::default();
        pages.grow(PAGE_SIZE + 1, NumaNode::ANY)?;
        assert_eq!(pages.capacity(), 2 * PAGE_SIZE);
        assert_eq!(pages.word_at(PAGE_SIZE), Some(0));
        let mut back = [0; 6];
        pages.write(PAGE_SIZE - 2, b"across")?;
        pages.read(PAGE_SIZE - 2, &mut back)?;
        assert_eq!(&back, b"across");
        assert!(pages.write(pages.capacity() - 1, b"ab").is_err());
        assert!(pages.read(usize::MAX, &mut back).is_err());
        Ok(())
    }

    #[test]
    fn references_outlive_their_source() -> Result {
        let mut pages = Pages::default();
        pages.grow(3 * PAGE_SIZE, NumaNode::ANY)?;
        assert!(pages
            .refs::<ToDevice>(0..3 * PAGE_SIZE + 1, Run::PAGE)
            .is_err());
        let refs = pages.refs::<ToDevice>(PAGE_SIZE - 1..2 * PAGE_SIZE + 2, Run::PAGE)?;
        drop(pages);
        let bvecs = refs.bvecs().iter();
        let bvecs = bvecs.map(|e| (e.bv_offset as usize, e.bv_len as usize));
        assert!(bvecs.eq([(PAGE_SIZE - 1, 1), (0, PAGE_SIZE), (0, 2)]));
        // SAFETY: The reference keeps the page live, which is what this checks.
        let count = unsafe { bindings::rpcrdma_page_count(refs.bvecs()[2].bv_page) };
        assert_eq!(count, 1);
        Ok(())
    }

    #[test]
    fn a_run_ends_with_its_folio_or_its_limit() -> Result {
        let mut pages = Pages::default();
        pages.grow(4 * PAGE_SIZE, NumaNode::ANY)?;
        pages.grow(8 * PAGE_SIZE, NumaNode::ANY)?;
        let refs = pages.refs::<ToDevice>(1..7 * PAGE_SIZE + 1, Run(3))?;
        let lengths = refs.bvecs().iter().map(|entry| entry.bv_len as usize);
        assert!(lengths.eq([3 * PAGE_SIZE - 1, PAGE_SIZE, 3 * PAGE_SIZE, 1]));
        Ok(())
    }
}
