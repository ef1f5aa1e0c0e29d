// SPDX-License-Identifier: GPL-2.0

//! Taking in a reply: check it, fence the call's memory, and only then complete the RPC.

use super::{
    callback,
    calls::Reply,
    connection::{
        Connection,
        Session, //
    },
    staging::Staging, //
};
use crate::{
    endpoint::{
        Live,
        Reason, //
    },
    ib::{
        Invalidated,
        Received, //
    },
    os::trace,
    proto::{
        call::Placed,
        chunk::Flaw,
        credits,
        header::{
            self,
            Body,
            Direction,
            Message,
            Refusal, //
        },
        nfs, //
    },
    sunrpc::Awaiting, //
};
use kernel::prelude::*;

const ERR_CHUNK: Flaw = Flaw("the server could not use its header or chunks (ERR_CHUNK)");
const ERR_VERS: Flaw = Flaw("the server does not speak RPC-over-RDMA version 1 (ERR_VERS)");

pub(super) fn message(
    connection: &Connection,
    live: &mut Live<Connection>,
    received: Received,
) -> Result<(), Reason> {
    let Received {
        buffer,
        invalidated,
    } = received;
    let (client, bytes) = (&connection.client, buffer.as_ref());
    let traffic = &client.statistics.traffic;
    traffic.received(bytes.len());
    trace::xprtrdma_wc_receive(client.id, bytes.len());

    let message = Message::parse(bytes).ok();
    let callback = message.filter(|message| message.direction() == Some(Direction::Call));
    let reply = message.filter(|message| {
        callback.is_none() && !matches!(message.body, Body::OtherVersion(_) | Body::Padded)
    });
    // The key is invalid whatever becomes of the message.
    if let Some(proof) = invalidated {
        let is_fenced = remote_invalidation(live, reply.map(|reply| reply.xid), proof)?;
        client.statistics.remote_invalidates.add(is_fenced.into());
    }
    if let Some(callback) = callback {
        return callback::received(connection, live, &callback);
    }
    let Some(reply @ Message { xid, credits, .. }) = reply else {
        match message {
            Some(Message {
                xid,
                body: Body::OtherVersion(_),
                ..
            }) => trace::xprtrdma_reply_vers_err(client.id, xid, bytes.len()),
            Some(Message { xid, .. }) => {
                trace::xprtrdma_reply_hdr_err(client.id, xid, &"RDMA_MSGP")
            }
            None => trace::xprtrdma_reply_short_err(client.id, bytes.len()),
        }
        traffic.bad_messages.add(1);
        return Ok(());
    };
    let session = &mut live.state;
    let Some(call) = session.calls.get(xid).filter(|call| call.reply.is_none()) else {
        traffic.bad_messages.add(1);
        trace::xprtrdma_reply_rqst_err(client.id, xid, bytes.len());
        client.xprt.count_bad_xid();
        return Ok(());
    };

    trace::xprtrdma_reply(client.id, xid, credits);
    let placed = match reply.body {
        Body::Inline(lists, _) if lists.is_empty() => Ok(Placed::Inline),
        Body::Inline(lists, _) | Body::Chunked(lists) => {
            trace::xprtrdma_decode_seg(client.id, xid, lists.writable());
            Placed::check(
                &lists,
                matches!(reply.body, Body::Inline(..)),
                &call.exposure,
            )
        }
        Body::Error(Refusal::Chunk) => Err(ERR_CHUNK),
        Body::Malformed(flaw) => Err(flaw),
        _ => Err(ERR_VERS),
    };
    // The call changes nothing, so it can be sent again. That takes a new connection.
    if call.may_need_room
        && !call.is_abandoned()
        && placed == Err(ERR_CHUNK)
        && client.offer_more_room()
    {
        return Err(Reason::NO_ROOM);
    }
    session.resends.answered(call);
    // The NFS client would wait for 15 s before it asks again.
    if call.is_resent && placed == Ok(Placed::Inline) && nfs::is_still_in_progress(reply.inline()) {
        (call.is_delayed, session.resends.is_active) = (true, true);
        if let Some(endpoint) = client.endpoint() {
            endpoint.wake();
        }
    }
    if !call.is_null {
        connection.note_reply();
    }
    if call.is_sending {
        client.statistics.early_replies.add(1);
    }
    let start = bytes.len() - reply.inline().len();
    call.reply = Some(Reply {
        message: buffer,
        start,
        placed,
    });
    client
        .statistics
        .local_invalidates
        .add(call.exposure.fence(live.queues.send(), xid));

    let window = credits::window(session.requested, credits);
    if window != session.window {
        session.window = window;
        traffic.credits.set(window);
        client.xprt.show_window(window);
    }
    settle(connection, session, xid);
    Ok(())
}

/// Acts on a key that came with the reply to `xid`, or with some other message, and says whether
/// that fenced a region.
fn remote_invalidation(
    live: &mut Live<Connection>,
    xid: Option<u32>,
    proof: Invalidated,
) -> Result<bool, Reason> {
    let (calls, key) = (&mut live.state.calls, proof.key());
    if let Some(call) = xid
        .and_then(|xid| calls.get(xid))
        .filter(|call| call.exposure.has_key(key))
    {
        return Ok(call.exposure.invalidated(proof, live.queues.send()));
    }
    if calls.any(|call| call.exposure.is_exposed_to(key)) {
        return Err(Reason::GaveUp(
            "the server invalidated the memory of a call that it was not answering",
        ));
    }
    Ok(false)
}

/// Completes a call's RPC, if the reply is here and the server can no longer reach its memory.
pub(super) fn settle(connection: &Connection, session: &mut Session, xid: u32) {
    let Some((reply, staging)) = session.calls.take_settled(xid, &mut session.regions) else {
        return;
    };
    if let Some(reply) = reply {
        if let Some(rpc) = connection.client.xprt.find(xid) {
            deliver(connection, xid, &reply, &staging, rpc);
        }
    }
    session.staging.give_back(staging);
}

fn deliver(connection: &Connection, xid: u32, reply: &Reply, staging: &Staging, rpc: Awaiting<'_>) {
    let (id, statistics) = (connection.client.id, &connection.client.statistics);
    let inline = &reply.message.as_ref()[reply.start..];
    let checked = reply.placed.and_then(|placed| {
        if let Placed::Whole(len) = placed {
            let first = match &staging.reply {
                Some(pages) => pages.word_at(0),
                None => rpc.first_word(),
            };
            header::check_xid(xid, first.filter(|_| len >= 4))?;
        }
        Ok(placed)
    });
    let mut len = inline.len();
    if let Ok(Placed::Data(placed) | Placed::Whole(placed)) = checked {
        statistics.bytes_placed.add(placed);
        statistics.traffic.bytes_received.add(placed);
        len += placed;
    }
    statistics.bytes_copied_in.add(inline.len());
    trace::xprtrdma_fixup(id, xid, inline.len());
    trace::xprtrdma_complete(id, xid, len);
    match checked {
        Ok(Placed::Inline) => rpc.complete(inline),
        Ok(Placed::Data(len)) => rpc.complete_around(len, inline),
        Ok(Placed::Whole(len)) => match &staging.reply {
            Some(pages) => rpc.complete_from(pages, len),
            None => rpc.complete_in_place(len),
        },
        Err(flaw) => {
            statistics.traffic.bad_messages.add(1);
            match flaw {
                ERR_CHUNK => trace::xprtrdma_err_chunk(id, xid, &flaw),
                ERR_VERS => trace::xprtrdma_err_vers(id, xid, &flaw),
                _ => trace::xprtrdma_reply_hdr_err(id, xid, &flaw),
            }
            connection.log_failure(xid, flaw);
            rpc.fail(EIO);
        }
    }
}
