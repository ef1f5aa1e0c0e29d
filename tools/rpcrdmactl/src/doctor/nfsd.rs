// SPDX-License-Identifier: GPL-2.0

//! Facts about this host's NFS server. No packet leaves the host.

use super::{
    errand::{Answer, Errand},
    evidence::Tcp,
    mountd::{self, Mountd},
    probe,
};
use crate::{connections::Row, network::names, snapshot::Snapshot, text};
use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

/// What answers the kernel's questions about exports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Daemon {
    #[default]
    Running,
    Hung,
    Absent,
}

#[derive(Default)]
pub struct Nfsd {
    /// Each listener's transport and port.
    pub listeners: Vec<(String, u16)>,
    /// The addresses of RDMA listeners that wait for a device, if the module tells us.
    pub waiting: Vec<String>,
    pub threads: u64,
    /// Whether a NULL call over TCP got no answer.
    pub is_mute: bool,
    pub daemon: Daemon,
    /// Whether the host has exports, in effect or in its files.
    pub has_exports: bool,
    /// The module's line for all clients.
    pub total: Row,
    /// What came of reading nfsd's files, if that failed.
    pub error: Option<Answer>,
}

/// One of nfsd's files, which is as good as empty if its file system is not mounted.
///
/// Reading takes a mutex, which nfsd keeps for as long as it waits for a stuck thread to stop.
pub fn control_file(name: &str, limit: Duration) -> Result<String, Answer> {
    let path = Path::new("/proc/fs/nfsd").join(name);
    if !path.exists() {
        return Ok(String::new());
    }
    match Errand::start("cat", &[path.as_ref()]).wait(Instant::now() + limit) {
        Answer::Done(text) => Ok(text),
        other => Err(other),
    }
}

fn has_exports() -> bool {
    let more = names(Path::new("/etc/exports.d"))
        .into_iter()
        .filter(|name| name.ends_with(".exports"));
    let files = ["/var/lib/nfs/etab", "/etc/exports"]
        .map(String::from)
        .into_iter();
    let mut texts = files
        .chain(more.map(|name| format!("/etc/exports.d/{name}")))
        .filter_map(|path| text::read(path).ok());
    texts.any(|text| {
        text.lines()
            .any(|line| line.trim_start().starts_with(['/', '"']))
    })
}

fn daemon(answer: &Mountd) -> Daemon {
    match answer {
        Mountd::Hung => Daemon::Hung,
        Mountd::Answers(_) => Daemon::Running,
        Mountd::NotReached => daemon_process(),
    }
}

/// With NFSv4 alone the daemon takes no calls, so its process must tell.
fn daemon_process() -> Daemon {
    let processes = names(Path::new("/proc"))
        .into_iter()
        .filter_map(|pid| text::read(format!("/proc/{pid}/stat")).ok());
    let states = Vec::from_iter(processes.filter_map(|stat| {
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        rest.chars()
            .next()
            .filter(|state| matches!(name, "rpc.mountd" | "nfsv4.exportd") && *state != 'Z')
    }));
    match states[..] {
        [] => Daemon::Absent,
        _ if states.iter().all(|state| matches!(state, 'T' | 't')) => Daemon::Hung,
        _ => Daemon::Running,
    }
}

impl Nfsd {
    /// Each answer may take `limit`.
    pub fn read(snapshot: &Snapshot, limit: Duration) -> Self {
        // Only root may read the second, so it is left alone on a host that is no server.
        let files = control_file("portlist", limit).and_then(|list| match list.is_empty() {
            true => Ok((list, String::new())),
            false => Ok((list, control_file("threads", limit)?)),
        });
        let (portlist, threads) = match files {
            Ok(files) => files,
            Err(error) => {
                return Self {
                    error: Some(error),
                    ..Self::default()
                }
            }
        };
        let listener = |line: &str| {
            let (transport, port) = line.split_once(' ')?;
            Some((transport.into(), port.parse().ok()?))
        };
        let ours = fs::metadata("/proc/self/ns/net")
            .map(|file| file.ino())
            .ok();
        let waiting = snapshot
            .listeners()
            .filter(|row| row.get("state") == "waiting" && row.number("netns") == ours);
        let mut nfsd = Self {
            listeners: portlist.lines().filter_map(listener).collect(),
            waiting: waiting.map(|row| row.text("local")).collect(),
            threads: threads.trim().parse().unwrap_or(0),
            has_exports: has_exports(),
            total: snapshot.total.clone(),
            ..Self::default()
        };
        if nfsd.threads > 0 {
            let here = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            let answer = probe::spawn(move || mountd::ask(here(0), false, limit));
            let tcp = nfsd
                .listeners
                .iter()
                .find(|(transport, _)| transport == "tcp");
            nfsd.is_mute = tcp.is_some_and(|(_, port)| probe::tcp(here(*port), limit) == Tcp::Mute);
            nfsd.daemon = daemon(
                &answer
                    .recv_timeout(limit * 5 / 4)
                    .unwrap_or(Mountd::NotReached),
            );
        }
        nfsd
    }
}
