// SPDX-License-Identifier: GPL-2.0

//! How a responder spreads a reply over the call's Write and Reply chunks (RFC 8166, 4.3).

use super::{
    chunk::{
        write_chunk,
        Chunk,
        Cursor,
        Lists,
        Segment,
        MAX_CHUNKS, //
    },
    error::ProtoError,
    header::{
        FixedFields,
        MIN_SIZE, //
    },
    xdr::{
        padded,
        Overrun,
        Writer,
        WORD, //
    }, //
};
use core::ops::Range;

/// The data items of a reply that may be placed directly. The n-th goes with the n-th Write chunk.
#[derive(Clone, Debug, Default)]
pub(crate) struct DataItems {
    ranges: [Range<usize>; MAX_CHUNKS],
    count: usize,
}

impl DataItems {
    /// Notes an item. Those beyond the most chunks that a call can have stay inline.
    pub(crate) fn mark(&mut self, offset: usize, len: usize) {
        if let Some(range) = self.ranges.get_mut(self.count) {
            *range = offset..offset.saturating_add(len);
            self.count = self.count.saturating_add(1);
        }
    }
}

/// Finds a marked item in the finished reply by the XDR length word in front of it.
///
/// nfsd marks the result of an NFSv4 READLINK one word early, and may truncate or encrypt a reply
/// after marking it. An item that cannot be found is left where it is.
fn confirm(mark: &Range<usize>, word_at: &impl Fn(usize) -> Option<u32>) -> Option<Range<usize>> {
    let len = u32::try_from(mark.len()).ok()?;
    let start = [mark.start, mark.start.checked_add(WORD)?]
        .into_iter()
        .find(|start| start.checked_sub(WORD).and_then(word_at) == Some(len))?;
    Some(start..start.checked_add(mark.len())?)
}

/// A reply that is known to fit the call's chunks and the inline threshold.
pub(crate) struct ReplyPlan<'a> {
    lists: Lists<'a>,
    /// What goes to each Write chunk: ascending, apart, and empty for an unused chunk.
    placed: [Range<usize>; MAX_CHUNKS],
    len: usize,
    /// The length without the placed items and their padding.
    reduced: usize,
    inline: bool,
}

impl<'a> ReplyPlan<'a> {
    /// Plans a reply of `len` bytes, whose words `word_at` reads.
    pub(crate) fn new(
        lists: Lists<'a>,
        len: usize,
        items: &DataItems,
        word_at: impl Fn(usize) -> Option<u32>,
        threshold: usize,
    ) -> Result<Self, ProtoError> {
        let mut placed: [Range<usize>; MAX_CHUNKS] = Default::default();
        let mut header = MIN_SIZE;
        let mut reduced = len;
        let mut end = 0;
        let size = |chunk: &Chunk<'_>, extra: usize| {
            chunk
                .count()
                .saturating_mul(Segment::SIZE)
                .saturating_add(extra)
        };
        for ((chunk, mark), slot) in lists.writes().zip(&items.ranges).zip(&mut placed) {
            header = header.saturating_add(size(&chunk, 2 * WORD));
            // A chunk without segments asks for its item to be sent inline.
            if chunk.count() == 0 || mark.is_empty() {
                continue;
            }
            let Some(item) = confirm(mark, &word_at) else {
                continue;
            };
            let after = item.start.saturating_add(padded(item.len()));
            if item.start < end || after > len {
                continue;
            }
            if item.len() > chunk.capacity() {
                return Err(ProtoError::WriteChunkTooSmall);
            }
            reduced = reduced.saturating_sub(padded(item.len()));
            end = after;
            *slot = item;
        }
        if let Some(chunk) = &lists.reply {
            header = header.saturating_add(size(chunk, WORD));
        }

        let inline = header.saturating_add(reduced) <= threshold;
        if header > threshold {
            return Err(ProtoError::ReplyHeaderTooLarge);
        }
        if !inline && reduced > lists.reply.unwrap_or_default().capacity() {
            return Err(ProtoError::ReplyTooLarge);
        }
        Ok(Self {
            lists,
            placed,
            len,
            reduced,
            inline,
        })
    }

    /// The call's chunks.
    pub(crate) fn lists(&self) -> &Lists<'a> {
        &self.lists
    }

    /// Whether all of the reply follows the header.
    pub(crate) fn is_all_inline(&self) -> bool {
        self.inline && self.reduced == self.len
    }

    /// How many bytes go to Write chunks, and how many to the Reply chunk.
    pub(crate) fn written(&self) -> (usize, usize) {
        let items = self.placed.iter().map(Range::len);
        let in_reply_chunk = if self.inline { 0 } else { self.reduced };
        (items.fold(0, usize::saturating_add), in_reply_chunk)
    }

    /// The parts of the reply that are in no Write chunk.
    fn rest(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        let items = self.placed.iter().filter(|item| !item.is_empty()).cloned();
        let mut start = 0;
        items
            .chain(core::iter::once(self.len..self.len))
            .map(move |item| {
                let before = start..item.start;
                start = item.start.saturating_add(padded(item.len()));
                before
            })
    }

    /// The parts of the reply that follow the header.
    pub(crate) fn inline(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        self.rest().filter(|range| self.inline && !range.is_empty())
    }

    /// Calls `visit` with each part of the reply to write, and the equally long place for it.
    pub(crate) fn writes<E>(
        &self,
        mut visit: impl FnMut(Range<usize>, Segment) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut fill = |chunk: Chunk<'_>, ranges: &mut dyn Iterator<Item = Range<usize>>| {
            let mut room = Cursor::new(chunk.segments());
            for mut range in ranges {
                while let Some(piece) = room.take(range.len()).filter(|piece| piece.length > 0) {
                    let start = range.start;
                    range.start = start.saturating_add(piece.len());
                    visit(start..range.start, piece)?;
                }
            }
            Ok(())
        };
        for (chunk, item) in self.lists.writes().zip(&self.placed) {
            fill(chunk, &mut core::iter::once(item.clone()))?;
        }
        match self.lists.reply {
            Some(chunk) if !self.inline => fill(chunk, &mut self.rest()),
            _ => Ok(()),
        }
    }

    /// Writes the header, which returns every chunk with the lengths that were used.
    pub(crate) fn write_header(
        &self,
        fixed: FixedFields,
        writer: &mut Writer<'_>,
    ) -> Result<(), Overrun> {
        let echo = |writer: &mut Writer<'_>, chunk: Chunk<'_>, mut used: usize| {
            let segments = chunk.segments().map(|mut segment| {
                let filled = segment.take(used);
                used = used.saturating_sub(filled.len());
                filled
            });
            write_chunk(writer, chunk.count(), segments)
        };
        fixed.write(self.inline, writer)?;
        writer.words(&[0])?;
        for (chunk, item) in self.lists.writes().zip(&self.placed) {
            echo(writer, chunk, item.len())?;
        }
        writer.words(&[0])?;
        match self.lists.reply {
            Some(chunk) => echo(writer, chunk, if self.inline { 0 } else { self.reduced }),
            None => writer.words(&[0]),
        }
    }
}
