# SPDX-License-Identifier: GPL-2.0
"""Calls whose results the server must push.

The peer checks of every reply that each chunk is echoed, filled in order, and not overrun.
"""

from random import randbytes

import pytest

from harness.memory import allocated
from peer import nfs3, nfs4, rpc
from peer.requester import inline, reduce
from peer.wire import ERR_CHUNK, MSG, NOMSG, lengths
from peer.xdr import opaque, words

pytestmark = pytest.mark.debug

DATA = randbytes(20001)

# On any transport, Linux 7.3's nfsd returns wrong bytes for a later READ of a COMPOUND unless
# its data starts a page of the reply. After a READ of this length, it does.
TO_PAGE = 4077


def reads(handle, *ranges):
    return nfs4.compound(nfs4.putfh(handle), *(nfs4.read(*r) for r in ranges), nfs4.get_size())


def assert_reduced(stage, call, answer, *items):
    """The reply is the one that TCP gives, with exactly these items moved to Write chunks."""
    assert answer.error is None
    assert answer.written == list(items)
    assert answer.stream == reduce(stage.tcp.call(call), *filter(None, items))[0]


@pytest.fixture
def handle(stage):
    """A file of `DATA` whose access time has settled, so that replies can be compared."""
    handle = stage.file(DATA)
    stage.server.wait_until(
        lambda: len({stage.tcp.call(nfs3.read(handle, 1))[4:] for _ in range(2)}) == 1,
        "the access time to settle",
    )
    return handle


@pytest.mark.parametrize(
    ("count", "offset", "returned"),
    [
        (9001, 0, [1001, 4096, 3904, 0]),
        (9001, 18998, [1001, 2, 0, 0]),
        (9001, 20000, [1, 0, 0, 0]),
        (5097, 4093, [1001, 4096, 0, 0]),
    ],
    ids=["unaligned", "short", "one-byte", "to-a-boundary"],
)
def test_segments_return_real_lengths_and_no_pad(stage, peer, handle, count, offset, returned):
    call = reads(handle, (count, offset))
    answer = peer.exchange(inline(call, [peer.offer(1001, 4096, 3904, 3)]))
    assert lengths(answer.message.writes[0]) == returned
    assert_reduced(stage, call, answer, DATA[offset : offset + count])


def test_write_chunk_may_have_sixteen_segments(peer, handle):
    answer = peer.exchange(inline(nfs3.read(handle, 16 * 1249), [peer.offer(*[1249] * 16)]))
    assert answer.written == [DATA[: 16 * 1249]]
    assert nfs3.at_item(answer.stream, nfs3.READ).rest() == words(16 * 1249)


@pytest.mark.parametrize("outcome", ["fails", "end-of-file"])
@pytest.mark.parametrize("version", [3, 4])
def test_unused_chunk_returns_empty_segments(stage, peer, handle, version, outcome):
    target, offset = (stage.root, 0) if outcome == "fails" else (handle, len(DATA))
    call = nfs3.read(target, 3000, offset) if version == 3 else reads(target, (3000, offset))
    answer = peer.exchange(inline(call, [peer.offer(1000, 1000, 1000)]))
    assert lengths(answer.message.writes[0]) == [0, 0, 0]
    assert (nfs3.status(answer.stream) != 0) == (outcome == "fails")
    assert_reduced(stage, call, answer, b"")


def test_empty_write_chunk_gets_the_result_inline(stage, peer, handle):
    call = reads(handle, (501, 0))
    assert_reduced(stage, call, peer.exchange(inline(call, [[]])), b"")


def test_empty_write_chunk_keeps_its_place_in_the_list(stage, peer, handle):
    call = reads(handle, (TO_PAGE, 0), (TO_PAGE, 1000), (503, 2000))
    answer = peer.exchange(inline(call, [peer.offer(5000), [], peer.offer(600)], peer.offer(8192)))
    assert_reduced(stage, call, answer, DATA[:TO_PAGE], b"", DATA[2000:2503])
    assert opaque(DATA[1000 : 1000 + TO_PAGE]) in answer.stream


@pytest.mark.parametrize("sizes", [(0, 3001), (1000, 0, 2001), (3001, 0)], ids=str)
def test_empty_write_segment_is_skipped(stage, peer, handle, sizes):
    call = reads(handle, (3001, 0))
    assert_reduced(stage, call, peer.exchange(inline(call, [peer.offer(*sizes)])), DATA[:3001])


def test_reads_beyond_the_write_list_go_inline(stage, peer, handle):
    call = reads(handle, (TO_PAGE, 0), (502, 6000))
    answer = peer.exchange(inline(call, [peer.offer(5001)]))
    assert_reduced(stage, call, answer, DATA[:TO_PAGE])
    assert opaque(DATA[6000:6502]) in answer.stream


def test_nth_chunk_belongs_to_nth_read_after_an_empty_one(stage, peer, handle):
    call = reads(handle, (1000, len(DATA)), (1001, 0))
    answer = peer.exchange(inline(call, [peer.offer(2000), peer.offer(2000)]))
    assert_reduced(stage, call, answer, b"", DATA[:1001])


def test_write_list_may_have_eight_chunks_and_no_more(stage, peer, handle):
    starts = range(0, 8000, 1000)
    call = reads(handle, *((TO_PAGE, start) for start in starts))
    chunks = [peer.offer(TO_PAGE) for _ in range(9)]
    assert peer.exchange(inline(call, chunks)).error == ERR_CHUNK
    answer = peer.exchange(inline(call, chunks[:8]))
    assert_reduced(stage, call, answer, *(DATA[start : start + TO_PAGE] for start in starts))


@pytest.mark.parametrize("length", [1000, 1001])
@pytest.mark.parametrize("version", [3, 4])
def test_readlink_uses_the_write_chunk(stage, peer, version, length):
    target = randbytes(length).hex().encode()[:length]
    link = stage.handle(stage.named_link(target))
    if version == 3:
        call, ending = nfs3.readlink(link), words(length)
    else:
        call = nfs4.compound(nfs4.putfh(link), nfs4.readlink(), nfs4.get_size())
        ending = words(nfs4.READLINK, 0, length) + nfs4.size_result(length)
    answer = peer.exchange(inline(call, [peer.offer(4096)]))
    assert answer.written == [target]
    assert answer.stream.endswith(ending)


def test_reply_chunk_is_echoed_with_a_small_reply(stage, peer, handle):
    call = nfs3.getattr_(handle)
    answer = peer.exchange(inline(call, reply=peer.offer(50, 4096, 4096)))
    used = sum(lengths(answer.message.reply))
    assert used == (0 if answer.message.procedure == MSG else len(answer.stream))
    assert_reduced(stage, call, answer)


@pytest.mark.parametrize("sizes", [(16384,), (1, 4097, 0, 3, 8192), (701,) * 16], ids=len)
def test_long_reply_fills_the_reply_chunk(stage, peer, handle, sizes):
    call = reads(handle, (9001, 0))
    answer = peer.exchange(inline(call, reply=peer.offer(*sizes)))
    assert answer.message.procedure == NOMSG
    assert_reduced(stage, call, answer)


def test_reply_chunk_holds_the_reduced_stream(stage, peer, handle):
    call = reads(handle, (TO_PAGE, 0), (6002, 7000))
    answer = peer.exchange(inline(call, [peer.offer(5001)], peer.offer(4096, 12288)))
    assert answer.message.procedure == NOMSG
    assert_reduced(stage, call, answer, DATA[:TO_PAGE])
    assert opaque(DATA[7000:13002]) in answer.stream


def test_long_call_gets_a_long_reply(stage, peer, handle):
    call = reads(handle, (9001, 0))
    message = peer.long(call)
    message.reply = peer.offer(12288)
    assert_reduced(stage, call, peer.exchange(message))


def test_small_reply_chunk_is_an_error(stage, peer, handle):
    call = reads(handle, (9001, 0))
    needed = len(stage.tcp.call(call))
    assert peer.exchange(inline(call, reply=peer.offer(4096, needed - 4097))).error == ERR_CHUNK
    assert_reduced(stage, call, peer.exchange(inline(call, reply=peer.offer(needed))))


@pytest.mark.parametrize("room", [1, 9000])
def test_small_write_chunk_is_an_error(peer, handle, room):
    answer = peer.exchange(inline(nfs3.read(handle, 9001), [peer.offer(room)]))
    assert answer.error == ERR_CHUNK or rpc.accepted(answer.stream)[0] != rpc.SUCCESS
    peer.ping()


def test_reply_above_the_threshold_is_not_sent(stage, peer, handle):
    fits = 4096 - peer.exchange(inline(nfs3.read(handle, 0))).size
    answer = peer.exchange(inline(nfs3.read(handle, fits)))
    assert answer.size == 4096
    assert answer.stream.endswith(opaque(DATA[:fits]))
    assert peer.exchange(inline(nfs3.read(handle, fits + 1))).error == ERR_CHUNK
    peer.ping()


@pytest.mark.sampled(2)
def test_deferred_call_keeps_its_chunks(stage, peer, handle):
    """nfsd sets a call aside, and takes it up again, when mountd is slow to answer."""
    read = inline(nfs3.read(handle, 9001), [peer.offer(4096, 8192)])
    with stage.server.nfsd.stalled():
        peer.send(read)
        with pytest.raises(TimeoutError):
            peer.answer(timeout=6)
    assert peer.answer().written == [DATA[:9001]]


@pytest.mark.slow
def test_large_replies_in_many_small_segments_leave_nothing_behind(stage, peer):
    """A reply of this size is mapped ahead, in entries that are made for it."""
    data = randbytes(48 * 4096)
    call = nfs3.read(stage.file(data), len(data))
    before = allocated(stage.server)["kmalloc"]
    for _ in range(120):
        chunk = peer.offer(*[4096] * 48, one_key=True)
        assert peer.exchange(inline(call, writes=[chunk])).written == [data]
    assert allocated(stage.server)["kmalloc"] - before < 1024
