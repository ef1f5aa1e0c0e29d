// SPDX-License-Identifier: GPL-2.0

//! A mount's transports in sysfs: their lines in the status file, and how to break them.

use super::{
    mount::Mount,
    problem::{Cause, Problem, Result},
};
use crate::{
    connections::{self, Row},
    module::Module,
    snapshot,
    text::attribute,
};
use std::{
    fs::{self, File},
    io,
    net::Ipv4Addr,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

fn folders(mount: &Mount) -> io::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(mount.switch())? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().ends_with("-rdma") {
            folders.push(entry.path());
        }
    }
    Ok(folders)
}

/// The status lines of the mount's transports. That takes the Rust module.
pub fn rows(mount: &Mount) -> Vec<Row> {
    let all = connections::of_mounts(&Module::loaded()).unwrap_or_default();
    snapshot::groups(vec![mount.clone()], &all)
        .swap_remove(0)
        .rows
}

/// What those lines say now.
pub fn rows_again(earlier: &[Row]) -> Vec<Row> {
    let all = connections::of_mounts(&Module::loaded()).unwrap_or_default();
    let now = |then: &Row| {
        all.iter()
            .find(|row| row.get("id") == then.get("id"))
            .cloned()
    };
    earlier.iter().filter_map(now).collect()
}

/// Drops a mount's connections, by giving each transport the address that it already has.
pub struct Breaker(Vec<(PathBuf, File)>);

fn cannot_break(why: impl std::fmt::Display) -> Problem {
    Cause::CannotBreak.because(format!("cannot break the connection: {why}"))
}

/// The kernel parses what is written to `dstaddr` into room for an IPv4 address. With any other,
/// it sets the length of the transport's address to 0, for as long as the transport exists.
fn destination(path: &Path) -> Result<Ipv4Addr> {
    let text = attribute(path)
        .ok_or_else(|| cannot_break(format_args!("{} is unreadable", path.display())))?;
    text.parse().map_err(|_| {
        cannot_break(format_args!(
            "the kernel can do that safely only for an IPv4 server, and this one is {text}; \
             leave out --break-connection"
        ))
    })
}

impl Breaker {
    /// Finds out whether it can be done, and changes nothing.
    pub fn new(mount: &Mount) -> Result<Self> {
        let folders = folders(mount)
            .map_err(|error| cannot_break(format_args!("{}: {error}", mount.switch().display())))?;
        if folders.is_empty() {
            return Err(cannot_break(format_args!(
                "{} lists no transport",
                mount.switch().display()
            )));
        }
        let open = |folder: &PathBuf| {
            let path = folder.join("dstaddr");
            destination(&path)?;
            match File::options().write(true).open(&path) {
                Ok(file) => Ok((path, file)),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    Err(cannot_break("only root may"))
                }
                Err(error) => Err(cannot_break(format_args!("{}: {error}", path.display()))),
            }
        };
        folders.iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn connections(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn disconnect(&self) -> Result<()> {
        for (path, file) in &self.0 {
            let line = format!("{}\n", destination(path)?);
            file.write_all_at(line.as_bytes(), 0)
                .map_err(cannot_break)?;
        }
        Ok(())
    }
}
