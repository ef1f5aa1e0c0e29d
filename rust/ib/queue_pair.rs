// SPDX-License-Identifier: GPL-2.0

//! Wraps `rdma_create_qp`: a reliable queue pair, with its one completion queue.
//!
//! # Examples
//!
//! ```ignore
//! let capacity = wanted.within(&device.limits).ok_or(EINVAL)?;
//! let mut qp = QueuePair::new(pd, &cache, &capacity, Probing::Untried, handler)?;
//! qp.post_receives(8)?;
//!
//! qp.poll();
//! while let Some(completion) = qp.next_completion() {}
//! drop(qp); // Stops the device, and only then frees what was posted.
//! ```

use super::{
    buffer::BufferPool,
    compat,
    completion::CompletionQueue,
    error::Opcode,
    receive::{
        ReceiveQueue,
        RECEIVE_ID, //
    },
    send::{
        OwnedSendQueue,
        WrLimits, //
    },
    work_request::Target,
    Device,
    DeviceLimits,
    Invalidated,
    ProtectionDomain,
    QueueHandler,
    Received,
    SendQueue,
    WcError,
    WcStatus,
    WrSlot, //
};
use crate::{
    os::{
        self,
        bindings,
        memory::Cache,
        page_refs::PageList, //
    },
    proto::{
        probing::Probing,
        Millis, //
    }, //
};
use core::mem;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// How long a stopped queue pair gets to flush its Reads and Writes.
const FLUSH_TIMEOUT: Millis = 500;

/// What has become of some work.
pub(crate) enum Completion {
    Received(Received),
    /// [`SendQueue::next_done`] may now have something.
    Sent,
    /// This frees nothing, and the queue pair is of no more use.
    Failed(WcError),
}

/// The sizes of a queue pair and of its buffers.
pub(crate) struct QpCapacity {
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) send_size: usize,
    pub(crate) receive_size: usize,
    /// The scatter entries of one work request: for a Read or Write, its pages.
    pub(crate) sges: usize,
    /// The size of `rdma_rw`'s pool of regions, on devices that need one.
    pub(crate) rw_regions: usize,
}

impl QpCapacity {
    /// Lowers the sizes to what a device allows. Returns `None` if that is too little to work with.
    pub(crate) fn within(mut self, limits: &DeviceLimits) -> Option<Self> {
        let deepest = limits.queue_depth;
        self.send_depth = self.send_depth.min(deepest).min(limits.cq_depth / 2);
        let rest = limits.cq_depth.saturating_sub(self.send_depth);
        self.receive_depth = self.receive_depth.min(deepest).min(rest);
        self.sges = self.sges.min(limits.send_sges);
        (self.send_depth >= 6 && self.receive_depth >= 2 && self.sges > 0).then_some(self)
    }

    /// Shares the receive queue between up to `credits` calls and up to `slack` other messages.
    pub(crate) fn share_receives(&self, credits: usize, slack: usize) -> (usize, usize) {
        let slack = slack.min(self.receive_depth / 2);
        (credits.min(self.receive_depth - slack), slack)
    }

    /// A Read or Write takes at most half the send queue, and `rdma_rw` allocates no more than
    /// 8 KiB for it.
    fn wr_limits(&self, device: &Device, rw_uses_regions: bool) -> WrLimits {
        let limits = &device.limits;
        // Without scatter entries for Reads, as on iWARP, they go through a region.
        let sges = match rw_uses_regions && limits.read_sges <= 1 {
            true => self.sges,
            false => self.sges.min(limits.read_sges),
        };
        let request = size_of::<bindings::ib_rdma_wr>() + sges * size_of::<bindings::ib_sge>();
        let requests = (8192 / request).min(self.send_depth / 2);
        let in_region = if rw_uses_regions {
            limits.region_pages
        } else {
            usize::MAX
        };
        WrLimits {
            rw_pages: (requests * sges).min(in_region).clamp(1, 256),
            rw_uses_regions,
            // Copying a page costs less than an IOMMU's work for it, and a bounce is a copy too.
            send_pages: match limits.is_dma_indirect {
                true => 0,
                false => self.sges.saturating_sub(2).min(PageList::INLINE),
            },
            run: limits.run,
            maps_ahead: !rw_uses_regions && !limits.bounces,
            // Two mappings must not overlap. rxe makes none, unless it is imitating an adapter.
            confirms_reads: device.quirks.misreports_reads && !limits.is_dma_indirect,
        }
    }
}

/// A reliable queue pair. Dropping it stops the device, and only then frees what was posted.
///
/// # Invariants
///
/// The value owns `raw`, which is the queue pair of `pd`'s id, completes to `cq`, and has the same
/// context.
pub(crate) struct QueuePair<T> {
    raw: *mut bindings::ib_qp,
    cq: CompletionQueue,
    send: OwnedSendQueue<T>,
    receive: ReceiveQueue,
    /// The device's count of them when the queue pair was made.
    fatal_errors: u32,
    pd: Arc<ProtectionDomain>,
}

// SAFETY: Queue pairs, completion queues and mappings are not tied to a thread.
unsafe impl<T: Send> Send for QueuePair<T> {}

impl<T> QueuePair<T> {
    pub(crate) fn new<H: QueueHandler>(
        pd: Arc<ProtectionDomain>,
        cache: &Arc<Cache>,
        capacity: &QpCapacity,
        probing: Probing,
        handler: Arc<H>,
    ) -> Result<Self> {
        let pool = |size, direction| BufferPool::new(pd.clone(), cache.clone(), size, direction);
        let buffers = pool(capacity.send_size, bindings::DMA_TO_DEVICE)?;
        let receive = pool(capacity.receive_size, bindings::DMA_FROM_DEVICE)?;
        let for_probe = WrSlot::new()?;
        let fatal_errors = pd.device.fatal_errors();
        let limits = capacity.wr_limits(&pd.device, pd.id.rw_uses_regions());
        // A flush completes every request, signalled or not.
        let entries = capacity.send_depth + capacity.receive_depth;
        let cq = CompletionQueue::new(pd.clone(), entries, handler)?;
        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(CompletionQueue::on_event::<H>),
            qp_context: cq.context(),
            send_cq: cq.raw,
            recv_cq: cq.raw,
            cap: bindings::ib_qp_cap {
                max_send_wr: capacity.send_depth.try_into()?,
                max_recv_wr: capacity.receive_depth.try_into()?,
                max_send_sge: capacity.sges.try_into()?,
                max_recv_sge: 1,
                max_inline_data: 0,
                max_rdma_ctxs: (capacity.rw_regions * usize::from(limits.rw_uses_regions))
                    .try_into()?,
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            // SAFETY: The other fields are integers and optional pointers, for which zero is valid.
            ..unsafe { mem::zeroed() }
        };
        pd.id.claim_queue_pair()?;
        // SAFETY: `pd` keeps the id, which has never had a queue pair. `cq` and its context, an
        // `H`, outlive this one.
        let raw = unsafe {
            to_result(bindings::rdma_create_qp(pd.id.raw, pd.raw, &mut attributes))?;
            (*pd.id.raw).qp
        };
        // INVARIANT: The queue pair is in `pd`, and only our `drop` destroys it.
        let target = Target {
            qp: raw,
            has_rw_regions: limits.rw_uses_regions,
            pd: pd.clone(),
        };
        // INVARIANT: The queue pair has just been made for the id, with `cq` and its context.
        Ok(Self {
            raw,
            cq,
            send: OwnedSendQueue::new(
                target,
                buffers,
                capacity.send_depth,
                limits,
                for_probe,
                probing,
            ),
            receive: ReceiveQueue::new(receive, capacity.receive_depth),
            fatal_errors,
            pd,
        })
    }

    pub(crate) fn pd(&self) -> &Arc<ProtectionDomain> {
        &self.pd
    }

    pub(crate) fn send(&mut self) -> &mut SendQueue<T> {
        &mut self.send
    }

    pub(crate) fn posted_receives(&self) -> usize {
        self.receive.posted()
    }

    /// Tries to have at least `wanted` Receives posted. Running out of memory is no error.
    pub(crate) fn post_receives(&mut self, wanted: usize) -> Result {
        // SAFETY: We own the queue pair, and destroy it before our fields are dropped.
        unsafe { self.receive.post(self.raw, wanted) }
    }

    /// Gives back the memory that a burst left in the pools, but for so many [`WrSlot`]s, and the
    /// buffers of so many Receives.
    pub(crate) fn trim(&mut self, slots: usize, receives: usize) {
        self.send().trim(slots);
        self.receive.trim(receives);
    }

    /// Fetches some completions for [`QueuePair::next_completion`], and says if there may be more.
    pub(crate) fn poll(&mut self) -> bool {
        self.cq.poll()
    }

    /// Asks for an interrupt, and says whether a completion came too early to cause one.
    ///
    /// The interrupt may be delayed only if many calls are `in_flight`.
    pub(crate) fn arm(&mut self, in_flight: usize) -> bool {
        self.cq.arm(in_flight)
    }

    /// Takes in the next of the completions that have been fetched.
    pub(crate) fn next_completion(&mut self) -> Option<Completion> {
        let wc = self.cq.next()?;
        let failed = |status, opcode| {
            Completion::Failed(WcError {
                status: WcStatus(status),
                opcode,
                vendor_error: wc.vendor_error,
            })
        };
        Some(match (wc.id, wc.status) {
            (RECEIVE_ID, bindings::IB_WC_SUCCESS) => match self.receive.complete(wc.len as usize) {
                Some(buffer) => {
                    self.send.probing.heard(os::now);
                    Completion::Received(Received {
                        buffer,
                        invalidated: wc.invalidated.map(|key| Invalidated::new(key, &self.pd)),
                    })
                }
                None => failed(bindings::IB_WC_GENERAL_ERR, Opcode::Unknown),
            },
            (RECEIVE_ID, status) => failed(status, Opcode::Receive),
            (id, bindings::IB_WC_SUCCESS) => {
                self.send().complete(id);
                Completion::Sent
            }
            (id, status) => failed(status, self.send().fail(id)),
        })
    }

    /// Tells the peer of an established connection that it is over, unless only dropping the queue
    /// pair may. No answer is awaited.
    pub(crate) fn disconnect(&self) {
        if !self.pd.device.quirks.must_abort {
            self.pd.id.disconnect();
        }
    }

    /// Moves the queue pair to the error state, which flushes its work. Says whether it went.
    fn stop(&mut self) -> bool {
        let mut attributes = bindings::ib_qp_attr {
            qp_state: bindings::IB_QPS_ERR,
            // SAFETY: The other fields are plain data, and the mask leaves them out.
            ..unsafe { mem::zeroed() }
        };
        // SAFETY: By the type invariant, we own the queue pair.
        unsafe {
            bindings::ib_modify_qp(self.raw, &mut attributes, bindings::IB_QP_STATE as c_int) == 0
        }
    }

    /// Waits a little for the Reads and Writes of a stopped queue pair to complete.
    ///
    /// `ib_drain_sq` does not serve: it has no time limit, and needs a queue of `ib_alloc_cq`.
    fn drain_rw(&mut self) {
        let deadline = os::now() + FLUSH_TIMEOUT;
        while self.send().has_rw_in_flight()
            && self.send().is_trackable()
            && self.fatal_errors == self.pd.device.fatal_errors()
            && os::now() < deadline
        {
            let has_more = self.poll();
            while self.next_completion().is_some() {}
            if !has_more && self.send().has_rw_in_flight() {
                os::sleep(1);
            }
        }
    }
}

impl<T> Drop for QueuePair<T> {
    /// What keeps memory safe is that the queue pair is destroyed before the fields are dropped.
    /// Only `rdma_rw` wants its mappings back sooner, so only its work is worth waiting for.
    fn drop(&mut self) {
        if self.stop() && !self.pd.device.quirks.must_abort {
            self.drain_rw();
        }
        self.pd.leases.wait();
        let qp = self.raw;
        let id = self.pd.id.raw;
        let queue = self.send();
        if queue.has_rw_in_flight() {
            // SAFETY: We own the id's queue pair, and `pd` outlives this call. The closure runs
            // when the queue pair is gone, and gives the stand-in only to `RwContext::destroy`.
            unsafe { compat::destroy_qp_before_contexts(id, |qp| queue.destroy_rw_contexts(qp)) };
        } else {
            // SAFETY: We own the id's queue pair, which has no Read or Write in flight, and neither
            // it nor the send queue is used again.
            unsafe {
                queue.destroy_rw_contexts(qp);
                bindings::rdma_destroy_qp(id);
            }
        }
    }
}
