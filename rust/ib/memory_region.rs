// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_mr`: fast-registration memory regions, whose state is their type.
//!
//! ```text
//! Free --register--> Registered --Invalidated, from a Receive--------> Free
//!                        '--------Op::Invalidate, in the send queue--> Free
//! ```
//!
//! Each step consumes the region, so a key cannot be invalidated twice or after its reuse. Once its
//! registration is posted there is no other way back: a region in doubt can only be destroyed.
//!
//! # Examples
//!
//! ```ignore
//! let free = MemoryRegion::new(&pd, 257)?;
//! let (region, op) = free.register(Access::Write(reply.refs(data, run)?), xid)?;
//! chain.push(slot, op);
//! tell_the_peer(region.key(), region.address());
//!
//! // With the peer's answer:
//! match region.invalidated(proof) {
//!     Ok(free) => keep(free),
//!     Err(region) => queue.submit_one(Op::Invalidate(region))?,
//! }
//! ```

use super::{
    Op,
    ProtectionDomain, //
};
use crate::os::{
    bindings,
    compat::GFP_TRY,
    page_refs::{
        FromDevice,
        PageList,
        PageRefs,
        SpareBvecs,
        ToDevice, //
    }, //
};
use core::{
    cell::{
        Cell,
        UnsafeCell, //
    },
    marker::PhantomData,
    mem,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        Arc, //
    }, //
};

/// The peer can reach nothing through the region. Its last pages may still be mapped.
pub(crate) enum Free {}

/// The peer may be able to reach the region's pages.
pub(crate) enum Registered {}

/// Some pages, and what the peer may do with them.
pub(crate) enum Access {
    Read(PageRefs<ToDevice>),
    Write(PageRefs<FromDevice>),
}

impl Access {
    /// The pages, their DMA direction, and the region's access flags.
    fn into_parts(self) -> (PageList, c_int, c_int) {
        let (pages, direction, flags) = match self {
            Self::Read(refs) => (
                refs.into_list(),
                bindings::DMA_TO_DEVICE,
                bindings::IB_ACCESS_REMOTE_READ,
            ),
            Self::Write(refs) => (
                refs.into_list(),
                bindings::DMA_FROM_DEVICE,
                bindings::IB_ACCESS_REMOTE_WRITE | bindings::IB_ACCESS_LOCAL_WRITE,
            ),
        };
        (pages, direction as c_int, flags as c_int)
    }
}

/// A Receive completion's report that the peer invalidated a key.
///
/// A key comes round again after 256 registrations, so this applies only to those that had been
/// posted when it was polled. Nor can it have waited that long in the completion queue: a region
/// gets a new key only after a completion of the same queue has ended its last registration. But a
/// new region may get the key of one that was destroyed instead, so after that a report counts
/// only for registrations whose own completion was polled before it.
pub(crate) struct Invalidated {
    key: u32,
    pd: Arc<ProtectionDomain>,
    registrations: u64,
}

impl Invalidated {
    /// Only for a key that a Receive completion in `pd` has just reported.
    pub(super) fn new(key: u32, pd: &Arc<ProtectionDomain>) -> Self {
        let registrations = match pd.has_orphaned_key.load(Acquire) {
            true => &pd.completed_registrations,
            false => &pd.registrations,
        };
        Self {
            key,
            pd: pd.clone(),
            registrations: registrations.load(Relaxed),
        }
    }

    pub(crate) fn key(&self) -> u32 {
        self.key
    }
}

/// A scatterlist, which is allocated a page at a time.
struct Table(bindings::sg_table);

impl Table {
    fn new(entries: u32) -> Result<Self> {
        // SAFETY: All zeroes is an empty table.
        let mut table = Self(unsafe { mem::zeroed() });
        // SAFETY: The table is ours. After a failure it is empty again.
        to_result(unsafe {
            bindings::sg_alloc_table(&mut table.0, entries, bindings::RPCRDMA_GFP_TRY)
        })?;
        Ok(table)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: We own the table.
        unsafe { bindings::sg_free_table(&mut self.0) };
    }
}

/// An `ib_mr`, shared between its [`MemoryRegion`] and the work requests that name it.
///
/// # Invariants
///
/// The value owns `raw`, which is in `pd`, until `is_destroyed` is set. From then on it has no
/// `MemoryRegion` and no work request. Only the `MemoryRegion`, of which there is one at most,
/// touches `mapped`, `spare` and the entries of `table`. While `mapped` is set, the table's first
/// entries are its pages, and are DMA-mapped in its direction.
struct Mr {
    raw: *mut bindings::ib_mr,
    table: Table,
    mapped: UnsafeCell<Option<(PageList, c_int)>>,
    spare: UnsafeCell<SpareBvecs>,
    /// The current registration's number in `pd`, once it has been posted, and otherwise zero.
    posted_as: Atomic<u64>,
    /// Whether its work request was dropped instead, so that it never will be.
    is_withdrawn: AtomicFlag,
    /// Whether the key has been posted, so that the next registration needs another.
    is_key_used: AtomicFlag,
    is_destroyed: AtomicFlag,
    pd: Arc<ProtectionDomain>,
}

// SAFETY: A region and its mapping are not tied to a thread.
unsafe impl Send for Mr {}
// SAFETY: By the type invariant, what can change is atomic or has one user.
unsafe impl Sync for Mr {}

impl Mr {
    /// Gives up the pages, and says whether there were any.
    ///
    /// # Safety
    ///
    /// The caller is the `MemoryRegion` or the last owner, and the peer cannot reach the pages.
    unsafe fn unmap(&self) -> bool {
        // SAFETY: By the type invariant, the `MemoryRegion` or the last owner is the only user of
        // both.
        let (mapped, spare) = unsafe { (&mut *self.mapped.get(), &mut *self.spare.get()) };
        let Some((pages, direction)) = mapped.take() else {
            return false;
        };
        let device = self.pd.raw_device;
        let count = pages.bvecs().len() as c_int;
        // SAFETY: This many entries were given to `dma_map_sg`, whatever it merged them to.
        unsafe { bindings::rpcrdma_dma_unmap_sg(device, self.table.0.sgl, count, direction) };
        pages.release(spare);
        true
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if self.posted_as.load(Relaxed) != 0 {
            self.pd.has_orphaned_key.store(true, Release);
        }
        // SAFETY: We own the region unless it is destroyed, and no work request names it. Deregistering
        // it cuts off the peer before the pages go. A driver can fail that, so a registered region
        // is left to this only when the domain's one queue pair is gone.
        unsafe {
            if !self.is_destroyed.load(Relaxed) {
                bindings::ib_dereg_mr_user(self.raw, ptr::null_mut());
            }
            self.unmap();
        }
    }
}

/// A memory region in state `S`.
pub(crate) struct MemoryRegion<S>(Arc<Mr>, PhantomData<S>);

impl<S> MemoryRegion<S> {
    /// The key of the latest registration.
    pub(crate) fn key(&self) -> u32 {
        // SAFETY: The `Mr` owns the `ib_mr`, and only this `MemoryRegion` changes it.
        unsafe { (*self.0.raw).rkey }
    }
}

impl MemoryRegion<Free> {
    /// Makes a region for up to so many pages.
    pub(crate) fn new(pd: &Arc<ProtectionDomain>, pages: usize) -> Result<Self> {
        let spare = SpareBvecs::new(pages)?;
        let pages = pages.try_into()?;
        // Bounce buffers can leave gaps between pages that had none.
        let kind = match pd.device.limits.allows_gaps {
            true => bindings::IB_MR_TYPE_SG_GAPS,
            false => bindings::IB_MR_TYPE_MEM_REG,
        };
        // The driver's allocations do not give up, so ours go first and find out if memory is
        // short.
        let table = Table::new(pages)?;
        // SAFETY: `pd` owns its `ib_pd`.
        let raw = from_err_ptr(unsafe { bindings::ib_alloc_mr(pd.raw, kind, pages) });
        // INVARIANT: The `ib_mr` is new and in `pd`, nothing is mapped, and the result is its one
        // `MemoryRegion`.
        let mr = Mr {
            // Drivers have several words for a table that is full.
            raw: raw.map_err(|error| match error {
                EAGAIN | EBUSY | ENOSPC => ENOMEM,
                other => other,
            })?,
            table,
            mapped: UnsafeCell::new(None),
            spare: UnsafeCell::new(spare),
            posted_as: Atomic::new(0),
            is_withdrawn: AtomicFlag::new(false),
            is_key_used: AtomicFlag::new(true),
            is_destroyed: AtomicFlag::new(false),
            pd: pd.clone(),
        };
        Ok(Self(Arc::new(mr, GFP_TRY)?, PhantomData))
    }

    /// Gives up the pages of the last registration, and says whether it still had them. Only then
    /// are the peer's writes to them sure to be seen.
    pub(crate) fn unmap(&mut self) -> bool {
        // SAFETY: This is the `MemoryRegion`, and it is free.
        unsafe { self.0.unmap() }
    }

    /// An array for the pages of the next registration, which comes back when that ends.
    pub(crate) fn spare_bvecs(&mut self) -> &mut SpareBvecs {
        // SAFETY: By `Mr`'s invariant only this `MemoryRegion` uses the field, and it stays
        // borrowed.
        unsafe { &mut *self.0.spare.get() }
    }

    /// Points the region at some pages under a new key, as of when the returned operation is
    /// posted.
    ///
    /// `cookie` becomes the upper half of the address, so that a key that has come round again
    /// still does not fit a stale access. `EFAULT` means that no region can cover these pages.
    pub(crate) fn register(
        mut self,
        access: Access,
        cookie: u32,
    ) -> Result<(MemoryRegion<Registered>, Op)> {
        self.unmap();
        let (mr, (pages, direction, flags)) = (&self.0, access.into_parts());
        let (count, len) = (pages.bvecs().len(), pages.len());
        if count == 0 || count > mr.table.0.orig_nents as usize {
            return Err(EINVAL);
        }
        let (device, sg) = (mr.pd.raw_device, mr.table.0.sgl);
        pages.bvecs().iter().fold(sg, |entry, bvec| {
            // SAFETY: The table is this `MemoryRegion`'s to change, and has an entry for each page.
            unsafe { bindings::rpcrdma_sg_set_next(entry, bvec) }
        });
        // SAFETY: `pd` keeps the device alive, and the entries are set.
        let merged = unsafe { bindings::rpcrdma_dma_map_sg(device, sg, count as c_int, direction) };
        if merged <= 0 {
            return Err(ENOMEM);
        }
        // INVARIANT: The table's first entries are these pages, mapped in this direction.
        // SAFETY: By `Mr`'s invariant, only this `MemoryRegion` uses the field.
        unsafe { *mr.mapped.get() = Some((pages, direction)) };
        // SAFETY: The region is free, so the device is not using its page list, key or address.
        unsafe {
            let taken =
                bindings::ib_map_mr_sg(mr.raw, sg, merged, ptr::null_mut(), PAGE_SIZE as u32);
            if taken != merged || (*mr.raw).length != len as u64 {
                // An earlier registration's request may keep the `Mr`, but must not keep the pages.
                mr.unmap();
                // No gap can come before the first entry. hns takes none if it lacks memory.
                return to_result(taken).and(Err(if taken == 0 { ENOMEM } else { EFAULT }));
            }
            (*mr.raw).iova = u64::from(cookie) << 32 | u64::from((*mr.raw).iova as u32);
            if mr.is_key_used.load(Relaxed) {
                mr.is_key_used.store(false, Relaxed);
                bindings::rpcrdma_next_key(mr.raw);
            }
        }
        let op = Op::Register(Registration(mr.clone(), Cell::new(Some(flags))));
        Ok((MemoryRegion(self.0, PhantomData), op))
    }
}

impl MemoryRegion<Registered> {
    /// The address of the first byte, for the peer.
    pub(crate) fn address(&self) -> u64 {
        // SAFETY: The `Mr` owns the `ib_mr`, and only this `MemoryRegion` changes it.
        unsafe { (*self.0.raw).iova }
    }

    /// Whether an invalidation on a connection in `pd` can apply to this registration.
    pub(super) fn is_posted_in(&self, pd: &Arc<ProtectionDomain>) -> bool {
        Arc::ptr_eq(&self.0.pd, pd) && self.0.posted_as.load(Acquire) != 0
    }

    /// Ends the registration if it is the one that the peer invalidated, and the device's word
    /// for that can be relied on.
    pub(crate) fn invalidated(self, proof: Invalidated) -> Result<MemoryRegion<Free>, Self> {
        let is_ours = proof.key == self.key()
            && self.is_posted_in(&proof.pd)
            && self.0.posted_as.load(Relaxed) <= proof.registrations;
        if !is_ours || !self.0.pd.device.quirks.checks_invalidations {
            return Err(self);
        }
        // SAFETY: The device has reported the invalidation of this very registration. It would
        // have refused a key that is not registered yet.
        Ok(unsafe { self.release() })
    }

    /// Destroys the region, which cuts off the peer without a LOCAL_INV.
    ///
    /// The region comes back with `None` until its registration has completed, and with the driver's
    /// error if that failed. Then only destroying the queue pair can cut off the peer.
    pub(crate) fn deregister(self) -> Result<(), (Self, Option<Error>)> {
        let completed = self.0.pd.completed_registrations.load(Relaxed);
        if !(1..=completed).contains(&self.0.posted_as.load(Acquire)) {
            return Err((self, None));
        }
        // SAFETY: The `Mr` owns the `ib_mr`. Its last work request has completed, and those before.
        let status = unsafe { bindings::ib_dereg_mr_user(self.0.raw, ptr::null_mut()) };
        if let Err(error) = to_result(status) {
            return Err((self, Some(error)));
        }
        // INVARIANT: This was its `MemoryRegion`.
        self.0.is_destroyed.store(true, Relaxed);
        Ok(())
    }

    /// Takes back a registration whose operation was dropped without being posted.
    pub(crate) fn cancel(self) -> Result<MemoryRegion<Free>, Self> {
        if !self.0.is_withdrawn.xchg(false, Acquire) {
            return Err(self);
        }
        // SAFETY: The device has never heard of the registration, and never will.
        Ok(unsafe { self.release() })
    }

    /// # Safety
    ///
    /// This registration is not in effect, and cannot come into effect.
    pub(super) unsafe fn release(self) -> MemoryRegion<Free> {
        self.0.posted_as.store(0, Release);
        MemoryRegion(self.0, PhantomData)
    }
}

/// The work request that makes a registration take effect.
///
/// It has the access flags to grant until it is posted.
pub(crate) struct Registration(Arc<Mr>, Cell<Option<c_int>>);

impl Drop for Registration {
    fn drop(&mut self) {
        if self.1.get().is_some() {
            self.0.is_withdrawn.store(true, Release);
        }
    }
}

impl Registration {
    pub(super) fn is_in(&self, pd: &Arc<ProtectionDomain>) -> bool {
        Arc::ptr_eq(&self.0.pd, pd)
    }

    /// Fills in the request, which the caller is about to post.
    pub(super) fn post_as(&self, wr: &mut bindings::ib_reg_wr) {
        wr.wr.opcode = bindings::IB_WR_REG_MR;
        wr.mr = self.0.raw;
        // SAFETY: The `ib_mr` is valid, and its key stays until `posted_as` has been set.
        wr.key = unsafe { (*self.0.raw).rkey };
        wr.access = self.1.take().unwrap_or(0);
        self.0.is_key_used.store(true, Relaxed);
        self.0
            .posted_as
            .store(self.0.pd.count_registration(), Release);
    }
}
