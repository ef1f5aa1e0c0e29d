// SPDX-License-Identifier: GPL-2.0

//! Calls from the server on the client's connection (RFC 8167). They have credits of their own.

use super::connection::{
    Open,
    CALLBACK_CREDITS, //
};
use crate::{
    endpoint::{
        Action,
        Reason, //
    },
    os::{
        page_refs::ToDevice,
        trace, //
    },
    proto::header::{
        Body,
        FixedFields,
        Message,
        RdmaError, //
    },
    sunrpc::XdrBuf, //
};
use kernel::prelude::*;

/// Hands a callback to the NFS client's service for them.
pub(super) fn on_call(open: &mut Open<'_>, message: &Message<'_>) -> Result<(), Reason> {
    let client = &open.connection.client;
    trace::xprtrdma_cb_call(client.id, message.xid, message.body.inline().len());
    if client.xprt.callbacks() >= 2 * CALLBACK_CREDITS as usize || open.is_clogged() {
        client.statistics.traffic.bad_messages.add(1);
        return Ok(());
    }
    let delivered = match message.body {
        Body::Inline(lists, call) if lists.is_empty() => {
            client.xprt.deliver_callback(call, open.connection.serial)
        }
        // Chunks are not supported in this direction.
        _ => Err(EMSGSIZE),
    };
    match delivered {
        Err(EMSGSIZE) => {
            client.statistics.traffic.bad_messages.add(1);
            refuse(open, message.xid).map_err(Action::RefuseCallback.failed())
        }
        // The server learns of a lost callback only by losing the connection.
        other => other.map_err(Action::ReceiveCallback.failed()),
    }
}

pub(super) fn send_reply(open: &mut Open<'_>, xid: u32, reply: &XdrBuf<'_, ToDevice>) -> Result {
    let client = &open.connection.client;
    trace::xprtrdma_cb_reply(client.id, xid, reply.layout().len());
    match open.submit_plain(
        FixedFields {
            xid,
            credits: CALLBACK_CREDITS,
        },
        reply,
        open.state.limits.agreed.send,
    ) {
        Err(EMSGSIZE) => refuse(open, xid),
        other => other.map(|len| client.statistics.traffic.sent(len)),
    }
}

fn refuse(open: &mut Open<'_>, xid: u32) -> Result {
    let len = open.submit_error(
        FixedFields {
            xid,
            credits: CALLBACK_CREDITS,
        },
        RdmaError::Chunk,
    )?;
    open.connection.client.statistics.traffic.sent(len);
    Ok(())
}
