// SPDX-License-Identifier: GPL-2.0

//! Wraps `xprt_class`, and `rpc_xprt_ops` as the trait [`Transport`].
//!
//! Flow control is the transport's own, through [`Xprt::block`]. sunrpc's congestion window is not
//! used, because it would hold up replies to callbacks and forgets the calls it has given up on.
//!
//! # Examples
//!
//! ```ignore
//! static CLASS: Class<Client> = Class::new(MODULE, Class::<Client>::RDMA, c"rdma", NETIDS);
//!
//! impl Transport for Client {
//!     fn class() -> &'static Class<Self> {
//!         &CLASS
//!     }
//!     // ...
//! }
//!
//! let registration = Registration::<Client>::new()?; // `mount -o rdma` works until it is dropped.
//! ```

mod ops;

use self::ops::Ops;
use super::{
    server::{
        self,
        Server, //
    },
    Request,
    XdrBuf,
    Xprt, //
};
use crate::{
    os::{
        bindings,
        page_refs::ToDevice,
        procfs::Output, //
    },
    proto::Millis, //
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

/// An `xprt_create`.
pub(crate) struct CreateArgs<'a> {
    pub(crate) peer: SocketAddr,
    arguments: &'a bindings::xprt_create,
}

impl CreateArgs<'_> {
    /// For a server's transport for callbacks: the connection that they are to go over.
    pub(crate) fn server_connection<S: Server>(&self) -> Option<Arc<S::Connection>> {
        // SAFETY: The pointer is null, or is from nfsd, which holds a count of it.
        unsafe { server::connection_of::<S>(self.arguments.bc_xprt) }
    }
}

/// The same for all the transports that a mount spreads its calls over. It gives no access to any.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct MountKey(usize);

/// A task that waits for a connection.
#[derive(Clone, Copy)]
pub(crate) struct ConnectingTask {
    pub(crate) peer: SocketAddr,
    pub(crate) started: Millis,
    /// How long all its retransmissions take, until its server counts as not responding.
    pub(crate) timeout: Millis,
    /// The task fails with the true error, as a mount's first call does, and does not just retry
    /// (`RPC_TASK_SOFTCONN`).
    pub(crate) wants_cause: bool,
    /// The task is to fail if there is no route, as in a container that has lost its network
    /// (`RPC_TASK_NETUNREACH_FATAL`).
    pub(crate) needs_route: bool,
    pub(crate) mount: MountKey,
    /// Whether that mount is known to have NFSv4.1's sessions; see [`Xprt::has_backchannel`].
    pub(crate) has_sessions: bool,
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

    fn setup(xprt: Arc<Xprt>, slots: usize, args: &CreateArgs<'_>) -> Result<Arc<Self>>;

    /// Starts an attempt unless one is under way. Each ends with [`Xprt::connected`] or
    /// [`Xprt::connect_failed`], and every task that still needs a connection then comes here
    /// again.
    ///
    /// An error goes to this task alone.
    fn connect(&self, task: ConnectingTask) -> Result;

    /// Sends a call. The error is that of [`Xprt::block`], or `ENOBUFS` to try again shortly.
    fn send_request(&self, request: &Request<'_>) -> Result;

    /// An RPC has ended without a reply. Its task will wait until nothing refers to its memory.
    fn abandon(&self, xid: u32);

    /// A call has had no reply in time. Its task will wait until nothing refers to its memory.
    fn timer(&self, xid: u32);

    /// Ends the connection or attempt, if there is one. This must not wait for a task.
    fn close(&self);

    /// sunrpc is done with the transport.
    fn destroy(&self);

    /// Notes that buffers kept for RPCs had to grow by this many bytes.
    fn buffers_grew(&self, _bytes: usize) {}

    /// Writes the transport's line in `mountstats`.
    fn print_stats(&self, _output: &Output<'_>) {}

    fn source(&self) -> Option<SocketAddr> {
        None
    }

    /// The largest callback and reply. This must not sleep.
    fn bc_maxpayload(&self) -> usize {
        0
    }

    /// Sends the reply to a callback from [`Xprt::deliver_callback`].
    fn send_callback_reply(&self, _xid: u32, _token: u64, _reply: &XdrBuf<'_, ToDevice>) {}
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
        raw.ident = ident;
        raw.owner = module.as_ptr().cast();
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
        // SAFETY: `new` registered the class, which is static.
        unsafe { bindings::xprt_unregister_transport(T::class().raw.get()) };
    }
}
