// SPDX-License-Identifier: GPL-2.0

//! A buffer made of single pages.

use super::{
    bindings,
    lease::{
        ExtentRoom,
        Lease, //
    },
    memory::GFP_TRY, //
};
use core::{
    mem,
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

/// Page pointers are kept in runs of this many, so that no allocation is large.
const RUN: usize = 256;

/// A growable sequence of pages.
///
/// A device may be writing to them, so their bytes are only ever copied, never borrowed.
///
/// # Invariants
///
/// The runs hold one reference on each of `count` low-memory pages. All but the last are full.
#[derive(Default)]
pub(crate) struct Pages {
    runs: KVec<KVec<*mut bindings::page>>,
    count: usize,
}

// SAFETY: Page references can be used and dropped on any thread.
unsafe impl Send for Pages {}

impl Pages {
    /// The size in bytes.
    pub(crate) fn capacity(&self) -> usize {
        self.count * PAGE_SIZE
    }

    /// Adds cleared pages until there is room for `len` bytes. After a failure, those it got remain.
    pub(crate) fn grow(&mut self, len: usize) -> Result {
        while self.capacity() < len {
            if self.runs.len() == self.count / RUN {
                self.runs
                    .push(KVec::with_capacity(RUN, GFP_TRY)?, GFP_TRY)?;
            }
            let flags = bindings::RPCRDMA_GFP_TRY | bindings::RPCRDMA_GFP_ZERO;
            // SAFETY: There are no requirements.
            let page = unsafe { bindings::rpcrdma_alloc_page(flags) };
            if page.is_null() {
                return Err(ENOMEM);
            }
            self.runs[self.count / RUN].push_within_capacity(page)?;
            self.count += 1;
        }
        Ok(())
    }

    fn page(&self, index: usize) -> *mut bindings::page {
        self.runs[index / RUN][index % RUN]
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
            let (index, offset) = ((at + done) / PAGE_SIZE, (at + done) % PAGE_SIZE);
            let size = (PAGE_SIZE - offset).min(len - done);
            // SAFETY: The page is live and in low memory.
            let start = unsafe { bindings::rpcrdma_page_address(self.page(index)) };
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

    pub(crate) fn lease(&self, range: Range<usize>) -> Result<Lease> {
        self.lease_in(range, &mut ExtentRoom::default())
    }

    pub(crate) fn lease_in(&self, range: Range<usize>, room: &mut ExtentRoom) -> Result<Lease> {
        if range.end > self.capacity() {
            return Err(EINVAL);
        }
        // SAFETY: We hold a reference on every page in the range.
        unsafe {
            Lease::new(range.start, range.len(), None, room, |index| {
                self.page(index)
            })
        }
    }

    /// Exchanges our first pages for those in `others`, as far as both reach.
    ///
    /// # Safety
    ///
    /// Each of `others` is a low-memory page whose reference, and contents, the caller gives up.
    pub(crate) unsafe fn exchange(&mut self, others: &mut [*mut bindings::page]) {
        for (ours, theirs) in self.runs.iter_mut().flatten().zip(others) {
            mem::swap(ours, theirs);
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        for page in self.runs.iter().flatten() {
            // SAFETY: We hold this reference.
            unsafe { bindings::rpcrdma_put_page(*page) };
        }
    }
}

#[kunit_tests(rpcrdma_pages)]
mod tests {
    use super::*;

    #[test]
    fn copies_across_pages_and_runs() -> Result {
        let mut pages = Pages::default();
        pages.grow(RUN * PAGE_SIZE + 1)?;
        assert_eq!(pages.capacity(), (RUN + 1) * PAGE_SIZE);
        let mut back = [0; 6];
        pages.write(RUN * PAGE_SIZE - 2, b"across")?;
        pages.read(RUN * PAGE_SIZE - 2, &mut back)?;
        assert_eq!(&back, b"across");
        assert!(pages.write(pages.capacity() - 1, b"ab").is_err());
        assert!(pages.read(usize::MAX, &mut back).is_err());
        Ok(())
    }

    #[test]
    fn a_lease_outlives_its_source() -> Result {
        let mut pages = Pages::default();
        pages.grow(3 * PAGE_SIZE)?;
        assert!(pages.lease(0..3 * PAGE_SIZE + 1).is_err());
        let lease = pages.lease(PAGE_SIZE - 1..2 * PAGE_SIZE + 2)?;
        drop(pages);
        let extents = lease.extents().iter();
        let extents = extents.map(|e| (e.bv_offset as usize, e.bv_len as usize));
        assert!(extents.eq([(PAGE_SIZE - 1, 1), (0, PAGE_SIZE), (0, 2)]));
        // SAFETY: The lease keeps the page live, which is what this checks.
        let count = unsafe { bindings::rpcrdma_page_count(lease.extents()[0].bv_page) };
        assert_eq!(count, 1);
        Ok(())
    }
}
