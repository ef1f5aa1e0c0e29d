// SPDX-License-Identifier: GPL-2.0

//! Judges whether a server that answers would let this host mount.

use super::{
    finding::{Findings, Problem},
    local::list,
    lookup::Lookup,
    mountd::{Export, Mountd},
};
use std::{net::IpAddr, path::Path};

/// How many of a server's exports a message names.
const NAMED: usize = 8;

pub fn hung(message: &str) -> Problem {
    let fix =
        "On the server, run `systemctl restart nfs-mountd`. If it hangs again, look at what it \
               waits for: DNS, a directory service, or an exported file system.";
    Problem::new("mountd", "mountd-hung", message, fix)
}

pub fn mountd(found: &mut Findings, mountd: &Mountd, lookup: &Lookup) -> Result<(), Problem> {
    match (mountd, lookup) {
        (Mountd::Hung, _) => return Err(hung("the server's mountd takes a connection, but does not answer")),
        (_, Lookup::Unanswered) => {
            return Err(hung("NFS answers a NULL call, but not one that needs the exports: mountd is probably hung or not running"))
        }
        (Mountd::Answers(_), _) => found.ok("mountd", "the server's mountd answers"),
        (Mountd::NotReached, Lookup::Unknown(why)) => found.warn("mountd", format!("it cannot be reached, which an NFSv3 mount needs, and {why}")),
        (Mountd::NotReached, _) => found.ok("mountd", "NFSv4 answers from its exports; NFSv3's mountd cannot be reached"),
    }
    Ok(())
}

fn missing(path: &str, exports: &[Export]) -> Problem {
    let mut message = format!("the server does not export {path}, or not to this host");
    if !exports.is_empty() {
        let more = if exports.len() > NAMED {
            ", and more"
        } else {
            ""
        };
        message += &format!(
            "; it has {}{more}",
            list(exports.iter().take(NAMED).map(|export| &export.path))
        );
    }
    let fix = "Check the path against `exportfs -v` on the server. For NFSv4 it starts at the export with fsid=0, if there is one.";
    Problem::new("export", "no-export", message, fix)
}

fn denied(path: &str, client: IpAddr) -> Problem {
    let fix = format!(
        "On the server, add {client} to that export in /etc/exports, and run `exportfs -r`."
    );
    Problem::new(
        "export",
        "not-exported",
        format!("the server does not export {path} to {client}"),
        fix,
    )
}

/// `client` is the address that the server sees.
pub fn export(
    found: &mut Findings,
    path: &str,
    client: IpAddr,
    mountd: &Mountd,
    lookup: &Lookup,
) -> Result<(), Problem> {
    let exports = match mountd {
        Mountd::Answers(exports) => exports.as_deref(),
        _ => None,
    };
    let above = exports
        .unwrap_or_default()
        .iter()
        .filter(|export| Path::new(path).starts_with(&export.path));
    let nearest = above.max_by_key(|export| export.path.len());
    let is_exact = nearest.is_some_and(|export| Path::new(path) == Path::new(&export.path));
    let unchecked = |why: &str| {
        let message = format!("cannot tell whether this host may mount {path}: {why}");
        Problem::new(
            "export",
            "export-unchecked",
            message,
            "Try the mount, or see `exportfs -v` on the server.",
        )
        .inconclusive()
    };
    match (lookup, nearest.map(|export| export.is_for(client))) {
        (Lookup::Found, _) => found.ok("export", format!("NFSv4 finds {path} for {client}")),
        (Lookup::NeedsKerberos, _) => found.warn("export", format!("{path} is not exported with sec=sys; its Kerberos was not tried")),
        (Lookup::Missing, Some(Some(true))) if is_exact => {
            found.warn("export", format!("{path} is exported to {client} for NFSv3; NFSv4 has no such path, as when an export has fsid=0"))
        }
        (_, Some(Some(true))) if is_exact => found.ok("export", format!("{path} is exported to {client} for NFSv3")),
        (_, Some(Some(false))) | (Lookup::Denied, Some(None)) => return Err(denied(path, client)),
        (_, Some(Some(true))) => return Err(unchecked("it is within an export, but NFSv4 did not find it")),
        (_, Some(None)) => return Err(unchecked("it is exported to names, and NFSv4 did not find it")),
        (Lookup::Denied, None) if exports.is_none() => return Err(denied(path, client)),
        (Lookup::Unknown(why), None) if exports.is_none() => return Err(unchecked(why)),
        (_, None) => return Err(missing(path, exports.unwrap_or_default())),
    }
    Ok(())
}
