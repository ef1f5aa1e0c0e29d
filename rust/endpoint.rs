// SPDX-License-Identifier: GPL-2.0

//! One RDMA connection, for either side. It is never repaired, only replaced.
//!
//! An endpoint has one owner, a work item, which alone opens it and alone tears it down. Handlers
//! only note what has happened, and wake the owner. The first [`Reason`] noted ends the endpoint.
//!
//! While it is open, one mutex guards its queue pair and its side's state, and there are two ways
//! to take that:
//!
//! - [`Endpoint::locked`] gives only the state, so nothing can be submitted.
//! - [`Endpoint::locked_then_post`] gives the queue pair too, and then runs [`EndpointOps::post`],
//!   so nothing that was submitted can be forgotten. What takes long and needs no lock, it leaves
//!   as errands for the same thread to run afterwards.
//!
//! The locks, from the outside in, are `owner`, `open` and `events`. Only `events` may be taken by
//! a connection manager's handler or in interrupt context.

#![forbid(unsafe_code)]

mod compose;
mod events;
mod linger;
mod liveness;
mod open;
mod poll;
mod reason;
mod refusals;
pub(crate) mod registry;
pub(crate) mod status;
pub(crate) mod terms;
pub(crate) mod traffic;

pub(crate) use self::{
    compose::{
        Composed,
        Inline, //
    },
    events::{
        CmState,
        LocalEnd, //
    },
    liveness::{
        Liveness,
        Stall, //
    },
    open::OpenEndpoint,
    reason::{
        Action,
        Capability,
        Cause,
        Reason, //
    },
    refusals::ProbeVerdict, //
};

use self::{
    events::Events,
    linger::Lingering,
    open::Doorbell,
    registry::Registry, //
};
use crate::{
    ib::{
        CmId,
        Posted,
        ProtectionDomain,
        QpCapacity,
        QueuePair,
        Received,
        SendDone, //
    },
    os::{
        self,
        compat::GFP_TRY,
        memory::Scope,
        work::{
            Work,
            Worker, //
        }, //
    },
    proto::{
        probing::Probing,
        Millis, //
    }, //
};
use core::{
    cell::Cell,
    mem, //
};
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
        ArcBorrow,
        Mutex,
        SpinLockIrq, //
    },
    workqueue::{
        self,
        new_work, //
    }, //
};

/// How soon work that lacked memory is tried again.
const RETRY_DELAY: Millis = 10;

/// How many times a thread tries to find memory for a reply.
const REPLY_TRIES: usize = 200;

/// What the client or the server adds to an endpoint. It is implemented by their `Connection`.
pub(crate) trait EndpointOps: Send + Sync + Sized + 'static {
    /// What the owner remembers from one step to the next.
    type Phase: Send + Unpin;
    /// What exists while there is a queue pair, and is dropped after it.
    type State: Send + Unpin;
    /// The part of the state that is slow to free, and that nobody need wait for.
    type Spare;
    /// What comes back from the send queue.
    type Tag: Send + Unpin;
    /// What a step leaves for its thread to do once the lock is released.
    type Errands: Default;

    /// Takes the owner's next step, and returns the time until another is due.
    fn step(
        endpoint: ArcBorrow<'_, Endpoint<Self>>,
        phase: &mut Self::Phase,
        now: Millis,
    ) -> Result<Option<Millis>, Reason>;

    /// Sees to it that [`OpenEndpoint::poll`] is called. This may run in interrupt context.
    fn on_interrupt(endpoint: ArcBorrow<'_, Endpoint<Self>>) {
        endpoint.schedule_poll();
    }

    fn on_receive(open: &mut OpenEndpoint<'_, Self>, received: Received) -> Result<(), Reason>;

    fn on_send_done(open: &mut OpenEndpoint<'_, Self>, done: SendDone<Self::Tag>);

    /// Follows each batch of completions, even an empty one.
    fn on_polled(_: &mut Self::State) {}

    /// Starts the work that had to wait, posts all that has been submitted, and tells sunrpc what
    /// it can do now.
    fn post(open: &mut OpenEndpoint<'_, Self>) -> Result<Posted, Reason>;

    /// Follows [`EndpointOps::post`], or the failure of a step, without the lock.
    fn run_errands(endpoint: ArcBorrow<'_, Endpoint<Self>>, errands: Self::Errands);

    /// The calls that have no reply yet. With many, doorbells and interrupts are shared.
    fn in_flight(state: &Self::State) -> usize;

    fn take_spare(state: &mut Self::State) -> Self::Spare;

    /// Comes just before [`EndpointOps::on_closed`], if the connection has shown something.
    fn on_probe_verdict(&self, verdict: ProbeVerdict);

    /// The endpoint is over: the peer can reach none of our memory, and nothing refers to any.
    fn on_closed(endpoint: ArcBorrow<'_, Endpoint<Self>>, phase: Self::Phase, reason: Reason);

    /// Fires the side's tracepoint for so many Receives that were posted.
    fn trace_receives_posted(&self, count: usize);

    /// Fires the side's tracepoint for so many operations of the send queue that completed.
    fn trace_sends_completed(&self, count: usize);

    /// Whether the poller should come before ordinary programs. If not, it shares sunrpc's threads.
    /// This may run in interrupt context.
    fn is_urgent(&self) -> bool {
        true
    }

    /// Whether to wait a little for a port that has gone down, because there is no other way.
    fn waits_for_port(&self) -> bool {
        true
    }

    /// Whether the owner may use the memory reserves.
    fn may_use_reserves(&self) -> bool {
        false
    }
}

/// What only the owner touches.
struct Owner<P> {
    /// `None` after the tear-down.
    phase: Option<P>,
    lingering: Option<Lingering>,
}

/// The part of an endpoint that holds the device. The fields are dropped in this order.
struct Resources<C: EndpointOps> {
    qp: QueuePair<C::Tag>,
    state: C::State,
    /// How the latest post went. The owner repeats one that ran out of memory.
    posted: Posted,
    doorbell: Doorbell,
}

#[pin_data]
pub(crate) struct Endpoint<C: EndpointOps> {
    pub(crate) connection: C,
    #[pin]
    owner: Mutex<Owner<C::Phase>>,
    #[pin]
    open: Mutex<Option<Resources<C>>>,
    #[pin]
    events: SpinLockIrq<Events>,
    /// Whether `events` has a reason.
    has_ended: AtomicFlag,
    #[pin]
    work: Work<Self>,
    #[pin]
    poller: workqueue::Work<Self>,
    pub(crate) registry: Arc<Registry>,
}

impl<C: EndpointOps> Endpoint<C> {
    /// Makes an endpoint whose owner first runs at [`Endpoint::wake`] or [`Endpoint::end`].
    pub(crate) fn new(
        registry: Arc<Registry>,
        connection: C,
        phase: C::Phase,
    ) -> Result<Arc<Self>> {
        let queue = registry.owners.clone();
        let owner = Owner {
            phase: Some(phase),
            lingering: None,
        };
        let endpoint = pin_init!(&this in Self {
            connection,
            owner <- new_mutex!(owner),
            open <- new_mutex!(None),
            events <- new_spinlock_irq!(Events::default()),
            has_ended: AtomicFlag::new(false),
            work <- Work::new(this, queue),
            poller <- new_work!(),
            registry,
        });
        Arc::pin_init(endpoint, GFP_TRY)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Acquire)
    }

    /// Has the owner take a step.
    pub(crate) fn wake(self: ArcBorrow<'_, Self>) {
        if !self.has_ended() {
            self.schedule();
        }
    }

    /// Makes the queue pair and posts the first Receives. This is for the owner.
    pub(crate) fn open(
        self: ArcBorrow<'_, Self>,
        id: Arc<CmId>,
        capacity: &QpCapacity,
        probing: Probing,
        state: C::State,
    ) -> Result<(), Reason> {
        let probing = refusals::probing_on(&id, probing).map_err(Action::CreateQp.failed())?;
        let pd = ProtectionDomain::new(id).map_err(Action::AllocatePd.failed())?;
        let qp = QueuePair::new(pd, &self.registry.cache, capacity, probing, Arc::from(self));
        let qp = qp.map_err(Action::CreateQp.failed())?;
        *self.open.lock() = Some(Resources {
            qp,
            state,
            posted: Posted::All,
            doorbell: Doorbell::default(),
        });
        match self.post() {
            Some(Posted::All) => Ok(()),
            _ => Err(Reason::Failed(Action::AllocateReceives, ENOMEM)),
        }
    }

    /// Runs `action` on the state of an open endpoint. It must give no cause to post anything.
    pub(crate) fn locked<R>(&self, action: impl FnOnce(&mut C::State) -> R) -> Option<R> {
        (*self.open.lock())
            .as_mut()
            .map(|resources| action(&mut resources.state))
    }

    /// Runs `action` on an open endpoint, then [`EndpointOps::post`], and then the errands. An
    /// error ends the endpoint.
    ///
    /// Returns `None` if the action did not run or failed. Then [`EndpointOps::on_closed`] is sure
    /// to follow, unless the endpoint has yet to be opened.
    pub(crate) fn locked_then_post<R>(
        self: ArcBorrow<'_, Self>,
        action: impl FnOnce(&mut OpenEndpoint<'_, C>) -> Result<R, Reason>,
    ) -> Option<R> {
        let _scope = Scope::no_io();
        let mut guard = self.open.lock();
        let Resources {
            qp,
            state,
            posted,
            doorbell,
        } = (*guard).as_mut().filter(|_| !self.has_ended())?;
        let mut open = OpenEndpoint {
            endpoint: self,
            connection: &self.connection,
            qp,
            state,
            errands: C::Errands::default(),
            doorbell,
            is_polling: false,
            wants_poller: false,
            now: Cell::new(0),
        };
        let result = action(&mut open).map_err(|reason| self.end(reason)).ok();
        if result.is_some() {
            match C::post(&mut open) {
                // Memory has just run out, so the owner must start its retries.
                Ok(now) if mem::replace(posted, now) < now => self.wake(),
                Ok(_) => {}
                Err(reason) => self.end(reason),
            }
        }
        let (errands, wants_poller) = (open.errands, open.wants_poller);
        drop(guard);
        if wants_poller {
            self.schedule_poll();
        }
        C::run_errands(self, errands);
        result
    }

    /// Like [`Endpoint::locked_then_post`], for a thread that sends a reply. While `submit` finds
    /// no memory, it sleeps without the lock and tries again.
    ///
    /// Failure ends the endpoint, which is how the peer learns of a lost reply (RFC 8166, 4.5.4).
    pub(crate) fn retry_on_enomem(
        self: ArcBorrow<'_, Self>,
        action: Action,
        mut submit: impl FnMut(&mut OpenEndpoint<'_, C>) -> Result<Result, Reason>,
    ) {
        for _ in 0..REPLY_TRIES {
            let attempt = self.locked_then_post(|open| {
                Posted::from_result(submit(open)?).map_err(action.failed())
            });
            if attempt != Some(Posted::OutOfMemory) {
                return;
            }
            os::sleep(RETRY_DELAY);
        }
        self.end(Reason::Failed(action, ENOMEM));
    }

    /// Posts whatever is left undone, and says whether that was all.
    fn post(self: ArcBorrow<'_, Self>) -> Option<Posted> {
        self.locked_then_post(|_| Ok(()))?;
        (*self.open.lock())
            .as_ref()
            .map(|resources| resources.posted)
    }

    fn step(self: ArcBorrow<'_, Self>, phase: &mut C::Phase) -> Result<Option<Millis>, Reason> {
        let now = os::now();
        let grace = self.check_port(now)?;
        let next = C::step(self, phase, now)?;
        let retry = (self.post() == Some(Posted::OutOfMemory)).then_some(RETRY_DELAY);
        Ok([grace, next, retry].into_iter().flatten().min())
    }

    /// Lets go of the device without waiting for the peer. Only the id of an orderly close stays.
    fn tear_down(self: ArcBorrow<'_, Self>, phase: C::Phase) -> Option<Lingering> {
        // Whoever was posting has finished once we have the lock, and nobody starts afterwards.
        let mut resources = self.open.lock().take();
        let id = self.take_cm_id();
        let was_established = self.is_established();
        if let Some(Resources { qp, .. }) = &mut resources {
            if let Some(verdict) = self
                .reason()
                .and_then(|reason| ProbeVerdict::of(qp, reason))
            {
                self.connection.on_probe_verdict(verdict);
            }
            // During the handshake it is dropping the id that tells the peer, with a reject.
            if was_established {
                qp.disconnect();
            }
        }
        let spare = resources
            .as_mut()
            .map(|resources| C::take_spare(&mut resources.state));
        drop(resources);
        let reason = self.reason().unwrap_or(Reason::Closed);
        C::on_closed(self, phase, reason);
        drop(spare);
        let id = id.filter(|_| was_established && reason == Reason::Closed);
        id.map(|id| self.start_lingering(id))
    }
}

impl<C: EndpointOps> Worker for Endpoint<C> {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    /// The owner.
    fn run(self: ArcBorrow<'_, Self>) -> Option<Millis> {
        let _scope = self.connection.may_use_reserves().then(Scope::reserves);
        let Owner { phase, lingering } = &mut *self.owner.lock();
        if !self.has_ended() {
            match self.step(phase.as_mut()?) {
                Ok(next) => return next,
                Err(reason) => self.end(reason),
            }
        }
        if let Some(phase) = phase.take() {
            *lingering = self.tear_down(phase);
        }
        self.linger(lingering)
    }
}
