// SPDX-License-Identifier: GPL-2.0

//! What a listener shares with its connections: its terms, and its record of who came and went.

use super::service::{
    Service,
    Services, //
};
use crate::{
    endpoint::{
        report::{
            write_last_error,
            write_tallies,
            LastError,
            OnDevice, //
        },
        Reason, //
    },
    ib::{
        Failure,
        Port, //
    },
    os::{
        self,
        log,
        net::Net,
        procfs::Output,
        trace,
        Tally, //
    },
    proto::retry::Allowance, //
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
pub(super) struct Mishap(pub(super) Option<SocketAddr>, pub(super) Reason);

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(Some(peer), reason) => write!(f, "client {peer}: {reason}"),
            Self(None, reason) => reason.fmt(f),
        }
    }
}

pub(super) struct Door {
    /// The size of the largest call that the service takes.
    pub(super) max_call: usize,
    pub(super) netns: u32,
    pub(super) service: Arc<Service>,
    pub(super) services: Arc<Services>,
    opened_at: u64,
    pub(super) accepted: Tally,
    refused: Tally,
    pub(super) last_error: LastError<Mishap>,
}

impl Door {
    /// The listener must call [`Services::leave`] when it stops.
    pub(super) fn new(max_call: usize, net: &Net, services: &Arc<Services>) -> Result<Arc<Self>> {
        let (room, last_error) = (UniqueArc::new_uninit(GFP_KERNEL)?, LastError::new()?);
        let door = Self {
            max_call,
            netns: net.inode(),
            service: services.join(net)?,
            services: services.clone(),
            opened_at: os::now(),
            accepted: Tally::default(),
            refused: Tally::default(),
            last_error,
        };
        Ok(room.write(door).into())
    }

    /// Records the end of a connection, or of a request for one.
    pub(super) fn client_gone(
        &self,
        id: u64,
        peer: SocketAddr,
        place: Option<(Port, SocketAddr)>,
        was_accepted: bool,
        reason: Reason,
    ) {
        trace_end(id, peer, reason);
        // A client that leaves in good order shows up as either of the last two.
        if matches!(
            reason,
            Reason::Closed | Reason::Disconnected | Reason::Completion(Failure::Flushed)
        ) {
            return;
        }
        self.refused.add((!was_accepted).into());
        self.last_error.set(Mishap(Some(peer), reason));

        /// For all clients together. A race can at worst let one more line through.
        static LOG: Atomic<u64> = Atomic::new(0);
        let mut allowance = Allowance(LOG.load(Relaxed));
        if allowance.take(os::now(), LOG_BURST) {
            LOG.store(allowance.0, Relaxed);
            let verb = if was_accepted { "lost" } else { "refused" };
            log!(pr_warn, "{verb} client {peer}{}: {reason}", OnDevice(place));
        }
    }

    /// Ends the listener's line of the status file.
    pub(super) fn write(&self, output: &Output<'_>) {
        write_tallies(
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
        Reason::Queue(_) => trace::svcrdma_qp_error(id, peer, &reason),
        Reason::Unsuitable(_) => trace::svcrdma_fabric_err(id, peer, &reason),
        Reason::Verb(Reason::MAKING_PD, _) => trace::svcrdma_pd_err(id, peer, &reason),
        Reason::Verb(Reason::MAKING_QP, _) => trace::svcrdma_qp_err(id, peer, &reason),
        Reason::Verb(Reason::ACCEPTING, _) => trace::svcrdma_accept_err(id, peer, &reason),
        Reason::Verb(Reason::POSTING_SEND, _) => trace::svcrdma_sq_post_err(id, peer, &reason),
        Reason::Verb(Reason::POSTING_RECEIVE, _) => trace::svcrdma_rq_post_err(id, peer, &reason),
        _ if reason == Reason::NO_READS => trace::svcrdma_initdepth_err(id, peer, &reason),
        _ => {}
    }
    trace::svcrdma_disconnect(id, peer, &reason);
}
