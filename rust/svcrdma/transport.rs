// SPDX-License-Identifier: GPL-2.0

//! The `rdma` class of server transports: what nfsd's threads call.

use super::{
    accept,
    call::{
        Call,
        CallState, //
    },
    connection::Connection,
    listener::Listener,
    rpc,
    service::SERVICES, //
};
use crate::{
    endpoint::{
        Endpoint,
        Reason, //
    },
    ib::Buffer,
    os::{
        fifo::Node,
        page_refs::ToDevice,
        sysctl, //
    },
    sunrpc::{
        server::{
            Accepted,
            Class,
            ListenArgs,
            Server, //
        },
        SvcRqst,
        SvcXprt,
        XdrBuf, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// The largest READ or WRITE.
const MAX_PAYLOAD: u32 = 4 << 20;

static CLASS: Class<Rdma> = Class::new(crate::MODULE, Class::<Rdma>::RDMA, c"rdma", MAX_PAYLOAD);

pub(super) struct Rdma;

impl Server for Rdma {
    type Listener = Listener;
    type Connection = Endpoint<Connection>;
    type Message = Buffer;
    type State = CallState;

    fn class() -> &'static Class<Self> {
        &CLASS
    }

    fn listen(xprt: Arc<SvcXprt>, args: ListenArgs) -> Result<(Arc<Listener>, SocketAddr)> {
        sysctl::wait_until_applied();
        Listener::start(xprt, args, SERVICES.get()?)
    }

    fn stop_listening(listener: ArcBorrow<'_, Listener>) {
        listener.stop();
    }

    fn accept(listener: ArcBorrow<'_, Listener>) -> Option<Accepted<Self::Connection>> {
        let endpoint = listener.next_pending()?;
        let Connection { local, peer, .. } = endpoint.connection;
        Some(Accepted {
            connection: endpoint,
            local,
            peer,
        })
    }

    fn attach(endpoint: ArcBorrow<'_, Self::Connection>, xprt: Arc<SvcXprt>) {
        accept::attach(endpoint, xprt);
    }

    fn recvfrom(endpoint: ArcBorrow<'_, Self::Connection>, thread: SvcRqst<'_, Buffer, CallState>) {
        rpc::recvfrom(endpoint, thread);
    }

    fn result_payload(call: &mut CallState, offset: usize, len: usize) {
        call.items.mark(offset, len);
    }

    fn sendto(
        endpoint: ArcBorrow<'_, Self::Connection>,
        message: &[u8],
        call: &mut CallState,
        reply: &XdrBuf<'_, ToDevice>,
    ) {
        rpc::sendto(endpoint, message, call, reply);
    }

    fn release_ctxt(endpoint: ArcBorrow<'_, Self::Connection>, call: Node<Call>) {
        rpc::release(endpoint, call);
    }

    fn detach(endpoint: ArcBorrow<'_, Self::Connection>) {
        endpoint.end(Reason::Closed);
    }
}
