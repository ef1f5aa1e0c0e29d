// SPDX-License-Identifier: GPL-2.0

//! Looks a path up as an NFSv4 mount would (RFC 7530 and 8881), which makes the server consult its
//! exports.

use super::rpc::{self, Channel, Reply, NFS};
use std::{io, time::SystemTime};

const LOOKUP: u32 = 15;
const PUTROOTFH: u32 = 24;
const EXCHANGE_ID: u32 = 42;
const CREATE_SESSION: u32 = 43;
const DESTROY_SESSION: u32 = 44;
const SEQUENCE: u32 = 53;
const DESTROY_CLIENTID: u32 = 57;

const MINOR_VERS_MISMATCH: u32 = 10021;

#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    Found,
    /// It exists, but not for `sec=sys`.
    NeedsKerberos,
    Missing,
    Denied,
    /// The server has not answered, or has asked for more time.
    Unanswered,
    /// With the reason, such as that the server has no NFSv4.
    Unknown(String),
}

/// Why a COMPOUND gave no results.
enum Failure {
    /// From any of its operations.
    Status(u32),
    Other(Lookup),
}
use Failure::{Other, Status};

/// Returns the first operation's results.
fn compound(
    channel: &mut impl Channel,
    minor: u32,
    operations: &[Vec<u32>],
) -> Result<Vec<u32>, Failure> {
    let arguments = [vec![0, minor, operations.len() as u32], operations.concat()].concat();
    let unknown = |error: io::Error| match rpc::is_silence(&error) {
        true => Other(Lookup::Unanswered),
        false => Other(Lookup::Unknown(error.to_string())),
    };
    match rpc::call(channel, [NFS, 4, 1], &arguments).map_err(unknown)? {
        Reply::Done(words) => match words[..] {
            [0, 0, _, _, 0, ref results @ ..] => Ok(results.to_vec()),
            [status, ..] if status != 0 => Err(Status(status)),
            _ => Err(unknown(rpc::invalid("the reply makes no sense"))),
        },
        Reply::Denied => Err(Other(Lookup::Denied)),
        Reply::OtherVersion(_) => Err(unknown(rpc::invalid("the server has no NFSv4"))),
    }
}

/// NFSv4.1 does nothing without a session. This one is taken down again, with its client ID.
fn in_a_session(channel: &mut impl Channel, walk: &[Vec<u32>]) -> Result<Vec<u32>, Failure> {
    let short = || Other(Lookup::Unknown("a reply is too short".into()));
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let owner = format!("rpcrdmactl {} {}", std::process::id(), time.as_nanos());
    let greeting = [
        vec![EXCHANGE_ID, 0, 0],
        rpc::string(owner.as_bytes()),
        vec![0, 0, 0],
    ]
    .concat();
    let [high, low, sequence] = *compound(channel, 1, &[greeting])?
        .first_chunk()
        .ok_or_else(short)?;
    // No padding, 1 KiB each way, nothing cached, 64 operations, one slot.
    let attributes = [0, 1024, 1024, 1024, 64, 1, 0];
    let create = [
        &[CREATE_SESSION, high, low, sequence, 0][..],
        &attributes,
        &attributes,
        &[0, 1, 0],
    ]
    .concat();
    let session: [u32; 4] = *compound(channel, 1, &[create])?
        .first_chunk()
        .ok_or_else(short)?;
    let first = [&[SEQUENCE][..], &session, &[1, 0, 0, 0]].concat();
    let walked = compound(channel, 1, &[&[first], walk].concat());
    for operation in [
        [&[DESTROY_SESSION][..], &session].concat(),
        vec![DESTROY_CLIENTID, high, low],
    ] {
        let _ = compound(channel, 1, &[operation]);
    }
    walked
}

pub fn look_up(channel: &mut impl Channel, path: &str) -> Lookup {
    let names = path.split('/').filter(|name| !matches!(*name, "" | "."));
    let steps = names.map(|name| [vec![LOOKUP], rpc::string(name.as_bytes())].concat());
    let walk = Vec::from_iter([vec![PUTROOTFH]].into_iter().chain(steps));
    let walked = match compound(channel, 0, &walk) {
        Err(Status(MINOR_VERS_MISMATCH)) => in_a_session(channel, &walk),
        other => other,
    };
    match walked {
        Ok(_) => Lookup::Found,
        Err(Other(lookup)) => lookup,
        Err(Status(1 | 13)) => Lookup::Denied,
        Err(Status(2 | 20)) => Lookup::Missing,
        Err(Status(10008)) => Lookup::Unanswered,
        Err(Status(10016)) => Lookup::NeedsKerberos,
        Err(Status(status)) => Lookup::Unknown(format!("NFSv4 answered with error {status}")),
    }
}
