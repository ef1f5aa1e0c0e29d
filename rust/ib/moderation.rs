// SPDX-License-Identifier: GPL-2.0

//! Wraps `rdma_dim`, which adapts a completion queue's interrupt rate to its load.
//!
//! The core does this only for the queues that it polls itself. `rdma_dim` tries a delay whenever
//! the rate changes, even if no second completion can come to share the interrupt. So it hears only
//! of a queue that is busy, and a quiet one has no delay.
//!
//! # Examples
//!
//! ```ignore
//! // SAFETY: The queue outlives `moderation`.
//! let mut moderation = unsafe { Moderation::new(cq) }?;
//! moderation.sample(completions, in_flight); // Each time the queue has been emptied and armed.
//! ```

use crate::os::bindings;
use kernel::{
    container_of,
    prelude::*,
    types::Opaque, //
};

/// For each of `rdma_dim`'s steps, the completions and the microseconds that an interrupt may wait
/// for. They are those that it was tuned with (`rdma_dim_prof`).
const PROFILES: [(u16, u16); bindings::RDMA_DIM_PARAMS_NUM_PROFILES as usize] = [
    (1, 1),
    (4, 1),
    (4, 2),
    (8, 2),
    (8, 4),
    (8, 16),
    (16, 16),
    (16, 32),
    (32, 32),
];

/// A queue is busy with so many completions and calls in flight together, and quiet again after so
/// many interrupts with fewer.
const BUSY: usize = 8;
const QUIET_AFTER: usize = 4;

/// # Invariants
///
/// The `dim` and its work item are initialized, and its private pointer is to a completion queue
/// that outlives this value.
pub(super) struct Moderation {
    dim: Pin<KBox<Opaque<bindings::dim>>>,
    /// The interrupts since the queue was last busy.
    lull: usize,
}

impl Moderation {
    /// # Safety
    ///
    /// `cq` is valid until the result has been dropped.
    pub(super) unsafe fn new(cq: *mut bindings::ib_cq) -> Result<Self> {
        let dim = KBox::pin(Opaque::<bindings::dim>::zeroed(), GFP_KERNEL)?;
        let raw = dim.get();
        // SAFETY: The `dim` is ours, is pinned, and is all zeroes, which is valid.
        unsafe {
            (*raw).state = bindings::DIM_START_MEASURE as u8;
            (*raw).tune_state = bindings::DIM_GOING_RIGHT as u8;
            (*raw).profile_ix = bindings::RDMA_DIM_START_PROFILE as u8;
            (*raw).priv_ = cq.cast();
            bindings::rpcrdma_init_work(&raw mut (*raw).work, Some(Self::apply));
        }
        // INVARIANT: It was initialized just now, and the caller vouches for the queue.
        Ok(Self { dim, lull: 0 })
    }

    /// Notes how many completions an interrupt brought. That may schedule a change.
    pub(super) fn sample(&mut self, completions: usize, in_flight: usize) {
        if completions + in_flight >= BUSY {
            self.lull = 0;
            // SAFETY: By the type invariant the `dim` is initialized, and `&mut self` serializes
            // calls.
            unsafe { bindings::rdma_dim(self.dim.get(), completions as u64) };
        } else if self.lull < QUIET_AFTER {
            self.lull += 1;
        } else {
            self.end_delay();
        }
    }

    /// Goes back to the first profile, unless another change is under way.
    fn end_delay(&mut self) {
        let (dim, applying) = (self.dim.get(), bindings::DIM_APPLY_NEW_PROFILE as u8);
        // SAFETY: By the type invariant the `dim` is initialized. In any other state than this one,
        // its work item has no further use for the fields.
        unsafe {
            if (*dim).profile_ix != 0 && (&raw const (*dim).state).read_volatile() != applying {
                (*dim).profile_ix = 0;
                (*dim).tune_state = bindings::DIM_GOING_RIGHT as u8;
                (*dim).state = applying;
                bindings::rpcrdma_schedule_work(&raw mut (*dim).work);
            }
        }
    }

    /// # Safety
    ///
    /// Only the workqueue calls this, for the work item of a [`Moderation`].
    unsafe extern "C" fn apply(work: *mut bindings::work_struct) {
        // SAFETY: The item is part of a `dim`, whose `drop` waits for this call, and so its queue
        // is valid too. `rdma_dim` leaves the profile alone until the state has been changed.
        unsafe {
            let dim = container_of!(work, bindings::dim, work);
            if let Some(&(count, period)) = PROFILES.get(usize::from((*dim).profile_ix)) {
                bindings::rdma_set_cq_moderation((*dim).priv_.cast(), count, period);
            }
            (&raw mut (*dim).state).write_volatile(bindings::DIM_START_MEASURE as u8);
        }
    }
}

impl Drop for Moderation {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the work item is initialized.
        unsafe { bindings::cancel_work_sync(&raw mut (*self.dim.get()).work) };
    }
}

#[kunit_tests(rpcrdma_moderation)]
mod tests {
    use super::*;
    use crate::os;
    use kernel::{
        sync::atomic::{
            Atomic,
            Relaxed, //
        },
        time::{
            delay::fsleep,
            Delta, //
        }, //
    };

    static APPLIED: Atomic<u32> = Atomic::new(0);

    extern "C" fn modify_cq(_: *mut bindings::ib_cq, count: u16, period: u16) -> c_int {
        APPLIED.store(u32::from(count) * 100 + u32::from(period), Relaxed);
        0
    }

    #[test]
    fn rising_load_brings_a_delay_and_a_lull_ends_it() -> Result {
        let device = KBox::pin_init(
            pin_init::init_zeroed::<Opaque<bindings::ib_device>>(),
            GFP_KERNEL,
        )?;
        let cq = Opaque::<bindings::ib_cq>::zeroed();
        // SAFETY: Both are ours, and outlive `moderation`. `rdma_set_cq_moderation` needs no more.
        let mut moderation = unsafe {
            (*device.get()).ops.modify_cq = Some(modify_cq);
            (*cq.get()).device = device.get();
            Moderation::new(cq.get())?
        };
        // The first sample starts the clock. Then `rdma_dim` compares windows of 64.
        for sample in 0..=128 {
            moderation.sample(if sample <= 64 { 1 } else { 10_000 }, BUSY);
            fsleep(Delta::from_micros(100));
        }
        let deadline = os::now() + 60_000;
        while APPLIED.load(Relaxed) == 0 && os::now() < deadline {
            os::sleep(1);
        }
        assert_eq!(APPLIED.load(Relaxed), 401);
        while APPLIED.load(Relaxed) == 401 && os::now() < deadline {
            moderation.sample(1, 1);
            os::sleep(1);
        }
        assert_eq!(APPLIED.load(Relaxed), 101);
        Ok(())
    }
}
