// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over sunrpc's transport interfaces, for message-oriented transports.
//!
//! sunrpc's locks are not safe against softirqs, so everything here is for process context
//! unless it says otherwise. [`client`] and [`server`] show how to write a transport.

mod buffers;
mod callback;
pub(crate) mod client;
mod compat;
mod loan;
mod names;
mod request;
pub(crate) mod server;
mod svc_rqst;
mod svc_xprt;
mod xdr;
mod xprt;

pub(crate) use self::{
    compat::{
        check_items,
        sink_size, //
    },
    loan::SpareLoans,
    request::{
        AwaitingReply,
        Request, //
    },
    svc_rqst::{
        SvcCall,
        SvcRqst, //
    },
    svc_xprt::SvcXprt,
    xdr::XdrBuf,
    xprt::Xprt, //
};

use crate::os::bindings;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            atomic_load,
            Relaxed, //
        },
        SpinLock,
        SpinLockGuard, //
    }, //
};

/// Takes a spinlock that is part of a C structure.
///
/// # Safety
///
/// The lock is initialized, outlives the guard, and is only ever taken in process context.
unsafe fn lock<'a>(raw: *mut bindings::spinlock_t) -> SpinLockGuard<'a, ()> {
    // SAFETY: The lock is initialized and outlives the guard, and no interrupt takes it.
    unsafe { SpinLock::<()>::from_raw(raw.cast()) }.lock()
}

/// A word of atomic flags in a C structure.
///
/// # Invariants
///
/// The pointer is valid for as long as the value exists.
#[derive(Clone, Copy)]
struct Flags(*mut c_ulong);

impl Flags {
    /// # Safety
    ///
    /// `word` outlives the result, and is only changed atomically meanwhile.
    unsafe fn at(word: *mut c_ulong) -> Self {
        // INVARIANT: By the safety requirements, the word outlives the value.
        Self(word)
    }

    fn set(self, bit: u32) {
        // SAFETY: By the type invariant the word is valid. The bit is one of sunrpc's, within it.
        unsafe { bindings::rpcrdma_set_bit(bit, self.0) };
    }

    fn clear(self, bit: u32) {
        // SAFETY: By the type invariant the word is valid. The bit is one of sunrpc's, within it.
        unsafe { bindings::rpcrdma_clear_bit(bit, self.0) };
    }

    fn test(self, bit: u32) -> bool {
        // SAFETY: By the type invariant the word is valid, and it is only changed atomically.
        unsafe { atomic_load(self.0, Relaxed) & (1 << bit) != 0 }
    }
}
