// SPDX-License-Identifier: GPL-2.0

//! Where this layer relies on how sunrpc works inside, because there is no interface for what it
//! needs, and what differs between kernels.
//!
//! Check each item when porting to another kernel.

use super::Xprt;
use crate::{
    os::{
        bindings,
        pages::PAGE, //
    },
    proto::{
        error::ProtoError,
        read_plan::{
            CallLayout,
            ReadPlan, //
        }, //
    }, //
};
use core::slice;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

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

/// Who divides a server thread's pages between the call and the reply.
///
/// Newer kernels have an array for each. Older ones have one for both, and leave it to the
/// transport to say where the reply begins. No declaration tells them apart, so this looks at how
/// the thread was prepared: with one array, the reply's end is one page past the room for the call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PageArrays {
    Separate,
    /// It holds the pages of the call, if any, then those of the reply, and then a spare one.
    Shared,
}

impl PageArrays {
    /// Finds out. A shared array is given to the call from its start, since our heads need no page.
    ///
    /// # Safety
    ///
    /// `thread` is the current thread's, and has just entered `xpo_recvfrom`.
    pub(super) unsafe fn of(thread: *mut bindings::svc_rqst) -> Self {
        // SAFETY: The thread is ours, and `svc_alloc_arg` has just set these fields.
        unsafe {
            let call = &mut (*thread).rq_arg;
            let room = call.page_len as usize / PAGE_SIZE;
            if call.pages.wrapping_add(room + 1) != (*thread).rq_page_end {
                return Self::Separate;
            }
            let first = bindings::rpcrdma_call_pages(thread);
            (*thread).rq_arg.pages = first;
            ((*thread).rq_respages, (*thread).rq_next_page) = (first, first);
        }
        Self::Shared
    }

    /// Has the reply begin after those of the thread's pages that its call is in.
    ///
    /// The last page is kept from it. These kernels' nfsd goes one page past `rq_page_end` for an
    /// unaligned READ, or for a second one, without looking whether there is a page.
    ///
    /// # Safety
    ///
    /// `self` is of this `thread`, which is still in `xpo_recvfrom`, and has been given a call.
    pub(super) unsafe fn divide(self, thread: *mut bindings::svc_rqst) {
        if self == Self::Separate {
            return;
        }
        // SAFETY: The thread is ours. A call takes no more than its room, which leaves two entries.
        unsafe {
            let (call, first) = (&(*thread).rq_arg, bindings::rpcrdma_call_pages(thread));
            let taken = usize::from(call.pages == first) * call.page_len as usize;
            let reply = first.add(taken.div_ceil(PAGE_SIZE));
            ((*thread).rq_respages, (*thread).rq_next_page) = (reply, reply.add(1));
            (*thread).rq_page_end = (*thread).rq_page_end.sub(1);
        }
    }

    /// Whether a reply's first page is always a new one. If not, another call may have been in it.
    pub(super) fn renews_first_page(self) -> bool {
        self == Self::Separate
    }
}

/// The entries of a server thread's array of pages for its reply, with the spare one if there is
/// one. The first is for the head.
///
/// # Safety
///
/// `thread` is the current thread's, and has a call.
unsafe fn reply_entries(thread: *mut bindings::svc_rqst) -> usize {
    // SAFETY: The thread is ours, and both fields have been set for this call. The array has a
    // null entry after its last page.
    unsafe {
        let end = (*thread).rq_page_end;
        end.offset_from((*thread).rq_respages) as usize + usize::from(!(*end).is_null())
    }
}

/// Those that a reply of `reach` bytes may touch: the head's, theirs, and one that a READ
/// overshoots by. With no reach, it is only the head's.
///
/// # Safety
///
/// `thread` is the current thread's, has a call, and does not otherwise use the array for `'a`.
pub(super) unsafe fn reply_pages<'a>(
    thread: *mut bindings::svc_rqst,
    reach: usize,
) -> &'a mut [*mut bindings::page] {
    let count = match reach {
        0 => 1,
        _ => reach.div_ceil(PAGE_SIZE) + 2,
    };
    // SAFETY: By the safety requirements the entries are ours, and there are at least so many.
    unsafe { slice::from_raw_parts_mut((*thread).rq_respages, count.min(reply_entries(thread))) }
}

/// How many entries nfsd has used for a reply with one result. It has written to no page that it
/// has displaced with one of the page cache.
///
/// # Safety
///
/// `thread` is the current thread's, and is done with its reply.
pub(super) unsafe fn used_reply_pages(thread: *mut bindings::svc_rqst) -> usize {
    // SAFETY: The thread is ours, and so are these fields.
    let (first, next, reply, entries) = unsafe {
        (
            (*thread).rq_respages,
            (*thread).rq_next_page,
            &(*thread).rq_res,
            reply_entries(thread),
        )
    };
    let index = |entry: *mut *mut bindings::page| {
        entry.addr().wrapping_sub(first.addr()) / size_of_val(&first)
    };
    // The GETACL encoders use pages without saying so.
    let filled = ((reply.page_base + reply.page_len) as usize).div_ceil(PAGE_SIZE);
    match index(reply.pages.wrapping_add(filled)) {
        end if reply.page_len > 0 && end <= entries => end.max(index(next)),
        _ => index(next),
    }
}

/// Has sunrpc replace the call's pages too, if they are in the array that later replies will use.
///
/// # Safety
///
/// `thread` is the current thread's, and is done with its reply.
pub(super) unsafe fn give_up_call_pages(thread: *mut bindings::svc_rqst) {
    // SAFETY: The thread is ours. Only `PageArrays::of` lets a call begin at the first entry.
    unsafe {
        let first = bindings::rpcrdma_call_pages(thread);
        if (*thread).rq_arg.pages == first {
            (*thread).rq_respages = first;
        }
    }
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

/// Refuses a call whose data this kernel's nfsd would take from the wrong place.
///
/// `svc_fill_write_vector` ignores `page_base`. So a WRITE whose data lies wholly past the head is
/// written from the start of its page, with no error.
pub(crate) fn check_items(plan: &ReadPlan) -> Result<(), ProtoError> {
    match cfg!(has_fill_write_vector) && plan.has_item_in_mid_page(PAGE) {
        true => Err(ProtoError::ItemInMidPage),
        false => Ok(()),
    }
}
