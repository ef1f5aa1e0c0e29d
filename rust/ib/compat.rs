// SPDX-License-Identifier: GPL-2.0

//! What this layer must know of drivers, and of the RDMA core's private state, because there is no
//! interface for it, and what differs between kernels.
//!
//! Check each item when porting to another kernel.

use crate::os::{
    bindings,
    page_refs::PageList, //
};
use core::mem::MaybeUninit;
use kernel::prelude::*;

/// Where drivers differ in ways that no attribute of the device reports.
#[derive(Clone, Copy)]
pub(crate) struct Quirks {
    /// Whether it refuses to invalidate a key that is not registered. siw does not, so there a peer
    /// that guesses a key can seem to have ended a registration that has yet to take effect.
    pub(crate) checks_invalidations: bool,
    /// Whether it has no LOCAL_INV, although it claims fast registration. hns's `set_rc_opcode`
    /// refuses that with a kernel warning.
    pub(super) lacks_local_inv: bool,
    /// Whether a LOCAL_INV also stops a transfer that has begun. `hfi1_rc_rcv` checks the key at the
    /// first packet alone.
    pub(crate) fences_transfers: bool,
    /// Whether a connection must be aborted, with no `rdma_disconnect`. After one, `c4iw_destroy_qp`
    /// waits for up to a minute for the peer. An abort's flush is made in software, before the
    /// adapter has stopped, and so does not show that a transfer is over.
    pub(super) must_abort: bool,
    /// Whether a Send of a page or more is cheaper if it is signalled. Otherwise `siw_qp_prepare_tx`
    /// has it go to TCP piece by piece, which doubles its segments.
    pub(super) splits_unsignalled: bool,
    /// Whether a Read's success proves nothing by itself. After a response that is out of sequence,
    /// `rxe_completer` ends the oldest request as a success, and only then breaks the queue pair.
    pub(super) misreports_reads: bool,
    /// The status of a rejection, on iWARP, when nothing listens. The drivers disagree on which
    /// errno is TCP's reset and which the listener's refusal.
    no_listener: Error,
}

impl Quirks {
    fn of_driver(driver: bindings::rdma_driver_id) -> Self {
        Self {
            checks_invalidations: driver != bindings::RDMA_DRIVER_SIW,
            lacks_local_inv: driver == bindings::RDMA_DRIVER_HNS,
            fences_transfers: driver != bindings::RDMA_DRIVER_HFI1,
            must_abort: driver == bindings::RDMA_DRIVER_CXGB4,
            splits_unsignalled: driver == bindings::RDMA_DRIVER_SIW,
            misreports_reads: driver == bindings::RDMA_DRIVER_RXE,
            no_listener: match driver {
                bindings::RDMA_DRIVER_CXGB4 | bindings::RDMA_DRIVER_IRDMA => ECONNRESET,
                _ => ECONNREFUSED,
            },
        }
    }

    /// # Safety
    ///
    /// `device` is live.
    pub(super) unsafe fn of(device: *mut bindings::ib_device) -> Self {
        // SAFETY: The device is live, and its driver is fixed at registration.
        Self::of_driver(unsafe { (*device).ops.driver_id })
    }

    /// Whether a rejection's status means that nothing listens. InfiniBand and RoCE give a code.
    pub(super) fn means_no_listener(&self, status: c_int) -> bool {
        status == bindings::IB_CM_REJ_INVALID_SERVICE_ID as c_int
            || status == self.no_listener.to_errno()
    }
}

/// Whether [`RwContext::init`] is known to take regions on a port.
///
/// It does on iWARP, and with `ib_core.force_mr`. On a device that reports `max_sgl_rd`, the
/// scatterlist functions take them for long Reads, and the others do not. There `force_mr` cannot
/// be seen, and shows at the first transfer.
///
/// # Safety
///
/// `device` is live, and has the port.
pub(super) unsafe fn rw_takes_regions(device: *mut bindings::ib_device, port: u32) -> bool {
    // SAFETY: By the safety requirements.
    unsafe {
        let are_spared = cfg!(has_rw_bvec) && (*device).attrs.max_sgl_rd != 0;
        bindings::rpcrdma_is_iwarp(device, port)
            || !are_spared && bindings::rpcrdma_rw_may_take_regions(device, port)
    }
}

/// The arguments that `rdma_rw` takes both to make a context and to destroy it.
pub(super) struct Transfer<'a> {
    pub(super) qp: *mut bindings::ib_qp,
    pub(super) port: u32,
    pub(super) pages: &'a PageList,
    pub(super) direction: bindings::dma_data_direction,
}

/// An `rdma_rw_ctx`, and the scatterlist that older kernels want to be kept with it.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct RwContext {
    pub(super) raw: bindings::rdma_rw_ctx,
    #[cfg(not(has_rw_bvec))]
    table: bindings::sg_table,
}

impl RwContext {
    /// Maps a transfer's pages. Returns the number of its work requests, or an errno.
    ///
    /// # Safety
    ///
    /// The queue pair is valid, and the pages allow the direction. After a success, both the
    /// context and the pages stay in place until [`RwContext::destroy`].
    pub(super) unsafe fn init(&mut self, of: &Transfer<'_>, address: u64, key: u32) -> c_int {
        let bvecs = of.pages.bvecs();
        let count = bvecs.len() as u32;

        #[cfg(has_rw_bvec)]
        // SAFETY: By the safety requirements. An iterator of zeroes is at the start of the array.
        unsafe {
            let all = bindings::bvec_iter {
                bi_size: of.pages.len() as u32,
                ..core::mem::zeroed()
            };
            let (raw, bvecs) = (&mut self.raw, bvecs.as_ptr());
            bindings::rdma_rw_ctx_init_bvec(
                raw,
                of.qp,
                of.port,
                bvecs,
                count,
                all,
                address,
                key,
                of.direction,
            )
        }

        #[cfg(not(has_rw_bvec))]
        // SAFETY: By the safety requirements. The table has an entry for each of the pages.
        unsafe {
            let mut status =
                bindings::sg_alloc_table(&mut self.table, count, bindings::RPCRDMA_GFP_TRY);
            if status == 0 {
                let (raw, first) = (&mut self.raw, self.table.sgl);
                (bvecs.iter()).fold(first, |entry, bvec| {
                    bindings::rpcrdma_sg_set_next(entry, bvec)
                });
                status = bindings::rdma_rw_ctx_init(
                    raw,
                    of.qp,
                    of.port,
                    first,
                    count,
                    0,
                    address,
                    key,
                    of.direction,
                );
                if status < 0 {
                    bindings::sg_free_table(&mut self.table);
                }
            }
            status
        }
    }

    /// # Safety
    ///
    /// The context was made for this transfer, and is no longer in use. The queue pair is valid, or
    /// is the stand-in of [`destroy_qp_before_contexts`].
    pub(super) unsafe fn destroy(&mut self, of: &Transfer<'_>) {
        let (raw, bvecs) = (&mut self.raw, of.pages.bvecs());
        let count = bvecs.len() as u32;

        #[cfg(has_rw_bvec)]
        // SAFETY: By the safety requirements.
        unsafe {
            bindings::rdma_rw_ctx_destroy_bvec(
                raw,
                of.qp,
                of.port,
                bvecs.as_ptr(),
                count,
                of.direction,
            );
        }

        #[cfg(not(has_rw_bvec))]
        // SAFETY: By the safety requirements. The table is the one that `init` made and mapped.
        unsafe {
            bindings::rdma_rw_ctx_destroy(raw, of.qp, of.port, self.table.sgl, count, of.direction);
            bindings::sg_free_table(&mut self.table);
        }
    }
}

/// Destroys an id's queue pair, and only then calls `destroy_contexts` with a stand-in for it.
///
/// If the device may still be using `rdma_rw`'s mappings, they must outlast the queue pair. But
/// `rdma_rw_ctx_destroy` wants a queue pair, for its device and its pool of regions. The stand-in
/// has just the fields that it uses.
///
/// # Safety
///
/// The caller owns the queue pair of `id`, and keeps its protection domain alive. Nobody else uses
/// either. `destroy_contexts` passes its argument to [`RwContext::destroy`] alone.
pub(super) unsafe fn destroy_qp_before_contexts(
    id: *mut bindings::rdma_cm_id,
    destroy_contexts: impl FnOnce(*mut bindings::ib_qp),
) {
    let mut stand_in = MaybeUninit::<bindings::ib_qp>::uninit();
    let stand_in = stand_in.as_mut_ptr();
    // SAFETY: The queue pair is valid until the second call. The first initializes the stand-in,
    // which stays in place, and moves the count of regions in use to it.
    unsafe {
        bindings::rpcrdma_qp_stand_in(stand_in, (*id).qp);
        bindings::rdma_destroy_qp(id);
    }
    destroy_contexts(stand_in);
    // SAFETY: The stand-in is initialized, and has been given back every region that it counts.
    unsafe { bindings::ib_mr_pool_destroy(stand_in, &raw mut (*stand_in).rdma_mrs) };
}

/// Destroys an id while holding a reference to its device, if it has one.
///
/// `rdma_cm` lets a device's removal go on just before it releases the id's GID entry, which the
/// removal frees. The reference holds the removal back until that is done.
///
/// # Safety
///
/// The caller owns `id`, and gives it up. `device` is the id's.
pub(super) unsafe fn destroy_id(
    id: *mut bindings::rdma_cm_id,
    device: Option<*mut bindings::ib_device>,
) {
    // SAFETY: The id keeps its device alive.
    let held = device.filter(|device| unsafe { bindings::rpcrdma_device_try_get(*device) });
    // SAFETY: The id is the caller's. This waits for a running handler, and none runs afterwards.
    unsafe { bindings::rdma_destroy_id(id) };
    if let Some(device) = held {
        // SAFETY: `ib_device_try_get` gave us a reference, which keeps the device alive.
        unsafe { bindings::ib_device_put(device) };
    }
}

#[kunit_tests(rpcrdma_quirks)]
mod tests {
    use super::*;

    #[test]
    fn each_driver_has_its_own_errno_for_no_listener() {
        let statuses = [ECONNRESET.to_errno(), ECONNREFUSED.to_errno(), 8, 28];
        let read =
            |driver| statuses.map(|status| Quirks::of_driver(driver).means_no_listener(status));
        assert!(read(bindings::RDMA_DRIVER_IRDMA) == [true, false, true, false]);
        assert!(read(bindings::RDMA_DRIVER_CXGB4) == [true, false, true, false]);
        assert!(read(bindings::RDMA_DRIVER_SIW) == [false, true, true, false]);
    }
}
