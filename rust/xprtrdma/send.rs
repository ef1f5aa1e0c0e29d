// SPDX-License-Identifier: GPL-2.0

//! Sending a call: its registrations and its Send go out as one chain.

use super::{
    connection::{
        has_room,
        Connection, //
    },
    resend,
    staging::Staging, //
};
use crate::{
    endpoint::{
        Composed,
        Endpoint,
        Inline,
        Live,
        Reason, //
    },
    frwr::Exposure,
    ib::{
        Chain,
        Op, //
    },
    os::{
        pages::{
            Pages,
            PAGE, //
        },
        trace,
        Errno, //
    },
    proto::{
        call::{
            Plan,
            Role,
            Terms, //
        },
        chunk::Flaw,
        header::Fixed,
        nfs::Program,
        shape::Shape, //
    },
    sunrpc::{
        Outgoing,
        XdrBuf, //
    }, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

/// With this many calls in flight, a Send's completion seldom needs an interrupt of its own. Then
/// waiting for it costs less than copying the call's pages.
const BUSY: usize = 8;

/// Why a call was not sent.
enum Unsent {
    /// No other connection would do better, so only this RPC fails.
    Flawed(Flaw),
    Failed(Error),
}

impl From<Error> for Unsent {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Returns what to tell sunrpc, or `None` if the endpoint has ended.
pub(super) fn call(endpoint: &Arc<Endpoint<Connection>>, rpc: &Outgoing<'_>) -> Option<Result> {
    let connection = &endpoint.side;
    let client = &connection.client;
    endpoint.with(|live| {
        let block = |live: &mut Live<Connection>| {
            live.state.is_blocked = true;
            Ok(Err(client.xprt.block()))
        };
        if live.state.calls.get(rpc.xid()).is_some() {
            return Err(Reason::GaveUp("a call had to be sent again"));
        }
        if mem::take(&mut live.state.is_dormant) {
            endpoint.wake();
        }
        if !has_room(live) {
            return block(live);
        }
        // The reply must find a Receive.
        let needed = live.state.calls.len() + 1;
        live.fill_receives(needed + live.state.slack)?;
        if live.queues.posted_receives() < needed {
            return Ok(Err(ENOBUFS));
        }

        let may_be_discarded = resend::may_be_discarded(rpc);
        if may_be_discarded && !mem::replace(&mut live.state.resends.is_active, true) {
            endpoint.wake();
        }
        let should_ask = resend::should_ask_for_credits(live, may_be_discarded);
        if may_be_discarded || should_ask {
            live.state.resends.null = (program(rpc), rpc.timeout());
        }
        if should_ask {
            match resend::ask_for_credits(connection, live) {
                Ok(()) => return block(live),
                Err(_) if may_be_discarded => return Ok(Err(ENOBUFS)),
                Err(_) => {}
            }
        }

        match choose_and_submit(connection, live, rpc) {
            Ok(()) => Ok(Ok(())),
            Err(Unsent::Flawed(flaw)) => {
                client.statistics.failed_calls.add(1);
                trace::xprtrdma_marshal_failed(client.id, rpc.xid(), &flaw);
                connection.log_failure(rpc.xid(), flaw);
                rpc.fail(EIO);
                Ok(Ok(()))
            }
            // The next reply frees what this call needs, sooner than sunrpc would try again.
            Err(Unsent::Failed(ENOMEM)) if live.state.calls.len() > 0 => {
                live.state.affordable = live.state.calls.len();
                block(live)
            }
            Err(Unsent::Failed(ENOMEM)) => Ok(Err(ENOBUFS)),
            Err(Unsent::Failed(error)) => Err(Reason::Verb("registering memory", error)),
        }
    })
}

fn program(rpc: &Outgoing<'_>) -> Program {
    let word_at = |at| rpc.call().word_at(at).unwrap_or(0);
    Program {
        number: word_at(12),
        version: word_at(16),
    }
}

/// Whose memory a call's chunks lie in.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    /// The RPC's own.
    Direct,
    /// The connection's. See [`super::staging`].
    Staged,
}

/// Tries the placement that suits the call, and the other if that one cannot be had.
fn choose_and_submit(
    connection: &Connection,
    live: &mut Live<Connection>,
    rpc: &Outgoing<'_>,
) -> Result<(), Unsent> {
    if rpc.is_killable() {
        return match submit(connection, live, rpc, Placement::Staged) {
            // Waiting for pages would hold up the writeback that is queued behind this call.
            Err(Unsent::Failed(ENOMEM) | Unsent::Flawed(_)) => {
                submit(connection, live, rpc, Placement::Direct)
            }
            other => other,
        };
    }
    match submit(connection, live, rpc, Placement::Direct) {
        // Some of the pages were bounced to other offsets. Whole ones cannot be.
        Err(Unsent::Failed(EFAULT)) => submit(connection, live, rpc, Placement::Staged),
        other => other,
    }
}

struct Planned<'a> {
    xid: u32,
    call: XdrBuf<'a>,
    reply: XdrBuf<'a>,
    /// The call and the reply as they lie where their chunks are.
    shapes: [Shape; 2],
    terms: Terms,
    plan: Plan,
    may_splice: bool,
}

impl Planned<'_> {
    /// Each chunk's role, its message's shape, and its part of that message.
    fn chunks(&self) -> impl Iterator<Item = (Role, &Shape, Range<usize>)> {
        let [call, reply] = &self.shapes;
        let read = (!self.plan.read.is_empty()).then(|| (Role::Read, call, self.plan.read.clone()));
        let written = (self.plan.reply.clone()).map(|(role, range)| (role, reply, range));
        [read, written].into_iter().flatten()
    }
}

/// Submits everything or nothing.
fn submit(
    connection: &Connection,
    live: &mut Live<Connection>,
    rpc: &Outgoing<'_>,
    placement: Placement,
) -> Result<(), Unsent> {
    let (xid, call, reply) = (rpc.xid(), rpc.call(), rpc.reply());
    let (client, is_staged) = (&connection.client, placement == Placement::Staged);
    let is_unbounded =
        rpc.is_killable() && reply.shape().pages.len > 0 && rpc.procedure().is_unbounded();
    let (mut shapes, mut terms) = ([*call.shape(), *reply.shape()], live.state.terms);
    let mut room = reply.shape().len();
    if is_staged {
        if is_unbounded {
            room = room.max(client.room_for_unbounded());
        }
        shapes = [call.shape().len(), room].map(|len| Shape::flat(len, PAGE));
        terms.cut.bounces = false;
    }
    let plan = Plan::new(&shapes[0], &shapes[1], &terms).map_err(Unsent::Flawed)?;
    let staging = match is_staged {
        true => (live.state.staging).stage(
            plan.is_long().then_some(&call),
            plan.reply.is_some().then_some(room),
        )?,
        false => Staging::default(),
    };
    let planned = Planned {
        xid,
        call,
        reply,
        shapes,
        terms,
        plan,
        may_splice: !rpc.is_killable() && live.state.calls.len() >= BUSY,
    };

    let (mut node, regions) = (live.state.calls.take_room()?, live.state.regions.count());
    let built = build(live, &planned, &staging, &mut node.exposure);
    let statistics = &client.statistics;
    if planned.chunks().next().is_some() {
        match built {
            Ok(_) => note_chunks(connection, xid, &node.exposure),
            Err(_) => node.exposure.release(&mut live.state.regions),
        }
        statistics.count_regions(regions, live.state.regions.count());
    }
    live.state.calls.put_room_back(node);
    let built = built?;

    let call = live.state.calls.insert(xid, rpc.timeout())?;
    (call.staging, call.is_direct, call.is_sending) = (staging, !is_staged, built.is_spliced);
    call.is_resent = rpc.is_resent();
    call.may_be_discarded = resend::may_be_discarded(rpc);
    call.may_need_room = is_unbounded && room < super::LARGEST_REPLY;
    live.queues.send().submit(built.chain);

    trace::xprtrdma_post_send(live.id, xid, built.len);
    if planned.plan.is_long() {
        statistics.long_calls.add(1);
    }
    statistics.traffic.sent(built.len + planned.plan.read.len());
    statistics.bytes_copied_out.add(built.copied);
    Ok(())
}

/// A call's registrations and its Send.
struct Built {
    chain: Chain<u32>,
    len: usize,
    copied: usize,
    is_spliced: bool,
}

/// Registers the chunks. After a failure, `exposure` has the regions taken so far.
fn expose(
    live: &mut Live<Connection>,
    planned: &Planned<'_>,
    staging: &Staging,
    exposure: &mut Exposure<u32>,
    chain: &mut Chain<u32>,
) -> Result {
    let (id, xid, cut) = (live.id, planned.xid, planned.terms.cut);
    let (regions, queues) = (&mut live.state.regions, &mut live.queues);
    let count = planned
        .chunks()
        .map(|(_, shape, range)| shape.split(range, cut).count());
    (exposure.reserve(regions, queues, count.sum()))
        .inspect_err(|error| trace::xprtrdma_frwr_alloc(id, xid, &Errno(*error)))?;
    for (role, shape, range) in planned.chunks() {
        let (buffer, staged): (_, Option<&Pages>) = match role {
            Role::Read => (&planned.call, staging.call.as_deref()),
            _ => (&planned.reply, staging.reply.as_deref()),
        };
        for piece in shape.split(range, cut) {
            let segment = (xid, role, piece.len());
            exposure.add(
                regions,
                queues.send(),
                chain,
                segment,
                |room| match staged {
                    Some(pages) => {
                        pages.lease_in(piece.start..piece.end.next_multiple_of(PAGE_SIZE), room)
                    }
                    None => buffer.lease_in(piece, room),
                },
            )?;
        }
    }
    Ok(())
}

fn build(
    live: &mut Live<Connection>,
    planned: &Planned<'_>,
    staging: &Staging,
    exposure: &mut Exposure<u32>,
) -> Result<Built> {
    let (xid, call, plan) = (planned.xid, &planned.call, &planned.plan);
    let mut chain = Chain::default();
    trace::xprtrdma_marshal(live.id, xid, call.shape().len());
    if planned.chunks().next().is_some() {
        // Failing for lack of a buffer after the registrations would free their tickets.
        drop(live.queues.send().buffer()?);
        expose(live, planned, staging, exposure, &mut chain)?;
    }

    live.queues.send().reserve_tickets(1)?;
    let credits = live.state.requested as u32;
    let inline = match plan.read.is_empty() && planned.may_splice {
        true => Inline::Whole,
        false => Inline::Copied(plan.inline.iter().cloned()),
    };
    let Composed { op, len, copied } = live.compose(
        |writer| plan.write_header(Fixed { xid, credits }, exposure, writer),
        call,
        inline,
        None,
    )?;
    let is_spliced = matches!(op, Op::SendSpliced(..));
    chain.push(live.queues.send().ticket()?, op);
    // The reply does not prove that the device is done: it may yet send the call again.
    if is_spliced {
        chain.tag(xid);
    }
    Ok(Built {
        chain,
        len,
        copied,
        is_spliced,
    })
}

fn note_chunks(connection: &Connection, xid: u32, exposure: &Exposure<u32>) {
    let (id, statistics) = (connection.client.id, &connection.client.statistics);
    for (role, segment) in exposure.all_segments() {
        statistics.offered(role, segment.len());
        trace::xprtrdma_mr_fastreg(id, xid, [segment]);
        match role {
            Role::Read => trace::xprtrdma_chunk_read(id, xid, [segment]),
            Role::Write => trace::xprtrdma_chunk_write(id, xid, [segment]),
            Role::Reply => trace::xprtrdma_chunk_reply(id, xid, [segment]),
        }
    }
}
