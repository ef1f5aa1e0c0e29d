// SPDX-License-Identifier: GPL-2.0

//! Sending a reply: its Writes and its Send go out as one chain.

use super::{
    connection::{
        fill_receives,
        is_backlogged,
        Connection, //
    },
    receive::State, //
};
use crate::{
    endpoint::{
        Endpoint,
        Live,
        Reason,
        RETRY_DELAY, //
    },
    ib::{
        Chain,
        Flushed,
        Op,
        Remote, //
    },
    proto::{
        header::{
            Fixed,
            Message,
            Refusal, //
        },
        scatter::Scatter, //
    },
    sunrpc::XdrBuf, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// How many times a server thread tries to find memory for a reply.
const TRIES: usize = 200;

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
    let connection = &endpoint.side;
    for _ in 0..TRIES {
        let attempt = endpoint.with(|live| {
            let fixed = conclude(live, state)?;
            let scatter = Message::parse(call).and_then(|call| {
                let (len, threshold) = (reply.shape().len(), live.state.agreed.send);
                Scatter::new(
                    call.lists(),
                    len,
                    &state.items,
                    |at| reply.word_at(at),
                    threshold,
                )
            });
            let submitted = match scatter {
                Ok(scatter) => submit(connection, live, fixed, &scatter, reply),
                Err(flaw) => {
                    connection.log_refusal(fixed.xid, flaw);
                    submit_error(connection, live, fixed, Refusal::Chunk)
                }
            };
            Flushed::unless_short(submitted).map_err(Reason::verb("sending a reply"))
        });
        if attempt != Some(Flushed::Starved) {
            return;
        }
        fsleep(Delta::from_millis(RETRY_DELAY as i64));
    }
    // Closing is how the client learns that a reply was lost (RFC 8166, 4.5.4).
    endpoint.end(Reason::Verb("sending a reply", ENOMEM));
}

/// Submits everything or nothing.
fn submit(
    connection: &Connection,
    live: &mut Live<Connection>,
    fixed: Fixed,
    scatter: &Scatter<'_>,
    reply: &XdrBuf<'_>,
) -> Result {
    let message = live.compose(|writer| {
        scatter.write_header(fixed, writer)?;
        reply.copy_to(scatter.inline(), writer)
    })?;
    let (mut chain, mut bytes) = (Chain::default(), message.as_ref().len());
    let queue = live.queues.send();
    scatter.writes(|range, mut segment| -> Result {
        bytes += range.len();
        connection.counters.writes.increment();
        for piece in reply.shape().split(range, queue.transfer_pages()) {
            let place = segment.take(piece.len());
            let remote = Remote {
                key: place.handle,
                address: place.offset,
            };
            chain.push(queue.ticket()?, Op::Write(reply.lease(piece)?, remote));
        }
        Ok(())
    })?;
    let invalidate = live
        .state
        .agreed
        .remote_invalidate
        .then(|| scatter.handle_to_invalidate());
    chain.push(queue.ticket()?, Op::Send(message, invalidate.flatten()));
    if queue.backlog() > 0 {
        connection.counters.delayed.increment();
    }
    queue.submit(chain);
    connection.traffic.sent(bytes);
    Ok(())
}

fn submit_error(
    connection: &Connection,
    live: &mut Live<Connection>,
    fixed: Fixed,
    why: Refusal,
) -> Result {
    connection
        .traffic
        .sent(live.send_message(|writer| Ok(fixed.write_error(why, writer)?))?);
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
