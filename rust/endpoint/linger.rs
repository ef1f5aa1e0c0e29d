// SPDX-License-Identifier: GPL-2.0

//! Keeping the id of a connection that we have closed, until the peer confirms that.
//!
//! The core sends only so many disconnect requests at a time, and destroying an id cancels its
//! request. When nfsd stops, most of many clients would never hear of it, and each would then need
//! seconds to find out. Nothing but the id is left by now, and the owner does not sleep for it.

use super::{
    Endpoint,
    EndpointOps, //
};
use crate::{
    ib::CmId,
    os,
    proto::Millis, //
};
use kernel::sync::Arc;

/// The connection manager repeats a request that was lost after 4.6 s.
const TIMEOUT: Millis = 6000;
pub(super) const TICK: Millis = 50;

pub(super) struct Lingering {
    _id: Arc<CmId>,
    deadline: Millis,
}

impl<C: EndpointOps> Endpoint<C> {
    pub(super) fn start_lingering(&self, id: Arc<CmId>) -> Lingering {
        self.registry.count_lingering(1);
        Lingering {
            _id: id,
            deadline: os::now() + TIMEOUT,
        }
    }

    /// Lets the id go when it is time. Otherwise returns the time until the next look.
    pub(super) fn linger(&self, lingering: &mut Option<Lingering>) -> Option<Millis> {
        let deadline = lingering.as_ref()?.deadline;
        if os::now() < deadline && !self.is_disconnected() && !self.registry.is_unloading() {
            return Some(TICK);
        }
        *lingering = None;
        self.registry.count_lingering(-1);
        None
    }
}
