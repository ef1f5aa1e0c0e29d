// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_pd`. Each connection has its own.
//!
//! # Examples
//!
//! ```ignore
//! let pd = ProtectionDomain::new(id)?;
//! let region = MemoryRegion::new(&pd, 257)?;
//! ```

use super::{
    CmId,
    Device, //
};
use crate::os::{
    bindings,
    use_count::UseCount, //
};
use core::ptr;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// One connection's protection domain, and its hold on the device.
///
/// # Invariants
///
/// The value owns `raw`, which is on `raw_device`, which `id` is bound to and keeps alive.
pub(crate) struct ProtectionDomain {
    pub(super) raw: *mut bindings::ib_pd,
    pub(super) raw_device: *mut bindings::ib_device,
    pub(super) id: Arc<CmId>,
    pub(super) device: Arc<Device>,
    /// How many registrations have been posted in it. See [`super::Invalidated`].
    pub(super) registrations: Atomic<u64>,
    /// How many of those have completed. They do so in order.
    pub(super) completed_registrations: Atomic<u64>,
    /// Whether a region was destroyed while registered. See [`super::Invalidated`].
    pub(super) has_orphaned_key: AtomicFlag,
    /// Of its one queue pair. See [`super::Lease`].
    pub(super) leases: UseCount,
}

// SAFETY: A protection domain can be freed on any thread.
unsafe impl Send for ProtectionDomain {}
// SAFETY: The verbs that take a protection domain do their own locking, and the rest is atomic.
unsafe impl Sync for ProtectionDomain {}

impl ProtectionDomain {
    pub(crate) fn new(id: Arc<CmId>) -> Result<Arc<Self>> {
        let raw_device = id.raw_device()?;
        let device = id.device()?;
        // SAFETY: The id keeps its device alive.
        let raw = from_err_ptr(unsafe { bindings::rpcrdma_alloc_pd(raw_device) })?;
        // INVARIANT: The domain is new, and on the id's device.
        let pd = Self {
            raw,
            raw_device,
            id,
            device,
            registrations: Atomic::new(0),
            completed_registrations: Atomic::new(0),
            has_orphaned_key: AtomicFlag::new(false),
            leases: UseCount::new(),
        };
        Ok(Arc::new(pd, GFP_KERNEL)?)
    }

    pub(crate) fn id(&self) -> &CmId {
        &self.id
    }

    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: By the type invariant, we own the domain.
        unsafe { (*self.raw).local_dma_lkey }
    }

    /// Counts a registration that is being posted, and returns its number, from 1.
    pub(super) fn count_registration(&self) -> u64 {
        self.registrations.fetch_add(1, Relaxed) + 1
    }

    /// Only the one send queue of the domain calls this.
    pub(super) fn count_completed_registration(&self) {
        let count = &self.completed_registrations;
        count.store(count.load(Relaxed) + 1, Relaxed);
    }
}

impl Drop for ProtectionDomain {
    fn drop(&mut self) {
        // SAFETY: We own the domain, and everything in it held a reference to us.
        unsafe { bindings::ib_dealloc_pd_user(self.raw, ptr::null_mut()) };
    }
}
