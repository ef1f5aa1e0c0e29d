// SPDX-License-Identifier: GPL-2.0

//! What the listeners and connections of one network namespace share, and what all of them do.

use super::{
    budget::Budget,
    clients::Clients,
    departures::Departures, //
};
use crate::os::{
    global::Global,
    net::Net,
    procfs::Reader,
    sysctl::{
        Counter,
        Counters, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// sunrpc closes a connection whenever more than 64 have yet to make a valid call
/// (`svc_check_conn_limits`). This leaves some of those to TCP.
const MAX_UNVALIDATED: usize = 48;

pub(super) static SERVICES: Global<Services> = Global::new();

/// What the files in `/proc/sys/sunrpc/svc_rdma` count, in the order of their names.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Receive,
    /// A segment, not a work request.
    Read,
    Write,
    /// A reply queued behind work for which the send queue had no room.
    Delay,
}

/// The RDMA side of one namespace's nfsd.
pub(super) struct Service {
    counters: [Pin<KBox<Counter>>; 4],
    /// The host's service, whose counters are the machine's totals.
    host: Option<Arc<Service>>,
    /// Accepted connections that are expected to make their first valid call.
    unvalidated: Atomic<usize>,
    pub(super) clients: Clients,
    pub(super) departures: Departures,
}

impl Service {
    fn new(host: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let service = Self {
            counters: [
                Counter::new()?,
                Counter::new()?,
                Counter::new()?,
                Counter::new()?,
            ],
            host,
            unvalidated: Atomic::new(0),
            clients: Clients::new()?,
            departures: Departures::new()?,
        };
        Ok(Arc::new(service, GFP_KERNEL)?)
    }

    pub(super) fn count(&self, event: Event) {
        self.counters[event as usize].increment();
        if let Some(host) = &self.host {
            host.counters[event as usize].increment();
        }
    }

    /// Whether another connection can be accepted without sunrpc closing one for it.
    pub(super) fn has_room(&self) -> bool {
        self.unvalidated.load(Relaxed) < MAX_UNVALIDATED
    }

    pub(super) fn add_unvalidated(&self, count: isize) {
        self.unvalidated.add(count as usize, Relaxed);
    }
}

/// The module's server side.
#[pin_data]
pub(super) struct Services {
    host: Arc<Service>,
    /// Those of other namespaces, by inode number, each with the number of its listeners.
    #[pin]
    others: Mutex<RBTree<u32, (Arc<Service>, usize)>>,
    pub(super) call_budget: Arc<Budget>,
    pub(super) reply_budget: Arc<Budget>,
}

impl Services {
    pub(super) fn new() -> Result<Arc<Self>> {
        let services = try_pin_init!(Self {
            host: Service::new(None)?,
            others <- new_mutex!(RBTree::new()),
            call_budget: Budget::new()?,
            reply_budget: Budget::new()?,
        });
        Arc::pin_init(services, GFP_KERNEL)
    }

    /// The service for a new listener, which must [`Services::leave`] before it lets go of `net`.
    pub(super) fn join(&self, net: &Net) -> Result<Arc<Service>> {
        if net.is_host() {
            return Ok(self.host.clone());
        }
        let mut others = self.others.lock();
        if let Some((service, listeners)) = others.get_mut(&net.inode()) {
            *listeners += 1;
            return Ok(service.clone());
        }
        let service = Service::new(Some(self.host.clone()))?;
        others.try_create_and_insert(net.inode(), (service.clone(), 1), GFP_KERNEL)?;
        Ok(service)
    }

    /// The service of the reader's namespace, if that has one.
    pub(super) fn of(&self, reader: &Reader) -> Option<Arc<Service>> {
        match reader.is_on_host {
            true => Some(self.host.clone()),
            false => self
                .others
                .lock()
                .get(&reader.netns)
                .map(|(service, _)| service.clone()),
        }
    }

    pub(super) fn leave(&self, netns: u32) {
        let mut others = self.others.lock();
        if let Some((_, listeners)) = others.get_mut(&netns) {
            *listeners -= 1;
            if *listeners == 0 {
                others.remove(&netns);
            }
        }
    }
}

impl Counters for Services {
    const NAMES: &[&CStr] = &[
        c"rdma_stat_recv",
        c"rdma_stat_read",
        c"rdma_stat_write",
        c"rdma_stat_sq_starve",
    ];

    fn find(&self, net: &Net, index: usize, visit: impl FnOnce(&Counter)) {
        if net.is_host() {
            visit(&self.host.counters[index]);
        } else if let Some((service, _)) = self.others.lock().get(&net.inode()) {
            visit(&service.counters[index]);
        }
    }
}
