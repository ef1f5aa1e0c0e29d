// SPDX-License-Identifier: GPL-2.0

//! The transport through which nfsd calls a client, on the client's own connection (RFC 8167).
//!
//! nfsd makes those calls as any RPC client does, through a class that cannot connect.

use super::{
    callbacks::CREDITS,
    connection::{
        Connection,
        Open, //
    },
    transport::Rdma, //
};
use crate::{
    endpoint::{
        Cause,
        Endpoint,
        Reason, //
    },
    proto::header::FixedFields,
    sunrpc::{
        client::{
            Class,
            ConnectingTask,
            CreateArgs,
            Transport, //
        },
        Request,
        Xprt, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

static CLASS: Class<Backchannel> = Class::new(
    crate::MODULE,
    Class::<Backchannel>::RDMA_CALLBACKS,
    c"rdma backchannel",
    [c"", c""],
);

/// The `rpc_xprt` for one connection's callbacks.
pub(super) struct Backchannel {
    xprt: Arc<Xprt>,
    endpoint: Arc<Endpoint<Connection>>,
}

impl Backchannel {
    /// Returns what to tell sunrpc.
    fn submit(&self, open: &mut Open<'_>, request: &Request<'_>) -> Result<Result, Reason> {
        let (xid, credits) = (request.xid(), CREDITS as u32);
        if open.state.callbacks.contains(xid) {
            return Err(Reason::GaveUp(Cause::CallbackRepeated));
        }
        if !open.state.callbacks.has_credit() {
            open.state.callbacks.is_blocked = true;
            return Ok(Err(self.xprt.block()));
        }
        match open.submit_plain(
            FixedFields { xid, credits },
            &request.call(),
            open.state.agreed.send,
        ) {
            Ok(len) => {
                open.state.callbacks.add(xid);
                open.connection.traffic.sent(len);
            }
            Err(ENOMEM) => return Ok(Err(ENOBUFS)),
            Err(_) => request.fail(EIO),
        }
        Ok(Ok(()))
    }
}

impl Transport for Backchannel {
    const PROTOCOL: &'static str = "rdma";

    fn class() -> &'static Class<Self> {
        &CLASS
    }

    fn slots() -> u32 {
        CREDITS as u32
    }

    fn setup(xprt: Arc<Xprt>, _: usize, args: &CreateArgs<'_>) -> Result<Arc<Self>> {
        let endpoint = args.server_connection::<Rdma>().ok_or(EINVAL)?;
        let backchannel = Arc::new(Self { xprt, endpoint }, GFP_KERNEL)?;
        let Self { xprt, endpoint } = &*backchannel;
        let attached = endpoint.as_arc_borrow().locked_then_post(|open| {
            open.state.callbacks.xprt = Some(xprt.clone());
            Ok(())
        });
        // sunrpc closes us with the connection, unless that has happened already.
        if attached.is_some() {
            xprt.connected();
        }
        Ok(backchannel)
    }

    fn connect(&self, _: ConnectingTask) -> Result {
        Err(ECONNABORTED)
    }

    fn send_request(&self, request: &Request<'_>) -> Result {
        let sent = self
            .endpoint
            .as_arc_borrow()
            .locked_then_post(|open| self.submit(open, request));
        sent.unwrap_or_else(|| {
            self.close();
            Err(ENOTCONN)
        })
    }

    /// The credit goes back at once, since waiting for a reply that may never come would end all
    /// callbacks. If it does come, it finds one of the Receives beyond the grant.
    fn abandon(&self, xid: u32) {
        self.endpoint.as_arc_borrow().locked_then_post(|open| {
            open.state.callbacks.remove(xid);
            Ok(())
        });
    }

    /// nfsd gives the callback up, and tells the client by other means.
    fn timer(&self, _xid: u32) {}

    /// A connection gets only one transport for callbacks, so the two end together.
    fn close(&self) {
        self.endpoint.as_arc_borrow().end(Reason::Closed);
        self.xprt.disconnected();
    }

    fn destroy(&self) {}
}
