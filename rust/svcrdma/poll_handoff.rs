// SPDX-License-Identifier: GPL-2.0

//! Letting the interrupt of an idle connection wake an nfsd thread, which polls for its own call.
//!
//! That saves the worker's wake-up. But no thread may be free, so it is done only while nothing
//! else waits for a completion. When that changes, the worker takes over a poll that is still due.

use crate::{
    os::{
        self,
        Stat, //
    },
    proto::Micros,
    sunrpc::SvcXprt, //
};
use kernel::sync::{
    atomic::{
        Acquire,
        AtomicFlag,
        Relaxed,
        Release, //
    },
    barrier::{
        smp_mb,
        Full, //
    }, //
};

/// An interrupt can race with the holder of the endpoint's lock:
///
/// ```text
/// on_interrupt             update
/// is_poll_due = true       is_idle = ..., and perhaps XPT_DATA is cleared
/// smp_mb()                 smp_mb()
/// read is_idle             read is_poll_due
/// ```
///
/// Without the barriers both reads could see the old values. The interrupt would then ask for a
/// thread, `update` would take that request back or end the idle time, and the completion would
/// wait for a poll that nobody has asked for. With them, at least one side sees the other's write.
pub(super) struct PollHandoff {
    is_idle: AtomicFlag,
    is_poll_due: AtomicFlag,
    /// The time of the latest interrupt.
    interrupted_at: Stat,
}

impl PollHandoff {
    pub(super) fn new() -> Self {
        Self {
            is_idle: AtomicFlag::new(false),
            is_poll_due: AtomicFlag::new(false),
            interrupted_at: Stat::default(),
        }
    }

    /// Takes on the poll that is due, if one is.
    #[must_use = "nobody else will poll"]
    pub(super) fn claim(&self) -> bool {
        self.is_poll_due.load(Relaxed) && self.is_poll_due.xchg(false, Acquire)
    }

    /// When the poll that was just claimed became due.
    pub(super) fn interrupted_at(&self) -> Micros {
        self.interrupted_at.get()
    }

    /// While a poll waits for a thread, since when. What it will find is most likely a call.
    pub(super) fn due_since(&self) -> Option<Micros> {
        (self.is_poll_due.load(Acquire) && self.is_idle.load(Relaxed))
            .then(|| self.interrupted_at())
    }

    /// Asks for a thread if the connection is idle. Otherwise says whether the worker must poll.
    fn needs_worker(&self, xprt: Option<&SvcXprt>) -> bool {
        match xprt.filter(|_| self.is_idle.load(Acquire)) {
            Some(xprt) => {
                xprt.set_ready(true);
                false
            }
            None => self.claim(),
        }
    }

    /// Returns whether the worker must poll. This may run in interrupt context.
    #[must_use = "nobody else will poll"]
    pub(super) fn on_interrupt(&self, xprt: Option<&SvcXprt>) -> bool {
        self.interrupted_at.set(os::micros() as usize);
        self.is_poll_due.store(true, Release);
        smp_mb(Full);
        self.needs_worker(xprt)
    }

    /// Says whether calls wait for a thread, and whether the connection is idle. Returns whether
    /// the worker must poll, and whether [`SvcXprt::enqueue`] must follow.
    ///
    /// The caller holds the endpoint's lock.
    #[must_use = "nobody else will poll"]
    pub(super) fn update(&self, xprt: &SvcXprt, has_calls: bool, is_idle: bool) -> (bool, bool) {
        self.is_idle.store(is_idle, Release);
        let needs_thread = xprt.mark_ready(has_calls);
        smp_mb(Full);
        let needs_worker = self.is_poll_due.load(Relaxed) && self.needs_worker(Some(xprt));
        (needs_worker, needs_thread)
    }
}
