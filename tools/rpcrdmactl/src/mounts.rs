// SPDX-License-Identifier: GPL-2.0

//! The mounts, and their transports. Nothing here touches an NFS mount, so a dead one cannot hang it.

use crate::{network::names, text};
use std::{
    ffi::OsString,
    fs, io,
    os::unix::ffi::OsStringExt,
    path::{self, Component, Path, PathBuf},
};

pub const MOUNTS: &str = "/proc/self/mountinfo";

/// The kernel's own limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

/// A line of mountinfo.
#[derive(Clone, Debug, Default)]
pub struct Mount {
    pub id: u64,
    /// Such as `0:53`.
    pub device: String,
    pub source: String,
    pub kind: String,
    /// Those of the file system.
    pub options: String,
    pub is_read_only: bool,
    pub path: PathBuf,
    /// The path with the kernel's escapes, as mountstats has it too.
    pub escaped: String,
}

/// The kernel writes a space, and a few other bytes, as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let byte;
        (byte, field) = match *field {
            [b'\\', a @ b'0'..=b'3', b, c, ..] => {
                ((a & 3) * 64 + (b & 7) * 8 + (c & 7), &field[4..])
            }
            [first, ..] => (first, &field[1..]),
            [] => return bytes,
        };
        bytes.push(byte);
    }
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let fields = Vec::from_iter(line.split(|byte| *byte == b' '));
        let (ours, theirs) = fields.split_at(fields.iter().position(|field| field == b"-")?);
        let (&[id, _, device, _, point, flags, ..], &[_, kind, source, options, ..]) =
            (ours, theirs)
        else {
            return None;
        };
        let all = format!("{},{}", text(flags), text(options));
        Some(Self {
            id: text(id).parse().ok()?,
            device: text(device),
            source: text(&unescape(source)),
            kind: text(kind),
            options: text(options),
            is_read_only: all.split(',').any(|flag| flag == "ro"),
            path: OsString::from_vec(unescape(point)).into(),
            escaped: text(point),
        })
    }

    pub fn point(&self) -> String {
        self.path.to_string_lossy().into()
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        let mut options = self.options.split(',');
        options.find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn is_nfs(&self) -> bool {
        matches!(&*self.kind, "nfs" | "nfs4")
    }

    pub fn is_over_rdma(&self) -> bool {
        self.is_nfs() && matches!(self.option("proto"), Some("rdma" | "rdma6"))
    }

    /// The folder in sysfs that holds one for each of its transports.
    pub fn switch(&self) -> PathBuf {
        format!("/sys/fs/nfs/{}/nfs_client/switch", self.device).into()
    }

    /// Its RDMA transports, as the key `xprt` of the status file has them.
    pub fn xprts(&self) -> Vec<u64> {
        let number = |name: &String| {
            name.strip_prefix("xprt-")?
                .strip_suffix("-rdma")?
                .parse()
                .ok()
        };
        names(&self.switch()).iter().filter_map(number).collect()
    }
}

pub fn parse(mountinfo: &[u8]) -> Vec<Mount> {
    mountinfo
        .split(|byte| *byte == b'\n')
        .filter_map(Mount::parse)
        .collect()
}

/// In the order of mounting, so that the last on a point is the one on top.
pub fn all() -> io::Result<Vec<Mount>> {
    Ok(parse(&fs::read(MOUNTS)?))
}

pub fn over_rdma() -> io::Result<Vec<Mount>> {
    Ok(all()?.into_iter().filter(Mount::is_over_rdma).collect())
}

fn nearest<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.path));
    above.max_by_key(|mount| mount.path.components().count())
}

/// The mount that holds `path`. Symbolic links are followed only where they are not below NFS
/// or autofs.
fn holding<'a>(mounts: &'a [Mount], path: &Path) -> io::Result<&'a Mount> {
    let (mut done, mut links) = (PathBuf::new(), 0);
    let mut rest = path::absolute(path)?;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else {
            return nearest(mounts, &done).ok_or(io::ErrorKind::NotFound.into());
        };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::ParentDir => drop(done.pop()),
            Component::CurDir => {}
            _ => done.push(part),
        }
        let is_remote = |mount: &Mount| mount.is_nfs() || mount.kind == "autofs";
        let mut above = mounts.iter().filter(|mount| done.starts_with(&mount.path));
        let is_local = above.all(|mount| !is_remote(mount) && mount.path != done);
        if is_local && fs::symlink_metadata(&done)?.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            after = fs::read_link(&done)?.join(after);
            done.pop();
        }
        rest = after;
    }
}

/// The RDMA mount that holds `path`, or else why there is none.
pub fn find(path: &Path) -> Result<Mount, String> {
    let name = text::printable(&path.to_string_lossy());
    let mounts = all().map_err(|error| format!("cannot read {MOUNTS}: {error}"))?;
    let mount = holding(&mounts, path).map_err(|error| format!("cannot find {name}: {error}"))?;
    let what = match mount.option("proto").filter(|_| mount.is_nfs()) {
        _ if mount.is_over_rdma() => return Ok(mount.clone()),
        Some(other) => format!("NFS over {}", other.to_uppercase()),
        None => format!("of type {}", mount.kind),
    };
    let place = text::printable(&format!("{}, which is {what}", mount.point()));
    Err(format!("{name} is not mounted over RDMA: it is on {place}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_line_gives_its_fields_without_their_escapes() {
        let line = br"32 31 0:53 / /a\040-\040b\134040 ro,relatime shared:7 - nfs4 nas:/x\011y rw,mountproto=tcp,proto=rdma";
        let mount = Mount::parse(line).unwrap();
        assert_eq!((mount.id, &*mount.point()), (32, r"/a - b\040"));
        assert_eq!((&*mount.device, &*mount.source), ("0:53", "nas:/x\ty"));
        assert!(mount.is_over_rdma() && mount.is_read_only);
    }

    #[test]
    fn a_path_is_followed_to_its_mount_without_entering_it() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        // Neither mount point exists, so a look at one would be an error.
        let info = format!(
            "1 0 0:1 / / rw - ext4 a rw\n2 1 0:2 / {0}/data rw - autofs a rw\n\
             3 2 0:3 / {0}/data rw - nfs a rw\n4 3 0:4 / {0}/data/sub rw - nfs a rw",
            top.display()
        );
        let mounts = parse(info.as_bytes());
        symlink("data/sub", top.join("near")).unwrap();
        symlink(top.join("near/.."), top.join("far")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        let id = |path| holding(&mounts, &top.join(path)).map(|mount| mount.id).ok();
        let paths = [
            "",
            "data/",
            "data/subway",
            "./data/sub/x",
            "near",
            "far",
            "data2",
            "loop",
        ];
        let expected = [1, 3, 3, 4, 4, 3].map(Some).into_iter().chain([None, None]);
        assert!(paths.map(id).into_iter().eq(expected));
    }
}
