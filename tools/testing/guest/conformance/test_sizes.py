# SPDX-License-Identifier: GPL-2.0
"""Sizes on either side of each inline threshold, with and without private data."""

import pytest

from harness.worker import pattern
from peer import nfs3
from peer.requester import inline
from peer.wire import Properties

from .scripts import reconnect


@pytest.fixture(params=[1024, 2048, 5120], ids=["no-private-data", "2048", "5120"])
def threshold(request):
    return request.param


def private_data(threshold):
    return b"" if threshold == 1024 else Properties(threshold, threshold, True).encode()


def sizes(threshold):
    """Headers take up to 220 bytes. A step of 3 meets every word and every alignment."""
    return range(threshold - 220, threshold + 8, 3)


@pytest.mark.sampled(2)
def test_client_moves_exact_bytes_at_every_size(stage, server, worker, path, threshold):
    reconnect(server, worker, path, private_data(threshold))
    link, name, end = server.connections[-1].link, stage.named_file(), 0
    forms = set()

    def note(request):
        if request.is_nfs3(nfs3.READ, nfs3.WRITE):
            forms.add((request.call.procedure, bool(request.message.segments())))
        request.answer()

    server.script = note
    for size in sizes(threshold):
        assert worker.do("write", f"{stage.mount}/{name}", end, size) == size
        assert worker.do("read", f"{stage.mount}/{name}", end, size) == size
        end += size
    assert stage.contents(stage.handle(name)) == pattern(end)
    assert not link.ended.is_set()
    # The C module allows for its largest header, and so turns to chunks below these sizes.
    assert not stage.ours or {(nfs3.WRITE, False), (nfs3.WRITE, True), (nfs3.READ, True)} <= forms


@pytest.mark.sampled(2)
def test_server_moves_exact_bytes_at_every_size(stage, threshold):
    peer, handle, end = stage.connect(private_data(threshold)), stage.file(), 0
    data = pattern(sum(sizes(threshold)))
    for size in sizes(threshold):
        piece = data[end : end + size]
        call = nfs3.write(handle, piece, end)
        message = inline(call)
        if len(message.encode()) > peer.agreed.send:
            message = peer.long(call) if size % 2 else peer.chunked(call, piece)
        assert nfs3.status(peer.exchange(message).stream) == 0
        answer = peer.exchange(inline(nfs3.read(handle, size, end), reply=peer.offer(8192)))
        assert nfs3.data_read(answer.stream) == piece
        peer.release()
        end += size
    assert stage.contents(handle) == data
