// SPDX-License-Identifier: GPL-2.0

//! Why an endpoint ended. `docs/troubleshooting.md` lists the words that each reason displays as.

use crate::{
    ib::{
        QpEvent,
        Rejection,
        WcError,
        WcStatus, //
    },
    os::Errno, //
};
use core::fmt::{
    self,
    Display, //
};
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reason {
    /// Our own sunrpc has no more use for the connection.
    Closed,
    Disconnected,
    NoDevice,
    /// No device has the address that the connection must come from.
    NoSource,
    NoRoute,
    /// The peer's address is on our link, but nobody has it.
    NoNeighbour,
    /// InfiniBand's subnet administrator took too long to resolve the route.
    NoPathRecord,
    /// A step of the handshake took too long.
    NoAnswer,
    Unreachable,
    Rejected(Rejection),
    AddressChanged,
    DeviceRemoved,
    DeviceFatal,
    PortDown,
    QpEvent(QpEvent),
    Completion(WcError),
    Failed(Action, Error),
    DeviceLacks(Capability),
    GaveUp(Cause),
}

impl Reason {
    /// Explains an error from resolving an address or from connecting.
    pub(crate) fn from_cm_error(error: Error) -> Self {
        match error {
            ENODEV | EADDRNOTAVAIL => Self::NoDevice,
            ENETUNREACH | ENETDOWN => Self::NoRoute,
            ETIMEDOUT | EHOSTUNREACH => Self::NoNeighbour,
            ECONNREFUSED | ECONNRESET => Self::Rejected(Rejection::NO_LISTENER),
            _ => Self::Failed(Action::Connect, error),
        }
    }

    /// Whether this says only that the queue pair had failed already.
    pub(crate) fn is_flush(self) -> bool {
        matches!(self, Self::Completion(error) if error.status == WcStatus::FLUSHED)
    }

    pub(crate) fn is_no_listener(self) -> bool {
        matches!(self, Self::Rejected(rejection) if rejection.is_no_listener)
    }

    /// The error for a task that wants to know why it could not connect.
    ///
    /// Each is one that sunrpc retries for every other task. `mount.nfs` has a hint for `EPROTO`.
    pub(crate) fn errno(self) -> Error {
        match self {
            Self::NoDevice | Self::NoSource | Self::DeviceLacks(_) => EPROTO,
            Self::NoRoute => ENETUNREACH,
            Self::NoNeighbour | Self::NoPathRecord | Self::NoAnswer | Self::Unreachable => {
                EHOSTUNREACH
            }
            Self::Rejected(why) if why.is_stale => ENOTCONN,
            Self::Rejected(_) => ECONNREFUSED,
            // iWARP found its source port taken by TCP. The next attempt gets another.
            Self::Closed | Self::Failed(_, EADDRINUSE) => ENOTCONN,
            Self::Failed(_, ENOMEM) => ENOBUFS,
            _ => ECONNABORTED,
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Closed => f.write_str("this host closed the connection"),
            Self::Disconnected => f.write_str("the peer closed the connection"),
            Self::NoDevice => f.write_str("the route to it uses no interface with an RDMA device"),
            Self::NoSource => f.write_str("no RDMA device has its source address"),
            Self::NoRoute => f.write_str("there is no route to it"),
            Self::NoNeighbour => f.write_str("timed out: no host answers at that address"),
            Self::NoPathRecord => {
                f.write_str("timed out: the subnet administrator has given no path to it")
            }
            Self::NoAnswer => {
                f.write_str("timed out: no answer from an RDMA device at that address")
            }
            Self::Unreachable => {
                f.write_str("the peer is unreachable, or has moved to another adapter")
            }
            Self::Rejected(why) => write!(f, "the peer refused the connection ({why})"),
            Self::AddressChanged => f.write_str("the local address moved to another port"),
            Self::DeviceRemoved => f.write_str("the device was removed"),
            Self::DeviceFatal => f.write_str("the device reported a fatal error"),
            Self::PortDown => f.write_str("the port is down"),
            Self::QpEvent(event) => write!(
                f,
                "the device reported an error on the connection ({event})"
            ),
            Self::Completion(error) => describe_completion(error, f),
            Self::Failed(action, error) => write!(f, "{action} failed with {}", Errno(error)),
            Self::DeviceLacks(capability) => write!(f, "the device lacks {capability}"),
            Self::GaveUp(cause) => cause.fmt(f),
        }
    }
}

fn describe_completion(error: WcError, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match error.status {
        WcStatus::FLUSHED => f.write_str("the connection broke, and its work was flushed"),
        WcStatus::RETRIES_EXCEEDED => {
            f.write_str("the peer stopped responding (transport retries exceeded)")
        }
        WcStatus::LOCAL_LENGTH => f.write_str(
            "the peer sent a message larger than the inline threshold (local length error)",
        ),
        status => write!(f, "a work request failed ({status})"),
    }?;
    // An adapter's maker will ask for all three.
    write!(
        f,
        "; {}, status {}, vendor error {:#x}",
        error.opcode,
        error.status.code(),
        error.vendor_error
    )
}

/// What we were doing when a function of the kernel failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    CreateId,
    Connect,
    TakeRequest,
    QueueRequest,
    Accept,
    AllocateCallTable,
    AllocatePd,
    CreateQp,
    AllocateReceives,
    PostReceive,
    PostSend,
    RegisterMemory,
    DeregisterMemory,
    ReceiveCall,
    PrepareRead,
    MapChunk,
    SendReply,
    SendError,
    ReceiveCallback,
    AnswerCallback,
    RefuseCallback,
}

impl Action {
    /// For `map_err`.
    pub(crate) fn failed(self) -> impl Fn(Error) -> Reason {
        move |error| Reason::Failed(self, error)
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CreateId => "creating a connection id",
            Self::Connect => "connecting",
            Self::TakeRequest => "taking the request",
            Self::QueueRequest => "queueing the request",
            Self::Accept => "accepting",
            Self::AllocateCallTable => "allocating a table of calls",
            Self::AllocatePd => "allocating a protection domain",
            Self::CreateQp => "creating a queue pair",
            Self::AllocateReceives => "allocating receive buffers",
            Self::PostReceive => "posting a Receive",
            Self::PostSend => "posting a work request",
            Self::RegisterMemory => "registering memory",
            Self::DeregisterMemory => "deregistering memory",
            Self::ReceiveCall => "taking in a call",
            Self::PrepareRead => "preparing to read a chunk",
            Self::MapChunk => "mapping a chunk",
            Self::SendReply => "sending a reply",
            Self::SendError => "sending an error",
            Self::ReceiveCallback => "taking in a callback",
            Self::AnswerCallback => "answering a callback",
            Self::RefuseCallback => "refusing a callback",
        })
    }
}

/// Something that a device must have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Capability {
    Frwr,
    QueueDepth,
}

impl Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Frwr => "fast memory registration (FRWR)",
            Self::QueueDepth => "queues of a useful depth",
        })
    }
}

/// Why we chose to end a connection, or to refuse one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    // The client's.
    CallIgnored,
    ReplyChunkTooSmall,
    CallTimedOut,
    CallRepeated,
    CreditsAbandoned,
    FenceStuck,
    FenceUnsure,
    WrongKeyInvalidated,

    // Those of a client with rails.
    GreetingUnanswered,
    OtherServer,
    ServerUnproven,
    RailSilent,
    RailDown,

    // The server's.
    NoReadDepth,
    BacklogFull,
    NotAccepted,
    ClientStalled,
    CallbackRepeated,
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CallIgnored => "the server has not answered a call that was sent again",
            Self::ReplyChunkTooSmall => "a reply needs more room than was offered",
            Self::CallTimedOut => "a call timed out without a reply",
            Self::CallRepeated => "a call had to be sent again",
            Self::CreditsAbandoned => {
                "killed calls that were never answered hold most of the credits"
            }
            Self::FenceStuck => {
                "the send queue is stuck, and a killed call's memory had to be fenced"
            }
            Self::FenceUnsure => "the device has no other way to fence a cancelled call's memory",
            Self::WrongKeyInvalidated => {
                "the server invalidated the memory of a call that it was not answering"
            }
            Self::GreetingUnanswered => "it connects, but the server does not answer over it",
            Self::OtherServer => "it leads to another server than the mount's address does",
            Self::ServerUnproven => {
                "the server does not say who it is; if this is the same one, add trust to its rails"
            }
            Self::RailSilent => "it is silent, while the server answers on another rail",
            Self::RailDown => "its rail is down",
            Self::NoReadDepth => "it allows no RDMA Reads",
            Self::BacklogFull => "too many connections are waiting for an nfsd thread",
            Self::NotAccepted => "no nfsd thread came to accept it",
            Self::ClientStalled => "it has stalled, and neither takes replies nor gives data",
            Self::CallbackRepeated => "a callback had to be sent again",
        })
    }
}
