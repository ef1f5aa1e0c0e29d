// SPDX-License-Identifier: GPL-2.0

//! Wraps `struct net`, and converts between `struct sockaddr` and [`SocketAddr`].
//!
//! # Examples
//!
//! ```ignore
//! let net = xprt.net();
//! let is_ours = net.inode() == reader_inode;
//! let (storage, len) = raw_address(([192, 0, 2, 1], 20049).into());
//! ```

use super::bindings;
use core::{
    mem,
    net::{
        Ipv4Addr,
        Ipv6Addr,
        SocketAddr,
        SocketAddrV6, //
    }, //
};
use kernel::prelude::*;

/// A reference to a network namespace.
///
/// # Invariants
///
/// The value holds one count of the namespace.
pub(crate) struct Net(*mut bindings::net);

// SAFETY: The count is atomic, and nothing else is reached through a `Net`.
unsafe impl Send for Net {}
// SAFETY: A shared `Net` only reads fields that never change.
unsafe impl Sync for Net {}

impl Net {
    /// Takes a reference.
    ///
    /// # Safety
    ///
    /// `net` is a namespace whose count is above zero.
    pub(crate) unsafe fn get(net: *mut bindings::net) -> Self {
        // SAFETY: By the safety requirements, the count is above zero.
        unsafe { bindings::rpcrdma_get_net(net) };
        // INVARIANT: We have just taken a count.
        Self(net)
    }

    /// The namespace of the task that is making a system call.
    pub(super) fn current() -> Self {
        // SAFETY: A task that is making a system call holds a count of its namespace.
        unsafe { Self::get(bindings::rpcrdma_current_net()) }
    }

    /// Whether this is the namespace that the machine booted with.
    pub(crate) fn is_host(&self) -> bool {
        // SAFETY: By the type invariant, we hold a count of the namespace.
        unsafe { bindings::rpcrdma_is_init_net(self.0) }
    }

    /// The number that `lsns` and `/proc/PID/ns/net` know the namespace by.
    pub(crate) fn inode(&self) -> u32 {
        // SAFETY: By the type invariant, we hold a count of the namespace.
        unsafe { bindings::rpcrdma_net_inode(self.0) }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0
    }
}

impl Clone for Net {
    fn clone(&self) -> Self {
        // SAFETY: By the type invariant, the count is above zero.
        unsafe { Self::get(self.0) }
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, we hold a count of the namespace.
        unsafe { bindings::rpcrdma_put_net(self.0) };
    }
}

/// Reads a C socket address.
///
/// # Safety
///
/// `raw` points to as many readable bytes as its address family calls for.
pub(crate) unsafe fn read_address<T>(raw: *const T) -> Result<SocketAddr> {
    // SAFETY: Every socket address begins with its family.
    match u32::from(unsafe { raw.cast::<u16>().read_unaligned() }) {
        bindings::AF_INET => {
            // SAFETY: An address of this family is a whole `sockaddr_in`.
            let v4 = unsafe { raw.cast::<bindings::sockaddr_in>().read_unaligned() };
            let ip = Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr));
            Ok((ip, u16::from_be(v4.sin_port)).into())
        }
        bindings::AF_INET6 => {
            // SAFETY: An address of this family is a whole `sockaddr_in6`.
            let v6 = unsafe { raw.cast::<bindings::sockaddr_in6>().read_unaligned() };
            // SAFETY: The union's members are all plain bytes.
            let ip = Ipv6Addr::from(unsafe { v6.sin6_addr.in6_u.u6_addr8 });
            Ok(SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), 0, v6.sin6_scope_id).into())
        }
        _ => Err(EAFNOSUPPORT),
    }
}

/// The C form of an address, and its length.
pub(crate) fn raw_address(address: SocketAddr) -> (bindings::__kernel_sockaddr_storage, usize) {
    // SAFETY: All zeroes is the unspecified address.
    let mut storage: bindings::__kernel_sockaddr_storage = unsafe { mem::zeroed() };
    let len = match address {
        SocketAddr::V4(address) => {
            // SAFETY: The storage is large and aligned enough for any address, and initialized.
            let v4 = unsafe { &mut *(&raw mut storage).cast::<bindings::sockaddr_in>() };
            v4.sin_family = bindings::AF_INET as u16;
            v4.sin_port = address.port().to_be();
            v4.sin_addr.s_addr = address.ip().to_bits().to_be();
            size_of_val(v4)
        }
        SocketAddr::V6(address) => {
            // SAFETY: The storage is large and aligned enough for any address, and initialized.
            let v6 = unsafe { &mut *(&raw mut storage).cast::<bindings::sockaddr_in6>() };
            v6.sin6_family = bindings::AF_INET6 as u16;
            v6.sin6_port = address.port().to_be();
            v6.sin6_addr.in6_u.u6_addr8 = address.ip().octets();
            v6.sin6_scope_id = address.scope_id();
            size_of_val(v6)
        }
    };
    (storage, len)
}

#[kunit_tests(rpcrdma_net)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_the_trip_through_c() -> Result {
        let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 7);
        let v6 = SocketAddrV6::new(link_local, 20049, 0, 3).into();
        for (address, size) in [(([192, 0, 2, 1], 20049).into(), 16), (v6, 28)] {
            let (raw, len) = raw_address(address);
            assert_eq!(len, size);
            // SAFETY: The storage holds any address.
            assert_eq!(unsafe { read_address(&raw) }?, address);
        }
        Ok(())
    }
}
