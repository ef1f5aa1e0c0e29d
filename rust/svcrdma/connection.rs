// SPDX-License-Identifier: GPL-2.0

//! The server's side of an endpoint: its queues of calls, its back-pressure, and its watch.

use super::{
    accept::{
        self,
        Phase, //
    },
    budget::Share,
    callback::Channel,
    door::Door,
    newcomer,
    pull::{
        self,
        Sinks, //
    },
    receive::{
        self,
        Call,
        State, //
    },
    reply,
    settings,
    summons::{
        self,
        Summons, //
    }, //
};
use crate::{
    endpoint::{
        hub::Member,
        report::{
            write_last_error,
            write_tallies,
            Identity,
            LastError,
            Traffic, //
        },
        Activity,
        Endpoint,
        Live,
        Liveness,
        Progress,
        Reason,
        Side,
        SEND_DEPTH, //
    },
    ib::{
        DeviceEvent,
        DeviceKey,
        Flushed,
        Received,
        Retired,
        SendQueue,
        RECEIVE_BATCH, //
    },
    os::{
        fifo::{
            Fifo,
            Node, //
        },
        procfs::Output,
        trace,
        Tally, //
    },
    proto::{
        burst::Burst,
        chunk::Flaw,
        credits::Grant,
        offer::Offer,
        shape::Cut, //
    },
    sunrpc::SvcXprt, //
};
use core::{
    mem,
    net::SocketAddr, //
};
use kernel::{
    error::{
        code::ENOMEM,
        Result, //
    },
    sync::{
        atomic::AtomicFlag,
        Arc,
        SetOnce, //
    }, //
};

/// The bytes that one connection may hold for calls, and as much again for replies, if the
/// module's budgets allow.
pub(super) const BYTE_BUDGET: usize = 16 << 20;

/// The owner looks at a connection at least this often, in milliseconds.
const TICK: u64 = Burst::PERIOD;

pub(super) struct Connection {
    pub(super) id: u64,
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) door: Arc<Door>,
    /// Set when a server thread accepts the connection.
    pub(super) xprt: SetOnce<Arc<SvcXprt>>,
    pub(super) summons: Summons,
    pub(super) traffic: Traffic,
    /// The regions that `rdma_rw` has for the connection.
    pub(super) regions: Tally,
    pub(super) last_error: LastError<Flaw>,
    /// Whether it counts among its service's newcomers.
    pub(super) is_newcomer: AtomicFlag,
}

pub(super) struct Session {
    pub(super) agreed: Offer,
    pub(super) grant: Grant,
    /// Calls whose Read chunks have yet to be pulled, and NULL calls that keep their place.
    pub(super) to_pull: Fifo<Call>,
    /// Calls that wait for a server thread.
    pub(super) ready: Fifo<Call>,
    /// Calls that wait for an error to be sent.
    pub(super) to_refuse: Fifo<Call>,
    /// At least one for each posted Receive, so that taking a call in needs no memory.
    pub(super) spare: Fifo<Call>,
    pub(super) sinks: Sinks,
    /// Covers the Writes in progress, and the chunks of the calls that have been let through.
    replies: Share,
    /// The bytes of those chunks.
    promised: usize,
    burst: Burst,
    pub(super) callbacks: Channel,
    /// Whether the latest call was whole on arrival, as the next then probably is.
    pub(super) was_inline: bool,
    xprt: Arc<SvcXprt>,
}

impl Session {
    pub(super) fn new(
        endpoint: &Arc<Endpoint<Connection>>,
        xprt: Arc<SvcXprt>,
        agreed: Offer,
        grant: Grant,
    ) -> Result<Self> {
        let services = &endpoint.side.door.services;
        Ok(Self {
            agreed,
            grant,
            to_pull: Fifo::default(),
            ready: Fifo::default(),
            to_refuse: Fifo::default(),
            spare: Fifo::default(),
            sinks: Sinks::new(Share::new(&services.call_budget, endpoint)?),
            replies: Share::new(&services.reply_budget, endpoint)?,
            promised: 0,
            burst: Burst::default(),
            callbacks: Channel::new(),
            was_inline: false,
            xprt,
        })
    }

    /// Gives back a call's credit, and the room that was set aside for its reply, once.
    pub(super) fn end_call(&mut self, state: &mut State) {
        if mem::take(&mut state.has_credit) {
            self.grant.call_ended();
            self.promised -= mem::take(&mut state.promised);
        }
    }

    /// Takes back all that a call holds.
    pub(super) fn recycle(&mut self, mut call: Node<Call>) {
        self.end_call(&mut call.state);
        self.sinks.give_back(call.state.sink.take());
        call.message = None;
        self.spare.push_front(call);
    }
}

/// What one RDMA Read or Write can cover.
pub(super) fn transfer_cut(queue: &SendQueue<Node<Call>>) -> Cut {
    Cut {
        pages: queue.transfer_pages(),
        bounces: queue.regions_bounce(),
    }
}

/// Whether the send queue has enough behind it that no more should be added.
pub(super) fn is_backlogged(live: &mut Live<Connection>) -> bool {
    live.queues.send().backlog() >= SEND_DEPTH
}

/// Whether the next call can go to a server thread. If so, there is memory for its reply.
///
/// It cannot while the client has too many replies to take, or all clients together have.
pub(super) fn can_serve(live: &mut Live<Connection>) -> bool {
    let writing = live.queues.send().write_bytes();
    let is_congested = is_backlogged(live) || writing >= BYTE_BUDGET;
    let Session {
        ready,
        replies,
        promised,
        ..
    } = &mut live.state;
    if let Some(unneeded @ 1..) = replies.used().checked_sub(*promised + writing) {
        replies.give(unneeded);
    }
    let Some(Call { state, .. }) = ready.iter_mut().next().filter(|_| !is_congested) else {
        return false;
    };
    if state.promised < state.chunk_room && replies.take(state.chunk_room) {
        state.promised = state.chunk_room;
        *promised += state.chunk_room;
    }
    state.promised == state.chunk_room
}

/// Posts the Receives that back the grant.
#[inline]
pub(super) fn fill_receives(live: &mut Live<Connection>) -> Result<Flushed, Reason> {
    let wanted = live.state.grant.receives();
    match live.queues.posted_receives() < wanted {
        true => post_receives(live, wanted),
        false => Ok(Flushed::Done),
    }
}

fn post_receives(live: &mut Live<Connection>, wanted: usize) -> Result<Flushed, Reason> {
    while live.state.spare.len() < wanted + RECEIVE_BATCH {
        let call = Call {
            message: None,
            gap_reach: 0,
            state: State::default(),
        };
        match Node::new(call) {
            Ok(call) => live.state.spare.push_back(call),
            Err(_) => {
                // Replies go on granting credits, so the Receives that we have must go on too.
                live.fill_receives(live.state.spare.len().saturating_sub(RECEIVE_BATCH))?;
                return Ok(Flushed::Starved);
            }
        }
    }
    live.fill_receives(wanted)
}

/// Gives back the memory that the pools no longer need.
fn trim(live: &mut Live<Connection>, now: u64) {
    let session = &mut live.state;
    let Some(is_burst_over) = session.burst.review(now) else {
        return;
    };
    session.sinks.trim(is_burst_over);
    session.replies.trim();
    if is_burst_over {
        let receives = live.queues.posted_receives();
        session.spare.shrink_to(receives + RECEIVE_BATCH);
        live.queues.trim(1);
    }
}

/// Watches a connection that is up, and returns the milliseconds until the next look.
pub(super) fn watch(
    endpoint: &Arc<Endpoint<Connection>>,
    liveness: &mut Liveness,
    now: u64,
) -> Option<u64> {
    let (interval, patience) = (
        settings::PROBE_INTERVAL.get() as u64,
        settings::STALL_TIMEOUT.get() as u64,
    );
    let receives = endpoint.side.traffic.receives.get();
    endpoint.with(|live| {
        let queue = live.queues.send();
        if liveness.stalled_for(queue, now) >= patience {
            return Err(Reason::GaveUp(
                "it has stalled, and neither takes replies nor gives data",
            ));
        }
        // The connection's own buffers may be what uses up the mappings.
        if liveness.starved_for(queue, now) >= patience {
            return Err(Reason::Verb("mapping a chunk", ENOMEM));
        }
        // An iWARP responder must not be the first to send.
        liveness.probe(
            queue,
            Some(receives).filter(|receives| *receives > 0),
            interval,
            now,
        );
        queue.release_splices();
        trim(live, now);
        let tick = TICK.min(patience / 4);
        Ok(if interval == 0 {
            tick
        } else {
            tick.min(interval.div_ceil(2))
        })
    })
}

impl Side for Connection {
    type Phase = Phase;
    type State = Session;
    /// The call whose Read chunks have arrived.
    type Tag = Node<Call>;

    fn advance(
        this: &Arc<Endpoint<Self>>,
        phase: &mut Phase,
        now: u64,
    ) -> Result<Option<u64>, Reason> {
        accept::advance(this, phase, now)
    }

    fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    fn trace(id: u64, activity: Activity) {
        match activity {
            Activity::ReceivesPosted(count) => trace::svcrdma_post_recv(id, count),
            Activity::Sent(count) => trace::svcrdma_wc_send(id, count),
        }
    }

    fn interrupted(this: &Arc<Endpoint<Self>>) {
        summons::interrupted(this);
    }

    fn received(&self, live: &mut Live<Self>, message: Received) -> Result<(), Reason> {
        receive::message(self, live, message.buffer)
    }

    fn retired(&self, live: &mut Live<Self>, retired: Retired<Node<Call>>) {
        pull::finished(self, &mut live.state, retired.tag);
    }

    fn refill(&self, live: &mut Live<Self>) -> Result<Flushed, Reason> {
        let mut flushed = fill_receives(live)?;
        if !live.state.to_pull.is_empty() {
            flushed = flushed.max(pull::start(self, live)?);
        }
        if !live.state.to_refuse.is_empty() {
            flushed = flushed.max(reply::send_refusals(self, live)?);
        }
        Ok(flushed)
    }

    fn notify(this: &Arc<Endpoint<Self>>, live: &mut Live<Self>) -> Result<(), Reason> {
        let is_ready = can_serve(live);
        live.state.burst.note(live.state.grant.unanswered());
        let (session, traffic) = (&live.state, &this.side.traffic);
        let is_idle = session.was_inline
            && session.grant.unanswered() == 0
            && session.callbacks.is_idle()
            && live.queues.send().progress().is_none();
        summons::update(this, &session.xprt, is_ready, is_idle);
        traffic.in_flight.set(session.grant.unanswered());
        traffic
            .credits
            .set(session.grant.value(live.queues.posted_receives()) as usize);
        Ok(())
    }

    fn ended(this: &Arc<Endpoint<Self>>, phase: Phase, reason: Reason) {
        this.hub.leave(&**this);
        newcomer::stop_counting(&this.side);
        let Self { id, peer, door, .. } = &this.side;
        door.client_gone(
            *id,
            *peer,
            this.place(),
            !matches!(phase, Phase::Queued(..)),
            reason,
        );
        if let Some(xprt) = this.side.xprt.as_ref() {
            xprt.close();
        }
    }
}

impl Member for Endpoint<Connection> {
    fn device_event(self: Arc<Self>, device: DeviceKey, event: DeviceEvent) {
        // An idle connection outlasts a port that is down, and its client could not be told that it
        // had ended. One that is in use fails by itself.
        if !matches!(event, DeviceEvent::PortDown(_)) {
            Endpoint::device_event(&self, device, event);
        }
    }

    fn netns(&self) -> u32 {
        self.side.door.netns
    }

    fn report(&self, output: &Output<'_>) {
        let state = match self.progress() {
            _ if self.has_ended() => "disconnected",
            Progress::Established(_) => "connected",
            _ => "connecting",
        };
        let identity = Identity {
            id: self.side.id,
            netns: self.side.door.netns,
            role: "server",
            state,
            local: Some(self.side.local),
            peer: Some(self.side.peer),
            port: self.place().map(|(port, _)| port),
        };
        identity.write(output);
        self.side.traffic.write(output, state == "connected");
        write_tallies(output, &[("regions", &self.side.regions)]);
        write_last_error(output, self.side.last_error.get());
    }
}
