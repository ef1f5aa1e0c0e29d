// SPDX-License-Identifier: GPL-2.0

//! A listener, which outlives its device, and its queue of requests for a server thread to accept.

use super::{
    accept,
    connection::Connection,
    departures::Departure,
    listener_shared::{
        ListenerError,
        ListenerShared, //
    },
    service::Services,
    settings,
    unvalidated, //
};
use crate::{
    endpoint::{
        registry::{
            Member,
            Registry, //
        },
        status::{
            Identity,
            OnDevice, //
        },
        Action,
        Cause,
        Endpoint,
        LocalEnd,
        Reason, //
    },
    ib::{
        self,
        CmEvent,
        CmHandler,
        CmId,
        ConnectRequest,
        DeviceEvent,
        DeviceKey,
        ListenHandler,
        ListenId,
        Port, //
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
    proto::Millis,
    sunrpc::{
        server::ListenArgs,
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
        ArcBorrow,
        Mutex,
        SpinLock, //
    }, //
};

/// How often a listener that has lost its device tries to find one.
const RETRY_INTERVAL: Millis = 250;

/// How often a listener that is bound to an address looks where that is. Only RoCE has an event for
/// an address that moves to another adapter.
const CHECK_INTERVAL: Millis = 1000;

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
    id: Mutex<Option<ListenId>>,
    #[pin]
    status: SpinLock<Status>,
    #[pin]
    pending: Mutex<Pending>,
    #[pin]
    work: Work<Self>,
    xprt: Arc<SvcXprt>,
    net: Net,
    status_id: u64,
    shared: Arc<ListenerShared>,
    registry: Arc<Registry>,
}

impl Listener {
    pub(super) fn start(
        xprt: Arc<SvcXprt>,
        args: ListenArgs,
        services: Arc<Services>,
    ) -> Result<(Arc<Self>, SocketAddr)> {
        let ListenArgs {
            net,
            address,
            max_call,
        } = args;
        let registry = Registry::get()?;
        let queue = registry.owners.clone();
        let shared = ListenerShared::new(max_call, &net, &services)?;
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
            status_id: registry.new_id(),
            shared,
            registry,
        });
        let listener =
            Arc::pin_init(listener, GFP_KERNEL).inspect_err(|_| services.leave(netns))?;
        let started = listener.as_arc_borrow().start_listening();
        listener.as_arc_borrow().log_start(address, started);
        let address = started.inspect_err(|_| listener.as_arc_borrow().stop())?;
        listener.as_arc_borrow().schedule();
        Ok((listener, address))
    }

    fn start_listening(self: ArcBorrow<'_, Self>) -> Result<SocketAddr> {
        let address = self.listen(&mut self.id.lock())?;
        self.registry.add(Arc::from(self))?;
        Ok(address)
    }

    fn log_start(self: ArcBorrow<'_, Self>, address: SocketAddr, started: Result<SocketAddr>) {
        match started {
            Ok(_) if ib::has_devices(&self.net) => {}
            Ok(address) => log!(
                pr_warn,
                "listener {address} has no RDMA device yet, so no client can reach it"
            ),
            // A kernel without IPv6 is asked for an IPv6 listener all the same.
            Err(EAFNOSUPPORT) => {}
            // `rdma_cm` also says this if the port is taken, and either user has the wildcard
            // address.
            Err(EADDRNOTAVAIL) if self.bind_any_port(address).is_ok() => {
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
    }

    fn listen(self: ArcBorrow<'_, Self>, id: &mut Option<ListenId>) -> Result<SocketAddr> {
        let address = self.status.lock().address;
        let listening = ListenId::new(
            &self.net,
            address,
            settings::PENDING.get(),
            settings::TOS.get(),
            Arc::from(self),
        )?;
        let address = listening.address()?;
        let port = listening.port();
        *id = Some(listening);
        let mut status = self.status.lock();
        status.address = address;
        status.port = port;
        status.is_listening = true;
        Ok(address)
    }

    /// Frees the address, and rejects the requests that wait.
    pub(super) fn stop(self: ArcBorrow<'_, Self>) {
        self.registry.remove(&*self);
        self.status.lock().is_stopped = true;
        *self.id.lock() = None;
        let mut pending = self.pending.lock();
        while let Some(endpoint) = pending.pop_front().and_then(|mut node| node.take()) {
            endpoint.as_arc_borrow().end(Reason::Closed);
        }
        self.xprt.set_ready(false);
        drop(pending);
        self.shared.services.leave(self.shared.netns);
        // This ends any wait for a retry.
        self.schedule();
    }

    /// Asks for an nfsd thread if a request can be accepted. Returns whether any must wait.
    fn wake_nfsd(&self, pending: &Pending) -> bool {
        let has_room = self.shared.service.has_room();
        self.xprt.set_ready(has_room && !pending.is_empty());
        !has_room && !pending.is_empty()
    }

    /// Takes the newest request. Of a long queue, the oldest are about to be given up by their
    /// clients, and accepting those first would waste the work on them all.
    pub(super) fn next_pending(self: ArcBorrow<'_, Self>) -> Option<Arc<Endpoint<Connection>>> {
        let mut pending = self.pending.lock();
        let mut next = None;
        while next.is_none() && !pending.is_empty() && self.shared.service.has_room() {
            next = pending.pop_front().and_then(|mut node| node.take());
            next = next.filter(|endpoint| !endpoint.has_ended());
        }
        if let Some(endpoint) = &next {
            unvalidated::start_counting(&endpoint.connection);
        }
        if self.wake_nfsd(&pending) {
            self.schedule();
        }
        next
    }

    fn enqueue(
        self: ArcBorrow<'_, Self>,
        id: u64,
        request: ConnectRequest<'_>,
    ) -> Result<(), Reason> {
        let mut pending = self.pending.lock();
        // Requests that have been withdrawn do not count.
        pending.retain(|node| node.as_ref().is_some_and(|endpoint| !endpoint.has_ended()));
        if pending.len() >= settings::PENDING.get() {
            return Err(Reason::GaveUp(Cause::BacklogFull));
        }
        let mut node = Node::new(None).map_err(Action::QueueRequest.failed())?;
        *node = Some(accept::adopt(&self.registry, &self.shared, id, request)?);
        pending.push_front(node);
        if self.wake_nfsd(&pending) {
            self.schedule();
        }
        Ok(())
    }

    fn bind_any_port(self: ArcBorrow<'_, Self>, mut address: SocketAddr) -> Result<CmId> {
        address.set_port(0);
        let id = CmId::new(&self.net, Arc::from(self))?;
        id.bind(address).map(|()| id)
    }

    /// Whether the address that we are bound to is no longer on our port.
    fn has_moved(self: ArcBorrow<'_, Self>, address: SocketAddr, ours: Port) -> bool {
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

    fn run(self: ArcBorrow<'_, Self>) -> Option<Millis> {
        let retry = self.keep_listening();
        let is_holding_back = self.wake_nfsd(&self.pending.lock());
        is_holding_back.then_some(unvalidated::TICK).or(retry)
    }
}

impl Listener {
    /// Lets go of an id that is of no more use, and tries for a new one. Returns the time
    /// until the next look, if one is needed.
    fn keep_listening(self: ArcBorrow<'_, Self>) -> Option<Millis> {
        let mut id = self.id.lock();
        let mut status = self.status.lock();
        if status.is_stopped {
            return None;
        }
        let address = status.address;
        let port = status.port;
        let loss = status.loss.take();
        drop(status);

        let moved = || {
            port.filter(|port| self.has_moved(address, *port))
                .map(|_| Reason::AddressChanged)
        };
        if let Some((reason, old)) = loss
            .or_else(moved)
            .and_then(|reason| Some((reason, id.take()?)))
        {
            // The old id has the address until it is gone.
            drop(old);
            let mut status = self.status.lock();
            status.port = None;
            status.is_listening = false;
            status.loss = None;
            drop(status);
            self.shared.last_error.set(ListenerError(None, reason));
            log!(
                pr_warn,
                "listener {address} is waiting for an RDMA device: {reason}"
            );
        }
        if id.is_none() {
            if self.listen(&mut id).is_err() {
                return Some(RETRY_INTERVAL);
            }
            log!(pr_info, "listener {address} is listening again");
        }
        self.status.lock().port.map(|_| CHECK_INTERVAL)
    }
}

impl CmHandler for Listener {
    fn on_cm_event(self: ArcBorrow<'_, Self>, event: CmEvent<'_>) {
        self.status.lock().loss = Some(match event {
            CmEvent::DeviceRemoved => Reason::DeviceRemoved,
            CmEvent::AddressChanged => Reason::AddressChanged,
            _ => return,
        });
        self.schedule();
    }
}

impl ListenHandler for Listener {
    fn on_request(self: ArcBorrow<'_, Self>, request: ConnectRequest<'_>) {
        let peer = request.peer;
        let local = LocalEnd {
            port: request.port,
            address: request.local,
        };
        let id = self.registry.new_id();
        trace::svcrdma_request(
            id,
            peer,
            &format_args!("to {}{}", local.address, OnDevice(Some(local))),
        );
        if let Err(reason) = self.enqueue(id, request) {
            let departure = Departure {
                id,
                peer,
                port: Some(local.port),
                lasted: None,
                reason,
            };
            self.shared.client_gone(departure, Some(local), false);
        }
    }
}

impl Member for Listener {
    fn id(&self) -> u64 {
        self.status_id
    }

    fn on_device_event(self: ArcBorrow<'_, Self>, _: DeviceKey, event: DeviceEvent) {
        if event.may_add_path() {
            self.schedule();
        }
    }

    fn netns(&self) -> u32 {
        self.shared.netns
    }

    fn write_status(&self, output: &Output<'_>) {
        let has_devices = ib::has_devices(&self.net);
        let status = self.status.lock();
        let identity = Identity {
            id: self.status_id,
            netns: self.shared.netns,
            role: "listener",
            state: if status.is_listening && has_devices {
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
        self.shared.write(output);
    }
}
