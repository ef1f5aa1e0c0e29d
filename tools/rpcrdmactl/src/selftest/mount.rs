// SPDX-License-Identifier: GPL-2.0

//! Finds the mount that holds a folder, and that mount's counters.

use super::{
    counters::Counters,
    problem::{failed, Cause, Problem, Result},
};
pub use crate::mounts::Mount;
use crate::{
    mounts::{self, MOUNTS},
    text,
};
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, StatxFlags},
    io::Errno,
};
use std::path::Path;

const STATISTICS: &str = "/proc/self/mountstats";

fn unreadable(path: &str, why: impl std::fmt::Display) -> Problem {
    Cause::Unreadable.because(format!("cannot read {path}: {why}"))
}

impl Mount {
    /// The mount of `folder`, if it is NFS over RDMA and may be written to.
    pub fn of(folder: &Path) -> Result<Self> {
        let name = folder.display();
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let status = fs::open(folder, flags, Mode::empty())
            .and_then(|fd| {
                let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
                fs::statx(fd, "", flags, StatxFlags::MNT_ID)
            })
            .map_err(|error| match error {
                Errno::NOENT => Cause::NoFolder.because(format!("{name} does not exist")),
                Errno::LOOP | Errno::NAMETOOLONG => {
                    Cause::NoFolder.because(format!("cannot find {name}: {error}"))
                }
                Errno::NOTDIR => Cause::NotAFolder.because(format!("{name} is not a folder")),
                _ => failed(format_args!("open {name}"), error),
            })?;
        let mounts = mounts::all().map_err(|error| unreadable(MOUNTS, error))?;
        let mount = mounts
            .into_iter()
            .find(|mount| mount.id == status.stx_mnt_id)
            .ok_or_else(|| unreadable(MOUNTS, format_args!("it lacks the mount of {name}")))?;
        let point = mount.point();
        if !mount.is_nfs() {
            return Err(Cause::NotNfs.because(format!(
                "{name} is not on an NFS mount: it is on {point}, of type {}",
                mount.kind
            )));
        }
        // The transports tell what is in use, and the options only what was asked for.
        if let Some(other) = mount.counters()?.other_transport {
            return Err(Cause::NotRdma.because(format!(
                "{name} is on {point}, which is NFS over {}, not RDMA; mount it with \
                 proto=rdma,port=20049, and if that fails run `rpcrdmactl doctor SERVER`",
                other.to_uppercase()
            )));
        }
        if mount.is_read_only {
            return Err(Cause::ReadOnly
                .because(format!("{name} is on {point}, which is mounted read-only")));
        }
        Ok(mount)
    }

    /// `rsize` or `wsize`.
    pub fn size(&self, name: &str) -> Result<usize> {
        let size = self.option(name).and_then(|text| text.parse().ok());
        size.filter(|&size| size > 0)
            .ok_or_else(|| unreadable(MOUNTS, format_args!("the mount has no {name}")))
    }

    /// mountstats has no ids, but lists the mounts in mountinfo's order.
    fn section<'a>(&self, mounts: &[Self], mountstats: &'a str) -> Option<&'a str> {
        let mut stacked = mounts.iter().filter(|other| other.path == self.path);
        let rank = stacked.position(|other| other.id == self.id)?;
        let heading = format!(" mounted on {} with fstype ", self.escaped);
        let sections = mountstats.split("\ndevice ");
        sections
            .filter(|section| section.contains(&heading))
            .nth(rank)
    }

    /// Sends nothing to the server.
    pub fn counters(&self) -> Result<Counters> {
        let all = text::read(STATISTICS).map_err(|error| unreadable(STATISTICS, error))?;
        let mounts = mounts::all().map_err(|error| unreadable(MOUNTS, error))?;
        self.section(&mounts, &all)
            .and_then(Counters::parse)
            .ok_or_else(|| {
                unreadable(
                    STATISTICS,
                    format_args!("it has no transport for {}", self.point()),
                )
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INFO: &str = r"20 1 0:2 / / rw - ext4 /dev/vda rw
31 20 0:40 / /a\040-\040b\134040 rw shared:7 - autofs systemd-1 rw
32 31 0:53 / /a\040-\040b\134040 ro,relatime - nfs4 nas:/x\011y rw,vers=4.2,rsize=4096,mountproto=tcp,proto=rdma
";

    #[test]
    fn a_size_must_be_among_the_options() {
        let mount = &mounts::parse(INFO.as_bytes())[2];
        assert_eq!(mount.size("rsize").unwrap(), 4096);
        assert!(mount.size("wsize").is_err());
    }

    #[test]
    fn stacked_mounts_have_their_own_counters() {
        let stats = r"device /dev/vda mounted on / with fstype ext4
device systemd-1 mounted on /a\040-\040b\134040 with fstype autofs
device nas:/x mounted on /a\040-\040b\134040 with fstype nfs4
";
        let mounts = mounts::parse(INFO.as_bytes());
        let section = |index: usize| mounts[index].section(&mounts, stats).unwrap();
        assert!(section(1).starts_with("systemd-1 "));
        assert!(section(2).starts_with("nas:/x "));
    }
}
