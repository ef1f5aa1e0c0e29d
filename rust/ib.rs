// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over `ib_core` and `rdma_cm`, for reliable connections. They know nothing of RPC.
//!
//! Everything that uses a device keeps a [`ProtectionDomain`] alive, and that keeps its [`CmId`]
//! alive. `rdma_cm` holds up a device's removal until its ids are gone, so nothing here can outlive
//! its device. Unless a method says otherwise, using or dropping one of these types may sleep.
//!
//! # Examples
//!
//! ```ignore
//! let pd = ProtectionDomain::new(id)?;
//! let mut qp = QueuePair::new(pd, &cache, &capacity, Probing::Untried, handler)?;
//! qp.post_receives(8)?;
//!
//! let message = qp.send().buffer()?;
//! qp.send().submit_one(Op::Send(message, None))?;
//! let posted = qp.send().post(false)?;
//! ```

mod buffer;
mod chain;
mod client;
mod cm;
mod compat;
mod completion;
mod device;
mod error;
mod lease;
mod ledger;
mod listen;
mod mapped_pages;
mod memory_region;
mod moderation;
mod protection_domain;
mod queue_pair;
mod receive;
mod send;
mod support;
mod work_request;

pub(crate) use self::{
    buffer::Buffer,
    chain::{
        WrChain,
        WrSlot, //
    },
    client::{
        has_devices,
        ClientRegistration,
        DeviceEvent,
        DeviceHandler, //
    },
    cm::{
        CmEvent,
        CmHandler,
        CmId,
        ReadDepths, //
    },
    completion::QueueHandler,
    device::{
        Device,
        DeviceKey,
        DeviceLimits,
        Port, //
    },
    error::{
        Opcode,
        QpEvent,
        Rejection,
        WcError,
        WcStatus, //
    },
    lease::{
        Lease,
        MappedWrites, //
    },
    listen::{
        ConnectRequest,
        ListenHandler,
        ListenId, //
    },
    mapped_pages::MappedPages,
    memory_region::{
        Access,
        Free,
        Invalidated,
        MemoryRegion,
        Registered, //
    },
    protection_domain::ProtectionDomain,
    queue_pair::{
        Completion,
        QpCapacity,
        QueuePair, //
    },
    receive::{
        Received,
        RECEIVE_BATCH, //
    },
    send::{
        Posted,
        SendDone,
        SendQueue, //
    },
    work_request::{
        Op,
        RemoteAddress, //
    }, //
};
