// SPDX-License-Identifier: GPL-2.0

//! The `rpc_xprt_ops` that call a [`Transport`]. The parent module has an example.

use super::{
    ConnectingTask,
    CreateArgs,
    MountKey,
    Transport, //
};
use crate::{
    os::{
        self,
        bindings,
        net::{
            read_address,
            Net, //
        },
        procfs::Output, //
    },
    sunrpc::{
        buffers::Buffers,
        callback::Callback,
        compat,
        names,
        request::fill_sparse_pages,
        xprt::Raw,
        Request,
        Xprt, //
    }, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    error::from_result,
    page::PAGE_SIZE,
    prelude::*,
    str::CString,
    sync::{
        atomic::Relaxed,
        rcu,
        Arc, //
    }, //
};

/// The trampolines. Each requires that sunrpc calls it, for a transport that `setup` made.
pub(super) struct Ops<T>(PhantomData<T>);

#[expect(
    clippy::missing_safety_doc,
    reason = "the requirement is stated on the type"
)]
impl<T: Transport> Ops<T> {
    const TIMEOUT: bindings::rpc_timeout = bindings::rpc_timeout {
        to_initval: 60 * bindings::RPCRDMA_HZ,
        to_maxval: 60 * bindings::RPCRDMA_HZ,
        to_increment: 0,
        to_retries: 0,
        to_exponential: 0,
    };

    const TABLE: bindings::rpc_xprt_ops = bindings::rpc_xprt_ops {
        set_buffer_size: None,
        reserve_xprt: Some(bindings::xprt_reserve_xprt),
        release_xprt: Some(compat::release_xprt),
        alloc_slot: Some(bindings::xprt_alloc_slot),
        free_slot: Some(bindings::xprt_free_slot),
        rpcbind: Some(bindings::rpcb_getport_async),
        set_port: Some(Self::set_port),
        connect: Some(Self::connect),
        get_srcaddr: Some(Self::get_srcaddr),
        get_srcport: Some(Self::get_srcport),
        buf_alloc: Some(Self::buf_alloc),
        buf_free: Some(Self::buf_free),
        prepare_request: Some(Self::prepare_request),
        send_request: Some(Self::send_request),
        abort_send_request: None,
        wait_for_reply_request: Some(Self::wait_for_reply),
        timer: Some(Self::timer),
        release_request: None,
        close: Some(Self::close),
        destroy: Some(Self::destroy),
        set_connect_timeout: None,
        print_stats: Some(Self::print_stats),
        enable_swap: Some(Self::enable_swap),
        disable_swap: Some(Self::disable_swap),
        inject_disconnect: Some(bindings::xprt_force_disconnect),
        bc_setup: Some(Self::bc_setup),
        bc_maxpayload: Some(Self::bc_maxpayload),
        bc_num_slots: Some(Self::bc_num_slots),
        bc_free_rqst: Some(Self::bc_free_rqst),
        bc_destroy: Some(Self::bc_destroy),
    };

    unsafe fn transport<'a>(xprt: *mut bindings::rpc_xprt) -> &'a T {
        // SAFETY: `setup` stored an `Arc<T>` here, and `destroy` is the last call to use it.
        unsafe { &*(*xprt.cast::<Raw>()).transport.cast() }
    }

    unsafe fn handle<'a>(xprt: *mut bindings::rpc_xprt) -> &'a Xprt {
        // SAFETY: `setup` stored an `Arc<Xprt>` here, and `destroy` is the last call to use it.
        unsafe { &*(*xprt.cast::<Raw>()).handle }
    }

    pub(super) unsafe extern "C" fn setup(
        arguments: *mut bindings::xprt_create,
    ) -> *mut bindings::rpc_xprt {
        // SAFETY: The arguments are valid during the call.
        unsafe { Self::create(&*arguments) }.unwrap_or_else(Error::to_ptr)
    }

    unsafe fn create(arguments: &bindings::xprt_create) -> Result<*mut bindings::rpc_xprt> {
        // sysfs can ask for a twin of a transport for callbacks, and holds no count of its
        // connection. Only nfsd, which does, names a source.
        if !arguments.bc_xprt.is_null() && arguments.srcaddr.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: The caller holds the address and the namespace.
        let (peer, net) = unsafe { (read_address(arguments.dstaddr)?, Net::get(arguments.net)) };
        let slots = T::slots();
        let handle = Xprt::new(&net, slots)?;
        let xprt = handle.raw;
        let class = T::class().raw.get();
        let serves_callbacks = !arguments.bc_xprt.is_null();
        // SAFETY: Nobody else knows the `rpc_xprt` yet, and what it points to is static.
        unsafe {
            (*xprt).ops = const { &Self::TABLE };
            (*xprt).timeout = const { &Self::TIMEOUT };
            (*xprt).xprt_class = class;
            // rpcbind knows RDMA services by their netid, on a stream protocol.
            (*xprt).prot = bindings::RPCRDMA_IPPROTO_TCP;
            (*xprt).max_payload = (1 << 20) + PAGE_SIZE;
            (*xprt).bind_timeout = Self::TIMEOUT.to_initval;
            (*xprt).connect_timeout = Self::TIMEOUT.to_initval;
            (*xprt).max_reconnect_timeout = Self::TIMEOUT.to_maxval;
            (*xprt).idle_timeout = if serves_callbacks {
                0
            } else {
                5 * 60 * bindings::RPCRDMA_HZ
            };
            names::set_all(xprt, peer, T::PROTOCOL)?;
        }
        if peer.port() != 0 || serves_callbacks {
            handle.state().set(bindings::XPRT_BOUND);
        }
        let transport = T::setup(
            handle.clone(),
            slots as usize,
            &CreateArgs { peer, arguments },
        )?;
        // SAFETY: `destroy` gives back the two references and the count of the module, of which
        // the caller holds one. The `svc_xprt` gives back its count of us when it is freed.
        unsafe {
            (*xprt.cast::<Raw>()).transport = transport.into_raw().cast();
            (*xprt.cast::<Raw>()).handle = handle.into_raw();
            bindings::__module_get((*class).owner);
            if serves_callbacks {
                (*xprt).bc_xprt = arguments.bc_xprt;
                (*arguments.bc_xprt).xpt_bc_xprt = bindings::xprt_get(xprt);
            }
        }
        Ok(xprt)
    }

    unsafe extern "C" fn destroy(xprt: *mut bindings::rpc_xprt) {
        // SAFETY: This is the last call, so it takes over the references that `setup` stored.
        unsafe {
            let handle = Arc::from_raw((*xprt.cast::<Raw>()).handle);
            let transport = Arc::<T>::from_raw((*xprt.cast::<Raw>()).transport.cast());
            transport.destroy();
            drop((transport, handle));
            bindings::module_put((*T::class().raw.get()).owner);
        }
    }

    unsafe extern "C" fn set_port(xprt: *mut bindings::rpc_xprt, port: c_ushort) {
        // SAFETY: The transport is being bound, and its strings are from `names`.
        unsafe {
            if let Ok(mut address) = read_address(&raw const (*xprt).addr) {
                address.set_port(port);
                // Without memory for new strings, the address still changes.
                let _ = names::set_port(xprt, address);
            }
        }
    }

    /// Looks at the main transport of an RPC client: its key, and whether it has a backchannel.
    ///
    /// # Safety
    ///
    /// The caller holds a count of `client`, unless that is null.
    unsafe fn mount_of(client: *mut bindings::rpc_clnt) -> (MountKey, bool) {
        if client.is_null() {
            return (MountKey::default(), false);
        }
        let _rcu = rcu::read_lock();
        // SAFETY: A transport's memory is freed only after a grace period. One of our class is from
        // `setup`, and so begins a `Raw`.
        unsafe {
            let main = bindings::rpcrdma_main_xprt(client);
            let is_ours = ptr::eq((*main).xprt_class, T::class().raw.get());
            (
                MountKey(main.addr()),
                is_ours && Raw::has_backchannel(main).load(Relaxed),
            )
        }
    }

    /// # Safety
    ///
    /// The task is running us, and holds the send lock of `xprt`.
    unsafe fn connecting_task(
        xprt: *mut bindings::rpc_xprt,
        task: *mut bindings::rpc_task,
    ) -> Result<ConnectingTask> {
        // SAFETY: The lock keeps sysfs from the address, and the task holds a count of its client.
        unsafe {
            let has = |flag: u32| u32::from((*task).tk_flags) & flag != 0;
            let timeout = match (*task).tk_client.is_null() {
                true => Self::TIMEOUT,
                false => *(*(*task).tk_client).cl_timeout,
            };
            let (mount, has_sessions) = Self::mount_of((*task).tk_client);
            Ok(ConnectingTask {
                peer: read_address(&raw const (*xprt).addr).map_err(|_| EHOSTUNREACH)?,
                started: os::ktime_to_millis((*task).tk_start),
                timeout: os::jiffies_to_millis(timeout.to_initval)
                    .saturating_mul(u64::from(timeout.to_retries) + 1),
                wants_cause: has(bindings::RPC_TASK_SOFTCONN),
                needs_route: has(bindings::RPC_TASK_NETUNREACH_FATAL),
                mount,
                has_sessions,
            })
        }
    }

    /// Each task comes here, and then waits on `pending` without the send lock.
    unsafe extern "C" fn connect(xprt: *mut bindings::rpc_xprt, task: *mut bindings::rpc_task) {
        // SAFETY: The task is running us, holds the send lock, and has been put on `pending`.
        unsafe {
            compat::allow_next_connect(Self::handle(xprt));
            let waiting = Self::connecting_task(xprt, task);
            if let Err(error) = waiting.and_then(|waiting| Self::transport(xprt).connect(waiting)) {
                bindings::rpc_wake_up_queued_task(&raw mut (*xprt).pending, task);
                (*task).tk_status = error.to_errno();
            }
        }
    }

    unsafe extern "C" fn get_srcaddr(
        xprt: *mut bindings::rpc_xprt,
        buffer: *mut c_char,
        room: usize,
    ) -> c_int {
        from_result(|| {
            // SAFETY: sunrpc calls this only for a transport of ours that it has not destroyed.
            let source = unsafe { Self::transport(xprt) }.source().ok_or(ENOTCONN)?;
            let text = CString::try_from_fmt(format_args!("{}", source.ip()))?;
            let text = Some(text.to_bytes_with_nul())
                .filter(|text| text.len() <= room)
                .ok_or(ENOSPC)?;
            // SAFETY: The buffer has `room` bytes, and the text is no longer.
            unsafe { ptr::copy_nonoverlapping(text.as_ptr(), buffer, text.len()) };
            Ok(text.len() as c_int - 1)
        })
    }

    unsafe extern "C" fn get_srcport(xprt: *mut bindings::rpc_xprt) -> c_ushort {
        // SAFETY: sunrpc calls this only for a transport of ours that it has not destroyed.
        let source = unsafe { Self::transport(xprt) }.source();
        source.map_or(0, |source| source.port())
    }

    unsafe extern "C" fn buf_alloc(task: *mut bindings::rpc_task) -> c_int {
        // SAFETY: The task has a request, and is running us.
        from_result(|| unsafe {
            let request = (*task).tk_rqstp;
            let xprt = (*(*task).tk_rqstp).rq_xprt;
            let grown = Buffers::attach(&Self::handle(xprt).spare_buffers, request)?;
            Self::handle(xprt).begin_rpc(request);
            if grown > 0 {
                Self::transport(xprt).buffers_grew(grown);
            }
            Ok(0)
        })
    }

    unsafe extern "C" fn buf_free(task: *mut bindings::rpc_task) {
        // SAFETY: The task has a request with our buffers, and is running us.
        unsafe {
            let request = (*task).tk_rqstp;
            let xprt = (*(*task).tk_rqstp).rq_xprt;
            if (*request).rq_reply_bytes_recvd == 0 || Buffers::users(request).is_in_use() {
                Self::transport(xprt).abandon(u32::from_be((*request).rq_xid));
            }
            Self::handle(xprt).end_rpc(request);
            Buffers::detach(&Self::handle(xprt).spare_buffers, request);
        }
    }

    /// Sends a callback's reply. Any other request gets its pages here, where a lack of memory
    /// holds up only its own task.
    unsafe extern "C" fn prepare_request(
        request: *mut bindings::rpc_rqst,
        raw: *mut bindings::xdr_buf,
    ) -> c_int {
        // SAFETY: This is `prepare_request` with these arguments, and the reply is not kept.
        let Some((xid, token, reply)) = (unsafe { Callback::reply(request, raw) }) else {
            // SAFETY: This is `prepare_request` for the buffer.
            return from_result(|| unsafe { fill_sparse_pages(raw) }.map(|()| 0));
        };
        // SAFETY: The request holds a count of its transport.
        unsafe { Self::transport((*request).rq_xprt) }.send_callback_reply(xid, token, &reply);
        compat::SENT_ALREADY.to_errno()
    }

    unsafe extern "C" fn send_request(request: *mut bindings::rpc_rqst) -> c_int {
        // SAFETY: The request is pinned, and is not a callback's, which `prepare_request` takes.
        from_result(|| unsafe {
            let call = Request::new(request);
            (*request).rq_xtime = bindings::rpcrdma_ktime_get();
            Self::transport((*request).rq_xprt).send_request(&call)?;
            (*request).rq_xmit_bytes_sent += (*request).rq_snd_buf.len as usize;
            Ok(0)
        })
    }

    /// `xprt_autoclose` marks the connection as gone before it calls `close`, so a task can be sent
    /// to encode its call again while the peer still reaches the buffer. Waiting in `close` would
    /// be too late for that, so the task itself waits, as the first thing when it wakes.
    unsafe extern "C" fn wait_for_reply(task: *mut bindings::rpc_task) {
        // SAFETY: The task has a request with our buffers, and is running us, so nothing looks at
        // its callback before we return.
        unsafe {
            bindings::xprt_wait_for_reply_request_def(task);
            let request = (*task).tk_rqstp;
            if Buffers::users(request).is_in_use() {
                (*Buffers::of(request)).on_wake = compat::run_on_wake(task, Self::woken);
            }
        }
    }

    unsafe extern "C" fn woken(task: *mut bindings::rpc_task) {
        // SAFETY: The task still has the request that `wait_for_reply` saw, and is running us.
        unsafe {
            let request = (*task).tk_rqstp;
            if let Some(callback) = (*Buffers::of(request)).on_wake.take() {
                callback(task);
            }
            if (*task).tk_status == ENOTCONN.to_errno() && Buffers::users(request).is_in_use() {
                Self::transport((*request).rq_xprt).close();
                Buffers::users(request).wait();
            }
        }
    }

    unsafe extern "C" fn timer(xprt: *mut bindings::rpc_xprt, task: *mut bindings::rpc_task) {
        // SAFETY: The task has a request with our buffers, and is running us.
        unsafe {
            let request = (*task).tk_rqstp;
            Self::transport(xprt).timer(u32::from_be((*request).rq_xid));
            // The task may go on to encode its call again, in the same memory.
            Buffers::users(request).wait();
        }
    }

    unsafe extern "C" fn close(xprt: *mut bindings::rpc_xprt) {
        // SAFETY: sunrpc calls this only for a transport of ours that it has not destroyed.
        unsafe { Self::transport(xprt) }.close();
    }

    unsafe extern "C" fn print_stats(xprt: *mut bindings::rpc_xprt, file: *mut bindings::seq_file) {
        // SAFETY: sunrpc holds a count of the transport, and calls this from a `show` callback.
        unsafe { Self::transport(xprt).print_stats(&Output::from_raw(file)) };
    }

    /// The count makes sunrpc, and [`Xprt::is_swapper`], allow the use of memory reserves.
    unsafe extern "C" fn enable_swap(xprt: *mut bindings::rpc_xprt) -> c_int {
        // SAFETY: sunrpc holds a count of the transport, and the field is an `atomic_t`.
        unsafe { bindings::rpcrdma_atomic_add(1, &raw mut (*xprt).swapper) };
        0
    }

    unsafe extern "C" fn disable_swap(xprt: *mut bindings::rpc_xprt) {
        // SAFETY: sunrpc holds a count of the transport, and the field is an `atomic_t`.
        unsafe { bindings::rpcrdma_atomic_add(-1, &raw mut (*xprt).swapper) };
    }

    /// Nothing is set aside for callbacks.
    unsafe extern "C" fn bc_setup(xprt: *mut bindings::rpc_xprt, _: c_uint) -> c_int {
        // SAFETY: sunrpc calls this only for a transport of ours that it has not destroyed.
        unsafe { Raw::has_backchannel(xprt) }.store(true, Relaxed);
        0
    }

    unsafe extern "C" fn bc_destroy(xprt: *mut bindings::rpc_xprt, _: c_uint) {
        // SAFETY: The caller holds a count of the transport.
        unsafe { bindings::rpcrdma_forget_callback_service(xprt) };
    }

    unsafe extern "C" fn bc_maxpayload(xprt: *mut bindings::rpc_xprt) -> usize {
        // SAFETY: sunrpc calls this only for a transport of ours that it has not destroyed.
        unsafe { Self::transport(xprt) }.bc_maxpayload()
    }

    unsafe extern "C" fn bc_num_slots(_: *mut bindings::rpc_xprt) -> c_uint {
        T::CALLBACK_SLOTS
    }

    unsafe extern "C" fn bc_free_rqst(request: *mut bindings::rpc_rqst) {
        // SAFETY: This is `bc_free_rqst` for the request.
        unsafe { Callback::free(request) };
    }
}
