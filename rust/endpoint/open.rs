// SPDX-License-Identifier: GPL-2.0

//! An open endpoint, as the holder of its lock sees it.

use super::{
    Action,
    Endpoint,
    EndpointOps,
    Reason, //
};
use crate::{
    ib::{
        Posted,
        QueuePair, //
    },
    os,
    proto::{
        batching::Batching,
        Micros, //
    }, //
};
use core::{
    cell::Cell,
    mem, //
};
use kernel::sync::ArcBorrow;

/// Whether the send queue may hold work back.
#[derive(Default)]
pub(super) struct Doorbell {
    pub(super) batching: Batching,
    /// Whether the poller has been sent for, and has yet to come. It is so while any work is held.
    pub(super) expects_poller: bool,
}

/// The proof that an endpoint is open and locked, and that [`EndpointOps::post`] will follow.
///
/// The client and the server each add the steps of an RPC to it as methods.
pub(crate) struct OpenEndpoint<'a, C: EndpointOps> {
    pub(crate) endpoint: ArcBorrow<'a, Endpoint<C>>,
    pub(crate) connection: &'a C,
    pub(crate) qp: &'a mut QueuePair<C::Tag>,
    pub(crate) state: &'a mut C::State,
    pub(crate) errands: C::Errands,
    pub(super) doorbell: &'a mut Doorbell,
    /// Whether this step has polled, and whether the worker must poll after it.
    pub(super) is_polling: bool,
    pub(super) wants_poller: bool,
    /// Zero until the clock has been read.
    pub(super) now: Cell<Micros>,
}

impl<C: EndpointOps> OpenEndpoint<'_, C> {
    /// The time of this step. The clock is read once, however many calls the step deals with.
    pub(crate) fn now(&self) -> Micros {
        if self.now.get() == 0 {
            self.now.set(os::micros());
        }
        self.now.get()
    }

    /// Has at least `wanted` Receives posted, memory permitting.
    #[inline]
    pub(crate) fn post_receives(&mut self, wanted: usize) -> Result<Posted, Reason> {
        let before = self.qp.posted_receives();
        if before >= wanted {
            return Ok(Posted::All);
        }
        self.qp
            .post_receives(wanted)
            .map_err(Action::PostReceive.failed())?;
        let posted = self.qp.posted_receives();
        self.connection.trace_receives_posted(posted - before);
        Ok(if posted < wanted {
            Posted::OutOfMemory
        } else {
            Posted::All
        })
    }

    /// Posts what has been submitted to the send queue, as far as it fits. On a busy connection it
    /// may leave that to the poller.
    #[inline]
    pub(crate) fn post_sends(&mut self) -> Result<Posted, Reason> {
        let (queue, doorbell) = (self.qp.send(), &mut *self.doorbell);
        let (messages, in_flight) = (queue.waiting_chains(), C::in_flight(self.state));
        let may_hold = !self.is_polling && doorbell.batching.hold(messages, in_flight);
        let posted = queue.post(may_hold).map_err(Action::PostSend.failed());
        match queue.is_holding() {
            true => self.wants_poller |= !mem::replace(&mut doorbell.expects_poller, true),
            false => doorbell.batching.posted(doorbell.expects_poller),
        }
        posted
    }
}
