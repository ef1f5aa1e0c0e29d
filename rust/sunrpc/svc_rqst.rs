// SPDX-License-Identifier: GPL-2.0

//! Wraps `svc_rqst`: gives a server thread its call, as `rq_arg`.
//!
//! # Examples
//!
//! ```ignore
//! fn recvfrom(connection: ArcBorrow<'_, Connection>, thread: SvcRqst<'_, Buffer, State>) {
//!     if let Some(call) = connection.next_call() {
//!         if let Err(call) = thread.load(call, header_len, None) {
//!             connection.refuse(call);
//!         }
//!     }
//! }
//! ```

use super::loan::Loan;
use crate::{
    os::{
        bindings,
        fifo::Node,
        memory::StableBytes,
        pages::Pages, //
    },
    proto::read_plan::CallLayout, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::page::PAGE_SIZE;

/// A call's memory, and whatever else its transport needs to answer it.
///
/// It belongs to sunrpc from [`SvcRqst::load`] until the transport is told to release it, which for
/// a deferred call can be after the connection has ended.
pub(crate) struct SvcCall<M, S> {
    /// The received message.
    pub(crate) message: Option<M>,
    /// The pages that have the call's Read chunks.
    pub(crate) sink: Option<Node<Pages>>,
    /// How far into its pages the reply may have gaps, in bytes. So much is cleared beforehand.
    pub(crate) gap_reach: usize,
    /// If it can have none, how long it may be, and what it is built in.
    pub(crate) reach: usize,
    pub(crate) loan: Option<Node<Loan>>,
    pub(crate) state: S,
}

/// A server thread that is ready for a call.
///
/// # Invariants
///
/// For `'a`, `thread` is the current thread's, and is in `xpo_recvfrom`. Its `rq_arg` has
/// `page_len` bytes of pages of the thread's own, for a transport to fill.
pub(crate) struct SvcRqst<'a, M, S> {
    thread: *mut bindings::svc_rqst,
    call: PhantomData<&'a mut SvcCall<M, S>>,
}

fn kvec(bytes: &mut [u8]) -> bindings::kvec {
    let start = if bytes.is_empty() {
        ptr::null_mut()
    } else {
        bytes.as_mut_ptr()
    };
    bindings::kvec {
        iov_base: start.cast(),
        iov_len: bytes.len(),
    }
}

impl<M: StableBytes, S> SvcRqst<'_, M, S> {
    /// # Safety
    ///
    /// The caller is `xpo_recvfrom` for a class whose calls have this type, has put no call
    /// in `rq_arg`, and outlasts the result.
    pub(super) unsafe fn new(thread: *mut bindings::svc_rqst) -> Self {
        // INVARIANT: By the safety requirements.
        Self {
            thread,
            call: PhantomData,
        }
    }

    /// Gives the thread a call, whose inline part begins `start` bytes into its message.
    ///
    /// A call with a sink has a `layout`. The thread reads both the message and the sink in place.
    /// If either of them, or the thread, is too small for the layout, the call is given back.
    pub(crate) fn load(
        self,
        mut call: Node<SvcCall<M, S>>,
        start: usize,
        layout: Option<CallLayout>,
    ) -> Result<(), Node<SvcCall<M, S>>> {
        let SvcCall { message, sink, .. } = &mut *call;
        let inline = message
            .as_mut()
            .and_then(|message| message.as_mut().get_mut(start..));
        let sink = sink.as_deref().map_or(&[][..], Pages::as_slice);
        if inline
            .and_then(|inline| self.set_arguments(inline, sink, layout))
            .is_none()
        {
            return Err(call);
        }
        // SAFETY: By the type invariant, the field is ours. The memory that `rq_arg` now points to
        // stays in the call, which nobody can change until sunrpc has released it.
        unsafe { (*self.thread).rq_xprt_ctxt = call.into_raw() };
        Ok(())
    }

    /// Points `rq_arg` at the call, or else leaves it alone.
    ///
    /// The head is a page at most, since `gss_read_proxy_verf` of older kernels would overflow.
    /// `pages` always has an entry, since `nfsd3_proc_symlink` looks at that even if it is empty.
    fn set_arguments(
        &self,
        inline: &mut [u8],
        sink: &[*mut bindings::page],
        layout: Option<CallLayout>,
    ) -> Option<()> {
        // SAFETY: By the type invariant, the field is ours.
        let arguments = unsafe { &mut (*self.thread).rq_arg };
        let sink_len = layout.map_or(0, |layout| layout.sink_len());
        let sink_size = layout.map_or(0, |layout| super::sink_size(layout, inline.len()));
        if sink_size > sink.len() * PAGE_SIZE
            || sink_len.max(inline.len()) > arguments.page_len as usize
        {
            return None;
        }
        let (head, pages, page_len, tail) = match layout {
            None => {
                let (head, rest) = inline.split_at_mut(inline.len().min(PAGE_SIZE));
                for (index, bytes) in rest.chunks(PAGE_SIZE).enumerate() {
                    // SAFETY: By the type invariant the thread has low-memory pages for `page_len`
                    // bytes, which we have seen to be enough.
                    unsafe {
                        let to = bindings::rpcrdma_page_address(*arguments.pages.add(index));
                        to.cast::<u8>()
                            .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                    }
                }
                (kvec(head), &[][..], rest.len(), kvec(&mut []))
            }
            Some(CallLayout::Split { position, len }) => {
                let (head, tail) = inline
                    .split_at_mut_checked(position)
                    .filter(|_| position <= PAGE_SIZE)?;
                (kvec(head), sink, len, kvec(tail))
            }
            Some(CallLayout::Flat { len }) => {
                let (first, rest) = sink.split_first()?;
                // SAFETY: The page is one of a `Pages`, and so is live and in low memory.
                let iov_base = unsafe { bindings::rpcrdma_page_address(*first) };
                let head = bindings::kvec {
                    iov_base,
                    iov_len: len.min(PAGE_SIZE),
                };
                (head, rest, len.saturating_sub(PAGE_SIZE), kvec(&mut []))
            }
        };
        if !pages.is_empty() {
            arguments.pages = pages.as_ptr().cast_mut();
        }
        (arguments.head, arguments.tail) = ([head], [tail]);
        arguments.page_base = 0;
        arguments.page_len = page_len as u32;
        arguments.len = (head.iov_len + page_len + tail.iov_len) as u32;
        arguments.buflen = arguments.len;
        Some(())
    }
}
