// SPDX-License-Identifier: GPL-2.0

//! Fast-registration memory regions, whose state is their type.
//!
//! ```text
//! Region<Free> --register--> Region<Registered> --Invalidated, from a Receive--> Region<Free>
//!                                   '--Op::Invalidate, in the send queue--> Region<Free>
//! ```
//!
//! Each step consumes the region, so a key cannot be invalidated twice or after its reuse. Once its
//! registration is posted there is no other way back: a region in doubt can only be destroyed.

use super::{
    Domain,
    Op, //
};
use crate::os::{
    bindings,
    lease::{
        ExtentRoom,
        Lease, //
    },
    memory::GFP_TRY, //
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
            AtomicFlag,
            Release, //
        },
        Arc, //
    }, //
};

/// The peer can reach nothing through the region.
pub(crate) enum Free {}

/// The peer may be able to reach the region's lease.
pub(crate) enum Registered {}

/// What the peer may do.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Access {
    fn direction(self) -> c_int {
        match self {
            Self::Read => bindings::DMA_TO_DEVICE as c_int,
            Self::Write => bindings::DMA_FROM_DEVICE as c_int,
        }
    }
}

/// The word of a Receive completion that the peer invalidated a key.
pub(crate) struct Invalidated {
    pub(super) key: u32,
    pub(super) domain: *const Domain,
}

impl Invalidated {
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

/// An `ib_mr`, shared between its [`Region`] and the work requests that name it.
///
/// # Invariants
///
/// Only the `Region`, of which there is one at most, touches `mapped`, `room` and the entries of
/// `table`. While `mapped` is set, the table's first entries are its lease's extents, and are
/// DMA-mapped.
struct Mr {
    raw: *mut bindings::ib_mr,
    table: Table,
    mapped: UnsafeCell<Option<(Lease, Access)>>,
    room: UnsafeCell<ExtentRoom>,
    /// Whether the current registration has been posted. Until then it cannot be undone.
    posted: AtomicFlag,
    /// Whether its work request was dropped instead, so that it never will be.
    withdrawn: AtomicFlag,
    domain: Arc<Domain>,
}

// SAFETY: Nothing here is tied to a thread.
unsafe impl Send for Mr {}
// SAFETY: By the invariant, what can change is atomic or has one user.
unsafe impl Sync for Mr {}

impl Mr {
    /// Gives up the lease, if there is one.
    ///
    /// # Safety
    ///
    /// The caller is the `Region` or the last owner, and the peer cannot reach the lease.
    unsafe fn unmap(&self) {
        // SAFETY: The caller is the only user of the field.
        if let Some((lease, access)) = unsafe { (*self.mapped.get()).take() } {
            let (device, count) = (self.domain.device, lease.extents().len() as c_int);
            // SAFETY: This many entries were given to `dma_map_sg`, whatever it merged them to.
            unsafe {
                bindings::rpcrdma_dma_unmap_sg(device, self.table.0.sgl, count, access.direction())
            };
            // SAFETY: The caller is the only user of the field.
            lease.end(unsafe { &mut *self.room.get() });
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: We own the region, no work request names it, and deregistering it cuts off the
        // peer before the lease goes.
        unsafe {
            bindings::ib_dereg_mr_user(self.raw, ptr::null_mut());
            self.unmap();
        }
    }
}

/// A memory region in state `S`.
pub(crate) struct Region<S>(Arc<Mr>, PhantomData<S>);

impl<S> Region<S> {
    /// The key of the latest registration.
    pub(crate) fn key(&self) -> u32 {
        // SAFETY: The `ib_mr` is valid.
        unsafe { (*self.0.raw).rkey }
    }
}

impl Region<Free> {
    /// Makes a region for leases of up to `pages` extents.
    pub(crate) fn new(domain: &Arc<Domain>, pages: usize) -> Result<Self> {
        let (room, pages) = (ExtentRoom::new(pages)?, pages.try_into()?);
        // Bounce buffers can leave gaps between pages that had none.
        // SAFETY: The device is live, and its attributes are fixed at registration.
        let abilities = unsafe { (*domain.device).attrs.kernel_cap_flags };
        let kind = match abilities & u64::from(bindings::IBK_SG_GAPS_REG) {
            0 => bindings::IB_MR_TYPE_MEM_REG,
            _ => bindings::IB_MR_TYPE_SG_GAPS,
        };
        // The driver's allocations insist, so ours go first and find out if memory is short.
        let table = Table::new(pages)?;
        // SAFETY: The domain is valid.
        let raw = from_err_ptr(unsafe { bindings::ib_alloc_mr(domain.pd, kind, pages) });
        let mr = Mr {
            // Drivers have several words for a table that is full.
            raw: raw.map_err(|error| match error {
                EAGAIN | EBUSY | ENOSPC => ENOMEM,
                other => other,
            })?,
            table,
            mapped: UnsafeCell::new(None),
            room: UnsafeCell::new(room),
            posted: AtomicFlag::new(false),
            withdrawn: AtomicFlag::new(false),
            domain: domain.clone(),
        };
        Ok(Self(Arc::new(mr, GFP_TRY)?, PhantomData))
    }

    /// Room for the lease of the next registration, which comes back when that ends.
    pub(crate) fn room(&mut self) -> &mut ExtentRoom {
        // SAFETY: We are the `Region`, and stay borrowed.
        unsafe { &mut *self.0.room.get() }
    }

    /// Points the region at `lease` under a new key, as of when the returned operation is posted.
    ///
    /// `cookie` becomes the upper half of the address, so that a key that has come round again
    /// still does not fit a stale access. `EFAULT` means that no region can cover this lease.
    pub(crate) fn register(
        self,
        lease: Lease,
        access: Access,
        cookie: u32,
    ) -> Result<(Region<Registered>, Op)> {
        let mr = &self.0;
        let (count, len) = (lease.extents().len(), lease.len());
        if count == 0 || count > mr.table.0.orig_nents as usize {
            return Err(EINVAL);
        }
        lease
            .extents()
            .iter()
            .fold(mr.table.0.sgl, |entry, extent| {
                // SAFETY: The table is ours to change, and has an entry for each extent.
                unsafe { bindings::rpcrdma_sg_set_next(entry, extent) }
            });
        let (device, sg) = (mr.domain.device, mr.table.0.sgl);
        // SAFETY: The device is live, and the entries are set.
        let merged =
            unsafe { bindings::rpcrdma_dma_map_sg(device, sg, count as c_int, access.direction()) };
        if merged <= 0 {
            return Err(ENOMEM);
        }
        // SAFETY: We are the `Region`.
        unsafe { *mr.mapped.get() = Some((lease, access)) };
        // SAFETY: The region is free, so the device is not using its page list, key or address.
        unsafe {
            let taken =
                bindings::ib_map_mr_sg(mr.raw, sg, merged, ptr::null_mut(), PAGE_SIZE as u32);
            if taken != merged || (*mr.raw).length != len as u64 {
                // An earlier registration's request may keep the `Mr`, but must not keep the lease.
                mr.unmap();
                return to_result(taken).and(Err(EFAULT));
            }
            (*mr.raw).iova = u64::from(cookie) << 32 | u64::from((*mr.raw).iova as u32);
            bindings::rpcrdma_next_key(mr.raw);
        }
        let op = Op::Register(Registration(mr.clone(), Cell::new(Some(access))));
        Ok((Region(self.0, PhantomData), op))
    }
}

impl Region<Registered> {
    /// The address of the lease's first byte, for the peer.
    pub(crate) fn address(&self) -> u64 {
        // SAFETY: The `ib_mr` is valid.
        unsafe { (*self.0.raw).iova }
    }

    /// Whether an invalidation on a connection in `domain` can apply to this registration.
    pub(super) fn is_posted_in(&self, domain: *const Domain) -> bool {
        Arc::as_ptr(&self.0.domain) == domain && self.0.posted.load(Acquire)
    }

    /// Ends the registration if it is the one that the peer invalidated, and the device's word
    /// for that can be relied on.
    pub(crate) fn invalidated(self, proof: Invalidated) -> Result<Region<Free>, Self> {
        let is_ours = proof.key == self.key() && self.is_posted_in(proof.domain);
        if !is_ours || !self.0.domain.checks_invalidations {
            return Err(self);
        }
        // SAFETY: The device has said so. It would have refused a key that is not registered yet.
        Ok(unsafe { self.release() })
    }

    /// Takes back a registration whose operation was dropped without being posted.
    pub(crate) fn cancel(self) -> Result<Region<Free>, Self> {
        if !self.0.withdrawn.xchg(false, Acquire) {
            return Err(self);
        }
        // SAFETY: The device has never heard of the registration, and never will.
        Ok(unsafe { self.release() })
    }

    /// # Safety
    ///
    /// This registration is not in effect, and cannot come into effect.
    pub(super) unsafe fn release(self) -> Region<Free> {
        self.0.posted.store(false, Release);
        // SAFETY: We are the `Region`, and the caller vouches for the rest.
        unsafe { self.0.unmap() };
        Region(self.0, PhantomData)
    }
}

/// The work request that makes a registration take effect.
///
/// It has the access to grant until it is posted.
pub(crate) struct Registration(Arc<Mr>, Cell<Option<Access>>);

impl Drop for Registration {
    fn drop(&mut self) {
        if self.1.get().is_some() {
            self.0.withdrawn.store(true, Release);
        }
    }
}

impl Registration {
    pub(super) fn is_in(&self, domain: &Arc<Domain>) -> bool {
        Arc::ptr_eq(&self.0.domain, domain)
    }

    /// Fills in the request, which the caller is about to post.
    pub(super) fn post_as(&self, wr: &mut bindings::ib_reg_wr) {
        wr.wr.opcode = bindings::IB_WR_REG_MR;
        wr.mr = self.0.raw;
        // SAFETY: The `ib_mr` is valid, and its key stays until `posted` has been set.
        wr.key = unsafe { (*self.0.raw).rkey };
        wr.access = match self.1.take() {
            None => 0,
            Some(Access::Read) => bindings::IB_ACCESS_REMOTE_READ,
            Some(Access::Write) => {
                bindings::IB_ACCESS_REMOTE_WRITE | bindings::IB_ACCESS_LOCAL_WRITE
            }
        } as c_int;
        self.0.posted.store(true, Release);
    }
}
