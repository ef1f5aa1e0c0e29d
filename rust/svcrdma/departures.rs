// SPDX-License-Identifier: GPL-2.0

//! The latest connections that have ended, and requests that came to none, with their reasons.

use crate::{
    endpoint::{
        status::OrDash,
        Reason, //
    },
    ib::Port,
    os::{
        self,
        procfs::Output, //
    },
    proto::Millis, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        SpinLock, //
    }, //
};

/// Of each kind, so that clients which unmount do not push out those that failed.
const KEPT: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Departure {
    pub(super) id: u64,
    pub(super) peer: SocketAddr,
    pub(super) port: Option<Port>,
    /// The seconds since it was accepted, if it was.
    pub(super) lasted: Option<u64>,
    pub(super) reason: Reason,
}

impl Departure {
    /// A client that leaves in good order shows up as a disconnect or as a flush.
    pub(super) fn is_failure(&self) -> bool {
        !matches!(self.reason, Reason::Closed | Reason::Disconnected) && !self.reason.is_flush()
    }
}

#[derive(Clone, Copy)]
struct Entry {
    /// The key of its line.
    serial: u64,
    at: Millis,
    departure: Departure,
}

struct Log {
    /// The oldest first. It never grows past the room that it was made with.
    entries: KVVec<Entry>,
    count: u64,
}

pub(super) struct Departures(Pin<KBox<SpinLock<Log>>>);

impl Departures {
    pub(super) fn new() -> Result<Self> {
        let log = Log {
            entries: KVVec::with_capacity(2 * KEPT, GFP_KERNEL)?,
            count: 0,
        };
        Ok(Self(KBox::pin_init(new_spinlock!(log), GFP_KERNEL)?))
    }

    pub(super) fn note(&self, departure: Departure) {
        let Log { entries, count } = &mut *self.0.lock();
        let is_alike = |entry: &Entry| entry.departure.is_failure() == departure.is_failure();
        if entries.iter().filter(|entry| is_alike(entry)).count() == KEPT {
            if let Some(oldest) = entries.iter().position(is_alike) {
                let _ = entries.remove(oldest);
            }
        }
        *count += 1;
        let _ = entries.push_within_capacity(Entry {
            serial: *count,
            at: os::now(),
            departure,
        });
    }

    fn at(&self, from: u64) -> Option<Entry> {
        let log = self.0.lock();
        log.entries
            .iter()
            .find(|entry| entry.serial >= from)
            .copied()
    }

    /// The lowest key of a line that is not below `from`.
    pub(super) fn seek(&self, from: u64) -> Option<u64> {
        self.at(from).map(|entry| entry.serial)
    }

    pub(super) fn write_line(&self, key: u64, output: &Output<'_>) {
        let Some(Entry { at, departure, .. }) = self.at(key).filter(|entry| entry.serial == key)
        else {
            return;
        };
        let Departure {
            id,
            peer,
            port,
            lasted,
            reason,
        } = departure;
        let reason = if reason.is_flush() {
            Reason::Disconnected
        } else {
            reason
        };
        writeln!(
            output,
            "peer={peer} device={} port={} id={id} ago={} lasted={} failed={} reason=\"{reason}\"",
            OrDash(port),
            OrDash(port.map(|port| port.number)),
            os::now().saturating_sub(at) / 1000,
            OrDash(lasted),
            u8::from(departure.is_failure())
        );
    }
}
