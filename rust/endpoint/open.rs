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
    proto::Micros, //
};
use core::cell::Cell;
use kernel::sync::ArcBorrow;

/// The proof that an endpoint is open and locked, and that [`EndpointOps::post`] will follow.
///
/// The client and the server each add the steps of an RPC to it as methods.
pub(crate) struct OpenEndpoint<'a, C: EndpointOps> {
    pub(crate) endpoint: ArcBorrow<'a, Endpoint<C>>,
    pub(crate) connection: &'a C,
    pub(crate) qp: &'a mut QueuePair<C::Tag>,
    pub(crate) state: &'a mut C::State,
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

    /// Posts what has been submitted to the send queue, as far as it fits.
    #[inline]
    pub(crate) fn post_sends(&mut self) -> Result<Posted, Reason> {
        self.qp.send().post().map_err(Action::PostSend.failed())
    }
}
