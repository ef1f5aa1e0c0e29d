// SPDX-License-Identifier: GPL-2.0

//! What the endpoint calls on one of the client's connections.

use super::{
    connect::{
        self,
        Phase, //
    },
    connection::{
        ClientState,
        Connection,
        Finished,
        Open, //
    },
    rails::Stage,
    rpc,
    shared::Ending, //
};
use crate::{
    endpoint::{
        Action,
        Cause,
        Endpoint,
        EndpointOps,
        ProbeVerdict,
        Reason, //
    },
    frwr::SurplusRegions,
    ib::{
        Posted,
        Received,
        SendDone, //
    },
    os::trace,
    proto::{
        retry::Outcome,
        Millis, //
    }, //
};
use kernel::sync::{
    atomic::Relaxed,
    ArcBorrow, //
};

impl EndpointOps for Connection {
    type Phase = Phase;
    type State = ClientState;
    type Spare = SurplusRegions;
    /// The XID of the call whose region has been invalidated, or else whose Send has completed.
    type Tag = u32;
    type Errands = Option<Finished>;

    fn step(
        endpoint: ArcBorrow<'_, Endpoint<Self>>,
        phase: &mut Phase,
        now: Millis,
    ) -> Result<Option<Millis>, Reason> {
        connect::step(endpoint, phase, now)
    }

    fn on_receive(open: &mut Open<'_>, received: Received) -> Result<(), Reason> {
        open.on_receive(received)
    }

    fn on_send_done(open: &mut Open<'_>, done: SendDone<u32>) {
        open.on_send_done(done);
    }

    fn post(open: &mut Open<'_>) -> Result<Posted, Reason> {
        open.post()
    }

    #[inline]
    fn run_errands(endpoint: ArcBorrow<'_, Endpoint<Self>>, errands: Option<Finished>) {
        if let Some(finished) = errands {
            rpc::deliver_all(endpoint, finished);
        }
    }

    fn in_flight(state: &ClientState) -> usize {
        state.calls.len() - state.calls.abandoned()
    }

    fn take_spare(state: &mut ClientState) -> SurplusRegions {
        state.regions.take_free()
    }

    fn on_probe_verdict(&self, verdict: ProbeVerdict) {
        let has_worked = self.has_worked.load(Relaxed);
        self.client
            .link
            .lock()
            .path
            .on_probe_verdict(self.route.server, verdict, has_worked);
    }

    fn on_closed(endpoint: ArcBorrow<'_, Endpoint<Self>>, phase: Phase, reason: Reason) {
        let &Self {
            ref client,
            route,
            peer,
            created,
            ref has_worked,
            ..
        } = &endpoint.connection;
        let reason = phase.explain(reason);
        // We give these reasons only when the server has answered something.
        let was_answered = has_worked.load(Relaxed)
            || matches!(
                reason,
                Reason::GaveUp(Cause::CallIgnored | Cause::ReplyChunkTooSmall)
            );
        let stage = phase.stage();
        let was_established = endpoint.is_established() && stage != Stage::Greeting;
        let outcome = match (was_established, was_answered) {
            (true, true) => Outcome::Lost,
            (true, false) => Outcome::NoReply,
            (false, _) => Outcome::Failed,
        };
        match reason {
            Reason::DeviceRemoved => trace::xprtrdma_device_removal(client.id, peer, &reason),
            Reason::Failed(Action::PostSend, _) => {
                trace::xprtrdma_post_send_err(client.id, peer, &reason)
            }
            Reason::Failed(Action::PostReceive, _) => {
                trace::xprtrdma_post_recvs_err(client.id, peer, &reason)
            }
            _ => {}
        }
        match stage == Stage::Up {
            true => trace::xprtrdma_disconnect(client.id, peer, &reason),
            false => trace::xprtrdma_connect(client.id, peer, &format_args!("failed: {reason}")),
        }
        client.on_endpoint_closed(Ending {
            route,
            local: endpoint.local(),
            began: created,
            stage,
            outcome,
            reason,
        });
    }

    #[inline]
    fn trace_receives_posted(&self, count: usize) {
        trace::xprtrdma_post_recvs(self.client.id, count);
    }

    #[inline]
    fn trace_sends_completed(&self, count: usize) {
        trace::xprtrdma_wc_send(self.client.id, count);
    }

    /// An asynchronous RPC must wait for one of sunrpc's threads anyway, so it is served sooner by a
    /// poller that can go on to run it.
    fn is_urgent(&self) -> bool {
        self.has_synchronous_call.load(Relaxed)
    }

    fn waits_for_port(&self) -> bool {
        !self
            .client
            .routing
            .lock()
            .outlook(&self.route)
            .has_alternative
    }

    fn may_use_reserves(&self) -> bool {
        self.client.xprt.is_swapper()
    }
}
