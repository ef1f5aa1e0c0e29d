// SPDX-License-Identifier: GPL-2.0

//! One operation of a send queue, and the work requests that it turns into.

use super::{
    buffer::Pool,
    region::Registration,
    Buffer,
    Domain,
    Region,
    Registered,
    Splice, //
};
use crate::os::{
    bindings,
    lease::Lease, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// A place in the peer's memory.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) key: u32,
    pub(crate) address: u64,
}

/// Something for a send queue to do. It owns the memory that the device will use.
pub(crate) enum Op {
    /// Sends the buffer, and perhaps invalidates one of the peer's keys.
    Send(Buffer, Option<u32>),
    /// The same, with some bytes read in place. See [`super::SendQueue::splice_pages`].
    SendSpliced(Buffer, Option<u32>, Splice),
    Register(Registration),
    Invalidate(Region<Registered>),
    /// Fills the lease from the peer's memory.
    Read(Lease, Remote),
    /// Copies the lease to the peer's memory.
    Write(Lease, Remote),
    /// A Write of no bytes, which needs no key and no credit, and fails if the peer is gone.
    Probe,
}

impl Op {
    /// Whether someone waits for the completion, or for the memory that it frees.
    pub(super) fn is_awaited(&self) -> bool {
        !matches!(
            self,
            Self::Send(..) | Self::SendSpliced(..) | Self::Register(_)
        )
    }

    pub(super) fn transfer(&self) -> Option<(&Lease, Remote, bindings::dma_data_direction)> {
        match self {
            Self::Read(lease, remote) => Some((lease, *remote, bindings::DMA_FROM_DEVICE)),
            Self::Write(lease, remote) => Some((lease, *remote, bindings::DMA_TO_DEVICE)),
            _ => None,
        }
    }
}

/// The queue pair that operations are prepared for.
///
/// # Invariants
///
/// `qp` is valid whenever a method of [`Work`] is called with the target. For [`Work::finish`] it
/// may be a stand-in for a queue pair that has been destroyed.
pub(super) struct Target {
    pub(super) qp: *mut bindings::ib_qp,
    pub(super) buffers: Pool,
    pub(super) domain: Arc<Domain>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct SendRequest {
    wr: bindings::ib_send_wr,
    sges: [bindings::ib_sge; Splice::SGES],
}

impl SendRequest {
    fn push(&mut self, sge: bindings::ib_sge) {
        if sge.length > 0 {
            self.sges[self.wr.num_sge as usize] = sge;
            self.wr.num_sge += 1;
        }
    }
}

/// Every member but `context` begins with an `ib_send_wr`.
#[repr(C)]
union Requests {
    send: SendRequest,
    register: bindings::ib_reg_wr,
    rdma: bindings::ib_rdma_wr,
    context: bindings::rdma_rw_ctx,
}

/// An operation's C side. It must not move between [`Work::prepare`] and [`Work::finish`].
///
/// # Invariants
///
/// If `mapped` is set, `requests.context` is initialized for the lease of the operation.
pub(super) struct Work {
    cqe: Opaque<bindings::ib_cqe>,
    requests: Opaque<Requests>,
    mapped: bool,
    /// The send queue slots that the operation takes, or zero before it is prepared.
    pub(super) cost: usize,
}

// SAFETY: Nothing here is tied to a thread.
unsafe impl Send for Work {}

impl Work {
    pub(super) fn new() -> Self {
        Self {
            cqe: Opaque::zeroed(),
            requests: Opaque::uninit(),
            mapped: false,
            cost: 0,
        }
    }

    pub(super) fn cqe(&self) -> *mut bindings::ib_cqe {
        self.cqe.get()
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.mapped
    }

    /// Does all that can fail, and sets the cost. `EAGAIN` means that the region pool is empty, and
    /// `ENOMEM` that memory or DMA mappings are short.
    ///
    /// # Safety
    ///
    /// Until [`Work::finish`], `self` stays in place and is used with this `op` and `target` alone.
    pub(super) unsafe fn prepare(&mut self, op: &Op, target: &Target) -> Result {
        if self.cost > 0 {
            return Ok(());
        }
        if let Some((lease, remote, direction)) = op.transfer() {
            let extents = lease.extents();
            let all = bindings::bvec_iter {
                bi_size: lease.len().try_into()?,
                // SAFETY: All zeroes is the start of the extents.
                ..unsafe { mem::zeroed() }
            };
            // SAFETY: The queue pair is valid, the lease keeps the pages, and the context is ours.
            let count = unsafe {
                self.requests.get().write_bytes(0, 1);
                bindings::rdma_rw_ctx_init_bvec(
                    self.requests.get().cast(),
                    target.qp,
                    target.domain.id.port_number(),
                    extents.as_ptr(),
                    extents.len() as u32,
                    all,
                    remote.address,
                    remote.key,
                    direction,
                )
            };
            // The DMA API reports full bounce buffers as `EIO`. The device has seen nothing yet.
            to_result(count).map_err(|error| if error == EIO { ENOMEM } else { error })?;
            (self.mapped, self.cost) = (true, count as usize);
            return Ok(());
        }

        // SAFETY: No request is in use, and all zeroes is valid for every member.
        let requests = unsafe {
            self.requests.get().write_bytes(0, 1);
            &mut *self.requests.get()
        };
        // SAFETY: As above.
        let send = unsafe { &mut requests.send };
        match op {
            Op::Send(buffer, invalidate) | Op::SendSpliced(buffer, invalidate, _) => {
                let mut rest = target.buffers.expose_buffer(buffer)?;
                if let Op::SendSpliced(.., splice) = op {
                    let length = splice.at;
                    if length > rest.length || !Arc::ptr_eq(&splice.domain, &target.domain) {
                        return Err(EINVAL);
                    }
                    send.push(bindings::ib_sge { length, ..rest });
                    splice.sges().for_each(|sge| send.push(sge));
                    (rest.addr, rest.length) =
                        (rest.addr + u64::from(length), rest.length - length);
                }
                send.push(rest);
                send.wr.sg_list = send.sges.as_mut_ptr();
                send.wr.ex.invalidate_rkey = invalidate.unwrap_or(0);
                send.wr.opcode = match invalidate {
                    Some(_) => bindings::IB_WR_SEND_WITH_INV,
                    None => bindings::IB_WR_SEND,
                };
            }
            Op::Invalidate(region) if region.is_posted_in(Arc::as_ptr(&target.domain)) => {
                send.wr.opcode = bindings::IB_WR_LOCAL_INV;
                send.wr.ex.invalidate_rkey = region.key();
            }
            Op::Register(registration) if registration.is_in(&target.domain) => {}
            Op::Probe => send.wr.opcode = bindings::IB_WR_RDMA_WRITE,
            _ => return Err(EINVAL),
        }
        self.cost = 1;
        Ok(())
    }

    /// Returns the first and the last work request, linked and unsignalled.
    ///
    /// # Safety
    ///
    /// The work is prepared, and the caller posts it next.
    pub(super) unsafe fn link(
        &mut self,
        op: &Op,
        target: &Target,
        cqe: bindings::ib_cqe,
    ) -> (*mut bindings::ib_send_wr, *mut bindings::ib_send_wr) {
        let (requests, port) = (self.requests.get(), target.domain.id.port_number());
        // SAFETY: The requests are prepared, and the device knows neither them nor the `cqe` yet.
        unsafe {
            self.cqe().write(cqe);
            if let Op::Register(registration) = op {
                registration.post_as(&mut (*requests).register);
            }
            let first = match self.mapped {
                true => bindings::rdma_rw_ctx_wrs(
                    requests.cast(),
                    target.qp,
                    port,
                    self.cqe(),
                    ptr::null_mut(),
                ),
                false => requests.cast(),
            };
            // The core drops an error completion that has no `cqe`, so each request gets it.
            let mut wr = first;
            loop {
                (*wr).__bindgen_anon_1.wr_cqe = self.cqe();
                (*wr).send_flags &= !(bindings::IB_SEND_SIGNALED as c_int);
                if (*wr).next.is_null() {
                    return (first, wr);
                }
                wr = (*wr).next;
            }
        }
    }

    /// Undoes [`Work::prepare`].
    ///
    /// # Safety
    ///
    /// The work was never posted, has completed, or is on a queue pair that is stopped or gone.
    pub(super) unsafe fn finish(&mut self, op: &Op, target: &Target) {
        self.cost = 0;
        if let (true, Some((lease, _, direction))) = (mem::take(&mut self.mapped), op.transfer()) {
            let (extents, port) = (lease.extents(), target.domain.id.port_number());
            // SAFETY: The context was initialized with these arguments, and is no longer in use.
            unsafe {
                bindings::rdma_rw_ctx_destroy_bvec(
                    self.requests.get().cast(),
                    target.qp,
                    port,
                    extents.as_ptr(),
                    extents.len() as u32,
                    direction,
                );
            }
        }
    }
}
