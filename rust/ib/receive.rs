// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_post_recv`: the receive side of a queue pair.
//!
//! # Examples
//!
//! ```ignore
//! qp.post_receives(32)?;
//! if let Some(Completion::Received(Received { buffer, .. })) = qp.next_completion() {
//!     parse(buffer.as_ref());
//! }
//! ```

use super::{
    buffer::{
        BufferPool,
        Mapped, //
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
    prelude::*, //
};

/// Receives are posted up to this many at a time.
pub(crate) const RECEIVE_BATCH: usize = 8;

/// The `wr_id` of every Receive. They complete in order, so they can share one.
pub(super) const RECEIVE_ID: u64 = u64::MAX;

/// A message from the peer.
pub(crate) struct Received {
    pub(crate) buffer: Buffer,
    pub(crate) invalidated: Option<Invalidated>,
}

/// # Invariants
///
/// `posted` has the buffers that the device may write to, in the order in which it will. They stay
/// there until their completion, or until the queue pair is destroyed.
pub(super) struct ReceiveQueue {
    /// First, so that the mappings go before the buffers.
    buffers: BufferPool,
    posted: Fifo<Mapped>,
    depth: usize,
    is_broken: bool,
}

impl ReceiveQueue {
    pub(super) fn new(buffers: BufferPool, depth: usize) -> Self {
        // INVARIANT: Nothing is posted.
        Self {
            buffers,
            posted: Fifo::default(),
            depth,
            is_broken: false,
        }
    }

    pub(super) fn posted(&self) -> usize {
        self.posted.len()
    }

    /// Posts batches until `wanted` Receives are posted, the queue is full or memory runs out.
    ///
    /// # Safety
    ///
    /// `qp` is valid, is always the same, and is destroyed before `self` is dropped.
    pub(super) unsafe fn post(&mut self, qp: *mut bindings::ib_qp, wanted: usize) -> Result {
        while self.posted() < wanted.min(self.depth) && !self.is_broken {
            // SAFETY: Both are integers and raw pointers, for which zero is valid.
            let mut batch: [(bindings::ib_recv_wr, bindings::ib_sge); RECEIVE_BATCH] =
                unsafe { mem::zeroed() };
            let mut buffers = Fifo::default();
            let mut first = ptr::null_mut();
            for (wr, sge) in batch.iter_mut().take(self.depth - self.posted()) {
                let Ok(buffer) = self.buffers.take_mapped() else {
                    break;
                };
                *sge = self.buffers.receive_sge(&buffer);
                (wr.next, wr.sg_list, wr.num_sge) = (first, sge, 1);
                wr.__bindgen_anon_1.wr_id = RECEIVE_ID;
                first = wr;
                buffers.push_front(buffer);
            }
            if buffers.is_empty() {
                break;
            }
            // INVARIANT: Both lists were built from the back, so their orders agree.
            self.posted.append(buffers);
            // SAFETY: The queue pair is valid, and `posted` keeps the memory.
            to_result(unsafe { bindings::rpcrdma_post_recv(qp, first) }).inspect_err(|_| {
                // Some were not taken, so later ones would not match their completions.
                self.is_broken = true;
            })?;
        }
        Ok(())
    }

    /// Frees the buffers that are neither posted nor in use, but for `keep` of them.
    pub(super) fn trim(&mut self, keep: usize) {
        self.buffers.trim(keep);
    }

    /// Takes in a successful completion of `len` bytes.
    pub(super) fn complete(&mut self, len: usize) -> Option<Buffer> {
        let buffer = self.posted.pop_front()?;
        Some(self.buffers.received(buffer, len))
    }
}
