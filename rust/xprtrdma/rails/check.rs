// SPDX-License-Identifier: GPL-2.0

//! Finding out whether a rail works, with a connection that greets the server and closes.
//!
//! No mount's call is put at risk for that.

use super::report::{
    Report,
    Stage, //
};
use crate::{
    endpoint::{
        registry::Registry,
        Capability,
        Endpoint,
        EndpointOps,
        LocalEnd,
        OpenEndpoint,
        ProbeVerdict,
        Reason, //
    },
    ib::{
        CmId,
        Posted,
        QpCapacity,
        Received,
        SendDone,
        RECEIVE_BATCH, //
    },
    os::{
        self,
        net::Net, //
    },
    proto::{
        header::Message,
        private_data::ConnectPrivate,
        probing::Probing,
        rails::{
            greeting::Identity,
            line::Rail, //
        },
        Millis, //
    },
    xprtrdma::{
        dial::{
            Dial,
            Progress, //
        },
        greeting::{
            Greeter,
            Greeting, //
        },
        route::Route,
        settings, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// The connect time-outs that each step gets. Nobody waits for a check, so it can be patient.
const PATIENCE: u64 = 8;

/// Hears of a check's result, from its owner.
pub(super) trait CheckHandler: Send + Sync + 'static {
    /// An error ends the check as a failure.
    fn on_answer(
        self: ArcBorrow<'_, Self>,
        rail: Rail,
        local: Option<LocalEnd>,
        identity: Identity,
    ) -> Result<(), Reason>;

    /// Comes last for every check.
    fn on_ended(self: ArcBorrow<'_, Self>, check: &Check, report: &Report);
}

pub(super) struct Check {
    handler: Arc<dyn CheckHandler>,
    net: Net,
    server: SocketAddr,
    rail: Rail,
    pub(super) began: Millis,
}

pub(super) enum Phase {
    New,
    Connecting(Dial),
    Greeting(Greeter),
}

impl Check {
    pub(super) fn start(
        registry: Arc<Registry>,
        handler: Arc<dyn CheckHandler>,
        net: Net,
        server: SocketAddr,
        rail: Rail,
    ) -> Result<Arc<Endpoint<Self>>> {
        let check = Self {
            handler,
            net,
            server,
            rail,
            began: os::now(),
        };
        let endpoint = Endpoint::new(registry, check, Phase::New)?;
        endpoint.as_arc_borrow().wake();
        Ok(endpoint)
    }
}

fn open(
    endpoint: ArcBorrow<'_, Endpoint<Check>>,
    id: &Arc<CmId>,
) -> Result<ConnectPrivate, Reason> {
    let device = id.device().map_err(Reason::from_cm_error)?;
    if device.limits.region_pages == 0 {
        return Err(Reason::DeviceLacks(Capability::Frwr));
    }
    // Room for the longest owner and scope.
    let ours = ConnectPrivate::new(ConnectPrivate::DEFAULT.send, 4096, false);
    let wanted = QpCapacity {
        send_depth: 8,
        receive_depth: RECEIVE_BATCH,
        send_size: ours.send,
        receive_size: ours.receive,
        sges: 1,
        rw_regions: 0,
    };
    let capacity = wanted
        .within(&device.limits)
        .ok_or(Reason::DeviceLacks(Capability::QueueDepth))?;
    endpoint.open(id.clone(), &capacity, Probing::Untried, Greeting::Unsent)?;
    Ok(ours)
}

impl EndpointOps for Check {
    type Phase = Phase;
    type State = Greeting;
    type Spare = ();
    type Tag = ();
    type Errands = ();

    fn step(
        endpoint: ArcBorrow<'_, Endpoint<Self>>,
        phase: &mut Phase,
        now: Millis,
    ) -> Result<Option<Millis>, Reason> {
        let check = &endpoint.connection;
        let timeout = PATIENCE * settings::CONNECT_TIMEOUT.millis();
        loop {
            *phase = match phase {
                Phase::New => {
                    let route = Route::over(check.rail, check.server);
                    Phase::Connecting(Dial::start(endpoint, &check.net, &route, timeout)?)
                }
                Phase::Connecting(dial) => {
                    let open = |id: &Arc<CmId>| Ok((open(endpoint, id)?, timeout));
                    match dial.advance(&endpoint, now, timeout, open)? {
                        Progress::Waiting(time) => return Ok(Some(time)),
                        Progress::Established { .. } => Phase::Greeting(Greeter::new(now, timeout)),
                    }
                }
                Phase::Greeting(greeter) => {
                    let answer =
                        endpoint.locked_then_post(|open| greeter.step(open, |state| state, now));
                    let Some(Ok(identity)) = answer else {
                        return Ok(answer.and_then(Result::err));
                    };
                    let handler = check.handler.as_arc_borrow();
                    handler.on_answer(check.rail, endpoint.local(), identity)?;
                    return Err(Reason::Closed);
                }
            };
        }
    }

    fn on_receive(open: &mut OpenEndpoint<'_, Self>, received: Received) -> Result<(), Reason> {
        let message = Message::parse(received.buffer.as_ref());
        if message.is_ok_and(|message| open.state.take_answer(&message)) {
            open.endpoint.wake();
        }
        Ok(())
    }

    fn on_send_done(_: &mut OpenEndpoint<'_, Self>, _: SendDone<()>) {}

    fn post(open: &mut OpenEndpoint<'_, Self>) -> Result<Posted, Reason> {
        Ok(open.post_receives(1)?.max(open.post_sends()?))
    }

    fn run_errands(_: ArcBorrow<'_, Endpoint<Self>>, (): ()) {}

    fn in_flight(_: &Greeting) -> usize {
        1
    }

    fn take_spare(_: &mut Greeting) {}

    fn on_probe_verdict(&self, _: ProbeVerdict) {}

    fn on_closed(endpoint: ArcBorrow<'_, Endpoint<Self>>, phase: Phase, reason: Reason) {
        let check = &endpoint.connection;
        check.handler.as_arc_borrow().on_ended(
            check,
            &Report {
                rail: check.rail,
                local: endpoint.local(),
                began: check.began,
                stage: match phase {
                    Phase::Greeting(_) => Stage::Greeting,
                    _ => Stage::Connecting,
                },
                reason,
            },
        );
    }

    fn trace_receives_posted(&self, _: usize) {}

    fn trace_sends_completed(&self, _: usize) {}
}
