// SPDX-License-Identifier: GPL-2.0

//! A call's way through the server, from top to bottom. For a large WRITE:
//!
//! 1. The poller takes in a Receive. [`Open::on_receive`] parses the header, once, and queues the
//!    call. The data is still in the client's memory.
//! 2. [`Open::post_reads`] takes a sink, which is pages of the connection's, and submits RDMA Reads
//!    into it. The send queue has the call and the sink until those have completed. Then
//!    [`Open::on_reads_done`] checks the data, and queues the call for nfsd.
//! 3. An nfsd thread comes to [`recvfrom`]. [`Open::next_call`] points its `rq_arg` at the message
//!    and the sink, and nfsd has both while it writes to the file.
//! 4. The thread comes to [`sendto`]. [`Open::send_reply`] submits the reply.
//! 5. The thread comes to [`release`]. The sink goes back to the connection, for its next call.
//!
//! A call without Read chunks goes straight from `on_receive` to `next_call`. So a thread is woken
//! once for each call, when that is whole, and it never waits for the client.
//!
//! The pages of a reply are nfsd's, and for a READ often the page cache's. The send queue holds
//! references to them until the device is done. A large reply's are mapped before the lock is taken
//! to submit it, and unmapped after the poller has released it.
//!
//! A step only submits work, or moves a call to the next queue. [`Open::post`] follows each, before
//! the endpoint's lock is released: it posts the work, and wakes a thread if a call is ready.

use super::{
    call::{
        Call,
        CallState, //
    },
    connection::{
        Connection,
        Open, //
    },
    service::Event,
    settings, //
};
use crate::{
    endpoint::{
        Action,
        Composed,
        Endpoint,
        Inline,
        Reason, //
    },
    ib::{
        Buffer,
        MappedWrites,
        Op,
        Posted,
        RemoteAddress,
        WrChain,
        WrSlot, //
    },
    os::{
        fifo::Node,
        memory::Scope,
        page_refs::{
            Run,
            ToDevice, //
        },
        pages::PAGE,
        trace, //
    },
    proto::{
        chunk::Segment,
        error::ProtoError,
        header::{
            self,
            Body,
            Direction,
            FixedFields,
            Message,
            RdmaError,
            MIN_SIZE, //
        },
        layout::{
            SegmentLimit,
            XdrPart, //
        },
        nfs,
        read_plan::{
            CallLayout,
            ReadPlan,
            Source, //
        },
        reply_plan::ReplyPlan, //
    },
    sunrpc::{
        check_items,
        sink_size,
        SvcRqst,
        XdrBuf, //
    }, //
};
use kernel::{
    prelude::*,
    sync::ArcBorrow, //
};

/// A reply of so many bytes is worth another turn of the lock, to be mapped and unmapped without it.
const LARGE_REPLY: usize = 128 << 10;

type Writes = MappedWrites<Node<Call>>;

// 1. A message arrives.
impl Open<'_> {
    /// Sorts a received message: it is a call, the reply to a callback, or of no use.
    pub(super) fn on_receive(&mut self, buffer: Buffer) -> Result<(), Reason> {
        let connection = self.connection;
        let len = buffer.as_ref().len();
        let is_first = connection.traffic.receives.get() == 0;
        connection.traffic.received(len);
        if is_first && !self.endpoint.is_established() {
            self.endpoint.wake();
        }
        connection.listener.service.count(Event::Receive);
        trace::svcrdma_wc_recv(connection.id, len);

        match Message::parse(buffer.as_ref()) {
            Err(error) => {
                trace::svcrdma_decode_short_err(connection.id, len);
                connection.discard(error);
            }
            Ok(Message {
                body: Body::Error(_),
                ..
            }) => {
                trace::svcrdma_decode_drop_err(connection.id, len);
                connection.discard(ProtoError::ErrorFromClient);
            }
            Ok(message) if message.direction() == Some(Direction::Reply) => {
                if !self.state.callbacks.complete(&message) {
                    connection.discard(ProtoError::StrayCallbackReply);
                }
            }
            Ok(message) => {
                let call = self.state.spare.pop_front();
                let mut call = call.ok_or(Reason::Failed(Action::ReceiveCall, ENOMEM))?;
                let checked = self.decode_call(&message, &mut call);
                self.start_clock(&mut call.state);
                // Our client takes the answer to a NULL call as a sign that nfsd has seen all its
                // earlier calls, so a NULL call must not overtake one.
                let keeps_place =
                    !self.state.to_read.is_empty() && nfs::is_null(message.body.inline());
                call.message = Some(buffer);
                self.state.grant.call_arrived();
                self.state.was_inline = checked.is_ok() && call.state.read_plan.is_none();
                match checked {
                    Err(error) => self.refuse_call(call, error),
                    Ok(()) if self.state.was_inline && !keeps_place => {
                        self.state.ready.push_back(call)
                    }
                    Ok(()) => self.state.to_read.push_back(call),
                }
            }
        }
        Ok(())
    }

    /// Fills in all that the later steps need to know of a call's header.
    fn decode_call(&self, message: &Message<'_>, call: &mut Call) -> Result<(), ProtoError> {
        let &Message {
            xid,
            credits,
            ref body,
        } = message;
        let id = self.connection.id;
        let max_call = self.connection.listener.max_call;
        let lists = body.lists();
        trace::svcrdma_decode_rqst(id, xid, credits);
        call.state = CallState {
            xid,
            offsets: body.offsets(),
            has_credit: true,
            ..CallState::default()
        };
        if let Body::OtherVersion(version) = body {
            call.state.error = Some(RdmaError::Version(*version));
        }
        if !lists.is_empty() {
            trace::svcrdma_decode_rseg(id, xid, lists.reads().map(|(_, segment)| segment));
            trace::svcrdma_decode_wseg(id, xid, lists.writable());
            call.state.has_chunks = true;
            call.state.reply_room = lists.writable_len().min(max_call);
        }
        let plan = ReadPlan::new(body, max_call)?;
        plan.as_ref().map_or(Ok(()), check_items)?;
        call.state.read_plan = plan;

        // nfsd can leave a gap between two large results. This must judge the start of the call
        // just as nfsd will see it, and so not what a Read chunk is yet to replace.
        let start = match call.state.read_plan.as_ref().map(|plan| plan.layout) {
            None => body.inline(),
            Some(CallLayout::Split { position, .. }) => {
                body.inline().get(..position).unwrap_or(&[])
            }
            Some(CallLayout::Flat { .. }) => &[],
        };
        call.reach = call.state.reply_room.max(self.state.agreed.send);
        call.gap_reach = match nfs::has_one_result(start) {
            true => 0,
            false => call.state.reply_room + self.state.agreed.send,
        };
        Ok(())
    }
}

// 2. Its Read chunks are fetched.
impl Open<'_> {
    /// Starts the Reads of as many calls as the budget and the send queue allow, oldest first.
    fn post_reads(&mut self) -> Result<Posted, Reason> {
        while let Some(mut call) = self.state.to_read.pop_front() {
            if call.state.read_plan.is_none() {
                self.state.ready.push_back(call);
                continue;
            }
            let xid = call.state.xid;
            let len = call.state.sink_len();
            match self.prepare_reads(&mut call) {
                // The call rides on its last Read, and comes back when that has completed.
                Ok(Some(mut chain)) => match chain.tag(call) {
                    None => {
                        trace::svcrdma_post_read_chunk(self.connection.id, xid, len);
                        self.qp.send().submit(chain);
                        self.state.clocks.reading += 1;
                    }
                    Some(without_reads) => self.on_reads_done(without_reads),
                },
                Ok(None) => {
                    self.state.to_read.push_front(call);
                    break;
                }
                Err(ENOMEM) => {
                    if let Some(sink) = call.sink.take() {
                        self.state.sinks.give_back(sink, false);
                    }
                    self.state.to_read.push_front(call);
                    return Ok(Posted::OutOfMemory);
                }
                Err(error) => return Err(Reason::Failed(Action::PrepareRead, error)),
            }
        }
        Ok(Posted::All)
    }

    /// Gives a call its sink, copies the parts that we have into that, and returns the Reads for
    /// the others. Returns `None` if the call must wait for its turn.
    fn prepare_reads(&mut self, call: &mut Call) -> Result<Option<WrChain<Node<Call>>>> {
        if self.is_backlogged() {
            return Ok(None);
        }
        let (message, plan) = call
            .message
            .as_ref()
            .zip(call.state.read_plan.as_ref())
            .ok_or(EINVAL)?;
        let inline = message
            .as_ref()
            .len()
            .saturating_sub(call.state.offsets.header_len());
        let Some(sink) = self.state.sinks.take(sink_size(plan.layout, inline))? else {
            return Ok(None);
        };
        let sink = call.sink.insert(sink);
        let mut chain = WrChain::default();
        let (limit, run) = self.rw_limit();
        let queue = self.qp.send();
        let mut last = None;
        plan.pieces(
            &call.state.offsets.body(message.as_ref()),
            |mut at, source| {
                let mut segment = match source {
                    Source::Local(bytes) => return sink.write(at, bytes),
                    Source::Remote(segment) => segment,
                };
                self.connection.listener.service.count(Event::Read);
                while segment.length > 0 {
                    let piece = segment.take(limit.first(
                        XdrPart {
                            base: at,
                            len: segment.len(),
                        },
                        PAGE,
                    ));
                    chain.push(
                        queue.slot()?,
                        Op::Read(sink.refs(at..at + piece.len(), run)?, remote(piece)),
                    );
                    last = Some((at, piece));
                    at += piece.len();
                }
                Ok(())
            },
        )?;
        // An empty Read would not do: after one, rxe's `read_reply` cannot repeat an earlier one.
        if let Some((at, piece)) = last.filter(|_| queue.limits().confirms_reads) {
            let again = Op::Read(sink.refs(at..at + 1, run)?, remote(piece));
            chain.push(queue.slot()?, again);
        }
        Ok(Some(chain))
    }

    /// Queues a call whose Reads have all completed.
    pub(super) fn on_reads_done(&mut self, call: Node<Call>) {
        let id = self.connection.id;
        let xid = call.state.xid;
        let len = call.state.sink_len();
        trace::svcrdma_wc_read(id, xid, len);
        self.connection.traffic.received_in_chunks(len);
        match check_read_chunks(&call) {
            Ok(()) => {
                trace::svcrdma_read_finished(id, xid, len);
                self.state.ready.push_back(call);
            }
            Err(error) => self.refuse_call(call, error),
        }
    }
}

/// Checks what could not be checked before the chunks were here.
fn check_read_chunks(call: &Call) -> Result<(), ProtoError> {
    let (Some(message), Some(sink), Some(plan)) =
        (&call.message, &call.sink, &call.state.read_plan)
    else {
        return Ok(());
    };
    if let CallLayout::Flat { .. } = plan.layout {
        header::check_xid(call.state.xid, sink.word_at(0))?;
    }
    plan.check_counts(&call.state.offsets.body(message.as_ref()), |at| {
        sink.word_at(at)
    })
}

// 3. An nfsd thread takes it.

/// `xpo_recvfrom`.
pub(super) fn recvfrom(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    thread: SvcRqst<'_, Buffer, CallState>,
) {
    let served = endpoint.locked_then_post(|open| {
        // On an idle connection the interrupt woke this thread, and step 1 is still to be done.
        if open.connection.handoff.claim() {
            open.backdate_poll();
            if open.poll()? {
                open.send_for_poller();
            }
        }
        open.next_call(thread);
        Ok(())
    });
    if let (None, Some(xprt)) = (served, endpoint.connection.xprt()) {
        xprt.set_ready(false);
    }
}

impl Open<'_> {
    /// Gives the thread the oldest call that is ready, if there is memory for its reply.
    fn next_call(&mut self, thread: SvcRqst<'_, Buffer, CallState>) {
        let Some(mut call) = self
            .reserve_reply()
            .then(|| self.state.ready.pop_front())
            .flatten()
        else {
            return;
        };
        trace::svcrdma_dispatch(self.connection.id, call.state.xid, call.state.sink_len());
        call.state.is_dispatched = true;
        if call.gap_reach == 0 {
            call.loan = self.state.loans.take();
        }
        if let Some(sink) = &call.sink {
            self.state.sinks.dispatch(sink);
        }
        let layout = call.state.read_plan.as_ref().map(|plan| plan.layout);
        let header_len = call.state.offsets.header_len();
        let (stub, arrived_at) = (call.state.ticket.stub(), call.state.arrived_at);
        match (
            thread.load(call, header_len, layout),
            self.connection.ages.as_ref(),
        ) {
            (Err(call), _) => self.refuse_call(call, ProtoError::CallExceedsThread),
            (Ok(()), Some(ages)) => ages.mark(stub, arrived_at),
            (Ok(()), None) => {}
        }
    }
}

// 4. The thread sends its reply.

/// `xpo_sendto`. `message` is the call's, and has the chunk lists that the reply must use.
pub(super) fn sendto(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    message: &[u8],
    call: &mut CallState,
    reply: &XdrBuf<'_, ToDevice>,
) {
    let is_large = reply.layout().len() >= LARGE_REPLY;
    let mut mapped = is_large
        .then(|| map_writes(endpoint, message, call, reply))
        .flatten();
    endpoint.retry_on_enomem(Action::SendReply, |open| {
        open.stop_clock(call);
        let fixed = open.return_credit(call)?;
        Ok(open.send_reply(fixed, message, call, reply, &mut mapped))
    });
}

fn plan_reply<'a>(
    message: &'a [u8],
    call: &CallState,
    reply: &XdrBuf<'_, ToDevice>,
    threshold: usize,
) -> Result<ReplyPlan<'a>, ProtoError> {
    let (lists, len) = (call.offsets.body(message).lists(), reply.layout().len());
    ReplyPlan::new(lists, len, &call.items, |at| reply.word_at(at), threshold)
}

/// Makes and maps a reply's RDMA Writes without the lock. If that fails, it is tried again under it.
fn map_writes(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    message: &[u8],
    call: &CallState,
    reply: &XdrBuf<'_, ToDevice>,
) -> Option<Writes> {
    let (lease, limit, threshold) = endpoint.locked_then_post(|open| {
        let queue = open.qp.send();
        let lease = queue.limits().maps_ahead.then(|| queue.lease());
        Ok(lease.map(|lease| (lease, open.rw_limit(), open.state.agreed.send)))
    })??;
    let _scope = Scope::no_io();
    let plan = plan_reply(message, call, reply, threshold).ok()?;
    let chain = (endpoint.connection).prepare_writes(call.xid, &plan, reply, limit, WrSlot::new);
    Some(MappedWrites::new(lease, chain.ok()?))
}

impl Connection {
    /// The RDMA Writes for the parts of a reply that go to the client's chunks.
    fn prepare_writes(
        &self,
        xid: u32,
        plan: &ReplyPlan<'_>,
        reply: &XdrBuf<'_, ToDevice>,
        (limit, run): (SegmentLimit, Run),
        mut slot: impl FnMut() -> Result<WrSlot<Node<Call>>>,
    ) -> Result<WrChain<Node<Call>>> {
        let mut chain = WrChain::default();
        plan.writes(|range, mut segment| -> Result {
            trace::svcrdma_encode_wseg(self.id, xid, [segment]);
            self.listener.service.count(Event::Write);
            for piece in reply.layout().split(range, limit) {
                let place = remote(segment.take(piece.len()));
                chain.push(slot()?, Op::Write(reply.refs(piece, run)?, place));
            }
            Ok(())
        })?;
        Ok(chain)
    }
}

impl Open<'_> {
    /// Submits the reply's RDMA Writes and its Send as one chain, or else nothing.
    fn send_reply(
        &mut self,
        fixed: FixedFields,
        message: &[u8],
        call: &CallState,
        reply: &XdrBuf<'_, ToDevice>,
        mapped: &mut Option<Writes>,
    ) -> Result {
        let len = reply.layout().len();
        let agreed = self.state.agreed;
        // A Send that reads pages in place is not signalled. On a connection that falls quiet, it
        // takes a probe to let go of them.
        let may_map = settings::PROBE_INTERVAL.get() > 0;
        if !call.has_chunks && MIN_SIZE + len <= agreed.send {
            let send = self.compose_plain(fixed, reply, agreed.send, may_map)?;
            return self.submit_reply(fixed.xid, &mut None, WrChain::default(), send, 0);
        }

        let plan = match plan_reply(message, call, reply, agreed.send) {
            Ok(plan) => plan,
            Err(error) => return self.refuse_reply(fixed, error),
        };
        let inline = match may_map && plan.is_all_inline() {
            true => Inline::Whole,
            false => Inline::Copied(plan.inline()),
        };
        let invalidate = agreed
            .remote_invalidate
            .then(|| plan.lists().handle_to_invalidate())
            .flatten();
        let send = self.compose(
            |writer| plan.write_header(fixed, writer),
            reply,
            inline,
            invalidate,
        )?;
        let (in_write_chunks, in_reply_chunk) = plan.written();
        let written = in_write_chunks + in_reply_chunk;
        let mut writes = WrChain::default();
        if written > 0 && mapped.is_none() {
            let (limit, queue) = (self.rw_limit(), self.qp.send());
            writes = (self.connection)
                .prepare_writes(fixed.xid, &plan, reply, limit, || queue.slot())?;
        }
        if in_write_chunks > 0 {
            trace::svcrdma_post_write_chunk(self.connection.id, fixed.xid, in_write_chunks);
        }
        if in_reply_chunk > 0 {
            trace::svcrdma_post_reply_chunk(self.connection.id, fixed.xid, in_reply_chunk);
        }
        self.submit_reply(fixed.xid, mapped, writes, send, written)
    }

    /// Submits what is `mapped` and `chain`, which write `written` bytes, and then the Send.
    fn submit_reply(
        &mut self,
        xid: u32,
        mapped: &mut Option<Writes>,
        mut chain: WrChain<Node<Call>>,
        send: Composed,
        written: usize,
    ) -> Result {
        let connection = self.connection;
        let queue = self.qp.send();
        chain.push(queue.slot()?, send.op);
        if queue.backlog() > 0 {
            trace::svcrdma_sq_full(connection.id, xid, send.len);
            connection.listener.service.count(Event::Delay);
        }
        match mapped.take() {
            Some(writes) => queue.submit_after(writes, chain)?,
            None => queue.submit(chain),
        }
        trace::svcrdma_send_pullup(connection.id, xid, send.copied);
        trace::svcrdma_post_send(connection.id, xid, send.len);
        connection.traffic.sent(send.len + written);
        Ok(())
    }
}

// 5. The thread gives the call back.

/// `xpo_release_ctxt`, for a call that nfsd has answered or dropped.
pub(super) fn release(endpoint: ArcBorrow<'_, Endpoint<Connection>>, mut call: Node<Call>) {
    // Most calls have given back their credit, and have no sink that another may be waiting for.
    if !call.state.has_credit && call.sink.is_none() {
        endpoint.locked(|state| state.recycle(call));
        return;
    }
    endpoint.connection.forget_age(&mut call.state);
    endpoint.locked_then_post(|open| {
        if call.state.has_credit {
            open.state.grant.call_dropped();
        }
        open.state.recycle(call);
        Ok(())
    });
}

// After each step.
impl Open<'_> {
    /// Does all that the step has made possible.
    pub(super) fn post(&mut self) -> Result<Posted, Reason> {
        let mut posted = self.refill_receives()?;
        if !self.state.to_read.is_empty() {
            posted = posted.max(self.post_reads()?);
        }
        if !self.state.to_refuse.is_empty() {
            posted = posted.max(self.submit_refusals()?);
        }
        posted = posted.max(self.post_sends()?);
        self.errands.written = self.qp.send().take_written();
        let has_calls = self.reserve_reply();
        self.wake_nfsd(has_calls);
        self.time_queues(has_calls);

        let in_flight = self.state.grant.unanswered();
        self.state.usage.note(in_flight);
        self.connection.traffic.in_flight.set(in_flight);
        self.connection.terms.credits.set(self.credits() as usize);
        Ok(posted)
    }

    /// Asks for a thread if a call is ready, and decides who polls at the next interrupt.
    fn wake_nfsd(&mut self, has_calls: bool) {
        let is_idle = self.state.was_inline
            && self.state.grant.unanswered() == 0
            && self.state.callbacks.in_flight() == 0
            && self.qp.send().progress().is_none();
        let handoff = &self.connection.handoff;
        let (needs_worker, needs_thread) = handoff.update(&self.state.xprt, has_calls, is_idle);
        self.errands.wakes_nfsd = needs_thread;
        if needs_worker {
            self.backdate_poll();
            self.send_for_poller();
        }
    }

    /// What one RDMA Read or Write can cover, and one of its entries.
    fn rw_limit(&mut self) -> (SegmentLimit, Run) {
        let limits = self.qp.send().limits();
        // A platform that bounces only some buffers need not say so, so any region may be bounced.
        let limit = SegmentLimit {
            pages: limits.rw_pages,
            bounces: limits.rw_uses_regions,
        };
        (limit, limits.run)
    }
}

fn remote(segment: Segment) -> RemoteAddress {
    RemoteAddress {
        key: segment.handle,
        address: segment.offset,
    }
}
