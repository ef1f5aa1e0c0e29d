// SPDX-License-Identifier: GPL-2.0

//! A server transport's handle on its `svc_xprt`, and the calls that it gives to server threads.

use super::Flags;
use crate::{
    os::{
        bindings,
        fifo::Node,
        memory::StableBytes,
        pages::Pages, //
    },
    proto::gather::Layout, //
};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    ptr,
    slice, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        barrier::{
            smp_mb,
            Full, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    types::Opaque, //
};

/// Owns the memory of an `svc_xprt`, but no count of it.
///
/// So a transport's handlers can hold this without keeping sunrpc from freeing the transport.
///
/// # Invariants
///
/// `raw` is initialized. It is marked busy, so that nothing can queue it, until sunrpc has added
/// it to its service, and again for good once sunrpc has deleted it.
#[pin_data]
#[repr(C)]
pub(crate) struct SvcXprt {
    #[pin]
    pub(super) raw: Opaque<bindings::svc_xprt>,
    /// The `Arc` of the listener or connection. It is set before sunrpc can call us.
    pub(super) owner: UnsafeCell<*const c_void>,
    /// Is held while the transport is being queued, and is taken once when it is detached.
    ///
    /// Queueing goes on to use the service after the transport can be seen, and so be deleted.
    #[pin]
    pub(super) queueing: SpinLockIrq<()>,
}

// SAFETY: The methods use only atomic flags, a lock, and sunrpc's queueing.
unsafe impl Send for SvcXprt {}
// SAFETY: As above.
unsafe impl Sync for SvcXprt {}

impl SvcXprt {
    /// Makes the memory for a transport. The invariants hold once the caller has initialized `raw`.
    pub(super) fn allocate() -> Result<Arc<Self>> {
        let xprt = pin_init!(Self {
            raw: Opaque::zeroed(),
            owner: UnsafeCell::new(ptr::null()),
            queueing <- new_spinlock_irq!(()),
        });
        Arc::pin_init(xprt, GFP_KERNEL)
    }

    pub(super) fn flags(&self) -> Flags {
        // SAFETY: The word lives as long as `self`, and no caller keeps the result longer.
        unsafe { Flags::at(&raw mut (*self.raw.get()).xpt_flags) }
    }

    /// Says whether a server thread should come for a call or, on a listener, for a connection.
    ///
    /// The caller orders this against changes to what it has ready. It works in any context.
    pub(crate) fn set_ready(&self, ready: bool) {
        let flags = self.flags();
        let bit = match flags.test(bindings::XPT_LISTENER) {
            true => bindings::XPT_CONN,
            false => bindings::XPT_DATA,
        };
        match (flags.test(bit), ready) {
            (true, false) => flags.clear(bit),
            (false, true) => {
                flags.set(bit);
                smp_mb(Full);
                let _guard = self.queueing.lock();
                // SAFETY: By the invariants, this queues the transport only while it is in service,
                // and the guard keeps it so.
                unsafe { bindings::svc_xprt_enqueue(self.raw.get()) };
            }
            _ => {}
        }
    }

    /// Whether the peer has made a call that its service accepted. sunrpc limits how many
    /// connections may be without one.
    pub(crate) fn is_peer_valid(&self) -> bool {
        self.flags().test(bindings::XPT_PEER_VALID)
    }

    /// Has a server thread close the transport.
    pub(crate) fn close(&self) {
        let _guard = self.queueing.lock();
        // SAFETY: As above.
        unsafe { bindings::svc_xprt_deferred_close(self.raw.get()) };
    }
}

/// A call's message, and whatever else its transport needs to answer it.
///
/// It belongs to sunrpc from [`Incoming::load`] until the transport is told to release it, which
/// for a deferred call can be after the connection has ended.
pub(crate) struct Call<M, S> {
    pub(crate) message: Option<M>,
    /// How far into its pages the reply may have gaps, in bytes. So much is cleared beforehand.
    pub(crate) gap_reach: usize,
    pub(crate) state: S,
}

/// A server thread that is ready for a call.
///
/// # Invariants
///
/// For `'a`, `thread` is the current thread's, and is in `xpo_recvfrom`.
pub(crate) struct Incoming<'a, M, S> {
    thread: *mut bindings::svc_rqst,
    call: PhantomData<&'a mut Call<M, S>>,
}

impl<M: StableBytes, S> Incoming<'_, M, S> {
    /// # Safety
    ///
    /// The caller is `xpo_recvfrom` for a class whose calls have this type, and outlasts the result.
    pub(super) unsafe fn new(thread: *mut bindings::svc_rqst) -> Self {
        Self {
            thread,
            call: PhantomData,
        }
    }

    /// Gives the thread a call, whose inline part begins `start` bytes into its message.
    ///
    /// The thread reads the message in place, and swaps pages with `sink`. Only what would make the
    /// head longer than a page is copied, since `gss_read_proxy_verf` of older kernels would
    /// overflow. A layout that the message, the sink or the thread is too small for gives the call
    /// back.
    pub(crate) fn load(
        self,
        mut call: Node<Call<M, S>>,
        start: usize,
        layout: Layout,
        sink: Option<&mut Pages>,
    ) -> Result<(), Node<Call<M, S>>> {
        // SAFETY: By the invariants, these fields are ours.
        let (arguments, array, array_len) = unsafe {
            let thread = self.thread;
            (
                &mut (*thread).rq_arg,
                (*thread).rq_pages,
                (*thread).rq_maxpages,
            )
        };
        let inline = call
            .message
            .as_mut()
            .and_then(|message| message.as_mut().get_mut(start..));
        let parts = inline.and_then(|inline| match layout {
            Layout::Inline => {
                let (head, excess) = inline.split_at_mut(inline.len().min(PAGE_SIZE));
                Some((head, &*excess, &mut [][..]))
            }
            Layout::Split { position, .. } if position <= PAGE_SIZE => {
                let (head, tail) = inline.split_at_mut_checked(position)?;
                Some((head, &[][..], tail))
            }
            Layout::Split { .. } => None,
            Layout::Flat { .. } => Some((&mut [][..], &[][..], &mut [][..])),
        });
        let Some((head, excess, tail)) = parts else {
            return Err(call);
        };
        let page_len = layout.sink_len() + excess.len();
        let count = page_len.div_ceil(PAGE_SIZE);
        if count >= array_len || layout.sink_len() > sink.as_ref().map_or(0, |sink| sink.capacity())
        {
            return Err(call);
        }
        // SAFETY: The array has that many entries, and only this thread uses it.
        let pages = unsafe { slice::from_raw_parts_mut(array, count) };
        if let Some(sink) = sink {
            // SAFETY: The thread owns a page in each entry of its array, and takes ours in exchange.
            unsafe { sink.exchange(pages) };
        }
        for (bytes, page) in excess.chunks(PAGE_SIZE).zip(pages) {
            // SAFETY: The page is the thread's, and is in low memory.
            unsafe {
                let to = bindings::rpcrdma_page_address(*page).cast::<u8>();
                to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
        }

        let kvec = |bytes: &mut [u8]| bindings::kvec {
            iov_base: if bytes.is_empty() {
                ptr::null_mut()
            } else {
                bytes.as_mut_ptr().cast()
            },
            iov_len: bytes.len(),
        };
        (arguments.head, arguments.tail) = ([kvec(head)], [kvec(tail)]);
        (arguments.pages, arguments.page_len) = (array, page_len as u32);
        if let Layout::Flat { len } = layout {
            arguments.head[0] = bindings::kvec {
                // SAFETY: The array is never empty, and its pages are in low memory.
                iov_base: unsafe { bindings::rpcrdma_page_address(*array) },
                iov_len: len.min(PAGE_SIZE),
            };
            arguments.pages = array.wrapping_add(1);
            arguments.page_len = len.saturating_sub(PAGE_SIZE) as u32;
        }
        arguments.page_base = 0;
        arguments.len =
            (arguments.head[0].iov_len + arguments.tail[0].iov_len) as u32 + arguments.page_len;
        arguments.buflen = arguments.len;
        // SAFETY: The field is ours, and the message stays in the call until that is released.
        unsafe { (*self.thread).rq_xprt_ctxt = call.into_raw() };
        Ok(())
    }
}
