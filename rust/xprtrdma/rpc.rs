// SPDX-License-Identifier: GPL-2.0

//! A call's way through the client, from top to bottom. For a large READ:
//!
//! 1. The task with sunrpc's send lock comes to [`Open::send_call`]. That takes a credit, and
//!    submits a registration of the pages and the Send. From then on the server can write to them.
//! 2. The poller takes in the reply. [`Open::on_receive`] checks it against the call. If it came
//!    with the invalidation of the region's key, the server can no longer reach the pages.
//! 3. Otherwise [`Open::fence_call`] submits a LOCAL_INV, and [`Open::on_send_done`] learns when
//!    that has taken effect. On a device that has none, the region is destroyed instead.
//! 4. [`Open::finish_call`] gives back the credit. Once the lock is released, [`deliver_all`] unmaps
//!    the pages, copies the reply's inline part around the data, and completes the RPC. Its task has
//!    the pages to itself again.
//!
//! The pages are the NFS client's throughout. A region holds references to them, and sunrpc cannot
//! free the RPC, or encode it again, until those are dropped. So an RPC is completed only when its
//! call is fenced: no key of it is valid, and no Send of it is under way. If the RPC ends first,
//! [`Open::abandon`] fences the call, which keeps its credit until the reply comes.
//!
//! A step only submits work. [`Open::post`] follows each, before the endpoint's lock is released:
//! it posts the work, and lets sunrpc go on if there is a credit again.

use super::{
    backchannel,
    calls::{
        Call,
        Reply, //
    },
    chunks::{
        record_segments,
        Chunks,
        Placement, //
    },
    connection::{
        Connection,
        Finished,
        Open, //
    },
    pools,
    resends,
    staging::Staging, //
};
use crate::{
    endpoint::{
        Action,
        Cause,
        Composed,
        Endpoint,
        Inline,
        Reason, //
    },
    frwr::{
        Fence,
        NewRegions, //
    },
    ib::{
        Invalidated,
        Lease,
        Op,
        Posted,
        Received,
        SendDone,
        WrChain, //
    },
    os::{
        self,
        fifo::{
            Fifo,
            Node, //
        },
        memory::Scope,
        trace,
        Errno, //
    },
    proto::{
        call_plan::ReplyLocation,
        error::ProtoError,
        header::{
            self,
            Body,
            Direction,
            FixedFields,
            Message,
            RdmaError, //
        },
        nfs,
        timing::Wait, //
    },
    sunrpc::{
        AwaitingReply,
        Request, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        ArcBorrow, //
    }, //
};

/// With this many calls in flight, a Send's completion seldom needs an interrupt of its own. Then
/// waiting for it costs less than copying the call's pages.
const BUSY: usize = 8;

/// So many bytes in chunks are copied or unmapped in about the time of a turn of the lock.
const SHORT_REPLY: usize = 16 << 10;

/// Why a call was not sent.
enum SendError {
    /// No other connection would do better, so only this RPC fails.
    Unsendable(ProtoError),
    /// The pool has so many regions too few.
    LacksRegions(usize),
    Failed(Error),
}

/// What a turn of the endpoint's lock has done for a call.
enum Turn {
    /// All that it can. The result is for sunrpc.
    Last(Result),
    /// So many regions, of so many pages, are to be made before the next.
    WantsRegions(Lease, usize, usize),
}

impl From<Error> for SendError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

// 1. The call is sent.

/// `send_request`. Returns `None` if the endpoint is not open.
pub(super) fn send_request(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    request: &Request<'_>,
) -> Option<Result> {
    let mut wanted: Option<(Lease, usize, usize)> = None;
    loop {
        let made = wanted.as_ref().map(|(lease, count, pages)| {
            let _scope = Scope::no_io();
            NewRegions::make(lease.pd(), *count, *pages)
        });
        match endpoint.locked_then_post(|open| open.send_call(request, made))? {
            Turn::Last(result) => return Some(result),
            Turn::WantsRegions(lease, count, pages) => wanted = Some((lease, count, pages)),
        }
    }
}

impl Open<'_> {
    /// `made` is what came of [`Turn::WantsRegions`], which is then not returned again.
    fn send_call(
        &mut self,
        request: &Request<'_>,
        made: Option<Result<NewRegions>>,
    ) -> Result<Turn, Reason> {
        let client = &self.connection.client;
        let xid = request.xid();
        if self.state.calls.get(xid).is_some() {
            return Err(Reason::GaveUp(Cause::CallRepeated));
        }
        if mem::take(&mut self.state.is_unwatched) {
            self.state.resends.model_null_on(request);
            self.endpoint.wake();
        }
        let made = made.map(|made| self.adopt_regions(xid, made));
        let may_be_discarded = resends::may_be_discarded(request);
        if let Err(wait) = self.admit(request, may_be_discarded)? {
            return Ok(Turn::Last(Err(wait)));
        }

        let mut submit = |placement| self.submit_call(request, placement, may_be_discarded, made);
        let submitted = match request.is_killable() {
            true => submit(Placement::Staged).or_else(|error| match error {
                // Waiting for pages would hold up the writeback that is queued behind this call.
                SendError::Failed(ENOMEM) | SendError::Unsendable(_) => submit(Placement::Direct),
                _ => Err(error),
            }),
            false => submit(Placement::Direct).or_else(|error| match error {
                // Some of the pages were bounced to other offsets. Whole ones cannot be.
                SendError::Failed(EFAULT) => submit(Placement::Staged),
                _ => Err(error),
            }),
        };
        Ok(Turn::Last(match submitted {
            Ok(()) => {
                request.mark_sent(&client.xprt);
                self.time_holdup(request.times());
                self.note_procedure(request.procedure());
                Ok(())
            }
            Err(SendError::Unsendable(why)) => {
                client.statistics.failed_calls.add(1);
                trace::xprtrdma_marshal_failed(client.id, xid, &why);
                self.connection.log_failure(xid, why);
                request.fail(EIO);
                Ok(())
            }
            Err(SendError::LacksRegions(count)) => {
                let pages = self.state.limits.segment.pages;
                return Ok(Turn::WantsRegions(self.qp.send().lease(), count, pages));
            }
            // The next reply frees what this call needs, sooner than sunrpc would try again.
            Err(SendError::Failed(ENOMEM)) if self.calls_with_memory() > 0 => {
                self.state.affordable = self.calls_with_memory();
                Err(self.block(Some(Wait::Region)))
            }
            Err(SendError::Failed(ENOMEM)) => Err(self.put_off()),
            Err(SendError::Failed(error)) => {
                return Err(Reason::Failed(Action::RegisterMemory, error))
            }
        }))
    }

    #[cold]
    fn adopt_regions(&mut self, xid: u32, made: Result<NewRegions>) -> Result {
        let (client, pool) = (&self.connection.client, &mut self.state.regions);
        let before = pool.count();
        let adopted = made.and_then(|regions| pool.adopt(regions));
        client.statistics.count_regions(before, pool.count());
        adopted.inspect_err(|error| trace::xprtrdma_frwr_alloc(client.id, xid, &Errno(*error)))
    }

    /// Submits the call and adds it to those in flight, or else does neither.
    fn submit_call(
        &mut self,
        request: &Request<'_>,
        placement: Placement,
        may_be_discarded: bool,
        made: Option<Result>,
    ) -> Result<(), SendError> {
        let client = &self.connection.client;
        let chunks = Chunks::plan(
            request,
            placement,
            self.state.limits,
            client.room_for_unbounded(),
        );
        let chunks = chunks.map_err(SendError::Unsendable)?;
        if let count @ 1.. = self.state.regions.shortfall(chunks.segments) {
            made.ok_or(SendError::LacksRegions(count))??;
        }
        let staging = match placement {
            Placement::Staged => self.stage(&chunks)?,
            Placement::Direct => Staging::default(),
        };

        let mut call = self.state.calls.allocate(chunks.xid, request.timeout())?;
        let regions = self.state.regions.count();
        let may_map = !request.is_killable() && self.state.calls.len() >= BUSY;
        let submitted = self.submit_chain(&chunks, &staging, &mut call, may_map);
        if submitted.is_ok() {
            call.staging = staging;
            call.is_direct = placement == Placement::Direct;
            call.is_synchronous = request.is_killable();
            call.is_resent = request.is_resent();
            call.may_be_discarded = may_be_discarded;
            call.may_need_room = chunks.may_need_room;
            (_, call.sent_at) = request.times();
            self.state.calls.insert(call);
        } else {
            call.regions.release(&mut self.state.regions);
            self.state.calls.recycle(call);
        }
        client
            .statistics
            .count_regions(regions, self.state.regions.count());
        Ok(submitted?)
    }

    /// Submits the registrations and the Send as one chain, or else nothing.
    fn submit_chain(
        &mut self,
        chunks: &Chunks<'_>,
        staging: &Staging,
        call: &mut Call,
        may_map: bool,
    ) -> Result {
        let client = &self.connection.client;
        let xid = chunks.xid;
        let plan = &chunks.plan;
        let mut chain = WrChain::default();
        trace::xprtrdma_marshal(client.id, xid, chunks.call.layout().len());
        if !chunks.is_empty() {
            // Failing for lack of a buffer after the registrations would free their slots.
            drop(self.qp.send().buffer()?);
            self.register(chunks, staging, &mut call.regions, &mut chain)?;
        }
        self.qp.send().reserve_slots(1)?;

        let fixed = FixedFields {
            xid,
            credits: self.state.requested as u32,
        };
        let inline = match may_map && plan.read.is_empty() {
            true => Inline::Whole,
            false => Inline::Copied(plan.inline.iter().cloned()),
        };
        let Composed { op, len, copied } = self.compose(
            |writer| plan.write_header(fixed, &call.regions, writer),
            &chunks.call,
            inline,
            None,
        )?;
        // The reply does not prove that the device is done with pages that it reads in place: if an
        // acknowledgement was lost, it sends the call again. So such a Send reports its completion.
        // So does one whose regions may have to be destroyed, which frees their registrations.
        call.is_sending = matches!(op, Op::SendWithPages(..))
            || self.state.fence == Fence::Deregister && !chunks.is_empty();
        chain.push(self.qp.send().slot()?, op);
        if call.is_sending {
            chain.tag(xid);
        }
        self.qp.send().submit(chain);

        record_segments(&client.statistics, client.id, xid, &call.regions);
        trace::xprtrdma_post_send(client.id, xid, len);
        if !chunks.is_empty() {
            let (call, reply) = chunks.sizes_inline();
            if self.state.offers.would_fit_if_matched(call, reply) {
                client.statistics.inline_misses.add(1);
            }
        }
        if plan.is_long() {
            client.statistics.long_calls.add(1);
        }
        client.statistics.traffic.sent(len + plan.read.len());
        client.statistics.bytes_copied_out.add_in_turn(copied);
        Ok(())
    }
}

// 2. Its reply arrives.
impl Open<'_> {
    /// Sorts a received message: it is a reply, a callback, or of no use.
    pub(super) fn on_receive(
        &mut self,
        Received {
            buffer,
            invalidated,
        }: Received,
    ) -> Result<(), Reason> {
        let client = &self.connection.client;
        let len = buffer.as_ref().len();
        client.statistics.traffic.received(len);
        trace::xprtrdma_wc_receive(client.id, len);
        let message = Message::parse(buffer.as_ref()).ok();
        let is_callback =
            message.is_some_and(|message| message.direction() == Some(Direction::Call));
        let reply = message.filter(|message| {
            !is_callback && !matches!(message.body, Body::OtherVersion(_) | Body::Padded)
        });

        // The key is invalid whatever becomes of the message.
        if let Some(proof) = invalidated {
            self.on_remote_invalidation(reply.map(|reply| reply.xid), proof)?;
        }
        match (reply, message) {
            (Some(reply), _) if self.state.greeting.take_answer(&reply) => {
                self.endpoint.wake();
                return Ok(());
            }
            (Some(reply), _) => {
                let xid = reply.xid;
                let header_len = len - reply.body.inline().len();
                if let Some(location) = self.check_reply(&reply, len)? {
                    self.accept_reply(
                        xid,
                        Reply {
                            message: buffer,
                            header_len,
                            location,
                        },
                    );
                    return Ok(());
                }
            }
            (_, Some(callback)) if is_callback => return backchannel::on_call(self, &callback),
            (
                _,
                Some(Message {
                    xid,
                    body: Body::OtherVersion(_),
                    ..
                }),
            ) => trace::xprtrdma_reply_vers_err(client.id, xid, len),
            (_, Some(Message { xid, .. })) => {
                trace::xprtrdma_reply_hdr_err(client.id, xid, &"RDMA_MSGP")
            }
            (_, None) => trace::xprtrdma_reply_short_err(client.id, len),
        }
        client.statistics.traffic.bad_messages.add(1);
        Ok(())
    }

    /// Acts on a key that came with the reply to `xid`, or with some other message.
    fn on_remote_invalidation(
        &mut self,
        xid: Option<u32>,
        proof: Invalidated,
    ) -> Result<(), Reason> {
        let (calls, key) = (&mut self.state.calls, proof.key());
        if let Some(call) = xid
            .and_then(|xid| calls.get(xid))
            .filter(|call| call.regions.has_key(key))
        {
            let is_fenced = call.regions.on_remote_invalidation(proof, self.qp.send());
            self.connection
                .client
                .statistics
                .remote_invalidates
                .add(is_fenced.into());
        } else if calls.any(|call| call.regions.is_exposed_to(key)) {
            return Err(Reason::GaveUp(Cause::WrongKeyInvalidated));
        }
        Ok(())
    }

    /// Compares a reply with its call, and takes in its credits. Returns where its bytes are, or
    /// why its RPC must fail, unless no call waits for it.
    fn check_reply(
        &mut self,
        reply: &Message<'_>,
        len: usize,
    ) -> Result<Option<Result<ReplyLocation, ProtoError>>, Reason> {
        let connection = self.connection;
        let client = &self.connection.client;
        let (xid, now) = (reply.xid, self.now());
        let Some(call) = self
            .state
            .calls
            .get(xid)
            .filter(|call| call.reply.is_none())
        else {
            trace::xprtrdma_reply_rqst_err(client.id, xid, len);
            client.xprt.count_bad_xid();
            return Ok(None);
        };
        trace::xprtrdma_reply(client.id, xid, reply.credits);
        let location = match reply.body {
            Body::Inline(lists, _) if lists.is_empty() => Ok(ReplyLocation::Inline),
            Body::Inline(lists, _) | Body::Chunked(lists) => {
                trace::xprtrdma_decode_seg(client.id, xid, lists.writable());
                ReplyLocation::check(
                    &lists,
                    matches!(reply.body, Body::Inline(..)),
                    &call.regions,
                )
            }
            Body::Error(RdmaError::Chunk) => Err(ProtoError::ErrChunk),
            Body::Malformed(error) => Err(error),
            _ => Err(ProtoError::ErrVers),
        };
        // Such a call changes nothing, so it can be sent again. That takes a new connection.
        if call.may_need_room
            && !call.is_abandoned()
            && location == Err(ProtoError::ErrChunk)
            && client.offer_more_room()
        {
            return Err(Reason::GaveUp(Cause::ReplyChunkTooSmall));
        }
        self.state.resends.on_reply(call);
        // The NFS client would wait for 15 s before it asks again, so the reply is withheld.
        if call.is_resent
            && location == Ok(ReplyLocation::Inline)
            && nfs::is_still_in_progress(reply.body.inline())
        {
            call.is_delayed = true;
            self.state.resends.is_active = true;
            self.endpoint.wake();
        }
        if !call.is_null {
            client.statistics.traffic.answered(call.sent_at, now);
        }
        if !call.is_null && !connection.has_worked.load(Relaxed) {
            connection.has_worked.store(true, Relaxed);
            let local = self.endpoint.local();
            client
                .link
                .lock()
                .path
                .on_first_reply(connection.peer, local);
        }
        self.update_window(reply.credits);
        Ok(Some(location))
    }
}

// 3. Its memory is fenced.
impl Open<'_> {
    fn accept_reply(&mut self, xid: u32, reply: Reply) {
        if let Some(call) = self.state.calls.get(xid) {
            if call.is_sending {
                self.connection.client.statistics.early_replies.add(1);
            }
            call.reply = Some(reply);
        }
        self.fence_call(xid);
    }

    /// Notes that an RPC has ended, and fences any of its own memory that the server can reach.
    pub(super) fn abandon(&mut self, xid: u32) -> Result<(), Reason> {
        let call = self.state.calls.abandon(xid, os::now());
        if let Some(call) = call.filter(|call| call.is_direct) {
            trace::xprtrdma_mrs_zap(self.connection.client.id, xid, 0);
            if !self.state.fences_transfers && call.reply.is_none() && !call.regions.is_fenced() {
                return Err(Reason::GaveUp(Cause::FenceUnsure));
            }
        }
        self.fence_call(xid);
        Ok(())
    }

    /// Takes in the completion of a call's LOCAL_INV, or of its Send.
    pub(super) fn on_send_done(&mut self, SendDone { tag: xid, region }: SendDone<u32>) {
        if let Some(call) = self.state.calls.get(xid) {
            match region {
                Some(region) => call.regions.on_local_invalidation(region),
                None => call.is_sending = false,
            }
        }
        self.fence_call(xid);
    }

    /// If a call is over, takes from the server each of its regions that is still valid.
    fn fence_call(&mut self, xid: u32) {
        let Some(call) = self.state.calls.get(xid).filter(|call| call.wants_fence()) else {
            return;
        };
        let statistics = &self.connection.client.statistics;
        match self.state.fence {
            Fence::LocalInv => {
                statistics
                    .local_invalidates
                    .add(call.regions.invalidate(self.qp.send(), xid));
            }
            Fence::Deregister => {
                if let Err(error) = call.regions.deregister(self.qp.send()) {
                    return self
                        .endpoint
                        .end(Reason::Failed(Action::DeregisterMemory, error));
                }
            }
        }
        self.finish_call(xid);
    }
}

// 4. Its RPC is completed.
impl Open<'_> {
    /// If a call has its reply and is fenced, gives back its credit and has its RPC completed.
    fn finish_call(&mut self, xid: u32) {
        let Some(mut call) = self.state.calls.take_finished(xid) else {
            // An RPC that has ended may be waiting for its pages.
            if let Some(call) = self.state.calls.get(xid) {
                call.regions.unmap();
            }
            return;
        };
        let reply = call.reply.as_ref().filter(|_| !call.is_abandoned());
        let placed = match reply.map(|reply| reply.location) {
            Some(Ok(ReplyLocation::Data(placed) | ReplyLocation::Whole(placed))) => placed,
            _ => 0,
        };
        let statistics = &self.connection.client.statistics;
        statistics.bytes_placed.add_in_turn(placed);
        statistics.traffic.received_in_chunks(placed);
        // A short reply to the only call holds up no other, and is spared a second turn of the lock.
        if self.calls_with_memory() == 1 && placed <= SHORT_REPLY {
            self.connection.deliver(&mut call);
            return self.retire(call);
        }
        let finished = self.errands.get_or_insert_with(|| Finished {
            calls: Fifo::default(),
            _lease: self.qp.send().lease(),
        });
        finished.calls.push_back(call);
    }

    /// Takes back the memory of a call that has been delivered.
    fn retire(&mut self, mut call: Node<Call>) {
        let before = self.state.regions.count();
        call.regions.release(&mut self.state.regions);
        mem::take(&mut call.staging).release(&mut self.state.spare_pages);
        self.state.calls.retire(call);
        let after = self.state.regions.count();
        if after < before {
            self.connection
                .client
                .statistics
                .count_regions(before, after);
            pools::fill_reserve(self);
        }
    }
}

/// Completes the RPCs of the calls that a step has finished. The endpoint is not locked.
pub(super) fn deliver_all(endpoint: ArcBorrow<'_, Endpoint<Connection>>, mut finished: Finished) {
    for call in finished.calls.iter_mut() {
        endpoint.connection.deliver(call);
    }
    endpoint.locked_then_post(|open| {
        while let Some(call) = finished.calls.pop_front() {
            open.retire(call);
        }
        Ok(())
    });
}

impl Connection {
    /// Gives a finished call's pages and its reply to its RPC, unless that has ended.
    fn deliver(&self, call: &mut Call) {
        call.regions.unmap();
        if let Some(reply) = call.reply.take().filter(|_| !call.is_abandoned()) {
            if let Some(request) = self.client.xprt.lookup(call.xid) {
                self.complete(call.xid, request, &reply, &call.staging);
            }
        }
    }

    fn complete(&self, xid: u32, request: AwaitingReply<'_>, reply: &Reply, staging: &Staging) {
        let (id, statistics) = (self.client.id, &self.client.statistics);
        let inline = &reply.message.as_ref()[reply.header_len..];
        // The server could still have changed a Reply chunk until now.
        let location = reply.location.and_then(|location| {
            if let ReplyLocation::Whole(len) = location {
                let first = staging
                    .reply
                    .as_ref()
                    .map_or_else(|| request.first_word(), |pages| pages.word_at(0));
                header::check_xid(xid, first.filter(|_| len >= 4))?;
            }
            Ok(location)
        });
        let mut len = inline.len();
        if let Ok(ReplyLocation::Data(placed) | ReplyLocation::Whole(placed)) = location {
            len += placed;
        }
        statistics.bytes_copied_in.add(inline.len());
        trace::xprtrdma_fixup(id, xid, inline.len());
        trace::xprtrdma_complete(id, xid, len);

        match (location, &staging.reply) {
            (Ok(ReplyLocation::Inline), _) => request.complete(inline),
            (Ok(ReplyLocation::Data(len)), _) => request.complete_around(len, inline),
            (Ok(ReplyLocation::Whole(len)), Some(pages)) => request.complete_from(pages, len),
            (Ok(ReplyLocation::Whole(len)), None) => request.complete_in_place(len),
            (Err(why), _) => {
                statistics.traffic.bad_messages.add(1);
                match why {
                    ProtoError::ErrChunk => trace::xprtrdma_err_chunk(id, xid, &why),
                    ProtoError::ErrVers => trace::xprtrdma_err_vers(id, xid, &why),
                    _ => trace::xprtrdma_reply_hdr_err(id, xid, &why),
                }
                self.log_failure(xid, why);
                request.fail(EIO);
            }
        }
    }
}

// After each step.
impl Open<'_> {
    /// Does all that the step has made possible.
    pub(super) fn post(&mut self) -> Result<Posted, Reason> {
        let in_flight = self.state.calls.len();
        let has_synchronous = self.state.calls.has_synchronous();
        (self.connection.has_synchronous_call).store(has_synchronous, Relaxed);
        let receives = self.post_receives(in_flight + self.state.slack)?;
        let sends = self.post_sends()?;
        self.connection
            .client
            .statistics
            .traffic
            .in_flight
            .set(in_flight);
        self.state.usage.note(in_flight);
        self.time_queues();
        self.leave_if_due()?;
        self.unblock_if_credit();
        Ok(receives.max(sends))
    }
}
