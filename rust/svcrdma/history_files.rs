// SPDX-License-Identifier: GPL-2.0

//! `clients` and `departures` in `/proc/fs/rpcrdma`, which show the reader's own service.

use super::service::Services;
use crate::{
    endpoint::registry::Registry,
    os::procfs::{
        File,
        Lines,
        Output,
        Reader,
        Readers, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

enum History {
    Clients(Arc<Services>),
    Departures(Arc<Services>),
}

impl Lines for History {
    fn seek(&self, reader: &Reader, from: u64) -> Option<u64> {
        match self {
            Self::Clients(services) => services.of(reader)?.clients.seek(from),
            Self::Departures(services) => services.of(reader)?.departures.seek(from),
        }
    }

    fn write_line(&self, reader: &Reader, key: u64, output: &Output<'_>) {
        let (Self::Clients(services) | Self::Departures(services)) = self;
        match (self, services.of(reader)) {
            (Self::Clients(_), Some(service)) => service.clients.write_line(key, output),
            (Self::Departures(_), Some(service)) => service.departures.write_line(key, output),
            (_, None) => {}
        }
    }
}

/// Dropping it removes them.
pub(super) struct HistoryFiles {
    _files: [File<History>; 2],
}

impl HistoryFiles {
    pub(super) fn new(services: &Arc<Services>) -> Result<Self> {
        let directory = Registry::get()?.directory.clone();
        let file = |name, history| {
            File::of_lines(
                &directory,
                name,
                Readers::Root,
                Arc::new(history, GFP_KERNEL)?,
            )
        };
        Ok(Self {
            _files: [
                file(c"clients", History::Clients(services.clone()))?,
                file(c"departures", History::Departures(services.clone()))?,
            ],
        })
    }
}
