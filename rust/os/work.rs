// SPDX-License-Identifier: GPL-2.0

//! Wraps `alloc_workqueue` and `delayed_work`: a reclaim-safe queue, and a job with a timer that
//! can be brought forward, which `kernel::workqueue` does not offer.
//!
//! # Examples
//!
//! ```ignore
//! impl Worker for Ticker {
//!     fn work(&self) -> &Work<Self> {
//!         &self.work
//!     }
//!
//!     fn run(self: ArcBorrow<'_, Self>) -> Option<Millis> {
//!         (!self.is_done()).then_some(1000)
//!     }
//! }
//!
//! ticker.as_arc_borrow().schedule(); // It runs now, and then each second until it is done.
//! ```

use super::{
    bindings,
    memory::Scope, //
};
use crate::proto::Millis;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
    time::msecs_to_jiffies,
    types::Opaque,
    workqueue::{
        self,
        RawWorkItem, //
    }, //
};

/// An unbound workqueue that makes progress under memory pressure.
pub(crate) struct Queue(NonNull<bindings::workqueue_struct>);

// SAFETY: A workqueue can be destroyed on any thread.
unsafe impl Send for Queue {}
// SAFETY: Workqueues do their own locking.
unsafe impl Sync for Queue {}

impl Queue {
    pub(crate) fn new(name: &CStr) -> Result<Arc<Self>> {
        Self::with_flags(name, bindings::RPCRDMA_WQ_FLAGS)
    }

    /// Its threads come before ordinary programs, and are not those of ordinary queues.
    pub(crate) fn urgent(name: &CStr) -> Result<Arc<Self>> {
        Self::with_flags(
            name,
            bindings::RPCRDMA_WQ_FLAGS | bindings::RPCRDMA_WQ_HIGHPRI,
        )
    }

    fn with_flags(name: &CStr, flags: c_uint) -> Result<Arc<Self>> {
        // SAFETY: The name is a C string, and is copied.
        let raw = unsafe { bindings::rpcrdma_alloc_workqueue(name.as_char_ptr(), flags) };
        Ok(Arc::new(
            Self(NonNull::new(raw).ok_or(ENOMEM)?),
            GFP_KERNEL,
        )?)
    }

    /// Waits for the work that is queued or running now.
    pub(crate) fn flush(&self) {
        // SAFETY: The queue is valid until `self` is dropped.
        unsafe { bindings::__flush_workqueue(self.0.as_ptr()) };
    }

    /// Queues an item of `kernel::workqueue`, unless it is pending already.
    ///
    /// There is no delayed form. `destroy_workqueue` would not wait for such an item's timer.
    pub(crate) fn enqueue(&self, item: impl RawWorkItem<0> + Send + 'static) {
        // SAFETY: The queue is valid while it is borrowed, and the reference goes no further.
        let queue = unsafe { workqueue::Queue::from_raw(self.0.as_ptr().cast()) };
        queue.enqueue(item);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: Each `Work` holds a reference to its queue, so none is left to use this one.
        // Any other work that was queued is waited for.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// Something with a job that runs on a [`Queue`], never on two threads at once.
pub(crate) trait Worker: Send + Sync + Sized + 'static {
    fn work(&self) -> &Work<Self>;

    /// Does what is due, and returns the time until it should run again, if it should.
    fn run(self: ArcBorrow<'_, Self>) -> Option<Millis>;

    /// Has the job run as soon as possible. This works in any context.
    fn schedule(self: ArcBorrow<'_, Self>) {
        self.work().queue(self, None);
    }
}

/// The work item of a [`Worker`].
///
/// # Invariants
///
/// While the item is pending it holds one reference to `owner`, which keeps the item alive.
#[pin_data]
#[repr(C)]
pub(crate) struct Work<T> {
    #[pin]
    raw: Opaque<bindings::delayed_work>,
    owner: *const T,
    queue: Arc<Queue>,
}

// SAFETY: The workqueue core serializes access to `raw`, and `owner` is used as an `Arc<T>`.
unsafe impl<T: Worker> Send for Work<T> {}
// SAFETY: An item may be queued from several threads at once, and `owner` never changes.
unsafe impl<T: Worker> Sync for Work<T> {}

impl<T: Worker> Work<T> {
    /// Makes the item for the worker that is being initialized at `owner`.
    pub(crate) fn new(owner: NonNull<T>, queue: Arc<Queue>) -> impl PinInit<Self> {
        // INVARIANT: The item is not pending.
        pin_init!(Self { raw <- Opaque::ffi_init(|raw| {
                // SAFETY: `raw` is ours to initialize, and pinned.
                unsafe { bindings::rpcrdma_init_delayed_work(raw, Some(Self::call)) }
            }),
            owner: owner.as_ptr().cast_const(),
            queue,
        })
    }

    /// Queues the item at once, or after a delay unless it is pending already.
    fn queue(&self, owner: ArcBorrow<'_, T>, delay: Option<Millis>) {
        let inside = ptr::from_ref(self).addr().wrapping_sub(self.owner.addr());
        assert!(ptr::eq(self.owner, &*owner) && inside < size_of::<T>());
        // INVARIANT: If the item becomes pending, this is its reference.
        let reference = Arc::from(owner).into_raw();
        let queue = self.queue.0.as_ptr();
        let raw = self.raw.get();
        let was_idle = match delay {
            // SAFETY: The item is initialized, and part of the owner that `reference` keeps alive.
            None => unsafe { !bindings::rpcrdma_mod_delayed_work(queue, raw, 0) },
            Some(delay) => {
                let delay = msecs_to_jiffies(delay.try_into().unwrap_or(u32::MAX));
                // SAFETY: The item is initialized, and part of the owner that `reference` keeps
                // alive.
                unsafe { bindings::rpcrdma_queue_delayed_work(queue, raw, delay) }
            }
        };
        if !was_idle {
            // SAFETY: The pending item has a reference already, so this one is ours to drop.
            drop(unsafe { Arc::from_raw(reference) });
        }
    }

    /// # Safety
    ///
    /// Only the workqueue calls this, for an item that [`Work::queue`] queued.
    unsafe extern "C" fn call(raw: *mut bindings::work_struct) {
        // SAFETY: `raw` is at the start of a `Work<T>`, whose reference passes to us now that it
        // is no longer pending.
        let owner = unsafe { Arc::from_raw((*raw.cast::<Self>()).owner) };
        // Reclaim may be waiting for the next item on this very thread.
        let _scope = Scope::no_io();
        if let Some(delay) = owner.as_arc_borrow().run() {
            owner.work().queue(owner.as_arc_borrow(), Some(delay));
        }
    }
}

#[kunit_tests(rpcrdma_work)]
mod tests {
    use super::*;
    use crate::os::Stat;

    #[pin_data]
    struct Sleeper {
        #[pin]
        work: Work<Self>,
        runs: Stat,
    }

    impl Worker for Sleeper {
        fn work(&self) -> &Work<Self> {
            &self.work
        }

        fn run(self: ArcBorrow<'_, Self>) -> Option<Millis> {
            self.runs.add(1);
            (self.runs.get() == 1).then_some(3_600_000)
        }
    }

    #[test]
    fn scheduling_overtakes_the_timer_and_leaks_no_reference() -> Result {
        let queue = Queue::new(c"rpcrdma_test")?;
        let for_work = queue.clone();
        let sleeper = pin_init!(&this in Sleeper {
            work <- Work::new(this, for_work),
            runs: Stat::default(),
        });
        let sleeper = Arc::pin_init(sleeper, GFP_KERNEL)?;
        for runs in 1..=2 {
            sleeper.as_arc_borrow().schedule();
            queue.flush();
            assert_eq!(sleeper.runs.get(), runs);
        }
        assert!(Arc::into_unique_or_drop(sleeper).is_some());
        Ok(())
    }
}
