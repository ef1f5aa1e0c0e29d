// SPDX-License-Identifier: GPL-2.0

//! The first call over a rail, which asks the server who it is.
//!
//! A file handle does not name its server, so another one with a like export would take a mount's
//! WRITEs as its own. The call is an EXCHANGE_ID, whatever the mount's version. Two addresses lead
//! to one server if they give the same owner and scope (RFC 8881, 2.10.5).

use crate::proto::{
    nfs::{
        opaque,
        NFS_PROGRAM, //
    },
    xdr::{
        Overrun,
        Reader,
        Writer, //
    }, //
};

const AUTH_SYS: u32 = 1;
const OP_EXCHANGE_ID: u32 = 42;

/// The client ID is never confirmed. All hosts give this one name, so the server keeps one record.
const CLIENT_OWNER: [u32; 3] = [
    u32::from_be_bytes(*b"rpcr"),
    u32::from_be_bytes(*b"dma "),
    u32::from_be_bytes(*b"rail"),
];

pub(crate) fn write_call(xid: u32, writer: &mut Writer<'_>) -> Result<(), Overrun> {
    writer.words(&[xid, 0, 2, NFS_PROGRAM, 4, 1])?;
    // Root on a machine with no name, and no verifier.
    writer.words(&[AUTH_SYS, 20, 0, 0, 0, 0, 0, 0, 0])?;
    // No tag, minor version 1, and one operation.
    writer.words(&[0, 1, 1, OP_EXCHANGE_ID])?;
    writer.words(&[0, 0, size_of_val(&CLIENT_OWNER) as u32])?;
    writer.words(&CLIENT_OWNER)?;
    // No flags, no state protection and no implementation ID.
    writer.words(&[0, 0, 0])
}

/// Who a server says it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    /// A hash of its owner and scope.
    Named(u64),
    /// It has answered with an error, as one without NFSv4.1 does.
    Anonymous,
}

impl Identity {
    pub(crate) fn read(reply: &[u8]) -> Self {
        let read = |mut reply: Reader<'_>| -> Result<Self, Overrun> {
            let _xid_and_direction = reply.bytes(8)?;
            let denied = reply.word()?;
            let _verifier = (reply.word()?, opaque(&mut reply)?);
            let statuses = [denied, reply.word()?, reply.word()?];
            let _tag = opaque(&mut reply)?;
            let result = [reply.word()?, reply.word()?, reply.word()?];
            let _client_id_sequence_and_flags = reply.bytes(16)?;
            let protection = reply.word()?;
            if (statuses, result, protection) != ([0; 3], [1, OP_EXCHANGE_ID, 0], 0) {
                return Ok(Self::Anonymous);
            }
            let start = reply;
            let _owner_and_scope = (reply.hyper()?, opaque(&mut reply)?, opaque(&mut reply)?);
            // FNV-1a. This guards against a mistake, and not against a server that lies.
            let mix =
                |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
            Ok(Self::Named(
                reply.since(start)?.iter().fold(0xcbf2_9ce4_8422_2325, mix),
            ))
        };
        read(Reader(reply)).unwrap_or(Self::Anonymous)
    }
}

/// Why an address may not stand for the mount's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mismatch {
    OtherServer,
    Unproven,
}

/// The server at the mount's address, which all others are compared with.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reference(Option<Identity>);

impl Reference {
    pub(crate) fn is_known(self) -> bool {
        self.0.is_some()
    }

    /// Takes in an answer from the mount's address, and says whether it is news. An error may
    /// pass, and so does not replace a name.
    pub(crate) fn learn(&mut self, answer: Identity) -> bool {
        let is_news = self
            .0
            .is_none_or(|known| known != answer && answer != Identity::Anonymous);
        if is_news {
            self.0 = Some(answer);
        }
        is_news
    }

    /// Judges an answer from another address.
    pub(crate) fn compare(self, answer: Identity) -> Result<(), Mismatch> {
        match (self.0, answer) {
            (Some(Identity::Named(known)), Identity::Named(name)) if known == name => Ok(()),
            (Some(Identity::Named(_)), Identity::Named(_)) => Err(Mismatch::OtherServer),
            _ => Err(Mismatch::Unproven),
        }
    }
}
