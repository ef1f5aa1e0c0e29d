// SPDX-License-Identifier: GPL-2.0

//! Lets the owner of some memory wait until nobody uses it. It wraps `wait_var_event`.
//!
//! # Examples
//!
//! ```ignore
//! // SAFETY: `count` stays in place until `wait` has returned.
//! let guard = unsafe { count.acquire() };
//! hand_to_another_thread(guard);
//! count.wait(); // Returns when the guard has been dropped.
//! ```

use super::bindings;
use core::ptr::NonNull;
use kernel::{
    sync::atomic::{
        atomic_load,
        Acquire, //
    },
    types::Opaque, //
};

/// The number of [`UseGuard`]s that exist.
pub(crate) struct UseCount(Opaque<bindings::atomic_t>);

// SAFETY: The count is only ever changed atomically, and is not tied to a thread.
unsafe impl Send for UseCount {}

impl UseCount {
    pub(crate) fn new() -> Self {
        Self(Opaque::zeroed())
    }

    /// Counts one more user.
    ///
    /// # Safety
    ///
    /// `self` is neither moved nor freed until [`UseCount::wait`] has returned after this call.
    pub(crate) unsafe fn acquire(&self) -> UseGuard {
        // SAFETY: The pointer is to our own `atomic_t`.
        unsafe { bindings::rpcrdma_atomic_add(1, self.0.get()) };
        // INVARIANT: The guard has just been counted, and the caller keeps the count in place.
        UseGuard(NonNull::from(&self.0).cast())
    }

    pub(crate) fn is_in_use(&self) -> bool {
        // SAFETY: The pointer is into our own `atomic_t`, which is only ever changed atomically.
        unsafe { atomic_load(&raw mut (*self.0.get()).counter, Acquire) != 0 }
    }

    /// Sleeps until there is no user.
    pub(crate) fn wait(&self) {
        // SAFETY: The pointer is to our own `atomic_t`.
        unsafe { bindings::rpcrdma_wait_for_zero(self.0.get()) };
    }
}

/// One user of the memory that a [`UseCount`] protects.
///
/// # Invariants
///
/// The pointer is to a count that includes this guard, and that is valid until it reaches zero.
pub(crate) struct UseGuard(NonNull<bindings::atomic_t>);

impl Drop for UseGuard {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the count is valid up to the decrement. The wake-up that
        // follows uses only its address.
        unsafe { bindings::rpcrdma_dec_and_wake(self.0.as_ptr()) };
    }
}
