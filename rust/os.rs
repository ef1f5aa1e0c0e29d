// SPDX-License-Identifier: GPL-2.0

//! Wrappers over core kernel interfaces that the `kernel` crate lacks.
//!
//! Nothing here knows of RPC or of RDMA. [`bindings`] has the raw declarations, for this layer and
//! for the two other wrapper layers.
//!
//! # Examples
//!
//! ```ignore
//! let began = os::now();
//! os::sleep(10);
//! if os::may_log() {
//!     pr_info!("slept for {} ms\n", os::now() - began);
//! }
//! ```

pub(crate) mod ages;
pub(crate) mod bindings;
pub(crate) mod compat;
pub(crate) mod fifo;
pub(crate) mod global;
mod kernel_tests;
pub(crate) mod memory;
pub(crate) mod net;
pub(crate) mod page_refs;
pub(crate) mod pages;
pub(crate) mod pernet;
pub(crate) mod procfs;
pub(crate) mod spare_pages;
pub(crate) mod sysctl;
pub(crate) mod trace;
pub(crate) mod use_count;
pub(crate) mod work;

use crate::proto::{
    Micros,
    Millis, //
};
use core::fmt;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    time::Delta, //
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
    // SAFETY: `net_ratelimit` has no requirements.
    unsafe { bindings::net_ratelimit() != 0 }
}

/// The monotonic clock.
///
/// It is a number and not an `Instant`, so that `proto` can take it and sunrpc's `ktime_t` values
/// can be compared with it.
pub(crate) fn now() -> Millis {
    // SAFETY: `ktime_get` has no requirements.
    ktime_to_millis(unsafe { bindings::rpcrdma_ktime_get() })
}

/// The same clock, for timing calls.
pub(crate) fn micros() -> Micros {
    // SAFETY: `ktime_get` has no requirements.
    ktime_to_micros(unsafe { bindings::rpcrdma_ktime_get() })
}

pub(crate) fn ktime_to_micros(time: bindings::ktime_t) -> Micros {
    time as u64 / 1000
}

pub(crate) fn ktime_to_millis(time: bindings::ktime_t) -> Millis {
    Delta::from_nanos(time).as_millis() as Millis
}

/// Converts a span of jiffies.
pub(crate) fn jiffies_to_millis(jiffies: usize) -> Millis {
    (jiffies as u64).saturating_mul(1000) / bindings::RPCRDMA_HZ as u64
}

pub(crate) fn sleep(time: Millis) {
    kernel::time::delay::fsleep(Delta::from_millis(time as i64));
}

pub(crate) fn random() -> u32 {
    // SAFETY: `get_random_u32` has no requirements.
    unsafe { bindings::get_random_u32() }
}

/// A counter or gauge for the status file. It is exact, but orders no other access.
pub(crate) struct Stat(Atomic<u64>);

impl Default for Stat {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Stat {
    pub(crate) fn add(&self, amount: usize) {
        self.0.add(amount as u64, Relaxed);
    }

    /// Like [`Stat::add`] without the locked instruction, for callers that a lock keeps apart.
    pub(crate) fn add_in_turn(&self, amount: usize) {
        self.0
            .store(self.get().wrapping_add(amount as u64), Relaxed);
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
