// SPDX-License-Identifier: GPL-2.0

//! The connection manager's steps on the active side: address, route, and request.

use super::{
    route::Route,
    settings, //
};
use crate::{
    endpoint::{
        Action,
        CmState,
        Endpoint,
        EndpointOps,
        LocalEnd,
        Reason, //
    },
    ib::{
        CmId,
        ReadDepths, //
    },
    os::{
        self,
        compat::GFP_TRY,
        net::Net, //
    },
    proto::{
        private_data::ConnectPrivate,
        Millis, //
    }, //
};
use kernel::sync::{
    Arc,
    ArcBorrow, //
};

/// The core times an address and a route itself. It reports through one worker for the whole host,
/// so when many transports connect at once, an answer that it had in time can come this much later.
const CORE_DELAY: Millis = 10_000;

/// An iWARP driver holds the queue pair until its connect has an answer or has timed out, so giving
/// up sooner gains no time and spoils the attempt. Each driver's own limit is below this.
const IWARP_TIMEOUT: Millis = 3_600_000;

/// On a rail, the adapter waits 4.096 µs × 2¹⁶ for an acknowledgement, so its seven tries take
/// 1.9 s. The default takes twice that on RoCE, and what the subnet manager says on InfiniBand.
const RAIL_ACK_TIMEOUT: u8 = 16;

/// What the connection manager has been asked to do.
#[derive(Clone, Copy)]
enum Step {
    ResolveAddress,
    ResolveRoute,
    /// With our private data.
    Connect(ConnectPrivate),
}

pub(super) enum Progress {
    /// The time until the step is given up.
    Waiting(Millis),
    Established {
        ours: ConnectPrivate,
        theirs: Option<ConnectPrivate>,
    },
}

/// An attempt to connect, between two steps of its owner.
pub(super) struct Dial {
    step: Step,
    started: Millis,
    timeout: Millis,
}

impl Dial {
    /// Asks for the address, which may take `timeout`.
    pub(super) fn start<C: EndpointOps>(
        endpoint: ArcBorrow<'_, Endpoint<C>>,
        net: &Net,
        route: &Route,
        timeout: Millis,
    ) -> Result<Self, Reason> {
        let id = CmId::new(net, Arc::from(endpoint))
            .and_then(|id| Ok(Arc::new(id, GFP_TRY)?))
            .map_err(Action::CreateId.failed())?;
        endpoint.set_cm_id(id.clone());
        id.set_service_type(settings::TOS.get());
        if route.rail.is_some() {
            id.set_ack_timeout(RAIL_ACK_TIMEOUT);
        }
        id.resolve_address(route.source, route.peer(), timeout)
            .map_err(|error| match Reason::from_cm_error(error) {
                Reason::NoDevice if route.source.is_some() => Reason::NoSource,
                reason => reason,
            })?;
        Ok(Self::of(Step::ResolveAddress, timeout + CORE_DELAY))
    }

    /// Starting a step may itself have taken long, and that is not the peer's time.
    fn of(step: Step, timeout: Millis) -> Self {
        Self {
            step,
            started: os::now(),
            timeout,
        }
    }

    /// When the present step began.
    pub(super) fn started(&self) -> Millis {
        self.started
    }

    /// What it means if the present step gets no answer.
    pub(super) fn unanswered(&self) -> Reason {
        match self.step {
            Step::ResolveAddress => Reason::NoNeighbour,
            Step::ResolveRoute => Reason::NoPathRecord,
            Step::Connect(_) => Reason::NoAnswer,
        }
    }

    /// Takes the next step if the last is done.
    ///
    /// `open` opens the endpoint. It returns our private data, and how long the request may take.
    pub(super) fn advance<C: EndpointOps>(
        &mut self,
        endpoint: &Endpoint<C>,
        now: Millis,
        route_timeout: Millis,
        open: impl FnOnce(&Arc<CmId>) -> Result<(ConnectPrivate, Millis), Reason>,
    ) -> Result<Progress, Reason> {
        let id = endpoint.cm_id()?;
        let deadline = self.started + self.timeout;
        *self = match (self.step, endpoint.cm_state()) {
            (Step::ResolveAddress, CmState::AddressResolved) => {
                note_local_end(endpoint, &id)?;
                id.resolve_route(route_timeout)
                    .map_err(Reason::from_cm_error)?;
                Self::of(Step::ResolveRoute, route_timeout + CORE_DELAY)
            }
            (Step::ResolveRoute, CmState::RouteResolved) => {
                let (ours, timeout) = open(&id)?;
                request(&id, ours)?;
                let timeout = if id.is_iwarp() {
                    IWARP_TIMEOUT
                } else {
                    timeout
                };
                Self::of(Step::Connect(ours), timeout)
            }
            (Step::Connect(ours), CmState::Established(theirs)) => {
                // iWARP chooses the local port only now.
                note_local_end(endpoint, &id)?;
                return Ok(Progress::Established { ours, theirs });
            }
            _ if now < deadline => return Ok(Progress::Waiting(deadline - now)),
            _ => return Err(self.unanswered()),
        };
        Ok(Progress::Waiting(self.timeout))
    }
}

fn note_local_end<C: EndpointOps>(endpoint: &Endpoint<C>, id: &CmId) -> Result<(), Reason> {
    let local = id.port().and_then(|port| {
        Ok(LocalEnd {
            port,
            address: id.local_address()?,
        })
    });
    endpoint.set_local(local.map_err(Reason::from_cm_error)?);
    Ok(())
}

fn request(id: &CmId, ours: ConnectPrivate) -> Result<(), Reason> {
    let device = id.device().map_err(Reason::from_cm_error)?;
    let depths = ReadDepths {
        initiator_depth: 0,
        responder_resources: device.limits.responder_resources,
    };
    id.connect(&ours.encode(), depths)
        .map_err(Reason::from_cm_error)
}
