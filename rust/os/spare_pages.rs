// SPDX-License-Identifier: GPL-2.0

//! [`Pages`] that a connection keeps from one call to the next.
//!
//! They are not cleared in between, so they must never go from one peer to another.
//!
//! # Examples
//!
//! ```ignore
//! let mut pages = spare.take()?;
//! pages.grow(len, spare.node())?;
//! spare.give(pages);
//! spare.shrink_to(0);
//! ```

use super::{
    fifo::{
        Fifo,
        Node, //
    },
    memory::NumaNode,
    pages::Pages, //
};
use core::mem;
use kernel::prelude::*;

pub(crate) struct SparePages {
    /// The most recently used first.
    buffers: Fifo<Pages>,
    bytes: usize,
    was_used: bool,
    node: NumaNode,
}

impl SparePages {
    pub(crate) fn new(node: NumaNode) -> Self {
        Self {
            buffers: Fifo::default(),
            bytes: 0,
            was_used: false,
            node,
        }
    }

    /// Where its buffers are to get their pages.
    pub(crate) fn node(&self) -> NumaNode {
        self.node
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.buffers.is_empty()
    }

    /// A buffer of any size, which is empty if none was kept.
    pub(crate) fn take(&mut self) -> Result<Node<Pages>> {
        self.was_used = true;
        self.pop().map_or_else(|| Node::new(Pages::default()), Ok)
    }

    fn pop(&mut self) -> Option<Node<Pages>> {
        self.buffers
            .pop_front()
            .inspect(|pages| self.bytes -= pages.capacity())
    }

    pub(crate) fn give(&mut self, pages: Node<Pages>) {
        self.bytes += pages.capacity();
        self.buffers.push_front(pages);
    }

    /// Frees buffers until those that are left have at most so many bytes.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes && self.pop().is_some() {}
    }

    /// Whether no buffer was taken since this was last asked.
    pub(crate) fn check_idle(&mut self) -> bool {
        !mem::take(&mut self.was_used)
    }
}
