// SPDX-License-Identifier: GPL-2.0

//! The client's side of an endpoint: its credits, its Receives, and its watch on the server.

use super::{
    callback,
    calls::Calls,
    dial::{
        self,
        Phase, //
    },
    receive,
    resend::{
        self,
        Resends, //
    },
    settings,
    staging,
    Client, //
};
use crate::{
    endpoint::{
        Activity,
        Endpoint,
        Live,
        Liveness,
        Progress,
        Reason,
        Side, //
    },
    frwr::{
        tickets_for,
        Pool, //
    },
    ib::{
        Flushed,
        Received,
        Retired, //
    },
    os::{
        self,
        log,
        trace, //
    },
    proto::{
        burst::Burst,
        call::Terms,
        chunk::Flaw,
        offer::Offer,
        retry::Outcome,
        shape::Cut, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// Receives beyond one for each call: for callbacks, and for messages that nobody asked for.
pub(super) const SLACK: usize = callback::CREDITS as usize + 4;

/// The pages that NFS's largest payload touches when it is not aligned.
pub(super) const PAYLOAD_PAGES: usize = (1 << 20) / PAGE_SIZE + 1;

/// The owner looks at a busy connection at least this often, in milliseconds.
const TICK: u64 = 1000;

/// How long, in milliseconds, a cancelled task may have to wait on a send queue that does not move.
const FENCE_TIMEOUT: u64 = 5000;

pub(super) struct Connection {
    pub(super) client: Arc<Client>,
    pub(super) peer: SocketAddr,
    /// Tells this connection from the client's others.
    pub(super) serial: u64,
    /// Whether there has been a reply, which is what proves that a connection works.
    has_worked: AtomicFlag,
}

impl Connection {
    pub(super) fn new(client: Arc<Client>, peer: SocketAddr, serial: u64) -> Self {
        Self {
            client,
            peer,
            serial,
            has_worked: AtomicFlag::new(false),
        }
    }

    pub(super) fn note_reply(&self) {
        if !self.has_worked.load(Relaxed) {
            self.has_worked.store(true, Relaxed);
            self.client.recovered();
        }
    }

    pub(super) fn log_failure(&self, xid: u32, Flaw(why): Flaw) {
        if os::may_log() {
            log!(pr_warn, "call {xid:#010x} to {} failed: {why}", self.peer);
        }
    }
}

pub(super) struct Session {
    pub(super) calls: Calls,
    pub(super) regions: Pool,
    pub(super) staging: staging::Pool,
    pub(super) resends: Resends,
    burst: Burst,
    pub(super) terms: Terms,
    /// The credits that we ask for, and those that we may use.
    pub(super) requested: usize,
    pub(super) window: usize,
    /// While memory is short, the calls that there is enough for.
    pub(super) affordable: usize,
    pub(super) slack: usize,
    /// Whether sunrpc waits to be told that it can send.
    pub(super) is_blocked: bool,
    /// Whether the owner must be woken for a new call.
    pub(super) is_dormant: bool,
}

impl Session {
    pub(super) fn new(id: u64, requested: usize, slack: usize, cut: Cut) -> Result<Self> {
        Ok(Self {
            calls: Calls::new(requested)?,
            regions: Pool::new(id, cut.pages),
            staging: staging::Pool::default(),
            resends: Resends::default(),
            burst: Burst::default(),
            terms: Terms {
                agreed: Offer::DEFAULT,
                cut,
                room_for_pad: true,
            },
            requested,
            // There is one credit until the first reply.
            window: 1,
            affordable: usize::MAX,
            slack,
            is_blocked: false,
            is_dormant: false,
        })
    }
}

/// Whether the send queue has more behind it than honest peers can cause.
pub(super) fn is_clogged(live: &mut Live<Connection>) -> bool {
    live.queues.send().backlog() > live.state.requested + SLACK
}

pub(super) fn has_room(live: &mut Live<Connection>) -> bool {
    let session = &live.state;
    session.calls.len() < session.window.min(session.affordable)
        && !session.resends.is_draining()
        && !is_clogged(live)
}

/// The regions of the largest WRITE, whose head and tail may need one each.
fn reserved_regions(session: &Session) -> usize {
    PAYLOAD_PAGES.div_ceil(session.terms.cut.pages.max(1)) + 2
}

/// Sets aside all that one call takes, so that writeback can go on when memory has run out.
///
/// What cannot be had now is allocated when a call needs it, and then stays.
pub(super) fn fill_reserve(connection: &Connection, live: &mut Live<Connection>) {
    let (count, before) = (reserved_regions(&live.state), live.state.regions.count());
    let Session { calls, regions, .. } = &mut live.state;
    let _ = (calls.room()).and_then(|room| room.reserve(regions, &mut live.queues, count));
    let _ = live.queues.send().buffer();
    (connection.client.statistics).count_regions(before, live.state.regions.count());
}

/// Gives back the memory that the pools no longer need.
fn trim(connection: &Connection, live: &mut Live<Connection>, now: u64) {
    let Some(is_burst_over) = live.state.burst.review(now) else {
        return;
    };
    live.state.staging.trim(is_burst_over);
    if is_burst_over {
        let (count, before) = (reserved_regions(&live.state), live.state.regions.count());
        live.state.regions.trim(count);
        live.state.calls.trim();
        live.queues.trim(tickets_for(count));
        connection.client.xprt.trim_buffers();
        (connection.client.statistics).count_regions(before, live.state.regions.count());
        fill_reserve(connection, live);
    }
}

/// Notes that an RPC has ended, and fences any of its own memory that the server can reach.
///
/// Its call keeps a credit until it is answered.
pub(super) fn abandon(endpoint: &Arc<Endpoint<Connection>>, xid: u32) {
    endpoint.with(|live| {
        if let Some(call) = live.state.calls.abandon(xid, os::now()) {
            if call.is_direct {
                trace::xprtrdma_mrs_zap(live.id, xid, 0);
                let count = call.exposure.fence(live.queues.send(), xid);
                endpoint.side.client.statistics.local_invalidates.add(count);
            }
            receive::settle(&endpoint.side, &mut live.state, xid);
        }
        Ok(())
    });
}

/// Watches a connection that is up, and returns the milliseconds until the next look.
pub(super) fn watch(
    endpoint: &Arc<Endpoint<Connection>>,
    liveness: &mut Liveness,
    now: u64,
) -> Option<u64> {
    let interval = settings::PROBE_INTERVAL.get() as u64;
    let receives = endpoint.side.client.statistics.traffic.receives.get();
    endpoint.with(|live| {
        let resend = resend::watch(&endpoint.side, live, now)?;
        trim(&endpoint.side, live, now);

        let (session, queue) = (&mut live.state, live.queues.send());
        session.affordable = usize::MAX;
        let (abandoned, calls) = (session.calls.abandoned(), &mut session.calls);
        // Only a new connection brings back the credit of a call that is never answered.
        if session.is_blocked
            && abandoned * 2 > session.window
            && calls.any(|call| call.is_hopeless(now))
        {
            return Err(Reason::GaveUp(
                "killed calls that were never answered hold most of the credits",
            ));
        }
        let is_waiting = calls.len() > abandoned || session.is_blocked;
        let is_fencing = abandoned > 0
            && calls.any(|call| call.is_abandoned() && call.is_direct && !call.is_fenced());
        if liveness.stalled_for(queue, now) >= FENCE_TIMEOUT && is_fencing {
            return Err(Reason::GaveUp(
                "the send queue is stuck, and a killed call's memory had to be fenced",
            ));
        }
        liveness.probe(queue, is_waiting.then_some(receives), interval, now);
        session.is_dormant = !is_waiting && !is_fencing;
        let tick = match (session.is_dormant, interval) {
            (true, _) => session.burst.is_pending().then_some(Burst::PERIOD),
            (false, 0) => Some(TICK),
            (false, _) => Some(interval.min(TICK)),
        };
        Ok([tick, resend].into_iter().flatten().min())
    })?
}

impl Side for Connection {
    type Phase = Phase;
    type State = Session;
    /// The XID of the call whose region has been invalidated, or else whose Send has completed.
    type Tag = u32;

    fn advance(
        this: &Arc<Endpoint<Self>>,
        phase: &mut Phase,
        now: u64,
    ) -> Result<Option<u64>, Reason> {
        dial::advance(this, phase, now)
    }

    fn id(&self) -> u64 {
        self.client.id
    }

    #[inline]
    fn trace(id: u64, activity: Activity) {
        match activity {
            Activity::ReceivesPosted(count) => trace::xprtrdma_post_recvs(id, count),
            Activity::Sent(count) => trace::xprtrdma_wc_send(id, count),
        }
    }

    fn received(&self, live: &mut Live<Self>, message: Received) -> Result<(), Reason> {
        receive::message(self, live, message)
    }

    fn retired(&self, live: &mut Live<Self>, Retired { tag: xid, region }: Retired<u32>) {
        if let Some(call) = live.state.calls.get(xid) {
            match region {
                Some(region) => call.exposure.fenced(region),
                None => call.is_sending = false,
            }
            receive::settle(self, &mut live.state, xid);
        }
    }

    fn refill(&self, live: &mut Live<Self>) -> Result<Flushed, Reason> {
        live.fill_receives(live.state.calls.len() + live.state.slack)
    }

    fn notify(this: &Arc<Endpoint<Self>>, live: &mut Live<Self>) -> Result<(), Reason> {
        let client = &this.side.client;
        let in_flight = live.state.calls.len();
        client.statistics.traffic.in_flight.set(in_flight);
        live.state.burst.note(in_flight);
        if live.state.is_blocked && has_room(live) {
            (live.state.is_blocked, live.state.affordable) = (false, usize::MAX);
            client.xprt.unblock();
        }
        Ok(())
    }

    fn ended(this: &Arc<Endpoint<Self>>, phase: Phase, reason: Reason) {
        let reason = phase
            .overdue()
            .filter(|_| reason == Reason::Closed)
            .unwrap_or(reason);
        let outcome = match this.progress() {
            Progress::Established(_) if this.side.has_worked.load(Relaxed) => Outcome::Lost,
            Progress::Established(_) if matches!(reason, Reason::IGNORED | Reason::NO_ROOM) => {
                Outcome::Lost
            }
            Progress::Established(_) => Outcome::Stillborn,
            _ => Outcome::Failed,
        };
        let (id, peer, was_up) = (
            this.side.id(),
            this.side.peer,
            matches!(phase, Phase::Up(_)),
        );
        match reason {
            Reason::DeviceRemoved => trace::xprtrdma_device_removal(id, peer, &reason),
            Reason::Verb(Reason::POSTING_SEND, _) => {
                trace::xprtrdma_post_send_err(id, peer, &reason)
            }
            Reason::Verb(Reason::POSTING_RECEIVE, _) => {
                trace::xprtrdma_post_recvs_err(id, peer, &reason)
            }
            _ => {}
        }
        match was_up {
            true => trace::xprtrdma_disconnect(id, peer, &reason),
            false => trace::xprtrdma_connect(id, peer, &format_args!("failed: {reason}")),
        }
        this.side.client.lost(this, was_up, outcome, reason);
    }

    fn is_vital(&self) -> bool {
        self.client.xprt.is_swapper()
    }
}
