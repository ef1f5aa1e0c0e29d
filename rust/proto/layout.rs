// SPDX-License-Identifier: GPL-2.0

//! How an RPC message lies in memory: a head, whole pages, and a tail.

use core::{
    iter,
    num::NonZeroUsize,
    ops::Range, //
};

/// A run of bytes that has no gap except at page boundaries.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct XdrPart {
    /// Where the first byte lies, counted from some page boundary.
    pub(crate) base: usize,
    pub(crate) len: usize,
}

/// What one region, or one RDMA Read or Write, can cover.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SegmentLimit {
    pub(crate) pages: usize,
    /// Whether bounce buffers may stand in for the pages. They move a part of a page to another
    /// offset, and a plain region can have no gap, so such a part must go alone.
    pub(crate) bounces: bool,
}

impl SegmentLimit {
    /// The length of the first piece of `part`.
    pub(crate) fn first(self, XdrPart { base, len }: XdrPart, page_size: NonZeroUsize) -> usize {
        let offset = base % page_size;
        let pages = match (self.bounces, offset) {
            (false, _) => self.pages,
            (true, 0) => self.pages.min(len / page_size),
            (true, _) => 1,
        };
        let span = pages.max(1).saturating_mul(page_size.get());
        len.min(span.saturating_sub(offset))
    }
}

/// The three parts of a message. Ranges are offsets into their concatenation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct XdrLayout {
    pub(crate) head: XdrPart,
    pub(crate) pages: XdrPart,
    pub(crate) tail: XdrPart,
    pub(crate) page_size: NonZeroUsize,
    /// Whether the pages hold a data item that may be placed directly (RFC 8166, 3.4.2).
    pub(crate) is_ddp_eligible: bool,
}

impl XdrLayout {
    /// A message of `len` bytes that fills pages from their start.
    pub(crate) fn flat(len: usize, page_size: NonZeroUsize) -> Self {
        Self {
            head: XdrPart::default(),
            pages: XdrPart { base: 0, len },
            tail: XdrPart::default(),
            page_size,
            is_ddp_eligible: false,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.page_range().end.saturating_add(self.tail.len)
    }

    pub(crate) fn page_range(&self) -> Range<usize> {
        self.head.len..self.head.len.saturating_add(self.pages.len)
    }

    /// How many pages the middle part touches.
    pub(crate) fn page_count(&self) -> usize {
        let end = (self.pages.base % self.page_size).saturating_add(self.pages.len);
        end.div_ceil(self.page_size.get())
    }

    /// The index of the part that holds byte `at`, and that part from there on.
    pub(crate) fn locate(&self, at: usize) -> Option<(usize, XdrPart)> {
        let (index, part, at) = match at.checked_sub(self.head.len) {
            None => (0, self.head, at),
            Some(at) => match at.checked_sub(self.pages.len) {
                None => (1, self.pages, at),
                Some(at) => (2, self.tail, at),
            },
        };
        let base = part.base.saturating_add(at);
        let len = part.len.saturating_sub(at);
        (len > 0).then_some((index, XdrPart { base, len }))
    }

    /// Cuts `range` into pieces that each lie in one part and keep to `limit`.
    pub(crate) fn split(
        &self,
        mut range: Range<usize>,
        limit: SegmentLimit,
    ) -> impl Iterator<Item = Range<usize>> + '_ {
        iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let (_, mut part) = self.locate(range.start)?;
            part.len = part.len.min(range.len());
            let start = range.start;
            range.start = start.saturating_add(limit.first(part, self.page_size));
            Some(start..range.start)
        })
    }
}
