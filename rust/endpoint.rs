// SPDX-License-Identifier: GPL-2.0

//! One RDMA connection, for either side. It is never repaired, only replaced.
//!
//! An endpoint has one owner, a work item, which alone opens it and alone tears it down. Handlers
//! only note what has happened, and wake the owner. The first [`Reason`] noted ends the endpoint.
//!
//! The locks, from the outside in, are `phase`, `live` and `signals`. Only `signals` may be taken
//! by a connection manager's handler or in interrupt context.

#![forbid(unsafe_code)]

mod compose;
mod events;
pub(crate) mod hub;
mod linger;
mod live;
mod liveness;
mod poll;
mod reason;
pub(crate) mod report;

pub(crate) use self::{
    compose::{
        Composed,
        Inline, //
    },
    events::Progress,
    live::Live,
    liveness::Liveness,
    reason::Reason, //
};

use self::{
    events::Signals,
    hub::Hub,
    linger::Lingering, //
};
use crate::{
    ib::{
        Capacity,
        CmId,
        Domain,
        Flushed,
        QueuePair,
        Received,
        Retired, //
    },
    os::{
        self,
        memory::{
            Scope,
            GFP_TRY, //
        },
        work::{
            Work,
            Worker, //
        }, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag, //
        },
        new_mutex,
        new_spinlock_irq,
        Arc,
        Mutex,
        SpinLockIrq, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    workqueue::{
        self,
        new_work, //
    }, //
};

/// The depth of the hardware's send queue. With the drain's slot it stays below a power of two.
pub(crate) const SEND_DEPTH: usize = 254;

/// How soon, in milliseconds, work that lacked memory is tried again.
const RETRY_DELAY: u64 = 10;

/// How many times a thread tries to find memory for a reply.
const TRIES: usize = 200;

/// Something that happened to this many work requests, for a side's tracepoints.
pub(crate) enum Activity {
    ReceivesPosted(usize),
    Sent(usize),
}

/// What the client or the server adds to an endpoint.
pub(crate) trait Side: Send + Sync + Sized + 'static {
    /// What the owner remembers from one run to the next.
    type Phase: Send + Unpin;

    /// What exists while there is a queue pair, and is dropped after it.
    type State: Send + Unpin;

    /// What comes back from the send queue.
    type Tag: Send + Unpin;

    /// Takes the owner's next step, and returns the milliseconds until another is due.
    fn advance(
        this: &Arc<Endpoint<Self>>,
        phase: &mut Self::Phase,
        now: u64,
    ) -> Result<Option<u64>, Reason>;

    /// The number that the status file and the tracepoints know the connection by.
    fn id(&self) -> u64;

    fn trace(id: u64, activity: Activity);

    /// Sees to it that [`Endpoint::poll`] is called. This may run in interrupt context.
    fn interrupted(this: &Arc<Endpoint<Self>>) {
        this.poll_soon();
    }

    fn received(&self, live: &mut Live<Self>, message: Received) -> Result<(), Reason>;

    fn retired(&self, live: &mut Live<Self>, retired: Retired<Self::Tag>);

    /// Posts Receives and starts work that had to wait. It runs before each flush.
    fn refill(&self, live: &mut Live<Self>) -> Result<Flushed, Reason>;

    /// Tells sunrpc what it can do now. It runs after each flush.
    fn notify(this: &Arc<Endpoint<Self>>, live: &mut Live<Self>) -> Result<(), Reason>;

    /// The endpoint is over: the peer can reach none of our memory, and every lease has ended.
    fn ended(this: &Arc<Endpoint<Self>>, phase: Self::Phase, reason: Reason);

    /// Whether the owner may use the memory reserves.
    fn is_vital(&self) -> bool {
        false
    }
}

#[pin_data]
pub(crate) struct Endpoint<S: Side> {
    pub(crate) side: S,
    /// The first is `None` after the tear-down, and the second before it.
    #[pin]
    phase: Mutex<(Option<S::Phase>, Option<Lingering>)>,
    #[pin]
    live: Mutex<Option<Live<S>>>,
    #[pin]
    signals: SpinLockIrq<Signals>,
    /// Whether `signals` has a reason.
    has_ended: AtomicFlag,
    #[pin]
    work: Work<Self>,
    #[pin]
    poller: workqueue::Work<Self>,
    pub(crate) hub: Arc<Hub>,
}

impl<S: Side> Endpoint<S> {
    /// Makes an endpoint whose owner first runs at [`Endpoint::wake`] or [`Endpoint::end`].
    pub(crate) fn new(hub: Arc<Hub>, side: S, phase: S::Phase) -> Result<Arc<Self>> {
        let queue = hub.queue.clone();
        let endpoint = pin_init!(&this in Self {
            side,
            phase <- new_mutex!((Some(phase), None)),
            live <- new_mutex!(None),
            signals <- new_spinlock_irq!(Signals::default()),
            has_ended: AtomicFlag::new(false),
            work <- Work::new(this, queue),
            poller <- new_work!(),
            hub,
        });
        Arc::pin_init(endpoint, GFP_TRY)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Acquire)
    }

    /// Has the owner take a step.
    pub(crate) fn wake(self: &Arc<Self>) {
        if !self.has_ended() {
            Self::kick(self);
        }
    }

    /// Makes the queue pair and posts the first Receives. This is for the owner.
    pub(crate) fn open(
        self: &Arc<Self>,
        id: Arc<CmId>,
        capacity: &Capacity,
        state: S::State,
    ) -> Result<(), Reason> {
        let domain = Domain::new(id).map_err(Reason::verb(Reason::MAKING_PD))?;
        let queues = QueuePair::new(domain, &self.hub.cache, capacity, self.clone());
        *self.live.lock() = Some(Live {
            queues: queues.map_err(Reason::verb(Reason::MAKING_QP))?,
            id: self.side.id(),
            state,
            flushed: Flushed::Done,
        });
        match self.retry() {
            Some(Flushed::Done) => Ok(()),
            _ => Err(Reason::Verb("allocating receive buffers", ENOMEM)),
        }
    }

    /// Does whatever is left undone, and says whether that was all.
    fn retry(self: &Arc<Self>) -> Option<Flushed> {
        self.with(|_| Ok(()))?;
        self.quietly(|live| live.flushed)
    }

    /// Runs `action` on an open endpoint, and then posts what it submitted. An error ends it.
    ///
    /// Returns `None` if the action did not run or failed. Then [`Side::ended`] is sure to follow,
    /// unless the endpoint has yet to be opened.
    pub(crate) fn with<R>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Live<S>) -> Result<R, Reason>,
    ) -> Option<R> {
        let _scope = Scope::no_io();
        let mut guard = self.live.lock();
        let live = (*guard).as_mut().filter(|_| !self.has_ended())?;
        let result = action(live).map_err(|reason| self.end(reason)).ok()?;
        match self.pump(live) {
            Ok(flushed) if mem::replace(&mut live.flushed, flushed) < flushed => self.wake(),
            Ok(_) => {}
            Err(reason) => self.end(reason),
        }
        Some(result)
    }

    /// Like [`Endpoint::with`], for sending a reply. It sleeps and tries again while memory is short.
    ///
    /// Failure ends the endpoint, which is how the peer learns of a lost reply (RFC 8166, 4.5.4).
    pub(crate) fn insist(
        self: &Arc<Self>,
        step: &'static str,
        mut action: impl FnMut(&mut Live<S>) -> Result<Result, Reason>,
    ) {
        for _ in 0..TRIES {
            let attempt =
                self.with(|live| Flushed::unless_short(action(live)?).map_err(Reason::verb(step)));
            if attempt != Some(Flushed::Starved) {
                return;
            }
            fsleep(Delta::from_millis(RETRY_DELAY as i64));
        }
        self.end(Reason::Verb(step, ENOMEM));
    }

    /// Runs an action that gives no cause to post anything, or to tell sunrpc.
    pub(crate) fn quietly<R>(&self, action: impl FnOnce(&mut Live<S>) -> R) -> Option<R> {
        (*self.live.lock()).as_mut().map(action)
    }

    fn pump(self: &Arc<Self>, live: &mut Live<S>) -> Result<Flushed, Reason> {
        let refilled = self.side.refill(live)?;
        let flushed = live
            .queues
            .send()
            .flush()
            .map_err(Reason::verb(Reason::POSTING_SEND))?;
        S::notify(self, live)?;
        Ok(refilled.max(flushed))
    }

    fn step(self: &Arc<Self>, phase: &mut S::Phase) -> Result<Option<u64>, Reason> {
        let now = os::now();
        let grace = self.check_port(now)?;
        let next = S::advance(self, phase, now)?;
        let retry = (self.retry() == Some(Flushed::Starved)).then_some(RETRY_DELAY);
        Ok([grace, next, retry].into_iter().flatten().min())
    }

    /// Lets go of the device without waiting for the peer. Only the id of an orderly close stays.
    fn tear_down(self: &Arc<Self>, phase: S::Phase) -> Option<Lingering> {
        // Whoever was posting has finished once we have the lock, and nobody starts afterwards.
        let live = self.live.lock().take();
        let (id, was_established, is_dead) = self.last_signals();
        if let Some(mut live) = live {
            if was_established {
                live.queues.domain().id().disconnect();
            }
            if is_dead {
                live.queues.expect_no_completions();
            }
        }
        let reason = self.reason().unwrap_or(Reason::Closed);
        S::ended(self, phase, reason);
        let id = id.filter(|_| was_established && reason == Reason::Closed);
        id.map(|id| self.start_lingering(id))
    }
}

impl<S: Side> Worker for Endpoint<S> {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) -> Option<u64> {
        let _scope = this.side.is_vital().then(Scope::reserves);
        let (phase, lingering) = &mut *this.phase.lock();
        if !this.has_ended() {
            match this.step(phase.as_mut()?) {
                Ok(next) => return next,
                Err(reason) => this.end(reason),
            }
        }
        if let Some(phase) = phase.take() {
            *lingering = this.tear_down(phase);
        }
        this.linger(lingering)
    }
}
