# SPDX-License-Identifier: GPL-2.0
"""Calls in the reverse direction, to a version 4.1 client."""

from contextlib import suppress
from dataclasses import replace
from queue import Empty

import pytest

from harness.worker import pattern
from peer import nfs4, rpc
from peer.lab import PEER_PORT
from peer.requester import inline
from peer.wire import ERR_CHUNK, MSG, Segment, at
from peer.xdr import words

from .scripts import assert_no_call

READ_100 = words(0, 0, 100)


@pytest.fixture
def server(stage):
    responder = stage.listen(PEER_PORT + 1, stage.tcp.call)
    stage.cleanup.callback(responder.close)
    return responder


@pytest.fixture
def waiting(stage, server):
    """A READ that holds the client's only credit, with another queued behind it."""
    server.credits = 1
    mount = stage.mount_peer("4.1", "actimeo=3600", "/mnt/session", PEER_PORT + 1)
    stage.cleanup.callback(mount.unmount)
    path = f"{mount}/{stage.named_file(pattern(100))}"
    workers = [stage.worker(), stage.worker()]
    stage.cleanup.callback(server.resume)
    assert [worker.do("read", path, 0, 4) for worker in workers] == [4, 4]
    server.hold(lambda request: request.stream.endswith(READ_100))
    workers[0].begin("read", path, 0, 100)
    request = server.held()
    server.hold(lambda request: True)
    workers[1].begin("read", path, 0, 100)
    yield request
    server.resume()
    request.answer()
    assert [worker.result() for worker in workers] == [100, 100]


def call_back(stage, request, message):
    request.send(message)
    reply = request.connection.callback_replies.get(timeout=stage.patience)
    assert (reply.xid, reply.version) == (message.xid, 1)
    assert reply.credits > 0
    return reply


def assert_answered(stage, request, message):
    reply = call_back(stage, request, message)
    assert (reply.procedure, reply.segments()) == (MSG, [])
    assert rpc.xid_of(reply.body) == message.xid
    rpc.results(reply.body)
    return reply


def test_callback_is_answered_while_all_credits_are_in_use(stage, server, waiting):
    for _ in range(40):
        assert_answered(stage, waiting, replace(inline(nfs4.callback_null()), credits=32))
    # Neither the callbacks' credit value nor their replies freed a forward credit.
    assert_no_call(server)


def test_callback_may_have_the_xid_of_a_call_in_flight(stage, server, waiting):
    assert_answered(stage, waiting, inline(rpc.with_xid(nfs4.callback_null(), waiting.message.xid)))
    assert_no_call(server)


def test_all_granted_callbacks_may_come_at_once(stage, waiting):
    granted = assert_answered(stage, waiting, inline(nfs4.callback_null())).credits
    calls = [inline(nfs4.callback_null()) for _ in range(granted)]
    for call in calls:
        waiting.send(call)
    replies = [waiting.connection.callback_replies.get(timeout=stage.patience) for _ in calls]
    assert {reply.xid for reply in replies} == {call.xid for call in calls}


def test_callbacks_beyond_the_grant_do_no_lasting_harm(stage, server, waiting):
    granted = assert_answered(stage, waiting, inline(nfs4.callback_null())).credits
    server.resume()
    for _ in range(granted + 300):
        waiting.send(inline(nfs4.callback_null()))

    def answers_again():
        connection, probe = server.connections[-1], inline(nfs4.callback_null())
        connection.link.send(probe.encode())
        with suppress(Empty):
            while connection.callback_replies.get(timeout=1).xid != probe.xid:
                pass
            return True

    stage.client.wait_until(answers_again, "a callback to be answered")


def test_callback_with_chunks_gets_err_chunk(stage, waiting):
    chunk = [Segment(0x1234, 4096, 0)]
    for chunks in ({"reads": at(40, chunk)}, {"writes": [chunk]}, {"reply": chunk}):
        message = replace(inline(nfs4.callback_null()), **chunks)
        assert call_back(stage, waiting, message).error == ERR_CHUNK
    assert_answered(stage, waiting, inline(nfs4.callback_null()))
