// SPDX-License-Identifier: GPL-2.0

//! Generated declarations for sunrpc, the RDMA stack and `shims.c`.
//!
//! They do not build on `kernel::bindings`, whose contents vary with the configuration.

use kernel::prelude::*;

#[allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
mod generated {
    use kernel::ffi;
    include!(concat!(env!("RPCRDMA_GENERATED"), "/bindings_generated.rs"));
}
pub(crate) use generated::*;

/// Refuses to run if bindgen and the C compiler disagree about the main structures.
pub(crate) fn check_layout() -> Result {
    let ours = size_of::<rpc_xprt>()
        + size_of::<rpc_rqst>()
        + size_of::<rpc_task>()
        + size_of::<svc_xprt>()
        + size_of::<svc_rqst>()
        + size_of::<ib_device>()
        + size_of::<ib_cq>()
        + size_of::<rdma_cm_id>()
        + size_of::<rdma_rw_ctx>();
    // SAFETY: The shim only returns a constant.
    if ours == unsafe { rpcrdma_layout_sum() } {
        return Ok(());
    }
    pr_err!("bindgen and the C compiler lay out this kernel's structures differently\n");
    Err(ENOEXEC)
}
