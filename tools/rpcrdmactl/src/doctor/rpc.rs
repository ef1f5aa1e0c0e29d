// SPDX-License-Identifier: GPL-2.0

//! RPC calls (RFC 5531), framed for RDMA (RFC 8166) or for TCP.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

pub const NFS: u32 = 100_003;
const LAST_FRAGMENT: u32 = 1 << 31;

/// Room for a list of many thousand exports.
const MAX_RECORD: usize = 16 << 20;

/// Sends a call, and returns the next message that arrives.
pub trait Channel: FnMut(&[u32]) -> io::Result<Vec<u32>> {}

impl<F: FnMut(&[u32]) -> io::Result<Vec<u32>>> Channel for F {}

pub enum Reply {
    Done(Vec<u32>),
    Denied,
    /// With the highest version that the server has.
    OtherVersion(u32),
}

fn encode(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn decode(bytes: &[u8]) -> Vec<u32> {
    let words = bytes.chunks_exact(4);
    words
        .map(|b| u32::from_be_bytes([b[0], b[1], b[2], b[3]]))
        .collect()
}

pub fn invalid(words: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, words.into())
}

/// An XDR string.
pub fn string(bytes: &[u8]) -> Vec<u32> {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().next_multiple_of(4), 0);
    [vec![bytes.len() as u32], decode(&padded)].concat()
}

/// Takes an XDR string off the front of `words`.
pub fn take_string(words: &mut &[u32]) -> Option<String> {
    let (&len, rest) = words.split_first()?;
    let body;
    (body, *words) = rest.split_at_checked(len.div_ceil(4) as usize)?;
    Some(String::from_utf8_lossy(&encode(body)[..len as usize]).into())
}

/// A NULL call has no credential, and any other that of root, as when mounting.
pub fn call(
    channel: &mut impl Channel,
    [program, version, procedure]: [u32; 3],
    arguments: &[u32],
) -> io::Result<Reply> {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let xid = (std::process::id() << 10).wrapping_add(CALLS.fetch_add(1, Relaxed));
    let credential: &[u32] = if procedure == 0 {
        &[0, 0]
    } else {
        &[1, 20, 0, 0, 0, 0, 0]
    };
    let header = [xid, 0, 2, program, version, procedure];
    let reply = channel(&[&header, credential, &[0, 0], arguments].concat())?;
    let result = match reply[..] {
        [id, 1, 0, _, verifier, ref rest @ ..] if id == xid => {
            rest.get(verifier.div_ceil(4) as usize..)
        }
        [id, 1, 1, ..] if id == xid => return Ok(Reply::Denied),
        _ => None,
    };
    match result {
        Some([0, results @ ..]) => Ok(Reply::Done(results.to_vec())),
        Some([1, ..]) if program == NFS => Err(invalid("the RPC service there is not NFS")),
        Some([2, _, highest, ..]) => Ok(Reply::OtherVersion(*highest)),
        Some([status, ..]) => Err(invalid(format!(
            "the server answered with RPC error {status}"
        ))),
        _ => Err(invalid("the answer is not an RPC reply to the call")),
    }
}

/// Calls NULL of NFSv3 or, if the server lacks that, of its highest version. Returns the version.
pub fn null(channel: &mut impl Channel) -> io::Result<u32> {
    let mut version = 3;
    for _ in 0..2 {
        match call(channel, [NFS, version, 0], &[])? {
            Reply::Done(_) => return Ok(version),
            Reply::Denied => return Err(invalid("the server denied the call")),
            Reply::OtherVersion(highest) => version = highest,
        }
    }
    Err(invalid("the server has no NFS version enabled"))
}

/// `exchange` sends one RDMA message and returns the next that arrives.
pub fn over_rdma(mut exchange: impl FnMut(&[u8]) -> io::Result<Vec<u8>>) -> impl Channel {
    move |rpc: &[u32]| {
        // Version 1, one credit, RDMA_MSG, and three empty chunk lists.
        let message = [&[rpc[0], 1, 1, 0, 0, 0, 0], rpc].concat();
        match decode(&exchange(&encode(&message))?)[..] {
            [xid, 1, _, 0, 0, 0, 0, ref reply @ ..] if xid == rpc[0] => Ok(reply.to_vec()),
            [_, _, _, 4, 1, ..] => {
                Err(invalid("the server does not speak RPC-over-RDMA version 1"))
            }
            [_, _, _, 4, ..] => Err(invalid("the server answered with RDMA_ERROR")),
            _ => Err(invalid(
                "the answer is not an RPC-over-RDMA reply to the call",
            )),
        }
    }
}

pub fn over_tcp(mut stream: impl Read + Write) -> impl Channel {
    move |rpc: &[u32]| {
        stream.write_all(&encode(
            &[&[LAST_FRAGMENT | (rpc.len() as u32 * 4)], rpc].concat(),
        ))?;
        let mut reply = Vec::new();
        loop {
            let mut mark = [0; 4];
            stream.read_exact(&mut mark)?;
            let (mark, start) = (u32::from_be_bytes(mark), reply.len());
            match start + (mark & !LAST_FRAGMENT) as usize {
                end if end > MAX_RECORD => return Err(invalid("the answer is too long")),
                end => reply.resize(end, 0),
            }
            stream.read_exact(&mut reply[start..])?;
            if mark & LAST_FRAGMENT != 0 {
                return Ok(decode(&reply));
            }
        }
    }
}

/// Whether an error only says that no answer came in time.
pub fn is_silence(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{os::unix::net::UnixStream, thread};

    /// A server that ends its reply with what `result` gives for the NFS version.
    fn server(result: fn(u32) -> Vec<u32>) -> impl FnMut(&[u8]) -> io::Result<Vec<u8>> {
        move |message| {
            let words = decode(message);
            let (xid, version) = (words[0], words[11]);
            assert_eq!(
                words,
                [xid, 1, 1, 0, 0, 0, 0, xid, 0, 2, 100_003, version, 0, 0, 0, 0, 0]
            );
            Ok(encode(
                &[vec![xid, 1, 32, 0, 0, 0, 0, xid, 1], result(version)].concat(),
            ))
        }
    }

    #[test]
    fn version_4_is_tried_if_3_is_off() {
        assert_eq!(
            null(&mut over_rdma(server(|_| vec![0, 0, 0, 0]))).unwrap(),
            3
        );
        let only_4 = server(|version| match version {
            4 => vec![0, 0, 0, 0],
            _ => vec![0, 0, 0, 2, 4, 4],
        });
        assert_eq!(null(&mut over_rdma(only_4)).unwrap(), 4);
    }

    #[test]
    fn bad_answers_are_named() {
        let why = |result| {
            null(&mut over_rdma(server(result)))
                .unwrap_err()
                .to_string()
        };
        assert!(why(|_| vec![1, 1, 5]).contains("denied"));
        assert!(why(|_| vec![0, 0, 0, 1]).contains("not NFS"));
        assert!(why(|_| vec![0, 0, 0, 2, 3, 3]).contains("no NFS version"));
        assert!(why(|_| vec![0, 0, u32::MAX, 0]).contains("not an RPC reply"));
        let raw = |words: &[u32]| {
            null(&mut over_rdma(|_| Ok(encode(words))))
                .unwrap_err()
                .to_string()
        };
        assert!(raw(&[0, 1, 1, 4, 1, 2, 2]).contains("version 1"));
        assert!(raw(&[]).contains("not an RPC-over-RDMA reply"));
    }

    #[test]
    fn a_string_is_padded_and_must_be_whole() {
        let words = [string(b"/home"), vec![7]].concat();
        let mut rest = &words[..];
        assert_eq!(
            (take_string(&mut rest).as_deref(), rest),
            (Some("/home"), &[7][..])
        );
        assert_eq!(take_string(&mut &words[..2]), None);
        assert_eq!(take_string(&mut &[u32::MAX, 0][..]), None);
    }

    #[test]
    fn tcp_uses_record_marks() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let server = thread::spawn(move || {
            let mut call = [0; 44];
            theirs.read_exact(&mut call).unwrap();
            let words = decode(&call);
            theirs
                .write_all(&encode(&[8, words[1], 1, 0x8000_0010, 0, 0, 0, 0]))
                .unwrap();
            words[0]
        });
        assert_eq!(null(&mut over_tcp(ours)).unwrap(), 3);
        assert_eq!(server.join().unwrap(), 0x8000_0028);
    }
}
