// SPDX-License-Identifier: GPL-2.0

//! The data of one of the client's connections.

use super::{
    calls::{
        Call,
        Calls, //
    },
    greeting::Greeting,
    resends::Resends,
    route::Route,
    shared::ClientShared, //
};
use crate::{
    endpoint::{
        OpenEndpoint,
        Stall, //
    },
    frwr::{
        Fence,
        RegionPool, //
    },
    ib::{
        Device,
        Lease, //
    },
    os::{
        self,
        fifo::Fifo,
        log,
        spare_pages::SparePages, //
    },
    proto::{
        call_plan::CallLimits,
        error::ProtoError,
        layout::SegmentLimit,
        private_data::{
            ConnectPrivate,
            Offers, //
        },
        rails::placement::Motive,
        timing::{
            Holdup,
            Waiters, //
        },
        usage::PeakUsage,
        Millis, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::AtomicFlag,
        Arc, //
    }, //
};

/// How many callbacks the server may have in flight.
pub(super) const CALLBACK_CREDITS: u32 = 16;

/// Receives beyond one for each call: for callbacks, and for messages that nobody asked for.
pub(super) const SLACK: usize = CALLBACK_CREDITS as usize + 4;

/// The pages that NFS's largest payload touches when it is not aligned.
pub(super) const PAYLOAD_PAGES: usize = (1 << 20) / PAGE_SIZE + 1;

/// A connection whose endpoint is open and locked.
pub(super) type Open<'a> = OpenEndpoint<'a, Connection>;

/// What needs no lock.
pub(super) struct Connection {
    pub(super) client: Arc<ClientShared>,
    pub(super) route: Route,
    /// The address that the route leads to.
    pub(super) peer: SocketAddr,
    pub(super) created: Millis,
    /// Tells this connection from the client's others.
    pub(super) serial: u64,
    /// Whether sunrpc has been told that it is connected.
    pub(super) is_up: AtomicFlag,
    /// Whether there has been a reply, which is what proves that a connection works.
    pub(super) has_worked: AtomicFlag,
    pub(super) has_synchronous_call: AtomicFlag,
}

impl Connection {
    pub(super) fn new(client: Arc<ClientShared>, route: Route, serial: u64) -> Self {
        Self {
            client,
            route,
            peer: route.peer(),
            created: os::now(),
            serial,
            is_up: AtomicFlag::new(false),
            has_worked: AtomicFlag::new(false),
            has_synchronous_call: AtomicFlag::new(false),
        }
    }

    pub(super) fn log_failure(&self, xid: u32, why: ProtoError) {
        if os::may_log() {
            log!(pr_warn, "call {xid:#010x} to {} failed: {why}", self.peer);
        }
    }
}

/// The calls whose RPCs are to be completed once the endpoint's lock is released.
pub(super) struct Finished {
    pub(super) calls: Fifo<Call>,
    /// Tear-down waits for this, and so for their regions to be unmapped.
    pub(super) _lease: Lease,
}

/// For [`super::moves`].
#[derive(Default)]
pub(super) struct Leaving {
    /// Set while new calls are held back, so that the connection can move.
    pub(super) motive: Option<Motive>,
    pub(super) put_off_until: Millis,
    /// Of the calls that the move waits for, and of the messages from the server.
    pub(super) progress: Stall,
    pub(super) silence: Stall,
}

/// What the endpoint's lock guards.
pub(super) struct ClientState {
    pub(super) calls: Calls,
    pub(super) regions: RegionPool,
    pub(super) fence: Fence,
    /// Whether a fence also stops a transfer that has begun.
    pub(super) fences_transfers: bool,
    /// For [`super::staging`]. They never hold anything that this server has not seen.
    pub(super) spare_pages: SparePages,
    pub(super) resends: Resends,
    pub(super) greeting: Greeting,
    pub(super) leaving: Leaving,
    /// What the latest call that could tell said of it; see [`Open::note_procedure`].
    pub(super) is_getting_client_id: Option<bool>,
    pub(super) usage: PeakUsage,
    pub(super) limits: CallLimits,
    pub(super) offers: Offers,
    /// The credits that we ask for, and those that we may use.
    pub(super) requested: usize,
    pub(super) window: usize,
    /// While memory is short, the calls that there is enough for.
    pub(super) affordable: usize,
    /// [`SLACK`], or less if the device's receive queue is short.
    pub(super) slack: usize,
    /// Whether sunrpc waits to be told that it can send.
    pub(super) is_blocked: bool,
    /// Whether the owner has stopped looking at the connection, and must be woken for a new call.
    pub(super) is_unwatched: bool,
    /// For [`super::stopwatch`].
    pub(super) holdup: Holdup,
    pub(super) without_slot: Waiters,
    pub(super) unposted: Waiters,
}

impl ClientState {
    pub(super) fn new(
        id: u64,
        requested: usize,
        slack: usize,
        segment: SegmentLimit,
        device: &Device,
    ) -> Result<Self> {
        Ok(Self {
            calls: Calls::new(requested)?,
            regions: RegionPool::new(id, segment.pages),
            fence: match device.local_inv.is_refused() {
                true => Fence::Deregister,
                false => Fence::LocalInv,
            },
            fences_transfers: device.quirks.fences_transfers,
            spare_pages: SparePages::new(device.node),
            resends: Resends::default(),
            greeting: Greeting::Unsent,
            leaving: Leaving::default(),
            is_getting_client_id: None,
            usage: PeakUsage::default(),
            limits: CallLimits {
                agreed: ConnectPrivate::DEFAULT,
                segment,
                room_for_pad: true,
            },
            offers: Offers {
                ours: ConnectPrivate::DEFAULT,
                theirs: None,
            },
            requested,
            // There is one credit until the first reply (RFC 8166, 3.3.3).
            window: 1,
            affordable: usize::MAX,
            slack,
            is_blocked: false,
            is_unwatched: false,
            holdup: Holdup::default(),
            without_slot: Waiters::default(),
            unposted: Waiters::default(),
        })
    }
}
