// SPDX-License-Identifier: GPL-2.0

//! The steps from a client's wish to connect to a connection that is up.

use super::{
    connection::{
        self,
        Connection,
        Session,
        PAYLOAD_PAGES,
        SLACK, //
    },
    settings, //
};
use crate::{
    endpoint::{
        report::OnDevice,
        Endpoint,
        Liveness,
        Progress,
        Reason,
        SEND_DEPTH, //
    },
    ib::{
        Capacity,
        CmId,
        Limits,
        ReadDepths,
        Splice,
        RECEIVE_BATCH, //
    },
    os::{
        self,
        memory::GFP_TRY,
        trace, //
    },
    proto::{
        offer::Offer,
        outage::Outage,
        shape::Cut, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// With regions this large, no call has more than the 16 segments that every server takes.
const MIN_REGION_PAGES: usize = 20;

/// A step that has taken this many milliseconds is worth a line in the log.
const OVERDUE: u64 = 500;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Address,
    Route,
    /// With what we offered.
    Connect(Offer),
}

impl Step {
    fn unanswered(self) -> Reason {
        match self {
            Self::Address => Reason::NoNeighbour,
            _ => Reason::NoAnswer,
        }
    }
}

pub(super) enum Phase {
    BackingOff,
    /// The step gets `patience` milliseconds.
    Dialing {
        step: Step,
        deadline: u64,
        patience: u64,
    },
    Up(Liveness),
}

impl Phase {
    /// The cause to report for an attempt that sunrpc gave up on before we did.
    pub(super) fn overdue(&self) -> Option<Reason> {
        let Self::Dialing {
            step,
            deadline,
            patience,
        } = *self
        else {
            return None;
        };
        let waited = (os::now() + patience).saturating_sub(deadline);
        (waited >= OVERDUE).then(|| step.unanswered())
    }
}

type Dialer = Arc<Endpoint<Connection>>;

pub(super) fn advance(
    endpoint: &Dialer,
    phase: &mut Phase,
    now: u64,
) -> Result<Option<u64>, Reason> {
    let client = &endpoint.side.client;
    let timeout = settings::CONNECT_TIMEOUT.get() as u64;
    let (step, patience) = match *phase {
        Phase::Up(ref mut liveness) => return Ok(connection::watch(endpoint, liveness, now)),
        Phase::BackingOff => {
            let mut link = client.link.lock();
            if now < link.next_start {
                return Ok(Some(link.next_start - now));
            }
            let patience = link.history.started(now, timeout);
            drop(link);
            (resolve_address(endpoint, patience)?, patience)
        }
        Phase::Dialing {
            step,
            deadline,
            patience,
        } => match (step, endpoint.progress()) {
            (Step::Address, Progress::AddressResolved) => {
                (resolve_route(endpoint, patience)?, patience)
            }
            (Step::Route, Progress::RouteResolved) => {
                let longer = client.link.lock().history.requested(now, timeout);
                (connect(endpoint)?, longer.unwrap_or(patience))
            }
            (Step::Connect(ours), Progress::Established(theirs)) => {
                established(endpoint, ours, theirs)?;
                *phase = Phase::Up(Liveness::new());
                return Ok(None);
            }
            _ if now < deadline => return Ok(Some(deadline - now)),
            _ => return Err(step.unanswered()),
        },
    };
    // The step itself may have taken long, and that is not the peer's time.
    let deadline = os::now() + patience;
    *phase = Phase::Dialing {
        step,
        deadline,
        patience,
    };
    Ok(Some(patience))
}

fn resolve_address(endpoint: &Dialer, timeout: u64) -> Result<Step, Reason> {
    let id = CmId::new(&endpoint.side.client.xprt.net(), endpoint.clone());
    let id = id.and_then(|id| Ok(Arc::new(id, GFP_TRY)?));
    let id = id.map_err(Reason::verb("creating a connection id"))?;
    endpoint.keep_id(id.clone());
    id.set_service_type(settings::TOS.get());
    id.resolve_address(endpoint.side.peer, timeout)
        .map_err(Reason::connecting)?;
    Ok(Step::Address)
}

fn note_place(endpoint: &Dialer, id: &CmId) -> Result<(), Reason> {
    let place = id.port().and_then(|port| Ok((port, id.local_address()?)));
    let (port, local) = place.map_err(Reason::connecting)?;
    endpoint.set_place(port, local);
    Ok(())
}

fn resolve_route(endpoint: &Dialer, timeout: u64) -> Result<Step, Reason> {
    let id = endpoint.cm_id()?;
    note_place(endpoint, &id)?;
    id.resolve_route(timeout).map_err(Reason::connecting)?;
    Ok(Step::Route)
}

fn region_pages(limits: &Limits) -> Result<usize, Reason> {
    let wanted = match settings::REGION_PAGES.get() {
        0 => PAYLOAD_PAGES,
        pages => pages.max(MIN_REGION_PAGES),
    };
    match wanted.min(PAYLOAD_PAGES).min(limits.region_pages) {
        0 => Err(Reason::NO_FRWR),
        pages => Ok(pages),
    }
}

fn connect(endpoint: &Dialer) -> Result<Step, Reason> {
    let (id, slots) = (endpoint.cm_id()?, endpoint.side.client.slots);
    let limits = id.limits().map_err(Reason::connecting)?;
    let cut = Cut {
        pages: region_pages(&limits)?,
        bounces: limits.bounces && !limits.allows_gaps,
    };
    let ours = Offer::new(
        settings::INLINE_SEND.get(),
        settings::INLINE_RECEIVE.get(),
        limits.checks_invalidations,
    );
    let wanted = Capacity {
        send_depth: SEND_DEPTH,
        receive_depth: slots + SLACK + RECEIVE_BATCH,
        send_size: ours.send,
        receive_size: ours.receive,
        sges: Splice::SGES,
        transfer_regions: 0,
    };
    let capacity = wanted.within(&limits).ok_or(Reason::SHALLOW)?;
    let (requested, slack) = capacity.share_receives(slots, SLACK);
    let session = Session::new(endpoint.side.client.id, requested, slack, cut)
        .map_err(Reason::verb("allocating a table of calls"))?;
    endpoint.open(id.clone(), &capacity, session)?;

    let depths = ReadDepths {
        issued: 0,
        served: limits.reads_served,
    };
    id.connect(&ours.encode(), depths)
        .map_err(Reason::connecting)?;
    Ok(Step::Connect(ours))
}

fn established(endpoint: &Dialer, ours: Offer, theirs: Option<Offer>) -> Result<(), Reason> {
    let client = &endpoint.side.client;
    // iWARP chooses the local port only now.
    note_place(endpoint, &*endpoint.cm_id()?)?;
    let agreed = ours.agree(theirs);
    endpoint.with(|live| {
        live.state.terms.agreed = agreed;
        live.state.terms.room_for_pad = theirs.is_none();
        live.state.is_dormant = true;
        connection::fill_reserve(&endpoint.side, live);
        Ok(())
    });
    let (id, peer) = (client.id, endpoint.side.peer);
    trace::xprtrdma_inline_thresh(
        id,
        peer,
        &format_args!("send={} receive={}", agreed.send, agreed.receive),
    );
    trace::xprtrdma_connect(
        id,
        peer,
        &format_args!("connected{}", OnDevice(endpoint.place())),
    );
    client.statistics.traffic.connected(&agreed);
    client.statistics.traffic.credits.set(1);
    client.link.lock().outage = Outage::default();
    client.xprt.connected();
    Ok(())
}
