// SPDX-License-Identifier: GPL-2.0

//! The `svc_xprt_ops` that call a [`Server`]. The parent module has an example.

use super::{
    reply_pages,
    Accepted,
    ListenArgs,
    Server, //
};
use crate::{
    os::{
        bindings,
        fifo::Node,
        net::{
            raw_address,
            read_address,
            Net, //
        }, //
    },
    sunrpc::{
        compat::PageArrays,
        loan::Loan,
        Flags,
        SvcCall,
        SvcRqst,
        SvcXprt,
        XdrBuf, //
    }, //
};
use core::{
    marker::PhantomData,
    net::SocketAddr,
    ptr, //
};
use kernel::{
    prelude::*,
    str::CString,
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// The connection behind `xprt`, if it is one of `S`.
///
/// # Safety
///
/// `xprt` is null, or the caller holds a count of it.
pub(in crate::sunrpc) unsafe fn connection_of<S: Server>(
    xprt: *mut bindings::svc_xprt,
) -> Option<Arc<S::Connection>> {
    // SAFETY: A transport of this class that is no listener is one that `accept` made.
    unsafe {
        let is_ours = !xprt.is_null() && (*xprt).xpt_class == S::class().0.get();
        (is_ours && !Ops::<S>::is_listener(xprt))
            .then(|| Ops::<S>::owner::<S::Connection>(xprt).into())
    }
}

/// The trampolines. Each requires that sunrpc calls it, for a transport of `S`'s class.
pub(super) struct Ops<S>(PhantomData<S>);

#[expect(
    clippy::missing_safety_doc,
    reason = "the requirement is stated on the type"
)]
impl<S: Server> Ops<S> {
    pub(super) const TABLE: bindings::svc_xprt_ops = bindings::svc_xprt_ops {
        xpo_create: Some(Self::create),
        xpo_accept: Some(Self::accept),
        xpo_has_wspace: Some(Self::has_wspace),
        xpo_recvfrom: Some(Self::recvfrom),
        xpo_sendto: Some(Self::sendto),
        xpo_result_payload: Some(Self::result_payload),
        xpo_release_ctxt: Some(Self::release_ctxt),
        xpo_detach: Some(Self::detach),
        xpo_free: Some(Self::free),
        xpo_kill_temp_xprt: Some(Self::kill_temp_xprt),
        xpo_handshake: None,
    };

    unsafe fn is_listener(xprt: *mut bindings::svc_xprt) -> bool {
        // SAFETY: The transport is the start of an `SvcXprt`.
        unsafe { &*xprt.cast::<SvcXprt>() }
            .flags()
            .test(bindings::XPT_LISTENER)
    }

    /// `T` must be `S::Listener` for a listener, and `S::Connection` for a connection.
    unsafe fn owner<'a, T>(xprt: *mut bindings::svc_xprt) -> ArcBorrow<'a, T> {
        // SAFETY: `publish` stored this reference, and `free` is the last call to use it.
        unsafe { ArcBorrow::from_raw((*(*xprt.cast::<SvcXprt>()).owner.get()).cast()) }
    }

    /// Initializes a transport from [`SvcXprt::allocate`], with a count that must go to `publish`.
    unsafe fn initialize(
        xprt: Arc<SvcXprt>,
        net: *mut bindings::net,
        service: *mut bindings::svc_serv,
    ) -> Arc<SvcXprt> {
        // INVARIANT: This initializes `raw`, and marks the transport busy.
        // SAFETY: The namespace and the service are live, and the memory is ours.
        unsafe { bindings::svc_xprt_init(net, S::class().0.get(), xprt.raw.get(), service) };
        xprt
    }

    /// Turns a new transport over to sunrpc.
    unsafe fn publish<T>(
        xprt: Arc<SvcXprt>,
        owner: Option<Arc<T>>,
        local: SocketAddr,
    ) -> *mut bindings::svc_xprt {
        // SAFETY: sunrpc does not know the transport yet. `free` takes back both references.
        unsafe {
            *xprt.owner.get() = owner.map_or(ptr::null(), |owner| owner.into_raw().cast());
            let raw = xprt.into_raw().cast_mut().cast::<bindings::svc_xprt>();
            ((*raw).xpt_local, (*raw).xpt_locallen) = raw_address(local);
            raw
        }
    }

    unsafe extern "C" fn create(
        service: *mut bindings::svc_serv,
        net: *mut bindings::net,
        address: *mut bindings::sockaddr,
        _len: c_int,
        _flags: c_int,
    ) -> *mut bindings::svc_xprt {
        // SAFETY: The caller holds the service, the namespace, the address and a count of the
        // module. It drops that count after a failure, and so does freeing a transport.
        let create = || unsafe {
            let address = read_address(address)?;
            let xprt = Self::initialize(SvcXprt::allocate()?, net, service);
            xprt.flags().set(bindings::XPT_LISTENER);
            let args = ListenArgs {
                net: Net::get(net),
                address,
                max_call: (*service).sv_max_mesg as usize,
            };
            match S::listen(xprt.clone(), args) {
                Ok((listener, local)) => Ok(Self::publish(xprt, Some(listener), local)),
                Err(error) => {
                    xprt.detach();
                    bindings::__module_get((*S::class().0.get()).xcl_owner);
                    bindings::svc_xprt_put(Self::publish::<S::Listener>(xprt, None, address));
                    Err(error)
                }
            }
        };
        create().unwrap_or_else(Error::to_ptr)
    }

    unsafe extern "C" fn accept(listener: *mut bindings::svc_xprt) -> *mut bindings::svc_xprt {
        let Ok(room) = SvcXprt::allocate() else {
            return ptr::null_mut();
        };
        // SAFETY: Only a listener is asked to accept.
        let owner = unsafe { Self::owner(listener) };
        let Some(Accepted {
            connection,
            local,
            mut peer,
        }) = S::accept(owner)
        else {
            return ptr::null_mut();
        };
        // The reply cache knows a client by its address, and a reconnect comes from another port.
        peer.set_port(0);
        // SAFETY: The listener holds the namespace and the service, and the new transport is ours.
        unsafe {
            let xprt = Self::initialize(room, (*listener).xpt_net, (*listener).xpt_server);
            let raw = xprt.raw.get();
            ((*raw).xpt_remote, (*raw).xpt_remotelen) = raw_address(peer);
            if let Ok(text) = CString::try_from_fmt(format_args!("{}", peer.ip())) {
                let text = text.to_bytes_with_nul();
                let room = &mut (*raw).xpt_remotebuf;
                room.iter_mut().zip(text).for_each(|(to, from)| *to = *from);
            }
            // Without the first, nfsd refuses NFSv4. The second saves a cache lookup for each call.
            xprt.flags().set(bindings::XPT_CONG_CTRL);
            xprt.flags().set(bindings::XPT_CACHE_AUTH);
            S::attach(connection.as_arc_borrow(), xprt.clone());
            Self::publish(xprt, Some(connection), local)
        }
    }

    /// Always true: a transport without room for replies does not say that it has calls ready.
    unsafe extern "C" fn has_wspace(_: *mut bindings::svc_xprt) -> c_int {
        1
    }

    unsafe extern "C" fn recvfrom(thread: *mut bindings::svc_rqst) -> c_int {
        // SAFETY: The thread is ours, holds a count of its connection, and has marked it busy.
        unsafe {
            let xprt = (*thread).rq_xprt;
            (*thread).rq_xprt_ctxt = ptr::null_mut();
            let arrays = PageArrays::of(thread);
            S::recvfrom(Self::owner(xprt), SvcRqst::new(thread));
            bindings::svc_xprt_received(xprt);
            let Some(call) = Self::call(thread) else {
                return 0;
            };
            arrays.divide(thread);
            let loan = call.loan.take();
            if call.gap_reach == 0 {
                let loan = loan.or_else(|| Node::new(Loan::default()).ok());
                call.loan =
                    loan.and_then(|mut loan| loan.begin(thread, call.reach).ok().and(Some(loan)));
            }
            if call.loan.is_none() {
                reply_pages::clear(thread, arrays, call.gap_reach);
            }
            // There are no privileged ports to check, and the reply cache wants some protocol.
            let flags = Flags::at(&raw mut (*thread).rq_flags);
            if !flags.test(bindings::RQ_SECURE) || flags.test(bindings::RQ_LOCAL) {
                flags.set(bindings::RQ_SECURE);
                flags.clear(bindings::RQ_LOCAL);
            }
            (*thread).rq_prot = bindings::RPCRDMA_IPPROTO_MAX;
            bindings::svc_xprt_copy_addrs(thread, xprt);
            (*thread).rq_arg.len as c_int
        }
    }

    unsafe fn call<'a>(
        thread: *mut bindings::svc_rqst,
    ) -> Option<&'a mut SvcCall<S::Message, S::State>> {
        // SAFETY: The context is null, or a call from `SvcRqst::load` that only this thread has.
        unsafe {
            let context = (*thread).rq_xprt_ctxt;
            (!context.is_null()).then(|| &mut *Node::raw_value(context))
        }
    }

    unsafe extern "C" fn result_payload(
        thread: *mut bindings::svc_rqst,
        offset: c_uint,
        len: c_uint,
    ) -> c_int {
        // SAFETY: sunrpc calls this on the thread itself, while it builds its reply.
        if let Some(call) = unsafe { Self::call(thread) } {
            S::result_payload(&mut call.state, offset as usize, len as usize);
        }
        0
    }

    unsafe extern "C" fn sendto(thread: *mut bindings::svc_rqst) -> c_int {
        // SAFETY: The thread is ours, has finished its reply, and holds a count of its connection.
        unsafe {
            let Some(SvcCall {
                message: Some(message),
                gap_reach,
                loan,
                state,
                ..
            }) = Self::call(thread)
            else {
                return EINVAL.to_errno();
            };
            let xprt = (*thread).rq_xprt;
            if reply_pages::may_show_stale_bytes(thread, *gap_reach) {
                // That is how a client learns that it must ask again (RFC 8166, 4.5.4).
                (*xprt.cast::<SvcXprt>()).close();
            } else {
                let reply = XdrBuf::new(&raw const (*thread).rq_res, None, true);
                S::sendto(Self::owner(xprt), message.as_ref(), state, &reply);
            }
            // A deferred call's loan was to an earlier thread.
            let loan = loan.as_mut().filter(|_| (*thread).rq_deferred.is_null());
            match loan.is_some_and(|loan| loan.end(thread)) {
                true => reply_pages::keep(thread),
                false => reply_pages::give_up(thread, *gap_reach),
            }
        }
        0
    }

    unsafe extern "C" fn release_ctxt(xprt: *mut bindings::svc_xprt, context: *mut c_void) {
        if !context.is_null() {
            // SAFETY: A context is a call from `SvcRqst::load`, and so `xprt` is a connection.
            unsafe { S::release_ctxt(Self::owner(xprt), Node::from_raw(context)) };
        }
    }

    unsafe extern "C" fn detach(xprt: *mut bindings::svc_xprt) {
        // SAFETY: The transport is the start of an `SvcXprt`, and the flag tells its owner's type.
        unsafe {
            (*xprt.cast::<SvcXprt>()).detach();
            match Self::is_listener(xprt) {
                true => S::stop_listening(Self::owner(xprt)),
                false => S::detach(Self::owner(xprt)),
            }
        }
    }

    unsafe extern "C" fn free(raw: *mut bindings::svc_xprt) {
        // SAFETY: This is the last call, so it takes over the references that `publish` stored.
        unsafe {
            let xprt = Arc::from_raw(raw.cast::<SvcXprt>());
            let owner = *xprt.owner.get();
            match Self::is_listener(raw) {
                _ if owner.is_null() => {}
                true => drop(Arc::<S::Listener>::from_raw(owner.cast())),
                false => drop(Arc::<S::Connection>::from_raw(owner.cast())),
            }
        }
    }

    /// There is nothing to do before `detach`, which follows.
    unsafe extern "C" fn kill_temp_xprt(_: *mut bindings::svc_xprt) {}
}
