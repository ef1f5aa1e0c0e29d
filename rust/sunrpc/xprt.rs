// SPDX-License-Identifier: GPL-2.0

//! Wraps `rpc_xprt`: what a client transport tells sunrpc.
//!
//! # Examples
//!
//! ```ignore
//! xprt.connected();        // sunrpc starts to send.
//! return Err(xprt.block()); // From `send_request`, when there is no credit.
//! xprt.unblock();          // When a reply has brought one.
//! xprt.disconnected();     // sunrpc asks for a new connection, and sends its calls again.
//! ```

use super::{
    buffers::{
        Buffers,
        SpareBuffers, //
    },
    lock,
    names,
    AwaitingReply,
    Flags, //
};
use crate::{
    os::{
        self,
        ages::Ages,
        bindings,
        fifo::Fifo,
        net::Net,
        procfs::Output,
        Stat, //
    },
    proto::Micros, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            atomic_load,
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        barrier::{
            smp_mb,
            Full, //
        },
        new_spinlock,
        Arc, //
    }, //
};

/// What `xprt_alloc` allocates. From the end of `setup` until `destroy`, each pointer is an `Arc`.
#[repr(C)]
pub(super) struct Raw {
    xprt: bindings::rpc_xprt,
    pub(super) handle: *const Xprt,
    pub(super) transport: *const c_void,
    /// It is here and not in the handle, because `xprt_free` waits for a grace period.
    has_backchannel: AtomicFlag,
}

impl Raw {
    /// # Safety
    ///
    /// `xprt` is the start of a `Raw` whose memory lasts for `'a`.
    pub(super) unsafe fn has_backchannel<'a>(xprt: *mut bindings::rpc_xprt) -> &'a AtomicFlag {
        // SAFETY: The memory lasts, and `xprt_alloc` has zeroed it, which makes a flag false.
        unsafe { &(*xprt.cast::<Self>()).has_backchannel }
    }
}

/// Owns the memory of an `rpc_xprt`, but no count of it.
///
/// So a transport's workers can hold this without keeping sunrpc from destroying the transport.
/// After that, the methods find no task to act on.
///
/// # Invariants
///
/// `raw` is the start of a [`Raw`] from `xprt_alloc`, which only this value frees.
#[pin_data(PinnedDrop)]
pub(crate) struct Xprt {
    pub(super) raw: *mut bindings::rpc_xprt,
    #[pin]
    pub(super) spare_buffers: SpareBuffers,
    unanswered: Atomic<i32>,
    /// Of the RPCs that have buffers, and when the latest got them.
    ages: Ages,
    latest: Stat,
}

// SAFETY: An `rpc_xprt` can be freed on any thread.
unsafe impl Send for Xprt {}
// SAFETY: The methods use sunrpc's locks and atomics.
unsafe impl Sync for Xprt {}

impl Xprt {
    /// sunrpc allocates slots beyond this many for each RPC that needs one.
    const KEPT_SLOTS: u32 = 128;

    /// So many RPCs can have buffers when memory has run out.
    const KEPT_BUFFERS: usize = 2;

    pub(super) fn new(net: &Net, slots: u32) -> Result<Arc<Self>> {
        let kept = slots.min(Self::KEPT_SLOTS);
        let mut buffers = Fifo::default();
        for _ in 0..Self::KEPT_BUFFERS {
            buffers.push_back(Buffers::new()?);
        }
        // INVARIANT: The memory is new from `xprt_alloc`, and has the size of a `Raw`.
        let xprt = try_pin_init!(Self {
            spare_buffers <- new_spinlock!(buffers),
            unanswered: Atomic::new(0),
            ages: Ages::new(slots as usize)?,
            latest: Stat::default(),
            raw: {
                let (net, size) = (net.as_raw(), size_of::<Raw>());
                // SAFETY: The caller's `Net` holds a count of the namespace.
                let raw = unsafe { bindings::xprt_alloc(net, size, kept, slots) };
                ptr::NonNull::new(raw).ok_or(ENOMEM)?.as_ptr()
            },
        });
        Arc::pin_init(xprt, GFP_KERNEL)
    }

    pub(super) fn state(&self) -> Flags {
        // SAFETY: The word lives as long as `self`, and no caller keeps the result longer.
        unsafe { Flags::at(&raw mut (*self.raw).state) }
    }

    pub(crate) fn net(&self) -> Net {
        // SAFETY: The `rpc_xprt` holds a count of its namespace until it is freed.
        unsafe { Net::get((*self.raw).xprt_net) }
    }

    /// Frees the buffers that a burst of RPCs has left.
    pub(crate) fn trim_buffers(&self) {
        self.spare_buffers.lock().shrink_to(Self::KEPT_BUFFERS);
    }

    /// Whether the port comes from rpcbind, which a task asks again after `ECONNREFUSED`.
    pub(crate) fn uses_rpcbind(&self) -> bool {
        // SAFETY: We own the memory of the `rpc_xprt`. The field is a counter, so a stale value
        // does no harm.
        unsafe { (&raw const (*self.raw).stat.bind_count).read_volatile() > 0 }
    }

    /// Whether a swap file depends on this transport.
    pub(crate) fn is_swapper(&self) -> bool {
        // SAFETY: We own the memory of the `rpc_xprt`, and the field is an `atomic_t`.
        unsafe { atomic_load(&raw mut (*self.raw).swapper.counter, Relaxed) > 0 }
    }

    /// Whether the NFS client has set up a backchannel on it. It does that only for a session, and
    /// only on a mount's main transport.
    pub(crate) fn has_backchannel(&self) -> bool {
        // SAFETY: By the type invariant, we own the memory of the `Raw`.
        unsafe { Raw::has_backchannel(self.raw) }.load(Relaxed)
    }

    /// The RPCs that have been sent, on any connection, and that still wait for a reply. sunrpc
    /// sends these again on the next connection.
    pub(crate) fn unanswered(&self) -> usize {
        self.unanswered.load(Relaxed).try_into().unwrap_or(0)
    }

    /// Adds an RPC to [`Xprt::unanswered`] or takes it out, unless that has been done.
    ///
    /// # Safety
    ///
    /// The request has buffers from [`Buffers::attach`].
    pub(super) unsafe fn set_unanswered(
        &self,
        request: *mut bindings::rpc_rqst,
        is_unanswered: bool,
    ) {
        // SAFETY: By the safety requirements.
        if unsafe { Buffers::set_unanswered(request, is_unanswered) } {
            self.unanswered
                .add(if is_unanswered { 1 } else { -1 }, Relaxed);
        }
    }

    /// Starts an RPC's clock.
    ///
    /// # Safety
    ///
    /// The caller is `buf_alloc` for `request`, and has given it buffers.
    pub(super) unsafe fn begin_rpc(&self, request: *mut bindings::rpc_rqst) {
        let now = os::micros();
        self.latest.set(now as usize);
        // SAFETY: The request has our buffers, and nobody else knows of them yet.
        let buffers = unsafe { &mut *Buffers::of(request) };
        (buffers.began, buffers.ticket) = (now, self.ages.begin(now));
    }

    /// # Safety
    ///
    /// The caller is `buf_free` for `request`, which still has its buffers.
    pub(super) unsafe fn end_rpc(&self, request: *mut bindings::rpc_rqst) {
        // SAFETY: The request has our buffers. Only its task, which is running us, uses the ticket.
        unsafe {
            self.set_unanswered(request, false);
            self.ages
                .end(mem::take(&mut (*Buffers::of(request)).ticket));
        }
    }

    /// When the oldest RPC got its slot, whether it waits for a connection, a credit or its reply.
    pub(crate) fn oldest_rpc(&self) -> Option<Micros> {
        self.ages.oldest()
    }

    /// Whether there is no RPC, and none has begun for so long.
    pub(crate) fn is_unused_for(&self, time: Micros) -> bool {
        os::micros().saturating_sub(self.latest.get()) >= time && self.oldest_rpc().is_none()
    }

    /// How many RPCs wait for a slot.
    pub(crate) fn backlog(&self) -> usize {
        // SAFETY: We own the memory of the `rpc_xprt`. The field is a counter, so a stale value
        // does no harm.
        unsafe { (&raw const (*self.raw).backlog.qlen).read_volatile() as usize }
    }

    /// The number in the name of its folder in sysfs.
    pub(crate) fn id(&self) -> u32 {
        // SAFETY: We own the memory of the `rpc_xprt`, and only `xprt_alloc` sets the field.
        unsafe { (*self.raw).id }
    }

    /// Marks the requests that have been sent as belonging to an earlier connection.
    fn next_cookie(&self) {
        // SAFETY: We own the memory of the `rpc_xprt`, and take the lock that guards the field.
        unsafe {
            let _guard = lock(&raw mut (*self.raw).transport_lock);
            (*self.raw).connect_cookie = (*self.raw).connect_cookie.wrapping_add(1);
        }
    }

    /// Wakes the tasks that wait for an attempt. A task goes to sleep before it looks at the state,
    /// so it either sees the new one or is woken here.
    fn end_connecting(&self, status: Error) {
        smp_mb(Full);
        // SAFETY: We own the memory of the `rpc_xprt`, and this takes its locks itself.
        unsafe { bindings::xprt_wake_pending_tasks(self.raw, status.to_errno()) };
    }

    /// Reports that an attempt to connect has succeeded.
    pub(crate) fn connected(&self) {
        self.next_cookie();
        // SAFETY: We own the memory of the `rpc_xprt`, and only the one attempt under way writes
        // them.
        unsafe {
            let stat = &raw mut (*self.raw).stat;
            (*stat).connect_count += 1;
            let took = bindings::rpcrdma_jiffies().wrapping_sub((*stat).connect_start);
            (*stat).connect_time = (*stat).connect_time.wrapping_add(took);
        }
        // A task takes this lock after it has sent its call, so none can be woken here that already
        // waits for a reply, and would send its call again.
        // SAFETY: We own the memory of the `rpc_xprt`.
        let _guard = unsafe { lock(&raw mut (*self.raw).transport_lock) };
        self.state().set(bindings::XPRT_CONNECTED);
        self.end_connecting(EAGAIN);
    }

    /// Reports that an attempt to connect has failed, and wakes its tasks with `status`.
    pub(crate) fn connect_failed(&self, status: Error) {
        self.next_cookie();
        self.end_connecting(status);
    }

    /// Reports that the connection is gone. The tasks will encode and send their calls again.
    pub(crate) fn disconnected(&self) {
        self.next_cookie();
        // SAFETY: We own the memory of the `rpc_xprt`, and this takes its locks itself.
        unsafe { bindings::xprt_disconnect_done(self.raw) };
    }

    /// Stops all sending until [`Xprt::unblock`] or [`Xprt::disconnected`].
    ///
    /// Returns the error that `send_request` must then return.
    pub(crate) fn block(&self) -> Error {
        // SAFETY: We own the memory of the `rpc_xprt`. The lock orders this against
        // `xprt_disconnect_done`.
        let _guard = unsafe { lock(&raw mut (*self.raw).transport_lock) };
        if !self.state().test(bindings::XPRT_CONNECTED) {
            return ENOTCONN;
        }
        // SAFETY: We own the memory of the `rpc_xprt`, and this only sets a flag.
        unsafe { bindings::xprt_wait_for_buffer_space(self.raw) };
        EAGAIN
    }

    pub(crate) fn unblock(&self) {
        // SAFETY: We own the memory of the `rpc_xprt`, and this takes its locks itself.
        unsafe { bindings::xprt_write_space(self.raw) };
    }

    /// Shows the number of credits as sysfs's congestion window, which has no other use here.
    pub(crate) fn show_window(&self, credits: usize) {
        // SAFETY: We own the memory of the `rpc_xprt`. The field is only read for display.
        unsafe { (&raw mut (*self.raw).cwnd).write_volatile(credits << bindings::RPC_CWNDSHIFT) };
    }

    /// Finds the request that waits for the reply with this XID. A miss counts as a bad XID.
    ///
    /// While the result exists, the request is not found a second time.
    pub(crate) fn lookup(&self, xid: u32) -> Option<AwaitingReply<'_>> {
        AwaitingReply::lookup(self, xid)
    }

    /// Counts a reply to no call that was sent.
    pub(crate) fn count_bad_xid(&self) {
        // SAFETY: We own the memory of the `rpc_xprt`, and take the lock that guards the field.
        unsafe {
            let _guard = lock(&raw mut (*self.raw).queue_lock);
            (*self.raw).stat.bad_xids += 1;
        }
    }

    /// Writes the ten numbers that begin every connected transport's line in `mountstats`.
    pub(crate) fn write_statistics(&self, output: &Output<'_>) {
        // SAFETY: We own the memory of the `rpc_xprt`. The fields are counters, so a stale value
        // does no harm.
        let (stat, idle) = unsafe {
            let last_used = (&raw const (*self.raw).last_used).read_volatile();
            let idle = bindings::rpcrdma_jiffies().wrapping_sub(last_used);
            ((&raw const (*self.raw).stat).read_volatile(), idle)
        };
        let idle = idle * usize::from(self.state().test(bindings::XPRT_CONNECTED));
        let connecting = stat.connect_time / bindings::RPCRDMA_HZ;
        let idle = idle / bindings::RPCRDMA_HZ;
        write!(
            output,
            "0 {} {} {connecting} {idle} ",
            stat.bind_count, stat.connect_count
        );
        write!(output, "{} {} {} ", stat.sends, stat.recvs, stat.bad_xids);
        write!(output, "{} {}", stat.req_u, stat.bklog_u);
    }
}

#[pinned_drop]
impl PinnedDrop for Xprt {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: sunrpc never saw the `rpc_xprt` or has destroyed it, since it held a handle.
        unsafe {
            names::free_all(self.raw);
            bindings::xprt_free(self.raw);
        }
    }
}
