// SPDX-License-Identifier: GPL-2.0

//! The client transport.
//!
//! A [`Client`] lasts as long as its mount. It has at most one endpoint at a time, and makes a new
//! one whenever sunrpc asks it to connect.

#![forbid(unsafe_code)]

mod callback;
mod calls;
mod connection;
mod dial;
mod receive;
mod resend;
mod send;
mod settings;
mod staging;
mod statistics;

use self::{
    connection::Connection,
    dial::Phase,
    statistics::Statistics, //
};
use crate::{
    endpoint::{
        hub::{
            Hub,
            Member, //
        },
        report::{
            write_last_error,
            Identity,
            OnDevice, //
        },
        Endpoint,
        Progress,
        Reason, //
    },
    ib::{
        DeviceEvent,
        DeviceKey, //
    },
    os::{
        self,
        log,
        memory::Scope,
        procfs::Output,
        sysctl::Table,
        trace, //
    },
    proto::{
        header,
        offer::Offer,
        outage::Outage,
        retry::{
            Complaint,
            History,
            Outcome, //
        }, //
    },
    sunrpc::{
        client::{
            self,
            Class,
            Purpose,
            Transport,
            Waiter, //
        },
        Outgoing,
        XdrBuf,
        Xprt, //
    }, //
};
use core::{
    mem,
    net::SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_spinlock,
        Arc,
        SpinLock, //
    }, //
};

/// The room for a reply whose length has no bound: at first for the largest extended attribute that
/// Linux has, with its headers, and if that was ever too little, for the largest NFS message.
const LARGE_REPLY: usize = (64 + 4) << 10;
const LARGEST_REPLY: usize = (1024 + 4) << 10;

static CLASS: Class<Client> = Class::new(
    crate::MODULE,
    Class::<Client>::RDMA,
    c"rdma",
    [c"rdma", c"rdma6"],
);

/// Keeps the client transport available to sunrpc.
pub(crate) struct Registration {
    _class: client::Registration<Client>,
    _settings: Table,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            _settings: settings::register()?,
            _class: client::Registration::new()?,
        })
    }
}

/// What changes from one connection to the next.
struct Link {
    /// Set from sunrpc's request to connect until it is told that the connection is gone.
    endpoint: Option<Arc<Endpoint<Connection>>>,
    peer: SocketAddr,
    history: History<Reason>,
    outage: Outage<Reason>,
    /// When a connection was first replaced because the server ignores a call. Only the loss of a
    /// working connection leads to such calls, so the next such loss starts the count anew.
    asking_since: Option<u64>,
    attempts: u64,
    /// When the next attempt may start.
    next_start: u64,
}

impl Link {
    /// Lets the next attempt start at once, because the network has changed.
    fn reconsider(&mut self) {
        self.history.hope();
        self.outage.reconsider();
        self.next_start = 0;
    }
}

/// One `rpc_xprt`.
#[pin_data]
struct Client {
    #[pin]
    link: SpinLock<Link>,
    xprt: Arc<Xprt>,
    id: u64,
    /// The credits to ask for.
    slots: usize,
    offers_largest_reply: AtomicFlag,
    statistics: Statistics,
    hub: Arc<Hub>,
}

impl Client {
    fn endpoint(&self) -> Option<Arc<Endpoint<Connection>>> {
        self.link.lock().endpoint.clone()
    }

    fn room_for_unbounded(&self) -> usize {
        match self.offers_largest_reply.load(Relaxed) {
            true => LARGEST_REPLY,
            false => LARGE_REPLY,
        }
    }

    /// Raises [`Client::room_for_unbounded`] for good. Returns whether there was more to offer.
    fn offer_more_room(&self) -> bool {
        !self.offers_largest_reply.xchg(true, Relaxed)
    }

    /// Notes a connection's first reply.
    fn recovered(&self) {
        let place = self.endpoint().and_then(|endpoint| endpoint.place());
        let mut link = self.link.lock();
        let (peer, downtime) = (link.peer, link.history.replied(os::now()));
        drop(link);
        if let Some(downtime) = downtime {
            log!(
                pr_info,
                "reconnected to {peer}{} after {downtime} ms",
                OnDevice(place)
            );
        }
    }

    /// Lets go of an endpoint that is over, says why, and has the waiting tasks try again.
    fn lost(
        &self,
        endpoint: &Endpoint<Connection>,
        was_up: bool,
        outcome: Outcome,
        reason: Reason,
    ) {
        self.statistics.disconnected();
        self.xprt.trim_buffers();

        // The lock keeps the next attempt from starting until sunrpc has heard of this one.
        let (mut link, now) = (self.link.lock(), os::now());
        let complaint = match reason {
            Reason::Closed => None,
            _ => link.history.ended(now, outcome, reason),
        };
        let is_unserved = matches!(reason, Reason::Rejected(why) if why.is_unserved);
        match reason {
            Reason::Disconnected => link.history.heard(now, outcome == Outcome::Lost),
            Reason::IGNORED | Reason::NO_ROOM => link.history.heard(now, false),
            // A listener that refuses may have a dead adapter, which is about to be replaced.
            _ if is_unserved => link.history.heard(now, false),
            _ => {}
        }
        match (was_up, reason) {
            (_, Reason::Closed) | (true, Reason::Disconnected) => {}
            (true, _) => link.outage.fell_silent(now),
            (false, _) => link.outage.failed(now, reason, is_unserved),
        }
        match reason {
            Reason::IGNORED => link.asking_since = link.asking_since.or(Some(now)),
            _ if outcome == Outcome::Lost => link.asking_since = None,
            _ => {}
        }
        let _last = link.endpoint.take();
        let (peer, device) = (endpoint.side.peer, OnDevice(endpoint.place()));
        match complaint {
            Some(Complaint::CannotConnect) => {
                log!(pr_warn, "cannot connect to {peer}{device}: {reason}")
            }
            Some(Complaint::Lost) => log!(pr_warn, "lost connection to {peer}{device}: {reason}"),
            Some(Complaint::Flapping) => log!(
                pr_warn,
                "connections to {peer} keep dying at their first call: {reason}; check the \
                 server's log, and both ends' MTU, inline sizes and RDMA Read depth"
            ),
            None => {}
        }
        // Each task comes back for the error that is due to it. Any other than `ENOTCONN` here would
        // make sunrpc sleep for seconds, on top of our back-off, except to ask rpcbind again.
        match was_up {
            true => self.xprt.disconnected(),
            false if is_unserved && self.xprt.uses_rpcbind() => {
                self.xprt.connect_failed(ECONNREFUSED)
            }
            false => self.xprt.connect_failed(ENOTCONN),
        }
    }
}

impl Transport for Client {
    const PROTOCOL: &'static str = "rdma";
    const CALLBACK_SLOTS: u32 = callback::CREDITS;

    fn class() -> &'static Class<Self> {
        &CLASS
    }

    fn slots() -> u32 {
        settings::SLOTS.get() as u32
    }

    fn create(xprt: Arc<Xprt>, slots: usize, purpose: &Purpose<'_>) -> Result<Arc<Self>> {
        let link = Link {
            endpoint: None,
            peer: purpose.peer,
            history: History::default(),
            outage: Outage::default(),
            asking_since: None,
            attempts: 0,
            next_start: 0,
        };
        let hub = Hub::get()?;
        let client = try_pin_init!(Self {
            link <- new_spinlock!(link),
            xprt,
            id: hub.new_id(),
            slots,
            offers_largest_reply: AtomicFlag::new(false),
            statistics: Statistics::default(),
            hub,
        });
        let client = Arc::pin_init(client, GFP_KERNEL)?;
        client.hub.join(client.clone())?;
        Ok(client)
    }

    fn connect(this: &Arc<Self>, waiter: Waiter) -> Result {
        let mut link = this.link.lock();
        // The administrator may have moved the mount to another address.
        if mem::replace(&mut link.peer, waiter.peer).ip() != waiter.peer.ip() {
            link.reconsider();
        }
        let due = (link.outage).waiting(os::now(), waiter.started, waiter.timeout);
        let is_wanted = |reason: &Reason| {
            (waiter.wants_cause && !matches!(reason.errno(), ENOTCONN | ENOBUFS))
                || (waiter.needs_route && *reason == Reason::NoRoute)
        };
        if let Some(reason) = due.filter(is_wanted) {
            return Err(reason.errno());
        }
        // Only the holder of sunrpc's send lock gets here, so nobody else starts one meanwhile.
        if link.endpoint.is_some() {
            return Ok(());
        }
        let longest = settings::RECONNECT_DELAY.get() as u64;
        link.attempts += 1;
        link.next_start = link.history.next_start(longest, os::random());
        let connection = Connection::new(this.clone(), waiter.peer, link.attempts);
        drop(link);

        trace::xprtrdma_op_connect(this.id, waiter.peer, &"asked for by sunrpc");
        let _scope = Scope::no_io();
        let endpoint = Endpoint::new(this.hub.clone(), connection, Phase::BackingOff);
        let endpoint = endpoint.map_err(|_| ENOBUFS)?;
        this.link.lock().endpoint = Some(endpoint.clone());
        endpoint.wake();
        Ok(())
    }

    fn send(&self, call: &Outgoing<'_>) -> Result {
        // While an endpoint is being torn down, tasks wait for that to finish.
        let sent = self
            .endpoint()
            .and_then(|endpoint| send::call(&endpoint, call));
        sent.unwrap_or_else(|| Err(self.xprt.block()))
    }

    fn abandon(&self, xid: u32) {
        if let Some(endpoint) = self.endpoint() {
            connection::abandon(&endpoint, xid);
        }
    }

    fn timed_out(&self, _xid: u32) {
        // The call holds a credit for good, so it cannot be sent again on this connection.
        if let Some(endpoint) = self.endpoint() {
            endpoint.end(Reason::GaveUp("a call timed out without a reply"));
        }
    }

    fn close(&self) {
        if let Some(endpoint) = self.endpoint() {
            endpoint.end(Reason::Closed);
        }
    }

    fn destroy(&self) {
        self.hub.leave(self);
        self.close();
    }

    fn buffers_grew(&self, bytes: usize) {
        self.statistics.buffer_growth.add(bytes);
    }

    fn write_statistics(&self, output: &Output<'_>) {
        write!(output, "\txprt:\trdma ");
        self.xprt.write_statistics(output);
        self.statistics.write_mountstats(output);
    }

    fn source(&self) -> Option<SocketAddr> {
        self.endpoint()?.place().map(|(_, local)| local)
    }

    fn callback_payload(&self) -> usize {
        let threshold = self.statistics.traffic.threshold();
        threshold.clamp(Offer::DEFAULT.send, Xprt::MAX_CALLBACK) - header::MIN_SIZE
    }

    fn answer_callback(&self, xid: u32, serial: u64, reply: &XdrBuf<'_>) {
        if let Some(endpoint) = self
            .endpoint()
            .filter(|endpoint| endpoint.side.serial == serial)
        {
            endpoint.insist("answering a callback", |live| {
                Ok(callback::answer(&endpoint.side, live, xid, reply))
            });
        }
    }
}

impl Member for Client {
    fn device_event(self: Arc<Self>, device: DeviceKey, event: DeviceEvent) {
        let is_hopeful = matches!(
            event,
            DeviceEvent::Added | DeviceEvent::PortUp(_) | DeviceEvent::Readdressed
        );
        if is_hopeful {
            self.link.lock().reconsider();
        }
        if let Some(endpoint) = self.endpoint() {
            endpoint.device_event(device, event);
            if is_hopeful {
                endpoint.wake();
            }
        }
    }

    fn netns(&self) -> u32 {
        self.xprt.net().inode()
    }

    fn report(&self, output: &Output<'_>) {
        let link = self.link.lock();
        let (endpoint, peer, cause) = (link.endpoint.clone(), link.peer, link.history.last_cause());
        drop(link);
        let endpoint = endpoint.filter(|endpoint| !endpoint.has_ended());
        let place = endpoint.as_ref().and_then(|endpoint| endpoint.place());
        let state = match endpoint.map(|endpoint| endpoint.progress()) {
            Some(Progress::Established(_)) => "connected",
            Some(_) => "connecting",
            None => "disconnected",
        };
        let identity = Identity {
            id: self.id,
            netns: self.netns(),
            role: "client",
            state,
            local: place.map(|(_, local)| local),
            peer: Some(peer),
            port: place.map(|(port, _)| port),
        };
        identity.write(output);
        self.statistics.write_status(output, state == "connected");
        write_last_error(output, cause);
    }
}
