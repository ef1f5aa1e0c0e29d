// SPDX-License-Identifier: GPL-2.0

//! The parts of log lines and of the status file that both sides share.

use super::LocalEnd;
use crate::{
    ib::Port,
    os::{
        compat::GFP_TRY,
        procfs::Output,
        Stat, //
    }, //
};
use core::{
    fmt,
    net::SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        SpinLock, //
    }, //
};

/// Displays as ` on DEVICE`, or as nothing if no device is known.
pub(crate) struct OnDevice(pub(crate) Option<LocalEnd>);

impl fmt::Display for OnDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .map_or(Ok(()), |local| write!(f, " on {}", local.port))
    }
}

/// Displays a value, or `-` for none.
pub(crate) struct OrDash<T>(pub(crate) Option<T>);

impl<T: fmt::Display> fmt::Display for OrDash<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str("-"),
        }
    }
}

/// The fields that begin every line of the status file.
pub(crate) struct Identity {
    pub(crate) id: u64,
    pub(crate) netns: u32,
    pub(crate) role: &'static str,
    pub(crate) state: &'static str,
    pub(crate) local: Option<SocketAddr>,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) port: Option<Port>,
}

impl Identity {
    pub(crate) fn write(&self, output: &Output<'_>) {
        let local = OrDash(self.local);
        let peer = OrDash(self.peer);
        let (device, port) = (OrDash(self.port), OrDash(self.port.map(|port| port.number)));
        write!(
            output,
            "role={} state={} local={local} peer={peer}",
            self.role, self.state
        );
        write!(
            output,
            " device={device} port={port} id={} netns={}",
            self.id, self.netns
        );
    }
}

/// The latest thing that went wrong, if anything has.
pub(crate) struct LastError<T>(Pin<KBox<SpinLock<Option<T>>>>);

impl<T: Copy + Unpin> LastError<T> {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(KBox::pin_init(new_spinlock!(None), GFP_TRY)?))
    }

    pub(crate) fn set(&self, error: T) {
        *self.0.lock() = Some(error);
    }

    pub(crate) fn get(&self) -> Option<T> {
        *self.0.lock()
    }
}

/// Adds the field that ends every line of the status file.
pub(crate) fn write_last_error(output: &Output<'_>, error: Option<impl fmt::Display>) {
    match error {
        Some(error) => write!(output, " last_error=\"{error}\""),
        None => write!(output, " last_error=-"),
    }
}

/// Adds fields to a line of the status file.
pub(crate) fn write_stats(output: &Output<'_>, fields: &[(&str, &Stat)]) {
    for (name, stat) in fields {
        write!(output, " {name}={}", stat.get());
    }
}
