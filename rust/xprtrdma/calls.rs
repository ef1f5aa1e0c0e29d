// SPDX-License-Identifier: GPL-2.0

//! The calls that hold a credit on one connection.

use super::staging::Staging;
use crate::{
    frwr::CallRegions,
    ib::Buffer,
    os::{
        compat::GFP_TRY,
        fifo::{
            Fifo,
            Node, //
        }, //
    },
    proto::{
        call_plan::ReplyLocation,
        error::ProtoError,
        Micros,
        Millis, //
    }, //
};
use core::mem;
use kernel::prelude::*;

/// This bounds the time of [`Calls::any`], which a faulty server can cause with each message.
const MAX_BUCKETS: usize = 1024;

/// A reply that has been checked against its call.
pub(super) struct Reply {
    pub(super) message: Buffer,
    /// Where the inline part begins.
    pub(super) header_len: usize,
    pub(super) location: Result<ReplyLocation, ProtoError>,
}

/// A call stays until it has its reply and the device is done with its memory, even if its RPC has
/// ended.
#[derive(Default)]
pub(super) struct Call {
    pub(super) xid: u32,
    /// Counts up from 1 in the order of sending.
    pub(super) order: u64,
    pub(super) regions: CallRegions<u32>,
    pub(super) staging: Staging,
    /// Whether `regions` has any of the RPC's own memory.
    pub(super) is_direct: bool,
    /// Whether a thread sleeps until its RPC is over.
    pub(super) is_synchronous: bool,
    /// Whether it waits for its Send to complete.
    pub(super) is_sending: bool,
    pub(super) reply: Option<Reply>,
    /// Whether it is the transport's own NULL call, for which no RPC ever waited.
    pub(super) is_null: bool,
    /// Whether an earlier connection carried it too, and whether the server may therefore discard
    /// it.
    pub(super) is_resent: bool,
    pub(super) may_be_discarded: bool,
    /// Whether its reply only says that an earlier copy is in progress, and so is withheld.
    pub(super) is_delayed: bool,
    /// Whether its reply may be longer than the room that was offered, and more could be.
    pub(super) may_need_room: bool,
    pub(super) sent_at: Micros,
    /// How long its RPC waits for the reply.
    timeout: Millis,
    /// When its RPC ended, if that was before the reply.
    pub(super) abandoned_at: Option<Millis>,
}

impl Call {
    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned_at.is_some()
    }

    /// Whether it has been abandoned for longer than its RPC would have waited.
    pub(super) fn is_overdue(&self, now: Millis) -> bool {
        (self.abandoned_at).is_some_and(|at| now.saturating_sub(at) >= self.timeout)
    }

    /// Whether an RPC waits for it, and the server may have no mind to answer.
    pub(super) fn may_be_ignored(&self) -> bool {
        (self.may_be_discarded && self.reply.is_none() || self.is_delayed) && !self.is_abandoned()
    }

    /// Whether the server is to lose its access to the call's regions.
    pub(super) fn wants_fence(&self) -> bool {
        self.reply.is_some() || self.is_abandoned() && self.is_direct
    }

    /// Whether neither the server nor the device can reach any of its memory.
    pub(super) fn is_fenced(&self) -> bool {
        !self.is_sending && self.regions.is_fenced()
    }
}

/// The calls by XID, in a hash table that is made once.
pub(super) struct Calls {
    /// A power of two of them.
    buckets: KVVec<Fifo<Call>>,
    /// Kept so that a call allocates nothing.
    spare: Fifo<Call>,
    sent: u64,
    len: usize,
    abandoned: usize,
    synchronous: usize,
    finishing: usize,
}

impl Calls {
    /// Makes a table for up to `most` calls.
    pub(super) fn new(most: usize) -> Result<Self> {
        let count = most.min(MAX_BUCKETS).next_power_of_two();
        let mut buckets = KVVec::with_capacity(count, GFP_TRY)?;
        for _ in 0..count {
            buckets.push_within_capacity(Fifo::default())?;
        }
        Ok(Self {
            buckets,
            spare: Fifo::default(),
            sent: 0,
            len: 0,
            abandoned: 0,
            synchronous: 0,
            finishing: 0,
        })
    }

    fn bucket(&mut self, xid: u32) -> &mut Fifo<Call> {
        // sunrpc counts XIDs up in the processor's byte order, so this spreads them evenly.
        let index = xid.to_be() as usize & (self.buckets.len() - 1);
        &mut self.buckets[index]
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many of the calls no RPC waits for.
    pub(super) fn abandoned(&self) -> usize {
        self.abandoned
    }

    pub(super) fn has_synchronous(&self) -> bool {
        self.synchronous > 0
    }

    /// How many further calls have given back their credit, but not yet their memory.
    pub(super) fn finishing(&self) -> usize {
        self.finishing
    }

    /// A new call, which must go to [`Calls::insert`] or to [`Calls::recycle`].
    pub(super) fn allocate(&mut self, xid: u32, timeout: Millis) -> Result<Node<Call>> {
        let mut call = self
            .spare
            .pop_front()
            .map_or_else(|| Node::new(Call::default()), Ok)?;
        *call = Call {
            xid,
            timeout,
            regions: mem::take(&mut call.regions),
            ..Call::default()
        };
        Ok(call)
    }

    /// Keeps the memory of a call that has no regions.
    pub(super) fn recycle(&mut self, call: Node<Call>) {
        self.spare.push_front(call);
    }

    /// Adds a call that has been submitted, and whose XID is not in use.
    pub(super) fn insert(&mut self, mut call: Node<Call>) {
        self.sent += 1;
        self.len += 1;
        self.synchronous += usize::from(call.is_synchronous);
        call.order = self.sent;
        self.bucket(call.xid).push_front(call);
    }

    /// Frees the spare calls that a burst has left.
    pub(super) fn trim(&mut self) {
        self.spare.shrink_to(1);
    }

    pub(super) fn get(&mut self, xid: u32) -> Option<&mut Call> {
        self.bucket(xid).iter_mut().find(|call| call.xid == xid)
    }

    /// Whether there is such a call. This looks at them all.
    pub(super) fn any(&mut self, is_such: impl Fn(&Call) -> bool) -> bool {
        let mut calls = self.buckets.iter_mut().flat_map(Fifo::iter_mut);
        calls.any(|call| is_such(call))
    }

    /// Marks a call as one that no RPC waits for.
    pub(super) fn abandon(&mut self, xid: u32, now: Millis) -> Option<&mut Call> {
        let is_new = self.get(xid)?.abandoned_at.replace(now).is_none();
        self.abandoned += usize::from(is_new);
        self.get(xid)
    }

    /// Removes a call if it has both its reply and its fence. It must go to [`Calls::retire`].
    pub(super) fn take_finished(&mut self, xid: u32) -> Option<Node<Call>> {
        let is_finished = |call: &Call| {
            call.xid == xid && call.reply.is_some() && call.is_fenced() && !call.may_be_ignored()
        };
        let call = self.bucket(xid).rotate_out(is_finished)?;
        self.abandoned -= usize::from(call.is_abandoned());
        self.len -= 1;
        self.synchronous -= usize::from(call.is_synchronous);
        self.finishing += 1;
        Some(call)
    }

    /// Like [`Calls::recycle`], for a call from [`Calls::take_finished`].
    pub(super) fn retire(&mut self, call: Node<Call>) {
        self.finishing -= 1;
        self.recycle(call);
    }
}

#[kunit_tests(rpcrdma_calls)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_share_a_bucket_stay_apart() -> Result {
        let mut calls = Calls::new(3)?;
        let [plain, sending, killed, absent] = [1, 5, 9, 13].map(u32::from_be);
        for xid in [plain, sending, killed] {
            let mut call = calls.allocate(xid, 60)?;
            call.is_sending = xid == sending;
            calls.insert(call);
        }
        assert_eq!(calls.bucket(absent).len(), 3);
        assert!(calls.get(absent).is_none());
        assert!(calls.abandon(killed, 0).is_some() && calls.abandon(killed, 0).is_some());
        assert!(calls.take_finished(plain).is_none());
        assert_eq!((calls.len(), calls.abandoned()), (3, 1));
        for xid in [plain, sending, killed] {
            let call = calls.get(xid).ok_or(ENOENT)?;
            assert_eq!(call.is_sending, xid == sending);
            assert_eq!(call.is_abandoned(), xid == killed);
            assert!(!call.is_overdue(59));
            assert_eq!(call.is_overdue(60), xid == killed);
        }
        Ok(())
    }
}
