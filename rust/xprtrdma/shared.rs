// SPDX-License-Identifier: GPL-2.0

//! What a client transport shares with each of its connections, and keeps between them.

use super::{
    path::Path,
    rails::Stage,
    route::Route,
    routing::Routing,
    statistics::Statistics, //
};
use crate::{
    endpoint::{
        Cause,
        LocalEnd,
        Reason, //
    },
    os,
    proto::{
        outage::Outage,
        retry::Outcome,
        Micros,
        Millis, //
    },
    sunrpc::{
        client::ConnectingTask,
        Xprt, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        new_spinlock,
        Arc,
        Mutex,
        SpinLock, //
    }, //
};

/// The room for a reply whose length has no bound: at first for the largest extended attribute that
/// Linux has, with its headers, and if that was ever too little, for the largest NFS message.
const LARGE_REPLY: usize = (64 + 4) << 10;
pub(super) const LARGEST_REPLY: usize = (1024 + 4) << 10;

/// A connection that either end closes after so long without an RPC was closed for being idle.
/// sunrpc does that after five minutes. NFSv4 renews its lease more often than this.
const IDLE: Micros = 120_000_000;

/// What changes from one connection to the next.
pub(super) struct Link {
    pub(super) path: Path,
    pub(super) outage: Outage<Reason>,
    /// Set from sunrpc's request to connect until it is told that the connection is gone.
    pub(super) has_endpoint: bool,
    /// Whether there is no connection just because no RPC has needed one.
    pub(super) is_idle: bool,
    /// How many endpoints there have been.
    pub(super) endpoints: u64,
    /// When a connection was first replaced because the server ignores a call. Only the loss of a
    /// working connection leads to such calls, so the next such loss starts the count anew.
    pub(super) resending_since: Option<Millis>,
}

impl Link {
    /// Lets the next attempt start at once, and forgets how the last one failed.
    pub(super) fn on_network_change(&mut self) {
        self.path.reset_backoff();
        self.outage.forget_failure();
    }

    pub(super) fn on_connected(&mut self) {
        self.outage = Outage::default();
        self.path.on_connected();
    }

    /// Notes that a task waits for a connection. Returns the error that is due to it, if one is.
    pub(super) fn on_task_waiting(&mut self, task: &ConnectingTask) -> Result {
        // The administrator may have moved the mount to another address.
        if self.path.set_destination(task.peer) {
            self.on_network_change();
        }
        match self.outage.waiting(os::now(), task.started, task.timeout) {
            Some(reason) if task.wants_cause && !matches!(reason.errno(), ENOTCONN | ENOBUFS) => {
                Err(reason.errno())
            }
            Some(reason @ Reason::NoRoute) if task.needs_route => Err(reason.errno()),
            _ => Ok(()),
        }
    }
}

/// How an endpoint ended.
pub(super) struct Ending {
    pub(super) route: Route,
    pub(super) local: Option<LocalEnd>,
    pub(super) began: Millis,
    /// If that is [`Stage::Up`], sunrpc had been told that it was connected.
    pub(super) stage: Stage,
    pub(super) outcome: Outcome,
    pub(super) reason: Reason,
}

#[pin_data]
pub(super) struct ClientShared {
    #[pin]
    pub(super) link: SpinLock<Link>,
    #[pin]
    pub(super) routing: Mutex<Routing>,
    pub(super) xprt: Arc<Xprt>,
    /// The number that the status file and the tracepoints know the transport by.
    pub(super) id: u64,
    /// The credits to ask for.
    pub(super) slots: usize,
    offers_largest_reply: AtomicFlag,
    pub(super) statistics: Statistics,
}

impl ClientShared {
    pub(super) fn new(
        xprt: Arc<Xprt>,
        id: u64,
        slots: usize,
        peer: SocketAddr,
    ) -> Result<Arc<Self>> {
        let link = Link {
            path: Path::new(peer),
            outage: Outage::default(),
            has_endpoint: false,
            is_idle: true,
            endpoints: 0,
            resending_since: None,
        };
        let routing = Routing::new(xprt.clone(), id)?;
        let shared = pin_init!(Self {
            link <- new_spinlock!(link),
            routing <- new_mutex!(routing),
            xprt,
            id,
            slots,
            offers_largest_reply: AtomicFlag::new(false),
            statistics: Statistics::default(),
        });
        Arc::pin_init(shared, GFP_KERNEL)
    }

    pub(super) fn room_for_unbounded(&self) -> usize {
        match self.offers_largest_reply.load(Relaxed) {
            true => LARGEST_REPLY,
            false => LARGE_REPLY,
        }
    }

    /// Raises [`Self::room_for_unbounded`] for good. Returns whether there was more to offer.
    pub(super) fn offer_more_room(&self) -> bool {
        !self.offers_largest_reply.xchg(true, Relaxed)
    }

    /// Records why an endpoint is over, and has the waiting tasks try again.
    pub(super) fn on_endpoint_closed(
        &self,
        Ending {
            route,
            local,
            began,
            stage,
            outcome,
            reason,
        }: Ending,
    ) {
        self.statistics.disconnected();
        self.xprt.trim_buffers();
        let was_up = stage == Stage::Up;
        let is_idle = was_up
            && matches!(reason, Reason::Closed | Reason::Disconnected)
            && self.xprt.is_unused_for(IDLE);
        match (was_up, reason) {
            _ if is_idle => self.statistics.idle_closes.add(1),
            (_, Reason::Closed) => {}
            (true, _) => self.statistics.failures.add(1),
            (false, _) => self.statistics.failed_connects.add(1),
        }
        let fails_over = self
            .routing
            .lock()
            .on_closed(&route, local, began, stage, reason);
        // The lock keeps the next attempt from starting until sunrpc has heard of this one.
        let (mut link, now) = (self.link.lock(), os::now());
        (link.has_endpoint, link.is_idle) = (false, is_idle);
        if fails_over {
            link.path.on_failover(reason);
        } else if reason != Reason::Closed && !is_idle {
            link.path
                .on_failure(now, route.peer(), local, outcome, reason);
            if (stage, outcome) == (Stage::Connecting, Outcome::Failed) {
                link.path.on_not_accepted();
            }
        }
        match (was_up, reason) {
            (_, Reason::Closed) | (true, Reason::Disconnected) => {}
            (true, _) => link.outage.fell_silent(now),
            (false, _) if fails_over => link.outage.forget_failure(),
            (false, _) => link.outage.failed(now, reason, reason.is_no_listener()),
        }
        match reason {
            Reason::GaveUp(Cause::CallIgnored) => {
                link.resending_since = link.resending_since.or(Some(now))
            }
            _ if outcome == Outcome::Lost => link.resending_since = None,
            _ => {}
        }
        // Each task comes back for the error that is due to it. Any other than `ENOTCONN` here
        // would make sunrpc sleep for seconds, on top of our back-off, except to ask rpcbind again.
        match was_up {
            true => self.xprt.disconnected(),
            false if !fails_over && reason.is_no_listener() && self.xprt.uses_rpcbind() => {
                self.xprt.connect_failed(ECONNREFUSED)
            }
            false => self.xprt.connect_failed(ENOTCONN),
        }
    }
}
