// SPDX-License-Identifier: GPL-2.0

//! Keeping other clients' bytes out of the pages in which a server thread builds its reply.
//!
//! nfsd can leave a gap between two results of a COMPOUND, and can write past the pages that it
//! says it has used. So a thread keeps no page that a reply lies in, nor any that a reply with
//! several results can reach, and those that could show through a gap are cleared first.
//!
//! # Examples
//!
//! ```ignore
//! reply_pages::clear(thread, arrays, reach); // In `xpo_recvfrom`, before nfsd sees the call.
//! if reply_pages::may_show_stale_bytes(thread, reach) {
//!     return; // In `xpo_sendto`: this reply must not go out.
//! }
//! reply_pages::give_up(thread, reach); // Once the reply has been submitted.
//! ```

use crate::{
    os::bindings,
    sunrpc::compat::{
        self,
        PageArrays, //
    }, //
};

/// Clears the head's page, and those for `reach` more bytes.
///
/// # Safety
///
/// `thread` is the current thread's, is in `xpo_recvfrom`, and has had its pages divided.
pub(super) unsafe fn clear(thread: *mut bindings::svc_rqst, arrays: PageArrays, reach: usize) {
    // SAFETY: sunrpc has just put a page of the thread's own in each entry of the array.
    unsafe {
        let pages = compat::reply_pages(thread, reach);
        let first =
            usize::from(arrays.renews_first_page() && bindings::rpcrdma_new_pages_are_clear());
        for page in pages.iter().skip(first) {
            bindings::rpcrdma_clear_page(*page);
        }
    }
}

/// Whether the reply may have a gap in pages that were not cleared. That is so if its call was
/// deferred, since sunrpc gives such a call to a thread without `xpo_recvfrom`.
///
/// # Safety
///
/// `thread` is the current thread's, and is done with its reply.
pub(super) unsafe fn may_show_stale_bytes(thread: *mut bindings::svc_rqst, reach: usize) -> bool {
    // SAFETY: The thread is ours, and so are these fields.
    reach > 0 && unsafe { !(*thread).rq_deferred.is_null() && (*thread).rq_res.page_len > 0 }
}

/// Has sunrpc replace every page that the reply may have touched, and that a device may now be
/// reading.
///
/// # Safety
///
/// `thread` is the current thread's, and is done with its reply.
pub(super) unsafe fn give_up(thread: *mut bindings::svc_rqst, reach: usize) {
    // SAFETY: sunrpc drops and replaces the entries before `rq_next_page`, which stays in the
    // array.
    unsafe {
        let touched = compat::reply_pages(thread, reach).len();
        let count = touched.max(compat::used_reply_pages(thread));
        (*thread).rq_next_page = (*thread).rq_respages.add(count);
        compat::give_up_call_pages(thread);
    }
}

/// Has sunrpc keep the pages for the next reply, since this one lies in none of them.
///
/// # Safety
///
/// `thread` is the current thread's, and is done with its reply.
pub(super) unsafe fn keep(thread: *mut bindings::svc_rqst) {
    // SAFETY: sunrpc drops and replaces only the entries before `rq_next_page`.
    unsafe {
        (*thread).rq_next_page = (*thread).rq_respages;
        compat::give_up_call_pages(thread);
    }
}
