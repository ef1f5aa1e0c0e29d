// SPDX-License-Identifier: GPL-2.0

//! The server transport. Start with [`rpc`], which follows a call from its Receive to its reply.
//!
//! Each file imports only from those above it:
//!
//! | Files | Job |
//! |---|---|
//! | `settings`, `budget`, `clients`, `departures`, `service`, `probed_clients` | what all connections share |
//! | `listener_shared`, `sinks`, `call`, `callbacks`, `poll_handoff` | the parts of a connection |
//! | `connection` | its data |
//! | `flow_control`, `stopwatch`, `errors`, `rpc` | the steps of a call |
//! | `unvalidated`, `watchdog`, `accept` | the owner's steps |
//! | `events`, `history_files` | what an endpoint and procfs call |
//! | `listener`, `transport`, `backchannel` | what sunrpc calls |

#![forbid(unsafe_code)]

mod accept;
mod backchannel;
mod budget;
mod call;
mod callbacks;
mod clients;
mod connection;
mod departures;
mod errors;
mod events;
mod flow_control;
mod history_files;
mod listener;
mod listener_shared;
mod poll_handoff;
mod probed_clients;
mod rpc;
mod service;
mod settings;
mod sinks;
mod stopwatch;
mod transport;
mod unvalidated;
mod watchdog;

use self::{
    backchannel::Backchannel,
    history_files::HistoryFiles,
    service::{
        Services,
        SERVICES, //
    },
    transport::Rdma, //
};
use crate::{
    os::{
        global::Published,
        sysctl::Table, //
    },
    sunrpc::{
        client,
        server, //
    }, //
};
use kernel::prelude::*;

/// Keeps the server transport available to sunrpc.
pub(crate) struct Registration {
    _class: server::Registration<Rdma>,
    _backchannel_class: client::Registration<Backchannel>,
    _services: Published<Services>,
    _counters: Table,
    _files: HistoryFiles,
    _settings: Table,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        let services = Services::new()?;
        Ok(Self {
            _settings: settings::register()?,
            _counters: Table::counters(settings::DIRECTORY, services.clone())?,
            _files: HistoryFiles::new(&services)?,
            _services: SERVICES.publish(services)?,
            _backchannel_class: client::Registration::new()?,
            _class: server::Registration::new()?,
        })
    }
}
