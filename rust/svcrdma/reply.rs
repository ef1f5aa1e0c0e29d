// SPDX-License-Identifier: GPL-2.0

//! Sending a reply: its Writes and its Send go out as one chain.

use super::{
    connection::{
        fill_receives,
        is_backlogged,
        transfer_cut,
        Connection, //
    },
    receive::{
        Call,
        State, //
    },
    service::Event,
    settings, //
};
use crate::{
    endpoint::{
        Composed,
        Endpoint,
        Inline,
        Live,
        Reason, //
    },
    ib::{
        Chain,
        Flushed,
        Op,
        Remote, //
    },
    os::{
        fifo::Node,
        trace, //
    },
    proto::{
        header::{
            Fixed,
            Message,
            Refusal,
            MIN_SIZE, //
        },
        scatter::{
            Scatter,
            SMALL_WRITE_CHUNK, //
        }, //
    },
    sunrpc::XdrBuf, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Ends a call's use of its credit, posts a Receive in its place, and returns the new grant.
fn conclude(live: &mut Live<Connection>, state: &mut State) -> Result<Fixed, Reason> {
    live.state.end_call(state);
    fill_receives(live)?;
    Ok(Fixed {
        xid: state.xid,
        credits: live.state.grant.value(live.queues.posted_receives()),
    })
}

pub(super) fn send(
    endpoint: &Arc<Endpoint<Connection>>,
    call: &[u8],
    state: &mut State,
    reply: &XdrBuf<'_>,
) {
    endpoint.insist("sending a reply", |live| {
        let fixed = conclude(live, state)?;
        Ok(submit(&endpoint.side, live, fixed, (call, state), reply))
    });
}

/// Submits everything or nothing.
fn submit(
    connection: &Connection,
    live: &mut Live<Connection>,
    fixed: Fixed,
    (call, state): (&[u8], &State),
    reply: &XdrBuf<'_>,
) -> Result {
    let (len, threshold) = (reply.shape().len(), live.state.agreed.send);
    // A probe is what lets go of the pages on a connection that falls quiet.
    let may_splice = settings::PROBE_INTERVAL.get() > 0;
    if !state.has_chunks && MIN_SIZE + len <= threshold {
        let send = live.compose_plain(fixed, reply, threshold, may_splice)?;
        return finish(connection, live, fixed.xid, Chain::default(), send, 0);
    }

    let word_at = |at| reply.word_at(at);
    let scatter = Message::parse(call)
        .and_then(|call| Scatter::new(call.lists(), len, &state.items, word_at, threshold));
    let scatter = match scatter {
        Ok(scatter) => scatter,
        Err(flaw) => {
            match flaw {
                SMALL_WRITE_CHUNK => trace::svcrdma_small_wrch_err(live.id, fixed.xid, &flaw),
                _ => trace::svcrdma_send_err(live.id, fixed.xid, &flaw),
            }
            connection.log_refusal(fixed.xid, flaw);
            return submit_error(connection, live, fixed, Refusal::Chunk);
        }
    };
    let inline = match may_splice && scatter.is_all_inline() {
        true => Inline::Whole,
        false => Inline::Copied(scatter.inline()),
    };
    let key = (live.state.agreed.remote_invalidate).then(|| scatter.handle_to_invalidate());
    let send = live.compose(
        |writer| scatter.write_header(fixed, writer),
        reply,
        inline,
        key.flatten(),
    )?;
    let (mut chain, queue) = (Chain::default(), live.queues.send());
    scatter.writes(|range, mut segment| -> Result {
        trace::svcrdma_encode_wseg(connection.id, fixed.xid, [segment]);
        connection.door.service.count(Event::Write);
        for piece in reply.shape().split(range, transfer_cut(queue)) {
            let place = segment.take(piece.len());
            let remote = Remote {
                key: place.handle,
                address: place.offset,
            };
            chain.push(queue.ticket()?, Op::Write(reply.lease(piece)?, remote));
        }
        Ok(())
    })?;
    let (items, rest) = scatter.written();
    if items > 0 {
        trace::svcrdma_post_write_chunk(live.id, fixed.xid, items);
    }
    if rest > 0 {
        trace::svcrdma_post_reply_chunk(live.id, fixed.xid, rest);
    }
    finish(connection, live, fixed.xid, chain, send, items + rest)
}

/// Submits a chain that writes `written` bytes, and the Send that ends it.
fn finish(
    connection: &Connection,
    live: &mut Live<Connection>,
    xid: u32,
    mut chain: Chain<Node<Call>>,
    Composed { op, len, copied }: Composed,
    written: usize,
) -> Result {
    let queue = live.queues.send();
    chain.push(queue.ticket()?, op);
    if queue.backlog() > 0 {
        trace::svcrdma_sq_full(connection.id, xid, len);
        connection.door.service.count(Event::Delay);
    }
    queue.submit(chain);
    trace::svcrdma_send_pullup(connection.id, xid, copied);
    trace::svcrdma_post_send(connection.id, xid, len);
    connection.traffic.sent(len + written);
    Ok(())
}

fn submit_error(
    connection: &Connection,
    live: &mut Live<Connection>,
    fixed: Fixed,
    why: Refusal,
) -> Result {
    let len = live.send_error(fixed, why)?;
    match why {
        Refusal::Version(_) => trace::svcrdma_err_vers(live.id, fixed.xid, len),
        Refusal::Chunk => trace::svcrdma_err_chunk(live.id, fixed.xid, len),
    }
    connection.traffic.sent(len);
    Ok(())
}

/// Answers the calls that no server thread will see.
pub(super) fn send_refusals(
    connection: &Connection,
    live: &mut Live<Connection>,
) -> Result<Flushed, Reason> {
    while !live.state.to_refuse.is_empty() && !is_backlogged(live) {
        let Some(mut call) = live.state.to_refuse.pop_front() else {
            break;
        };
        let fixed = conclude(live, &mut call.state)?;
        let submitted = submit_error(
            connection,
            live,
            fixed,
            call.state.refusal.unwrap_or(Refusal::Chunk),
        );
        if Flushed::unless_short(submitted).map_err(Reason::verb("sending an error"))?
            == Flushed::Starved
        {
            live.state.to_refuse.push_front(call);
            return Ok(Flushed::Starved);
        }
        live.state.recycle(call);
    }
    Ok(Flushed::Done)
}
