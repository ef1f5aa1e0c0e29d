// SPDX-License-Identifier: GPL-2.0

//! The steps from a client's request to a connection that is up.

use super::{
    callback,
    connection::{
        self,
        Connection,
        Session, //
    },
    listener::Listener,
    newcomer::{
        self,
        Newcomer, //
    },
    settings,
    summons::Summons, //
};
use crate::{
    endpoint::{
        report::{
            LastError,
            OnDevice,
            Traffic, //
        },
        Endpoint,
        Liveness,
        Progress,
        Reason,
        SEND_DEPTH, //
    },
    ib::{
        Capacity,
        ReadDepths,
        Request,
        RECEIVE_BATCH, //
    },
    os::{
        self,
        trace,
        Tally, //
    },
    proto::{
        credits::Grant,
        offer::Offer, //
    },
    sunrpc::SvcXprt, //
};
use kernel::sync::{
    atomic::AtomicFlag,
    Arc,
    SetOnce, //
};

/// Receives beyond the grant: for callback replies, and for clients that overrun it a little.
const SLACK: usize = callback::CREDITS + 8;

/// The pages in one work request of a Read or Write. More would double each send queue entry.
const SGES: usize = 16;

/// The first two have the time by which they must be over.
pub(super) enum Phase {
    /// Waiting for a server thread, with what the client offered and its depth for our Reads.
    Queued(u64, Option<Offer>, u8),
    Accepting(u64, Newcomer),
    Up(Liveness, Newcomer),
}

fn deadline() -> u64 {
    os::now() + settings::STALL_TIMEOUT.get() as u64
}

/// Makes the endpoint for a request. It takes little memory until a server thread accepts it.
pub(super) fn adopt(
    listener: &Listener,
    id: u64,
    request: Request<'_>,
) -> Result<Arc<Endpoint<Connection>>, Reason> {
    if request.read_depth == 0 {
        return Err(Reason::NO_READS);
    }
    let (port, local) = (request.port, request.local);
    let failed = Reason::verb("taking the request");
    let connection = Connection {
        id,
        local,
        peer: request.peer,
        door: listener.door.clone(),
        xprt: SetOnce::new(),
        summons: Summons::new(),
        traffic: Traffic::default(),
        regions: Tally::default(),
        last_error: LastError::new().map_err(&failed)?,
        is_newcomer: AtomicFlag::new(false),
    };
    let phase = Phase::Queued(
        deadline(),
        Offer::find(request.private_data),
        request.read_depth,
    );
    let endpoint = Endpoint::new(listener.hub.clone(), connection, phase).map_err(&failed)?;
    endpoint.keep_id(request.adopt(endpoint.clone()).map_err(&failed)?);
    endpoint.set_place(port, local);
    match listener.hub.join(endpoint.clone()) {
        Ok(()) => endpoint.wake(),
        Err(error) => endpoint.end(failed(error)),
    }
    Ok(endpoint)
}

pub(super) fn attach(endpoint: &Arc<Endpoint<Connection>>, xprt: Arc<SvcXprt>) {
    endpoint.side.xprt.populate(xprt.clone());
    // An endpoint that has ended may have looked for its transport already.
    match endpoint.reason() {
        Some(_) => {
            newcomer::stop_counting(&endpoint.side);
            xprt.close();
        }
        None => endpoint.wake(),
    }
}

pub(super) fn advance(
    endpoint: &Arc<Endpoint<Connection>>,
    phase: &mut Phase,
    now: u64,
) -> Result<Option<u64>, Reason> {
    if let (Phase::Queued(_, theirs, read_depth), Some(xprt)) =
        (&*phase, endpoint.side.xprt.as_ref())
    {
        accept(endpoint, xprt.clone(), *theirs, *read_depth)?;
        *phase = Phase::Accepting(deadline(), Newcomer::new(now));
    }
    if let (Phase::Accepting(_, newcomer), Progress::Established(_)) =
        (&*phase, endpoint.progress())
    {
        *phase = Phase::Up(Liveness::new(), *newcomer);
    }
    let is_up = matches!(phase, Phase::Up(..));
    let (next, newcomer) = match phase {
        Phase::Up(liveness, newcomer) => (connection::watch(endpoint, liveness, now), newcomer),
        Phase::Accepting(deadline, newcomer) if now < *deadline => {
            (Some(*deadline - now), newcomer)
        }
        Phase::Accepting(..) => return Err(Reason::NoAnswer),
        Phase::Queued(deadline, ..) if now < *deadline => return Ok(Some(*deadline - now)),
        Phase::Queued(..) => return Err(Reason::GaveUp("no nfsd thread came to accept it")),
    };
    Ok(newcomer.watch(&endpoint.side, is_up, now).or(next))
}

fn accept(
    endpoint: &Arc<Endpoint<Connection>>,
    xprt: Arc<SvcXprt>,
    theirs: Option<Offer>,
    read_depth: u8,
) -> Result<(), Reason> {
    let id = endpoint.cm_id()?;
    let limits = id.limits().map_err(Reason::connecting)?;
    let (size, credits) = (settings::INLINE.get(), settings::CREDITS.get());
    let (has_frwr, uses_regions) = (limits.region_pages > 0, id.transfers_use_regions());
    if !has_frwr && uses_regions {
        return Err(Reason::NO_FRWR);
    }
    let ours = Offer::new(size, size, has_frwr);
    let wanted = Capacity {
        send_depth: SEND_DEPTH,
        receive_depth: credits + SLACK + RECEIVE_BATCH,
        send_size: ours.send,
        receive_size: ours.receive,
        sges: SGES,
        transfer_regions: settings::READ_REGIONS.get(),
    };
    let capacity = wanted.within(&limits).ok_or(Reason::SHALLOW)?;
    let (credits, slack) = capacity.share_receives(credits, SLACK);
    let grant = Grant::new(credits, slack);
    let agreed = ours.agree(theirs);
    endpoint.side.traffic.connected(&agreed);
    let session = Session::new(endpoint, xprt, agreed, grant);
    let session = session.map_err(Reason::verb(Reason::ACCEPTING))?;
    endpoint.open(id.clone(), &capacity, session)?;

    id.set_service_type(settings::TOS.get());
    let depths = ReadDepths {
        issued: read_depth.min(limits.reads_issued),
        served: 0,
    };
    id.accept(&ours.encode(), depths)
        .map_err(Reason::verb(Reason::ACCEPTING))?;
    let Connection {
        id,
        peer,
        door,
        regions,
        ..
    } = &endpoint.side;
    regions.set(capacity.transfer_regions * usize::from(uses_regions));
    door.accepted.add(1);
    let (device, Offer { send, receive, .. }) = (OnDevice(endpoint.place()), agreed);
    trace::svcrdma_accept(
        *id,
        *peer,
        &format_args!("send={send} receive={receive}{device}"),
    );
    Ok(())
}
