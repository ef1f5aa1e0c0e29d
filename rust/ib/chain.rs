// SPDX-License-Identifier: GPL-2.0

//! Operations on their way to a send queue, each in the entry that it will have there.
//!
//! # Examples
//!
//! ```ignore
//! let mut chain = WrChain::default();
//! chain.push(queue.slot()?, Op::Read(sink, remote));
//! chain.tag(call);
//! queue.submit(chain);
//! ```

use super::{
    ledger::Entry,
    work_request::WorkRequests,
    Op, //
};
use crate::os::fifo::{
    Fifo,
    Node, //
};
use kernel::prelude::*;

pub(super) struct Work<T> {
    pub(super) requests: WorkRequests,
    pub(super) op: Option<Op>,
    pub(super) tag: Option<T>,
    /// Whether it came in [`super::MappedWrites`], and so leaves in them too.
    pub(super) is_leased: bool,
}

impl<T> Default for Work<T> {
    fn default() -> Self {
        Self {
            requests: WorkRequests::new(),
            op: None,
            tag: None,
            is_leased: false,
        }
    }
}

/// Room in a [`super::SendQueue`] for one operation, taken ahead so that using it cannot fail.
pub(crate) struct WrSlot<T>(pub(super) Node<Entry<Work<T>>>);

impl<T> WrSlot<T> {
    /// Allocates one. [`super::SendQueue::slot`] seldom has to.
    pub(crate) fn new() -> Result<Self> {
        Node::new(Entry::default()).map(Self)
    }
}

/// Operations to be submitted together. None of them is prepared.
#[must_use = "a chain does nothing until it is submitted"]
pub(crate) struct WrChain<T>(pub(super) Fifo<Entry<Work<T>>>);

impl<T> Default for WrChain<T> {
    fn default() -> Self {
        Self(Fifo::default())
    }
}

impl<T> WrChain<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn push(&mut self, WrSlot(mut entry): WrSlot<T>, op: Op) {
        entry.work.op = Some(op);
        self.0.push_back(entry);
    }

    /// Has `tag` come back with the last operation so far. An empty chain returns it at once.
    pub(crate) fn tag(&mut self, tag: T) -> Option<T> {
        match self.0.back_mut() {
            Some(last) => last.work.tag.replace(tag),
            None => Some(tag),
        }
    }
}
