// SPDX-License-Identifier: GPL-2.0

//! Listening for connections.

use super::{
    cm,
    CmEvent,
    CmHandler,
    CmId,
    Port, //
};
use crate::os::{
    self,
    bindings,
    memory::GFP_TRY,
    net::{
        read_address,
        Net, //
    }, //
};
use core::{
    mem::MaybeUninit,
    net::SocketAddr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        Arc,
        UniqueArc, //
    }, //
};

/// Receives a listener's connection requests, besides its own events.
pub(crate) trait ListenHandler: CmHandler {
    /// A request that is not adopted is rejected.
    fn requested(this: &Arc<Self>, request: Request<'_>);
}

/// A peer's request for a connection.
pub(crate) struct Request<'a> {
    id: *mut bindings::rdma_cm_id,
    adopted: &'a mut bool,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) port: Port,
    pub(crate) private_data: &'a [u8],
    /// How many of our RDMA Reads the peer can serve at once.
    pub(crate) read_depth: u8,
}

impl Request<'_> {
    /// Takes over the new id, whose events go to `handler` from now on.
    ///
    /// Dropping the id before [`ListenHandler::requested`] has returned would deadlock.
    pub(crate) fn adopt<H: CmHandler>(self, handler: Arc<H>) -> Result<Arc<CmId>> {
        let room: UniqueArc<MaybeUninit<CmId>> = UniqueArc::new_uninit(GFP_TRY)?;
        // SAFETY: The id's handler lock is held, and a handler may change both fields.
        unsafe {
            (*self.id).context = Arc::as_ptr(&handler).cast_mut().cast();
            (*self.id).event_handler = Some(cm::deliver::<H>);
        }
        *self.adopted = true;
        // SAFETY: The core leaves the id to us, because our handler will return zero.
        let id = unsafe { CmId::from_raw(self.id, handler) };
        Ok(room.write(id).into())
    }
}

/// An id that listens until it is dropped.
pub(crate) struct Listening(CmId);

impl Listening {
    pub(crate) fn new<H: ListenHandler>(
        net: &Net,
        address: SocketAddr,
        backlog: usize,
        handler: Arc<H>,
    ) -> Result<Self> {
        // SAFETY: `deliver::<H>` expects an `H`, and returns zero for the listener's own events.
        let id = unsafe { CmId::create(net, handler, Some(Self::deliver::<H>)) }?;
        id.bind(address)?;
        // SAFETY: The id is valid, and its handler takes requests.
        to_result(unsafe {
            bindings::rdma_listen(id.raw, backlog.try_into().unwrap_or(c_int::MAX))
        })?;
        Ok(Self(id))
    }

    /// The address, with the port that was chosen if none was asked for.
    pub(crate) fn address(&self) -> Result<SocketAddr> {
        self.0.local_address()
    }

    /// The port of a listener that is bound to one device.
    pub(crate) fn port(&self) -> Option<Port> {
        self.0.port().ok()
    }

    /// # Safety
    ///
    /// Only `rdma_cm` calls this, for a listener whose context is a live `H` or for its request.
    unsafe extern "C" fn deliver<H: ListenHandler>(
        id: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: A request's id inherits the listener's context, and holds off its destruction.
        let (handler, event) = unsafe { (os::borrow((*id).context), &*event) };
        if event.event != bindings::RDMA_CM_EVENT_CONNECT_REQUEST {
            // SAFETY: These are this call's arguments.
            if let Some(event) = unsafe { CmEvent::from_raw(id, event) } {
                H::cm_event(&handler, event);
            }
            return 0;
        }
        let mut adopted = false;
        // SAFETY: A request's id has a device and both addresses, and the event is a connection's.
        unsafe {
            let addresses = &raw const (*id).route.addr;
            let local = read_address(&raw const (*addresses).src_addr);
            if let (Ok(local), Ok(peer)) = (local, read_address(&raw const (*addresses).dst_addr)) {
                let request = Request {
                    id,
                    adopted: &mut adopted,
                    local,
                    peer,
                    port: Port::new((*id).device, (*id).port_num),
                    private_data: cm::private_data(event),
                    read_depth: event.param.conn.initiator_depth,
                };
                H::requested(&handler, request);
            }
        }
        match adopted {
            true => 0,
            false => ECONNREFUSED.to_errno(),
        }
    }
}
