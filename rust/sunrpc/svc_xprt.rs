// SPDX-License-Identifier: GPL-2.0

//! Wraps `svc_xprt`: how a listener or a connection sends for a server thread.
//!
//! # Examples
//!
//! ```ignore
//! xprt.set_ready(!calls.is_empty()); // A thread comes to `Server::recvfrom`.
//! xprt.close();                      // A thread comes to `Server::detach`.
//! ```

use super::Flags;
use crate::os::bindings;
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        barrier::{
            smp_mb,
            Full, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    types::Opaque, //
};

/// Owns the memory of an `svc_xprt`, but no count of it.
///
/// So a transport's handlers can hold this without keeping sunrpc from freeing the transport.
///
/// # Invariants
///
/// `raw` is initialized. It is marked busy, so that nothing can queue it, until sunrpc has added it
/// to its service. Until `is_detached` is set, sunrpc has not let go of its service or namespace.
#[pin_data]
#[repr(C)]
pub(crate) struct SvcXprt {
    #[pin]
    pub(super) raw: Opaque<bindings::svc_xprt>,
    /// The `Arc` of the listener or connection. It is set before sunrpc can call us.
    pub(super) owner: UnsafeCell<*const c_void>,
    /// The lock is held while the transport is being queued, because `svc_xprt_enqueue` goes on to
    /// use the service after a thread can see the transport, and so delete it.
    #[pin]
    is_detached: SpinLockIrq<bool>,
}

// SAFETY: The memory can be freed on any thread.
unsafe impl Send for SvcXprt {}
// SAFETY: The methods use only atomic flags, a lock, and sunrpc's queueing.
unsafe impl Sync for SvcXprt {}

impl SvcXprt {
    /// Makes the memory for a transport. The invariants hold once the caller has initialized `raw`.
    pub(super) fn allocate() -> Result<Arc<Self>> {
        let xprt = pin_init!(Self {
            raw: Opaque::zeroed(),
            owner: UnsafeCell::new(ptr::null()),
            is_detached <- new_spinlock_irq!(false),
        });
        Arc::pin_init(xprt, GFP_KERNEL)
    }

    pub(super) fn flags(&self) -> Flags {
        // SAFETY: The word lives as long as `self`, and no caller keeps the result longer.
        unsafe { Flags::at(&raw mut (*self.raw.get()).xpt_flags) }
    }

    /// Says whether a server thread should come for a call or, on a listener, for a connection.
    ///
    /// The caller orders this against changes to what it has ready. It works in any context.
    pub(crate) fn set_ready(&self, ready: bool) {
        if self.mark_ready(ready) {
            self.enqueue();
        }
    }

    /// The half of [`SvcXprt::set_ready`] that must be ordered. Says whether the other must follow.
    #[must_use = "no thread comes without `enqueue`"]
    pub(crate) fn mark_ready(&self, ready: bool) -> bool {
        let flags = self.flags();
        let bit = match flags.test(bindings::XPT_LISTENER) {
            true => bindings::XPT_CONN,
            false => bindings::XPT_DATA,
        };
        let was_ready = flags.test(bit);
        match (was_ready, ready) {
            (true, false) => flags.clear(bit),
            (false, true) => flags.set(bit),
            _ => {}
        }
        ready && !was_ready
    }

    /// Wakes a server thread, if the transport is ready and has none.
    pub(crate) fn enqueue(&self) {
        smp_mb(Full);
        self.queue_with(bindings::svc_xprt_enqueue);
    }

    /// Whether the peer has made a call that its service accepted. sunrpc limits how many
    /// connections may be without one.
    pub(crate) fn is_peer_valid(&self) -> bool {
        // SAFETY: The transport's memory is ours, and its flags are only ever changed atomically.
        unsafe { bindings::rpcrdma_is_peer_valid(self.raw.get()) }
    }

    /// Has a server thread close the transport, unless one has.
    pub(crate) fn close(&self) {
        self.queue_with(bindings::svc_xprt_deferred_close);
    }

    /// `function` is `svc_xprt_enqueue`, or calls it.
    fn queue_with(&self, function: unsafe extern "C" fn(*mut bindings::svc_xprt)) {
        let is_detached = self.is_detached.lock();
        if !*is_detached {
            // SAFETY: By the type invariants the transport is initialized, is queued only once it
            // is in service, and still has its service and namespace. The lock keeps it so.
            unsafe { function(self.raw.get()) };
        }
    }

    /// Must be called before sunrpc deletes or frees the transport.
    pub(super) fn detach(&self) {
        // INVARIANT: The flag is set before sunrpc lets go of anything.
        *self.is_detached.lock() = true;
    }
}
