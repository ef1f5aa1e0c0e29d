// SPDX-License-Identifier: GPL-2.0

//! What became of a connection over a rail, and what that says of the rail.

use crate::{
    endpoint::{
        Cause,
        LocalEnd,
        Reason, //
    },
    ib::WcStatus,
    proto::{
        rails::{
            health::Fault,
            line::Rail, //
        },
        Millis, //
    }, //
};
use kernel::error::code::ENOMEM;

/// How far a connection got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Connecting,
    Greeting,
    Up,
}

/// A connection or an attempt that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Report {
    pub(crate) rail: Rail,
    pub(crate) local: Option<LocalEnd>,
    pub(crate) began: Millis,
    pub(crate) stage: Stage,
    pub(crate) reason: Reason,
}

impl Report {
    /// `None` if the rail is not to blame.
    pub(crate) fn fault(&self) -> Option<Fault> {
        Some(match (self.stage, self.reason) {
            (_, Reason::Closed | Reason::GaveUp(Cause::RailDown))
            | (Stage::Up, Reason::GaveUp(_)) => return None,
            // That may be the adapter's lack or the host's. Connections that work had better stay.
            (_, Reason::Failed(_, ENOMEM)) => Fault::Doubtful,
            (Stage::Connecting, _)
            | (_, Reason::PortDown | Reason::DeviceFatal | Reason::DeviceRemoved) => Fault::Broken,
            (Stage::Greeting, _) => Fault::Useless,
            (Stage::Up, Reason::Completion(error))
                if error.status == WcStatus::RETRIES_EXCEEDED =>
            {
                Fault::Broken
            }
            (Stage::Up, _) => Fault::Doubtful,
        })
    }
}
