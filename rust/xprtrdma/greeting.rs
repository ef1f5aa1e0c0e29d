// SPDX-License-Identifier: GPL-2.0

//! Asking the server who it is, before a connection over a rail carries anything else.

use super::settings;
use crate::{
    endpoint::{
        Action,
        Cause,
        EndpointOps,
        Liveness,
        OpenEndpoint,
        Reason, //
    },
    os,
    proto::{
        header::{
            FixedFields,
            Message, //
        },
        rails::greeting::{
            self,
            Identity, //
        },
        Millis, //
    }, //
};

/// The time between two looks at a greeting that has no answer.
const TICK: Millis = 250;

/// What the poller shares with the owner.
#[derive(Clone, Copy, Default)]
pub(super) enum Greeting {
    #[default]
    Unsent,
    /// With its XID.
    Sent(u32),
    Answered(Identity),
}

impl Greeting {
    /// Takes in a message if it is the answer, and says whether it was.
    #[inline]
    pub(super) fn take_answer(&mut self, message: &Message<'_>) -> bool {
        let is_answer = matches!(*self, Self::Sent(xid) if xid == message.xid);
        if is_answer {
            *self = Self::Answered(Identity::read(message.body.inline()));
        }
        is_answer
    }
}

/// What the owner remembers while it waits for the answer.
pub(super) struct Greeter {
    pub(super) started: Millis,
    timeout: Millis,
    liveness: Liveness,
}

impl Greeter {
    pub(super) fn new(now: Millis, timeout: Millis) -> Self {
        Self {
            started: now,
            timeout,
            liveness: Liveness::new(),
        }
    }

    /// Sends the greeting unless that is done. Returns the answer, or the time until the next look.
    pub(super) fn step<C: EndpointOps>(
        &mut self,
        open: &mut OpenEndpoint<'_, C>,
        greeting_of: impl Fn(&mut C::State) -> &mut Greeting,
        now: Millis,
    ) -> Result<Result<Identity, Millis>, Reason> {
        match *greeting_of(open.state) {
            Greeting::Answered(identity) => return Ok(Ok(identity)),
            _ if now >= self.started + self.timeout => {
                return Err(Reason::GaveUp(Cause::GreetingUnanswered))
            }
            Greeting::Sent(_) => {}
            Greeting::Unsent => {
                let xid = os::random();
                open.submit_own(|writer| {
                    FixedFields { xid, credits: 1 }.write_plain(writer)?;
                    greeting::write_call(xid, writer)
                })
                .map_err(Action::Connect.failed())?;
                *greeting_of(open.state) = Greeting::Sent(xid);
            }
        }
        // Sooner than usual, since a siw server overlooks a call that arrives just as it accepts.
        let interval = settings::PROBE_INTERVAL.millis().min(TICK);
        self.liveness.probe(open.qp.send(), Some(0), interval, now);
        Ok(Err(TICK))
    }
}
