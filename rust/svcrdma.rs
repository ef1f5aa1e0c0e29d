// SPDX-License-Identifier: GPL-2.0

//! The server transport.
//!
//! The completion handler takes a call in and pulls its Read chunks, so a server thread is woken
//! once, when the call is whole. The thread submits its reply and never waits for the client.

#![forbid(unsafe_code)]

mod accept;
mod budget;
mod callback;
mod connection;
mod door;
mod listener;
mod newcomer;
mod pull;
mod receive;
mod reply;
mod service;
mod settings;
mod summons;

use self::{
    callback::Callbacks,
    connection::Connection,
    listener::Listener,
    receive::{
        Call,
        State, //
    },
    service::Services, //
};
use crate::{
    endpoint::{
        Endpoint,
        Reason, //
    },
    ib::Buffer,
    os::{
        fifo::Node,
        global::{
            Global,
            Published, //
        },
        sysctl::Table, //
    },
    sunrpc::{
        client,
        server::{
            self,
            Accepted,
            Class,
            Purpose,
            Server, //
        },
        Incoming,
        SvcXprt,
        XdrBuf, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The largest READ or WRITE.
const MAX_PAYLOAD: u32 = 4 << 20;

static CLASS: Class<Rdma> = Class::new(crate::MODULE, Class::<Rdma>::RDMA, c"rdma", MAX_PAYLOAD);

static SERVICES: Global<Services> = Global::new();

/// Keeps the server transport available to sunrpc.
pub(crate) struct Registration {
    _class: server::Registration<Rdma>,
    _callback_class: client::Registration<Callbacks>,
    _services: Published<Services>,
    _counters: Table,
    _settings: Table,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        let services = Services::new()?;
        Ok(Self {
            _settings: settings::register()?,
            _counters: Table::counters(settings::DIRECTORY, services.clone())?,
            _services: SERVICES.publish(services)?,
            _callback_class: client::Registration::new()?,
            _class: server::Registration::new()?,
        })
    }
}

/// The `rdma` class.
struct Rdma;

impl Server for Rdma {
    type Listener = Listener;
    type Connection = Endpoint<Connection>;
    type Message = Buffer;
    type State = State;

    fn class() -> &'static Class<Self> {
        &CLASS
    }

    fn listen(xprt: Arc<SvcXprt>, purpose: Purpose) -> Result<(Arc<Listener>, SocketAddr)> {
        Listener::start(xprt, purpose, SERVICES.get()?)
    }

    fn stop_listening(listener: &Arc<Listener>) {
        listener.stop();
    }

    fn accept(listener: &Arc<Listener>) -> Option<Accepted<Self::Connection>> {
        let connection = listener.next_pending()?;
        let (local, peer) = (connection.side.local, connection.side.peer);
        Some(Accepted {
            connection,
            local,
            peer,
        })
    }

    fn attach(endpoint: &Arc<Self::Connection>, xprt: Arc<SvcXprt>) {
        accept::attach(endpoint, xprt);
    }

    fn receive(endpoint: &Arc<Self::Connection>, thread: Incoming<'_, Buffer, State>) {
        receive::hand_over(endpoint, thread);
    }

    fn mark(state: &mut State, offset: usize, len: usize) {
        state.items.mark(offset, len);
    }

    fn reply(endpoint: &Arc<Self::Connection>, call: &[u8], state: &mut State, reply: &XdrBuf<'_>) {
        reply::send(endpoint, call, state, reply);
    }

    fn release(endpoint: &Arc<Self::Connection>, call: Node<Call>) {
        // A call that was answered has given back its credit already.
        if call.state.has_credit {
            endpoint.with(|live| {
                live.state.grant.call_dropped();
                live.state.recycle(call);
                Ok(())
            });
        } else {
            endpoint.quietly(|live| live.state.recycle(call));
        }
    }

    fn detach(endpoint: &Arc<Self::Connection>) {
        endpoint.end(Reason::Closed);
    }
}
