// SPDX-License-Identifier: GPL-2.0

//! Client transport classes: `rpc_xprt_ops` as a trait.
//!
//! Flow control is the transport's own, through [`Xprt::block`]. sunrpc's congestion window is not
//! used, because it would hold up replies to callbacks and forgets the calls it has given up on.

mod ops;

use self::ops::Ops;
use super::{
    server::{
        self,
        Server, //
    },
    Outgoing,
    XdrBuf,
    Xprt, //
};
use crate::os::{
    bindings,
    procfs::Output, //
};
use core::{
    marker::PhantomData,
    mem,
    net::SocketAddr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// What a transport is created for.
pub(crate) struct Purpose<'a> {
    pub(crate) peer: SocketAddr,
    arguments: &'a bindings::xprt_create,
}

impl Purpose<'_> {
    /// For a server's transport for callbacks: the connection that they are to go over.
    pub(crate) fn server_connection<S: Server>(&self) -> Option<Arc<S::Connection>> {
        // SAFETY: The pointer is null, or is from nfsd, which holds a count of it.
        unsafe { server::connection_of::<S>(self.arguments.bc_xprt) }
    }
}

/// A task that waits for a connection. Times are in milliseconds, as from [`crate::os::now`].
#[derive(Clone, Copy)]
pub(crate) struct Waiter {
    pub(crate) peer: SocketAddr,
    pub(crate) started: u64,
    /// How long all its retransmissions take, until its server counts as not responding.
    pub(crate) timeout: u64,
    /// The task fails with the true error, as a mount's first call does, and does not just retry.
    pub(crate) wants_cause: bool,
    /// The task is to fail if there is no route, as in a container that has lost its network.
    pub(crate) needs_route: bool,
}

/// A kind of client transport. Its methods are called in process context and may sleep.
pub(crate) trait Transport: Send + Sync + Sized + 'static {
    /// The protocol's name, which is also its IPv4 netid.
    const PROTOCOL: &'static str;

    /// How many callbacks the peer may send at once.
    const CALLBACK_SLOTS: u32 = 0;

    fn class() -> &'static Class<Self>;

    /// The most RPCs that a new transport takes at once.
    fn slots() -> u32;

    fn create(xprt: Arc<Xprt>, slots: usize, purpose: &Purpose<'_>) -> Result<Arc<Self>>;

    /// Starts an attempt unless one is under way. Each ends with [`Xprt::connected`] or
    /// [`Xprt::connect_failed`], and every task that still needs a connection then comes here again.
    ///
    /// An error goes to this task alone.
    fn connect(this: &Arc<Self>, waiter: Waiter) -> Result;

    /// Sends a call. The error is that of [`Xprt::block`], or `ENOBUFS` to try again shortly.
    fn send(&self, call: &Outgoing<'_>) -> Result;

    /// An RPC has ended without a reply. Its task will wait until its leases have been dropped.
    fn abandon(&self, xid: u32);

    /// A call has had no reply in time. Its task will wait until its leases have been dropped.
    fn timed_out(&self, xid: u32);

    /// Ends the connection or attempt, if there is one. This must not wait for a task.
    fn close(&self);

    /// sunrpc is done with the transport.
    fn destroy(&self);

    /// Notes that buffers kept for RPCs had to grow by this many bytes.
    fn buffers_grew(&self, _bytes: usize) {}

    /// Writes the transport's line in `mountstats`.
    fn write_statistics(&self, _output: &Output<'_>) {}

    fn source(&self) -> Option<SocketAddr> {
        None
    }

    /// The largest callback and reply. This must not sleep.
    fn callback_payload(&self) -> usize {
        0
    }

    /// Sends the reply to a callback from [`Xprt::deliver_callback`].
    fn answer_callback(&self, _xid: u32, _token: u64, _reply: &XdrBuf<'_>) {}
}

/// An `xprt_class`, which ends in a flexible array of netids.
#[repr(C)]
pub(crate) struct Class<T> {
    raw: Opaque<bindings::xprt_class>,
    netids: [*const c_char; 3],
    transport: PhantomData<T>,
}

// SAFETY: Only sunrpc changes the class, under its own lock.
unsafe impl<T> Sync for Class<T> {}

impl<T: Transport> Class<T> {
    /// The identifier of RPC-over-RDMA.
    pub(crate) const RDMA: c_int = bindings::XPRT_TRANSPORT_RDMA;

    /// The identifier of a server's callbacks over RPC-over-RDMA.
    pub(crate) const RDMA_CALLBACKS: c_int = bindings::XPRT_TRANSPORT_BC_RDMA;

    /// An empty netid ends the list.
    pub(crate) const fn new(
        module: &ThisModule,
        ident: c_int,
        name: &CStr,
        netids: [&'static CStr; 2],
    ) -> Self {
        // SAFETY: Registration initializes the list, and the rest is set here.
        let mut raw: bindings::xprt_class = unsafe { mem::zeroed() };
        (raw.ident, raw.owner) = (ident, module.as_ptr().cast());
        raw.setup = Some(Ops::<T>::setup);
        let (name, mut index) = (name.to_bytes_with_nul(), 0);
        while index < name.len() {
            raw.name[index] = name[index];
            index += 1;
        }
        Self {
            raw: Opaque::new(raw),
            netids: [
                netids[0].to_bytes_with_nul().as_ptr(),
                netids[1].to_bytes_with_nul().as_ptr(),
                &0,
            ],
            transport: PhantomData,
        }
    }
}

/// Offers `T` to sunrpc until dropped. Each transport holds a count of the module.
pub(crate) struct Registration<T: Transport>(PhantomData<T>);

impl<T: Transport> Registration<T> {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: The class is static. sunrpc refuses an identifier that is taken.
        to_result(unsafe { bindings::xprt_register_transport(T::class().raw.get()) })?;
        Ok(Self(PhantomData))
    }
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The class is registered.
        unsafe { bindings::xprt_unregister_transport(T::class().raw.get()) };
    }
}
