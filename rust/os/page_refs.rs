// SPDX-License-Identifier: GPL-2.0

//! References to the pages behind a run of bytes, as an array of `bio_vec`.
//!
//! Whoever lets a device reach memory holds these, so the memory cannot be freed under the device.
//! The type says which way the bytes may go, so a device cannot be told to write to a message that
//! is to be sent, whose pages may be the page cache's.
//!
//! # Examples
//!
//! ```ignore
//! let refs: PageRefs<FromDevice> = pages.refs(0..len, Run::PAGE)?;
//! drop(pages); // The memory stays.
//! chain.push(slot, Op::Read(refs, remote));
//! ```

use super::{
    bindings,
    compat::GFP_TRY,
    use_count::UseGuard, //
};
use core::{
    marker::PhantomData,
    mem,
    ops::Deref, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// The device may only read the bytes.
pub(crate) enum ToDevice {}

/// The device may write the bytes.
pub(crate) enum FromDevice {}

/// The most pages that one entry may span, where they follow each other in a large folio. A device
/// maps and fetches such a run as cheaply as one page.
#[derive(Clone, Copy)]
pub(crate) struct Run(pub(crate) usize);

impl Run {
    pub(crate) const PAGE: Self = Self(1);
    /// It is the most that can go through one bounce buffer.
    pub(crate) const LONGEST: Self = Self((256 << 10) / PAGE_SIZE);
}

/// The array of a [`PageList`]. That of a short one takes no allocation.
enum Bvecs {
    Inline([bindings::bio_vec; PageList::INLINE], u8),
    Heap(KVec<bindings::bio_vec>),
}

/// The array for a long [`PageList`], kept from one to the next so that they need no allocation.
#[derive(Default)]
pub(crate) struct SpareBvecs(KVec<bindings::bio_vec>);

impl SpareBvecs {
    pub(crate) fn new(pages: usize) -> Result<Self> {
        Ok(Self(KVec::with_capacity(pages, GFP_TRY)?))
    }
}

impl Bvecs {
    const EMPTY: Self = {
        // SAFETY: A `bio_vec` is a raw pointer and two integers, for which zero is valid.
        Self::Inline(unsafe { mem::zeroed() }, 0)
    };

    fn with_capacity(count: usize, SpareBvecs(spare): &mut SpareBvecs) -> Result<Self> {
        if count <= PageList::INLINE {
            return Ok(Self::EMPTY);
        }
        spare.reserve(count, GFP_TRY)?;
        Ok(Self::Heap(mem::take(spare)))
    }

    fn push_within_capacity(&mut self, bvec: bindings::bio_vec) -> Result {
        match self {
            Self::Inline(bvecs, count) => {
                *bvecs.get_mut(usize::from(*count)).ok_or(EINVAL)? = bvec;
                *count += 1;
            }
            Self::Heap(bvecs) => bvecs.push_within_capacity(bvec)?,
        }
        Ok(())
    }
}

/// [`PageRefs`] without their direction, for a wrapper that remembers it in another way.
///
/// Leaking one leaks the pages or blocks their owner. It never frees them early.
///
/// # Invariants
///
/// The list holds a reference on each entry's page, unless that page is not reference counted (it
/// is slab memory), in which case `guard` keeps it allocated. An entry spans several pages only
/// within one folio, which its reference keeps as a whole. `len` is the sum of their lengths.
pub(crate) struct PageList {
    bvecs: Bvecs,
    len: usize,
    guard: Option<UseGuard>,
}

// SAFETY: Page references and a `UseGuard` can be dropped on any thread.
unsafe impl Send for PageList {}

impl PageList {
    /// A list of no more pages than this is made without allocating.
    pub(crate) const INLINE: usize = 2;

    /// The number of bytes.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn bvecs(&self) -> &[bindings::bio_vec] {
        match &self.bvecs {
            Bvecs::Inline(bvecs, count) => &bvecs[..usize::from(*count)],
            Bvecs::Heap(bvecs) => bvecs,
        }
    }

    /// Drops the references, and keeps the array for another list.
    pub(crate) fn release(mut self, spare: &mut SpareBvecs) {
        if let Bvecs::Heap(mut bvecs) = self.put_pages() {
            bvecs.clear();
            spare.0 = bvecs;
        }
    }

    /// Leaves the list without entries, and returns what they were.
    fn put_pages(&mut self) -> Bvecs {
        for bvec in self.bvecs() {
            // SAFETY: By the type invariant the page is live, since `guard` is dropped after this.
            // So it is reference counted now exactly if it was when we took our reference.
            unsafe {
                match self.guard {
                    Some(_) => bindings::rpcrdma_put_counted_page(bvec.bv_page),
                    None => bindings::rpcrdma_put_page(bvec.bv_page),
                }
            }
        }
        mem::replace(&mut self.bvecs, Bvecs::EMPTY)
    }
}

impl Drop for PageList {
    fn drop(&mut self) {
        self.put_pages();
    }
}

/// A run of bytes that cannot be freed while this exists. `D` is [`ToDevice`] or [`FromDevice`].
pub(crate) struct PageRefs<D>(PageList, PhantomData<D>);

impl<D> PageRefs<D> {
    /// Takes references for `len` bytes that begin `start` bytes into a sequence of pages.
    ///
    /// A long list takes the array out of `spare`, and allocates only if that is too small.
    ///
    /// # Safety
    ///
    /// `page(n)` returns a live page for each `n` that the range touches. If that page is not
    /// reference counted, the range stays allocated until `guard` is dropped. Unless `D` is
    /// [`ToDevice`], the range is the caller's to write to.
    pub(crate) unsafe fn new(
        start: usize,
        len: usize,
        Run(longest): Run,
        guard: Option<UseGuard>,
        spare: &mut SpareBvecs,
        mut page: impl FnMut(usize) -> *mut bindings::page,
    ) -> Result<Self> {
        let count = (start % PAGE_SIZE + len).div_ceil(PAGE_SIZE);
        let mut list = PageList {
            bvecs: Bvecs::with_capacity(count, spare)?,
            len,
            guard,
        };
        let mut index = start / PAGE_SIZE;
        let mut offset = start % PAGE_SIZE;
        let mut rest = len;
        let end = index + count;
        while rest > 0 {
            let first = page(index);
            // SAFETY: The range touches this page, so by the safety requirements it is live.
            let is_counted = unsafe { bindings::rpcrdma_get_counted_page(first) };
            if !is_counted && list.guard.is_none() {
                return Err(EFAULT);
            }
            let mut follows =
                |n: usize| index + n < end && page(index + n) == first.wrapping_add(n);
            let mut pages = 1;
            if is_counted && longest > 1 && follows(1) {
                // SAFETY: We hold a reference on the page, so its folio cannot be split or freed.
                let most = unsafe { bindings::rpcrdma_pages_to_folio_end(first) }.min(longest);
                while pages < most && follows(pages) {
                    pages += 1;
                }
            }
            let size = (pages * PAGE_SIZE - offset).min(rest);
            // INVARIANT: The page has a reference or the guard, and any that follow are of its
            // folio. The array has room for every page, so this does not fail and leak the
            // reference, and the sizes add up to `len`.
            list.bvecs.push_within_capacity(bindings::bio_vec {
                bv_page: first,
                bv_len: size as u32,
                bv_offset: offset as u32,
            })?;
            (index, offset, rest) = (index + pages, 0, rest - size);
        }
        Ok(Self(list, PhantomData))
    }

    pub(crate) fn into_list(self) -> PageList {
        self.0
    }
}

impl<D> Deref for PageRefs<D> {
    type Target = PageList;

    fn deref(&self) -> &PageList {
        &self.0
    }
}
