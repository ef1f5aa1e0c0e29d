// SPDX-License-Identifier: GPL-2.0

//! A client's RPC as its transport sees it: its buffers, its call and its reply.

use super::{
    lock,
    Flags,
    XdrBuf,
    Xprt, //
};
use crate::os::{
    bindings,
    fifo::Node,
    lease::Lender,
    memory::Block, //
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
}

impl Buffers {
    /// Most RPCs fit this, so that most buffers fit the next RPC.
    const MIN_SIZE: usize = 1024;

    const LINK: usize = size_of::<*mut c_void>();

    /// Gives a request its buffers, and returns the bytes by which kept ones had to grow.
    ///
    /// # Safety
    ///
    /// The caller is `buf_alloc` for `request`.
    pub(super) unsafe fn attach(xprt: &Xprt, request: *mut bindings::rpc_rqst) -> Result<usize> {
        // SAFETY: The request is its task's, which is running us.
        let (call, reply) = unsafe { ((*request).rq_callsize + Self::LINK, (*request).rq_rcvsize) };
        let block =
            |len: usize| Block::new(len.max(Self::MIN_SIZE).next_multiple_of(Self::MIN_SIZE));
        let spare = xprt.spare_buffers.lock().pop_front();
        let mut node = match spare {
            Some(node) => node,
            None => Node::new(Self {
                call: block(call)?,
                reply: block(reply)?,
                lender: Lender::new(),
            })?,
        };
        let (buffers, mut grown) = (&mut *node, 0);
        for (kept, needed) in [(&mut buffers.call, call), (&mut buffers.reply, reply)] {
            if kept.size() < needed {
                *kept = block(needed)?;
                grown += needed;
            }
        }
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

/// A call that is to be sent.
///
/// # Invariants
///
/// For `'a` the request is pinned, is encoded, and has buffers from [`Buffers::attach`]. Its reply
/// buffer lacks no page.
pub(crate) struct Outgoing<'a>(*mut bindings::rpc_rqst, PhantomData<&'a ()>);

impl<'a> Outgoing<'a> {
    /// Allocates the reply pages that the caller left to the transport.
    ///
    /// # Safety
    ///
    /// The caller is `send_request` for `request`, and outlasts `'a`.
    pub(super) unsafe fn new(request: *mut bindings::rpc_rqst) -> Result<Self> {
        // SAFETY: The request is pinned.
        let reply = unsafe { (*request).rq_rcv_buf };
        if reply.flags & bindings::XDRBUF_SPARSE_PAGES != 0 {
            for index in 0..((reply.page_base + reply.page_len) as usize).div_ceil(PAGE_SIZE) {
                // SAFETY: The array covers the range, and the caller frees what it finds there.
                let page = unsafe { &mut *reply.pages.add(index) };
                if page.is_null() {
                    // SAFETY: There are no requirements.
                    *page = unsafe { bindings::rpcrdma_alloc_page(bindings::RPCRDMA_GFP_TRY) };
                }
                if page.is_null() {
                    return Err(ENOBUFS);
                }
            }
        }
        Ok(Self(request, PhantomData))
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

    /// The reply buffer. One that still lacks pages belongs to a call that was never sent.
    pub(crate) fn buffer(&self) -> Result<XdrBuf<'_>> {
        // SAFETY: The pin keeps the buffer as it is.
        unsafe {
            let raw = &raw const (*self.request).rq_rcv_buf;
            let pages = (((*raw).page_base + (*raw).page_len) as usize).div_ceil(PAGE_SIZE);
            let sparse = (*raw).flags & bindings::XDRBUF_SPARSE_PAGES != 0;
            if sparse && (0..pages).any(|index| (*(*raw).pages.add(index)).is_null()) {
                return Err(EIO);
            }
            Ok(XdrBuf::new(raw, None, false))
        }
    }

    /// Copies what fits of `bytes` to the buffer at `at`, and returns where that ends.
    fn copy(&self, at: usize, bytes: &[u8]) -> Result<usize> {
        let buffer = self.buffer()?;
        let size = buffer.shape().len();
        let at = at.min(size);
        let bytes = &bytes[..bytes.len().min(size - at)];
        // SAFETY: This is the buffer for receiving.
        unsafe { buffer.write(at, bytes) }?;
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
