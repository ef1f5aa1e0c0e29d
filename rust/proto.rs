// SPDX-License-Identifier: GPL-2.0

//! RPC-over-RDMA version 1 (RFC 8166, 8167 and 8797) as pure code.
//!
//! Nothing here does I/O, allocates, or reads a clock, so it also builds on the host for property
//! tests. Its input comes from the peer, and a panic is a kernel `BUG()`, hence the lints.

#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub(crate) mod batching;
pub(crate) mod call_plan;
pub(crate) mod chunk;
pub(crate) mod credits;
pub(crate) mod error;
pub(crate) mod header;
pub(crate) mod layout;
pub(crate) mod log_limit;
pub(crate) mod nfs;
pub(crate) mod outage;
pub(crate) mod private_data;
pub(crate) mod probing;
pub(crate) mod rails;
pub(crate) mod read_plan;
pub(crate) mod reply_plan;
pub(crate) mod retry;
pub(crate) mod timing;
pub(crate) mod usage;
pub(crate) mod xdr;

/// A span of time, or a point on the monotonic clock, in milliseconds.
pub(crate) type Millis = u64;

/// The same in microseconds.
pub(crate) type Micros = u64;
