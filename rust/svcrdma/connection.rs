// SPDX-License-Identifier: GPL-2.0

//! The data of one of the server's connections.

use super::{
    budget::{
        Share,
        Waiter, //
    },
    call::{
        Call,
        CallState, //
    },
    callbacks::Callbacks,
    listener_shared::ListenerShared,
    poll_handoff::PollHandoff,
    sinks::Sinks, //
};
use crate::{
    endpoint::{
        status::LastError,
        terms::{
            Capped,
            Terms, //
        },
        traffic::Traffic,
        OpenEndpoint, //
    },
    ib::MappedWrites,
    os::{
        ages::Ages,
        fifo::{
            Fifo,
            Node, //
        },
        memory::NumaNode,
        Stat, //
    },
    proto::{
        credits::Grant,
        error::ProtoError,
        private_data::ConnectPrivate,
        timing::Waiters,
        usage::PeakUsage,
        Micros, //
    },
    sunrpc::{
        SpareLoans,
        SvcXprt, //
    }, //
};
use core::{
    mem,
    net::SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::AtomicFlag,
        Arc,
        SetOnce, //
    }, //
};

/// A connection whose endpoint is open and locked.
pub(super) type Open<'a> = OpenEndpoint<'a, Connection>;

/// What needs no lock, and lasts from the client's request until nfsd has let go.
pub(super) struct Connection {
    /// The number that the status file and the tracepoints know it by.
    pub(super) id: u64,
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) listener: Arc<ListenerShared>,
    /// Set when an nfsd thread accepts the connection.
    pub(super) xprt: SetOnce<Arc<SvcXprt>>,
    pub(super) handoff: PollHandoff,
    pub(super) traffic: Traffic,
    pub(super) terms: Terms,
    /// What has capped the settings for credits and for the inline size.
    pub(super) credits_cap: Capped,
    pub(super) inline_cap: Capped,
    /// Of the calls that hold a credit. Those that nfsd has are marked. It is set before the first
    /// can come.
    pub(super) ages: SetOnce<Arc<Ages>>,
    /// The calls that are ready for a thread, and have none.
    pub(super) queued: Stat,
    /// The regions that `rdma_rw` has for the connection.
    pub(super) regions: Stat,
    pub(super) last_error: LastError<ProtoError>,
    /// Whether its service counts it as about to make its first valid call.
    pub(super) is_unvalidated: AtomicFlag,
}

impl Connection {
    pub(super) fn new(
        id: u64,
        local: SocketAddr,
        peer: SocketAddr,
        listener: Arc<ListenerShared>,
    ) -> Result<Self> {
        Ok(Self {
            id,
            local,
            peer,
            listener,
            xprt: SetOnce::new(),
            handoff: PollHandoff::new(),
            traffic: Traffic::default(),
            terms: Terms::default(),
            credits_cap: Capped::default(),
            inline_cap: Capped::default(),
            ages: SetOnce::new(),
            queued: Stat::default(),
            regions: Stat::default(),
            last_error: LastError::new()?,
            is_unvalidated: AtomicFlag::new(false),
        })
    }

    pub(super) fn xprt(&self) -> Option<&SvcXprt> {
        self.xprt.as_ref().map(|xprt| &**xprt)
    }
}

/// What a step leaves for when the endpoint's lock is released.
#[derive(Default)]
pub(super) struct Errands {
    /// A thread that is woken comes straight for that lock.
    pub(super) wakes_nfsd: bool,
    /// These are unmapped.
    pub(super) written: Option<MappedWrites<Node<Call>>>,
}

/// For [`super::stopwatch`].
#[derive(Default)]
pub(super) struct Clocks {
    /// Until the end of a poll that has waited for a thread, since when it has.
    pub(super) interrupted_at: Option<Micros>,
    /// How many calls the send queue has, for their Reads.
    pub(super) reading: usize,
    pub(super) before_reads: Waiters,
    pub(super) in_reads: Waiters,
    pub(super) ready: Waiters,
}

/// What the endpoint's lock guards.
///
/// A call is in one of the queues here, in the send queue while its chunks are read, or with nfsd.
pub(super) struct ServerState {
    pub(super) xprt: Arc<SvcXprt>,
    pub(super) agreed: ConnectPrivate,
    pub(super) grant: Grant,
    /// Calls whose RDMA Reads have yet to be posted, and NULL calls that keep their place.
    pub(super) to_read: Fifo<Call>,
    /// Calls that are whole, and wait for an nfsd thread.
    pub(super) ready: Fifo<Call>,
    /// Calls that wait for an `RDMA_ERROR` to be sent.
    pub(super) to_refuse: Fifo<Call>,
    /// At least one for each posted Receive, so that taking a call in needs no memory.
    pub(super) spare: Fifo<Call>,
    pub(super) sinks: Sinks,
    pub(super) loans: SpareLoans,
    /// It covers the RDMA Writes in progress, and `reply_reserved`.
    pub(super) reply_share: Share,
    /// The sum of the calls' [`CallState::reply_reserved`].
    pub(super) reply_reserved: usize,
    pub(super) usage: PeakUsage,
    /// Whether more Receives were posted than the grant needs, when the owner last looked.
    pub(super) had_surplus: bool,
    pub(super) callbacks: Callbacks,
    /// Whether the latest call was whole on arrival, as the next then probably is.
    pub(super) was_inline: bool,
    pub(super) clocks: Clocks,
}

impl ServerState {
    /// `waiter` is woken when a budget has memory that the connection has had to wait for.
    pub(super) fn new(
        connection: &Connection,
        waiter: Arc<dyn Waiter>,
        xprt: Arc<SvcXprt>,
        agreed: ConnectPrivate,
        grant: Grant,
        node: NumaNode,
    ) -> Result<Self> {
        let services = &connection.listener.services;
        let client = (connection.listener.netns, connection.peer.ip());
        Ok(Self {
            xprt,
            agreed,
            grant,
            to_read: Fifo::default(),
            ready: Fifo::default(),
            to_refuse: Fifo::default(),
            spare: Fifo::default(),
            sinks: Sinks::new(
                Share::new(&services.call_budget, client, waiter.clone())?,
                node,
            ),
            loans: SpareLoans::default(),
            reply_share: Share::new(&services.reply_budget, client, waiter)?,
            reply_reserved: 0,
            usage: PeakUsage::default(),
            had_surplus: false,
            callbacks: Callbacks::new(),
            was_inline: false,
            clocks: Clocks::default(),
        })
    }

    /// Gives back a call's credit, and the room that was reserved for its reply, once.
    pub(super) fn end_call(&mut self, call: &mut CallState) {
        if mem::take(&mut call.has_credit) {
            self.grant.call_ended();
            self.reply_reserved -= mem::take(&mut call.reply_reserved);
        }
    }

    /// Takes back all that a call holds.
    pub(super) fn recycle(&mut self, mut call: Node<Call>) {
        self.end_call(&mut call.state);
        if let Some(sink) = call.sink.take() {
            self.sinks.give_back(sink, call.state.is_dispatched);
        }
        if let Some(loan) = call.loan.take() {
            self.loans.give(loan);
        }
        call.message = None;
        self.spare.push_front(call);
    }
}
