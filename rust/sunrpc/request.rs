// SPDX-License-Identifier: GPL-2.0

//! Wraps `rpc_rqst`: a client's RPC as its transport sees it, first to send it and then to complete
//! it.
//!
//! # Examples
//!
//! ```ignore
//! fn send_request(&self, request: &Request<'_>) -> Result {
//!     send(request.xid(), &request.call())
//! }
//!
//! // When the reply has come:
//! if let Some(request) = xprt.lookup(xid) {
//!     request.complete(reply);
//! }
//! ```

use super::{
    buffers::Buffers,
    lock,
    Flags,
    XdrBuf,
    Xprt, //
};
use crate::{
    os::{
        self,
        bindings,
        page_refs::{
            FromDevice,
            ToDevice, //
        },
        pages::Pages, //
    },
    proto::{
        nfs::Procedure,
        Micros,
        Millis, //
    }, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// Makes a request's task exit with `error`, unless it has been given another already.
///
/// This looks through all the tasks of its client, so it is only for rare errors.
///
/// # Safety
///
/// The request is pinned, and is a call's.
unsafe fn cancel_task(request: *mut bindings::rpc_rqst, error: Error) {
    extern "C" fn is_it(task: *const bindings::rpc_task, wanted: *const c_void) -> bool {
        ptr::addr_eq(task, wanted)
    }
    // SAFETY: The pin keeps the task, and the task of a call holds a count of its client.
    unsafe {
        let task = (*request).rq_task;
        bindings::rpc_cancel_tasks(
            (*task).tk_client,
            error.to_errno(),
            Some(is_it),
            task.cast(),
        );
    }
}

/// Allocates the pages that a caller left to the transport.
///
/// # Safety
///
/// The caller is `prepare_request` for `buffer`.
pub(super) unsafe fn fill_sparse_pages(buffer: *mut bindings::xdr_buf) -> Result {
    // SAFETY: The buffer is that of the task which is running us.
    let buffer = unsafe { &*buffer };
    if buffer.flags & bindings::XDRBUF_SPARSE_PAGES == 0 {
        return Ok(());
    }
    let flags = bindings::RPCRDMA_GFP_TRY | bindings::RPCRDMA_GFP_ZERO;
    for index in 0..((buffer.page_base + buffer.page_len) as usize).div_ceil(PAGE_SIZE) {
        // SAFETY: The array covers the range, and the caller frees what it finds there.
        let page = unsafe { &mut *buffer.pages.add(index) };
        if page.is_null() {
            // SAFETY: `alloc_page` has no requirements.
            *page = unsafe { bindings::rpcrdma_alloc_page(flags) };
        }
        if page.is_null() {
            return Err(ENOMEM);
        }
    }
    Ok(())
}

/// A call that is to be sent.
///
/// # Invariants
///
/// For `'a` the request is pinned, is encoded, and has buffers from [`Buffers::attach`]. Its reply
/// buffer lacks no page.
pub(crate) struct Request<'a>(*mut bindings::rpc_rqst, PhantomData<&'a ()>);

impl<'a> Request<'a> {
    /// # Safety
    ///
    /// The caller is `send_request` for `request`, which `prepare_request` has seen, and outlasts
    /// `'a`.
    pub(super) unsafe fn new(request: *mut bindings::rpc_rqst) -> Self {
        // INVARIANT: `xprt_transmit` pins the request, and `prepare_request` has filled its pages.
        Self(request, PhantomData)
    }

    pub(crate) fn procedure(&self) -> Procedure<'a> {
        // SAFETY: The pin keeps the task, whose procedure and its name outlive it.
        unsafe {
            let name = (*(*(*self.0).rq_task).tk_msg.rpc_proc).p_name;
            Procedure(match name.is_null() {
                true => b"",
                false => CStr::from_char_ptr(name).to_bytes(),
            })
        }
    }

    /// Whether a signal can end the RPC, which is so if it is synchronous.
    pub(crate) fn is_killable(&self) -> bool {
        // SAFETY: The pin keeps the task. Other flags may change meanwhile, but not this one.
        let flags = unsafe { (&raw const (*(*self.0).rq_task).tk_flags).read_volatile() };
        u32::from(flags) & bindings::RPC_TASK_ASYNC == 0
    }

    /// Whether the call has been sent before.
    pub(crate) fn is_resent(&self) -> bool {
        // SAFETY: The request is pinned, and the count includes this time.
        unsafe { (*self.0).rq_ntrans > 1 }
    }

    /// Notes that the call is on its way over `xprt`, which is its own. This comes before the reply can.
    pub(crate) fn mark_sent(&self, xprt: &Xprt) {
        // SAFETY: By the type invariant, the request has our buffers.
        unsafe { xprt.set_unanswered(self.0, true) };
    }

    /// When its RPC got a slot, and when it was handed to the transport this time.
    pub(crate) fn times(&self) -> (Micros, Micros) {
        // SAFETY: By the type invariant the request is pinned and has our buffers. Its task wrote
        // `began` before it queued the request, and our caller has written `rq_xtime`.
        unsafe {
            (
                (*Buffers::of(self.0)).began,
                os::ktime_to_micros((*self.0).rq_xtime),
            )
        }
    }

    /// How long its reply is waited for.
    pub(crate) fn timeout(&self) -> Millis {
        // SAFETY: The request is pinned. A stale value does no harm.
        os::jiffies_to_millis(unsafe { (&raw const (*self.0).rq_timeout).read_volatile() })
    }

    pub(crate) fn xid(&self) -> u32 {
        // SAFETY: By the type invariant, the request is pinned.
        u32::from_be(unsafe { (*self.0).rq_xid })
    }

    /// # Safety
    ///
    /// `raw` is one of the request's buffers, and `D` is [`ToDevice`] unless it is the reply's.
    unsafe fn view<D>(&self, raw: *const bindings::xdr_buf, ddp_flag: u32) -> XdrBuf<'a, D> {
        // SAFETY: By the type invariant the request is pinned and encoded, so it has a credential,
        // and its buffers describe live memory. `buf_free` waits for their users.
        unsafe {
            let auth = (*(*self.0).rq_cred).cr_auth;
            // Integrity and privacy cover the whole message, so no item may be taken out of it.
            let is_wrapped =
                Flags::at(&raw mut (*auth).au_flags).test(bindings::RPCAUTH_AUTH_DATATOUCH);
            XdrBuf::new(
                raw,
                Some(Buffers::users(self.0)),
                (*raw).flags & ddp_flag != 0 && !is_wrapped,
            )
        }
    }

    pub(crate) fn call(&self) -> XdrBuf<'a, ToDevice> {
        // SAFETY: The buffer is the request's, and is only to be read.
        unsafe { self.view(&raw const (*self.0).rq_snd_buf, bindings::XDRBUF_WRITE) }
    }

    pub(crate) fn reply(&self) -> XdrBuf<'a, FromDevice> {
        // SAFETY: The buffer is the request's, and is the one for its reply.
        unsafe { self.view(&raw const (*self.0).rq_rcv_buf, bindings::XDRBUF_READ) }
    }

    /// Fails this RPC alone. An error from `send_request` would go to whichever task is sending.
    pub(crate) fn fail(&self, error: Error) {
        // SAFETY: By the type invariant the request is pinned, and is a call's.
        unsafe { cancel_task(self.0, error) };
    }
}

/// A request that waits for its reply.
///
/// # Invariants
///
/// The value holds a pin on `request`, which is a call of `xprt`'s and was on its receive queue. It
/// has set `is_receiving` in the request's buffers, and so is the only one for the request.
pub(crate) struct AwaitingReply<'a> {
    xprt: &'a Xprt,
    request: *mut bindings::rpc_rqst,
    /// The reply's length, once there is one to complete the request with.
    received: Option<usize>,
}

impl<'a> AwaitingReply<'a> {
    /// Finds and pins the request that waits for this XID, unless it is being completed already.
    pub(super) fn lookup(xprt: &'a Xprt, xid: u32) -> Option<Self> {
        // SAFETY: The handle keeps the `rpc_xprt`. A request that is found under `queue_lock` is
        // encoded, and so has our buffers, whose flag that lock guards.
        unsafe {
            let _guard = lock(&raw mut (*xprt.raw).queue_lock);
            let request = bindings::xprt_lookup_rqst(xprt.raw, xid.to_be());
            if request.is_null() || (&raw mut (*Buffers::of(request)).is_receiving).replace(true) {
                return None;
            }
            bindings::xprt_pin_rqst(request);
            // INVARIANT: We have just set the flag and taken the pin.
            Some(Self {
                xprt,
                request,
                received: None,
            })
        }
    }

    fn buffer(&self) -> XdrBuf<'_, FromDevice> {
        // SAFETY: The pin keeps the reply's buffer. It got all its pages before it was queued.
        unsafe { XdrBuf::new(&raw const (*self.request).rq_rcv_buf, None, false) }
    }

    /// The first word of the reply buffer.
    pub(crate) fn first_word(&self) -> Option<u32> {
        // SAFETY: By the type invariant, nobody else copies to the buffer.
        unsafe { self.buffer().peek(0) }
    }

    /// Copies what fits of `bytes` to the buffer at `at`, and returns where that ends.
    fn copy(&self, at: usize, bytes: &[u8]) -> Result<usize> {
        let buffer = self.buffer();
        let size = buffer.layout().len();
        let at = at.min(size);
        let bytes = &bytes[..bytes.len().min(size - at)];
        // SAFETY: By the type invariant nobody else copies to the buffer, and the slice is no part
        // of it.
        unsafe { buffer.write(at, bytes.as_ptr(), bytes.len()) }?;
        Ok(at + bytes.len())
    }

    fn finish(mut self, len: Result<usize>) {
        if let Err(error) = len {
            // SAFETY: By the type invariant the request is pinned, and is a call's.
            unsafe { cancel_task(self.request, error) };
        }
        // A bad reply is completed too, or `mountstats` would take its call to be outstanding.
        self.received = Some(len.unwrap_or(0));
    }

    /// Completes the RPC with a copy of `reply`. As on a socket, what does not fit is cut off.
    pub(crate) fn complete(self, reply: &[u8]) {
        let mut len = self.copy(0, reply);
        if reply.len() % 4 != 0 {
            len = len.and_then(|end| self.end_on_word(end));
        }
        self.finish(len);
    }

    /// sunrpc refuses a reply that ends within a word, as one does whose READ data nfs-ganesha has
    /// padded. The word is filled up, or dropped if the buffer ends within it.
    #[cold]
    fn end_on_word(&self, end: usize) -> Result<usize> {
        let end = self.copy(end, &[0; 3][..end.next_multiple_of(4) - end])?;
        Ok(end - end % 4)
    }

    /// Like [`AwaitingReply::complete`], for a reply in the first `len` bytes of `pages`.
    pub(crate) fn complete_from(self, pages: &Pages, len: usize) {
        let buffer = self.buffer();
        let len = len.min(buffer.layout().len());
        let copied = pages.pieces(0, len, |from, range| {
            // SAFETY: By the type invariant nobody else copies to the buffer, and the piece is in a
            // page that only `pages` has.
            unsafe { buffer.write(range.start, from, range.len()) }
        });
        self.finish(copied.map(|()| len));
    }

    /// Completes the RPC with `len` bytes that are in its buffer already.
    pub(crate) fn complete_in_place(self, len: usize) {
        let len = self.copy(len, &[]);
        self.finish(len);
    }

    /// Completes an RPC whose pages already hold its data item, of `placed` bytes. `rest` is the
    /// reply without that item and its padding.
    pub(crate) fn complete_around(self, placed: usize, rest: &[u8]) {
        // The head's size is an estimate. If the real one is shorter, the decoder must be told,
        // or it would move the item to close the gap.
        // SAFETY: The pin keeps the task from its buffers, whose two copies must stay the same.
        let (head, item) = unsafe {
            let buffer = &raw mut (*self.request).rq_rcv_buf;
            let copy = &raw mut (*self.request).rq_private_buf;
            let head = (*buffer).head[0].iov_len.min(rest.len());
            for raw in [buffer, copy] {
                (*raw).buflen -= ((*raw).head[0].iov_len - head) as u32;
                (&raw mut (*raw).head[0].iov_len).write_volatile(head);
            }
            (
                head,
                placed.min((*buffer).page_len as usize).next_multiple_of(4),
            )
        };
        let (before, after) = rest.split_at(head);
        let len = self
            .copy(0, before)
            .and_then(|_| self.copy(head + item, after));
        self.finish(len);
    }

    pub(crate) fn fail(self, error: Error) {
        self.finish(Err(error));
    }
}

impl Drop for AwaitingReply<'_> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant we hold a pin, which keeps the buffers. We take the lock
        // that both calls and the flag require.
        unsafe {
            let _guard = lock(&raw mut (*self.xprt.raw).queue_lock);
            if let Some(len) = self.received {
                self.xprt.set_unanswered(self.request, false);
                bindings::xprt_complete_rqst((*self.request).rq_task, len as c_int);
            }
            (*Buffers::of(self.request)).is_receiving = false;
            bindings::xprt_unpin_rqst(self.request);
        }
    }
}
