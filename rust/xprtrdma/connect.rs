// SPDX-License-Identifier: GPL-2.0

//! The steps from sunrpc's request to connect to a connection that is up.

use super::{
    connection::{
        ClientState,
        Connection,
        Open,
        PAYLOAD_PAGES,
        SLACK, //
    },
    dial::{
        Dial,
        Progress, //
    },
    greeting::Greeter,
    pools,
    rails::Stage,
    settings,
    statistics::Statistics,
    watchdog, //
};
use crate::{
    endpoint::{
        status::OnDevice,
        terms::Cap,
        Action,
        Capability,
        Cause,
        Endpoint,
        Liveness,
        Reason, //
    },
    frwr::SurplusRegions,
    ib::{
        CmId,
        DeviceLimits,
        MappedPages,
        QpCapacity,
        RECEIVE_BATCH, //
    },
    os::{
        self,
        log,
        trace, //
    },
    proto::{
        layout::SegmentLimit,
        private_data::{
            ConnectPrivate,
            Offers, //
        },
        rails::health::State,
        Millis, //
    }, //
};
use kernel::sync::{
    atomic::Relaxed,
    Arc,
    ArcBorrow, //
};

/// The depth of the hardware's send queue. Drivers add an entry or two, and round up to a power of
/// two.
const SEND_DEPTH: usize = 254;

/// With regions this large, no call has more than the 16 segments that every server takes.
const MIN_REGION_PAGES: usize = 20;

/// A step that has taken this long is worth a line in the log.
const OVERDUE: Millis = 500;

/// No host takes this long to refuse. irdma reports a connect that has timed out as a refusal.
const LATEST_REFUSAL: Millis = 90_000;

/// How long a server may take to answer a greeting, which is sunrpc's default for any call.
const GREETING_TIMEOUT: Millis = 60_000;

/// The connect time-outs that a step gets at most, while there is another rail to try.
const RAIL_PATIENCE: u64 = 2;

pub(super) enum Phase {
    BackingOff,
    Connecting(Dial),
    /// Only on a rail.
    Greeting(Greeter),
    Up(Liveness),
}

impl Phase {
    pub(super) fn stage(&self) -> Stage {
        match self {
            Self::BackingOff | Self::Connecting(_) => Stage::Connecting,
            Self::Greeting(_) => Stage::Greeting,
            Self::Up(_) => Stage::Up,
        }
    }

    /// If it waits for the other end: since when, and what it means if no answer comes.
    fn waiting(&self) -> Option<(Millis, Reason)> {
        match self {
            Self::Connecting(dial) => Some((dial.started(), dial.unanswered())),
            Self::Greeting(greeter) => {
                Some((greeter.started, Reason::GaveUp(Cause::GreetingUnanswered)))
            }
            Self::BackingOff | Self::Up(_) => None,
        }
    }

    /// The cause to report. If the attempt has gone unanswered for long, that is the cause, though
    /// sunrpc or the driver may have ended it.
    pub(super) fn explain(&self, reason: Reason) -> Reason {
        let Self::Connecting(dial) = self else {
            return reason;
        };
        let waited = os::now().saturating_sub(dial.started());
        match reason == Reason::Closed && waited >= OVERDUE
            || reason.is_no_listener() && waited >= LATEST_REFUSAL
        {
            true => dial.unanswered(),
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
    let Connection { client, route, .. } = &endpoint.connection;
    let next = loop {
        *phase = match phase {
            Phase::BackingOff => {
                let attempt = client.link.lock().path.start_attempt(now);
                match attempt {
                    Ok(timeout) => Phase::Connecting(Dial::start(
                        endpoint,
                        &client.xprt.net(),
                        route,
                        timeout,
                    )?),
                    Err(wait) => break wait,
                }
            }
            Phase::Connecting(dial) => {
                let route_timeout = client.link.lock().path.route_timeout();
                match dial.advance(&endpoint, now, route_timeout, |id| open(endpoint, id, now))? {
                    Progress::Waiting(time) => break time,
                    Progress::Established { ours, theirs } => {
                        on_established(endpoint, Offers { ours, theirs });
                        match route.rail {
                            Some(_) => Phase::Greeting(Greeter::new(now, GREETING_TIMEOUT)),
                            None => announce(endpoint)?,
                        }
                    }
                }
            }
            Phase::Greeting(greeter) => {
                let answer = endpoint
                    .locked_then_post(|open| greeter.step(open, |state| &mut state.greeting, now));
                match (answer, route.rail) {
                    (Some(Ok(identity)), Some(rail)) => {
                        client
                            .routing
                            .lock()
                            .on_answer(rail, endpoint.local(), identity)?;
                        announce(endpoint)?
                    }
                    (Some(Err(time)), _) => break time,
                    _ => return Ok(None),
                }
            }
            Phase::Up(liveness) => {
                let mut surplus = SurplusRegions::default();
                return Ok(endpoint
                    .locked_then_post(|open| watchdog::check(open, liveness, &mut surplus, now))
                    .flatten());
            }
        };
    };
    Ok(Some(
        patience(&endpoint.connection, phase, now)?.map_or(next, |left| left.min(next)),
    ))
}

/// Gives an attempt up if another rail would do better. Otherwise returns when one would.
fn patience(connection: &Connection, phase: &Phase, now: Millis) -> Result<Option<Millis>, Reason> {
    let outlook = connection.client.routing.lock().outlook(&connection.route);
    match (outlook.state, phase.waiting()) {
        _ if !outlook.has_alternative => Ok(None),
        (None | Some(State::Down), _) => Err(Reason::GaveUp(Cause::RailDown)),
        (_, None) => Ok(None),
        (_, Some((since, unanswered))) => {
            match (since + RAIL_PATIENCE * settings::CONNECT_TIMEOUT.millis()).saturating_sub(now) {
                0 => Err(unanswered),
                left => Ok(Some(left)),
            }
        }
    }
}

/// The pages that a region is to cover, if the device allows it.
fn wanted_region_pages() -> usize {
    match settings::REGION_PAGES.get() {
        0 => PAYLOAD_PAGES,
        pages => PAYLOAD_PAGES.min(pages.max(MIN_REGION_PAGES)),
    }
}

/// What one of the connection's regions can cover.
fn segment_limit(limits: &DeviceLimits) -> Result<SegmentLimit, Reason> {
    match wanted_region_pages().min(limits.region_pages) {
        0 => Err(Reason::DeviceLacks(Capability::Frwr)),
        pages => Ok(SegmentLimit {
            pages,
            bounces: limits.bounces && !limits.allows_gaps,
        }),
    }
}

/// Makes the queue pair and posts its Receives. Returns our private data, and how long the request
/// may take.
fn open(
    endpoint: ArcBorrow<'_, Endpoint<Connection>>,
    id: &Arc<CmId>,
    now: Millis,
) -> Result<(ConnectPrivate, Millis), Reason> {
    let client = &endpoint.connection.client;
    let timeout = client.link.lock().path.on_request(now);
    let probing = client.link.lock().path.probing();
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
    Ok((ours, timeout))
}

fn on_established(endpoint: ArcBorrow<'_, Endpoint<Connection>>, offers: Offers) {
    endpoint.locked_then_post(|open| {
        open.state.offers = offers;
        open.state.limits.agreed = offers.agreed();
        open.state.limits.room_for_pad = offers.theirs.is_none();
        open.state.is_unwatched = true;
        pools::fill_reserve(open);
        Ok(())
    });
}

/// Puts the terms of a new connection in the status file, and returns what was agreed.
fn publish_terms(open: &Open<'_>) -> ConnectPrivate {
    let Statistics { terms, caps, .. } = &open.connection.client.statistics;
    let state = &open.state;
    let (ours, agreed) = (state.offers.ours, state.limits.agreed);
    terms.connected(&state.offers, state.requested);
    terms.credits.set(state.window);
    caps.inline_send.set(Cap::of_inline(
        settings::INLINE_SEND.get(),
        ours.send,
        agreed.send,
    ));
    caps.inline_receive.set(Cap::of_inline(
        settings::INLINE_RECEIVE.get(),
        ours.receive,
        agreed.receive,
    ));
    // The setting's default asks only for what the device can do.
    let is_short =
        settings::REGION_PAGES.get() > 0 && state.limits.segment.pages < wanted_region_pages();
    caps.region_pages.set(is_short.then_some(Cap::Device));
    open.note_credit_cap(false);
    agreed
}

/// Lets sunrpc use the connection.
fn announce(endpoint: ArcBorrow<'_, Endpoint<Connection>>) -> Result<Phase, Reason> {
    let Connection {
        client,
        route,
        peer,
        is_up,
        ..
    } = &endpoint.connection;
    let agreed = endpoint.locked_then_post(|open| Ok(publish_terms(open)));
    let (ConnectPrivate { send, receive, .. }, local) =
        agreed.zip(endpoint.local()).ok_or(Reason::Closed)?;
    trace::xprtrdma_inline_thresh(
        client.id,
        *peer,
        &format_args!("send={send} receive={receive}"),
    );
    trace::xprtrdma_connect(
        client.id,
        *peer,
        &format_args!("connected{}", OnDevice(Some(local))),
    );
    let has_moved = client.routing.lock().on_connected(*route, local);
    client.statistics.moves.add(has_moved.into());
    client.link.lock().on_connected();
    is_up.store(true, Relaxed);
    client.xprt.connected();
    Ok(Phase::Up(Liveness::new()))
}
