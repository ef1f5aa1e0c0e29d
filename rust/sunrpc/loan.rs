// SPDX-License-Identifier: GPL-2.0

//! Sparing a server thread the renewal of its pages, for a reply that never writes to them.
//!
//! Most replies are a head, and perhaps pages of the page cache that displace the thread's own. A
//! kernel that clears new pages would clear one for each. So the connection lends a page for the
//! head, and holds on to those that may be displaced. Afterwards the thread gets all of its own
//! back, untouched, and the connection keeps the one with its client's bytes.
//!
//! # Examples
//!
//! ```ignore
//! loan.begin(thread, reach)?; // In `xpo_recvfrom`, before nfsd sees the call.
//! if !loan.end(thread) {      // In `xpo_sendto`, once the reply has been submitted.
//!     reply_pages::give_up(thread, 0);
//! }
//! spare.give(loan);           // In `xpo_release_ctxt`, whether it has ended or not.
//! ```

use super::compat;
use crate::os::{
    bindings,
    compat::GFP_TRY,
    fifo::{
        Fifo,
        Node, //
    },
    memory::NumaNode,
    pages::Pages, //
};
use core::mem;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// What a connection puts into a thread's array for one reply, and what it has taken out.
///
/// # Invariants
///
/// The value holds a reference on each page in `held`.
#[derive(Default)]
pub(crate) struct Loan {
    head: Pages,
    /// While the loan lasts, the first pages of the thread's reply, as they were.
    held: KVec<*mut bindings::page>,
}

// SAFETY: Page references can be used and dropped on any thread.
unsafe impl Send for Loan {}

impl Loan {
    /// Lends the head, and holds the pages that `reach` bytes can displace. A failure changes
    /// nothing.
    ///
    /// # Safety
    ///
    /// `thread` is the current thread's, is in `xpo_recvfrom`, and has had its pages divided. The
    /// loan is new, or from [`SpareLoans`].
    pub(super) unsafe fn begin(&mut self, thread: *mut bindings::svc_rqst, reach: usize) -> Result {
        // SAFETY: sunrpc has just put a page of the thread's own in each entry of the array.
        let pages = unsafe { compat::reply_pages(thread, reach) };
        self.head.grow(PAGE_SIZE, NumaNode::ANY)?;
        self.held.reserve(pages.len(), GFP_TRY)?;
        let (&head, (first, rest)) = (self.head.as_slice().first())
            .zip(pages.split_first_mut())
            .ok_or(EINVAL)?;
        // INVARIANT: There is room for all. The first one's reference is the array's, which gets a
        // new one for our page instead, and the others get one more.
        self.held.push_within_capacity(mem::replace(first, head))?;
        // SAFETY: All these pages are live. If there is no reply, sunrpc drops the entries before
        // `rq_next_page`, so ours does not stay with the thread.
        unsafe {
            bindings::rpcrdma_get_page(head);
            (*thread).rq_next_page = (*thread).rq_respages.add(1);
            for &mut page in rest {
                bindings::rpcrdma_get_page(page);
                self.held.push_within_capacity(page)?;
            }
        }
        Ok(())
    }

    /// Gives the thread back the pages that were displaced. Says whether the reply has used no
    /// other, so that sunrpc has none to renew.
    ///
    /// # Safety
    ///
    /// `thread` is the one that the loan began with, is the current thread's, and is done with the
    /// reply.
    pub(super) unsafe fn end(&mut self, thread: *mut bindings::svc_rqst) -> bool {
        // SAFETY: The thread is ours, and its array is as long as it was.
        let (entries, used, reply) = unsafe {
            (
                (*thread).rq_respages,
                compat::used_reply_pages(thread),
                &(*thread).rq_res,
            )
        };
        let mut restored = 0;
        for own in self.held.iter_mut() {
            // SAFETY: `held` is no longer than the array, which only this thread uses.
            let entry = unsafe { &mut *entries.add(restored) };
            if entry.is_null() || *entry == *own {
                break;
            }
            // INVARIANT: The two references change places.
            mem::swap(entry, own);
            restored += 1;
        }
        let (head, tail) = (&reply.head[0], &reply.tail[0]);
        let tail_end = (tail.iov_base.addr() + tail.iov_len).wrapping_sub(head.iov_base.addr());
        let written = head
            .iov_len
            .max(if tail_end <= PAGE_SIZE { tail_end } else { 0 });
        self.put_held();
        // An RDMA Write may be reading the head. If not, the next reply finds it as good as new.
        if !self.head.is_exclusive() || self.head.clear(0..written).is_err() {
            self.head = Pages::default();
        }
        used <= restored
    }

    fn put_held(&mut self) {
        for page in self.held.drain_all() {
            // SAFETY: By the type invariant, we hold this reference.
            unsafe { bindings::rpcrdma_put_page(page) };
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.put_held();
    }
}

/// The loans of one connection that no call has. Their pages must never go to another.
#[derive(Default)]
pub(crate) struct SpareLoans(Fifo<Loan>);

impl SpareLoans {
    pub(crate) fn take(&mut self) -> Option<Node<Loan>> {
        self.0.pop_front()
    }

    /// A loan that never ended is dropped, since nobody knows what is in its page.
    pub(crate) fn give(&mut self, loan: Node<Loan>) {
        if loan.held.is_empty() {
            self.0.push_front(loan);
        }
    }

    pub(crate) fn shrink_to(&mut self, count: usize) {
        self.0.shrink_to(count);
    }
}
