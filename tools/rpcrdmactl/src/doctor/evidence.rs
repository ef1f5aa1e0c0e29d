// SPDX-License-Identifier: GPL-2.0

//! What the probes of a server met.

use super::{host::Lack, lookup::Lookup, mountd::Mountd};
use std::io;

/// How far an RDMA connect and a NULL call got.
#[derive(Debug)]
pub enum Outcome {
    /// User space lacks something.
    Lacking(Lack),
    /// This host failed at what it was doing.
    Broken(&'static str, io::Error),
    /// No RDMA device serves the route.
    NoDevice,
    /// The server's address did not resolve to a neighbour.
    NoNeighbour,
    /// The fabric knows no path.
    NoPath(io::Error),
    Unanswered,
    NoListener,
    Refused(String),
    CallFailed(io::Error),
    /// With the NFS version, and what became of looking up the export or else the root.
    Answered(u32, Lookup),
}

#[derive(Debug)]
pub struct Attempt {
    pub device: Option<(String, u8)>,
    pub outcome: Outcome,
}

/// What a NULL call over TCP met.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tcp {
    Nfs,
    /// Something takes the connection, and gives no answer.
    Mute,
    /// The host is there, but NFS is not.
    HostOnly,
    Silent,
}

pub struct Evidence {
    pub attempt: Attempt,
    pub tcp: Tcp,
    pub mountd: Mountd,
    /// Whether the standard port answered over RDMA when the one that was named did not.
    pub standard_port_answers: bool,
}
