// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over `ib_core` and `rdma_cm`, for reliable connections.
//!
//! Everything that uses a device keeps a [`Domain`] alive, and that keeps its [`CmId`] alive.
//! `rdma_cm` holds up a device's removal until its ids are gone, so nothing here can outlive its
//! device. Unless a method says otherwise, using or dropping one of these types may sleep.

mod buffer;
mod cm;
mod completion;
mod device;
mod listen;
mod queue_pair;
mod receive;
mod region;
mod send;
mod splice;
mod watch;
mod work;

pub(crate) use self::{
    buffer::Buffer,
    cm::{
        CmEvent,
        CmHandler,
        CmId,
        ReadDepths,
        Rejection, //
    },
    completion::{
        Failure,
        QueueEvent,
        QueueHandler, //
    },
    device::{
        DeviceKey,
        Domain,
        Limits,
        Port, //
    },
    listen::{
        ListenHandler,
        Listening,
        Request, //
    },
    queue_pair::{
        Capacity,
        Completion,
        QueuePair, //
    },
    receive::{
        Received,
        RECEIVE_BATCH, //
    },
    region::{
        Access,
        Free,
        Invalidated,
        Region,
        Registered, //
    },
    send::{
        Chain,
        Flushed,
        Retired,
        SendQueue,
        Ticket, //
    },
    splice::Splice,
    watch::{
        DeviceEvent,
        Watch,
        Watcher, //
    },
    work::{
        Op,
        Remote, //
    }, //
};

use kernel::prelude::*;

/// Wraps the result of one of the core's `*_msg` functions.
///
/// # Safety
///
/// `text` is a string constant of a module that this one depends on.
unsafe fn message(text: *const c_char) -> &'static CStr {
    // SAFETY: As the caller promises.
    unsafe { CStr::from_char_ptr(text) }
}
