// SPDX-License-Identifier: GPL-2.0

//! Calls that were sent again on a new connection, and that the server may never answer.
//!
//! A server that still works on the first copy of a call discards the second, or with NFSv4.1
//! tells the client to wait, and then sends the first's reply to the connection that is gone. Only
//! asking once more gets that reply from its cache. The discarded copy keeps its credit, and no
//! call may be repeated on the same connection (RFC 7530, 3.1.1), so that takes another one.
//!
//! A call counts as ignored once the server has answered a NULL call that was sent after it. A NULL
//! call also fetches a larger grant before such calls use up the credits.

use super::{
    calls::Call,
    connection::{
        has_room,
        Connection, //
    }, //
};
use crate::{
    endpoint::{
        Live,
        Reason, //
    },
    os,
    proto::{
        header::Fixed,
        nfs::{
            self,
            Program, //
        },
        retry::resend_delay, //
    },
    sunrpc::Outgoing, //
};
use kernel::prelude::*;

/// The milliseconds between two looks at resent calls, and between two while draining.
const TICK: u64 = 250;
const DRAIN_TICK: u64 = 10;

/// How long, in milliseconds, new calls are held back so that those in flight can finish. Any that
/// the reconnect catches would be ignored in their turn.
const DRAIN: u64 = 1000;

#[derive(Default)]
pub(super) struct Resends {
    /// Whether there may be a call for which [`Call::may_be_ignored`].
    pub(super) is_active: bool,
    /// The [`Call::order`] of the latest NULL call that has been answered, and how long that took.
    answered: u64,
    round_trip: u64,
    ignored_since: Option<u64>,
    draining_since: Option<u64>,
    /// The program of the NULL calls, and how long their replies are waited for.
    pub(super) null: (Program, u64),
    /// The window when a NULL call last took the last credit.
    asked_at: usize,
}

impl Resends {
    pub(super) fn is_draining(&self) -> bool {
        self.draining_since.is_some()
    }

    /// Notes a call's reply, before the call has it.
    pub(super) fn answered(&mut self, call: &Call) {
        if let (true, Some(sent_at)) = (call.is_null, call.abandoned_at) {
            (self.answered, self.round_trip) = (call.order, os::now().saturating_sub(sent_at));
        }
        // A server that is working through them needs no reminder.
        if call.may_be_ignored() {
            self.ignored_since = None;
        }
    }
}

/// Whether the server may discard this call, because it is still working on an earlier copy.
pub(super) fn may_be_discarded(rpc: &Outgoing<'_>) -> bool {
    let word_at = |at| rpc.call().word_at(at);
    rpc.is_resent() && rpc.procedure().is_cached() && !nfs::has_session(word_at)
}

/// Whether a NULL call should take the last credit, in place of a call that may never give it back.
///
/// Only a reply can raise the grant, or show that calls are ignored. That is worth one try for each
/// size of the window.
pub(super) fn should_ask_for_credits(live: &Live<Connection>, may_be_discarded: bool) -> bool {
    let session = &live.state;
    // Any calls in flight may yet be killed, and so keep their credits for long.
    let can_grow = (2..session.requested).contains(&session.window);
    let is_due = session.calls.len() + 1 == session.window && (may_be_discarded || can_grow);
    is_due && session.resends.asked_at != session.window
}

/// Sends that NULL call. One that could not be sent does not count as a try.
pub(super) fn ask_for_credits(connection: &Connection, live: &mut Live<Connection>) -> Result {
    send_null(connection, live)?;
    live.state.resends.asked_at = live.state.window;
    Ok(())
}

/// Sends a NULL call. The caller has seen that there is a credit and a Receive for it.
fn send_null(connection: &Connection, live: &mut Live<Connection>) -> Result {
    let ((program, timeout), xid) = (live.state.resends.null, os::random());
    if live.state.calls.get(xid).is_some() {
        return Err(EEXIST);
    }
    let credits = live.state.requested as u32;
    live.state.calls.room()?;
    let len = live.send_own(|writer| {
        Fixed { xid, credits }.write_plain(writer)?;
        program.write_null_call(xid, writer)
    })?;
    connection.client.statistics.traffic.sent(len);
    live.state.calls.insert(xid, timeout)?.is_null = true;
    live.state.calls.abandon(xid, os::now());
    Ok(())
}

/// Returns the milliseconds until the next look, or the reason to connect again.
pub(super) fn watch(
    connection: &Connection,
    live: &mut Live<Connection>,
    now: u64,
) -> Result<Option<u64>, Reason> {
    let (calls, resends) = (&mut live.state.calls, &mut live.state.resends);
    if !resends.is_active {
        return Ok(None);
    }
    let answered = resends.answered;
    if !calls.any(|call| call.may_be_ignored() && (call.is_delayed || call.order < answered)) {
        (resends.ignored_since, resends.draining_since) = (None, None);
        resends.is_active = calls.any(Call::may_be_ignored);
        let needs_null = resends.is_active && !calls.any(|call| call.is_null);
        if needs_null && has_room(live) && live.queues.posted_receives() > live.state.calls.len() {
            // If memory is short, the next look tries again.
            let _ = send_null(connection, live);
        }
        return Ok(live.state.resends.is_active.then_some(TICK));
    }

    let asking_since = connection.client.link.lock().asking_since;
    let elapsed = asking_since.map_or(0, |since| now.saturating_sub(since));
    let due = *resends.ignored_since.get_or_insert(now) + resend_delay(elapsed, resends.round_trip);
    if now < due {
        resends.draining_since = None;
        return Ok(Some(due - now));
    }
    let is_busy = calls.any(|call| !call.may_be_ignored() && !call.is_abandoned());
    match is_busy && now < *resends.draining_since.get_or_insert(now) + DRAIN {
        true => Ok(Some(DRAIN_TICK)),
        false => Err(Reason::IGNORED),
    }
}
