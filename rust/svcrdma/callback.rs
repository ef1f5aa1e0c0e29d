// SPDX-License-Identifier: GPL-2.0

//! The server's calls to its client, on the client's own connection (RFC 8167).
//!
//! nfsd makes them as an RPC client does, through a transport class that cannot connect.

use super::{
    connection::Connection,
    Rdma, //
};
use crate::{
    endpoint::{
        Endpoint,
        Reason, //
    },
    proto::{
        credits,
        header::{
            Fixed,
            Message, //
        }, //
    },
    sunrpc::{
        client::{
            Class,
            Purpose,
            Transport,
            Waiter, //
        },
        Outgoing,
        Xprt, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The most callbacks in flight. Each has a Receive set aside for its reply.
pub(super) const CREDITS: usize = 8;

static CLASS: Class<Callbacks> = Class::new(
    crate::MODULE,
    Class::<Callbacks>::RDMA_CALLBACKS,
    c"rdma backchannel",
    [c"", c""],
);

/// A connection's callbacks in flight.
pub(super) struct Channel {
    xprt: Option<Arc<Xprt>>,
    xids: [Option<u32>; CREDITS],
    window: usize,
    /// Whether sunrpc waits to be told that it can send.
    is_blocked: bool,
}

impl Channel {
    pub(super) fn new() -> Self {
        Self {
            xprt: None,
            xids: [None; CREDITS],
            window: 1,
            is_blocked: false,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.xids.iter().all(Option::is_none)
    }

    /// Gives back a callback's credit, and returns the transport if it had one.
    fn finish(&mut self, xid: u32) -> Option<&Xprt> {
        self.xids
            .iter_mut()
            .find(|slot| **slot == Some(xid))?
            .take();
        let xprt = self.xprt.as_deref()?;
        if mem::take(&mut self.is_blocked) {
            xprt.unblock();
        }
        Some(xprt)
    }

    /// Completes a callback. Returns whether the reply was of any use.
    pub(super) fn replied(&mut self, reply: &Message<'_>) -> bool {
        if !self.xids.contains(&Some(reply.xid)) || !reply.lists().is_empty() {
            return false;
        }
        self.window = credits::window(CREDITS, reply.credits);
        if let Some(rpc) = self.finish(reply.xid).and_then(|xprt| xprt.find(reply.xid)) {
            rpc.complete(reply.inline());
        }
        true
    }
}

/// The `rpc_xprt` for one connection's callbacks.
pub(super) struct Callbacks {
    xprt: Arc<Xprt>,
    endpoint: Arc<Endpoint<Connection>>,
}

impl Transport for Callbacks {
    const PROTOCOL: &'static str = "rdma";

    fn class() -> &'static Class<Self> {
        &CLASS
    }

    fn slots() -> u32 {
        CREDITS as u32
    }

    fn create(xprt: Arc<Xprt>, _: usize, purpose: &Purpose<'_>) -> Result<Arc<Self>> {
        let endpoint = purpose.server_connection::<Rdma>().ok_or(EINVAL)?;
        let callbacks = Arc::new(Self { xprt, endpoint }, GFP_KERNEL)?;
        let Self { xprt, endpoint } = &*callbacks;
        let attached = endpoint.with(|live| {
            live.state.callbacks.xprt = Some(xprt.clone());
            Ok(())
        });
        // sunrpc closes us with the connection, unless that has happened already.
        if attached.is_some() {
            xprt.connected();
        }
        Ok(callbacks)
    }

    fn connect(_: &Arc<Self>, _: Waiter) -> Result {
        Err(ECONNABORTED)
    }

    fn send(&self, call: &Outgoing<'_>) -> Result {
        let sent = self.endpoint.with(|live| {
            let (xid, channel) = (call.xid(), &mut live.state.callbacks);
            if channel.xids.contains(&Some(xid)) {
                return Err(Reason::GaveUp("a callback had to be sent again"));
            }
            let has_credit = channel.xids.iter().flatten().count() < channel.window;
            let Some(slot) = channel
                .xids
                .iter()
                .position(Option::is_none)
                .filter(|_| has_credit)
            else {
                channel.is_blocked = true;
                return Ok(Err(self.xprt.block()));
            };
            let credits = CREDITS as u32;
            match live.send_plain(Fixed { xid, credits }, &call.call(), live.state.agreed.send) {
                Ok(len) => {
                    live.state.callbacks.xids[slot] = Some(xid);
                    self.endpoint.side.traffic.sent(len);
                }
                Err(ENOMEM) => return Ok(Err(ENOBUFS)),
                Err(_) => call.fail(EIO),
            }
            Ok(Ok(()))
        });
        sent.unwrap_or_else(|| {
            self.close();
            Err(ENOTCONN)
        })
    }

    fn abandon(&self, xid: u32) {
        // Waiting for a reply that may never come would end all callbacks. The slack covers it.
        self.endpoint.with(|live| {
            live.state.callbacks.finish(xid);
            Ok(())
        });
    }

    /// nfsd gives the callback up, and tells the client by other means.
    fn timed_out(&self, _xid: u32) {}

    /// A connection gets only one transport for callbacks, so the two end together.
    fn close(&self) {
        self.endpoint.end(Reason::Closed);
        self.xprt.disconnected();
    }

    fn destroy(&self) {}
}
