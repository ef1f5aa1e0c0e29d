// SPDX-License-Identifier: GPL-2.0

//! Runs `proto` and the model on the same message, and panics if they disagree.

use crate::{
    model::{self, Header},
    proto::{
        call_plan::{ChunkKind, OfferedChunks, ReplyLocation},
        chunk::Segment,
        header::{Body, Direction, FixedFields, Message},
        private_data::ConnectPrivate,
        read_plan::{CallLayout, ReadPlan, Source},
        reply_plan::{DataItems, ReplyPlan},
        xdr::Writer,
    },
};

/// The largest call, kept small so that the model can hold every byte.
const LIMIT: usize = 4096;

pub(crate) fn plain(segment: Segment) -> model::Segment {
    (segment.handle, segment.length, segment.offset)
}

/// Puts a call together as the server does, or returns `None` if `proto` refuses it.
pub(crate) fn assemble_call(
    message: &Message<'_>,
    limit: usize,
    fetch: impl Fn(model::Segment) -> Vec<u8>,
) -> Option<Vec<u8>> {
    let Some(plan) = ReadPlan::new(&message.body, limit).ok()? else {
        return Some(model::pad(message.body.inline().to_vec()));
    };
    let layout = plan.layout;
    let mut sink = Vec::new();
    let filled = plan.pieces(&message.body, |at, source| {
        assert_eq!(at, sink.len(), "the sink has a gap");
        let piece = match source {
            Source::Local(bytes) => bytes.to_vec(),
            Source::Remote(segment) => fetch(plain(segment)),
        };
        assert!(!piece.is_empty(), "an empty transfer");
        sink.extend(piece);
        Ok::<_, ()>(())
    });
    assert_eq!((filled, sink.len()), (Ok(()), layout.sink_len()));
    let inline = message.body.inline();
    Some(model::pad(match layout {
        CallLayout::Split { position, .. } => {
            [&inline[..position], &sink, &inline[position..]].concat()
        }
        CallLayout::Flat { .. } => sink,
    }))
}

/// The Writes of a reply, and its Send.
pub(crate) type Answer = (Vec<(model::Segment, Vec<u8>)>, Vec<u8>);

/// Answers a call as the server does. The parts at odd indexes are data items.
pub(crate) fn answer_call(
    call: &Message<'_>,
    parts: &[Vec<u8>],
    threshold: usize,
) -> Option<Answer> {
    let (mut reply, mut items) = (Vec::new(), DataItems::default());
    for (index, part) in parts.iter().enumerate() {
        if index % 2 == 1 {
            items.mark(reply.len(), part.len());
        }
        reply.extend(model::pad(part.clone()));
    }
    let word_at = |at: usize| Some(u32::from_be_bytes(reply.get(at..at + 4)?.try_into().ok()?));
    let plan = ReplyPlan::new(call.body.lists(), reply.len(), &items, word_at, threshold).ok()?;

    let mut writes = Vec::new();
    let planned = plan.writes(|range, segment| {
        assert!(range.len() == segment.len() && !range.is_empty());
        writes.push((plain(segment), reply[range].to_vec()));
        Ok::<_, ()>(())
    });
    let mut send = vec![0; threshold];
    let mut writer = Writer::new(&mut send);
    let fixed = FixedFields {
        xid: call.xid,
        credits: call.credits,
    };
    assert_eq!(
        (planned, plan.write_header(fixed, &mut writer)),
        (Ok(()), Ok(()))
    );
    for range in plan.inline() {
        writer
            .reserve(range.len())
            .expect("above the threshold")
            .copy_from_slice(&reply[range]);
    }
    let len = writer.len();
    let (to_writes, to_reply) = plan.written();
    let written: usize = writes.iter().map(|(_, bytes)| bytes.len()).sum();
    assert_eq!(
        (to_writes + to_reply, plan.is_all_inline()),
        (written, written == 0)
    );
    assert_eq!(to_reply == 0, plan.inline().next().is_some());
    send.truncate(len);
    Some((writes, send))
}

/// The parts of a reply with data items of these sizes, each behind its length word.
pub(crate) fn reply_parts(xid: u32, items: &[usize], tail_words: usize) -> Vec<Vec<u8>> {
    let mut parts = vec![xid.to_be_bytes().to_vec()];
    for (index, &len) in items.iter().enumerate() {
        parts
            .last_mut()
            .expect("never empty")
            .extend((len as u32).to_be_bytes());
        parts.extend([model::fetch((index as u32, len as u32, 0)), vec![0xee; 4]]);
    }
    parts
        .last_mut()
        .expect("never empty")
        .extend(vec![0xdd; 4 * tail_words]);
    parts
}

pub(crate) fn check_answer(
    call: &Message<'_>,
    header: &Header,
    parts: &[Vec<u8>],
    threshold: usize,
) {
    let expected = header.answer(parts, threshold).map(|(header, written)| {
        let chunks = header.writes.iter().chain(&header.reply);
        let places = chunks.flatten().flat_map(|segment| addresses(*segment));
        (
            places.zip(written.concat()).collect::<Vec<_>>(),
            header.encode(),
        )
    });
    let actual = answer_call(call, parts, threshold).map(|(writes, send)| {
        let bytes = writes
            .into_iter()
            .flat_map(|(segment, bytes)| addresses(segment).zip(bytes));
        (bytes.collect(), send)
    });
    assert_eq!(actual, expected);
}

fn addresses((handle, length, offset): model::Segment) -> impl Iterator<Item = (u32, u64)> {
    (0..length).map(move |n| (handle, offset.wrapping_add(n.into())))
}

impl OfferedChunks for [(ChunkKind, Segment)] {
    fn segments(&self, kind: ChunkKind) -> impl Iterator<Item = Segment> {
        self.iter()
            .filter(move |offer| offer.0 == kind)
            .map(|offer| offer.1)
    }
}

/// Whatever a client accepts as a reply must lie, without gaps, within what it offered.
fn check_reply(message: &Message<'_>, header: &Header) {
    let segment = |handle| Segment {
        handle,
        length: 8,
        offset: 0,
    };
    for (kind, returned) in [
        (ChunkKind::Write, header.writes.first()),
        (ChunkKind::Reply, header.reply.as_ref()),
    ] {
        let offered = [(kind, segment(1)), (kind, segment(2))];
        let placed =
            ReplyLocation::check(&message.body.lists(), header.inline.is_some(), &offered[..]);
        if let Ok(ReplyLocation::Data(len) | ReplyLocation::Whole(len)) = placed {
            let claimed = returned
                .into_iter()
                .flatten()
                .flat_map(|segment| addresses(*segment));
            let ours = offered.iter().flat_map(|offer| addresses(plain(offer.1)));
            assert!(len <= 16 && claimed.eq(ours.take(len)) && header.reads.is_empty());
        }
    }
}

/// What the transports ask of a message without planning anything.
fn check_summary(message: &Message<'_>, header: &Header) {
    let lists = message.body.lists();
    let writable = header.writes.iter().chain(&header.reply).flatten();
    let has_chunks = header.reads.len() + header.writes.len() > 0 || header.reply.is_some();
    assert_eq!(lists.is_empty(), !has_chunks);
    assert_eq!(
        lists.writable_len(),
        writable.clone().map(|segment| segment.1 as usize).sum()
    );
    let mut all = writable.chain(header.reads.iter().map(|read| &read.1));
    let first = all.find(|segment| segment.1 != 0);
    assert_eq!(lists.handle_to_invalidate(), first.map(|segment| segment.0));
    let direction = match header.inline.as_ref().and_then(|inline| inline.get(4..8)) {
        Some([0, 0, 0, 0]) => Some(Direction::Call),
        Some([0, 0, 0, 1]) => Some(Direction::Reply),
        _ => None,
    };
    assert_eq!(message.direction(), direction);
}

/// Takes any bytes as private data, as a call and as a reply.
pub fn check(bytes: &[u8]) {
    if let Some(offer) = ConnectPrivate::find(bytes) {
        assert_eq!(ConnectPrivate::find(&offer.encode()), Some(offer));
    }
    let message = Message::parse(bytes).ok();
    let message =
        message.filter(|message| matches!(message.body, Body::Inline(..) | Body::Chunked(_)));
    let header = Header::decode(bytes);
    assert_eq!(message.is_some(), header.is_some());
    let Some((message, header)) = message.zip(header) else {
        return;
    };
    assert!(bytes.starts_with(&header.encode()));

    // The server keeps only the offsets, so everything below must hold of what they lead to.
    let offsets = message.body.offsets();
    let inline_len = header.inline.as_ref().map_or(0, Vec::len);
    assert_eq!(offsets.header_len(), header.encode().len() - inline_len);
    let message = Message {
        body: offsets.body(bytes),
        ..message
    };
    assert_eq!(
        assemble_call(&message, LIMIT, model::fetch),
        header.call(LIMIT, model::fetch)
    );
    check_reply(&message, &header);
    check_summary(&message, &header);

    // The credits stand in for the server's choice of a reply.
    let [first, second, count, tail] = header.credits.to_be_bytes().map(usize::from);
    let parts = reply_parts(header.xid, &[first, second, 5][..count % 4], tail);
    check_answer(&message, &header, &parts, 1024);
}
