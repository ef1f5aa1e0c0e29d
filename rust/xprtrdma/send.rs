// SPDX-License-Identifier: GPL-2.0

//! Sending a call: its registrations and its Send go out as one chain.

use super::connection::{
    has_room,
    Connection, //
};
use crate::{
    endpoint::{
        Endpoint,
        Live,
        Reason, //
    },
    frwr::Exposure,
    ib::{
        Chain,
        Op, //
    },
    proto::{
        call::{
            Offered,
            Plan,
            Role, //
        },
        chunk::Flaw,
        header::Fixed,
        xdr::Writer, //
    },
    sunrpc::Outgoing, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Returns what to tell sunrpc, or `None` if the endpoint has ended.
pub(super) fn call(endpoint: &Arc<Endpoint<Connection>>, rpc: &Outgoing<'_>) -> Option<Result> {
    let connection = &endpoint.side;
    let client = &connection.client;
    endpoint.with(|live| {
        if live.state.calls.get(rpc.xid()).is_some() {
            return Err(Reason::GaveUp("a call had to be sent again"));
        }
        if !has_room(live) {
            live.state.is_blocked = true;
            return Ok(Err(client.xprt.block()));
        }
        // No other connection would do better, so only this RPC fails.
        let fail = |flaw| {
            client.statistics.failed_calls.add(1);
            connection.log_failure(rpc.xid(), flaw);
            rpc.fail(EIO);
            Ok(Ok(()))
        };
        let plan = match Plan::new(rpc.call().shape(), rpc.reply().shape(), &live.state.terms) {
            Ok(plan) => plan,
            Err(flaw) => return fail(flaw),
        };
        // The reply must find a Receive.
        let needed = live.state.calls.len() + 1;
        live.fill_receives(needed + live.state.slack)?;
        if live.queues.posted_receives() < needed {
            return Ok(Err(ENOBUFS));
        }

        let (mut exposure, regions) = (Exposure::default(), live.state.regions.count());
        let submitted = submit(connection, live, rpc, &plan, &mut exposure);
        client
            .statistics
            .regions_made
            .add(live.state.regions.count().saturating_sub(regions));
        exposure.release(&mut live.state.regions);
        client.statistics.regions.set(live.state.regions.count());
        match submitted {
            Ok(()) if mem::take(&mut live.state.is_dormant) => endpoint.wake(),
            Ok(()) => {}
            Err(ENOMEM) => return Ok(Err(ENOBUFS)),
            Err(EFAULT) => return fail(Flaw("the device cannot register its bounce buffers")),
            Err(error) => return Err(Reason::Verb("registering memory", error)),
        }
        Ok(Ok(()))
    })
}

/// Submits everything or nothing. After a failure, `exposure` has the regions taken so far.
fn submit(
    connection: &Connection,
    live: &mut Live<Connection>,
    rpc: &Outgoing<'_>,
    plan: &Plan,
    exposure: &mut Exposure<u32>,
) -> Result {
    let (xid, call, reply) = (rpc.xid(), rpc.call(), rpc.reply());
    let (session, queues) = (&mut live.state, &mut live.queues);
    let (room, ticket, mut message) = (
        session.calls.room()?,
        queues.send().ticket()?,
        queues.send().buffer()?,
    );

    let mut chain = Chain::default();
    let offered = plan
        .reply
        .clone()
        .map(|(role, range)| (&reply, role, range));
    for (buffer, role, range) in [Some((&call, Role::Read, plan.read.clone())), offered]
        .into_iter()
        .flatten()
    {
        for piece in buffer.shape().split(range, session.regions.pages()) {
            exposure.add(
                &mut session.regions,
                queues,
                &mut chain,
                (xid, role, buffer.lease(piece)?),
            )?;
        }
    }

    let mut writer = Writer::new(message.as_mut());
    let credits = session.requested as u32;
    plan.write_header(Fixed { xid, credits }, exposure, &mut writer)?;
    let header = writer.len();
    call.copy_to(plan.inline.iter().cloned(), &mut writer)?;
    let len = writer.len();
    message.truncate(len);
    chain.push(ticket, Op::Send(message, None));
    queues.send().submit(chain);

    let statistics = &connection.client.statistics;
    for role in [Role::Read, Role::Write, Role::Reply] {
        exposure
            .segments(role)
            .for_each(|segment| statistics.offered(role, segment.len()));
    }
    statistics.traffic.sent(len + plan.read.len());
    statistics.bytes_copied_out.add(len - header);
    statistics.long_calls.add(plan.is_long().into());
    session.calls.insert(room, xid, mem::take(exposure));
    Ok(())
}
