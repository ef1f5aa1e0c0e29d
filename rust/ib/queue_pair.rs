// SPDX-License-Identifier: GPL-2.0

//! A queue pair with its one completion queue.

use super::{
    buffer::Pool,
    message,
    receive::ReceiveQueue,
    send::OwnedSendQueue,
    work::Target,
    Domain,
    Invalidated,
    Limits,
    Received,
    SendQueue, //
};
use crate::os::{
    self,
    bindings,
    memory::Cache, //
};
use core::mem;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    types::ScopeGuard, //
};

/// An asynchronous error, in the core's words.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QueueEvent {
    /// The queue pair has gone to the error state.
    Failed(&'static CStr),
    /// The completion queue or the whole device has, so no completion may ever come.
    Dead(&'static CStr),
}

/// Receives a queue pair's completions and events.
///
/// Dropping the queue pair waits for both, so a handler must leave that to someone else.
pub(crate) trait QueueHandler: Send + Sync + Sized + 'static {
    /// Is called in process context, one at a time, and passes it to [`QueuePair::complete`].
    fn completed(this: &Arc<Self>, completion: Completion<'_>);

    /// May be called in interrupt context.
    fn queue_event(this: &Arc<Self>, event: QueueEvent);
}

/// A work completion.
pub(crate) struct Completion<'a>(&'a bindings::ib_wc);

impl Completion<'_> {
    pub(crate) fn failure(&self) -> Option<Failure> {
        Some(match self.0.status {
            bindings::IB_WC_SUCCESS => return None,
            bindings::IB_WC_WR_FLUSH_ERR => Failure::Flushed,
            bindings::IB_WC_RETRY_EXC_ERR => Failure::Unacknowledged,
            bindings::IB_WC_LOC_LEN_ERR => Failure::LocalLength,
            // SAFETY: The result is a constant.
            other => Failure::Other(unsafe { message(bindings::ib_wc_status_msg(other)) }),
        })
    }
}

/// Why a work request failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Failure {
    /// The queue pair had failed already, for a reason that this does not tell.
    Flushed,
    /// The peer's adapter did not acknowledge it.
    Unacknowledged,
    /// The peer's message was larger than our buffer.
    LocalLength,
    /// Something else, in the core's words.
    Other(&'static CStr),
}

/// The sizes of a queue pair and of its buffers.
pub(crate) struct Capacity {
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) send_size: usize,
    pub(crate) receive_size: usize,
    /// The most pages in one work request of a Read or Write.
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
/// The value owns `qp`, which is its id's, and `cq`. The context of both points to `_handler`.
pub(crate) struct QueuePair<T> {
    qp: *mut bindings::ib_qp,
    cq: *mut bindings::ib_cq,
    send: OwnedSendQueue<T>,
    receive: ReceiveQueue,
    completions_work: bool,
    domain: Arc<Domain>,
    _handler: Arc<dyn Send + Sync>,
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
        let cqe = bindings::ib_cqe {
            done: Some(completed::<H>),
        };
        let pool = |size, direction| Pool::new(domain.clone(), cache.clone(), size, direction);
        let buffers = pool(capacity.send_size, bindings::DMA_TO_DEVICE)?;
        let receive = pool(capacity.receive_size, bindings::DMA_FROM_DEVICE)?;
        let receive = ReceiveQueue::new(receive, cqe, capacity.receive_depth)?;

        let uses_regions = domain.id.transfers_use_regions();
        let context = Arc::as_ptr(&handler).cast_mut().cast();
        let entries = (capacity.send_depth + 1 + capacity.receive_depth).try_into()?;
        let cq =
            // SAFETY: The device is live, and `handler` outlives the queue.
            from_err_ptr(unsafe { bindings::rpcrdma_alloc_cq(domain.device, context, entries) })?;
        // SAFETY: The queue is ours, and idle.
        unsafe { (*cq).event_handler = Some(event::<H>) };
        // SAFETY: The queue is ours, and nothing uses it if we fail.
        let cq = ScopeGuard::new_with_data(cq, |cq| unsafe { bindings::ib_free_cq(cq) });

        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(event::<H>),
            qp_context: context,
            send_cq: *cq,
            recv_cq: *cq,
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
        // SAFETY: The id is valid and has never had a queue pair, and `handler` outlives this one.
        let qp = unsafe {
            to_result(bindings::rdma_create_qp(id, domain.pd, &mut attributes))?;
            (*id).qp
        };
        let target = Target {
            qp,
            buffers,
            domain: domain.clone(),
        };
        let transfer_pages = capacity.transfer_pages(&limits, uses_regions);
        Ok(Self {
            qp,
            cq: cq.dismiss(),
            send: OwnedSendQueue::new(target, cqe, capacity.send_depth, transfer_pages),
            receive,
            completions_work: true,
            domain,
            _handler: handler,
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

    /// Takes in a completion, and returns the message if it is a Receive's.
    ///
    /// Otherwise [`SendQueue::retire`] may now have something. A failed completion frees nothing.
    pub(crate) fn complete(&mut self, Completion(wc): Completion<'_>) -> Option<Received> {
        if wc.status != bindings::IB_WC_SUCCESS {
            return None;
        }
        // SAFETY: The core uses this member for every queue that it polls.
        let cqe = unsafe { wc.__bindgen_anon_1.wr_cqe };
        if cqe != self.receive.cqe() {
            self.send().complete(cqe);
            return None;
        }
        let has_key = wc.wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0;
        Some(Received {
            buffer: self.receive.complete(wc.byte_len as usize)?,
            invalidated: has_key.then(|| Invalidated {
                // SAFETY: The flag says that this member is set.
                key: unsafe { wc.ex.invalidate_rkey },
                domain: Arc::as_ptr(&self.domain),
            }),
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
        // mappings back sooner, so only that is worth a drain, which has no time limit.
        if stopped && self.completions_work && self.send().needs_drain() {
            // SAFETY: We own the queue pair, a slot is left for the marker, and nobody else posts.
            unsafe { bindings::ib_drain_sq(self.qp) };
        }
        // SAFETY: The queue pair is stopped, or has refused because it or its device has failed.
        // Even then the pages stay until it is gone. We own both queues, and freeing the second
        // waits for our completion handler.
        unsafe {
            self.send().unmap();
            bindings::rdma_destroy_qp(self.domain.id.raw);
            bindings::ib_free_cq(self.cq);
        }
    }
}

/// # Safety
///
/// Only the core calls this, for a completion queue whose context is a live `H`.
unsafe extern "C" fn completed<H: QueueHandler>(
    cq: *mut bindings::ib_cq,
    wc: *mut bindings::ib_wc,
) {
    // SAFETY: As the caller promises.
    let (handler, wc) = unsafe { (os::borrow((*cq).cq_context), &*wc) };
    H::completed(&handler, Completion(wc));
}

/// # Safety
///
/// Only the core or a driver calls this, for a queue whose context is a live `H`.
unsafe extern "C" fn event<H: QueueHandler>(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: As the caller promises.
    let (handler, kind) = unsafe { (os::borrow(context), (*event).event) };
    // SAFETY: The result is a constant.
    let words = unsafe { message(bindings::ib_event_msg(kind)) };
    let event = match kind {
        bindings::IB_EVENT_CQ_ERR | bindings::IB_EVENT_DEVICE_FATAL => QueueEvent::Dead(words),
        bindings::IB_EVENT_QP_FATAL
        | bindings::IB_EVENT_QP_REQ_ERR
        | bindings::IB_EVENT_QP_ACCESS_ERR => QueueEvent::Failed(words),
        _ => return,
    };
    H::queue_event(&handler, event);
}
