// SPDX-License-Identifier: GPL-2.0

//! Memory that stays allocated for as long as a device may reach it.

use super::{
    bindings,
    memory::GFP_TRY, //
};
use core::{
    mem,
    ptr::NonNull, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        atomic_load,
        Acquire, //
    },
    types::Opaque, //
};

/// Lets the owner of some memory wait until every [`Loan`] of it is back.
pub(crate) struct Lender(Opaque<bindings::atomic_t>);

// SAFETY: The count is only ever changed atomically.
unsafe impl Send for Lender {}

impl Lender {
    pub(crate) fn new() -> Self {
        Self(Opaque::zeroed())
    }

    /// Counts one more loan.
    ///
    /// # Safety
    ///
    /// The lender is neither moved nor freed until [`Lender::wait`] has returned after this call.
    pub(crate) unsafe fn lend(&self) -> Loan {
        // SAFETY: The count is valid.
        unsafe { bindings::rpcrdma_atomic_add(1, self.0.get()) };
        Loan(NonNull::from(&self.0).cast())
    }

    pub(crate) fn is_lent(&self) -> bool {
        // SAFETY: The count is valid, and is only ever changed atomically.
        unsafe { atomic_load(&raw mut (*self.0.get()).counter, Acquire) != 0 }
    }

    /// Sleeps until no loan is out.
    pub(crate) fn wait(&self) {
        // SAFETY: The count is valid.
        unsafe { bindings::rpcrdma_wait_for_zero(self.0.get()) };
    }
}

/// One count of a [`Lender`].
pub(crate) struct Loan(NonNull<bindings::atomic_t>);

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: The lender lives until the count is zero. After the decrement, only its address
        // is used.
        unsafe { bindings::rpcrdma_dec_and_wake(self.0.as_ptr()) };
    }
}

/// The list behind a [`Lease`]. That of a small one takes no allocation.
enum Extents {
    Few([bindings::bio_vec; Lease::FEW], u8),
    Many(KVec<bindings::bio_vec>),
}

/// Room for the list of a large [`Lease`], kept from one to the next so that they need no memory.
#[derive(Default)]
pub(crate) struct ExtentRoom(KVec<bindings::bio_vec>);

impl ExtentRoom {
    pub(crate) fn new(pages: usize) -> Result<Self> {
        Ok(Self(KVec::with_capacity(pages, GFP_TRY)?))
    }
}

impl Extents {
    const NONE: Self = {
        // SAFETY: All zeroes is an empty extent.
        Self::Few(unsafe { mem::zeroed() }, 0)
    };

    fn with_capacity(count: usize, ExtentRoom(room): &mut ExtentRoom) -> Result<Self> {
        if count <= Lease::FEW {
            return Ok(Self::NONE);
        }
        room.reserve(count, GFP_TRY)?;
        Ok(Self::Many(mem::take(room)))
    }

    fn push_within_capacity(&mut self, extent: bindings::bio_vec) -> Result {
        match self {
            Self::Few(extents, count) => {
                *extents.get_mut(usize::from(*count)).ok_or(EINVAL)? = extent;
                *count += 1;
            }
            Self::Many(extents) => extents.push_within_capacity(extent)?,
        }
        Ok(())
    }
}

/// A run of bytes, as pieces of single pages, that cannot be freed while the lease exists.
///
/// Leaking a lease leaks the pages or blocks their lender. It never frees them early.
///
/// # Invariants
///
/// The lease holds a reference on each extent's page, unless that page is not reference counted
/// (it is slab memory), in which case `loan` keeps it allocated. `len` is the sum of the extents.
pub(crate) struct Lease {
    extents: Extents,
    len: usize,
    loan: Option<Loan>,
}

// SAFETY: Page references and loans can be dropped on any thread.
unsafe impl Send for Lease {}

impl Lease {
    /// A lease that touches no more pages than this is made without allocating.
    pub(crate) const FEW: usize = 2;

    /// Leases `len` bytes that begin `start` bytes into a sequence of pages.
    ///
    /// A large lease takes `room`, and allocates only if that is too small.
    ///
    /// # Safety
    ///
    /// `page(n)` returns a live page for each `n` that the range touches. If that page is not
    /// reference counted, the memory in the range stays allocated until `loan` is dropped.
    pub(crate) unsafe fn new(
        start: usize,
        len: usize,
        loan: Option<Loan>,
        room: &mut ExtentRoom,
        mut page: impl FnMut(usize) -> *mut bindings::page,
    ) -> Result<Self> {
        let count = (start % PAGE_SIZE + len).div_ceil(PAGE_SIZE);
        let mut lease = Self {
            extents: Extents::with_capacity(count, room)?,
            len,
            loan,
        };
        let (mut index, mut offset, mut rest) = (start / PAGE_SIZE, start % PAGE_SIZE, len);
        while rest > 0 {
            let (page, size) = (page(index), (PAGE_SIZE - offset).min(rest));
            // SAFETY: The page is live.
            if !unsafe { bindings::rpcrdma_get_counted_page(page) } && lease.loan.is_none() {
                return Err(EFAULT);
            }
            // There is room for every page, so this does not fail and leak the reference.
            lease.extents.push_within_capacity(bindings::bio_vec {
                bv_page: page,
                bv_len: size as u32,
                bv_offset: offset as u32,
            })?;
            (index, offset, rest) = (index + 1, 0, rest - size);
        }
        Ok(lease)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn extents(&self) -> &[bindings::bio_vec] {
        match &self.extents {
            Extents::Few(extents, count) => &extents[..usize::from(*count)],
            Extents::Many(extents) => extents,
        }
    }

    /// Ends the lease, and gives back the room that it took.
    pub(crate) fn end(mut self, room: &mut ExtentRoom) {
        if let Extents::Many(mut extents) = self.put_pages() {
            extents.clear();
            room.0 = extents;
        }
    }

    /// Leaves the lease without extents, and returns what they were.
    fn put_pages(&mut self) -> Extents {
        for extent in self.extents() {
            // SAFETY: The page is still live, since `loan` is dropped after this, so it is counted
            // now exactly if it was when we took our reference.
            unsafe {
                match self.loan {
                    Some(_) => bindings::rpcrdma_put_counted_page(extent.bv_page),
                    None => bindings::rpcrdma_put_page(extent.bv_page),
                }
            }
        }
        mem::replace(&mut self.extents, Extents::NONE)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.put_pages();
    }
}
