// SPDX-License-Identifier: GPL-2.0

//! What the handlers of an endpoint note for its owner.

use super::{
    Endpoint,
    EndpointOps,
    Reason, //
};
use crate::{
    ib::{
        CmEvent,
        CmHandler,
        CmId,
        DeviceEvent,
        DeviceKey,
        Port, //
    },
    os::{
        self,
        work::Worker, //
    },
    proto::{
        private_data::ConnectPrivate,
        Millis, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    error::code::ETIMEDOUT,
    sync::{
        atomic::Release,
        Arc,
        ArcBorrow, //
    }, //
};

/// How long a port may be down before its connections are given up.
///
/// A reliable connection rides out a shorter loss by itself.
const PORT_GRACE: Millis = 2000;

/// How far the connection manager has got.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum CmState {
    #[default]
    Idle,
    AddressResolved,
    RouteResolved,
    /// On the active side, with the peer's private data.
    Established(Option<ConnectPrivate>),
}

/// Our end of a connection, once it has a device.
#[derive(Clone, Copy)]
pub(crate) struct LocalEnd {
    pub(crate) port: Port,
    pub(crate) address: SocketAddr,
}

#[derive(Default)]
pub(super) struct Events {
    reason: Option<Reason>,
    cm_state: CmState,
    id: Option<Arc<CmId>>,
    local: Option<LocalEnd>,
    port_down_since: Option<Millis>,
    /// Whether the peer knows that the connection is over, or can no longer be told.
    is_disconnected: bool,
}

impl<C: EndpointOps> Endpoint<C> {
    /// Ends the endpoint, unless something else has. This works in any context, and never waits.
    pub(crate) fn end(self: ArcBorrow<'_, Self>, reason: Reason) {
        let mut events = self.events.lock();
        events.is_disconnected |= match reason {
            Reason::Disconnected | Reason::DeviceRemoved | Reason::DeviceFatal => true,
            Reason::QpEvent(event) => event.is_catastrophic(),
            _ => false,
        };
        // A flush is only ever the result of something else, which may be reported later.
        if events
            .reason
            .is_none_or(|first| first.is_flush() && reason != Reason::Closed)
        {
            events.reason = Some(reason);
        }
        if !self.has_ended.xchg(true, Release) {
            self.schedule();
        }
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        self.events.lock().reason
    }

    pub(crate) fn cm_state(&self) -> CmState {
        self.events.lock().cm_state
    }

    /// Whether the handshake was completed. That stays so when the endpoint has ended.
    pub(crate) fn is_established(&self) -> bool {
        matches!(self.cm_state(), CmState::Established(_))
    }

    pub(super) fn is_disconnected(&self) -> bool {
        self.events.lock().is_disconnected
    }

    /// Keeps the id, whose handler this endpoint is, until the tear-down.
    ///
    /// This is called once, by the owner or before anyone else knows of the endpoint.
    pub(crate) fn set_cm_id(&self, id: Arc<CmId>) {
        self.events.lock().id = Some(id);
    }

    pub(crate) fn cm_id(&self) -> Result<Arc<CmId>, Reason> {
        self.events.lock().id.clone().ok_or(Reason::Closed)
    }

    pub(super) fn take_cm_id(&self) -> Option<Arc<CmId>> {
        self.events.lock().id.take()
    }

    /// Notes where the connection is, so that its device's events apply from now on.
    pub(crate) fn set_local(&self, local: LocalEnd) {
        self.events.lock().local = Some(local);
    }

    pub(crate) fn local(&self) -> Option<LocalEnd> {
        self.events.lock().local
    }

    /// Acts on an event of any device.
    pub(crate) fn handle_device_event(
        self: ArcBorrow<'_, Self>,
        device: DeviceKey,
        event: DeviceEvent,
    ) {
        let Some(LocalEnd { port, .. }) = self.local().filter(|local| local.port.device == device)
        else {
            return;
        };
        match event {
            DeviceEvent::Fatal(_) => self.end(Reason::DeviceFatal),
            DeviceEvent::Removed => self.end(Reason::DeviceRemoved),
            DeviceEvent::PortDown(number) if number == port.number => {
                self.events.lock().port_down_since.get_or_insert(os::now());
                self.wake();
            }
            DeviceEvent::PortUp(number) if number == port.number => {
                self.events.lock().port_down_since = None;
            }
            _ => {}
        }
    }

    /// If the port is down, the time that it has left to come back.
    pub(super) fn check_port(&self, now: Millis) -> Result<Option<Millis>, Reason> {
        let since = self.events.lock().port_down_since;
        match since.map(|since| (since + PORT_GRACE).saturating_sub(now)) {
            Some(left) if left == 0 || !self.connection.waits_for_port() => Err(Reason::PortDown),
            left => Ok(left),
        }
    }
}

impl<C: EndpointOps> CmHandler for Endpoint<C> {
    fn on_cm_event(self: ArcBorrow<'_, Self>, event: CmEvent<'_>) {
        let state = match event {
            CmEvent::AddressResolved => Ok(CmState::AddressResolved),
            CmEvent::RouteResolved => Ok(CmState::RouteResolved),
            CmEvent::Established(data) => Ok(CmState::Established(ConnectPrivate::find(data))),
            CmEvent::RouteFailed(ETIMEDOUT) => Err(Reason::NoPathRecord),
            CmEvent::AddressFailed(error)
            | CmEvent::RouteFailed(error)
            | CmEvent::ConnectFailed(error) => Err(Reason::from_cm_error(error)),
            CmEvent::Unreachable => Err(Reason::Unreachable),
            CmEvent::Rejected(why) => Err(Reason::Rejected(why)),
            CmEvent::Disconnected => Err(Reason::Disconnected),
            CmEvent::AddressChanged => Err(Reason::AddressChanged),
            CmEvent::DeviceRemoved => Err(Reason::DeviceRemoved),
        };
        match state {
            Ok(state) => {
                self.events.lock().cm_state = state;
                self.wake();
            }
            Err(reason) => self.end(reason),
        }
    }
}
