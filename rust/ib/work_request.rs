// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_send_wr` and `rdma_rw_ctx`: one operation of a send queue, and the work requests that
//! it turns into.
//!
//! # Examples
//!
//! ```ignore
//! let remote = RemoteAddress { key: segment.handle, address: segment.offset };
//! chain.push(slot, Op::Read(sink.refs(0..len, run)?, remote));
//! ```

use super::{
    buffer::BufferPool,
    compat::{
        RwContext,
        Transfer, //
    },
    error::Opcode,
    memory_region::Registration,
    Buffer,
    MappedPages,
    MemoryRegion,
    ProtectionDomain,
    Registered, //
};
use crate::os::{
    bindings,
    page_refs::{
        FromDevice,
        PageRefs,
        ToDevice, //
    }, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    types::Opaque, //
};

/// The key that a probe names. A Write of no bytes needs none, but some iWARP adapters treat key 0
/// specially. This is the one that siw and cxgb4 give their own empty Writes.
const PROBE_KEY: u32 = 1;

/// A place in the peer's memory.
#[derive(Clone, Copy)]
pub(crate) struct RemoteAddress {
    pub(crate) key: u32,
    pub(crate) address: u64,
}

/// Something for a send queue to do. It owns the memory that the device will use.
pub(crate) enum Op {
    /// Sends the buffer, and perhaps invalidates one of the peer's keys.
    Send(Buffer, Option<u32>),
    /// The same, with some bytes read in place.
    SendWithPages(Buffer, Option<u32>, MappedPages),
    Register(Registration),
    Invalidate(MemoryRegion<Registered>),
    /// Fills the pages from the peer's memory.
    Read(PageRefs<FromDevice>, RemoteAddress),
    /// Copies the pages to the peer's memory.
    Write(PageRefs<ToDevice>, RemoteAddress),
    /// A Write of no bytes, which needs no region and no credit, and fails if the peer is gone.
    Probe,
}

impl Op {
    /// Whether someone waits for the completion, or for the memory that it frees.
    pub(super) fn is_awaited(&self) -> bool {
        !matches!(
            self,
            Self::Send(..) | Self::SendWithPages(..) | Self::Register(_)
        )
    }

    /// Whether it is a Send of a page or more.
    pub(super) fn is_long_send(&self) -> bool {
        match self {
            Self::Send(buffer, _) => buffer.as_ref().len() >= PAGE_SIZE,
            Self::SendWithPages(buffer, _, pages) => {
                buffer.as_ref().len() + pages.len() >= PAGE_SIZE
            }
            _ => false,
        }
    }

    pub(super) fn opcode(&self) -> Opcode {
        match self {
            Self::Send(..) | Self::SendWithPages(..) => Opcode::Send,
            Self::Register(_) => Opcode::RegMr,
            Self::Invalidate(_) => Opcode::LocalInv,
            Self::Read(..) => Opcode::Read,
            Self::Write(..) => Opcode::Write,
            Self::Probe => Opcode::Probe,
        }
    }

    /// The arguments for `rdma_rw`, if the operation is for that.
    fn rw(&self, target: &Target) -> Option<(Transfer<'_>, RemoteAddress)> {
        let (pages, remote, direction) = match self {
            Self::Read(pages, remote) => (&**pages, *remote, bindings::DMA_FROM_DEVICE),
            Self::Write(pages, remote) => (&**pages, *remote, bindings::DMA_TO_DEVICE),
            _ => return None,
        };
        let transfer = Transfer {
            qp: target.qp,
            port: target.pd.id.port_number(),
            pages,
            direction,
        };
        Some((transfer, remote))
    }
}

/// The queue pair that operations are prepared for.
///
/// # Invariants
///
/// `qp` is in `pd`, and is valid whenever the target is used. For [`WorkRequests::finish`] it may
/// be a stand-in for a queue pair that has been destroyed.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) qp: *mut bindings::ib_qp,
    pub(super) has_rw_regions: bool,
    pub(super) pd: Arc<ProtectionDomain>,
}

impl Target {
    /// Posts a list of requests. If the device refuses the kind of one, its record says so.
    ///
    /// # Safety
    ///
    /// The list is valid, and the caller keeps what it points to until the device is done.
    pub(super) unsafe fn post(&self, list: *mut bindings::ib_send_wr) -> Result {
        let mut bad = ptr::null();
        // SAFETY: By the type invariant the queue pair is valid, and the caller vouches for the rest.
        let posted = to_result(unsafe { bindings::rpcrdma_post_send(self.qp, list, &mut bad) });
        if matches!(posted, Err(EINVAL | EOPNOTSUPP)) {
            // SAFETY: A driver leaves `bad` alone, or points it at one of the list's requests.
            self.note_refusal(unsafe { bad.as_ref() });
        }
        posted
    }

    #[cold]
    fn note_refusal(&self, request: Option<&bindings::ib_send_wr>) {
        let opcode = match request.map(|wr| (wr.opcode, wr.num_sge)) {
            Some((bindings::IB_WR_LOCAL_INV, _)) => Opcode::LocalInv,
            Some((bindings::IB_WR_RDMA_WRITE, 0)) => Opcode::Probe,
            _ => return,
        };
        // Drivers give the same error for a queue pair that cannot send at all.
        if self.is_ready_to_send() {
            self.pd.device.note_support(opcode, false);
        }
    }

    fn is_ready_to_send(&self) -> bool {
        // SAFETY: Both are plain data and optional pointers, for which zero is valid.
        let (mut now, mut initial): (bindings::ib_qp_attr, bindings::ib_qp_init_attr) =
            unsafe { mem::zeroed() };
        let mask = bindings::IB_QP_STATE as c_int;
        // SAFETY: By the type invariant, the queue pair is valid.
        let status = unsafe { bindings::ib_query_qp(self.qp, &mut now, mask, &mut initial) };
        status == 0 && now.qp_state == bindings::IB_QPS_RTS
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct SendRequest {
    wr: bindings::ib_send_wr,
    sges: [bindings::ib_sge; MappedPages::SGES],
}

impl SendRequest {
    fn push(&mut self, sge: bindings::ib_sge) {
        if sge.length > 0 {
            self.sges[self.wr.num_sge as usize] = sge;
            self.wr.num_sge += 1;
        }
    }

    /// Gathers a buffer, with `pages` in the middle of it if there are any.
    fn fill(
        &mut self,
        target: &Target,
        mut rest: bindings::ib_sge,
        pages: Option<&MappedPages>,
        invalidate: Option<u32>,
    ) -> Result {
        if let Some(pages) = pages {
            let length = pages.at;
            if length > rest.length || !Arc::ptr_eq(&pages.pd, &target.pd) {
                return Err(EINVAL);
            }
            self.push(bindings::ib_sge { length, ..rest });
            pages.sges().for_each(|sge| self.push(sge));
            rest.addr += u64::from(length);
            rest.length -= length;
        }
        self.push(rest);
        self.wr.sg_list = self.sges.as_mut_ptr();
        self.wr.ex.invalidate_rkey = invalidate.unwrap_or(0);
        self.wr.opcode = match invalidate {
            Some(_) => bindings::IB_WR_SEND_WITH_INV,
            None => bindings::IB_WR_SEND,
        };
        Ok(())
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ProbeRequest {
    rdma: bindings::ib_rdma_wr,
    /// `c4iw_post_send` reads a Write's first entry even if it has none.
    empty: bindings::ib_sge,
}

impl ProbeRequest {
    fn fill(&mut self) {
        self.rdma.wr.opcode = bindings::IB_WR_RDMA_WRITE;
        self.rdma.wr.sg_list = &raw mut self.empty;
        self.rdma.rkey = PROBE_KEY;
    }
}

/// Every member but `context` begins with an `ib_send_wr`.
#[repr(C)]
union Raw {
    send: SendRequest,
    register: bindings::ib_reg_wr,
    probe: ProbeRequest,
    context: RwContext,
}

const _: () = assert!(
    size_of::<SendRequest>() >= size_of::<bindings::ib_reg_wr>()
        && size_of::<SendRequest>() >= size_of::<ProbeRequest>()
);

/// An operation's C side. It must not move between [`Self::prepare`] and [`Self::finish`].
///
/// # Invariants
///
/// If `is_mapped`, `raw.context` is initialized for the pages of the operation. Otherwise, if
/// `cost` is not zero, `raw` is one initialized work request.
pub(super) struct WorkRequests {
    raw: Opaque<Raw>,
    is_mapped: bool,
    /// The send queue slots that the operation takes, or zero before it is prepared.
    cost: usize,
    /// The requests that follow, if they could not be linked to these.
    next_list: *mut bindings::ib_send_wr,
}

// SAFETY: Work requests and `rdma_rw` contexts are not tied to a thread.
unsafe impl Send for WorkRequests {}

impl WorkRequests {
    pub(super) fn new() -> Self {
        // INVARIANT: It is neither mapped nor prepared.
        Self {
            raw: Opaque::uninit(),
            is_mapped: false,
            cost: 0,
            next_list: ptr::null_mut(),
        }
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.is_mapped
    }

    /// What must be posted by a call of its own after these, or null. See [`Self::link`].
    pub(super) fn next_list(&self) -> *mut bindings::ib_send_wr {
        self.next_list
    }

    /// Does all that can fail, unless that is done already, and returns the number of requests.
    ///
    /// `EAGAIN` means that `rdma_rw`'s pool of regions is empty, and `ENOMEM` that memory or DMA
    /// mappings are short.
    ///
    /// # Safety
    ///
    /// Until [`Self::finish`], `self` stays in place and is used with this `op` and `target` alone.
    pub(super) unsafe fn prepare(
        &mut self,
        op: &Op,
        target: &Target,
        buffers: &BufferPool,
    ) -> Result<usize> {
        if self.cost > 0 {
            return Ok(self.cost);
        }
        // SAFETY: Nothing is prepared, so no request is in use. All zeroes is valid for this one,
        // and for the smaller ones that it covers.
        let send = unsafe {
            (&raw mut (*self.raw.get()).send).write_bytes(0, 1);
            &mut (*self.raw.get()).send
        };
        match op {
            Op::Send(buffer, key) => send.fill(target, buffers.send_sge(buffer)?, None, *key)?,
            Op::SendWithPages(buffer, key, pages) => {
                send.fill(target, buffers.send_sge(buffer)?, Some(pages), *key)?
            }
            Op::Invalidate(region) if region.is_posted_in(&target.pd) => {
                send.wr.opcode = bindings::IB_WR_LOCAL_INV;
                send.wr.ex.invalidate_rkey = region.key();
            }
            // `commit` fills this one in.
            Op::Register(registration) if registration.is_in(&target.pd) => {}
            // SAFETY: The member has just been zeroed, and `send` is not used again.
            Op::Probe => unsafe { &mut (*self.raw.get()).probe }.fill(),
            Op::Invalidate(_) | Op::Register(_) => return Err(EINVAL),
            // SAFETY: Nothing is prepared, and the other requirements are this function's own.
            Op::Read(..) | Op::Write(..) => return unsafe { self.map(op, target) },
        }
        // INVARIANT: `raw` is one initialized request.
        self.cost = 1;
        Ok(1)
    }

    /// [`Self::prepare`], for a Read or Write.
    ///
    /// # Safety
    ///
    /// Nothing is prepared. Until [`Self::finish`], `self` stays in place and is used with this
    /// `op` and `target` alone.
    pub(super) unsafe fn map(&mut self, op: &Op, target: &Target) -> Result<usize> {
        let (transfer, RemoteAddress { key, address }) = op.rw(target).ok_or(EINVAL)?;
        // SAFETY: By `Target`'s invariant the queue pair is valid. The operation keeps the pages,
        // whose type allows this direction. The context is ours and not in use, and all zeroes is
        // valid for it.
        let count = unsafe {
            self.raw.get().write_bytes(0, 1);
            (*self.raw.get()).context.init(&transfer, address, key)
        };
        let wants_regions = &target.pd.device.rw_wants_regions;
        if count == EAGAIN.to_errno() && !target.has_rw_regions {
            // The next queue pair gets some.
            wants_regions.store(true, Relaxed);
        }
        // The DMA API reports full bounce buffers as `EIO`. The device has seen nothing yet.
        to_result(count).map_err(|error| if error == EIO { ENOMEM } else { error })?;
        // INVARIANT: The context has just been initialized for the operation's pages.
        (self.is_mapped, self.cost) = (true, count as usize);
        Ok(self.cost)
    }

    /// Notes that the operation is now sure to be posted, so that later ones can depend on it.
    ///
    /// # Safety
    ///
    /// The work is prepared with this `op`, and the caller posts it before anything prepared later.
    pub(super) unsafe fn commit(&mut self, op: &Op) {
        if let Op::Register(registration) = op {
            // SAFETY: By the type invariant `raw` is one request, which the device does not know
            // yet. It was zeroed, so it is a valid `ib_reg_wr`.
            registration.post_as(unsafe { &mut (*self.raw.get()).register });
        }
    }

    /// Puts these requests in front of `next`, and returns the first.
    ///
    /// `rdma_rw_ctx_wrs` either links a context to what follows or signals it, never both. So a
    /// signalled Read or Write ends its list, and `next` becomes [`Self::next_list`].
    ///
    /// # Safety
    ///
    /// The work is prepared with this `target` and committed, and the caller posts it next. `next`
    /// is null, or a list that stays valid until then.
    pub(super) unsafe fn link(
        &mut self,
        target: &Target,
        id: u64,
        is_signalled: bool,
        next: *mut bindings::ib_send_wr,
    ) -> *mut bindings::ib_send_wr {
        let (raw, null) = (self.raw.get(), ptr::null_mut());
        let (chained, apart) = if self.is_mapped && is_signalled {
            (null, next)
        } else {
            (next, null)
        };
        self.next_list = apart;
        if self.is_mapped {
            // The queue is not the core's, so `wr_cqe` is just the `wr_id`, and nobody follows it.
            let id = ptr::without_provenance_mut(id as usize);
            let port = target.pd.id.port_number();
            // SAFETY: By the type invariants the context is initialized, for this valid queue pair.
            return unsafe { bindings::rdma_rw_ctx_wrs(raw.cast(), target.qp, port, id, chained) };
        }
        // SAFETY: By the type invariant `raw` is one request, which the device does not know yet.
        let request = unsafe { &mut (*raw).send };

        request.wr.next = chained;
        request.wr.__bindgen_anon_1.wr_id = id;
        request.wr.send_flags = if is_signalled {
            bindings::IB_SEND_SIGNALED as c_int
        } else {
            0
        };
        raw.cast()
    }

    /// Undoes [`Self::prepare`], if that was done.
    ///
    /// # Safety
    ///
    /// `op` and `target` are those that it was prepared with. A Read or Write was never posted, has
    /// had its completion, or was on a queue pair that is gone.
    pub(super) unsafe fn finish(&mut self, op: &Op, target: &Target) {
        // INVARIANT: It is neither mapped nor prepared from here on.
        self.cost = 0;
        if mem::take(&mut self.is_mapped) {
            if let Some((transfer, _)) = op.rw(target) {
                // SAFETY: The context was made for this transfer, and is no longer in use.
                unsafe { (*self.raw.get()).context.destroy(&transfer) };
            }
        }
    }
}
