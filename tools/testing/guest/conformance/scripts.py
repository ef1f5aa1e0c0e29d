# SPDX-License-Identifier: GPL-2.0
"""Steps that the tests of the client share."""

import re

import pytest

from peer import nfs3
from peer.lab import PEER_PORT
from peer.wire import Properties

TARGET = "target/" * 70


def is_read(request):
    return request.is_nfs3(nfs3.READ)


def held_read(server, worker, path, length=8192, offset=0):
    """Starts a read, and returns its first call, unanswered."""
    server.hold(is_read)
    worker.begin("read", path, offset, length)
    return server.held()


def held_readlink(stage, server, worker):
    """Starts a call that a signal can end. It has a chunk if the threshold is 1024."""
    server.hold(lambda request: request.is_nfs3(nfs3.READ, nfs3.READLINK))
    worker.begin("readlink", f"{stage.mount}/{stage.named_link(TARGET.encode())}")
    return server.held()


def reconnect(server, worker, path, private_data=b"", **settings):
    """Has the client connect again, to a server that says this of itself."""
    if isinstance(private_data, Properties):
        private_data = private_data.encode()
    server.change(private_data=private_data, **settings)
    assert worker.do("read", path, 0, 4) == 4


def assert_no_call(server):
    with pytest.raises(TimeoutError):
        server.held(timeout=0.3)


def assert_unreachable(link, segment):
    """Writes junk to a segment that should be invalid, which must end the connection."""
    link.write(segment.handle, segment.offset, b"\xee" * min(segment.length, 512))
    assert link.ended.wait(30), "the client's memory is still open to the server"


def status(stage):
    """Our module's status line for the peer. The C module has none."""
    (line,) = (c for c in stage.client.connections("client") if c["peer"].endswith(f":{PEER_PORT}"))
    return line


def provoke_until_logged(stage, pattern, provoke):
    """Log lines are rate-limited, so earlier tests may have used up the first ones."""

    def logged():
        provoke()
        return not stage.ours or re.search(pattern, stage.client.log())

    stage.client.wait_until(logged, f"{pattern!r} in the log", timeout=30, interval=1)
