// SPDX-License-Identifier: GPL-2.0

//! The server's calls to its client that are in flight on one connection (RFC 8167).

use crate::{
    proto::{
        credits,
        header::Message, //
    },
    sunrpc::Xprt, //
};
use core::mem;
use kernel::sync::Arc;

/// The most callbacks in flight.
pub(super) const CREDITS: usize = 8;

pub(super) struct Callbacks {
    /// The transport through which nfsd makes them, once there is one.
    pub(super) xprt: Option<Arc<Xprt>>,
    xids: [Option<u32>; CREDITS],
    in_flight: usize,
    /// The credits that the client has granted.
    window: usize,
    /// Whether sunrpc waits to be told that it can send.
    pub(super) is_blocked: bool,
}

impl Callbacks {
    pub(super) fn new() -> Self {
        Self {
            xprt: None,
            xids: [None; CREDITS],
            in_flight: 0,
            window: 1,
            is_blocked: false,
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn contains(&self, xid: u32) -> bool {
        self.xids.contains(&Some(xid))
    }

    pub(super) fn has_credit(&self) -> bool {
        self.in_flight < self.window
    }

    /// Notes a callback that was sent with a credit.
    pub(super) fn add(&mut self, xid: u32) {
        if let Some(slot) = self.xids.iter_mut().find(|slot| slot.is_none()) {
            *slot = Some(xid);
            self.in_flight += 1;
        }
    }

    /// Gives back a callback's credit, and returns the transport if it had one.
    pub(super) fn remove(&mut self, xid: u32) -> Option<&Xprt> {
        self.xids
            .iter_mut()
            .find(|slot| **slot == Some(xid))?
            .take();
        self.in_flight -= 1;
        let xprt = self.xprt.as_deref()?;
        if mem::take(&mut self.is_blocked) {
            xprt.unblock();
        }
        Some(xprt)
    }

    /// Completes a callback. Returns whether the reply was of any use.
    pub(super) fn complete(&mut self, reply: &Message<'_>) -> bool {
        if !self.contains(reply.xid) || !reply.body.lists().is_empty() {
            return false;
        }
        self.window = credits::window(CREDITS, reply.credits);
        if let Some(request) = self
            .remove(reply.xid)
            .and_then(|xprt| xprt.lookup(reply.xid))
        {
            request.complete(reply.body.inline());
        }
        true
    }
}
