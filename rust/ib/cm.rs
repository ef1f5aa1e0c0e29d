// SPDX-License-Identifier: GPL-2.0

//! Wraps `rdma_cm_id` and its events.
//!
//! # Examples
//!
//! ```ignore
//! impl CmHandler for Connector {
//!     fn on_cm_event(self: ArcBorrow<'_, Self>, event: CmEvent<'_>) {
//!         if let CmEvent::AddressResolved = event {
//!             self.schedule(); // Its worker goes on with `resolve_route`.
//!         }
//!     }
//! }
//!
//! let id = CmId::new(&net, connector)?;
//! id.resolve_address(None, peer, 1200)?;
//! ```

use super::{
    client,
    compat,
    Device,
    DeviceKey,
    Port,
    Rejection, //
};
use crate::{
    os::{
        bindings,
        net::{
            raw_address,
            read_address,
            Net, //
        },
        use_count::UseGuard, //
    },
    proto::Millis, //
};
use core::{
    cell::UnsafeCell,
    mem,
    net::{
        IpAddr,
        SocketAddr, //
    },
    ptr,
    slice, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        ArcBorrow, //
    }, //
};

/// What the connection manager reports about an id.
pub(crate) enum CmEvent<'a> {
    AddressResolved,
    RouteResolved,
    /// The connection is up. On the active side, this has the peer's private data.
    Established(&'a [u8]),
    AddressFailed(Error),
    RouteFailed(Error),
    ConnectFailed(Error),
    Unreachable,
    /// The peer said no, for the reason given.
    Rejected(Rejection),
    Disconnected,
    AddressChanged,
    /// The device's removal is waiting for this id to be dropped.
    DeviceRemoved,
}

impl<'a> CmEvent<'a> {
    /// Translates an event, unless it is one that changes nothing.
    ///
    /// # Safety
    ///
    /// The arguments are those of an event handler call that outlasts `'a`.
    pub(super) unsafe fn from_raw(
        id: *mut bindings::rdma_cm_id,
        event: &'a bindings::rdma_cm_event,
    ) -> Option<Self> {
        let error = || match event.status {
            status @ -4095..0 => Error::from_errno(status),
            _ => EIO,
        };
        Some(match event.event {
            bindings::RDMA_CM_EVENT_ADDR_RESOLVED => Self::AddressResolved,
            bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => Self::RouteResolved,
            bindings::RDMA_CM_EVENT_ESTABLISHED => {
                // SAFETY: The event is being delivered, and all our ids are for reliable
                // connections.
                Self::Established(unsafe { private_data(event) })
            }
            bindings::RDMA_CM_EVENT_ADDR_ERROR => Self::AddressFailed(error()),
            bindings::RDMA_CM_EVENT_ROUTE_ERROR => Self::RouteFailed(error()),
            bindings::RDMA_CM_EVENT_CONNECT_ERROR => Self::ConnectFailed(error()),
            bindings::RDMA_CM_EVENT_UNREACHABLE => Self::Unreachable,
            bindings::RDMA_CM_EVENT_REJECTED => {
                // SAFETY: We own the id during its handler, and this event says that it was
                // rejected.
                Self::Rejected(unsafe { Rejection::new(id, event.status) })
            }
            bindings::RDMA_CM_EVENT_DISCONNECTED => Self::Disconnected,
            bindings::RDMA_CM_EVENT_ADDR_CHANGE => Self::AddressChanged,
            bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => Self::DeviceRemoved,
            _ => return None,
        })
    }
}

/// The private data of an event.
///
/// # Safety
///
/// The event is being delivered for a reliable connection.
pub(super) unsafe fn private_data(event: &bindings::rdma_cm_event) -> &[u8] {
    // SAFETY: A connection's events use this member.
    let param = unsafe { &event.param.conn };
    if param.private_data.is_null() {
        return &[];
    }
    // SAFETY: The core keeps the data valid while it delivers the event.
    unsafe { slice::from_raw_parts(param.private_data.cast(), param.private_data_len.into()) }
}

/// Receives an id's events, one at a time and in process context.
///
/// Dropping the id waits for its handler, so a handler must leave that to someone else.
pub(crate) trait CmHandler: Send + Sync + Sized + 'static {
    fn on_cm_event(self: ArcBorrow<'_, Self>, event: CmEvent<'_>);
}

/// # Safety
///
/// Only `rdma_cm` calls this, for an id whose context is an `H` that its [`CmId`] keeps alive.
pub(super) unsafe extern "C" fn deliver<H: CmHandler>(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The context is an `Arc<H>`, which the `CmId` keeps until it has destroyed the id, and
    // so waited for this call.
    let handler = unsafe { ArcBorrow::<H>::from_raw((*id).context.cast()) };
    // SAFETY: These are the arguments of this call.
    if let Some(event) = unsafe { CmEvent::from_raw(id, &*event) } {
        handler.on_cm_event(event);
    }
    0
}

/// How many RDMA Reads may be outstanding in each direction.
pub(crate) struct ReadDepths {
    /// Those that we issue.
    pub(crate) initiator_depth: u8,
    /// Those that we serve.
    pub(crate) responder_resources: u8,
}

/// An `rdma_cm_id`.
///
/// # Invariants
///
/// The value owns `raw`, whose context points to `_handler`. Its event handler never returns a
/// value that would make the core destroy it.
pub(crate) struct CmId {
    pub(super) raw: *mut bindings::rdma_cm_id,
    has_queue_pair: AtomicFlag,
    /// Holds back the device's removal from a route query until the id connects or is destroyed.
    /// The id's handler lock guards it.
    route_query: UnsafeCell<Option<UseGuard>>,
    _handler: Arc<dyn Send + Sync>,
}

// SAFETY: An id can be destroyed on any thread, and so can a `UseGuard`.
unsafe impl Send for CmId {}
// SAFETY: `rdma_cm` does its own locking, and lends its lock for `route_query`.
unsafe impl Sync for CmId {}

impl CmId {
    pub(crate) fn new<H: CmHandler>(net: &Net, handler: Arc<H>) -> Result<Self> {
        // SAFETY: `deliver::<H>` expects an `H`, and always returns zero.
        unsafe { Self::create(net, handler, Some(deliver::<H>)) }
    }

    /// # Safety
    ///
    /// `callback` expects an `H` as context, and returns zero for the new id's own events.
    pub(super) unsafe fn create<H: Send + Sync + 'static>(
        net: &Net,
        handler: Arc<H>,
        callback: bindings::rdma_cm_event_handler,
    ) -> Result<Self> {
        // SAFETY: The namespace is live, and the result keeps the context alive.
        let raw = from_err_ptr(unsafe {
            bindings::__rdma_create_kernel_id(
                net.as_raw(),
                callback,
                Arc::as_ptr(&handler).cast_mut().cast(),
                bindings::RDMA_PS_TCP,
                bindings::IB_QPT_RC,
                c"rpcrdma".as_char_ptr(),
            )
        })?;
        // SAFETY: The id is new, and the caller vouches for the callback.
        Ok(unsafe { Self::from_raw(raw, handler) })
    }

    /// # Safety
    ///
    /// The arguments meet the type's invariants, and the id has no queue pair.
    pub(super) unsafe fn from_raw(
        raw: *mut bindings::rdma_cm_id,
        handler: Arc<dyn Send + Sync>,
    ) -> Self {
        // INVARIANT: By the safety requirements.
        Self {
            raw,
            has_queue_pair: AtomicFlag::new(false),
            route_query: UnsafeCell::new(None),
            _handler: handler,
        }
    }

    /// Succeeds once, since an id has room for one queue pair.
    pub(super) fn claim_queue_pair(&self) -> Result {
        match self.has_queue_pair.xchg(true, Relaxed) {
            false => Ok(()),
            true => Err(EBUSY),
        }
    }

    /// Sets the type of service, which lossless networks select traffic by. Zero leaves the
    /// default. `rdma_cm` reads it when it resolves a route, and when it starts to listen.
    pub(crate) fn set_service_type(&self, tos: usize) {
        if let Ok(tos @ 1..) = u8::try_from(tos) {
            // SAFETY: We own the id.
            unsafe { bindings::rdma_set_service_type(self.raw, tos.into()) };
        }
    }

    /// Takes `address` alone, so an IPv6 wildcard leaves IPv4 free, and the device that has it.
    pub(crate) fn bind(&self, address: SocketAddr) -> Result {
        let (mut address, _) = raw_address(address);
        // SAFETY: We own the id, and the address is copied.
        unsafe {
            to_result(bindings::rdma_set_afonly(self.raw, 1))?;
            to_result(bindings::rdma_bind_addr(
                self.raw,
                (&raw mut address).cast(),
            ))
        }
    }

    /// Has the adapter wait 4.096 µs × 2^`exponent` for each acknowledgement. `rdma_cm` reads that
    /// when it resolves a route, and iWARP has no use for it.
    pub(crate) fn set_ack_timeout(&self, exponent: u8) {
        // SAFETY: We own the id. It is for a reliable connection, so this cannot fail.
        unsafe { bindings::rdma_set_ack_timeout(self.raw, exponent) };
    }

    /// Calls `run` while no event is delivered. The id's own handler must not call this.
    fn with_handler_locked<T>(&self, run: impl FnOnce() -> T) -> T {
        // SAFETY: We own the id.
        unsafe { bindings::rdma_lock_handler(self.raw) };
        let result = run();
        // SAFETY: We own the id, and hold its lock.
        unsafe { bindings::rdma_unlock_handler(self.raw) };
        result
    }

    fn set_route_query(&self, guard: Option<UseGuard>) {
        // SAFETY: The handler lock guards the cell.
        self.with_handler_locked(|| unsafe { *self.route_query.get() = guard });
    }

    /// Starts looking for a device that reaches `peer`, which is that of `source` if one is given.
    pub(crate) fn resolve_address(
        &self,
        source: Option<IpAddr>,
        peer: SocketAddr,
        timeout: Millis,
    ) -> Result {
        let (peer, _) = raw_address(peer);
        let peer = (&raw const peer).cast();
        let mut source = source.map(|source| raw_address((source, 0).into()).0);
        let source = source
            .as_mut()
            .map_or(ptr::null_mut(), ptr::from_mut)
            .cast();
        let timeout = timeout as c_ulong;
        // A source gives the id its device before the request is queued. A removal in between would
        // cancel nothing, and the request would outlive the id. The lock keeps it out.
        self.with_handler_locked(|| {
            // SAFETY: We own the id, the source is null or valid, and the addresses are copied.
            to_result(unsafe { bindings::rdma_resolve_addr(self.raw, source, peer, timeout) })
        })
    }

    /// Starts looking for a route. The device's removal then waits until the id has been connected
    /// or dropped, so do one of those on the answer.
    pub(crate) fn resolve_route(&self, timeout: Millis) -> Result {
        // `rdma_cm` cancels a route query after it has reported a removal, and through the id's
        // device. Dropping the id on that report clears the pointer, so they must not meet.
        let guard = client::hold_removal(DeviceKey::of(self.raw_device()?))?;
        self.set_route_query(Some(guard));
        // SAFETY: We own the id.
        to_result(unsafe { bindings::rdma_resolve_route(self.raw, timeout as c_ulong) })
    }

    fn parameters(private_data: &[u8; 8], depths: ReadDepths) -> bindings::rdma_conn_param {
        bindings::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: 8,
            initiator_depth: depths.initiator_depth,
            responder_resources: depths.responder_resources,
            retry_count: 6,
            // The rest stays zero. That includes retries for a missing Receive, which credits
            // rule out.
            // SAFETY: All zeroes is valid for these plain fields.
            ..unsafe { mem::zeroed() }
        }
    }

    pub(crate) fn connect(&self, private_data: &[u8; 8], depths: ReadDepths) -> Result {
        let mut parameters = Self::parameters(private_data, depths);
        // SAFETY: We own the id, and the parameters are copied.
        to_result(unsafe { bindings::rdma_connect(self.raw, &mut parameters) })?;
        self.set_route_query(None);
        Ok(())
    }

    pub(crate) fn accept(&self, private_data: &[u8; 8], depths: ReadDepths) -> Result {
        let mut parameters = Self::parameters(private_data, depths);
        self.with_handler_locked(|| {
            // SAFETY: We own the id, the parameters are copied, and the required lock is held.
            to_result(unsafe { bindings::rdma_accept(self.raw, &mut parameters) })
        })
    }

    /// Tells the peer of an established connection that it is over. No answer is awaited.
    pub(super) fn disconnect(&self) {
        // SAFETY: We own the id.
        unsafe { bindings::rdma_disconnect(self.raw) };
    }

    /// The device. Once a bind or a resolution has succeeded, it stays until the id is destroyed.
    pub(super) fn raw_device(&self) -> Result<*mut bindings::ib_device> {
        // SAFETY: We own the id.
        let device = unsafe { (&raw const (*self.raw).device).read_volatile() };
        (!device.is_null()).then_some(device).ok_or(ENODEV)
    }

    pub(super) fn port_number(&self) -> u32 {
        // SAFETY: We own the id.
        unsafe { (*self.raw).port_num }
    }

    pub(crate) fn port(&self) -> Result<Port> {
        // SAFETY: The id keeps its device alive, and is bound to that port of it.
        Ok(unsafe { Port::new(self.raw_device()?, self.port_number()) })
    }

    pub(crate) fn device(&self) -> Result<Arc<Device>> {
        // SAFETY: The id keeps its device alive.
        unsafe { client::find_device(self.raw_device()?) }
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.port().is_ok_and(|port| port.is_iwarp)
    }

    /// Whether `rdma_rw` uses memory regions on this port, as it must on iWARP.
    pub(crate) fn rw_uses_regions(&self) -> bool {
        // SAFETY: The id keeps its device alive, and is bound to that port of it.
        let is_known = |device| unsafe { compat::rw_takes_regions(device, self.port_number()) };
        self.raw_device().is_ok_and(is_known)
            || self
                .device()
                .is_ok_and(|device| device.rw_wants_regions.load(Relaxed))
    }

    pub(crate) fn local_address(&self) -> Result<SocketAddr> {
        // SAFETY: We own the id, and the storage is large enough for any address.
        unsafe { read_address(&raw const (*self.raw).route.addr.src_addr) }
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we own the id, and it is not used again.
        unsafe { compat::destroy_id(self.raw, self.raw_device().ok()) };
    }
}
