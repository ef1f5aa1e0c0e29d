// SPDX-License-Identifier: GPL-2.0

//! Why an endpoint ended, in words for the administrator.

use crate::{
    ib::{
        Failure,
        QueueEvent,
        Rejection, //
    },
    os::{
        Errno,
        Text, //
    }, //
};
use core::fmt;
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reason {
    /// Our own sunrpc has no more use for the connection.
    Closed,
    Disconnected,
    NoDevice,
    NoRoute,
    /// The peer's address is on our link, but nobody has it.
    NoNeighbour,
    /// A step of the handshake took too long.
    NoAnswer,
    Unreachable,
    Rejected(Rejection),
    AddressChanged,
    DeviceRemoved,
    DeviceFatal,
    PortDown,
    Queue(QueueEvent),
    Completion(Failure),
    /// What we were doing, and how it failed.
    Verb(&'static str, Error),
    /// The device lacks this.
    Unsuitable(&'static str),
    /// We chose to end the connection, because of this.
    GaveUp(&'static str),
}

impl Reason {
    pub(crate) const NO_FRWR: Self = Self::Unsuitable("fast memory registration (FRWR)");
    pub(crate) const SHALLOW: Self = Self::Unsuitable("queues of a useful depth");
    pub(crate) const NO_READS: Self = Self::GaveUp("it allows no RDMA Reads");

    /// The client's reasons for replacing a connection that works.
    pub(crate) const IGNORED: Self =
        Self::GaveUp("the server has not answered a call that was sent again");
    pub(crate) const NO_ROOM: Self = Self::GaveUp("a reply needs more room than was offered");

    /// The steps whose failures have tracepoints of their own.
    pub(crate) const MAKING_PD: &str = "allocating a protection domain";
    pub(crate) const MAKING_QP: &str = "creating a queue pair";
    pub(crate) const ACCEPTING: &str = "accepting";
    pub(crate) const POSTING_SEND: &str = "posting a work request";
    pub(crate) const POSTING_RECEIVE: &str = "posting a Receive";

    /// For `map_err`.
    pub(crate) fn verb(doing: &'static str) -> impl Fn(Error) -> Self {
        move |error| Self::Verb(doing, error)
    }

    /// Explains an error from resolving an address or from connecting.
    pub(crate) fn connecting(error: Error) -> Self {
        match error {
            ENODEV | EADDRNOTAVAIL => Self::NoDevice,
            ENETUNREACH | ENETDOWN => Self::NoRoute,
            ETIMEDOUT | EHOSTUNREACH => Self::NoNeighbour,
            ECONNREFUSED | ECONNRESET => Self::Rejected(Rejection {
                words: c"nothing listens",
                is_unserved: true,
            }),
            _ => Self::Verb("connecting", error),
        }
    }

    /// The error for a task that wants to know why it could not connect.
    ///
    /// Each is one that sunrpc retries for every other task. `mount.nfs` has a hint for `EPROTO`.
    pub(crate) fn errno(self) -> Error {
        match self {
            Self::NoDevice | Self::Unsuitable(_) => EPROTO,
            Self::NoRoute => ENETUNREACH,
            Self::NoNeighbour | Self::NoAnswer | Self::Unreachable => EHOSTUNREACH,
            Self::Rejected(_) => ECONNREFUSED,
            // iWARP found its source port taken by TCP. The next attempt gets another.
            Self::Closed | Self::Verb(_, EADDRINUSE) => ENOTCONN,
            Self::Verb(_, ENOMEM) => ENOBUFS,
            _ => ECONNABORTED,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Closed => "this host closed the connection",
            Self::Disconnected => "the peer closed the connection",
            Self::NoDevice => "the route to it uses no interface with an RDMA device",
            Self::NoRoute => "there is no route to it",
            Self::NoNeighbour => "timed out: no host answers at that address",
            Self::NoAnswer => "timed out: no answer from an RDMA device at that address",
            Self::Unreachable => "the peer is unreachable, or has moved to another adapter",
            Self::Rejected(Rejection { words, .. }) => {
                return write!(f, "the peer refused the connection ({})", Text(words))
            }
            Self::AddressChanged => "the local address moved to another port",
            Self::DeviceRemoved => "the device was removed",
            Self::DeviceFatal => "the device reported a fatal error",
            Self::PortDown => "the port is down",
            Self::Queue(QueueEvent::Failed(words) | QueueEvent::Dead(words)) => {
                return write!(
                    f,
                    "the device reported an error on the connection ({})",
                    Text(words)
                );
            }
            Self::Completion(Failure::Flushed) => "the connection broke, and its work was flushed",
            Self::Completion(Failure::Unacknowledged) => {
                "the peer stopped responding (transport retries exceeded)"
            }
            Self::Completion(Failure::LocalLength) => {
                "the peer sent a message larger than the inline threshold (local length error)"
            }
            Self::Completion(Failure::Other(words)) => {
                return write!(f, "a work request failed ({})", Text(words))
            }
            Self::Verb(doing, error) => return write!(f, "{doing} failed with {}", Errno(error)),
            Self::Unsuitable(need) => return write!(f, "the device lacks {need}"),
            Self::GaveUp(words) => words,
        })
    }
}
