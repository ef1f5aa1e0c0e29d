// SPDX-License-Identifier: GPL-2.0

//! Wraps `pernet_operations`, to hear of each network namespace that goes.
//!
//! # Examples
//!
//! ```ignore
//! impl NetHandler for Logger {
//!     fn on_net_exit(netns: u32) {
//!         log!(pr_info, "namespace {netns} is gone");
//!     }
//! }
//!
//! let registration = Registration::new::<Logger>()?;
//! ```

use super::bindings;
use core::mem;
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

pub(crate) trait NetHandler {
    /// The namespace with this inode number has lost its last user, and no other has the number yet.
    /// Dropping the [`Registration`] calls this for each namespace that is left.
    fn on_net_exit(netns: u32);
}

/// # Invariants
///
/// The operations are registered.
pub(crate) struct Registration(Pin<KBox<Opaque<bindings::pernet_operations>>>);

// SAFETY: The operations can be unregistered on any thread.
unsafe impl Send for Registration {}
// SAFETY: A shared registration offers nothing.
unsafe impl Sync for Registration {}

impl Registration {
    pub(crate) fn new<H: NetHandler>() -> Result<Self> {
        let operations = bindings::pernet_operations {
            exit: Some(exit::<H>),
            // SAFETY: The other callbacks and the storage are optional, and the core sets the list.
            ..unsafe { mem::zeroed() }
        };
        let operations = KBox::pin(Opaque::new(operations), GFP_KERNEL)?;
        // SAFETY: The operations stay in place until `drop` has unregistered them.
        to_result(unsafe { bindings::register_pernet_subsys(operations.get()) })?;
        // INVARIANT: That has succeeded.
        Ok(Self(operations))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the type invariant they are registered. This waits for running callbacks.
        unsafe { bindings::unregister_pernet_subsys(self.0.get()) };
    }
}

/// # Safety
///
/// Only the network core calls this, as `exit`.
unsafe extern "C" fn exit<H: NetHandler>(net: *mut bindings::net) {
    // SAFETY: The core frees the namespace only after all such callbacks.
    H::on_net_exit(unsafe { bindings::rpcrdma_net_inode(net) });
}
