// SPDX-License-Identifier: GPL-2.0

//! The steps from sunrpc's request to connect to a connection that is up.

use super::{
    connection::{
        ClientState,
        Connection,
        PAYLOAD_PAGES,
        SLACK, //
    },
    pools,
    settings,
    watchdog, //
};
use crate::{
    endpoint::{
        status::OnDevice,
        Action,
        Capability,
        CmState,
        Endpoint,
        Liveness,
        LocalEnd,
        Reason,
        SEND_DEPTH, //
    },
    frwr::SurplusRegions,
    ib::{
        CmId,
        DeviceLimits,
        MappedPages,
        QpCapacity,
        ReadDepths,
        RECEIVE_BATCH, //
    },
    os::{
        self,
        compat::GFP_TRY,
        log,
        trace, //
    },
    proto::{
        layout::SegmentLimit,
        private_data::ConnectPrivate,
        Millis, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// With regions this large, no call has more than the 16 segments that every server takes.
const MIN_REGION_PAGES: usize = 20;

/// A step that has taken this long is worth a line in the log.
const OVERDUE: Millis = 500;

/// The core times an address and a route itself. It reports through one worker for the whole host,
/// so when many transports connect at once, an answer that it had in time can come this much later.
const CORE_DELAY: Millis = 10_000;

/// An iWARP driver holds the queue pair until its connect has an answer or has timed out, so giving
/// up sooner gains no time and spoils the attempt. Each driver's own limit is below this.
const IWARP_TIMEOUT: Millis = 3_600_000;

/// No host takes this long to refuse. irdma reports a connect that has timed out as a refusal.
const LATEST_REFUSAL: Millis = 90_000;

/// What the connection manager has been asked to do.
#[derive(Clone, Copy)]
pub(super) enum Step {
    ResolveAddress,
    ResolveRoute,
    /// With our private data.
    Connect(ConnectPrivate),
}

impl Step {
    fn unanswered(self) -> Reason {
        match self {
            Self::ResolveAddress => Reason::NoNeighbour,
            Self::ResolveRoute => Reason::NoPathRecord,
            Self::Connect(_) => Reason::NoAnswer,
        }
    }
}

pub(super) enum Phase {
    BackingOff,
    Connecting {
        step: Step,
        started: Millis,
        timeout: Millis,
    },
    Up(Liveness),
}

impl Phase {
    /// The cause to report. If the attempt has gone unanswered for long, that is the cause, though
    /// sunrpc or the driver may have ended it.
    pub(super) fn explain(&self, reason: Reason) -> Reason {
        let &Self::Connecting { step, started, .. } = self else {
            return reason;
        };
        let waited = os::now().saturating_sub(started);
        match reason == Reason::Closed && waited >= OVERDUE
            || reason.is_no_listener() && waited >= LATEST_REFUSAL
        {
            true => step.unanswered(),
            false => reason,
        }
    }
}

/// Takes the owner's next step, and returns the time until another is due.
pub(super) fn step(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    phase: &mut Phase,
    now: Millis,
) -> Result<Option<Millis>, Reason> {
    let link = &endpoint.connection.client.link;
    let (step, timeout) = match *phase {
        Phase::BackingOff => {
            let attempt = link.lock().path.start_attempt(now);
            match attempt {
                Ok(timeout) => (resolve_address(endpoint, timeout)?, timeout + CORE_DELAY),
                Err(wait) => return Ok(Some(wait)),
            }
        }
        Phase::Connecting {
            step,
            started,
            timeout,
        } => match (step, endpoint.cm_state()) {
            (Step::ResolveAddress, CmState::AddressResolved) => {
                let timeout = link.lock().path.route_timeout();
                (resolve_route(&endpoint, timeout)?, timeout + CORE_DELAY)
            }
            (Step::ResolveRoute, CmState::RouteResolved) => connect(endpoint, now)?,
            (Step::Connect(ours), CmState::Established(theirs)) => {
                on_established(endpoint, ours, theirs)?;
                *phase = Phase::Up(Liveness::new());
                return Ok(None);
            }
            _ if now < started + timeout => return Ok(Some(started + timeout - now)),
            _ => return Err(step.unanswered()),
        },
        Phase::Up(ref mut liveness) => {
            let mut surplus = SurplusRegions::default();
            return Ok(endpoint
                .locked_then_post(|open| watchdog::check(open, liveness, &mut surplus, now))
                .flatten());
        }
    };
    // Starting the step may itself have taken long, and that is not the peer's time.
    *phase = Phase::Connecting {
        step,
        started: os::now(),
        timeout,
    };
    Ok(Some(timeout))
}

fn resolve_address(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    timeout: Millis,
) -> Result<Step, Reason> {
    let id = CmId::new(&endpoint.connection.client.xprt.net(), Arc::from(endpoint));
    let id = id
        .and_then(|id| Ok(Arc::new(id, GFP_TRY)?))
        .map_err(Action::CreateId.failed())?;
    endpoint.set_cm_id(id.clone());
    id.set_service_type(settings::TOS.get());
    id.resolve_address(endpoint.connection.peer, timeout)
        .map_err(Reason::from_cm_error)?;
    Ok(Step::ResolveAddress)
}

fn note_local_end(endpoint: &Endpoint<Connection>, id: &CmId) -> Result<(), Reason> {
    let local = id.port().and_then(|port| {
        Ok(LocalEnd {
            port,
            address: id.local_address()?,
        })
    });
    endpoint.set_local(local.map_err(Reason::from_cm_error)?);
    Ok(())
}

fn resolve_route(endpoint: &Endpoint<Connection>, timeout: Millis) -> Result<Step, Reason> {
    let id = endpoint.cm_id()?;
    note_local_end(endpoint, &id)?;
    id.resolve_route(timeout).map_err(Reason::from_cm_error)?;
    Ok(Step::ResolveRoute)
}

/// What one of the connection's regions can cover.
fn segment_limit(limits: &DeviceLimits) -> Result<SegmentLimit, Reason> {
    let wanted = match settings::REGION_PAGES.get() {
        0 => PAYLOAD_PAGES,
        pages => pages.max(MIN_REGION_PAGES),
    };
    match wanted.min(PAYLOAD_PAGES).min(limits.region_pages) {
        0 => Err(Reason::DeviceLacks(Capability::Frwr)),
        pages => Ok(SegmentLimit {
            pages,
            bounces: limits.bounces && !limits.allows_gaps,
        }),
    }
}

/// Makes the queue pair, posts its Receives, and sends the request. Returns how long that may take.
fn connect(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    now: Millis,
) -> Result<(Step, Millis), Reason> {
    let client = &endpoint.connection.client;
    let timeout = client.link.lock().path.on_request(now);
    let probing = client.link.lock().path.probing();
    let id = endpoint.cm_id()?;
    let device = id.device().map_err(Reason::from_cm_error)?;
    let segment = segment_limit(&device.limits)?;
    let ours = ConnectPrivate::new(
        settings::INLINE_SEND.get(),
        settings::INLINE_RECEIVE.get(),
        device.quirks.checks_invalidations,
    );
    let wanted = QpCapacity {
        send_depth: SEND_DEPTH,
        receive_depth: client.slots + SLACK + RECEIVE_BATCH,
        send_size: ours.send,
        receive_size: ours.receive,
        sges: MappedPages::SGES,
        rw_regions: 0,
    };
    let capacity = wanted
        .within(&device.limits)
        .ok_or(Reason::DeviceLacks(Capability::QueueDepth))?;
    let (requested, slack) = capacity.share_receives(client.slots, SLACK);
    if let (Ok(port), true) = (id.port(), device.local_inv.is_news()) {
        log!(
            pr_info,
            "device {port} has no LOCAL_INV, so regions are fenced by deregistering them"
        );
    }
    let state = ClientState::new(client.id, requested, slack, segment, &device);
    endpoint.open(
        id.clone(),
        &capacity,
        probing,
        state.map_err(Action::AllocateCallTable.failed())?,
    )?;

    let depths = ReadDepths {
        initiator_depth: 0,
        responder_resources: device.limits.responder_resources,
    };
    id.connect(&ours.encode(), depths)
        .map_err(Reason::from_cm_error)?;

    Ok((
        Step::Connect(ours),
        if id.is_iwarp() {
            IWARP_TIMEOUT
        } else {
            timeout
        },
    ))
}

fn on_established(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    ours: ConnectPrivate,
    theirs: Option<ConnectPrivate>,
) -> Result<(), Reason> {
    let Connection { client, peer, .. } = &endpoint.connection;
    // iWARP chooses the local port only now.
    note_local_end(&endpoint, &*endpoint.cm_id()?)?;
    let agreed @ ConnectPrivate { send, receive, .. } = ours.agree(theirs);
    endpoint.locked_then_post(|open| {
        open.state.limits.agreed = agreed;
        open.state.limits.room_for_pad = theirs.is_none();
        open.state.is_unwatched = true;
        pools::fill_reserve(open);
        Ok(())
    });
    trace::xprtrdma_inline_thresh(
        client.id,
        *peer,
        &format_args!("send={send} receive={receive}"),
    );
    trace::xprtrdma_connect(
        client.id,
        *peer,
        &format_args!("connected{}", OnDevice(endpoint.local())),
    );
    client.statistics.traffic.connected(&agreed);
    client.statistics.traffic.credits.set(1);
    client.link.lock().on_connected();
    client.xprt.connected();
    Ok(())
}
