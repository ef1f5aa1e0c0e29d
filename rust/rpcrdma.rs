// SPDX-License-Identifier: GPL-2.0

//! RPC-over-RDMA version 1: the client and server transports for NFS over RDMA.
//!
//! See `docs/architecture.md` for the layers and how they fit together.

mod endpoint;
mod frwr;
mod ib;
mod os;
mod proto;
mod sunrpc;
mod svcrdma;
mod xprtrdma;

use kernel::{
    module::this_module,
    prelude::*, //
};

module! {
    type: Rpcrdma,
    name: "rpcrdma",
    description: "RPC-over-RDMA transport, in Rust",
    license: "GPL",
    alias: ["rpcrdma6", "svcrdma", "xprtrdma"],
}

/// The owner of the transport classes.
const MODULE: &ThisModule = this_module::<Rpcrdma>();

/// The fields are dropped in this order, the reverse of their set-up.
struct Rpcrdma {
    _client: xprtrdma::Registration,
    _server: svcrdma::Registration,
    _registry: endpoint::registry::Registration,
}

impl kernel::Module for Rpcrdma {
    fn init(_: &'static ThisModule) -> Result<Self> {
        os::bindings::check_layout()?;
        Ok(Self {
            _registry: endpoint::registry::Registration::new()?,
            _server: svcrdma::Registration::new()?,
            _client: xprtrdma::Registration::new()?,
        })
    }
}
