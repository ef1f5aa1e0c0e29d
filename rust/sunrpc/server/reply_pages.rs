// SPDX-License-Identifier: GPL-2.0

//! Keeping other clients' bytes out of the pages in which a server thread builds its reply.
//!
//! nfsd can leave a gap between two results of a COMPOUND, and can write past the pages that it says
//! it has used. So no page is kept from one reply to the next, and those that could show through a
//! gap are cleared first.

use crate::os::bindings;
use kernel::page::PAGE_SIZE;

/// The pages that `reach` bytes may touch: the head's, theirs, and one that a READ overshoots by.
///
/// # Safety
///
/// `thread` is valid.
unsafe fn count(thread: *mut bindings::svc_rqst, reach: usize) -> usize {
    match reach {
        0 => 1,
        // SAFETY: As the caller promises.
        _ => (reach.div_ceil(PAGE_SIZE) + 2).min(unsafe { (*thread).rq_maxpages }),
    }
}

/// Clears the head's page, and those for `reach` more bytes.
///
/// # Safety
///
/// `thread` is the current thread's, and is in `xpo_recvfrom`.
pub(super) unsafe fn clear(thread: *mut bindings::svc_rqst, reach: usize) {
    // SAFETY: sunrpc has just put a page of the thread's own in each entry of the array.
    unsafe {
        // The head's page is new for each call.
        let first = usize::from(bindings::rpcrdma_new_pages_are_clear());
        for index in first..count(thread, reach) {
            bindings::rpcrdma_clear_page(*(*thread).rq_respages.add(index));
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
    // SAFETY: As the caller promises.
    reach > 0 && unsafe { !(*thread).rq_deferred.is_null() && (*thread).rq_res.page_len > 0 }
}

/// Has sunrpc replace every page that the reply may have touched, and that may now be leased.
///
/// # Safety
///
/// `thread` is the current thread's, and is done with its reply.
pub(super) unsafe fn give_up(thread: *mut bindings::svc_rqst, reach: usize) {
    // SAFETY: sunrpc drops and replaces the entries before `rq_next_page`, which stays in the array.
    unsafe {
        let reply = &(*thread).rq_res;
        let touched = (*thread).rq_respages.add(count(thread, reach));
        let mut next = (*thread).rq_next_page.max(touched);
        // The GETACL encoders use pages without saying so.
        let used = ((reply.page_base + reply.page_len) as usize).div_ceil(PAGE_SIZE);
        let end = reply.pages.wrapping_add(used);
        if reply.page_len > 0 && (next..=(*thread).rq_page_end).contains(&end) {
            next = end;
        }
        (*thread).rq_next_page = next;
    }
}
