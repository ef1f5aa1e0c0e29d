// SPDX-License-Identifier: GPL-2.0

//! A queue pair with its one completion queue.

use super::{
    buffer::Pool,
    completion::CompletionQueue,
    receive::ReceiveQueue,
    send::{
        OwnedSendQueue,
        Reach, //
    },
    work::Target,
    Domain,
    Failure,
    Invalidated,
    Limits,
    QueueHandler,
    Received,
    SendQueue,
    Ticket, //
};
use crate::os::{
    bindings,
    lease::Lease,
    memory::Cache, //
};
use core::mem::{
    self,
    MaybeUninit, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// What has become of some work.
pub(crate) enum Completion {
    Received(Received),
    /// [`SendQueue::retire`] may now have something.
    Sent,
    /// This frees nothing, and the queue pair is of no more use.
    Failed(Failure),
}

/// The sizes of a queue pair and of its buffers.
pub(crate) struct Capacity {
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) send_size: usize,
    pub(crate) receive_size: usize,
    /// The scatter entries of one work request: for a Read or Write, its pages.
    pub(crate) sges: usize,
    /// The size of `rdma_rw`'s region pool, on devices that need one.
    pub(crate) transfer_regions: usize,
}

impl Capacity {
    /// Lowers the sizes to what a device allows, with a slot in the send queue left for a drain.
    ///
    /// Returns `None` if that is too little to work with.
    pub(crate) fn within(mut self, limits: &Limits) -> Option<Self> {
        let deepest = limits.queue_depth.saturating_sub(1);
        self.send_depth = self.send_depth.min(deepest).min(limits.completions / 2);
        let rest = limits.completions.saturating_sub(self.send_depth + 1);
        self.receive_depth = self.receive_depth.min(deepest).min(rest);
        self.sges = self.sges.min(limits.send_sges);
        (self.send_depth >= 6 && self.receive_depth >= 2 && self.sges > 0).then_some(self)
    }

    /// Shares the receive queue between up to `credits` calls and up to `slack` other messages.
    pub(crate) fn share_receives(&self, credits: usize, slack: usize) -> (usize, usize) {
        let slack = slack.min(self.receive_depth / 2);
        (credits.min(self.receive_depth - slack), slack)
    }

    /// The largest Read or Write that takes at most half the send queue, and for which `rdma_rw`
    /// allocates no more than 8 KiB.
    fn transfer_pages(&self, limits: &Limits, uses_regions: bool) -> usize {
        // Without scatter entries for Reads, as on iWARP, they go through a region.
        let sges = match uses_regions && limits.read_sges <= 1 {
            true => self.sges,
            false => self.sges.min(limits.read_sges),
        };
        let request = size_of::<bindings::ib_rdma_wr>() + sges * size_of::<bindings::ib_sge>();
        let requests = (8192 / request).min(self.send_depth / 2);
        let in_region = if uses_regions {
            limits.region_pages
        } else {
            usize::MAX
        };
        (requests * sges).min(in_region).clamp(1, 256)
    }
}

/// A reliable queue pair. Dropping it stops the device, and only then frees what was posted.
///
/// # Invariants
///
/// The value owns `qp`, which is its id's, completes to `cq`, and has the same context.
pub(crate) struct QueuePair<T> {
    qp: *mut bindings::ib_qp,
    cq: CompletionQueue,
    send: OwnedSendQueue<T>,
    receive: ReceiveQueue,
    completions_work: bool,
    domain: Arc<Domain>,
}

// SAFETY: Nothing here is tied to a thread.
unsafe impl<T: Send> Send for QueuePair<T> {}

impl<T> QueuePair<T> {
    pub(crate) fn new<H: QueueHandler>(
        domain: Arc<Domain>,
        cache: &Arc<Cache>,
        capacity: &Capacity,
        handler: Arc<H>,
    ) -> Result<Self> {
        let (id, limits) = (domain.id.raw, domain.id.limits()?);
        let cqe = CompletionQueue::CQE;
        let pool = |size, direction| Pool::new(domain.clone(), cache.clone(), size, direction);
        let buffers = pool(capacity.send_size, bindings::DMA_TO_DEVICE)?;
        let receive = pool(capacity.receive_size, bindings::DMA_FROM_DEVICE)?;
        let receive = ReceiveQueue::new(receive, cqe, capacity.receive_depth)?;

        let for_probe = Ticket::new()?;
        let uses_regions = domain.id.transfers_use_regions();
        let entries = capacity.send_depth + 1 + capacity.receive_depth;
        let cq = CompletionQueue::new(domain.clone(), entries, handler)?;
        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(CompletionQueue::event::<H>),
            qp_context: cq.context(),
            send_cq: cq.raw,
            recv_cq: cq.raw,
            cap: bindings::ib_qp_cap {
                max_send_wr: (capacity.send_depth + 1).try_into()?,
                max_recv_wr: capacity.receive_depth.try_into()?,
                max_send_sge: capacity.sges.try_into()?,
                max_recv_sge: 1,
                max_inline_data: 0,
                max_rdma_ctxs: (capacity.transfer_regions * usize::from(uses_regions))
                    .try_into()?,
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            // SAFETY: The rest is optional.
            ..unsafe { mem::zeroed() }
        };
        domain.id.claim_queue_pair()?;
        // SAFETY: The id is valid and has never had a queue pair, and `cq` outlives this one.
        let qp = unsafe {
            to_result(bindings::rdma_create_qp(id, domain.pd, &mut attributes))?;
            (*id).qp
        };
        let target = Target {
            qp,
            buffers,
            domain: domain.clone(),
        };
        let reach = Reach {
            transfer_pages: capacity.transfer_pages(&limits, uses_regions),
            // A platform that bounces only some buffers need not say so.
            regions_bounce: uses_regions,
            splice_pages: capacity.sges.saturating_sub(2).min(Lease::FEW),
        };
        Ok(Self {
            qp,
            cq,
            send: OwnedSendQueue::new(target, cqe, capacity.send_depth, reach, for_probe),
            receive,
            completions_work: true,
            domain,
        })
    }

    pub(crate) fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    pub(crate) fn send(&mut self) -> &mut SendQueue<T> {
        &mut self.send
    }

    pub(crate) fn posted_receives(&self) -> usize {
        self.receive.posted()
    }

    /// Tries to have at least `wanted` Receives posted. Running out of memory is no error.
    pub(crate) fn fill_receives(&mut self, wanted: usize) -> Result {
        // SAFETY: We own the queue pair, and destroy it before our fields are dropped.
        unsafe { self.receive.fill(self.qp, wanted) }
    }

    /// Gives back the memory that a burst left in the pools, but for so many tickets.
    pub(crate) fn trim(&mut self, tickets: usize) {
        self.send().trim(tickets);
        self.receive.trim();
    }

    /// Fetches some completions for [`QueuePair::next_completion`], and says if there may be more.
    pub(crate) fn poll(&mut self) -> bool {
        self.cq.poll()
    }

    /// Asks for an interrupt, and says whether a completion came too early to cause one.
    pub(crate) fn arm(&mut self) -> bool {
        self.cq.arm()
    }

    /// Takes in the next of the completions that have been fetched.
    pub(crate) fn next_completion(&mut self) -> Option<Completion> {
        let entry = self.cq.next()?;
        if let Some(failure) = entry.failure() {
            return Some(Completion::Failed(failure));
        }
        if entry.cqe != self.receive.cqe() {
            self.send().complete(entry.cqe);
            return Some(Completion::Sent);
        }
        let domain = Arc::as_ptr(&self.domain);
        Some(match self.receive.complete(entry.len as usize) {
            Some(buffer) => Completion::Received(Received {
                buffer,
                invalidated: entry.invalidated.map(|key| Invalidated { key, domain }),
            }),
            None => Completion::Failed(Failure::Other(c"a Receive that was never posted")),
        })
    }

    /// Says that no completion may ever come, so that dropping must not wait for one.
    pub(crate) fn expect_no_completions(&mut self) {
        self.completions_work = false;
    }
}

impl<T> Drop for QueuePair<T> {
    fn drop(&mut self) {
        let mut error_state = bindings::ib_qp_attr {
            qp_state: bindings::IB_QPS_ERR,
            // SAFETY: The mask selects only the state.
            ..unsafe { mem::zeroed() }
        };
        // SAFETY: We own the queue pair.
        let stopped = unsafe {
            bindings::ib_modify_qp(self.qp, &mut error_state, bindings::IB_QP_STATE as c_int)
        } == 0;
        // What keeps memory safe is destroying the queue pair first. Only `rdma_rw` wants its
        // mappings back sooner, so only that is worth a drain, which has no time limit, and on a
        // queue that we poll ourselves takes 100 ms at least.
        if stopped && self.completions_work && self.send().needs_drain() {
            // SAFETY: We own the queue pair, a slot is left for the marker, and nobody else posts
            // or polls.
            unsafe { bindings::ib_drain_sq(self.qp) };
        }
        let (qp, id) = (self.qp, self.domain.id.raw);
        if stopped {
            // SAFETY: We own the queue pair, which is stopped.
            unsafe {
                self.send().unmap(qp);
                bindings::rdma_destroy_qp(id);
            }
            return;
        }
        // The device may still be using the mappings, so they must outlast the queue pair. But
        // `rdma_rw` wants a queue pair to give them back to, along with its regions.
        let mut stand_in = MaybeUninit::<bindings::ib_qp>::uninit();
        let stand_in = stand_in.as_mut_ptr();
        // SAFETY: We own the queue pair, and nobody else uses its regions. The stand-in is
        // initialized first, stays in place, and refers to a domain that we keep alive.
        unsafe {
            bindings::rpcrdma_qp_stand_in(stand_in, qp);
            bindings::rdma_destroy_qp(id);
            self.send().unmap(stand_in);
            bindings::ib_mr_pool_destroy(stand_in, &raw mut (*stand_in).rdma_mrs);
        }
    }
}
