// SPDX-License-Identifier: GPL-2.0

//! Keeping the id of a connection that we have closed, until the peer confirms that.
//!
//! The core sends only so many disconnect requests at a time, and destroying an id cancels its
//! request. When nfsd stops, most of a crowd would never hear of it, and each would then need
//! seconds to find out. Nothing but the id is left by now, and the owner does not sleep for it.

use super::{
    Endpoint,
    Side, //
};
use crate::{
    ib::CmId,
    os, //
};
use kernel::sync::Arc;

/// In milliseconds. The connection manager repeats a request that was lost after 4.6 s.
const LONGEST: u64 = 6000;
pub(super) const TICK: u64 = 50;

pub(super) struct Lingering {
    _id: Arc<CmId>,
    deadline: u64,
}

impl<S: Side> Endpoint<S> {
    pub(super) fn start_lingering(&self, id: Arc<CmId>) -> Lingering {
        self.hub.count_lingering(1);
        Lingering {
            _id: id,
            deadline: os::now() + LONGEST,
        }
    }

    /// Lets the id go when it is time. Otherwise returns the milliseconds until the next look.
    pub(super) fn linger(&self, lingering: &mut Option<Lingering>) -> Option<u64> {
        let deadline = lingering.as_ref()?.deadline;
        if os::now() < deadline && !self.is_disconnected() && !self.hub.is_unloading() {
            return Some(TICK);
        }
        *lingering = None;
        self.hub.count_lingering(-1);
        None
    }
}
