// SPDX-License-Identifier: GPL-2.0

//! Where this layer relies on how sunrpc works inside, because there is no interface for what it
//! needs, and what differs between kernels.
//!
//! Check each item when porting to another kernel.

use super::Xprt;
use crate::{
    os::bindings,
    proto::read_plan::CallLayout, //
};
use core::ops::Range;
use kernel::prelude::*;

/// What `prepare_request` returns for a callback's reply that it has sent itself.
///
/// The reply must not queue behind calls that wait for credits, since the server may be holding
/// those calls until it has the reply (RFC 8167, 4.1). But sunrpc has one transmit queue, and stops
/// at its head. After any error `xprt_request_enqueue_transmit` leaves the request off that queue,
/// and `call_bc_encode` goes on to `call_bc_transmit`, which takes such a request as sent.
pub(super) const SENT_ALREADY: Error = EALREADY;

/// Releases the send lock, and wakes whoever sleeps on its bit.
///
/// sysfs and `xprt_destroy` do, and sunrpc wakes them only after a close, or a connect that used
/// `xprt_lock_connect`.
///
/// # Safety
///
/// Only sunrpc calls this, as `release_xprt`.
pub(super) unsafe extern "C" fn release_xprt(
    xprt: *mut bindings::rpc_xprt,
    task: *mut bindings::rpc_task,
) {
    // SAFETY: sunrpc holds `transport_lock`, which guards `snd_task`, and which `xprt_destroy`
    // takes before it lets the transport go.
    unsafe {
        let was_held = (*xprt).snd_task == task;
        bindings::xprt_release_xprt(xprt, task);
        if was_held {
            bindings::rpcrdma_wake_up_bit(bindings::XPRT_LOCKED, &raw mut (*xprt).state);
        }
    }
}

/// Lets the next task that needs a connection come to `connect` too.
///
/// While `XPRT_CONNECTING` is set, `xprt_connect` puts that task to sleep holding the send lock,
/// and the rest queue behind it. Then `rpcctl` cannot take the lock, and the tasks cannot each be
/// given an error by their own flags.
pub(super) fn allow_next_connect(xprt: &Xprt) {
    xprt.state().clear(bindings::XPRT_CONNECTING);
}

/// A step of an RPC task.
pub(super) type TaskAction = Option<unsafe extern "C" fn(*mut bindings::rpc_task)>;

/// Has `action` run as the first thing when the task wakes. Returns what was to run, which `action`
/// must call.
///
/// No transport operation is called between a task's waking for a lost connection and its encoding
/// the call again.
///
/// # Safety
///
/// The task is running the caller, so that nothing looks at its callback meanwhile.
pub(super) unsafe fn run_on_wake(
    task: *mut bindings::rpc_task,
    action: unsafe extern "C" fn(*mut bindings::rpc_task),
) -> TaskAction {
    // SAFETY: Only the thread that runs a task uses this field, and that is ours.
    unsafe { (*task).tk_callback.replace(action) }
}

/// The entries of a server thread's array of pages for its reply. The first is for the head.
///
/// Older kernels have one array for the call and the reply, and the transport divides it.
///
/// # Safety
///
/// `thread` is the current thread's, and has a transport.
pub(super) unsafe fn reply_pages(
    thread: *mut bindings::svc_rqst,
) -> Range<*mut *mut bindings::page> {
    // SAFETY: The thread is ours, and `svc_alloc_arg` has set both fields for this call.
    unsafe { (*thread).rq_respages..(*thread).rq_page_end }
}

/// The bytes of pages that a call needs in `rq_arg`, if `inline` bytes of it came in its message.
///
/// `gss_read_proxy_verf` looks in the pages for all that follows the head, even for the tail.
pub(crate) fn sink_size(layout: CallLayout, inline: usize) -> usize {
    match layout {
        CallLayout::Split { position, len } => len + inline.saturating_sub(position),
        CallLayout::Flat { len } => len,
    }
}
