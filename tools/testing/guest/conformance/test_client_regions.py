# SPDX-License-Identifier: GPL-2.0
"""An RPC's memory is closed to the server once it has ended, however it ended."""

import pytest

from harness.worker import pattern
from peer import nfs3, rpc
from peer.agent import Ended
from peer.wire import Properties
from peer.xdr import opaque, words

from .scripts import TARGET, assert_unreachable, held_read, held_readlink, reconnect, status

INVALIDATING = Properties(1024, 1024, invalidate=True)


@pytest.mark.parametrize(
    ("announced", "used"),
    [(True, True), (True, False), (False, True), (False, False)],
    ids=["used", "not-used", "used-unannounced", "off"],
)
def test_region_is_invalid_after_the_reply(stage, provider, server, worker, path, announced, used):
    reconnect(server, worker, path, INVALIDATING._replace(invalidate=announced))
    before = stage.ours and status(stage)
    for _ in range(5):
        request = held_read(server, worker, path)
        (handle,) = request.message.handles()
        request.send(request.prepare(), handle if used else None)
        assert worker.result() == 8192
    assert not request.link.ended.is_set()
    if stage.ours:
        counts = [
            status(stage)[key] - before[key] for key in ("remote_invalidates", "local_invalidates")
        ]
        assert counts == ([5, 0] if used and provider != "siw" else [0, 5])
    assert_unreachable(request.link, request.message.writes[0][0])
    assert worker.do("recheck") == 8192


def test_read_chunk_is_invalid_after_the_reply(server, worker, path):
    server.hold(lambda request: request.is_nfs3(nfs3.WRITE))
    worker.begin("write", path, 0, 8192)
    request = server.held()
    request.answer()
    assert worker.result() == 8192
    with pytest.raises(Ended):
        request.connection.pull(request.message.segments())


def test_chunk_gives_only_the_access_it_needs(server, worker, path):
    server.hold(lambda request: request.is_nfs3(nfs3.WRITE))
    worker.begin("write", path, 0, 8192)
    request = server.held()
    server.resume()
    assert_unreachable(request.link, request.message.segments()[0])
    assert worker.result() == 8192

    request = held_read(server, worker, path)
    server.resume()
    with pytest.raises(Ended):
        request.connection.pull(request.message.segments())
    assert worker.result() == 8192


@pytest.mark.parametrize(("invalidated", "tried"), [(0, -1), (-1, 0)], ids=["first", "last"])
def test_other_rkeys_are_invalidated_locally(stage, server, worker, path, invalidated, tried):
    if stage.ours:
        name = "rdma_region_pages"
        stage.cleanup.callback(stage.client.sysctl, name, stage.client.sysctl(name))
        stage.client.sysctl(name, 20)
    reconnect(server, worker, path, INVALIDATING)
    mount = stage.mount_peer("3", "nosharecache,rsize=1048576", "/mnt/large")
    stage.cleanup.callback(mount.unmount)
    request = held_read(server, worker, f"{mount}/{stage.named_file(pattern(200_000))}", 1 << 20)
    (chunk,) = request.message.writes
    assert chunk[0].handle != chunk[-1].handle
    request.send(request.prepare(), chunk[invalidated].handle)
    assert worker.result() == 200_000
    assert not request.link.ended.is_set()
    assert_unreachable(request.link, chunk[tried])


def test_late_invalidation_for_a_killed_call_is_harmless(stage, server, worker, path):
    reconnect(server, worker, path, INVALIDATING)
    doomed = stage.worker()
    request = held_readlink(stage, server, doomed)
    reply = request.prepare()
    doomed.kill()
    request.send(reply, request.message.handles()[0])
    server.resume()
    for _ in range(5):
        assert worker.do("read", path, 0, 65536) == 65536


def test_invalidating_another_calls_rkey_ends_the_connection(stage, server, worker, path):
    reconnect(server, worker, path, INVALIDATING)
    other = stage.worker()
    victim = held_read(server, other, path, offset=8192)
    request = held_read(server, worker, path)
    server.resume()
    request.send(request.prepare(), victim.message.handles()[0])
    assert request.link.ended.wait(stage.patience)
    assert (worker.result(), other.result()) == (8192, 8192)


def test_invalidation_by_a_discarded_message_is_noticed(server, worker, path):
    reconnect(server, worker, path, INVALIDATING)
    request = held_read(server, worker, path)
    server.resume()
    reply = request.prepare()
    request.link.send(b"short", request.message.handles()[0])
    request.send(reply)
    assert worker.result() == 8192
    for _ in range(5):
        assert worker.do("read", path, 0, 65536) == 65536


def test_write_after_a_call_was_killed_reaches_nobodys_memory(stage, server, worker, path):
    """The link's page stays in the page cache, and the next caller fills it."""
    reconnect(server, worker, path)
    link, doomed = f"{stage.mount}/{stage.named_link(TARGET.encode())}", stage.worker()
    server.hold(lambda request: request.is_nfs3(nfs3.READLINK))
    doomed.begin("readlink", link)
    request = server.held()
    doomed.kill()
    server.resume()
    assert worker.do("readlink", link) == TARGET

    for segment in request.message.reply:
        request.link.write(segment.handle, segment.offset, b"\xee" * segment.length)
    assert worker.do("readlink", link) == TARGET
    request.answer()
    assert worker.do("read", path, 0, 8192) == 8192
    assert not request.link.ended.is_set()
    assert_unreachable(request.link, request.message.reply[-1])


def test_read_after_a_call_was_killed_gets_that_call(stage, server, worker, path):
    reconnect(server, worker, path)
    server.hold(lambda request: request.is_nfs3(nfs3.SYMLINK))
    doomed = stage.client.start(f"exec ln -s {TARGET * 4} {stage.mount}/{stage.new_name()}")
    request = server.held()
    chunk = [segment for _, segment in request.message.reads]
    first = request.connection.pull(chunk)
    assert TARGET.encode() in first
    doomed.kill()
    doomed.wait(check=False)
    server.resume()
    assert worker.do("read", path, 0, 8192) == 8192
    assert request.connection.pull(chunk) == first
    assert not request.link.ended.is_set()


def test_link_longer_than_its_buffer_is_too_long_as_on_tcp(stage, server, worker, path):
    request = held_readlink(stage, server, worker)
    request.send(request.prepare(rpc.reply(request.message.xid, words(0, 0) + opaque(b"x" * 9000))))
    assert worker.result() == "ENAMETOOLONG"


def test_write_after_a_call_completed_leaves_its_pages_alone(stage, server, worker, path):
    other = stage.worker()
    held_read(server, other, path, offset=8192)
    request = held_read(server, worker, path)
    server.resume()
    request.answer()
    assert worker.result() == 8192
    assert_unreachable(request.link, request.message.writes[0][0])
    assert (worker.do("recheck"), other.result()) == (8192, 8192)


def test_rkey_of_a_lost_connection_is_invalid_on_the_next(server, worker, path):
    old = held_read(server, worker, path)
    server.disconnect()
    new = server.held()
    server.resume()
    assert new.message.xid == old.message.xid
    assert_unreachable(new.link, old.message.writes[0][0])
    assert worker.result() == 8192
