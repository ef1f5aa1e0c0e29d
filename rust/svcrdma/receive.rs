// SPDX-License-Identifier: GPL-2.0

//! Sorting what arrives, and handing whole calls to server threads.

use super::{
    connection::{
        can_serve,
        Connection,
        Session, //
    },
    service::Event, //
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
        pages::Pages,
        trace, //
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
            Refusal,
            BAD_PROCEDURE, //
        },
        nfs,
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
    pub(super) has_chunks: bool,
    /// The most that its reply can put in chunks, and how much of the budget it has for that.
    pub(super) chunk_room: usize,
    pub(super) promised: usize,
    pub(super) layout: Layout,
    pub(super) sink: Option<Node<Pages>>,
    pub(super) items: Items,
    pub(super) refusal: Option<Refusal>,
    pub(super) has_credit: bool,
}

impl Connection {
    pub(super) fn log_refusal(&self, xid: u32, why: Flaw) {
        self.traffic.bad_messages.add(1);
        self.last_error.set(why);
        if os::may_log() {
            log!(
                pr_warn,
                "refused call {xid:#010x} from {}: {why}",
                self.peer
            );
        }
    }

    /// Counts a message that gets no answer. That is no reason to end the connection.
    fn discard(&self, why: Flaw) -> Result<(), Reason> {
        self.traffic.bad_messages.add(1);
        self.last_error.set(why);
        Ok(())
    }

    /// Queues a call to be answered with `ERR_CHUNK`.
    pub(super) fn refuse(&self, session: &mut Session, mut call: Node<Call>, flaw: Flaw) {
        match call.state.refusal {
            Some(_) => trace::svcrdma_decode_badvers_err(self.id, call.state.xid, 0),
            None if flaw == BAD_PROCEDURE => {
                trace::svcrdma_decode_badproc_err(self.id, call.state.xid, &flaw)
            }
            None => trace::svcrdma_decode_parse_err(self.id, call.state.xid, &flaw),
        }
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
    connection.door.service.count(Event::Receive);

    let session = &mut live.state;
    trace::svcrdma_wc_recv(connection.id, bytes.len());
    let message = match Message::parse(bytes) {
        Ok(Message {
            body: Body::Error(_),
            ..
        }) => {
            trace::svcrdma_decode_drop_err(connection.id, bytes.len());
            return connection.discard(Flaw("the client sent RDMA_ERROR"));
        }
        Ok(message) => message,
        Err(flaw) => {
            trace::svcrdma_decode_short_err(connection.id, bytes.len());
            return connection.discard(flaw);
        }
    };
    if message.direction() == Some(Direction::Reply) {
        return match session.callbacks.replied(&message) {
            true => Ok(()),
            false => connection.discard(Flaw("a reply answers no callback, or has chunks")),
        };
    }

    let (id, xid, lists) = (connection.id, message.xid, message.lists());
    trace::svcrdma_decode_rqst(id, xid, message.credits);
    if !lists.is_empty() {
        trace::svcrdma_decode_rseg(id, xid, lists.reads().map(|(_, segment)| segment));
        trace::svcrdma_decode_wseg(id, xid, lists.writable());
    }
    let layout = Gather::layout_of(&message, connection.door.max_call);
    session.was_inline = layout == Ok(Layout::Inline);
    let offered = lists.writable().map(|segment| segment.len());
    let chunk_room = offered
        .fold(0, usize::saturating_add)
        .min(connection.door.max_call);
    // This must be the start of the call just as nfsd will see it.
    let is_simple = nfs::has_one_result(match layout {
        Ok(Layout::Inline) => message.inline(),
        Ok(Layout::Split { position, .. }) => message.inline().get(..position).unwrap_or(&[]),
        _ => &[],
    });
    let is_null_behind_others = !session.to_pull.is_empty() && nfs::is_null(message.inline());
    let state = State {
        xid,
        chunk_room,
        has_chunks: !lists.is_empty(),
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
    call.gap_reach = match is_simple {
        true => 0,
        false => chunk_room + session.agreed.send,
    };
    session.grant.call_arrived();
    match layout {
        // Our client takes the answer to a NULL call as a sign that nfsd has seen all earlier calls.
        Ok(Layout::Inline) if is_null_behind_others => session.to_pull.push_back(call),
        Ok(Layout::Inline) => session.ready.push_back(call),
        Ok(_) => session.to_pull.push_back(call),
        Err(flaw) => connection.refuse(session, call, flaw),
    }
    Ok(())
}

/// Gives a server thread the next call, if there is room for its reply.
pub(super) fn hand_over(endpoint: &Arc<Endpoint<Connection>>, thread: Incoming<'_, Buffer, State>) {
    let is_open = endpoint.with(|live| {
        if endpoint.side.summons.answer() && endpoint.poll(live)? {
            endpoint.poll_soon();
        }
        let next = can_serve(live)
            .then(|| live.state.ready.pop_front())
            .flatten();
        if let Some(mut call) = next {
            let (start, layout, mut sink) =
                (call.state.start, call.state.layout, call.state.sink.take());
            trace::svcrdma_dispatch(live.id, call.state.xid, layout.sink_len());
            let loaded = thread.load(call, start, layout, sink.as_deref_mut());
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
