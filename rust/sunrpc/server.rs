// SPDX-License-Identifier: GPL-2.0

//! Wraps `svc_xprt_class`, and `svc_xprt_ops` as the trait [`Server`].
//!
//! # Examples
//!
//! ```ignore
//! static CLASS: Class<Rdma> = Class::new(MODULE, Class::<Rdma>::RDMA, c"rdma", 1 << 20);
//!
//! impl Server for Rdma {
//!     fn class() -> &'static Class<Self> {
//!         &CLASS
//!     }
//!     // ...
//! }
//!
//! let registration = Registration::<Rdma>::new()?; // nfsd's `portlist` now takes `rdma 20049`.
//! ```

mod ops;
mod reply_pages;

pub(super) use self::ops::connection_of;

use self::ops::Ops;
use super::{
    SvcCall,
    SvcRqst,
    SvcXprt,
    XdrBuf, //
};
use crate::os::{
    bindings,
    fifo::Node,
    memory::StableBytes,
    net::Net,
    page_refs::ToDevice, //
};
use core::{
    marker::PhantomData,
    mem,
    net::SocketAddr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
    types::Opaque, //
};

/// The arguments of `xpo_create`.
pub(crate) struct ListenArgs {
    pub(crate) net: Net,
    pub(crate) address: SocketAddr,
    /// The size of the largest call that the service takes.
    pub(crate) max_call: usize,
}

/// A connection that a listener hands over.
pub(crate) struct Accepted<C> {
    pub(crate) connection: Arc<C>,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
}

/// A kind of server transport. Its functions are called in process context and may sleep.
pub(crate) trait Server: Sized + 'static {
    type Listener: Send + Sync;
    type Connection: Send + Sync;
    type Message: StableBytes + Send;
    type State: Send;

    fn class() -> &'static Class<Self>;

    /// Starts listening, and returns the address that was really taken.
    fn listen(xprt: Arc<SvcXprt>, args: ListenArgs) -> Result<(Arc<Self::Listener>, SocketAddr)>;

    fn stop_listening(listener: ArcBorrow<'_, Self::Listener>);

    fn accept(listener: ArcBorrow<'_, Self::Listener>) -> Option<Accepted<Self::Connection>>;

    /// Gives an accepted connection its transport.
    fn attach(connection: ArcBorrow<'_, Self::Connection>, xprt: Arc<SvcXprt>);

    /// Gives the thread a call, if there is one.
    fn recvfrom(
        connection: ArcBorrow<'_, Self::Connection>,
        thread: SvcRqst<'_, Self::Message, Self::State>,
    );

    /// Notes that a range of the reply holds a data item.
    fn result_payload(state: &mut Self::State, offset: usize, len: usize);

    /// Sends a reply. Several threads may do so at once, also after `detach`.
    fn sendto(
        connection: ArcBorrow<'_, Self::Connection>,
        message: &[u8],
        state: &mut Self::State,
        reply: &XdrBuf<'_, ToDevice>,
    );

    /// Takes back a call, answered or not.
    fn release_ctxt(
        connection: ArcBorrow<'_, Self::Connection>,
        call: Node<SvcCall<Self::Message, Self::State>>,
    );

    /// Ends the connection.
    fn detach(connection: ArcBorrow<'_, Self::Connection>);
}

/// An `svc_xprt_class`.
pub(crate) struct Class<S>(Opaque<bindings::svc_xprt_class>, PhantomData<S>);

// SAFETY: Only sunrpc changes the class, under its own lock.
unsafe impl<S> Sync for Class<S> {}

impl<S: Server> Class<S> {
    /// The identifier of RPC-over-RDMA.
    pub(crate) const RDMA: c_int = bindings::XPRT_TRANSPORT_RDMA;

    pub(crate) const fn new(
        module: &ThisModule,
        ident: c_int,
        name: &'static CStr,
        max_payload: u32,
    ) -> Self {
        let raw = bindings::svc_xprt_class {
            xcl_name: name.to_bytes_with_nul().as_ptr(),
            xcl_owner: module.as_ptr().cast(),
            xcl_ops: &Ops::<S>::TABLE,
            // SAFETY: Registration initializes the list.
            xcl_list: unsafe { mem::zeroed() },
            xcl_max_payload: max_payload,
            xcl_ident: ident,
        };
        Self(Opaque::new(raw), PhantomData)
    }
}

/// Offers `S` to sunrpc until dropped. Each transport holds a count of the module.
pub(crate) struct Registration<S: Server>(PhantomData<fn(S)>);

impl<S: Server> Registration<S> {
    /// Must be called once at most for each class, since sunrpc resets its list before it checks.
    pub(crate) fn new() -> Result<Self> {
        let class = S::class().0.get();
        // SAFETY: The class is static, and its list is null until it has been registered.
        unsafe {
            if !(*class).xcl_list.next.is_null() {
                return Err(EEXIST);
            }
            to_result(bindings::svc_reg_xprt_class(class))?;
        }
        Ok(Self(PhantomData))
    }
}

impl<S: Server> Drop for Registration<S> {
    fn drop(&mut self) {
        // SAFETY: `new` registered the class, which is static.
        unsafe { bindings::svc_unreg_xprt_class(S::class().0.get()) };
    }
}
