// SPDX-License-Identifier: GPL-2.0

//! The requester's choices: which parts of a call and its reply travel in chunks.

use super::{
    chunk::{
        write_chunk,
        Chunk,
        Lists,
        Segment, //
    },
    error::ProtoError,
    header::{
        FixedFields,
        MIN_SIZE, //
    },
    layout::{
        SegmentLimit,
        XdrLayout, //
    },
    private_data::ConnectPrivate,
    xdr::{
        padded,
        Overrun,
        Writer,
        WORD, //
    }, //
};
use core::ops::Range;

/// What a connection allows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallLimits {
    pub(crate) agreed: ConnectPrivate,
    /// What one segment can cover.
    pub(crate) segment: SegmentLimit,
    /// Whether the server may be old enough to write XDR padding into a Write chunk.
    pub(crate) room_for_pad: bool,
}

/// The three kinds of chunk (RFC 8166, 3.4.5, 3.4.6 and 3.5.3), by what the server does with one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChunkKind {
    /// Reads it from the call.
    Read,
    /// Writes the reply's data item to it.
    Write,
    /// Writes the whole reply to it.
    Reply,
}

/// The segments that a call offers for each kind of chunk.
pub(crate) trait OfferedChunks {
    fn segments(&self, kind: ChunkKind) -> impl Iterator<Item = Segment>;
}

/// How to send one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CallPlan {
    /// The part of the call in the Read chunk. If it starts at zero, it is the whole call.
    pub(crate) read: Range<usize>,
    /// The parts of the call that follow the header.
    pub(crate) inline: [Range<usize>; 2],
    /// The part of the reply buffer that is offered, and as which kind of chunk.
    pub(crate) reply: Option<(ChunkKind, Range<usize>)>,
}

impl CallPlan {
    /// Uses the fewest chunks that the inline thresholds allow, by the header's exact size.
    pub(crate) fn new(
        call: &XdrLayout,
        reply: &XdrLayout,
        limits: &CallLimits,
    ) -> Result<Self, ProtoError> {
        let size = |layout: &XdrLayout, range: &Range<usize>, each: usize| {
            let segments = layout.split(range.clone(), limits.segment).count();
            segments.saturating_mul(each)
        };
        // Besides its segments a Write chunk adds a marker and a count, a Reply chunk a count.
        let header_with = |kind: ChunkKind, range: &Range<usize>| {
            let extra = if kind == ChunkKind::Write {
                2 * WORD
            } else {
                WORD
            };
            size(reply, range, Segment::SIZE).saturating_add(MIN_SIZE.saturating_add(extra))
        };

        let (offered, header) = if reply.len().saturating_add(MIN_SIZE) <= limits.agreed.receive {
            (None, MIN_SIZE)
        } else {
            let mut data = reply.page_range();
            let rest = reply.len().saturating_sub(data.len());
            if limits.room_for_pad {
                data.end = reply
                    .len()
                    .min(data.start.saturating_add(padded(data.len())));
            }
            let header = (reply.is_ddp_eligible && !data.is_empty())
                .then(|| header_with(ChunkKind::Write, &data))
                .filter(|header| header.saturating_add(rest) <= limits.agreed.receive);
            let whole = 0..reply.len();
            match header {
                Some(header) => (Some((ChunkKind::Write, data)), header),
                None => {
                    let header = header_with(ChunkKind::Reply, &whole);
                    (Some((ChunkKind::Reply, whole)), header)
                }
            }
        };

        let fits = |read: &Range<usize>, inline: usize| {
            let list = size(call, read, Segment::READ_SIZE);
            header.saturating_add(list).saturating_add(inline) <= limits.agreed.send
        };
        // A Read chunk leaves out the data item's padding, and so does the inline part.
        let (data, len) = (call.page_range(), call.len());
        let after = len.min(data.start.saturating_add(padded(data.len())))..len;
        let (read, inline) = if header.saturating_add(len) <= limits.agreed.send {
            (0..0, [0..len, 0..0])
        } else if call.is_ddp_eligible
            && data.start > 0
            && fits(&data, data.start.saturating_add(after.len()))
        {
            (data.clone(), [0..data.start, after])
        } else if fits(&(0..len), 0) {
            (0..len, [0..0, 0..0])
        } else {
            return Err(ProtoError::CallHeaderTooLarge);
        };
        Ok(Self {
            read,
            inline,
            reply: offered,
        })
    }

    /// Whether the whole call is in a Position Zero Read chunk.
    pub(crate) fn is_long(&self) -> bool {
        self.read.start == 0 && !self.read.is_empty()
    }

    pub(crate) fn write_header(
        &self,
        fixed: FixedFields,
        offered: &(impl OfferedChunks + ?Sized),
        writer: &mut Writer<'_>,
    ) -> Result<(), Overrun> {
        fixed.write(!self.is_long(), writer)?;
        let position = self.read.start.try_into().map_err(|_| Overrun)?;
        for segment in offered.segments(ChunkKind::Read) {
            writer.words(&[1, position])?;
            segment.write(writer)?;
        }
        writer.words(&[0])?;
        let chunk = |kind, writer: &mut Writer<'_>| {
            write_chunk(
                writer,
                offered.segments(kind).count(),
                offered.segments(kind),
            )
        };
        match self.reply {
            None => writer.words(&[0, 0]),
            Some((ChunkKind::Write, _)) => {
                chunk(ChunkKind::Write, writer).and(writer.words(&[0, 0]))
            }
            Some(_) => writer.words(&[0]).and(chunk(ChunkKind::Reply, writer)),
        }
    }
}

/// Where a reply's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyLocation {
    /// All of them follow the header.
    Inline,
    /// This many are in the Write chunk, and the rest follow the header.
    Data(usize),
    /// All of them, this many, are in the Reply chunk.
    Whole(usize),
}

/// The bytes that the server says it wrote to a chunk that we offered.
fn written(
    returned: Chunk<'_>,
    mut offered: impl Iterator<Item = Segment>,
) -> Result<usize, ProtoError> {
    let mut filling = true;
    for theirs in returned.segments() {
        let ours = offered.next().ok_or(ProtoError::SegmentCount)?;
        if theirs.length > ours.length {
            return Err(ProtoError::SegmentTooLong);
        }
        if theirs.length > 0 && (theirs.handle, theirs.offset) != (ours.handle, ours.offset) {
            return Err(ProtoError::SegmentNotOffered);
        }
        if theirs.length > 0 && !filling {
            return Err(ProtoError::SegmentGap);
        }
        filling &= theirs.length == ours.length;
    }
    if returned.count() > 0 && offered.next().is_some() {
        return Err(ProtoError::SegmentCount);
    }
    Ok(returned.capacity())
}

impl ReplyLocation {
    /// Compares a reply's chunk lists with the call's. `inline` says that it was an `RDMA_MSG`.
    pub(crate) fn check(
        lists: &Lists<'_>,
        inline: bool,
        offered: &(impl OfferedChunks + ?Sized),
    ) -> Result<Self, ProtoError> {
        if lists.reads().next().is_some() {
            return Err(ProtoError::ReplyWithReadList);
        }
        let mut writes = lists.writes();
        let data = written(
            writes.next().unwrap_or_default(),
            offered.segments(ChunkKind::Write),
        )?;
        if writes.next().is_some() {
            return Err(ProtoError::ExtraWriteChunk);
        }
        let whole = written(
            lists.reply.unwrap_or_default(),
            offered.segments(ChunkKind::Reply),
        )?;
        match (inline, data, whole) {
            (true, 0, 0) => Ok(Self::Inline),
            (true, _, 0) => Ok(Self::Data(data)),
            (true, ..) => Err(ProtoError::ReplyInBothPlaces),
            (false, _, 0) => Err(ProtoError::ReplyInNeitherPlace),
            (false, ..) => Ok(Self::Whole(whole)),
        }
    }
}
