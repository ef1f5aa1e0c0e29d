// SPDX-License-Identifier: GPL-2.0

//! A listener, which outlives its device, and its queue of requests for a server thread to accept.

use super::{
    accept,
    connection::Connection,
    door::{
        Door,
        Mishap, //
    },
    newcomer,
    service::Services,
    settings, //
};
use crate::{
    endpoint::{
        hub::{
            Hub,
            Member, //
        },
        report::{
            Identity,
            OnDevice, //
        },
        Endpoint,
        Reason, //
    },
    ib::{
        CmEvent,
        CmHandler,
        CmId,
        DeviceEvent,
        DeviceKey,
        ListenHandler,
        Listening,
        Port,
        Request, //
    },
    os::{
        fifo::{
            Fifo,
            Node, //
        },
        log,
        net::Net,
        procfs::Output,
        trace,
        work::{
            Work,
            Worker, //
        },
        Errno, //
    },
    sunrpc::{
        server::Purpose,
        SvcXprt, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock,
        Arc,
        Mutex,
        SpinLock, //
    }, //
};

/// How often, in milliseconds, a listener that has lost its device tries to find one.
const RETRY_INTERVAL: u64 = 250;

/// The requests that wait, newest first.
type Pending = Fifo<Option<Arc<Endpoint<Connection>>>>;

/// What handlers and the status file may look at.
struct Status {
    address: SocketAddr,
    is_listening: bool,
    /// The port of a listener that is bound to an address.
    port: Option<Port>,
    /// Why the id must be replaced.
    loss: Option<Reason>,
    is_stopped: bool,
}

#[pin_data]
pub(super) struct Listener {
    /// Dropping the id waits for its handlers, so they never take this lock.
    #[pin]
    id: Mutex<Option<Listening>>,
    #[pin]
    status: SpinLock<Status>,
    #[pin]
    pending: Mutex<Pending>,
    #[pin]
    work: Work<Self>,
    xprt: Arc<SvcXprt>,
    net: Net,
    status_id: u64,
    pub(super) door: Arc<Door>,
    pub(super) hub: Arc<Hub>,
}

impl Listener {
    pub(super) fn start(
        xprt: Arc<SvcXprt>,
        purpose: Purpose,
        services: Arc<Services>,
    ) -> Result<(Arc<Self>, SocketAddr)> {
        let Purpose {
            net,
            address,
            max_call,
        } = purpose;
        let hub = Hub::get()?;
        let (queue, door) = (hub.queue.clone(), Door::new(max_call, &net, &services)?);
        let netns = net.inode();
        let status = Status {
            address,
            is_listening: false,
            port: None,
            loss: None,
            is_stopped: false,
        };
        let listener = pin_init!(&this in Self {
            id <- new_mutex!(None),
            status <- new_spinlock!(status),
            pending <- new_mutex!(Fifo::default()),
            work <- Work::new(this, queue),
            xprt,
            net,
            status_id: hub.new_id(),
            door,
            hub,
        });
        let listener =
            Arc::pin_init(listener, GFP_KERNEL).inspect_err(|_| services.leave(netns))?;
        let listening = listener.listen(&mut listener.id.lock());
        let started =
            listening.and_then(|address| listener.hub.join(listener.clone()).map(|()| address));
        match started {
            Ok(_) if listener.hub.has_devices() => {}
            Ok(address) => log!(
                pr_warn,
                "listener {address} has no RDMA device yet, so no client can reach it"
            ),
            // A kernel without IPv6 is asked for an IPv6 listener all the same.
            Err(EAFNOSUPPORT) => {}
            // `rdma_cm` also says this if the port is taken, and either user has the wildcard address.
            Err(EADDRNOTAVAIL) if listener.bind_any_port(address).is_ok() => {
                log!(
                    pr_err,
                    "listener {address} cannot start: {}",
                    Errno(EADDRINUSE)
                )
            }
            Err(ENODEV | EADDRNOTAVAIL) => log!(
                pr_err,
                "listener {address} cannot start: no RDMA device has that address"
            ),
            Err(error) => log!(pr_err, "listener {address} cannot start: {}", Errno(error)),
        }
        Ok((listener.clone(), started.inspect_err(|_| listener.stop())?))
    }

    fn listen(self: &Arc<Self>, id: &mut Option<Listening>) -> Result<SocketAddr> {
        let address = self.status.lock().address;
        let listening = Listening::new(&self.net, address, settings::PENDING.get(), self.clone())?;
        let (address, port) = (listening.address()?, listening.port());
        *id = Some(listening);
        let mut status = self.status.lock();
        (status.address, status.port, status.is_listening) = (address, port, true);
        Ok(address)
    }

    /// Frees the address, and rejects the requests that wait.
    pub(super) fn stop(self: &Arc<Self>) {
        self.hub.leave(&**self);
        self.status.lock().is_stopped = true;
        *self.id.lock() = None;
        let mut pending = self.pending.lock();
        while let Some(endpoint) = pending.pop_front().and_then(|mut node| node.take()) {
            endpoint.end(Reason::Closed);
        }
        self.xprt.set_ready(false);
        drop(pending);
        self.door.services.leave(self.door.netns);
        // This ends any wait for a retry.
        Self::kick(self);
    }

    /// Sends for a server thread if a request can be accepted. Returns whether any must wait.
    fn offer(&self, pending: &Pending) -> bool {
        let has_room = self.door.service.has_room();
        self.xprt.set_ready(has_room && !pending.is_empty());
        !has_room && !pending.is_empty()
    }

    /// Takes the newest request. Of a long queue, the oldest are about to be given up by their
    /// clients, and accepting those first would waste the work on them all.
    pub(super) fn next_pending(self: &Arc<Self>) -> Option<Arc<Endpoint<Connection>>> {
        let (mut pending, mut next) = (self.pending.lock(), None);
        while next.is_none() && !pending.is_empty() && self.door.service.has_room() {
            next = pending.pop_front().and_then(|mut node| node.take());
            next = next.filter(|endpoint| !endpoint.has_ended());
        }
        if let Some(endpoint) = &next {
            newcomer::start_counting(&endpoint.side);
        }
        if self.offer(&pending) {
            Self::kick(self);
        }
        next
    }

    fn enqueue(self: &Arc<Self>, id: u64, request: Request<'_>) -> Result<(), Reason> {
        let mut pending = self.pending.lock();
        // Requests that have been withdrawn do not count.
        pending.retain(|node| node.as_ref().is_some_and(|endpoint| !endpoint.has_ended()));
        if pending.len() >= settings::PENDING.get() {
            return Err(Reason::GaveUp(
                "too many connections are waiting for an nfsd thread",
            ));
        }
        let mut node = Node::new(None).map_err(Reason::verb("queueing the request"))?;
        *node = Some(accept::adopt(self, id, request)?);
        pending.push_front(node);
        if self.offer(&pending) {
            Self::kick(self);
        }
        Ok(())
    }

    fn bind_any_port(self: &Arc<Self>, mut address: SocketAddr) -> Result<CmId> {
        address.set_port(0);
        let id = CmId::new(&self.net, self.clone())?;
        id.bind(address).map(|()| id)
    }

    /// Whether the address that we are bound to is no longer on our port.
    fn has_moved(self: &Arc<Self>, address: SocketAddr, ours: Port) -> bool {
        match self.bind_any_port(address).and_then(|id| id.port()) {
            Ok(port) => (port.device, port.number) != (ours.device, ours.number),
            Err(error) => error != ENOMEM,
        }
    }
}

impl Worker for Listener {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) -> Option<u64> {
        let retry = Self::keep_listening(this);
        let is_holding_back = this.offer(&this.pending.lock());
        is_holding_back.then_some(newcomer::TICK).or(retry)
    }
}

impl Listener {
    /// Lets go of an id that is of no more use, and tries for a new one. Returns the milliseconds
    /// until the next try, if one is needed.
    fn keep_listening(this: &Arc<Self>) -> Option<u64> {
        let mut id = this.id.lock();
        let mut status = this.status.lock();
        if status.is_stopped {
            return None;
        }
        let (address, port, loss) = (status.address, status.port, status.loss.take());
        drop(status);

        let moved = || {
            port.filter(|port| this.has_moved(address, *port))
                .map(|_| Reason::AddressChanged)
        };
        if let Some((reason, old)) = loss
            .or_else(moved)
            .and_then(|reason| Some((reason, id.take()?)))
        {
            // The old id has the address until it is gone.
            drop(old);
            let mut status = this.status.lock();
            (status.port, status.is_listening, status.loss) = (None, false, None);
            drop(status);
            this.door.last_error.set(Mishap(None, reason));
            log!(
                pr_warn,
                "listener {address} is waiting for an RDMA device: {reason}"
            );
        }
        if id.is_none() {
            if this.listen(&mut id).is_err() {
                return Some(RETRY_INTERVAL);
            }
            log!(pr_info, "listener {address} is listening again");
        }
        None
    }
}

impl CmHandler for Listener {
    fn cm_event(this: &Arc<Self>, event: CmEvent<'_>) {
        this.status.lock().loss = Some(match event {
            CmEvent::DeviceRemoved => Reason::DeviceRemoved,
            CmEvent::AddressChanged => Reason::AddressChanged,
            _ => return,
        });
        Self::kick(this);
    }
}

impl ListenHandler for Listener {
    fn requested(this: &Arc<Self>, request: Request<'_>) {
        let (peer, place) = (request.peer, (request.port, request.local));
        let id = this.hub.new_id();
        trace::svcrdma_request(
            id,
            peer,
            &format_args!("to {}{}", place.1, OnDevice(Some(place))),
        );
        if let Err(reason) = this.enqueue(id, request) {
            this.door.client_gone(id, peer, Some(place), false, reason);
        }
    }
}

impl Member for Listener {
    fn device_event(self: Arc<Self>, _: DeviceKey, event: DeviceEvent) {
        if matches!(
            event,
            DeviceEvent::Added | DeviceEvent::PortUp(_) | DeviceEvent::Readdressed
        ) {
            Self::kick(&self);
        }
    }

    fn netns(&self) -> u32 {
        self.door.netns
    }

    fn report(&self, output: &Output<'_>) {
        let status = self.status.lock();
        let identity = Identity {
            id: self.status_id,
            netns: self.door.netns,
            role: "listener",
            state: if status.is_listening && self.hub.has_devices() {
                "listening"
            } else {
                "waiting"
            },
            local: Some(status.address),
            peer: None,
            port: status.port,
        };
        drop(status);
        identity.write(output);
        self.door.write(output);
    }
}
