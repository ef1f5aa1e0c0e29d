// SPDX-License-Identifier: GPL-2.0

//! Segments, chunks and chunk lists (RFC 8166, 3.4 and 4.3).

use super::{
    error::ProtoError,
    xdr::{
        Overrun,
        Reader,
        Writer,
        WORD, //
    }, //
};
use core::iter;

/// The most segments that one header may hold. Real peers send no more than a few dozen.
pub(crate) const MAX_SEGMENTS: usize = 1024;

/// The most Write chunks, and the most data Read chunks, that one call may have.
pub(crate) const MAX_CHUNKS: usize = 8;

/// A range of the peer's registered memory, or of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) handle: u32,
    pub(crate) length: u32,
    pub(crate) offset: u64,
}

impl Segment {
    /// The size on the wire.
    pub(crate) const SIZE: usize = 16;

    /// The size on the wire as an entry of a Read list.
    pub(crate) const READ_SIZE: usize = 24;

    fn read(reader: &mut Reader<'_>) -> Result<Self, Overrun> {
        Ok(Self {
            handle: reader.word()?,
            length: reader.word()?,
            offset: reader.hyper()?,
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) -> Result<(), Overrun> {
        let high = (self.offset >> 32) as u32;
        let low = self.offset as u32;
        writer.words(&[self.handle, self.length, high, low])
    }

    pub(crate) fn len(&self) -> usize {
        self.length as usize
    }

    /// Splits off up to `len` bytes from the front.
    pub(crate) fn take(&mut self, len: usize) -> Self {
        let length = self.length.min(len.try_into().unwrap_or(u32::MAX));
        let front = Self { length, ..*self };
        self.length = self.length.saturating_sub(length);
        // The offset is the peer's own business. If it wraps, its adapter refuses the access.
        self.offset = self.offset.wrapping_add(length.into());
        front
    }
}

/// Hands out a sequence of segments piece by piece, passing over empty ones.
pub(crate) struct Cursor<I> {
    segments: I,
    current: Option<Segment>,
}

impl<I: Iterator<Item = Segment>> Cursor<I> {
    pub(crate) fn new(segments: I) -> Self {
        Self {
            segments,
            current: None,
        }
    }

    /// The next piece, of at most `len` bytes. It is empty only if `len` is zero.
    pub(crate) fn take(&mut self, len: usize) -> Option<Segment> {
        if self.current.is_none_or(|segment| segment.length == 0) {
            self.current = self.segments.find(|segment| segment.length > 0);
        }
        Some(self.current.as_mut()?.take(len))
    }
}

/// A Write chunk or Reply chunk in a received header.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Chunk<'a>(&'a [u8]);

impl<'a> Chunk<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Overrun> {
        let size = (reader.word()? as usize).checked_mul(Segment::SIZE);
        reader.bytes(size.ok_or(Overrun)?).map(Self)
    }

    /// The number of segments.
    pub(crate) fn count(&self) -> usize {
        self.0.len() / Segment::SIZE
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = Segment> + 'a {
        let mut reader = Reader(self.0);
        iter::from_fn(move || Segment::read(&mut reader).ok())
    }

    /// The sum of the segments' lengths.
    pub(crate) fn capacity(&self) -> usize {
        let lengths = self.segments().map(|segment| segment.len());
        lengths.fold(0, usize::saturating_add)
    }
}

/// The three chunk lists of a received header, checked for syntax and against our limits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lists<'a> {
    reads: &'a [u8],
    writes: &'a [u8],
    pub(crate) reply: Option<Chunk<'a>>,
}

/// Where the parts of [`Lists`] begin, in bytes from the start of the Read list.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ListOffsets {
    writes: usize,
    reply: usize,
    pub(super) end: usize,
}

/// Reads the word that says whether an optional item follows.
fn present(reader: &mut Reader<'_>) -> Result<bool, ProtoError> {
    match reader.word()? {
        0 => Ok(false),
        1 => Ok(true),
        _ => Err(ProtoError::BadListMarker),
    }
}

fn read_entry(reader: &mut Reader<'_>) -> Result<Option<(u32, Segment)>, ProtoError> {
    if !present(reader)? {
        return Ok(None);
    }
    Ok(Some((reader.word()?, Segment::read(reader)?)))
}

fn optional_chunk<'a>(reader: &mut Reader<'a>) -> Result<Option<Chunk<'a>>, ProtoError> {
    Ok(present(reader)?.then(|| Chunk::read(reader)).transpose()?)
}

impl<'a> Lists<'a> {
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, ProtoError> {
        // Most messages have three empty lists.
        if let Some(rest) = reader.0.strip_prefix(&[0; 3 * WORD]) {
            reader.0 = rest;
            return Ok(Self::default());
        }
        let (mut segments, mut chunks) = (0_usize, 0_usize);

        let start = *reader;
        while read_entry(reader)?.is_some() {
            segments = segments.saturating_add(1);
        }
        let reads = reader.since(start)?;

        let start = *reader;
        while let Some(chunk) = optional_chunk(reader)? {
            segments = segments.saturating_add(chunk.count());
            chunks = chunks.saturating_add(1);
        }
        let writes = reader.since(start)?;

        let reply = optional_chunk(reader)?;
        if segments.saturating_add(reply.unwrap_or_default().count()) > MAX_SEGMENTS {
            return Err(ProtoError::TooManySegments);
        }
        if chunks > MAX_CHUNKS {
            return Err(ProtoError::TooManyWriteChunks);
        }
        Ok(Self {
            reads,
            writes,
            reply,
        })
    }

    pub(super) fn offsets(&self) -> ListOffsets {
        // An empty list is its end marker, which the short cut in `read` does not keep.
        let writes = self.reads.len().max(WORD);
        let reply = writes.saturating_add(self.writes.len().max(WORD));
        let reply_size = self
            .reply
            .map_or(WORD, |chunk| chunk.0.len().saturating_add(2 * WORD));
        ListOffsets {
            writes,
            reply,
            end: reply.saturating_add(reply_size),
        }
    }

    /// Finds the lists again in the `bytes` that they were read from, without parsing them.
    pub(super) fn at(bytes: &'a [u8], ListOffsets { writes, reply, end }: ListOffsets) -> Self {
        Self {
            reads: bytes.get(..writes).unwrap_or_default(),
            writes: bytes.get(writes..reply).unwrap_or_default(),
            // The segments follow a marker and a count. Without a chunk, that is past the end.
            reply: bytes.get(reply.saturating_add(2 * WORD)..end).map(Chunk),
        }
    }

    /// The Read list's segments, each with its position.
    pub(crate) fn reads(&self) -> impl Iterator<Item = (u32, Segment)> + 'a {
        let mut reader = Reader(self.reads);
        iter::from_fn(move || read_entry(&mut reader).ok()?)
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = Chunk<'a>> {
        let mut reader = Reader(self.writes);
        iter::from_fn(move || optional_chunk(&mut reader).ok()?)
    }

    /// The segments of the Write list, and then of the Reply chunk.
    pub(crate) fn writable(&self) -> impl Iterator<Item = Segment> + 'a {
        let chunks = self.writes().chain(self.reply);
        chunks.flat_map(|chunk| chunk.segments())
    }

    pub(crate) fn is_empty(&self) -> bool {
        // An empty list is its end marker at most.
        self.reply.is_none() && self.reads.len() <= WORD && self.writes.len() <= WORD
    }

    /// The bytes that the Write list and the Reply chunk have room for.
    pub(crate) fn writable_len(&self) -> usize {
        self.writable()
            .map(|segment| segment.len())
            .fold(0, usize::saturating_add)
    }

    /// The handle that a reply to this call should invalidate, if there is one.
    ///
    /// It is the first of the list, never a later one, because the Linux C client ends a Write
    /// chunk with a pad segment that it keeps registered between calls.
    pub(crate) fn handle_to_invalidate(&self) -> Option<u32> {
        let reads = self.reads().map(|(_, segment)| segment);
        let mut all = self.writable().chain(reads);
        Some(all.find(|segment| segment.length > 0)?.handle)
    }
}

/// Writes an optional chunk's marker, its count and its segments.
pub(crate) fn write_chunk(
    writer: &mut Writer<'_>,
    count: usize,
    mut segments: impl Iterator<Item = Segment>,
) -> Result<(), Overrun> {
    writer.words(&[1, count.try_into().map_err(|_| Overrun)?])?;
    segments.try_for_each(|segment| segment.write(writer))
}
