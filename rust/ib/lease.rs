// SPDX-License-Identifier: GPL-2.0

//! Work for a queue pair that is done without access to it, and so outside its owner's lock.
//!
//! Behind an IOMMU, mapping and unmapping a large transfer is most of what its connection does.
//!
//! # Examples
//!
//! ```ignore
//! let lease = qp.send().lease();
//! unlock();
//! let writes = MappedWrites::new(lease, chain);
//! lock();
//! qp.send().submit_after(writes, send)?;
//! ```

use super::{
    chain::Work,
    ledger::Entry,
    work_request::Target,
    Op,
    ProtectionDomain,
    WrChain, //
};
use crate::os::{
    fifo::Fifo,
    use_count::UseGuard, //
};
use kernel::sync::Arc;

/// While one exists, dropping its queue pair waits. So its holder must not wait for that.
///
/// # Invariants
///
/// `target` is that of a queue pair whose leases `_guard` is counted among.
pub(crate) struct Lease {
    /// First, since `target` is what keeps its count in place.
    _guard: UseGuard,
    pub(super) target: Target,
}

impl Lease {
    /// # Safety
    ///
    /// The target's queue pair is not being dropped.
    pub(super) unsafe fn new(target: &Target) -> Self {
        // INVARIANT: Each protection domain has one queue pair, and has the count of its leases.
        Self {
            // SAFETY: The queue pair holds the domain, and waits for the count when it is dropped.
            _guard: unsafe { target.pd.leases.acquire() },
            target: target.clone(),
        }
    }

    pub(crate) fn pd(&self) -> &Arc<ProtectionDomain> {
        &self.target.pd
    }
}

/// RDMA Writes that the device is not working on: it has yet to get them, or is done with them.
/// Dropping this unmaps them, and lets go of their pages.
///
/// # Invariants
///
/// No entry is posted. Those that are prepared were prepared with the target of `lease`.
pub(crate) struct MappedWrites<T> {
    pub(super) entries: Fifo<Entry<Work<T>>>,
    pub(super) lease: Lease,
}

impl<T> MappedWrites<T> {
    /// Maps as many of a chain's Writes as can be mapped now. The send queue sees to the rest.
    pub(crate) fn new(lease: Lease, WrChain(mut entries): WrChain<T>) -> Self {
        let mut can_map = true;
        for Entry { work, .. } in entries.iter_mut() {
            let (Some(op @ Op::Write(..)), None) = (&work.op, &work.tag) else {
                continue;
            };
            work.is_leased = true;
            // SAFETY: A chain's entries are not prepared. This one is on the heap, and is finished
            // with the same target, by our `drop` or by its send queue. The lease keeps that valid.
            can_map = can_map && unsafe { work.requests.map(op, &lease.target) }.is_ok();
        }
        // INVARIANT: They were prepared just now, and no send queue has seen them.
        Self { entries, lease }
    }
}

impl<T> Drop for MappedWrites<T> {
    fn drop(&mut self) {
        for Entry { work, .. } in self.entries.iter_mut() {
            if let Some(op) = &work.op {
                // SAFETY: By the type invariants.
                unsafe { work.requests.finish(op, &self.lease.target) };
            }
        }
    }
}
