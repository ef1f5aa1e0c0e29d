// SPDX-License-Identifier: GPL-2.0

//! The `rdma` class of client transports: what sunrpc and the registry call.

use super::{
    backchannel,
    connect::Phase,
    connection::{
        Connection,
        CALLBACK_CREDITS, //
    },
    rpc,
    settings,
    shared::ClientShared, //
};
use crate::{
    endpoint::{
        registry::{
            Member,
            Registry, //
        },
        status::{
            write_last_error,
            Identity, //
        },
        Action,
        Cause,
        Endpoint,
        Reason, //
    },
    ib::{
        DeviceEvent,
        DeviceKey, //
    },
    os::{
        memory::Scope,
        page_refs::ToDevice,
        procfs::Output,
        sysctl,
        trace, //
    },
    proto::{
        header,
        private_data::ConnectPrivate, //
    },
    sunrpc::{
        client::{
            Class,
            ConnectingTask,
            CreateArgs,
            Transport, //
        },
        Request,
        XdrBuf,
        Xprt, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        new_spinlock,
        Arc,
        ArcBorrow,
        SpinLock, //
    }, //
};

static CLASS: Class<Client> = Class::new(
    crate::MODULE,
    Class::<Client>::RDMA,
    c"rdma",
    [c"rdma", c"rdma6"],
);

/// One `rpc_xprt`. It lasts as long as its mount, and makes a new endpoint whenever sunrpc asks it
/// to connect.
#[pin_data]
pub(super) struct Client {
    /// The latest, which may have ended.
    #[pin]
    endpoint: SpinLock<Option<Arc<Endpoint<Connection>>>>,
    shared: Arc<ClientShared>,
    registry: Arc<Registry>,
}

impl Client {
    /// The endpoint, unless there is none or it has ended.
    fn endpoint(&self) -> Option<Arc<Endpoint<Connection>>> {
        self.endpoint
            .lock()
            .as_ref()
            .filter(|endpoint| !endpoint.has_ended())
            .cloned()
    }

    fn end(&self, reason: Reason) {
        if let Some(endpoint) = self.endpoint() {
            endpoint.as_arc_borrow().end(reason);
        }
    }
}

impl Transport for Client {
    const PROTOCOL: &'static str = "rdma";
    const CALLBACK_SLOTS: u32 = CALLBACK_CREDITS;

    fn class() -> &'static Class<Self> {
        &CLASS
    }

    fn slots() -> u32 {
        sysctl::wait_until_applied();
        settings::SLOTS.get() as u32
    }

    fn setup(xprt: Arc<Xprt>, slots: usize, args: &CreateArgs<'_>) -> Result<Arc<Self>> {
        let registry = Registry::get()?;
        let shared = ClientShared::new(xprt, registry.new_id(), slots, args.peer)?;
        let client = pin_init!(Self { endpoint <- new_spinlock!(None), shared, registry });
        let client = Arc::pin_init(client, GFP_KERNEL)?;
        client.registry.add(client.clone())?;
        Ok(client)
    }

    fn connect(&self, task: ConnectingTask) -> Result {
        let mut link = self.shared.link.lock();
        link.on_task_waiting(&task)?;
        // Only the holder of sunrpc's send lock gets here, so nobody else starts one meanwhile.
        if link.has_endpoint {
            return Ok(());
        }
        link.path.schedule_attempt();
        link.is_idle = false;
        link.endpoints += 1;
        let serial = link.endpoints;
        drop(link);

        let _scope = Scope::no_io();
        let route = self
            .shared
            .routing
            .lock()
            .choose(&task)
            .map_err(|_| ENOBUFS)?;
        trace::xprtrdma_op_connect(self.shared.id, route.peer(), &"asked for by sunrpc");
        let connection = Connection::new(self.shared.clone(), route, serial);
        let endpoint = Endpoint::new(self.registry.clone(), connection, Phase::BackingOff)
            .map_err(|_| ENOBUFS)?;
        self.shared.link.lock().has_endpoint = true;
        let _previous = self.endpoint.lock().replace(endpoint.clone());
        endpoint.as_arc_borrow().wake();
        Ok(())
    }

    fn send_request(&self, request: &Request<'_>) -> Result {
        let sent = (self.endpoint())
            .and_then(|endpoint| rpc::send_request(endpoint.as_arc_borrow(), request));
        // While an endpoint is being torn down, tasks wait for that to finish.
        sent.unwrap_or_else(|| Err(self.shared.xprt.block()))
    }

    fn abandon(&self, xid: u32) {
        if let Some(endpoint) = self.endpoint() {
            endpoint
                .as_arc_borrow()
                .locked_then_post(|open| open.abandon(xid));
        }
    }

    /// The call holds a credit for good, so it cannot be sent again on this connection.
    fn timer(&self, _xid: u32) {
        self.end(Reason::GaveUp(Cause::CallTimedOut));
    }

    fn close(&self) {
        self.end(Reason::Closed);
    }

    fn destroy(&self) {
        self.registry.remove(self);
        self.close();
        self.shared.routing.lock().leave();
    }

    fn buffers_grew(&self, bytes: usize) {
        self.shared.statistics.buffer_growth.add(bytes);
    }

    fn print_stats(&self, output: &Output<'_>) {
        write!(output, "\txprt:\trdma ");
        self.shared.xprt.write_statistics(output);
        self.shared.statistics.write_mountstats(output);
    }

    fn source(&self) -> Option<SocketAddr> {
        Some(self.endpoint()?.local()?.address)
    }

    fn bc_maxpayload(&self) -> usize {
        let threshold = self.shared.statistics.terms.threshold();
        threshold.clamp(ConnectPrivate::DEFAULT.send, Xprt::MAX_CALLBACK) - header::MIN_SIZE
    }

    /// A reply goes only over the connection that brought its callback.
    fn send_callback_reply(&self, xid: u32, serial: u64, reply: &XdrBuf<'_, ToDevice>) {
        if let Some(endpoint) = self
            .endpoint()
            .filter(|endpoint| endpoint.connection.serial == serial)
        {
            let endpoint = endpoint.as_arc_borrow();
            endpoint.retry_on_enomem(Action::AnswerCallback, |open| {
                Ok(backchannel::send_reply(open, xid, reply))
            });
        }
    }
}

impl Member for Client {
    fn id(&self) -> u64 {
        self.shared.id
    }

    fn is_for_mount(&self) -> bool {
        true
    }

    fn on_device_event(self: ArcBorrow<'_, Self>, device: DeviceKey, event: DeviceEvent) {
        if event.may_add_path() {
            self.shared.link.lock().on_network_change();
        }
        self.shared.routing.lock().on_device_event(device, event);
        // One that has ended may yet learn a better reason than a flush.
        let latest = self.endpoint.lock().clone();
        if let Some(endpoint) = latest.as_ref().map(Arc::as_arc_borrow) {
            endpoint.handle_device_event(device, event);
            if event.may_add_path() {
                endpoint.wake();
            }
        }
    }

    fn wake(&self) {
        let mut routing = self.shared.routing.lock();
        // Without memory for that, it joins its rails when it next connects.
        let _ = routing.refresh();
        if let Some(endpoint) = self.endpoint().filter(|_| routing.has_rails()) {
            endpoint.as_arc_borrow().wake();
        }
    }

    fn netns(&self) -> u32 {
        self.shared.xprt.net().inode()
    }

    fn write_status(&self, output: &Output<'_>) {
        let link = self.shared.link.lock();
        let server = link.path.destination();
        let (last_error, is_idle) = (link.path.last_error(), link.is_idle);
        drop(link);
        let endpoint = self.endpoint();
        let local = endpoint.as_ref().and_then(|endpoint| endpoint.local());
        let route = endpoint.as_ref().map(|endpoint| endpoint.connection.route);
        let is_up = endpoint.map(|endpoint| endpoint.connection.is_up.load(Relaxed));
        let identity = Identity {
            id: self.shared.id,
            netns: self.netns(),
            role: "client",
            state: match is_up {
                Some(true) => "connected",
                Some(false) => "connecting",
                None if is_idle => "idle",
                None => "disconnected",
            },
            local: local.map(|local| local.address),
            peer: Some(route.map_or(server, |route| route.peer())),
            port: local.map(|local| local.port),
        };
        identity.write(output);
        let ClientShared {
            statistics, xprt, ..
        } = &*self.shared;
        statistics.write_status(output, is_up == Some(true), xprt.oldest_rpc());
        write!(output, " xprt={}", xprt.id());
        match route.and_then(|route| route.rail) {
            Some(rail) => write!(output, " server={server} rail=\"{rail}\""),
            None => write!(output, " server={server} rail=-"),
        }
        write_last_error(output, last_error);
    }
}
