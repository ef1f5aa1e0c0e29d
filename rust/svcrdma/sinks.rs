// SPDX-License-Identifier: GPL-2.0

//! A connection's data sinks: the pages that its RDMA Reads fill.

use super::budget::{
    Share,
    CONNECTION_LIMIT, //
};
use crate::os::{
    fifo::Node,
    memory::NumaNode,
    pages::Pages,
    spare_pages::SparePages, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

pub(super) struct Sinks {
    spare: SparePages,
    /// It covers the sinks that calls have, and the spare ones too.
    share: Share,
    /// The bytes of the sinks that nfsd has, in threads or in deferred calls.
    dispatched: usize,
}

impl Sinks {
    pub(super) fn new(share: Share, node: NumaNode) -> Self {
        Self {
            spare: SparePages::new(node),
            share,
            dispatched: 0,
        }
    }

    /// Returns `None` if the call must wait for its turn.
    pub(super) fn take(&mut self, len: usize) -> Result<Option<Node<Pages>>> {
        // The connection's own limit allows one call of any size.
        let waiting = self.share.used() - self.dispatched;
        if waiting > 0 && waiting + len > CONNECTION_LIMIT {
            return Ok(None);
        }
        let mut sink = self.spare.take()?;
        let size = sink.capacity().max(len.next_multiple_of(PAGE_SIZE));
        let is_covered = self.share.take(size);
        self.spare.shrink_to(self.share.spare());
        if !is_covered {
            return Ok(None);
        }
        sink.grow(len, self.spare.node())
            .inspect_err(|_| self.share.give(size))?;
        Ok(Some(sink))
    }

    /// Notes that a sink is going to nfsd.
    pub(super) fn dispatch(&mut self, sink: &Pages) {
        self.dispatched += sink.capacity();
    }

    pub(super) fn give_back(&mut self, sink: Node<Pages>, was_dispatched: bool) {
        if was_dispatched {
            self.dispatched -= sink.capacity();
        }
        self.share.give(sink.capacity());
        self.spare.give(sink);
        self.spare.shrink_to(self.share.spare());
    }

    /// Frees the spare pages after a burst, or if none was needed since the last time.
    pub(super) fn trim(&mut self, is_burst_over: bool) {
        if self.spare.check_idle() || is_burst_over || self.spare.is_empty() {
            self.share.trim();
            self.spare.shrink_to(self.share.spare());
        }
    }
}
