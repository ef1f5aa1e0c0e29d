// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_create_cq`: a completion queue that its user polls, on whichever thread it chooses.
//!
//! `docs/architecture.md` says why the core does not poll it.
//!
//! # Examples
//!
//! ```ignore
//! // After `QueueHandler::on_interrupt`:
//! loop {
//!     let has_more = cq.poll();
//!     while let Some(completion) = cq.next() {
//!         handle(completion);
//!     }
//!     if !has_more && !cq.arm(in_flight) {
//!         break;
//!     }
//! }
//! ```

use super::{
    moderation::Moderation,
    ProtectionDomain,
    QpEvent, //
};
use crate::os::bindings;
use core::{
    mem::{
        self,
        MaybeUninit, //
    },
    ops::Range, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// The most completions that one poll takes.
const BATCH: usize = 16;

/// The `wr_id` of the completion that stands for a failed poll. No work request has it.
const NO_ID: u64 = u64::MAX - 1;

/// Hears of a queue pair's completions and errors. Both may come in interrupt context.
///
/// Dropping the queue pair waits for both, so a handler must leave that to someone else.
pub(crate) trait QueueHandler: Send + Sync + Sized + 'static {
    /// There is something to poll. This is not called again until the queue has been armed.
    fn on_interrupt(self: ArcBorrow<'_, Self>);

    fn on_qp_event(self: ArcBorrow<'_, Self>, event: QpEvent);
}

/// An `ib_wc`. If it failed, only its id, its status and its vendor error mean anything.
#[derive(Clone, Copy)]
pub(super) struct WorkCompletion {
    pub(super) id: u64,
    pub(super) status: bindings::ib_wc_status,
    pub(super) vendor_error: u32,
    pub(super) len: u32,
    pub(super) invalidated: Option<u32>,
}

/// # Invariants
///
/// The value owns `raw`, whose context is `handler`, and which nobody else polls. The entries of
/// `batch` that `unread` names were filled by the latest poll.
pub(super) struct CompletionQueue {
    pub(super) raw: *mut bindings::ib_cq,
    batch: KBox<[bindings::ib_wc; BATCH]>,
    unread: Range<usize>,
    /// The completions since the queue was last empty and armed.
    polled: usize,
    moderation: Option<Moderation>,
    handler: Arc<dyn Send + Sync>,
    _pd: Arc<ProtectionDomain>,
}

impl CompletionQueue {
    /// Makes a queue that is armed.
    pub(super) fn new<H: QueueHandler>(
        pd: Arc<ProtectionDomain>,
        entries: usize,
        handler: Arc<H>,
    ) -> Result<Self> {
        let mut batch: KBox<MaybeUninit<[bindings::ib_wc; BATCH]>> = KBox::new_uninit(GFP_KERNEL)?;
        // SAFETY: The box has room for one array, and all zeroes is a valid `ib_wc`.
        let batch = unsafe {
            batch.as_mut_ptr().write_bytes(0, 1);
            batch.assume_init()
        };
        let attributes = bindings::ib_cq_init_attr {
            cqe: entries.try_into()?,
            comp_vector: pd.device.next_vector(),
            flags: 0,
        };
        // SAFETY: `pd` keeps the device alive. Both callbacks expect an `Arc<H>` as their context,
        // and the result keeps that until it has destroyed the queue.
        let raw = from_err_ptr(unsafe {
            bindings::__ib_create_cq(
                pd.raw_device,
                Some(Self::on_interrupt::<H>),
                Some(Self::on_event::<H>),
                Arc::as_ptr(&handler).cast_mut().cast(),
                &attributes,
                c"rpcrdma".as_char_ptr(),
            )
        })?;
        // SAFETY: `pd` keeps the device alive.
        let is_moderated = unsafe { bindings::rpcrdma_device_wants_dim(pd.raw_device) };
        // Without memory for it, the queue works all the same.
        let moderation = match is_moderated {
            // SAFETY: `drop` drops the moderation before it destroys the queue.
            true => unsafe { Moderation::new(raw) }.ok(),
            false => None,
        };
        // INVARIANT: The queue is new, was given the handler, and nothing is unread.
        let mut queue = Self {
            raw,
            batch,
            unread: 0..0,
            polled: 0,
            moderation,
            handler,
            _pd: pd,
        };
        queue.arm(0);
        Ok(queue)
    }

    /// What [`CompletionQueue::on_event`] takes as context, for as long as `self` exists.
    pub(super) fn context(&self) -> *mut c_void {
        Arc::as_ptr(&self.handler).cast_mut().cast()
    }

    /// Fetches a batch unless some of the last is unread, and says whether it may have left any.
    pub(super) fn poll(&mut self) -> bool {
        if !self.unread.is_empty() {
            return true;
        }
        // SAFETY: By the type invariant nobody else polls, and the array has `BATCH` entries.
        let count =
            unsafe { bindings::rpcrdma_poll_cq(self.raw, BATCH as c_int, self.batch.as_mut_ptr()) };
        // INVARIANT: The driver has filled so many entries, or else we have filled one.
        self.unread = 0..count.try_into().unwrap_or_else(|_| self.fail());
        self.polled += self.unread.end;
        self.unread.end == BATCH
    }

    /// Makes one failed completion of a failed poll. cxgb4 and irdma return an error in place of
    /// the completions that they had taken, after which none would match its Receive.
    #[cold]
    fn fail(&mut self) -> usize {
        let wc = &mut self.batch[0];
        wc.__bindgen_anon_1.wr_id = NO_ID;
        wc.status = bindings::IB_WC_GENERAL_ERR;
        wc.vendor_err = 0;
        1
    }

    pub(super) fn next(&mut self) -> Option<WorkCompletion> {
        let wc = self.batch.get(self.unread.next()?)?;
        // SAFETY: The members of both unions are plain integers or pointers, and are initialized.
        let (id, key) = unsafe { (wc.__bindgen_anon_1.wr_id, wc.ex.invalidate_rkey) };
        let has_key = wc.wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0;
        Some(WorkCompletion {
            id,
            status: wc.status,
            vendor_error: wc.vendor_err,
            len: wc.byte_len,
            invalidated: has_key.then_some(key),
        })
    }

    /// Asks for an interrupt, and says whether a completion came too early to cause one.
    pub(super) fn arm(&mut self, in_flight: usize) -> bool {
        // SAFETY: By the type invariant, we own the queue.
        let has_missed = unsafe { bindings::rpcrdma_arm_cq(self.raw) > 0 };
        if !has_missed {
            let polled = mem::take(&mut self.polled);
            if let Some(moderation) = self.moderation.as_mut().filter(|_| polled > 0) {
                moderation.sample(polled, in_flight);
            }
        }
        has_missed
    }

    /// # Safety
    ///
    /// Only a driver calls this, for a queue that was made with an `H`.
    unsafe extern "C" fn on_interrupt<H: QueueHandler>(
        _: *mut bindings::ib_cq,
        context: *mut c_void,
    ) {
        // SAFETY: The context is an `Arc<H>`, which is kept until the queue has been destroyed.
        unsafe { ArcBorrow::<H>::from_raw(context.cast()) }.on_interrupt();
    }

    /// # Safety
    ///
    /// Only the core or a driver calls this, with the context of a live queue that was made with an
    /// `H`.
    pub(super) unsafe extern "C" fn on_event<H: QueueHandler>(
        event: *mut bindings::ib_event,
        context: *mut c_void,
    ) {
        // SAFETY: The event is valid during the call, and the context is an `Arc<H>` that the queue
        // keeps.
        let (handler, event) =
            unsafe { (ArcBorrow::<H>::from_raw(context.cast()), (*event).event) };
        if let Some(event) = QpEvent::new(event) {
            handler.on_qp_event(event);
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        self.moderation = None;
        // SAFETY: We own the queue. The driver waits for its handlers, and calls none afterwards.
        unsafe { bindings::rpcrdma_destroy_cq(self.raw) };
    }
}
