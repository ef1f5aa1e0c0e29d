// SPDX-License-Identifier: GPL-2.0

//! Where one attempt to connect goes.

use crate::proto::rails::line::Rail;
use core::net::{
    IpAddr,
    SocketAddr, //
};

#[derive(Clone, Copy)]
pub(super) struct Route {
    /// The mount's address.
    pub(super) server: SocketAddr,
    pub(super) rail: Option<Rail>,
    /// The address to connect from. Without one, routing chooses.
    pub(super) source: Option<IpAddr>,
}

impl Route {
    /// For a server that has no rails.
    pub(super) fn direct(server: SocketAddr) -> Self {
        Self {
            server,
            rail: None,
            source: None,
        }
    }

    pub(super) fn over(rail: Rail, server: SocketAddr) -> Self {
        Self {
            server,
            rail: Some(rail),
            source: rail.source,
        }
    }

    /// The address to connect to.
    pub(super) fn peer(&self) -> SocketAddr {
        self.rail.map_or(self.server, |rail| {
            (rail.destination, self.server.port()).into()
        })
    }
}
