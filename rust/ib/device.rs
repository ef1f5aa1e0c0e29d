// SPDX-License-Identifier: GPL-2.0

//! Devices, their limits, and protection domains.

use super::CmId;
use crate::os::{
    bindings,
    Text, //
};
use core::{
    fmt,
    ptr, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::Arc, //
};

/// Tells devices apart while they exist. It gives no access to one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceKey(pub(super) usize);

/// A description of a device's port. It displays as the device's name.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub(crate) device: DeviceKey,
    pub(crate) number: u32,
    name: [u8; 64],
}

impl Port {
    /// # Safety
    ///
    /// `device` is live.
    pub(super) unsafe fn new(device: *mut bindings::ib_device, number: u32) -> Self {
        Self {
            device: DeviceKey(device.addr()),
            number,
            // SAFETY: The device is live. A rename can at worst garble the copy.
            name: unsafe { (&raw const (*device).name).read_volatile() },
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text(CStr::from_bytes_until_nul(&self.name).unwrap_or(c"?")).fmt(f)
    }
}

/// What a device can do.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The most pages in a fast-registration region, or zero if the device has none.
    pub(crate) region_pages: usize,
    pub(crate) queue_depth: usize,
    pub(crate) completions: usize,
    pub(crate) send_sges: usize,
    pub(crate) read_sges: usize,
    pub(crate) reads_issued: u8,
    pub(crate) reads_served: u8,
    /// Whether its DMA may go through bounce buffers, as in a guest with encrypted memory.
    pub(crate) bounces: bool,
    /// Whether it has a kind of region that can have gaps between its pages.
    pub(crate) allows_gaps: bool,
    /// Whether it refuses to invalidate a key that is not registered. siw does not, so there a peer
    /// that guesses a key can seem to have ended a registration that has yet to take effect.
    pub(crate) checks_invalidations: bool,
}

impl Limits {
    /// # Safety
    ///
    /// `device` is live.
    pub(super) unsafe fn new(device: *mut bindings::ib_device) -> Self {
        // SAFETY: The device is live, and its attributes are fixed at registration.
        let attrs = unsafe { &(*device).attrs };
        let has_frwr = attrs.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0;
        Self {
            region_pages: attrs.max_fast_reg_page_list_len as usize * usize::from(has_frwr),
            queue_depth: attrs.max_qp_wr as usize,
            completions: attrs.max_cqe as usize,
            send_sges: attrs.max_send_sge as usize,
            read_sges: attrs.max_sge_rd as usize,
            reads_issued: attrs.max_qp_init_rd_atom.try_into().unwrap_or(u8::MAX),
            reads_served: attrs.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
            // SAFETY: The device is live.
            bounces: unsafe { bindings::rpcrdma_dma_may_bounce(device) },
            allows_gaps: attrs.kernel_cap_flags & u64::from(bindings::IBK_SG_GAPS_REG) != 0,
            // SAFETY: The device is live, and its driver is fixed at registration.
            checks_invalidations: unsafe { (*device).ops.driver_id } != bindings::RDMA_DRIVER_SIW,
        }
    }
}

/// One connection's protection domain, and its hold on the device.
///
/// # Invariants
///
/// The value owns `pd`, which is on `device`, which is `id`'s.
pub(crate) struct Domain {
    pub(super) pd: *mut bindings::ib_pd,
    pub(super) device: *mut bindings::ib_device,
    pub(super) id: Arc<CmId>,
    pub(super) checks_invalidations: bool,
}

// SAFETY: The verbs that take a protection domain do their own locking.
unsafe impl Send for Domain {}
// SAFETY: As above.
unsafe impl Sync for Domain {}

impl Domain {
    pub(crate) fn new(id: Arc<CmId>) -> Result<Arc<Self>> {
        let (device, checks_invalidations) = (id.device()?, id.limits()?.checks_invalidations);
        // SAFETY: The id keeps its device alive.
        let pd = from_err_ptr(unsafe { bindings::rpcrdma_alloc_pd(device) })?;
        let domain = Self {
            pd,
            device,
            id,
            checks_invalidations,
        };
        Ok(Arc::new(domain, GFP_KERNEL)?)
    }

    pub(crate) fn id(&self) -> &CmId {
        &self.id
    }

    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: We own the domain.
        unsafe { (*self.pd).local_dma_lkey }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: We own the domain, and everything in it held a reference to us.
        unsafe { bindings::ib_dealloc_pd_user(self.pd, ptr::null_mut()) };
    }
}
