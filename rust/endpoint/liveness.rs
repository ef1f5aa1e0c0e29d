// SPDX-License-Identifier: GPL-2.0

//! Telling a dead peer from a slow one.
//!
//! Silence proves nothing, so it only leads to a probe. The peer's adapter acknowledges that with
//! no help from its software. If it does not, the probe fails, which ends the endpoint.

use crate::{
    ib::SendQueue,
    proto::Millis, //
};

/// How long a counter has stood still.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stall {
    value: Option<u64>,
    since: Millis,
}

impl Stall {
    /// A counter that is `None` is not expected to move.
    pub(crate) fn observe(&mut self, value: Option<u64>, now: Millis) -> Millis {
        if value.is_none() || value != self.value {
            *self = Self { value, since: now };
        }
        now.saturating_sub(self.since)
    }
}

/// Times are as exact as the calls are frequent.
pub(crate) struct Liveness {
    receives: Stall,
    completions: Stall,
    transfers: Stall,
}

impl Liveness {
    pub(crate) fn new() -> Self {
        let unseen = Stall::default();
        Self {
            receives: unseen,
            completions: unseen,
            transfers: unseen,
        }
    }

    /// Probes once for each `interval` in which `receives`, a count of messages, has not moved.
    ///
    /// That is `None` while no message is expected. An interval of zero turns probing off.
    pub(crate) fn probe<T>(
        &mut self,
        queue: &mut SendQueue<T>,
        receives: Option<u64>,
        interval: Millis,
        now: Millis,
    ) {
        // Timers may fire a tick early. Work that is waiting for its completion is a probe already.
        let silence = self.receives.observe(receives, now) + interval / 8;
        if interval > 0 && silence >= interval && queue.progress().is_none() {
            queue.probe(silence);
            self.receives.since = now;
        }
    }

    /// How long the send queue has waited for a completion without getting one.
    pub(crate) fn stalled_for<T>(&mut self, queue: &SendQueue<T>, now: Millis) -> Millis {
        self.completions.observe(queue.progress(), now)
    }

    /// How long one Read or Write has lacked memory or a mapping.
    pub(crate) fn out_of_memory_for<T>(&mut self, queue: &SendQueue<T>, now: Millis) -> Millis {
        self.transfers.observe(queue.progress_without_memory(), now)
    }
}
