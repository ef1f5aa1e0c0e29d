// SPDX-License-Identifier: GPL-2.0

//! What a listener shares with its connections: its service, and its record of who came and went.

use super::{
    departures::Departure,
    probed_clients::ProbedClients,
    service::{
        Service,
        Services, //
    }, //
};
use crate::{
    endpoint::{
        status::{
            write_last_error,
            write_stats,
            LastError,
            OnDevice, //
        },
        Action,
        Cause,
        LocalEnd,
        Reason, //
    },
    os::{
        self,
        log,
        net::Net,
        procfs::Output,
        trace,
        Stat, //
    },
    proto::{
        log_limit::LogLimit,
        Millis, //
    }, //
};
use core::{
    fmt,
    net::SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        UniqueArc, //
    }, //
};

/// How many lost or refused clients are logged in a burst.
const LOG_BURST: u64 = 5;

/// Something that went wrong with a client, or without one with the listener itself.
#[derive(Clone, Copy)]
pub(super) struct ListenerError(pub(super) Option<SocketAddr>, pub(super) Reason);

impl fmt::Display for ListenerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(Some(peer), reason) => write!(f, "client {peer}: {reason}"),
            Self(None, reason) => reason.fmt(f),
        }
    }
}

pub(super) struct ListenerShared {
    /// The size of the largest call that the service takes.
    pub(super) max_call: usize,
    pub(super) netns: u32,
    pub(super) service: Arc<Service>,
    pub(super) services: Arc<Services>,
    opened_at: Millis,
    pub(super) accepted: Stat,
    refused: Stat,
    pub(super) last_error: LastError<ListenerError>,
    pub(super) probed_clients: ProbedClients,
}

impl ListenerShared {
    /// The listener must call [`Services::leave`] when it stops.
    pub(super) fn new(max_call: usize, net: &Net, services: &Arc<Services>) -> Result<Arc<Self>> {
        let room = UniqueArc::new_uninit(GFP_KERNEL)?;
        let last_error = LastError::new()?;
        let probed_clients = ProbedClients::new()?;
        let shared = Self {
            max_call,
            netns: net.inode(),
            service: services.join(net)?,
            services: services.clone(),
            opened_at: os::now(),
            accepted: Stat::default(),
            refused: Stat::default(),
            last_error,
            probed_clients,
        };
        Ok(room.write(shared).into())
    }

    /// Records the end of a connection, or of a request for one.
    pub(super) fn client_gone(
        &self,
        departure: Departure,
        local: Option<LocalEnd>,
        was_accepted: bool,
    ) {
        let Departure {
            id, peer, reason, ..
        } = departure;
        trace_end(id, peer, reason);
        self.service.departures.note(departure);
        if !departure.is_failure() {
            return;
        }
        self.refused.add((!was_accepted).into());
        self.last_error.set(ListenerError(Some(peer), reason));

        /// For all clients together. A race can at worst let one more line through.
        static LOG: Atomic<u64> = Atomic::new(0);
        let mut limit = LogLimit(LOG.load(Relaxed));
        if limit.allow(os::now(), LOG_BURST) {
            LOG.store(limit.0, Relaxed);
            let verb = if was_accepted { "lost" } else { "refused" };
            log!(pr_warn, "{verb} client {peer}{}: {reason}", OnDevice(local));
        }
    }

    /// Ends the listener's line of the status file.
    pub(super) fn write(&self, output: &Output<'_>) {
        write_stats(
            output,
            &[("accepted", &self.accepted), ("refused", &self.refused)],
        );
        write!(
            output,
            " age={}",
            os::now().saturating_sub(self.opened_at) / 1000
        );
        write_last_error(output, self.last_error.get());
    }
}

fn trace_end(id: u64, peer: SocketAddr, reason: Reason) {
    match reason {
        Reason::DeviceRemoved => trace::svcrdma_device_removal(id, peer, &reason),
        Reason::QpEvent(_) => trace::svcrdma_qp_error(id, peer, &reason),
        Reason::DeviceLacks(_) => trace::svcrdma_fabric_err(id, peer, &reason),
        Reason::Failed(Action::AllocatePd, _) => trace::svcrdma_pd_err(id, peer, &reason),
        Reason::Failed(Action::CreateQp, _) => trace::svcrdma_qp_err(id, peer, &reason),
        Reason::Failed(Action::Accept, _) => trace::svcrdma_accept_err(id, peer, &reason),
        Reason::Failed(Action::PostSend, _) => trace::svcrdma_sq_post_err(id, peer, &reason),
        Reason::Failed(Action::PostReceive, _) => trace::svcrdma_rq_post_err(id, peer, &reason),
        Reason::GaveUp(Cause::NoReadDepth) => trace::svcrdma_initdepth_err(id, peer, &reason),
        _ => {}
    }
    trace::svcrdma_disconnect(id, peer, &reason);
}
