// SPDX-License-Identifier: GPL-2.0

//! The receive side of a queue pair.

use super::{
    buffer::{
        Pool,
        Slot, //
    },
    Buffer,
    Invalidated, //
};
use crate::os::{
    bindings,
    fifo::Fifo, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// Receives are posted up to this many at a time.
pub(crate) const RECEIVE_BATCH: usize = 8;

/// A message from the peer.
pub(crate) struct Received {
    pub(crate) buffer: Buffer,
    pub(crate) invalidated: Option<Invalidated>,
}

/// # Invariants
///
/// `posted` has the slots that the device may write to, in the order in which it will. They stay
/// there until their completion, or until the queue pair is destroyed.
pub(super) struct ReceiveQueue {
    /// First, so that the mappings go before the slots.
    buffers: Pool,
    posted: Fifo<Slot>,
    /// Receives complete in order, so they can share one.
    cqe: KBox<Opaque<bindings::ib_cqe>>,
    depth: usize,
    broken: bool,
}

impl ReceiveQueue {
    pub(super) fn new(buffers: Pool, cqe: bindings::ib_cqe, depth: usize) -> Result<Self> {
        Ok(Self {
            buffers,
            posted: Fifo::default(),
            cqe: KBox::new(Opaque::new(cqe), GFP_KERNEL)?,
            depth,
            broken: false,
        })
    }

    pub(super) fn cqe(&self) -> *mut bindings::ib_cqe {
        self.cqe.get()
    }

    pub(super) fn posted(&self) -> usize {
        self.posted.len()
    }

    /// Posts batches until `wanted` Receives are posted, the queue is full or memory runs out.
    ///
    /// # Safety
    ///
    /// `qp` is valid, is always the same, and is destroyed before `self` is dropped.
    pub(super) unsafe fn fill(&mut self, qp: *mut bindings::ib_qp, wanted: usize) -> Result {
        while self.posted() < wanted.min(self.depth) && !self.broken {
            // SAFETY: All zeroes is valid for both.
            let mut batch: [(bindings::ib_recv_wr, bindings::ib_sge); RECEIVE_BATCH] =
                unsafe { mem::zeroed() };
            let mut slots = Fifo::default();
            let mut first = ptr::null_mut();
            for (wr, sge) in batch.iter_mut().take(self.depth - self.posted()) {
                let Ok(slot) = self.buffers.take_slot() else {
                    break;
                };
                *sge = self.buffers.expose_slot(&slot);
                (wr.next, wr.sg_list, wr.num_sge) = (first, sge, 1);
                wr.__bindgen_anon_1.wr_cqe = self.cqe();
                first = wr;
                slots.push_front(slot);
            }
            if slots.is_empty() {
                break;
            }
            self.posted.append(slots);
            // SAFETY: The queue pair is valid, and `posted` keeps the memory.
            to_result(unsafe { bindings::rpcrdma_post_recv(qp, first) }).inspect_err(|_| {
                // Some were not taken, so later ones would not match their completions.
                self.broken = true;
            })?;
        }
        Ok(())
    }

    /// Frees the buffers that are neither posted nor in use, but for one batch.
    pub(super) fn trim(&mut self) {
        self.buffers.trim(RECEIVE_BATCH);
    }

    /// Takes in a successful completion of `len` bytes.
    pub(super) fn complete(&mut self, len: usize) -> Option<Buffer> {
        let slot = self.posted.pop_front()?;
        Some(self.buffers.filled(slot, len))
    }
}
