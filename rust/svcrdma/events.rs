// SPDX-License-Identifier: GPL-2.0

//! What the endpoint, the registry, the budgets and the table of clients call on one of the server's connections.

use super::{
    accept::{
        self,
        Phase, //
    },
    budget::Waiter,
    call::Call,
    clients::{
        Counted,
        WAITS, //
    },
    connection::{
        Connection,
        Errands,
        Open,
        ServerState, //
    },
    departures::Departure,
    unvalidated, //
};
use crate::{
    endpoint::{
        registry::Member,
        status::{
            write_last_error,
            write_stats,
            Identity, //
        },
        traffic::Traffic,
        Endpoint,
        EndpointOps,
        ProbeVerdict,
        Reason, //
    },
    ib::{
        DeviceEvent,
        DeviceKey,
        Posted,
        Received,
        SendDone, //
    },
    os::{
        ages::Ages,
        fifo::Node,
        procfs::Output,
        trace, //
    },
    proto::{
        Micros,
        Millis, //
    }, //
};
use kernel::sync::{
    Arc,
    ArcBorrow, //
};

impl EndpointOps for Connection {
    type Phase = Phase;
    type State = ServerState;
    type Spare = ();
    /// The call whose Read chunks have arrived.
    type Tag = Node<Call>;
    type Errands = Errands;

    fn step(
        endpoint: ArcBorrow<'_, Endpoint<Self>>,
        phase: &mut Phase,
        now: Millis,
    ) -> Result<Option<Millis>, Reason> {
        accept::step(endpoint, phase, now)
    }

    fn on_interrupt(endpoint: ArcBorrow<'_, Endpoint<Self>>) {
        let connection = &endpoint.connection;
        if connection.handoff.on_interrupt(connection.xprt()) {
            endpoint.schedule_poll();
        }
    }

    fn on_receive(open: &mut Open<'_>, received: Received) -> Result<(), Reason> {
        open.on_receive(received.buffer)
    }

    fn on_send_done(open: &mut Open<'_>, done: SendDone<Node<Call>>) {
        open.state.clocks.reading -= 1;
        open.on_reads_done(done.tag);
    }

    fn on_polled(state: &mut ServerState) {
        state.clocks.interrupted_at = None;
    }

    fn post(open: &mut Open<'_>) -> Result<Posted, Reason> {
        open.post()
    }

    #[inline]
    fn run_errands(endpoint: ArcBorrow<'_, Endpoint<Self>>, errands: Errands) {
        if let Some(xprt) = endpoint.connection.xprt().filter(|_| errands.wakes_nfsd) {
            xprt.enqueue();
        }
        drop(errands.written);
    }

    fn in_flight(state: &ServerState) -> usize {
        state.grant.unanswered()
    }

    fn take_spare(_: &mut ServerState) {}

    fn on_probe_verdict(&self, verdict: ProbeVerdict) {
        self.listener.probed_clients.note(self.peer.ip(), verdict);
    }

    fn on_closed(endpoint: ArcBorrow<'_, Endpoint<Self>>, phase: Phase, reason: Reason) {
        let connection = &endpoint.connection;
        endpoint.registry.remove(&*endpoint);
        unvalidated::stop_counting(connection);
        let was_accepted = !matches!(phase, Phase::Queued { .. });
        let local = endpoint.local();
        let departure = Departure {
            id: connection.id,
            peer: connection.peer,
            port: local.map(|local| local.port),
            lasted: connection.terms.age(),
            reason,
        };
        connection
            .listener
            .client_gone(departure, local, was_accepted);
        if matches!(phase, Phase::Up { .. }) || connection.traffic.receives.get() > 0 {
            let clients = &connection.listener.service.clients;
            clients.leave(connection.peer.ip(), &*endpoint, departure.is_failure());
        }
        if let Some(xprt) = connection.xprt() {
            xprt.close();
        }
    }

    #[inline]
    fn trace_receives_posted(&self, count: usize) {
        trace::svcrdma_post_recv(self.id, count);
    }

    #[inline]
    fn trace_sends_completed(&self, count: usize) {
        trace::svcrdma_wc_send(self.id, count);
    }
}

impl Waiter for Endpoint<Connection> {
    /// The owner's step ends with a post, which finds the memory.
    fn on_granted(self: ArcBorrow<'_, Self>) {
        self.wake();
    }
}

impl Counted for Endpoint<Connection> {
    fn id(&self) -> u64 {
        self.connection.id
    }

    fn traffic(&self) -> &Traffic {
        &self.connection.traffic
    }

    fn ages(&self) -> Option<&Arc<Ages>> {
        self.connection.ages.as_ref()
    }

    fn queued(&self) -> u64 {
        self.connection.queued.get() + u64::from(self.connection.handoff.due_since().is_some())
    }

    fn oldest_call(&self) -> Option<Micros> {
        let Connection {
            ages,
            handoff,
            traffic,
            ..
        } = &self.connection;
        let ages = ages.as_ref().filter(|_| traffic.in_flight.get() > 0);
        ages.and_then(|ages| ages.oldest()).or(handoff.due_since())
    }
}

impl Member for Endpoint<Connection> {
    fn id(&self) -> u64 {
        self.connection.id
    }

    fn on_device_event(self: ArcBorrow<'_, Self>, device: DeviceKey, event: DeviceEvent) {
        // An idle connection outlasts a port that is down, and its client could not be told that it
        // had ended. One that is in use fails by itself.
        if !matches!(event, DeviceEvent::PortDown(_)) {
            self.handle_device_event(device, event);
        }
    }

    fn netns(&self) -> u32 {
        self.connection.listener.netns
    }

    fn write_status(&self, output: &Output<'_>) {
        let connection = &self.connection;
        let has_ended = self.has_ended();
        let has_come_up = accept::has_come_up(self);
        let identity = Identity {
            id: connection.id,
            netns: self.netns(),
            role: "server",
            state: match (has_ended, has_come_up) {
                (true, _) => "disconnected",
                (false, true) => "connected",
                (false, false) => "connecting",
            },
            local: Some(connection.local),
            peer: Some(connection.peer),
            port: self.local().map(|local| local.port),
        };
        identity.write(output);
        let caps = [
            ("max_requests", &connection.credits_cap),
            ("max_req_size", &connection.inline_cap),
        ];
        connection
            .terms
            .write(output, has_come_up && !has_ended, &caps);
        connection.traffic.write(output, &WAITS, self.oldest_call());
        write!(output, " queued={}", self.queued());
        write_stats(output, &[("regions", &connection.regions)]);
        write_last_error(output, connection.last_error.get());
    }
}
