// SPDX-License-Identifier: GPL-2.0

//! Whether a call may be sent now (RFC 8166, 3.3.1), and the NULL calls that fetch more credits.

use super::connection::{
    Open,
    SLACK, //
};
use crate::{
    endpoint::{
        terms::Cap,
        Reason, //
    },
    os,
    proto::{
        credits::{
            self,
            Grant, //
        },
        header::FixedFields,
        timing::Wait, //
    },
    sunrpc::Request, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};

impl Open<'_> {
    /// Whether the send queue has more behind it than honest peers can cause.
    pub(super) fn is_clogged(&mut self) -> bool {
        self.qp.send().backlog() > self.state.requested + SLACK
    }

    /// Whether sunrpc may send a call.
    fn has_credit(&mut self) -> bool {
        self.state.leaving.motive.is_none() && self.has_room()
    }

    pub(super) fn calls_with_memory(&self) -> usize {
        self.state.calls.len() + self.state.calls.finishing()
    }

    fn has_room(&mut self) -> bool {
        self.state.calls.len() < self.state.window
            && self.calls_with_memory() < self.state.affordable
            && !self.state.resends.is_draining()
            && !self.is_clogged()
    }

    /// What there is too little of, while there is no credit. A move or a drain lacks nothing.
    fn shortage(&mut self) -> Option<Wait> {
        let state = &self.state;
        if state.leaving.motive.is_some() || state.resends.is_draining() {
            None
        } else if state.calls.len() >= state.window {
            Some(Wait::Credit)
        } else if self.calls_with_memory() >= state.affordable {
            Some(Wait::Region)
        } else {
            Some(Wait::SendQueue)
        }
    }

    /// Stops sunrpc's sending until there is a credit. Returns the error for `send_request`.
    pub(super) fn block(&mut self, cause: Option<Wait>) -> Error {
        self.state.is_blocked = true;
        self.state.holdup.begin(cause, self.now());
        self.connection.client.xprt.block()
    }

    /// Has sunrpc try again shortly, for want of memory. Returns the error for `send_request`.
    pub(super) fn put_off(&mut self) -> Error {
        self.state.holdup.begin(Some(Wait::Region), self.now());
        ENOBUFS
    }

    pub(super) fn unblock_if_credit(&mut self) {
        if self.state.is_blocked && self.has_credit() {
            self.state.is_blocked = false;
            self.state.affordable = usize::MAX;
            self.state.holdup.end(self.now());
            self.connection.client.xprt.unblock();
        }
    }

    /// Takes in the credits that a reply grants.
    pub(super) fn update_window(&mut self, granted: u32) {
        let client = &self.connection.client;
        let window = credits::window(self.state.requested, granted);
        if mem::replace(&mut self.state.window, window) != window {
            client.statistics.terms.credits.set(window);
            client.xprt.show_window(window);
            self.note_credit_cap(window < Grant::INITIAL);
        }
    }

    /// Says what has capped the credits. A grant may be low only because it grows with use, as our
    /// server's does, so the caller must have a sign that the server means it.
    pub(super) fn note_credit_cap(&self, is_meant: bool) {
        let client = &self.connection.client;
        client.statistics.caps.slots.set(
            match is_meant && self.state.window < self.state.requested {
                true => Some(Cap::Peer),
                false => (self.state.requested < client.slots).then_some(Cap::Device),
            },
        );
    }

    /// Sees to it that a call has a credit, and a Receive for its reply. If it cannot be sent now,
    /// the inner error is the one for `send_request`.
    pub(super) fn admit(
        &mut self,
        request: &Request<'_>,
        may_be_discarded: bool,
    ) -> Result<Result, Reason> {
        if !self.has_credit() {
            let cause = self.shortage();
            if cause == Some(Wait::Credit) && self.connection.has_worked.load(Relaxed) {
                self.note_credit_cap(true);
            }
            return Ok(Err(self.block(cause)));
        }
        // Without memory for the slack, the call can go all the same.
        let needed = self.state.calls.len() + 1;
        let _ = self.post_receives(needed + self.state.slack)?;
        if self.qp.posted_receives() < needed {
            return Ok(Err(self.put_off()));
        }

        if may_be_discarded && !mem::replace(&mut self.state.resends.is_active, true) {
            self.endpoint.wake();
        }
        let should_ask = self.should_ask_for_credits(may_be_discarded);
        if may_be_discarded || should_ask {
            self.state.resends.model_null_on(request);
        }
        Ok(match should_ask.then(|| self.send_null()) {
            Some(Ok(())) => {
                self.state.resends.asked_at = self.state.window;
                Err(self.block(Some(Wait::Credit)))
            }
            Some(Err(_)) if may_be_discarded => Err(self.put_off()),
            _ => Ok(()),
        })
    }

    /// Whether a NULL call should take the last credit, in place of a call that may never give it
    /// back.
    ///
    /// Only a reply can raise the grant, or show that calls are ignored. That is worth one try for
    /// each size of the window.
    fn should_ask_for_credits(&self, may_be_discarded: bool) -> bool {
        let state = &self.state;
        // Any calls in flight may yet be killed, and so keep their credits for long.
        let can_grow = (2..state.requested).contains(&state.window);
        let is_due = state.calls.len() + 1 == state.window && (may_be_discarded || can_grow);
        is_due && state.resends.asked_at != state.window
    }

    /// Submits a NULL call if there is a credit, a Receive and the memory for it.
    pub(super) fn try_send_null(&mut self) {
        if self.has_room() && self.qp.posted_receives() > self.state.calls.len() {
            let _ = self.send_null();
        }
    }

    /// Submits a NULL call. The caller has seen that there is a credit and a Receive for it.
    fn send_null(&mut self) -> Result {
        let xid = os::random();
        let credits = self.state.requested as u32;
        let program = self.state.resends.null_program;
        if self.state.calls.get(xid).is_some() {
            return Err(EEXIST);
        }
        let mut call = self
            .state
            .calls
            .allocate(xid, self.state.resends.null_timeout)?;
        let submitted = self.submit_own(|writer| {
            FixedFields { xid, credits }.write_plain(writer)?;
            program.write_null_call(xid, writer)
        });
        match submitted {
            Ok(len) => {
                self.connection.client.statistics.traffic.sent(len);
                call.is_null = true;
                self.state.calls.insert(call);
                self.state.calls.abandon(xid, os::now());
            }
            Err(_) => self.state.calls.recycle(call),
        }
        submitted.map(drop)
    }
}
