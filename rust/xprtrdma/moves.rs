// SPDX-License-Identifier: GPL-2.0

//! Taking a connection that is up off its rail.
//!
//! A planned move holds new calls back, and closes the connection once every call has its reply, so
//! nothing is sent twice. sunrpc then asks for a new connection, which goes to the better rail.

use super::{
    connection::{
        Leaving,
        Open, //
    },
    settings, //
};
use crate::{
    endpoint::{
        Cause,
        Reason, //
    },
    proto::{
        nfs::Procedure,
        rails::{
            health::State,
            placement::Motive, //
        },
        Millis, //
    }, //
};

/// The owner looks at a busy connection over a rail this often.
const TICK: Millis = 250;

/// New calls are held back only while some call ends this often. Otherwise the move is put off.
const STALL: Millis = 1000;
const PUT_OFF: Millis = 4000;

impl Open<'_> {
    /// Notes a call that is sent. The transport keeps its source while NFS is getting a client ID.
    #[inline]
    pub(super) fn note_procedure(&mut self, procedure: Procedure<'_>) {
        if let Some(is_getting) = procedure.is_getting_client_id() {
            if self.state.is_getting_client_id.replace(is_getting) != Some(false) || is_getting {
                self.connection
                    .client
                    .routing
                    .lock()
                    .set_unconfirmed(is_getting);
            }
        }
    }

    /// Decides whether the connection is to move. Returns the time until the next look.
    pub(super) fn review_rail(&mut self, now: Millis) -> Result<Option<Millis>, Reason> {
        let (client, route) = (&self.connection.client, &self.connection.route);
        let routing = client.routing.lock();
        if !routing.has_rails() {
            return Ok(None);
        }
        let busy = client.xprt.unanswered() + client.xprt.callbacks();
        let receives = client.statistics.traffic.receives.get();
        let Leaving {
            motive,
            put_off_until,
            progress,
            silence,
        } = &mut self.state.leaving;
        let silence = silence.observe((busy > 0).then_some(receives), now);
        let outlook = routing.outlook(route);
        if outlook.state == Some(State::Down) && outlook.has_alternative && silence > 0 {
            return Err(Reason::GaveUp(Cause::RailDown));
        }

        let is_holding = motive.is_some() && busy > 0;
        if progress.observe(is_holding.then_some(busy as u64), now) >= STALL {
            *put_off_until = now + PUT_OFF;
        }
        // Calls of the last connection that have yet to be sent again must not be held back.
        let calls = &self.state.calls;
        let is_resending =
            client.xprt.unanswered() > calls.len() + calls.finishing() - calls.abandoned();
        *motive = routing.advise(route, now >= *put_off_until && !is_resending);
        let put_off = put_off_until.checked_sub(now).filter(|left| *left > 0);

        // A probe shows whether the rail works, except that on iWARP it succeeds once TCP has
        // taken it. Then a NULL call must show that, and failing that a new connection.
        let interval = settings::PROBE_INTERVAL.millis();
        let is_blind = self.qp.pd().id().is_iwarp() || self.qp.send().probing().is_off();
        if is_blind && interval > 0 && silence >= interval / 2 && routing.has_other_rail(route) {
            if silence >= interval * 3 / 2 {
                routing.on_silence(now);
            }
            if !self.state.calls.any(|call| call.is_null) {
                self.try_send_null();
            }
        }
        Ok((busy > 0 || !self.state.is_unwatched)
            .then_some(TICK)
            .or(put_off))
    }

    /// Ends a connection that is to move, if it is between calls.
    ///
    /// Balance can wait for the next call. A connection that closed while idle would leave the
    /// server without a path for callbacks until then.
    #[inline]
    pub(super) fn leave_if_due(&mut self) -> Result<(), Reason> {
        let Some(motive) = self.state.leaving.motive else {
            return Ok(());
        };
        let client = &self.connection.client;
        let is_busy = client.xprt.unanswered() + client.xprt.callbacks() > 0;
        if is_busy || motive == Motive::Balance && !self.state.is_blocked {
            return Ok(());
        }
        client.routing.lock().on_leaving(motive);
        Err(Reason::Closed)
    }
}
