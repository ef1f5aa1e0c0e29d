// SPDX-License-Identifier: GPL-2.0

//! Sorting what arrives, and handing whole calls to server threads.

use super::connection::{
    is_congested,
    Connection,
    Session, //
};
use crate::{
    endpoint::{
        Endpoint,
        Live,
        Reason, //
    },
    ib::Buffer,
    os::{
        self,
        fifo::Node,
        log,
        pages::Pages, //
    },
    proto::{
        chunk::Flaw,
        gather::{
            Gather,
            Layout, //
        },
        header::{
            Body,
            Direction,
            Message,
            Refusal, //
        },
        scatter::Items, //
    },
    sunrpc::{
        self,
        Incoming, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(super) type Call = sunrpc::Call<Buffer, State>;

/// What is known of a call besides its message, which has its chunk lists.
#[derive(Default)]
pub(super) struct State {
    pub(super) xid: u32,
    /// Where the inline part of the RPC message begins.
    start: usize,
    pub(super) layout: Layout,
    pub(super) sink: Option<Node<Pages>>,
    pub(super) items: Items,
    pub(super) refusal: Option<Refusal>,
    pub(super) has_credit: bool,
}

impl Connection {
    pub(super) fn log_refusal(&self, xid: u32, Flaw(why): Flaw) {
        self.traffic.bad_messages.add(1);
        if os::may_log() {
            log!(
                pr_warn,
                "refused call {xid:#010x} from {}: {why}",
                self.peer
            );
        }
    }

    /// Queues a call to be answered with `ERR_CHUNK`.
    pub(super) fn refuse(&self, session: &mut Session, mut call: Node<Call>, flaw: Flaw) {
        self.log_refusal(call.state.xid, flaw);
        call.state.refusal.get_or_insert(Refusal::Chunk);
        session.to_refuse.push_back(call);
    }
}

pub(super) fn message(
    connection: &Connection,
    live: &mut Live<Connection>,
    buffer: Buffer,
) -> Result<(), Reason> {
    let bytes = buffer.as_ref();
    if connection.traffic.receives.get() == 0 {
        live.queues.domain().id().confirm();
    }
    connection.traffic.received(bytes.len());
    connection.counters.receives.increment();

    let session = &mut live.state;
    let message = Message::parse(bytes).ok();
    let Some(message) = message.filter(|message| !matches!(message.body, Body::Error(_))) else {
        connection.traffic.bad_messages.add(1);
        return Ok(());
    };
    if message.direction() == Some(Direction::Reply) {
        if !session.callbacks.replied(&message) {
            connection.traffic.bad_messages.add(1);
        }
        return Ok(());
    }

    let layout = Gather::new(&message, connection.max_call).map(|gather| gather.layout());
    let state = State {
        xid: message.xid,
        start: bytes.len() - message.inline().len(),
        layout: layout.unwrap_or_default(),
        refusal: match message.body {
            Body::OtherVersion(version) => Some(Refusal::Version(version)),
            _ => None,
        },
        has_credit: true,
        ..State::default()
    };
    let mut call = session
        .spare
        .pop_front()
        .ok_or(Reason::Verb("taking in a call", ENOMEM))?;
    (call.message, call.state) = (Some(buffer), state);
    session.grant.call_arrived();
    match layout {
        Ok(Layout::Inline) => session.ready.push_back(call),
        Ok(_) => session.to_pull.push_back(call),
        Err(flaw) => connection.refuse(session, call, flaw),
    }
    Ok(())
}

/// Gives a server thread the next call, if the client is taking its replies.
pub(super) fn hand_over(endpoint: &Arc<Endpoint<Connection>>, thread: Incoming<'_, Buffer, State>) {
    let is_open = endpoint.with(|live| {
        let next = if is_congested(live) {
            None
        } else {
            live.state.ready.pop_front()
        };
        if let Some(mut call) = next {
            let (start, layout, mut sink) =
                (call.state.start, call.state.layout, call.state.sink.take());
            let loaded = thread.load(
                call,
                start,
                layout,
                sink.as_deref_mut().unwrap_or(&mut Pages::default()),
            );
            live.state.sinks.give_back(sink);
            if let Err(call) = loaded {
                endpoint.side.refuse(
                    &mut live.state,
                    call,
                    Flaw("the call does not fit a server thread"),
                );
            }
        }
        Ok(())
    });
    if let (None, Some(xprt)) = (is_open, endpoint.side.xprt.as_ref()) {
        xprt.set_ready(false);
    }
}
