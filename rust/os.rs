// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks.

pub(crate) mod bindings;
pub(crate) mod fifo;
pub(crate) mod global;
pub(crate) mod lease;
pub(crate) mod memory;
pub(crate) mod net;
pub(crate) mod pages;
pub(crate) mod procfs;
pub(crate) mod sysctl;
pub(crate) mod trace;
pub(crate) mod work;

use core::{
    fmt,
    mem::ManuallyDrop, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// Logs a line with one of the `pr_*` macros, formatting with [`core::fmt`].
macro_rules! log {
    ($level:ident, $($argument:tt)+) => {
        kernel::$level!("{}\n", format_args!($($argument)+))
    };
}
pub(crate) use log;

/// Whether a line that a peer can provoke may be logged now.
pub(crate) fn may_log() -> bool {
    // SAFETY: There are no requirements.
    unsafe { bindings::net_ratelimit() != 0 }
}

/// Milliseconds on the monotonic clock.
pub(crate) fn now() -> u64 {
    // SAFETY: There are no requirements.
    let nanoseconds = unsafe { bindings::rpcrdma_ktime_get() };
    kernel::time::Delta::from_nanos(nanoseconds).as_millis() as u64
}

/// Converts a span of jiffies.
pub(crate) fn jiffies_to_millis(jiffies: usize) -> u64 {
    (jiffies as u64).saturating_mul(1000) / bindings::RPCRDMA_HZ as u64
}

/// A random number.
pub(crate) fn random() -> u32 {
    // SAFETY: There are no requirements.
    unsafe { bindings::get_random_u32() }
}

/// A statistic: exact, but it orders nothing.
pub(crate) struct Tally(Atomic<u64>);

impl Default for Tally {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Tally {
    pub(crate) fn add(&self, amount: usize) {
        self.0.add(amount as u64, Relaxed);
    }

    pub(crate) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Displays a C string that is expected to be text.
pub(crate) struct Text<'a>(pub(crate) &'a CStr);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_str().unwrap_or("?"))
    }
}

/// Displays an error by its symbolic name.
pub(crate) struct Errno(pub(crate) Error);

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.name() {
            Some(name) => Text(name).fmt(f),
            None => write!(f, "error {}", -self.0.to_errno()),
        }
    }
}

/// Borrows the [`Arc`] behind a callback's context pointer.
///
/// # Safety
///
/// `context` comes from [`Arc::as_ptr`] or [`Arc::into_raw`] on an `Arc<T>`, and that reference
/// outlives the result.
pub(crate) unsafe fn borrow<T>(context: *const c_void) -> ManuallyDrop<Arc<T>> {
    // SAFETY: The caller vouches for the pointer, and the count is never given back.
    ManuallyDrop::new(unsafe { Arc::from_raw(context.cast()) })
}
