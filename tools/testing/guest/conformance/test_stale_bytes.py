# SPDX-License-Identifier: GPL-2.0
"""No reply shows another client's bytes through the gaps that nfsd leaves between two READs."""

import pytest

from peer import nfs3, nfs4
from peer.agent import Ended
from peer.requester import inline
from peer.wire import Properties

pytestmark = pytest.mark.debug

SECRET = b"private!"
DOTS = b"." * 20000


def gapped(handle, first=100, second=9000):
    """nfsd puts the second READ's data a page too far, and sends what was there before."""
    return nfs4.compound(nfs4.putfh(handle), nfs4.read(first), nfs4.read(second, first))


@pytest.fixture
def files(stage):
    """A secret file and a public one, served by a single thread."""
    stage.cleanup.callback(stage.server.write, "/proc/fs/nfsd/threads", "8\n")
    stage.server.write("/proc/fs/nfsd/threads", "1\n")
    return stage.file(SECRET * 2500), stage.file(DOTS)


def over_rdma(peer, call):
    return peer.exchange(inline(call, reply=peer.offer(32768))).stream


def assert_only_its_own(reply):
    assert b"." * 100 in reply
    assert SECRET not in reply
    # Two results of 4 words lie between the data. The rest is dots, or a gap.
    data = reply[reply.index(b"." * 100) :]
    assert len(data.translate(None, b".\0")) <= 16


@pytest.mark.parametrize("victim", ["rdma", "tcp"])
def test_gap_shows_nothing_over_rdma(stage, peer, files, victim):
    secret, public = files
    ask = stage.tcp.call if victim == "tcp" else lambda call: over_rdma(peer, call)
    gaps = 0
    for first in (100, 4200, 8300) * 3:
        # The second of these leaves bytes in a page that nfsd does not count as used.
        for call in (nfs3.read(secret, 20000), gapped(secret, 104, 200), gapped(secret, 4200)):
            assert SECRET in ask(call)
            reply = over_rdma(peer, gapped(public, first))
            assert_only_its_own(reply)
            gaps += b"\0" * 1000 in reply
    assert gaps, "nfsd no longer leaves this gap, so the test needs another"


def test_deferred_call_with_a_gap_is_not_answered(stage, peer, files):
    """sunrpc replays it in pages that the transport had no chance to clear."""
    secret, public = files
    call, deferrals = gapped(public, 4200), stage.server.trace("sunrpc/svc_defer")
    stage.cleanup.callback(deferrals.kill)
    assert SECRET in stage.tcp.call(gapped(secret, 104, 200))
    message = inline(call, reply=peer.offer(32768))
    with stage.server.nfsd.stalled():
        peer.send(message)
        deferrals.expect("svc_defer: ")
    with pytest.raises(Ended):
        peer.answer()
    assert_only_its_own(over_rdma(stage.connect(), call))


@pytest.mark.stock_only
def test_gap_shows_nothing_of_ours_over_tcp(stage, peer, files):
    """On TCP the gap is clean only if the kernel clears new pages, as Debian's does."""
    secret, public = files
    for first in (100, 4200, 8300) * 3:
        for call in (nfs3.read(secret, 20000), gapped(secret, 104, 200), gapped(secret, 4200)):
            assert SECRET in over_rdma(peer, call)
            assert_only_its_own(stage.tcp.call(gapped(public, first)))


@pytest.mark.stock_only
def test_gap_shows_nothing_of_a_lone_result_over_tcp(stage, peer, files):
    """Unlike a READ, a READLINK writes to the thread's own page, which must not come back."""
    _, public = files
    link = stage.handle(stage.named_link(SECRET * 500))
    for first in (100, 4200, 8300):
        assert SECRET in over_rdma(peer, nfs3.readlink(link))
        assert_only_its_own(stage.tcp.call(gapped(public, first)))


@pytest.mark.stock_only
def test_gap_shows_nothing_of_an_inline_call_over_tcp(stage, files):
    """What exceeds a page is copied to the thread's own, and older kernels reply from those."""
    secret, public = files
    stage.cleanup.callback(stage.server.sysctl, "svc_rdma/max_req_size", 5120)
    stage.server.sysctl("svc_rdma/max_req_size", 32768)
    peer = stage.connect(Properties(32768, 32768).encode())
    for first in (100, 4200, 8300):
        assert nfs3.status(peer.exchange(inline(nfs3.write(secret, SECRET * 3500))).stream) == 0
        assert_only_its_own(stage.tcp.call(gapped(public, first)))
