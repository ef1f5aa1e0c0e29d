// SPDX-License-Identifier: GPL-2.0

//! RFC 8166 in the plainest code that will do: owned values, whole bytes, no care for speed.

/// A handle, a length and an offset.
pub(crate) type Segment = (u32, u32, u64);

/// An `RDMA_MSG` or `RDMA_NOMSG` of version 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Header {
    pub(crate) xid: u32,
    pub(crate) credits: u32,
    pub(crate) reads: Vec<(u32, Segment)>,
    pub(crate) writes: Vec<Vec<Segment>>,
    pub(crate) reply: Option<Vec<Segment>>,
    /// `None` for `RDMA_NOMSG`.
    pub(crate) inline: Option<Vec<u8>>,
}

pub(crate) fn pad(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// What the requester's memory holds: each byte depends on its handle and address.
pub(crate) fn fetch((handle, length, offset): Segment) -> Vec<u8> {
    let byte = |at: u64| (at.wrapping_add(u64::from(handle) * 37) % 251) as u8 + 1;
    (0..length)
        .map(|n| byte(offset.wrapping_add(n.into())))
        .collect()
}

struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn next(&mut self) -> Option<u32> {
        let word = u32::from_be_bytes(self.0.get(..4)?.try_into().ok()?);
        self.0 = &self.0[4..];
        Some(word)
    }

    fn flag(&mut self) -> Option<bool> {
        self.next().filter(|word| *word < 2).map(|word| word == 1)
    }

    fn segment(&mut self) -> Option<Segment> {
        let (handle, length, high, low) = (self.next()?, self.next()?, self.next()?, self.next()?);
        Some((handle, length, (u64::from(high) << 32) + u64::from(low)))
    }

    fn chunk(&mut self) -> Option<Vec<Segment>> {
        (0..self.next()?).map(|_| self.segment()).collect()
    }
}

impl Header {
    /// Decodes a well-formed header that is within the module's stated limits.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut words = Words(bytes);
        let (xid, version, credits, kind) =
            (words.next()?, words.next()?, words.next()?, words.next()?);
        let mut header = Self {
            xid,
            credits,
            ..Self::default()
        };
        while words.flag()? {
            header.reads.push((words.next()?, words.segment()?));
        }
        while words.flag()? {
            header.writes.push(words.chunk()?);
        }
        if words.flag()? {
            header.reply = Some(words.chunk()?);
        }
        header.inline = (kind == 0).then(|| words.0.to_vec());
        let chunks = header.writes.iter().chain(&header.reply);
        let segments = header.reads.len() + chunks.map(Vec::len).sum::<usize>();
        let is_known = version == 1 && (kind == 1 || (kind == 0 && words.next()? == xid));
        (is_known && segments <= 1024 && header.writes.len() <= 8).then_some(header)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let segment = |&(handle, length, offset): &Segment| {
            [handle, length, (offset >> 32) as u32, offset as u32]
        };
        let chunk = |chunk: &Vec<Segment>| {
            [
                vec![1, chunk.len() as u32],
                chunk.iter().flat_map(segment).collect(),
            ]
            .concat()
        };
        let mut words = vec![self.xid, 1, self.credits, self.inline.is_none().into()];
        for (position, read) in &self.reads {
            words.extend([1, *position].into_iter().chain(segment(read)));
        }
        words.push(0);
        words.extend(self.writes.iter().flat_map(chunk));
        words.push(0);
        words.extend(self.reply.as_ref().map_or(vec![0], chunk));
        let header = words.into_iter().flat_map(u32::to_be_bytes);
        header
            .chain(self.inline.clone().unwrap_or_default())
            .collect()
    }

    /// The whole call, if the Read list describes one of at most `limit` bytes.
    pub(crate) fn call(&self, limit: usize, fetch: impl Fn(Segment) -> Vec<u8>) -> Option<Vec<u8>> {
        if self
            .reads
            .iter()
            .map(|(_, read)| read.1 as usize)
            .sum::<usize>()
            > limit
        {
            return None;
        }
        let mut chunks = std::collections::BTreeMap::<usize, Vec<u8>>::new();
        for &(position, read) in &self.reads {
            chunks
                .entry(position as usize)
                .or_default()
                .extend(fetch(read));
        }
        let mut call = match (self.inline.clone(), chunks.remove(&0)) {
            (Some(base), None) | (None, Some(base)) if base.len() >= 4 && chunks.len() <= 8 => base,
            _ => return None,
        };
        let mut end = 0;
        for (position, item) in chunks {
            if position % 4 != 0 || position < end || position > call.len() {
                return None;
            }
            let item = pad(item);
            end = position + item.len();
            call.splice(position..position, item);
        }
        Some(pad(call)).filter(|call| call.len() <= limit)
    }

    /// The header and the written bytes of each chunk, for a reply made of `parts`.
    ///
    /// The parts at odd indexes are data items, without their padding.
    pub(crate) fn answer(
        &self,
        parts: &[Vec<u8>],
        threshold: usize,
    ) -> Option<(Self, Vec<Vec<u8>>)> {
        fn fill(chunk: &mut [Segment], bytes: &[u8]) -> Option<()> {
            let mut left = bytes.len() as u32;
            for segment in chunk {
                segment.1 = segment.1.min(left);
                left -= segment.1;
            }
            (left == 0).then_some(())
        }
        let mut header = Self {
            reads: Vec::new(),
            inline: None,
            ..self.clone()
        };
        let (mut written, mut rest) = (vec![Vec::new(); self.writes.len()], Vec::new());
        for (index, part) in parts.iter().enumerate() {
            match self.writes.get(index / 2) {
                Some(chunk) if index % 2 == 1 && !chunk.is_empty() => {
                    written[index / 2] = part.clone()
                }
                _ => rest.extend(pad(part.clone())),
            }
        }
        for (chunk, bytes) in header.writes.iter_mut().zip(&written) {
            fill(chunk, bytes)?;
        }
        let room = threshold.checked_sub(header.encode().len())?;
        if rest.len() <= room {
            header.inline = Some(std::mem::take(&mut rest));
        }
        fill(header.reply.as_deref_mut().unwrap_or_default(), &rest)?;
        written.extend(header.reply.as_ref().map(|_| rest));
        Some((header, written))
    }
}
