// SPDX-License-Identifier: GPL-2.0

//! What the transport must know of NFS, its one upper layer (RFC 8267).

use super::xdr::{
    padded,
    Overrun,
    Reader,
    Writer, //
};

pub(super) const NFS_PROGRAM: u32 = 100_003;
const NFS_ACL_PROGRAM: u32 = 100_227;
const RPCSEC_GSS: u32 = 6;
const RPC_GSS_SVC_NONE: u32 = 1;

const OP_PUTFH: u32 = 22;
const OP_WRITE: u32 = 38;
const OP_SEQUENCE: u32 = 53;
const NFS4ERR_DELAY: u32 = 10_008;

/// A procedure of any NFS version, by the name that `mountstats` shows.
#[derive(Clone, Copy)]
pub(crate) struct Procedure<'a>(pub(crate) &'a [u8]);

impl Procedure<'_> {
    /// Whether a server's duplicate reply cache covers it. Such a server discards a second copy of
    /// the call for as long as it works on the first.
    pub(crate) fn is_cached(self) -> bool {
        matches!(
            self.0,
            b"CREATE"
                | b"LINK"
                | b"MKDIR"
                | b"MKNOD"
                | b"REMOVE"
                | b"RENAME"
                | b"RMDIR"
                | b"SETACL"
                | b"SETATTR"
                | b"SETCLIENTID"
                | b"SETCLIENTID_CONFIRM"
                | b"SYMLINK"
                | b"WRITE"
        )
    }

    /// Whether the call cannot tell the server how long a result it has room for (RFC 8267, 6.2).
    ///
    /// The NFS client guesses, and learns from a reply that is cut short that it guessed too low.
    pub(crate) fn is_unbounded(self) -> bool {
        matches!(
            self.0,
            b"FS_LOCATIONS" | b"GETACL" | b"GETXATTR" | b"READLINK"
        )
    }

    /// Whether NFSv4.1 is getting a client ID when it sends this. A call of sunrpc's own, such as
    /// one that renews a Kerberos context, can come at any time, and does not tell.
    pub(crate) fn is_getting_client_id(self) -> Option<bool> {
        match self.0 {
            b"EXCHANGE_ID" | b"CREATE_SESSION" => Some(true),
            b"" | b"NULL" => None,
            _ => Some(false),
        }
    }
}

/// An RPC program and its version.
#[derive(Clone, Copy, Default)]
pub(crate) struct Program {
    pub(crate) number: u32,
    pub(crate) version: u32,
}

impl Program {
    /// Writes a call of procedure 0, which does nothing, without credentials (RFC 5531, 12.1).
    pub(crate) fn write_null_call(self, xid: u32, writer: &mut Writer<'_>) -> Result<(), Overrun> {
        writer.words(&[xid, 0, 2, self.number, self.version, 0, 0, 0, 0, 0])
    }
}

pub(super) fn opaque<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Overrun> {
    let len = reader.word()? as usize;
    reader.bytes(padded(len))
}

/// Whether at most one of a call's results can be large, so that no gap can lie between two.
///
/// A call that cannot be read, because it is wrapped or cut short, is taken to have several.
pub(crate) fn has_one_result(call: &[u8]) -> bool {
    let read = |mut call: Reader<'_>| -> Result<bool, Overrun> {
        call.bytes(12)?;
        let (program, version) = (call.word()?, call.word()?);
        if matches!((program, version), (NFS_PROGRAM | NFS_ACL_PROGRAM, 2 | 3)) {
            return Ok(true);
        }
        let (_procedure, flavor) = (call.word()?, call.word()?);
        let mut credential = Reader(opaque(&mut call)?);
        if flavor == RPCSEC_GSS {
            credential.bytes(12)?;
            if credential.word()? != RPC_GSS_SVC_NONE {
                return Ok(false);
            }
        }
        let _verifier = (call.word()?, opaque(&mut call)?);
        let _tag_and_minor_version = (opaque(&mut call)?, call.word()?);
        let mut left = call.word()?;
        // No usual COMPOUND has more than SEQUENCE, PUTFH, WRITE and GETATTR.
        while (2..=4).contains(&left) {
            match call.word()? {
                OP_SEQUENCE => call.bytes(32)?,
                OP_PUTFH => opaque(&mut call)?,
                // Its data may be in a chunk, so what follows cannot be found.
                OP_WRITE if left == 2 => &[],
                _ => return Ok(false),
            };
            left = left.saturating_sub(1);
        }
        Ok((program, version) == (NFS_PROGRAM, 4) && left <= 1)
    };
    read(Reader(call)).unwrap_or(false)
}

/// Whether an RPC call is of procedure 0.
pub(crate) fn is_null(call: &[u8]) -> bool {
    call.get(20..24) == Some(&[0; 4])
}

/// Whether a call, whose words `word_at` reads, is a COMPOUND that begins with SEQUENCE. A server
/// answers every copy of those. That of a wrapped call cannot be seen.
pub(crate) fn has_session(word_at: impl Fn(usize) -> Option<u32>) -> bool {
    let after_opaque = |at: usize, skip: usize| {
        let len = padded(word_at(at)? as usize);
        at.checked_add(len)?.checked_add(skip)
    };
    // The credential, the verifier and the tag, and then the minor version and the count.
    let first = (after_opaque(28, 8).and_then(|at| after_opaque(at, 4)))
        .and_then(|at| after_opaque(at, 12));
    [word_at(12), word_at(16), first.and_then(&word_at)] == [NFS_PROGRAM, 4, OP_SEQUENCE].map(Some)
}

/// Whether an NFSv4.1 reply says that the server still works on an earlier copy of the call
/// (RFC 8881, 2.10.6.2). That of an encrypted reply cannot be seen.
pub(crate) fn is_still_in_progress(reply: &[u8]) -> bool {
    let read = |wrapping: usize| -> Result<bool, Overrun> {
        let mut reply = Reader(reply);
        let _xid_and_direction = reply.bytes(8)?;
        let denied = reply.word()?;
        let _verifier = (reply.word()?, opaque(&mut reply)?);
        let failed = reply.word()?;
        reply.bytes(wrapping)?;
        let status = reply.word()?;
        let _tag = opaque(&mut reply)?;
        let results = [reply.word()?, reply.word()?, reply.word()?];
        Ok([denied, failed, status] == [0, 0, NFS4ERR_DELAY]
            && results == [1, OP_SEQUENCE, NFS4ERR_DELAY])
    };
    // Integrity puts a length and a sequence number before the results.
    [0, 8].into_iter().any(|skip| read(skip) == Ok(true))
}
