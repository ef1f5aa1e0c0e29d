// SPDX-License-Identifier: GPL-2.0

//! Wraps `addr` and `address_strings` of an `rpc_xprt`: its address, and how sunrpc shows it.
//!
//! # Examples
//!
//! ```ignore
//! // In `setup`. For an IPv6 address the netid becomes `rdma6`.
//! unsafe { names::set_all(xprt, peer, "rdma") }?;
//! ```

use crate::os::{
    bindings,
    net::raw_address, //
};
use core::{
    fmt,
    mem,
    net::{
        IpAddr,
        SocketAddr, //
    }, //
};
use kernel::{
    prelude::*,
    str::CString, //
};

/// Replaces one string. sysfs frees one of them with `kfree`, so all come from `kmalloc`.
///
/// # Safety
///
/// `xprt` is valid, and its strings are null or from this function.
unsafe fn set(
    xprt: *mut bindings::rpc_xprt,
    which: bindings::rpc_display_format_t,
    text: fmt::Arguments<'_>,
) -> Result {
    let text = CString::try_from_fmt(text)?;
    // SAFETY: The argument is a C string.
    let copy = unsafe { bindings::rpcrdma_kstrdup(text.as_char_ptr()) };
    if copy.is_null() {
        return Err(ENOMEM);
    }
    // SAFETY: `xprt` is valid, and its old string is null or from `kstrdup`.
    unsafe {
        bindings::kfree(mem::replace(&mut (*xprt).address_strings[which as usize], copy).cast())
    };
    Ok(())
}

/// Sets the address and its port's strings.
///
/// # Safety
///
/// `xprt` is valid, is being set up or bound, and its strings are null or from this module.
pub(super) unsafe fn set_port(xprt: *mut bindings::rpc_xprt, address: SocketAddr) -> Result {
    let port = address.port();
    // SAFETY: `xprt` is valid, nobody else changes its address now, and its strings are ours.
    unsafe {
        ((*xprt).addr, (*xprt).addrlen) = raw_address(address);
        set(xprt, bindings::RPC_DISPLAY_PORT, format_args!("{port}"))?;
        set(
            xprt,
            bindings::RPC_DISPLAY_HEX_PORT,
            format_args!("{port:4x}"),
        )
    }
}

/// Sets the address and all the strings. `protocol` is also the IPv4 netid.
///
/// # Safety
///
/// `xprt` is valid and is being set up.
pub(super) unsafe fn set_all(
    xprt: *mut bindings::rpc_xprt,
    address: SocketAddr,
    protocol: &str,
) -> Result {
    let (bits, digits, family) = match address.ip() {
        IpAddr::V4(ip) => (ip.to_bits().into(), 8, ""),
        IpAddr::V6(ip) => (ip.to_bits(), 32, "6"),
    };
    let ip = address.ip();
    // SAFETY: `xprt` is valid and is being set up, so its strings are null or from these calls.
    unsafe {
        match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 && v6.ip().is_unicast_link_local() => {
                set(
                    xprt,
                    bindings::RPC_DISPLAY_ADDR,
                    format_args!("{ip}%{}", v6.scope_id()),
                )?;
            }
            _ => set(xprt, bindings::RPC_DISPLAY_ADDR, format_args!("{ip}"))?,
        }
        set(
            xprt,
            bindings::RPC_DISPLAY_HEX_ADDR,
            format_args!("{bits:0digits$x}"),
        )?;
        set(
            xprt,
            bindings::RPC_DISPLAY_PROTO,
            format_args!("{protocol}"),
        )?;
        set(
            xprt,
            bindings::RPC_DISPLAY_NETID,
            format_args!("{protocol}{family}"),
        )?;
        set_port(xprt, address)
    }
}

/// # Safety
///
/// `xprt` is valid and is about to be freed.
pub(super) unsafe fn free_all(xprt: *mut bindings::rpc_xprt) {
    // SAFETY: Each string is null or from `kmalloc`, and is not used again.
    unsafe {
        for text in (*xprt).address_strings {
            bindings::kfree(text.cast());
        }
    }
}
