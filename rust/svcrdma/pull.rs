// SPDX-License-Identifier: GPL-2.0

//! Pulling a call's Read chunks into pages that a server thread will swap for its own.

use super::{
    budget::Share,
    connection::{
        is_backlogged,
        transfer_cut,
        Connection,
        Session,
        BYTE_BUDGET, //
    },
    receive::Call,
    service::Event, //
};
use crate::{
    endpoint::{
        Live,
        Reason, //
    },
    ib::{
        Chain,
        Flushed,
        Op,
        Remote,
        SendQueue, //
    },
    os::{
        fifo::{
            Fifo,
            Node, //
        },
        pages::{
            Pages,
            PAGE, //
        },
        trace, //
    },
    proto::{
        chunk::Flaw,
        gather::{
            Gather,
            Layout,
            Source, //
        },
        header::{
            self,
            Message, //
        },
        shape::Part, //
    }, //
};
use core::mem;
use kernel::prelude::*;

/// A connection's pages for calls. Its share of the budget covers those kept for reuse too.
pub(super) struct Sinks {
    spare: Fifo<Pages>,
    spare_bytes: usize,
    was_used: bool,
    share: Share,
}

impl Sinks {
    pub(super) fn new(share: Share) -> Self {
        Self {
            spare: Fifo::default(),
            spare_bytes: 0,
            was_used: false,
            share,
        }
    }

    /// Returns `None` if the call must wait for its turn.
    fn take(&mut self, len: usize) -> Result<Option<Node<Pages>>> {
        // The connection's own limit allows one call of any size.
        if self.share.used() > 0 && self.share.used() + len > BYTE_BUDGET {
            return Ok(None);
        }
        self.was_used = true;
        let mut sink = self.pop().map_or_else(|| Node::new(Pages::default()), Ok)?;
        let size = sink.capacity().max(len.next_multiple_of(PAGE.get()));
        let is_covered = self.share.take(size);
        self.shed();
        if !is_covered {
            return Ok(None);
        }
        sink.grow(len).inspect_err(|_| self.share.give(size))?;
        Ok(Some(sink))
    }

    fn pop(&mut self) -> Option<Node<Pages>> {
        (self.spare.pop_front()).inspect(|sink| self.spare_bytes -= sink.capacity())
    }

    /// Frees the spare pages that the share no longer covers.
    fn shed(&mut self) {
        while self.spare_bytes > self.share.spare() && self.pop().is_some() {}
    }

    pub(super) fn give_back(&mut self, sink: Option<Node<Pages>>) {
        if let Some(sink) = sink {
            self.share.give(sink.capacity());
            self.spare_bytes += sink.capacity();
            self.spare.push_front(sink);
            self.shed();
        }
    }

    /// Frees the spare pages after a burst, or if none was needed since the last time.
    pub(super) fn trim(&mut self, is_burst_over: bool) {
        if !mem::take(&mut self.was_used) || is_burst_over || self.spare.is_empty() {
            self.share.trim();
            self.shed();
        }
    }
}

/// Starts as many of the waiting calls as the budget and the send queue allow.
pub(super) fn start(
    connection: &Connection,
    live: &mut Live<Connection>,
) -> Result<Flushed, Reason> {
    while let Some(mut call) = live.state.to_pull.pop_front() {
        if call.state.layout == Layout::Inline {
            live.state.ready.push_back(call);
            continue;
        }
        let (xid, len) = (call.state.xid, call.state.layout.sink_len());
        let sink = match is_backlogged(live) {
            true => None,
            false => live.state.sinks.take(len).transpose(),
        };
        let Some(sink) = sink else {
            live.state.to_pull.push_front(call);
            break;
        };
        let chain = sink.and_then(|sink| {
            let Call { message, state, .. } = &mut *call;
            let message = message.as_ref().ok_or(EINVAL)?;
            reads(
                connection,
                live.queues.send(),
                message.as_ref(),
                state.sink.insert(sink),
            )
        });
        match chain {
            Ok(mut chain) => match chain.tag(call) {
                Some(call) => finished(connection, &mut live.state, call),
                None => {
                    trace::svcrdma_post_read_chunk(live.id, xid, len);
                    live.queues.send().submit(chain);
                }
            },
            Err(ENOMEM) => {
                live.state.sinks.give_back(call.state.sink.take());
                live.state.to_pull.push_front(call);
                return Ok(Flushed::Starved);
            }
            Err(error) => return Err(Reason::Verb("preparing to read a chunk", error)),
        }
    }
    Ok(Flushed::Done)
}

/// Copies the parts of a call that we have into `sink`, and returns the Reads for the others.
fn reads(
    connection: &Connection,
    queue: &mut SendQueue<Node<Call>>,
    message: &[u8],
    sink: &mut Pages,
) -> Result<Chain<Node<Call>>> {
    let gather =
        Message::parse(message).and_then(|message| Gather::new(&message, connection.door.max_call));
    let (mut chain, cut) = (Chain::default(), transfer_cut(queue));
    gather.map_err(|_| EINVAL)?.pieces(|mut at, source| {
        let mut segment = match source {
            Source::Local(bytes) => return sink.write(at, bytes),
            Source::Remote(segment) => segment,
        };
        connection.door.service.count(Event::Read);
        while segment.length > 0 {
            let (base, len) = (at, segment.len());
            let piece = segment.take(cut.first(Part { base, len }, PAGE));
            let remote = Remote {
                key: piece.handle,
                address: piece.offset,
            };
            chain.push(
                queue.ticket()?,
                Op::Read(sink.lease(at..at + piece.len())?, remote),
            );
            at += piece.len();
        }
        Ok(())
    })?;
    Ok(chain)
}

/// Queues a call whose Reads have all completed.
pub(super) fn finished(connection: &Connection, session: &mut Session, call: Node<Call>) {
    let (xid, len) = (call.state.xid, call.state.layout.sink_len());
    trace::svcrdma_wc_read(connection.id, xid, len);
    connection.traffic.bytes_received.add(len);
    match check(connection, &call) {
        Ok(()) => {
            trace::svcrdma_read_finished(connection.id, xid, len);
            session.ready.push_back(call);
        }
        Err(flaw) => connection.refuse(session, call, flaw),
    }
}

/// Checks what could not be checked before the chunks were here.
fn check(connection: &Connection, Call { message, state, .. }: &Call) -> Result<(), Flaw> {
    let word_at = |at| state.sink.as_ref()?.word_at(at);
    if let Layout::Flat { .. } = state.layout {
        header::check_xid(state.xid, word_at(0))?;
    }
    let message = Message::parse(message.as_ref().map_or(&[], AsRef::as_ref))?;
    Gather::new(&message, connection.door.max_call)?.check_counts(word_at)
}
