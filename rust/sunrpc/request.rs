// SPDX-License-Identifier: GPL-2.0

//! A client's RPC as its transport sees it: its buffers, its call and its reply.

use super::{
    lock,
    Flags,
    XdrBuf,
    Xprt, //
};
use crate::{
    os::{
        self,
        bindings,
        fifo::Node,
        lease::Lender,
        memory::Block,
        pages::Pages, //
    },
    proto::nfs::Procedure, //
};
use core::marker::PhantomData;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        cmpxchg,
        Full, //
    }, //
};

/// The memory behind `rq_buffer` and `rq_rbuffer`, kept from one RPC to the next.
///
/// The call's block begins with a pointer to the node that holds this.
pub(super) struct Buffers {
    call: Block,
    reply: Block,
    lender: Lender,
    /// What sunrpc wants called when the task wakes, while something else stands in for that.
    on_wake: Option<unsafe extern "C" fn(*mut bindings::rpc_task)>,
}

impl Buffers {
    /// The size of sunrpc's own reserve of buffers, which every call of a writeback fits.
    const MIN_SIZE: usize = 2048;

    const LINK: usize = size_of::<*mut c_void>();

    pub(super) fn new() -> Result<Node<Self>> {
        Node::new(Self {
            call: Block::new(Self::MIN_SIZE)?,
            reply: Block::new(Self::MIN_SIZE)?,
            lender: Lender::new(),
            on_wake: None,
        })
    }

    /// Returns the bytes by which the blocks had to grow.
    fn fit(&mut self, call: usize, reply: usize) -> Result<usize> {
        let mut grown = 0;
        for (kept, needed) in [(&mut self.call, call), (&mut self.reply, reply)] {
            if kept.size() < needed {
                *kept = Block::new(needed.next_multiple_of(Self::MIN_SIZE))?;
                grown += needed;
            }
        }
        // What an encoder skips must not show an earlier call.
        self.call[..call].fill(0);
        Ok(grown)
    }

    /// Gives a request its buffers, and returns the bytes by which kept ones had to grow.
    ///
    /// # Safety
    ///
    /// The caller is `buf_alloc` for `request`.
    pub(super) unsafe fn attach(xprt: &Xprt, request: *mut bindings::rpc_rqst) -> Result<usize> {
        // SAFETY: The request is its task's, which is running us.
        let (call, reply) = unsafe { ((*request).rq_callsize + Self::LINK, (*request).rq_rcvsize) };
        let spare = xprt.spare_buffers.lock().pop_front();
        let mut node = spare.map_or_else(Self::new, Ok)?;
        let grown = match node.fit(call, reply) {
            Ok(grown) => grown,
            Err(error) => {
                xprt.spare_buffers.lock().push_front(node);
                return Err(error);
            }
        };
        let (call, reply) = (node.call.start(), node.reply.start());
        // SAFETY: The blocks are large enough and aligned, and stay until `detach`.
        unsafe {
            call.cast::<*mut c_void>().write(node.into_raw());
            (*request).rq_buffer = call.add(Self::LINK).cast();
            (*request).rq_rbuffer = reply.cast();
        }
        Ok(grown)
    }

    /// # Safety
    ///
    /// The request has buffers from [`Buffers::attach`].
    unsafe fn node(request: *mut bindings::rpc_rqst) -> *mut c_void {
        // SAFETY: `attach` put the pointer there.
        unsafe {
            (*request)
                .rq_buffer
                .byte_sub(Self::LINK)
                .cast::<*mut c_void>()
                .read()
        }
    }

    /// # Safety
    ///
    /// The request has buffers from [`Buffers::attach`], and keeps them for `'a`.
    pub(super) unsafe fn lender<'a>(request: *mut bindings::rpc_rqst) -> &'a Lender {
        // SAFETY: As the caller promises.
        unsafe { &(*Node::<Self>::raw_value(Self::node(request))).lender }
    }

    /// # Safety
    ///
    /// The request has buffers from [`Buffers::attach`]. Only its task may use the result.
    pub(super) unsafe fn on_wake(
        request: *mut bindings::rpc_rqst,
    ) -> *mut Option<unsafe extern "C" fn(*mut bindings::rpc_task)> {
        // SAFETY: As the caller promises.
        unsafe { &raw mut (*Node::<Self>::raw_value(Self::node(request))).on_wake }
    }

    /// Takes the buffers back, once every lease of the request's memory has ended.
    ///
    /// # Safety
    ///
    /// The caller is `buf_free` for `request`, which has buffers from [`Buffers::attach`].
    pub(super) unsafe fn detach(xprt: &Xprt, request: *mut bindings::rpc_rqst) {
        // SAFETY: The request is off all queues, so no new lease can be made, and it is not used
        // after this.
        let node = unsafe {
            Self::lender(request).wait();
            Node::from_raw(Self::node(request))
        };
        xprt.spare_buffers.lock().push_front(node);
    }
}

/// Makes a request's task exit with `error` at its next step.
///
/// # Safety
///
/// The request is pinned.
unsafe fn doom(request: *mut bindings::rpc_rqst, error: Error) {
    // SAFETY: The task is live, and sunrpc changes this field the same way. An earlier error stays.
    let _ = unsafe {
        cmpxchg(
            &raw mut (*(*request).rq_task).tk_rpc_status,
            0,
            error.to_errno(),
            Full,
        )
    };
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
            // SAFETY: There are no requirements.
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
pub(crate) struct Outgoing<'a>(*mut bindings::rpc_rqst, PhantomData<&'a ()>);

impl<'a> Outgoing<'a> {
    /// # Safety
    ///
    /// The caller is `send_request` for `request`, which `prepare_request` has seen, and outlasts
    /// `'a`.
    pub(super) unsafe fn new(request: *mut bindings::rpc_rqst) -> Self {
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

    /// Whether a signal can end the RPC, which is so if a process waits for it in person.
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

    /// The milliseconds that its reply is waited for.
    pub(crate) fn timeout(&self) -> u64 {
        // SAFETY: The request is pinned. A stale value does no harm.
        os::jiffies_to_millis(unsafe { (&raw const (*self.0).rq_timeout).read_volatile() })
    }

    pub(crate) fn xid(&self) -> u32 {
        // SAFETY: The request is pinned.
        u32::from_be(unsafe { (*self.0).rq_xid })
    }

    /// # Safety
    ///
    /// `raw` is one of the request's buffers.
    unsafe fn view(&self, raw: *const bindings::xdr_buf, direct: u32) -> XdrBuf<'a> {
        // SAFETY: By the invariants. `buf_free` waits for the lender.
        unsafe {
            let auth = (*(*self.0).rq_cred).cr_auth;
            // Integrity and privacy cover the whole message, so no item may be taken out of it.
            let wrapped =
                Flags::at(&raw mut (*auth).au_flags).test(bindings::RPCAUTH_AUTH_DATATOUCH);
            XdrBuf::new(
                raw,
                Some(Buffers::lender(self.0)),
                (*raw).flags & direct != 0 && !wrapped,
            )
        }
    }

    pub(crate) fn call(&self) -> XdrBuf<'a> {
        // SAFETY: This is the request's buffer.
        unsafe { self.view(&raw const (*self.0).rq_snd_buf, bindings::XDRBUF_WRITE) }
    }

    pub(crate) fn reply(&self) -> XdrBuf<'a> {
        // SAFETY: This is the request's buffer.
        unsafe { self.view(&raw const (*self.0).rq_rcv_buf, bindings::XDRBUF_READ) }
    }

    /// Fails this RPC alone. An error from `send` would go to whichever task is sending.
    pub(crate) fn fail(&self, error: Error) {
        // SAFETY: The request is pinned.
        unsafe { doom(self.0, error) };
    }
}

/// A request that waits for its reply.
///
/// # Invariants
///
/// The value holds a pin on `request`, which is `xprt`'s and was on its receive queue.
pub(crate) struct Awaiting<'a> {
    xprt: &'a Xprt,
    request: *mut bindings::rpc_rqst,
    /// The reply's length, once there is one to complete the request with.
    received: Option<usize>,
}

impl<'a> Awaiting<'a> {
    /// # Safety
    ///
    /// The caller gives up a pin that meets the type's invariants.
    pub(super) unsafe fn new(xprt: &'a Xprt, request: *mut bindings::rpc_rqst) -> Self {
        Self {
            xprt,
            request,
            received: None,
        }
    }

    fn buffer(&self) -> XdrBuf<'_> {
        // SAFETY: The pin keeps the buffer as it is. It got all its pages before it was queued.
        unsafe { XdrBuf::new(&raw const (*self.request).rq_rcv_buf, None, false) }
    }

    /// The first word of the reply buffer.
    pub(crate) fn first_word(&self) -> Option<u32> {
        self.buffer().word_at(0)
    }

    /// Copies what fits of `bytes` to the buffer at `at`, and returns where that ends.
    fn copy(&self, at: usize, bytes: &[u8]) -> Result<usize> {
        let buffer = self.buffer();
        let size = buffer.shape().len();
        let at = at.min(size);
        let bytes = &bytes[..bytes.len().min(size - at)];
        // SAFETY: This is the buffer for receiving, and the slice is no part of it.
        unsafe { buffer.write(at, bytes.as_ptr(), bytes.len()) }?;
        Ok(at + bytes.len())
    }

    fn finish(mut self, len: Result<usize>) {
        if let Err(error) = len {
            // SAFETY: The request is pinned.
            unsafe { doom(self.request, error) };
        }
        self.received = Some(len.unwrap_or(0));
    }

    /// Completes the RPC with a copy of `reply`. As on a socket, what does not fit is cut off.
    pub(crate) fn complete(self, reply: &[u8]) {
        let len = self.copy(0, reply);
        self.finish(len);
    }

    /// Like [`Awaiting::complete`], for a reply in the first `len` bytes of `pages`.
    pub(crate) fn complete_from(self, pages: &Pages, len: usize) {
        let buffer = self.buffer();
        let len = len.min(buffer.shape().len());
        let copied = pages.pieces(0, len, |from, range| {
            // SAFETY: This is the buffer for receiving, and the piece is in a page of our own.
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
            let (buffer, copy) = (
                &raw mut (*self.request).rq_rcv_buf,
                &raw mut (*self.request).rq_private_buf,
            );
            let head = (*buffer).head[0].iov_len.min(rest.len());
            for raw in [buffer, copy] {
                (*raw).buflen -= ((*raw).head[0].iov_len - head) as u32;
                (*raw).head[0].iov_len = head;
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

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        // SAFETY: We hold a pin, and take the lock that both calls require.
        unsafe {
            let _guard = lock(&raw mut (*self.xprt.raw).queue_lock);
            if let Some(len) = self.received {
                bindings::xprt_complete_rqst((*self.request).rq_task, len as c_int);
            }
            bindings::xprt_unpin_rqst(self.request);
        }
    }
}
