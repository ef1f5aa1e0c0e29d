// SPDX-License-Identifier: GPL-2.0

//! The steps from a client's request to a connection that is up.

use super::{
    callbacks,
    connection::{
        Connection,
        ServerState, //
    },
    flow_control::SEND_DEPTH,
    listener_shared::ListenerShared,
    settings,
    unvalidated::{
        self,
        Unvalidated, //
    },
    watchdog, //
};
use crate::{
    endpoint::{
        registry::Registry,
        status::OnDevice,
        terms::Cap,
        Action,
        Capability,
        Cause,
        Endpoint,
        Liveness,
        LocalEnd,
        Reason, //
    },
    ib::{
        ConnectRequest,
        QpCapacity,
        ReadDepths,
        RECEIVE_BATCH, //
    },
    os::{
        self,
        ages::Ages,
        compat::GFP_TRY,
        trace, //
    },
    proto::{
        credits::Grant,
        private_data::{
            ConnectPrivate,
            Offers, //
        },
        Millis, //
    },
    sunrpc::SvcXprt, //
};
use kernel::sync::{
    Arc,
    ArcBorrow, //
};

/// Receives beyond the grant: for clients that overrun it a little, and for callback replies that
/// come late, or whose own Receive lacked memory.
const SLACK: usize = callbacks::CREDITS;

/// The pages in one work request of a Read or Write. More would double each send queue entry.
const SGES: usize = 16;

/// What a client's request says of it.
#[derive(Clone, Copy)]
pub(super) struct Requested {
    private_data: Option<ConnectPrivate>,
    /// How many of our RDMA Reads it can serve at once.
    read_depth: u8,
}

pub(super) enum Phase {
    /// Waiting for an nfsd thread.
    Queued {
        deadline: Millis,
        requested: Requested,
    },
    /// Waiting for the end of the handshake.
    Accepting {
        deadline: Millis,
        unvalidated: Unvalidated,
    },
    Up {
        liveness: Liveness,
        unvalidated: Unvalidated,
        /// Whether it is among its client's connections. That takes memory.
        has_joined: bool,
    },
}

fn deadline() -> Millis {
    os::now() + settings::STALL_TIMEOUT.millis()
}

/// Makes the endpoint for a request. It takes little memory until an nfsd thread accepts it.
pub(super) fn adopt(
    registry: &Arc<Registry>,
    listener: &Arc<ListenerShared>,
    id: u64,
    request: ConnectRequest<'_>,
) -> Result<Arc<Endpoint<Connection>>, Reason> {
    if request.read_depth == 0 {
        return Err(Reason::GaveUp(Cause::NoReadDepth));
    }
    let failed = Action::TakeRequest.failed();
    let local = LocalEnd {
        port: request.port,
        address: request.local,
    };
    let connection =
        Connection::new(id, request.local, request.peer, listener.clone()).map_err(&failed)?;
    let requested = Requested {
        private_data: ConnectPrivate::find(request.private_data),
        read_depth: request.read_depth,
    };
    let phase = Phase::Queued {
        deadline: deadline(),
        requested,
    };
    let endpoint = Endpoint::new(registry.clone(), connection, phase).map_err(&failed)?;
    endpoint.set_cm_id(request.adopt(endpoint.clone()).map_err(&failed)?);
    endpoint.set_local(local);
    match registry.add(endpoint.clone()) {
        Ok(()) => endpoint.as_arc_borrow().wake(),
        Err(error) => endpoint.as_arc_borrow().end(failed(error)),
    }
    Ok(endpoint)
}

/// Gives a connection the transport that an nfsd thread has made for it.
pub(super) fn attach(endpoint: ArcBorrow<'_, Endpoint<Connection>>, xprt: Arc<SvcXprt>) {
    endpoint.connection.xprt.populate(xprt.clone());
    // An endpoint that has ended may have looked for its transport already.
    match endpoint.reason() {
        Some(_) => {
            unvalidated::stop_counting(&endpoint.connection);
            xprt.close();
        }
        None => endpoint.wake(),
    }
}

/// Whether the client has ended the handshake, or has sent a message, which proves as much.
///
/// If its RTU was lost, the connection manager gets another by repeating its reply. We do not spare
/// it that with `rdma_notify`: after that call, a connection that ends at once leaves the reply
/// uncancelled, and destroying the id then holds up a worker and the device for over a minute.
pub(super) fn has_come_up(endpoint: &Endpoint<Connection>) -> bool {
    endpoint.connection.traffic.receives.get() > 0 || endpoint.is_established()
}

/// Takes the owner's next step, and returns the time until another is due.
pub(super) fn step(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    phase: &mut Phase,
    now: Millis,
) -> Result<Option<Millis>, Reason> {
    let connection = &endpoint.connection;
    if let (Phase::Queued { requested, .. }, Some(xprt)) = (&*phase, connection.xprt.as_ref()) {
        accept(endpoint, xprt.clone(), *requested)?;
        *phase = Phase::Accepting {
            deadline: deadline(),
            unvalidated: Unvalidated::new(now),
        };
    }
    if let (&Phase::Accepting { unvalidated, .. }, true) = (&*phase, has_come_up(&endpoint)) {
        *phase = Phase::Up {
            liveness: Liveness::new(),
            unvalidated,
            has_joined: false,
        };
    }
    match phase {
        Phase::Queued { deadline, .. } if now < *deadline => Ok(Some(*deadline - now)),
        Phase::Queued { .. } => Err(Reason::GaveUp(Cause::NotAccepted)),
        Phase::Accepting {
            deadline,
            unvalidated,
        } if now < *deadline => Ok(unvalidated
            .check(connection, false, now)
            .or(Some(*deadline - now))),
        Phase::Accepting { .. } => Err(Reason::NoAnswer),
        Phase::Up {
            liveness,
            unvalidated,
            has_joined,
        } => {
            if !*has_joined {
                let ours: Arc<Endpoint<Connection>> = endpoint.into();
                let clients = &connection.listener.service.clients;
                *has_joined = clients.join(connection.peer.ip(), ours).is_ok();
            }
            let next = endpoint.locked_then_post(|open| watchdog::check(open, liveness, now));
            Ok(unvalidated.check(connection, true, now).or(next))
        }
    }
}

/// Makes the queue pair, posts its Receives, and answers the client's request.
fn accept(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    xprt: Arc<SvcXprt>,
    requested: Requested,
) -> Result<(), Reason> {
    let connection = &endpoint.connection;
    let id = endpoint.cm_id()?;
    let device = id.device().map_err(Action::Accept.failed())?;
    let limits = device.limits;
    let has_frwr = limits.region_pages > 0;
    let rw_uses_regions = id.rw_uses_regions();
    if !has_frwr && rw_uses_regions {
        return Err(Reason::DeviceLacks(Capability::Frwr));
    }
    let size = settings::INLINE.get();
    let credits = settings::CREDITS.get();
    let ours = ConnectPrivate::new(size, size, has_frwr);
    let wanted = QpCapacity {
        send_depth: SEND_DEPTH,
        receive_depth: credits + SLACK + callbacks::CREDITS + RECEIVE_BATCH,
        send_size: ours.send,
        receive_size: ours.receive,
        sges: SGES,
        rw_regions: settings::READ_REGIONS.get(),
    };
    let capacity = wanted
        .within(&limits)
        .ok_or(Reason::DeviceLacks(Capability::QueueDepth))?;
    let (granted, spare) = capacity.share_receives(credits, SLACK + callbacks::CREDITS);
    let slack = spare.div_ceil(2);
    let offers = Offers {
        ours,
        theirs: requested.private_data,
    };
    let agreed = offers.agreed();
    let ages = Ages::new(granted + spare).and_then(|ages| Ok(Arc::new(ages, GFP_TRY)?));
    connection
        .ages
        .populate(ages.map_err(Action::Accept.failed())?);
    connection.terms.connected(&offers, granted);
    connection
        .credits_cap
        .set((granted < credits).then_some(Cap::Device));
    connection.inline_cap.set(Cap::of_inline(
        size,
        ours.send,
        agreed.send.min(agreed.receive),
    ));
    let waiter: Arc<Endpoint<Connection>> = endpoint.into();
    let state = ServerState::new(
        connection,
        waiter,
        xprt,
        agreed,
        Grant::new(granted, slack),
        device.node,
    );
    endpoint.open(
        id.clone(),
        &capacity,
        connection
            .listener
            .probed_clients
            .probing(connection.peer.ip()),
        state.map_err(Action::Accept.failed())?,
    )?;

    let depths = ReadDepths {
        initiator_depth: requested.read_depth.min(limits.initiator_depth),
        responder_resources: 0,
    };
    id.accept(&ours.encode(), depths)
        .map_err(Action::Accept.failed())?;

    connection
        .regions
        .set(capacity.rw_regions * usize::from(rw_uses_regions));
    connection.listener.accepted.add(1);
    let (device, ConnectPrivate { send, receive, .. }) = (OnDevice(endpoint.local()), agreed);
    trace::svcrdma_accept(
        connection.id,
        connection.peer,
        &format_args!("send={send} receive={receive}{device}"),
    );
    Ok(())
}
