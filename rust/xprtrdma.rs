// SPDX-License-Identifier: GPL-2.0

//! The client transport. Start with [`rpc`], which follows a call from its Send to its completion.
//!
//! Each file imports only from those above it:
//!
//! | Files | Job |
//! |---|---|
//! | `settings`, `route`, `dial`, `greeting` | reaching a server |
//! | `rails` | the several ways to one server, which all its mounts share |
//! | `statistics`, `path`, `routing`, `shared` | what lasts as long as a mount |
//! | `staging`, `calls`, `resends`, `connection`, `pools` | a connection's data |
//! | `stopwatch`, `flow_control`, `chunks`, `backchannel`, `moves`, `rpc` | the steps of a call |
//! | `watchdog`, `connect` | the owner's steps |
//! | `events` | what an endpoint calls |
//! | `transport` | what sunrpc calls |

#![forbid(unsafe_code)]

mod backchannel;
mod calls;
mod chunks;
mod connect;
mod connection;
mod dial;
mod events;
mod flow_control;
mod greeting;
mod moves;
mod path;
mod pools;
mod rails;
mod resends;
mod route;
mod routing;
mod rpc;
mod settings;
mod shared;
mod staging;
mod statistics;
mod stopwatch;
mod transport;
mod watchdog;

use self::transport::Client;
use crate::{
    os::sysctl::Table,
    sunrpc::client, //
};
use kernel::prelude::*;

/// Keeps the client transport available to sunrpc.
pub(crate) struct Registration {
    _class: client::Registration<Client>,
    _rails: rails::Registration,
    _settings: Table,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            _settings: settings::register()?,
            _rails: rails::Registration::new()?,
            _class: client::Registration::new()?,
        })
    }
}
