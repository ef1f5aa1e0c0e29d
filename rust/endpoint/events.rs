// SPDX-License-Identifier: GPL-2.0

//! What the handlers of an endpoint note for its owner.

use super::{
    Endpoint,
    Reason,
    Side, //
};
use crate::{
    ib::{
        CmEvent,
        CmHandler,
        CmId,
        DeviceEvent,
        DeviceKey,
        Failure,
        Port,
        QueueEvent, //
    },
    os::{
        self,
        work::Worker, //
    },
    proto::offer::Offer, //
};
use core::net::SocketAddr;
use kernel::sync::{
    atomic::Release,
    Arc, //
};

/// How long, in milliseconds, a port may be down before its connections are given up.
///
/// A reliable connection rides out a short blip by itself.
const PORT_GRACE: u64 = 2000;

/// How far the connection manager has got.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Progress {
    #[default]
    None,
    AddressResolved,
    RouteResolved,
    /// On the active side, with what the peer offered.
    Established(Option<Offer>),
}

#[derive(Default)]
pub(super) struct Signals {
    reason: Option<Reason>,
    progress: Progress,
    id: Option<Arc<CmId>>,
    /// Where the connection is, once it has a device.
    place: Option<(Port, SocketAddr)>,
    port_down_since: Option<u64>,
    /// Whether completions may never come.
    is_dead: bool,
    /// Whether the peer knows that the connection is over, or can no longer be told.
    is_disconnected: bool,
}

impl<S: Side> Endpoint<S> {
    /// Ends the endpoint, unless something else has. This works in any context, and never waits.
    pub(crate) fn end(self: &Arc<Self>, reason: Reason) {
        let mut signals = self.signals.lock();
        signals.is_dead |= matches!(
            reason,
            Reason::DeviceFatal | Reason::Queue(QueueEvent::Dead(_))
        );
        signals.is_disconnected |=
            signals.is_dead || matches!(reason, Reason::Disconnected | Reason::DeviceRemoved);
        // A flush is only ever the result of something else, which may be reported later.
        let is_vague = signals.reason == Some(Reason::Completion(Failure::Flushed));
        if signals.reason.is_none() || (is_vague && reason != Reason::Closed) {
            signals.reason = Some(reason);
        }
        if !self.has_ended.xchg(true, Release) {
            Self::kick(self);
        }
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        self.signals.lock().reason
    }

    pub(crate) fn progress(&self) -> Progress {
        self.signals.lock().progress
    }

    /// Keeps the id, whose handler this endpoint is, until the tear-down.
    ///
    /// This is called once, by the owner or before anyone else knows of the endpoint.
    pub(crate) fn keep_id(&self, id: Arc<CmId>) {
        self.signals.lock().id = Some(id);
    }

    pub(crate) fn cm_id(&self) -> Result<Arc<CmId>, Reason> {
        self.signals.lock().id.clone().ok_or(Reason::Closed)
    }

    /// Notes the port and the local address, so that the device's events apply from now on.
    pub(crate) fn set_place(&self, port: Port, local: SocketAddr) {
        self.signals.lock().place = Some((port, local));
    }

    pub(crate) fn place(&self) -> Option<(Port, SocketAddr)> {
        self.signals.lock().place
    }

    /// Acts on an event of any device.
    pub(crate) fn device_event(self: &Arc<Self>, device: DeviceKey, event: DeviceEvent) {
        let Some((port, _)) = self.place().filter(|(port, _)| port.device == device) else {
            return;
        };
        match event {
            DeviceEvent::Fatal(_) => self.end(Reason::DeviceFatal),
            DeviceEvent::Removed => self.end(Reason::DeviceRemoved),
            DeviceEvent::PortDown(number) if number == port.number => {
                self.signals.lock().port_down_since.get_or_insert(os::now());
                self.wake();
            }
            DeviceEvent::PortUp(number) if number == port.number => {
                self.signals.lock().port_down_since = None;
            }
            _ => {}
        }
    }

    /// If the port is down, the milliseconds of grace that it has left.
    pub(super) fn check_port(&self, now: u64) -> Result<Option<u64>, Reason> {
        let since = self.signals.lock().port_down_since;
        match since.map(|since| (since + PORT_GRACE).saturating_sub(now)) {
            Some(0) => Err(Reason::PortDown),
            left => Ok(left),
        }
    }

    pub(super) fn is_disconnected(&self) -> bool {
        self.signals.lock().is_disconnected
    }

    /// Gives up the id, and says whether the connection came about and whether the device is dead.
    pub(super) fn last_signals(&self) -> (Option<Arc<CmId>>, bool, bool) {
        let mut signals = self.signals.lock();
        let was_established = matches!(signals.progress, Progress::Established(_));
        (signals.id.take(), was_established, signals.is_dead)
    }
}

impl<S: Side> CmHandler for Endpoint<S> {
    fn cm_event(this: &Arc<Self>, event: CmEvent<'_>) {
        let progress = match event {
            CmEvent::AddressResolved => Ok(Progress::AddressResolved),
            CmEvent::RouteResolved => Ok(Progress::RouteResolved),
            CmEvent::Established(data) => Ok(Progress::Established(Offer::find(data))),
            CmEvent::AddressFailed(error)
            | CmEvent::RouteFailed(error)
            | CmEvent::ConnectFailed(error) => Err(Reason::connecting(error)),
            CmEvent::Unreachable => Err(Reason::Unreachable),
            CmEvent::Rejected(why) => Err(Reason::Rejected(why)),
            CmEvent::Disconnected => Err(Reason::Disconnected),
            CmEvent::AddressChanged => Err(Reason::AddressChanged),
            CmEvent::DeviceRemoved => Err(Reason::DeviceRemoved),
        };
        match progress {
            Ok(progress) => {
                this.signals.lock().progress = progress;
                this.wake();
            }
            Err(reason) => this.end(reason),
        }
    }
}
