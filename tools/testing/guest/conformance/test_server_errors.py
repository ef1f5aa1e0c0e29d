# SPDX-License-Identifier: GPL-2.0
"""Calls that the server must refuse or ignore, without harm to the connection."""

from dataclasses import replace
from random import randbytes

import pytest

from peer import nfs3, rpc
from peer.agent import Ended
from peer.requester import inline
from peer.wire import DONE, ERR_CHUNK, ERR_VERS, ERROR, MSGP, NOMSG, Message, at
from peer.xdr import words

pytestmark = pytest.mark.debug


def assert_ignored(peer, *messages):
    for message in messages:
        peer.link.send(message)
        peer.ping()
    with pytest.raises(TimeoutError):
        peer.answer(timeout=0.3)


def assert_refused(peer, message, encoded=None):
    answer = peer.exchange(message, encoded)
    assert (answer.message.procedure, answer.message.body) == (ERROR, words(ERR_CHUNK))
    peer.ping()


@pytest.mark.parametrize("version", [1, 2])
def test_message_under_28_bytes_is_discarded(peer, version):
    whole = replace(inline(nfs3.null()), version=version).encode()
    assert_ignored(peer, *(whole[:length] for length in (0, 1, 4, 15, 16, 20, 24, 27)))


@pytest.mark.parametrize("version", [0, 2, 0xFFFFFFFF])
def test_other_version_gets_err_vers(peer, version):
    answer = peer.exchange(replace(inline(nfs3.null()), version=version))
    assert (answer.message.procedure, answer.message.body) == (ERROR, words(ERR_VERS, 1, 1))
    peer.ping()


@pytest.mark.parametrize("procedure", [MSGP, 5, 0xFFFFFFFF])
def test_msgp_or_unknown_procedure_is_refused(peer, procedure):
    assert_refused(peer, replace(inline(nfs3.null()), procedure=procedure))


def test_done_and_error_are_discarded(peer):
    errors = [words(ERR_CHUNK), words(ERR_CHUNK, 0, 0), words(ERR_VERS, 1, 1), words(9, 9, 9)]
    done = replace(inline(nfs3.null()), procedure=DONE)
    messages = [done, *(Message(7, error, procedure=ERROR) for error in errors)]
    assert_ignored(peer, *(message.encode() for message in messages))


def test_discarded_messages_do_not_use_up_receives(peer):
    assert_ignored(peer, *[Message(7, procedure=DONE).encode()] * 200)


@pytest.mark.parametrize("extra", ["nothing", "body", "reply-chunk", "data-chunk"])
def test_nomsg_without_a_payload_chunk_is_refused(peer, extra):
    call = nfs3.null()
    message = Message(rpc.xid_of(call), call if extra == "body" else b"", procedure=NOMSG)
    if extra == "reply-chunk":
        message.reply = peer.offer(4096)
    if extra == "data-chunk":
        message.reads = at(4, peer.expose(call))
    assert_refused(peer, message)


def test_msg_without_a_payload_is_refused(peer):
    assert_refused(peer, Message(7))


@pytest.mark.parametrize("form", ["inline", "long"])
def test_differing_xids_are_refused(stage, peer, form):
    handle = stage.file()
    call = nfs3.write(handle, b"data")
    message = inline(call) if form == "inline" else peer.long(call)
    assert_refused(peer, replace(message, xid=message.xid ^ 1 << 31))
    assert stage.contents(handle) == b""


def test_truncated_lists_are_refused(peer):
    chunk = peer.offer(8, 8)
    message = Message(7, reads=at(8, chunk), writes=[chunk], reply=chunk)
    whole = message.encode()
    for length in [*range(28, len(whole), 4), len(whole) - 1]:
        assert_refused(peer, message, whole[:length])


@pytest.mark.parametrize("count", [300, 0x10000000, 0x10000001, 0xFFFFFFFF], ids=hex)
@pytest.mark.parametrize("place", [(0, 1), (0, 0, 1)], ids=["write", "reply"])
def test_huge_segment_count_is_refused(peer, place, count):
    message = inline(nfs3.null())
    lists = words(*place, count) + bytes(16) + words(0, 0)
    assert_refused(peer, message, message.encode()[:16] + lists + message.body)


@pytest.mark.parametrize("place", [16, 20, 24], ids=["read", "write", "reply"])
def test_list_discriminator_must_be_boolean(peer, place):
    """Taking 2 for either true or false would leave a call that could be served."""
    chunk = peer.offer(4096)
    message = inline(nfs3.null())
    whole = message.encode()
    entry = {16: words(64) + chunk[0].sized(0).encode() + words(0)}.get(
        place, words(1) + chunk[0].encode() + (words(0) if place == 20 else b"")
    )
    assert_refused(peer, message, whole[:place] + words(2) + entry + whole[place + 4 :])


@pytest.mark.parametrize(
    "shifts",
    [[1], [-2], [4], [0x7FFFFF00], [0xFFFFFF00], [0, 500], [0, -8]],
    ids=["odd", "even", "past-the-end", "far-past", "wrapping", "overlapping", "descending"],
)
def test_bad_position_is_refused(stage, peer, shifts):
    handle, data = stage.file(), randbytes(1000)
    message = peer.chunked(nfs3.write(handle, data), data)
    ((position, segment),) = message.reads
    message.reads = [(position + shift, segment) for shift in shifts]
    assert_refused(peer, message)
    assert stage.contents(handle) == b""


@pytest.mark.parametrize(
    "sizes", [[2 << 20], [0xFFFFFFFF], [0x80000000, 0x80000000, 1000]], ids=["2M", "4G", "wrapping"]
)
@pytest.mark.parametrize("form", ["data", "long"])
def test_oversized_read_chunk_is_refused_unread(stage, peer, form, sizes):
    """The region is small, so a server that began to read it would lose the connection."""
    data = randbytes(1000)
    call = nfs3.write(stage.file(), data)
    message = peer.chunked(call, data) if form == "data" else peer.long(call)
    ((position, segment),) = message.reads
    message.reads = [(position, segment.sized(size)) for size in sizes]
    assert_refused(peer, message)


@pytest.mark.parametrize("chunk", ["read", "write", "reply"])
def test_invalid_rkey_ends_only_that_connection(stage, peer, chunk):
    data = randbytes(6000)
    handle, victim = stage.file(data), stage.connect()
    stale = victim.expose(randbytes(8192), [6000])[:1] if chunk == "read" else victim.offer(8192)
    victim.ping()
    victim.release()
    message = {
        "read": victim.chunked(nfs3.write(handle, data), data, stale),
        "write": inline(nfs3.read(handle, 6000), [stale]),
        "reply": inline(nfs3.read(handle, 6000), reply=stale),
    }[chunk]
    with pytest.raises(Ended):
        victim.exchange(message)
    peer.ping()
    assert stage.contents(handle) == data
