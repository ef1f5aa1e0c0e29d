// SPDX-License-Identifier: GPL-2.0

//! The transport header (RFC 8166, 4.2 and 4.5).

use super::{
    chunk::{
        ListOffsets,
        Lists, //
    },
    error::ProtoError,
    xdr::{
        Overrun,
        Reader,
        Writer, //
    }, //
};

const VERSION: u32 = 1;

const RDMA_MSG: u32 = 0;
const RDMA_NOMSG: u32 = 1;
const RDMA_MSGP: u32 = 2;
const RDMA_DONE: u32 = 3;
const RDMA_ERROR: u32 = 4;

const ERR_VERS: u32 = 1;
const ERR_CHUNK: u32 = 2;

/// The size of a header with three empty chunk lists.
pub(crate) const MIN_SIZE: usize = 28;

/// The size of the XID, version, credits and procedure, which every header begins with.
const FIXED_SIZE: usize = 16;

/// What an `RDMA_ERROR` message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RdmaError {
    /// The call had this version, which the responder does not speak.
    Version(u32),
    /// The call's header or chunks were of no use.
    Chunk,
}

/// Which way an RPC message goes (RFC 8167, 4.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Call,
    Reply,
}

/// What follows the fixed fields.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body<'a> {
    /// `RDMA_MSG`, with an RPC message that begins with the header's XID.
    Inline(Lists<'a>, &'a [u8]),
    /// `RDMA_NOMSG`: the RPC message is in a chunk.
    Chunked(Lists<'a>),
    /// `RDMA_ERROR`.
    Error(RdmaError),
    /// `RDMA_MSGP`, which a responder refuses and a requester discards.
    Padded,
    /// Anything of another protocol version.
    OtherVersion(u32),
    /// Version 1, but unusable.
    Malformed(ProtoError),
}

impl<'a> Body<'a> {
    /// The chunk lists, which are empty if the message has none.
    pub(crate) fn lists(&self) -> Lists<'a> {
        match *self {
            Self::Inline(lists, _) | Self::Chunked(lists) => lists,
            _ => Lists::default(),
        }
    }

    /// The RPC message that follows the header, which is empty if there is none.
    pub(crate) fn inline(&self) -> &'a [u8] {
        match *self {
            Self::Inline(_, rpc) => rpc,
            _ => &[],
        }
    }

    pub(crate) fn offsets(&self) -> BodyOffsets {
        BodyOffsets {
            lists: self.lists().offsets(),
            is_inline: matches!(self, Self::Inline(..)),
        }
    }
}

/// Where the parts of an `RDMA_MSG` or `RDMA_NOMSG` lie in its buffer.
///
/// Unlike a [`Body`] it borrows nothing, so it can be kept beside the buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BodyOffsets {
    lists: ListOffsets,
    is_inline: bool,
}

impl BodyOffsets {
    /// Where the header ends, and the inline RPC message begins.
    pub(crate) fn header_len(&self) -> usize {
        self.lists.end.saturating_add(FIXED_SIZE)
    }

    /// The body of the `message` that these offsets were taken from.
    pub(crate) fn body<'a>(&self, message: &'a [u8]) -> Body<'a> {
        let from = |start: usize| message.get(start..).unwrap_or_default();
        let lists = Lists::at(from(FIXED_SIZE), self.lists);
        match self.is_inline {
            true => Body::Inline(lists, from(self.header_len())),
            false => Body::Chunked(lists),
        }
    }
}

/// A received message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message<'a> {
    pub(crate) xid: u32,
    pub(crate) credits: u32,
    pub(crate) body: Body<'a>,
}

impl<'a> Message<'a> {
    /// Parses a message. An error means that it must be discarded without an answer.
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, ProtoError> {
        let mut reader = Reader(bytes);
        let mut word = || reader.word().map_err(|_| ProtoError::Short);
        let xid = word()?;
        let version = word()?;
        let credits = word()?;
        let procedure = word()?;
        let body = match (version, procedure) {
            (VERSION, RDMA_ERROR) => Body::Error(match word()? {
                ERR_CHUNK => RdmaError::Chunk,
                ERR_VERS if bytes.len() >= MIN_SIZE => RdmaError::Version(version),
                _ => return Err(ProtoError::BadRdmaError),
            }),
            _ if bytes.len() < MIN_SIZE => return Err(ProtoError::Short),
            (VERSION, RDMA_MSGP) => Body::Padded,
            (VERSION, RDMA_DONE) => return Err(ProtoError::RdmaDone),
            (VERSION, _) => Self::body(xid, procedure, reader).unwrap_or_else(Body::Malformed),
            _ => Body::OtherVersion(version),
        };
        Ok(Self { xid, credits, body })
    }

    #[inline(always)]
    fn body(xid: u32, procedure: u32, mut reader: Reader<'a>) -> Result<Body<'a>, ProtoError> {
        if procedure != RDMA_MSG && procedure != RDMA_NOMSG {
            return Err(ProtoError::BadProcedure);
        }
        let lists = Lists::read(&mut reader)?;
        if procedure == RDMA_NOMSG {
            return Ok(Body::Chunked(lists));
        }
        check_xid(xid, Reader(reader.0).word().ok())?;
        Ok(Body::Inline(lists, reader.0))
    }

    /// The direction of an inline RPC message.
    pub(crate) fn direction(&self) -> Option<Direction> {
        let mut reader = Reader(self.body.inline());
        match reader.word().and_then(|_xid| reader.word()) {
            Ok(0) => Some(Direction::Call),
            Ok(1) => Some(Direction::Reply),
            _ => None,
        }
    }
}

/// Checks that an RPC message belongs to the header that announced it, by its first word.
pub(crate) fn check_xid(xid: u32, first: Option<u32>) -> Result<(), ProtoError> {
    if first != Some(xid) {
        return Err(ProtoError::XidMismatch);
    }
    Ok(())
}

/// The fixed fields of a header to send.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FixedFields {
    pub(crate) xid: u32,
    pub(crate) credits: u32,
}

impl FixedFields {
    /// Begins a header. The chunk lists must follow.
    pub(crate) fn write(self, inline: bool, writer: &mut Writer<'_>) -> Result<(), Overrun> {
        let procedure = if inline { RDMA_MSG } else { RDMA_NOMSG };
        writer.words(&[self.xid, VERSION, self.credits, procedure])
    }

    /// Writes a whole header without chunks.
    pub(crate) fn write_plain(self, writer: &mut Writer<'_>) -> Result<(), Overrun> {
        self.write(true, writer)?;
        writer.words(&[0, 0, 0])
    }

    /// Writes a whole `RDMA_ERROR` message.
    pub(crate) fn write_error(
        self,
        why: RdmaError,
        writer: &mut Writer<'_>,
    ) -> Result<(), Overrun> {
        let Self { xid, credits } = self;
        match why {
            RdmaError::Version(theirs) => {
                writer.words(&[xid, theirs, credits, RDMA_ERROR, ERR_VERS, VERSION, VERSION])
            }
            RdmaError::Chunk => writer.words(&[xid, VERSION, credits, RDMA_ERROR, ERR_CHUNK]),
        }
    }
}
