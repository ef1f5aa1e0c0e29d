# SPDX-License-Identifier: GPL-2.0
"""Replies that the client must discard, fail or accept."""

from dataclasses import replace

import pytest

from peer import nfs3, rpc
from peer.wire import DONE, ERR_CHUNK, ERR_VERS, ERROR, MSGP, NOMSG, Message, Segment, at, filled
from peer.xdr import words

from .scripts import (
    TARGET,
    assert_no_call,
    assert_unreachable,
    held_read,
    held_readlink,
    provoke_until_logged,
    reconnect,
    status,
)

FAILED_CALL = r"rpcrdma: call \S+ to \S+ failed: \w+"


def io_error(xid):
    """A reply that would fail a READ, were the client to take it."""
    return Message(xid, rpc.reply(xid, words(5, 0)))


def error(xid, *body):
    return Message(xid, words(*body), procedure=ERROR)


DISCARDED = {
    "empty": lambda xid: b"",
    "12-bytes": lambda xid: io_error(xid).encode()[:12],
    "16-bytes": lambda xid: io_error(xid).encode()[:16],
    "27-bytes": lambda xid: io_error(xid).encode()[:27],
    "version-0": lambda xid: replace(io_error(xid), version=0).encode(),
    "version-2": lambda xid: replace(io_error(xid), version=2).encode(),
    "unknown-xid": lambda xid: io_error(xid ^ 0x55555555).encode(),
    "msgp": lambda xid: replace(io_error(xid), procedure=MSGP).encode(),
    "done": lambda xid: replace(io_error(xid), procedure=DONE).encode(),
    "error-without-code": lambda xid: error(xid).encode(),
    "error-unknown-code": lambda xid: error(xid, 9, 0, 0).encode(),
    "err-vers-without-range": lambda xid: error(xid, ERR_VERS, 1).encode(),
}


@pytest.mark.parametrize("kind", DISCARDED)
def test_bad_message_is_discarded_and_counted(stage, server, worker, path, kind):
    before = stage.ours and status(stage)["bad_messages"]
    request = held_read(server, worker, path, 100)
    request.link.send(DISCARDED[kind](request.message.xid))
    request.answer()
    server.resume()
    assert worker.result() == 100
    assert not request.link.ended.is_set()
    assert not stage.ours or status(stage)["bad_messages"] == before + 1


@pytest.mark.sampled(2)
def test_discarded_replies_do_not_use_up_receives(server, worker, path):
    link = server.connections[-1].link
    for _ in range(200):
        request = held_read(server, worker, path, 100)
        link.send(io_error(request.message.xid ^ 0x55555555).encode())
        request.answer()
        assert worker.result() == 100
    assert not link.ended.is_set()


def test_reply_to_a_call_not_yet_sent_is_discarded(stage, server, worker, path):
    server.credits = 1
    assert worker.do("read", path, 0, 4) == 4
    first = held_read(server, worker, path, 16384)
    assert_no_call(server)
    # Linux counts XIDs in the machine's byte order. The two READs are tasks of their own, so either
    # may have been sent first.
    count = int.from_bytes(words(first.message.xid), "little")
    xids = [int.from_bytes(((count + step) % (1 << 32)).to_bytes(4, "little")) for step in (-1, 1)]
    for xid in xids:
        first.send(replace(io_error(xid), credits=1))
    first.answer()
    second = server.held(stage.patience)
    assert second.message.xid in xids
    second.answer()
    assert worker.result() == 16384


@pytest.mark.parametrize("delay", ["at-once", "afterwards"])
def test_repeated_reply_completes_the_call_once(stage, server, worker, path, delay):
    before = stage.mount.operation("READ").calls
    for _ in range(10):
        request = held_read(server, worker, path)
        reply = request.prepare()
        for _ in range(3 if delay == "at-once" else 1):
            request.send(reply)
        assert worker.result() == 8192
        request.send(reply)
    assert not request.link.ended.is_set()
    assert_unreachable(request.link, request.message.writes[0][0])
    assert worker.do("recheck") == 8192
    assert stage.mount.operation("READ").calls == before + 10


def with_segments(*change):
    """Replaces the last segment of the Write chunk by what each function makes of it."""
    return lambda r: replace(r, writes=[r.writes[0][:-1] + [c(r.writes[0][-1]) for c in change]])


FAILING = {
    "longer": with_segments(lambda s: s.sized(s.length + 4)),
    "4G": with_segments(lambda s: s.sized(0xFFFFFFFF)),
    "other-handle": with_segments(lambda s: s._replace(handle=s.handle ^ 0x100)),
    "other-offset": with_segments(lambda s: s._replace(offset=s.offset + 4)),
    "extra-segment": with_segments(lambda s: s, lambda s: s.sized(0)),
    "wrapping-sum": with_segments(
        lambda s: s.sized(s.length + (1 << 31)), lambda s: s.sized(1 << 31)
    ),
    "extra-chunk": lambda r: replace(r, writes=r.writes * 2),
    "read-list": lambda r: replace(r, reads=at(0, r.writes[0])),
    "nomsg-without-reply-chunk": lambda r: replace(r, procedure=NOMSG, body=b""),
    "reply-chunk-not-offered": lambda r: replace(r, procedure=NOMSG, body=b"", reply=r.writes[0]),
    "err-chunk": lambda r: error(r.xid, ERR_CHUNK),
    "err-chunk-28-bytes": lambda r: error(r.xid, ERR_CHUNK, 0, 0),
    "err-vers": lambda r: error(r.xid, ERR_VERS, 2, 2),
}


def fail_read(server, worker, path, kind):
    request = held_read(server, worker, path)
    server.resume()
    request.send(FAILING[kind](request.prepare()))
    assert worker.result() == "EIO"
    return request


@pytest.mark.parametrize("kind", FAILING)
def test_bad_reply_fails_its_call_and_no_other(stage, server, worker, path, kind):
    bystander = stage.worker()
    waiting = held_read(server, bystander, path, offset=8192)
    request = fail_read(server, worker, path, kind)
    waiting.answer()
    assert bystander.result() == 8192
    assert not request.link.ended.is_set()
    assert_unreachable(request.link, request.message.writes[0][0])


@pytest.mark.parametrize("kind", ["longer", "read-list", "err-chunk", "err-vers"])
def test_failed_call_is_logged(stage, server, worker, path, kind):
    provoke_until_logged(stage, FAILED_CALL, lambda: fail_read(server, worker, path, kind))


def test_write_chunk_that_was_not_offered_fails_the_call(server, worker, path):
    request = held_read(server, worker, path, 100)
    server.resume()
    assert not request.message.writes
    request.send(replace(request.prepare(), writes=[[Segment(0x1234, 100, 0)]]))
    assert worker.result() == "EIO"


def test_reply_chunk_longer_than_offered_fails_the_call(stage, server, worker, path):
    reconnect(server, worker, path)
    request = held_readlink(stage, server, worker)
    server.resume()
    chunk = request.connection.push(request.message.reply, request.result())
    chunk[-1] = chunk[-1].sized(request.message.reply[-1].length + 4)
    request.send(Message(request.message.xid, reply=chunk, procedure=NOMSG))
    assert worker.result() == "EIO"


@pytest.mark.parametrize("echo", [True, False], ids=["echoed", "omitted"])
def test_inline_result_is_accepted_despite_a_write_chunk(server, worker, path, echo):
    request = held_read(server, worker, path, offset=65536 - 501)
    (chunk,) = request.message.writes
    request.connection.push(chunk, b"\xee" * 8192)
    writes = [filled(chunk, 0)] if echo else []
    request.send(Message(request.message.xid, request.result(), writes=writes))
    assert worker.result() == 501
    assert_unreachable(request.link, chunk[0])
    assert worker.do("recheck") == 501


@pytest.mark.parametrize("echo", [True, False], ids=["echoed", "omitted"])
def test_inline_reply_is_accepted_despite_a_reply_chunk(stage, server, worker, path, echo):
    reconnect(server, worker, path)
    request = held_readlink(stage, server, worker)
    chunk = request.message.reply
    request.connection.push(chunk, b"\xee" * 1024)
    request.send(
        Message(request.message.xid, request.result(), reply=filled(chunk, 0) if echo else None)
    )
    assert worker.result() == TARGET


def test_small_reply_may_come_in_the_reply_chunk(stage, server, worker, path):
    reconnect(server, worker, path)
    request = held_readlink(stage, server, worker)
    chunk = request.connection.push(request.message.reply, request.result())
    request.send(Message(request.message.xid, reply=chunk, procedure=NOMSG))
    assert worker.result() == TARGET


def test_old_server_may_write_the_pad(server, worker, path):
    """RFC 5666 let it. Servers that send no private data may be that old."""
    reconnect(server, worker, path)
    request = held_read(server, worker, path, 5001)
    stream = request.result()
    reply = request.prepare(stream)
    reply.writes = [request.connection.push(request.message.writes[0], stream[-5004:])]
    assert nfs3.data_read(stream) == stream[-5004:-3]
    request.send(reply)
    assert worker.result() == 5001
