// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_device`: what belongs to an adapter, and is shared by all its connections.
//!
//! The protection domain is not among that. Sharing one would let a peer use another's keys
//! (RFC 8166, 8.1.1).
//!
//! # Examples
//!
//! ```ignore
//! let device = id.device()?;
//! if device.limits.region_pages == 0 {
//!     log!(pr_warn, "{} lacks FRWR", id.port()?);
//! }
//! ```

use super::{
    compat::Quirks,
    support::Support,
    Opcode, //
};
use crate::os::{
    bindings,
    memory::NumaNode,
    page_refs::Run,
    Text, //
};
use core::fmt;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        Atomic,
        AtomicFlag,
        Relaxed, //
    }, //
};

/// Tells devices apart while they exist. It gives no access to one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeviceKey(usize);

impl DeviceKey {
    pub(super) fn of(device: *mut bindings::ib_device) -> Self {
        Self(device.addr())
    }
}

/// A description of a device's port. It displays as the device's name.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub(crate) device: DeviceKey,
    pub(crate) number: u32,
    pub(crate) is_iwarp: bool,
    name: [u8; 64],
}

impl Port {
    /// # Safety
    ///
    /// `device` is live, and `number` is one of its ports, or 0 for the whole of it.
    pub(super) unsafe fn new(device: *mut bindings::ib_device, number: u32) -> Self {
        Self {
            device: DeviceKey::of(device),
            number,
            // SAFETY: The device is live, and has that port.
            is_iwarp: number != 0 && unsafe { bindings::rpcrdma_is_iwarp(device, number) },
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

/// What a device can do, from its `ib_device_attr`.
#[derive(Clone, Copy)]
pub(crate) struct DeviceLimits {
    /// The most pages in a fast-registration region, or zero if the device has none.
    pub(crate) region_pages: usize,
    pub(super) queue_depth: usize,
    pub(super) cq_depth: usize,
    pub(super) send_sges: usize,
    pub(super) read_sges: usize,
    /// How many RDMA Reads a queue pair can issue at once, and how many it can serve.
    pub(crate) initiator_depth: u8,
    pub(crate) responder_resources: u8,
    /// Whether its DMA may go through bounce buffers, as in a guest with encrypted memory.
    pub(crate) bounces: bool,
    /// Whether a mapping takes work: that of bounce buffers, or of an IOMMU.
    pub(super) is_dma_indirect: bool,
    /// What one entry of a mapping may span.
    pub(crate) run: Run,
    /// Whether it has a kind of region that can have gaps between its pages.
    pub(crate) allows_gaps: bool,
}

/// An adapter. This is only a record of it, which may outlive it.
pub(crate) struct Device {
    pub(crate) limits: DeviceLimits,
    pub(crate) quirks: Quirks,
    pub(crate) local_inv: Support,
    pub(crate) probes: Support,
    /// Whether `rdma_rw` has asked for a region where none was expected.
    pub(super) rw_wants_regions: AtomicFlag,
    /// Where its connections' buffers and pages are allocated.
    pub(crate) node: NumaNode,

    vectors: u32,
    next_vector: Atomic<u32>,
    fatal_errors: Atomic<u32>,
}

impl Device {
    /// # Safety
    ///
    /// `raw` is live.
    pub(super) unsafe fn new(raw: *mut bindings::ib_device) -> Self {
        // SAFETY: The device is live, and these fields are fixed at registration.
        let (attrs, vectors) = unsafe { (&(*raw).attrs, (*raw).num_comp_vectors) };
        let has_frwr = attrs.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0;
        // SAFETY: The device is live.
        let (bounces, is_dma_indirect, segment) = unsafe {
            (
                bindings::rpcrdma_dma_may_bounce(raw),
                bindings::rpcrdma_dma_is_indirect(raw),
                bindings::rpcrdma_dma_max_seg_size(raw) as usize,
            )
        };
        let limits = DeviceLimits {
            region_pages: attrs.max_fast_reg_page_list_len as usize * usize::from(has_frwr),
            queue_depth: attrs.max_qp_wr as usize,
            cq_depth: attrs.max_cqe as usize,
            send_sges: attrs.max_send_sge as usize,
            read_sges: attrs.max_sge_rd as usize,
            initiator_depth: attrs.max_qp_init_rd_atom.try_into().unwrap_or(u8::MAX),
            responder_resources: attrs.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
            bounces,
            is_dma_indirect,
            // Contiguous bounce buffers would be the first to run out.
            run: match bounces {
                true => Run::PAGE,
                false => Run(Run::LONGEST.0.min(segment / PAGE_SIZE)),
            },
            allows_gaps: attrs.kernel_cap_flags & u64::from(bindings::IBK_SG_GAPS_REG) != 0,
        };
        // SAFETY: The device is live.
        let quirks = unsafe { Quirks::of(raw) };
        Self {
            limits,
            quirks,
            local_inv: Support::new(quirks.lacks_local_inv),
            probes: Support::new(false),
            rw_wants_regions: AtomicFlag::new(false),
            // SAFETY: The device is live, and `ibdev_to_node` gives its node or `NUMA_NO_NODE`.
            node: unsafe { NumaNode::from_raw(bindings::rpcrdma_device_node(raw)) },

            vectors: vectors.try_into().unwrap_or(0),
            next_vector: Atomic::new(0),
            fatal_errors: Atomic::new(0),
        }
    }

    /// The completion vector for a new queue. Taking turns spreads interrupts over the processors.
    ///
    /// The core does not say where a vector's interrupts go. Drivers that care give their first
    /// vectors to the processors of the device's own node, as `cpumask_local_spread` does.
    pub(super) fn next_vector(&self) -> u32 {
        let useful = self.vectors.min(self.node.nearby_cpus());
        self.next_vector
            .fetch_add(1, Relaxed)
            .checked_rem(useful)
            .unwrap_or(0)
    }

    /// Notes that it has carried out a work request, or has refused it as one that it does not know.
    pub(super) fn note_support(&self, opcode: Opcode, works: bool) {
        match opcode {
            Opcode::LocalInv => self.local_inv.note(works),
            Opcode::Probe => self.probes.note(works),
            _ => {}
        }
    }

    /// How often it has reported a fatal error.
    ///
    /// A device can recover in place, and no event says so. So this is a count and not a flag: a
    /// queue pair that is older than the latest error may never complete its work.
    pub(super) fn fatal_errors(&self) -> u32 {
        self.fatal_errors.load(Relaxed)
    }

    pub(super) fn count_fatal_error(&self) {
        self.fatal_errors.add(1, Relaxed);
    }
}
