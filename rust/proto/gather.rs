// SPDX-License-Identifier: GPL-2.0

//! How a responder puts a call together from its Read chunks (RFC 8166, 3.4.5 and 3.5.3).

use super::{
    chunk::{
        Cursor,
        Flaw,
        Lists,
        Segment,
        MAX_CHUNKS, //
    },
    header::{
        Body,
        Message, //
    },
    xdr::{
        padded,
        Reader,
        WORD, //
    }, //
};

/// The most bytes in front of a sink. sunrpc takes the head of a call to be a page at most.
const MAX_HEAD: u32 = 4096;

/// Where the finished call lies: in the received message, in a separate sink, or in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The inline bytes are the call.
    #[default]
    Inline,
    /// The sink's `len` bytes belong between the inline bytes, at `position`.
    Split { position: usize, len: usize },
    /// The sink's `len` bytes are the call.
    Flat { len: usize },
}

impl Layout {
    pub(crate) fn sink_len(&self) -> usize {
        match *self {
            Self::Inline => 0,
            Self::Split { len, .. } | Self::Flat { len } => len,
        }
    }
}

/// Where some bytes of the sink come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source<'a> {
    Local(&'a [u8]),
    Remote(Segment),
}

impl Source<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Local(bytes) => bytes.len(),
            Self::Remote(segment) => segment.len(),
        }
    }
}

/// A data item in a Read chunk.
#[derive(Clone, Copy, Default)]
struct Item {
    position: u32,
    len: usize,
}

/// A call's Read list, checked to describe one gapless message of bounded size.
///
/// The items are inserted in a base stream: the inline bytes, or a Position Zero Read chunk.
pub(crate) struct Gather<'a> {
    lists: Lists<'a>,
    inline: Option<&'a [u8]>,
    base_len: usize,
    /// Sorted by position. Unused entries have position zero, and so come first.
    items: [Item; MAX_CHUNKS],
    layout: Layout,
}

impl<'a> Gather<'a> {
    /// `limit` is the size of the largest call to accept.
    pub(crate) fn new(call: &Message<'a>, limit: usize) -> Result<Self, Flaw> {
        let (lists, inline) = match call.body {
            Body::Inline(lists, rpc) => (lists, Some(rpc)),
            Body::Chunked(lists) => (lists, None),
            Body::Malformed(flaw) => return Err(flaw),
            Body::Padded => return Err(Flaw("RDMA_MSGP is no longer in use")),
            Body::Error(_) | Body::OtherVersion(_) => {
                return Err(Flaw("the message is not a version 1 call"))
            }
        };
        let mut items = [Item::default(); MAX_CHUNKS];
        let mut base_len = inline.map_or(0, <[u8]>::len);
        for (position, segment) in lists.reads() {
            let len = if position == 0 {
                if inline.is_some() {
                    return Err(Flaw("an RDMA_MSG has a Position Zero Read chunk"));
                }
                &mut base_len
            } else {
                let item = (items.iter_mut())
                    .find(|item| item.position == position || item.position == 0)
                    .ok_or(Flaw("the call has more than 8 data Read chunks"))?;
                item.position = position;
                &mut item.len
            };
            *len = len.saturating_add(segment.len());
        }
        if base_len < WORD {
            return Err(Flaw("an RDMA_NOMSG call has no Position Zero Read chunk"));
        }
        if lists.reads().next().is_some() {
            sort(&mut items);
        }

        let mut gather = Self {
            lists,
            inline,
            base_len,
            items,
            layout: Layout::Inline,
        };
        let len = gather.checked_len()?;
        if len > limit {
            return Err(Flaw("the call is larger than the server's largest message"));
        }
        let mut items = gather.items();
        gather.layout = match (inline, items.next(), items.next()) {
            (Some(_), None, _) => Layout::Inline,
            (Some(_), Some(item), None) if item.position <= MAX_HEAD => Layout::Split {
                position: item.position as usize,
                len: padded(item.len),
            },
            _ => Layout::Flat { len },
        };
        Ok(gather)
    }

    /// The layout that [`Gather::new`] would find. That of a call without chunks is soon known.
    pub(crate) fn layout_of(call: &Message<'a>, limit: usize) -> Result<Layout, Flaw> {
        match call.body {
            Body::Inline(lists, rpc) if lists.is_empty() && padded(rpc.len()) <= limit => {
                Ok(Layout::Inline)
            }
            _ => Ok(Self::new(call, limit)?.layout),
        }
    }

    fn items(&self) -> impl Iterator<Item = Item> {
        self.items.into_iter().filter(|item| item.position != 0)
    }

    /// The length of the whole call, if every item has a place in it.
    fn checked_len(&self) -> Result<usize, Flaw> {
        let (mut end, mut inserted) = (0_usize, 0_usize);
        for item in self.items() {
            let position = item.position as usize;
            if position % WORD != 0 {
                return Err(Flaw("a Read chunk's position is not a multiple of four"));
            }
            if position < end {
                return Err(Flaw("two Read chunks overlap"));
            }
            if position.saturating_sub(inserted) > self.base_len {
                return Err(Flaw("a Read chunk's position is past the end of the call"));
            }
            end = position.saturating_add(padded(item.len));
            inserted = inserted.saturating_add(padded(item.len));
        }
        Ok(padded(self.base_len).saturating_add(inserted))
    }

    /// Checks that each data chunk is as long as the XDR count in front of it says (RFC 8166, 4.5.2).
    ///
    /// Every item that NFS allows in a chunk is counted. `sink_word` reads the filled sink.
    pub(crate) fn check_counts(
        &self,
        sink_word: impl Fn(usize) -> Option<u32>,
    ) -> Result<(), Flaw> {
        let word_at = |at: usize| match self.layout {
            Layout::Flat { .. } => sink_word(at),
            _ => Reader(self.inline?.get(at..)?).word().ok(),
        };
        let agrees = |item: Item| {
            let count = word_at((item.position as usize).saturating_sub(WORD));
            count.is_some_and(|count| [count as usize, padded(count as usize)].contains(&item.len))
        };
        match self.items().all(agrees) {
            true => Ok(()),
            false => Err(Flaw(
                "a Read chunk's length is not that of the item it stands for",
            )),
        }
    }

    fn segments(&self, position: u32) -> impl Iterator<Item = Segment> + 'a {
        let reads = self.lists.reads();
        reads.filter_map(move |(at, segment)| (at == position).then_some(segment))
    }

    /// Calls `visit` with the offset and the source of each piece of the sink, in order.
    pub(crate) fn pieces<E>(
        &self,
        mut visit: impl FnMut(usize, Source<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut at = 0_usize;
        let mut put = |source: Source<'_>| {
            if source.len() > 0 {
                visit(at, source)?;
                at = at.saturating_add(source.len());
            }
            Ok(())
        };
        let pad =
            |len: usize| Source::Local([0; WORD].get(..len.wrapping_neg() % WORD).unwrap_or(&[]));
        let flat = matches!(self.layout, Layout::Flat { .. });
        let mut inline = self.inline.unwrap_or_default();
        let mut remote = Cursor::new(self.segments(0));
        let mut end = 0_usize;

        // Each item is preceded by some of the base stream, and the last is followed by the rest.
        for item in self.items().map(Some).chain([None]) {
            let mut gap = item.map_or(usize::MAX, |item| {
                (item.position as usize).saturating_sub(end)
            });
            if flat {
                let (before, rest) = inline.split_at_checked(gap).unwrap_or((inline, &[]));
                inline = rest;
                put(Source::Local(before))?;
                while let Some(piece) = remote.take(gap).filter(|piece| piece.length > 0) {
                    gap = gap.saturating_sub(piece.len());
                    put(Source::Remote(piece))?;
                }
            }
            match item {
                Some(Item { position, len }) => {
                    (self.segments(position).map(Source::Remote)).try_for_each(&mut put)?;
                    put(pad(len))?;
                    end = (position as usize).saturating_add(padded(len));
                }
                None if flat => put(pad(self.base_len))?,
                None => {}
            }
        }
        Ok(())
    }
}

/// Sorts by position. `core`'s sort would add kilobytes of code and stack for these few items.
fn sort(mut items: &mut [Item]) {
    while let Some((first, rest)) = items.split_first_mut() {
        for other in rest.iter_mut() {
            if other.position < first.position {
                core::mem::swap(first, other);
            }
        }
        items = rest;
    }
}
