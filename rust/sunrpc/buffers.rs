// SPDX-License-Identifier: GPL-2.0

//! Wraps `rq_buffer` and `rq_rbuffer`: the memory for the head and tail of a call and of its reply.
//!
//! It also holds what else we keep for each request, since sunrpc allocates the `rpc_rqst` itself.
//!
//! # Examples
//!
//! ```ignore
//! // In `buf_alloc`, and then in `buf_free`:
//! unsafe { Buffers::attach(spare, request) }?;
//! unsafe { Buffers::detach(spare, request) }; // Waits until no device uses the RPC's memory.
//! ```

use super::compat::TaskAction;
use crate::{
    os::{
        ages::Ticket,
        bindings,
        fifo::{
            Fifo,
            Node, //
        },
        memory::SlabBuffer,
        use_count::UseCount, //
    },
    proto::Micros, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        SpinLock, //
    }, //
};

/// The buffers that a transport keeps from one RPC to the next.
pub(super) type SpareBuffers = SpinLock<Fifo<Buffers>>;

/// The call's buffer begins with a pointer to the node that holds this.
pub(super) struct Buffers {
    call: SlabBuffer,
    reply: SlabBuffer,
    /// Counts the references to any of the RPC's memory, its pages included.
    users: UseCount,
    /// What sunrpc wants called when the task wakes, while something else stands in for that. Only
    /// the task uses it.
    pub(super) on_wake: TaskAction,
    /// Whether there is an [`super::AwaitingReply`] for the request. It is under `queue_lock`.
    pub(super) is_receiving: bool,
    /// Whether the call has been sent and has no reply, and so counts in [`super::Xprt::unanswered`].
    is_unanswered: AtomicFlag,
    /// When the RPC got the buffers, and its place among those that have some. Only the task writes
    /// these, while the request is on no queue.
    pub(super) began: Micros,
    pub(super) ticket: Ticket,
}

impl Buffers {
    /// The size of sunrpc's own reserve of buffers, which every call of a writeback fits.
    const MIN_SIZE: usize = 2048;
    const LINK: usize = size_of::<*mut c_void>();

    pub(super) fn new() -> Result<Node<Self>> {
        Node::new(Self {
            call: SlabBuffer::new(Self::MIN_SIZE)?,
            reply: SlabBuffer::new(Self::MIN_SIZE)?,
            users: UseCount::new(),
            on_wake: None,
            is_receiving: false,
            is_unanswered: AtomicFlag::new(false),
            began: 0,
            ticket: Ticket::default(),
        })
    }

    /// Returns the bytes by which the buffers had to grow.
    fn fit(&mut self, call: usize, reply: usize) -> Result<usize> {
        let mut grown = 0;
        for (kept, needed) in [(&mut self.call, call), (&mut self.reply, reply)] {
            if kept.size() < needed {
                *kept = SlabBuffer::new(needed.next_multiple_of(Self::MIN_SIZE))?;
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
    pub(super) unsafe fn attach(
        spare: &SpareBuffers,
        request: *mut bindings::rpc_rqst,
    ) -> Result<usize> {
        // SAFETY: The request is its task's, which is running us.
        let (call, reply) = unsafe { ((*request).rq_callsize + Self::LINK, (*request).rq_rcvsize) };
        let kept = spare.lock().pop_front();
        let mut node = kept.map_or_else(Self::new, Ok)?;
        let grown = match node.fit(call, reply) {
            Ok(grown) => grown,
            Err(error) => {
                spare.lock().push_front(node);
                return Err(error);
            }
        };
        let call = node.call.start();
        let reply = node.reply.start();
        // SAFETY: The buffers are large enough and aligned, and stay until `detach`.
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
        // SAFETY: `attach` put the pointer in front of `rq_buffer`.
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
    /// The request has buffers from [`Buffers::attach`].
    pub(super) unsafe fn of(request: *mut bindings::rpc_rqst) -> *mut Self {
        // SAFETY: The request has buffers, so its node is one that `attach` gave up.
        unsafe { Node::raw_value(Self::node(request)) }
    }

    /// # Safety
    ///
    /// The request has buffers from [`Buffers::attach`], and keeps them for `'a`.
    pub(super) unsafe fn users<'a>(request: *mut bindings::rpc_rqst) -> &'a UseCount {
        // SAFETY: The buffers last for `'a`, and nothing borrows this field mutably meanwhile.
        unsafe { &(*Self::of(request)).users }
    }

    /// Notes whether the call is without a reply, and returns whether that is a change.
    ///
    /// # Safety
    ///
    /// The request has buffers from [`Buffers::attach`].
    pub(super) unsafe fn set_unanswered(
        request: *mut bindings::rpc_rqst,
        is_unanswered: bool,
    ) -> bool {
        // SAFETY: The request has buffers, and nothing borrows this field mutably meanwhile.
        let flag = unsafe { &(*Self::of(request)).is_unanswered };
        flag.load(Relaxed) != is_unanswered && flag.xchg(is_unanswered, Relaxed) != is_unanswered
    }

    /// Takes the buffers back, once nothing uses the request's memory.
    ///
    /// # Safety
    ///
    /// The caller is `buf_free` for `request`, which has buffers from [`Buffers::attach`].
    pub(super) unsafe fn detach(spare: &SpareBuffers, request: *mut bindings::rpc_rqst) {
        // SAFETY: The request is off all queues, so it can get no new user, and its buffers are not
        // used after this.
        let node = unsafe {
            Self::users(request).wait();
            Node::from_raw(Self::node(request))
        };
        spare.lock().push_front(node);
    }
}
