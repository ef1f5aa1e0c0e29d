# SPDX-License-Identifier: GPL-2.0
"""The server's private data, thresholds, credits and callbacks."""

from contextlib import suppress
from dataclasses import replace
from random import randbytes

import pytest

from harness import PORT
from outages.allocations import Allocations
from peer import nfs3, nfs4, rpc
from peer.agent import Ended
from peer.lab import AS_CLIENT, USUAL
from peer.requester import Requester, inline
from peer.wire import MAGIC, Message, Properties

DATA = randbytes(12000)
GENEROUS = Properties(4096, 4096, invalidate=True)

# siw does not tell user space that an rkey was invalidated.
on_rxe = pytest.mark.parametrize(
    "provider", [pytest.param("rxe", marks=pytest.mark.debug)], indirect=True, scope="package"
)


def assert_thresholds(stage, peer, send, receive):
    """Both are usable to the last byte, and a larger reply is not sent inline."""
    assert peer.agreed[:2] == (send, receive)
    empty = stage.file()
    room = send - len(inline(nfs3.write(empty, b"")).encode())
    assert nfs3.status(peer.call(nfs3.write(empty, DATA[:room]))) == 0
    assert stage.contents(empty) == DATA[:room]

    handle = stage.file(DATA)
    room = receive - peer.exchange(inline(nfs3.read(handle, 0))).size
    assert nfs3.data_read(peer.call(nfs3.read(handle, room))) == DATA[:room]
    answer = peer.exchange(inline(nfs3.read(handle, room + 1), reply=peer.offer(12288)))
    assert nfs3.data_read(answer.stream) == DATA[: room + 1]


def chunked_read(stage, peer):
    answer = peer.exchange(inline(nfs3.read(stage.file(DATA), 9000), [peer.offer(9000)]))
    assert answer.written == [DATA[:9000]]
    return answer


def test_peer_keeps_off_the_ports_that_tcp_may_hold(stage):
    """The second time, the only port that rdma_cm could pick is that of nfsd's TCP listener."""
    server, ports = stage.server, "/proc/sys/net/ipv4/ip_local_port_range"
    usual = server.read(ports)
    stage.cleanup.callback(server.write, ports, usual)
    for ephemeral in (usual, "2049 2049"):
        server.write(ports, ephemeral)
        requester = Requester(stage.server_agent, server.address, PORT, AS_CLIENT)
        stage.cleanup.callback(requester.close)
        requester.ping()


def test_no_private_data_means_1024(stage):
    peer = stage.connect(b"")
    assert chunked_read(stage, peer).invalidated is None
    assert_thresholds(stage, peer, 1024, 1024)


@pytest.mark.parametrize(
    "private_data",
    [
        b"\xf6\xab\x0e\x19" + GENEROUS.encode()[4:],
        GENEROUS.encode(version=0),
        GENEROUS.encode(version=2),
        # InfiniBand pads private data to 56 bytes, so only there can it be cut short.
        bytes(49) + GENEROUS.encode()[:7],
    ],
    ids=["magic", "version-0", "version-2", "truncated"],
)
def test_bad_private_data_means_the_defaults(stage, private_data):
    peer = stage.connect(private_data)
    assert chunked_read(stage, peer).invalidated is None
    assert_thresholds(stage, peer, 1024, 1024)


@pytest.mark.parametrize("before", [b"\xf6", b"\x00\x10\x00\x10", b"\xf6\xab\x0e" * 16], ids=len)
def test_private_data_is_found_at_any_offset(stage, before):
    assert_thresholds(stage, stage.connect(before + USUAL.encode()), 4096, 4096)


def test_reserved_bits_are_ignored(stage):
    peer = stage.connect(USUAL.encode(reserved=0x7F))
    assert chunked_read(stage, peer).invalidated is None
    assert_thresholds(stage, peer, 4096, 4096)


def test_server_sends_well_formed_private_data(peer):
    assert peer.link.private_data[:5] == MAGIC + b"\x01"
    assert peer.link.private_data[5] in (0, 1)


@pytest.mark.parametrize(
    "sizes", [(1024, 4096), (4096, 1024), (2048, 262144), (262144, 3072)], ids=str
)
def test_each_direction_has_its_own_threshold(stage, sizes):
    peer = stage.connect(Properties(*sizes).encode())
    largest = stage.server.sysctl("svc_rdma/max_req_size")
    assert_thresholds(stage, peer, *(min(size, largest) for size in sizes))


@on_rxe
def test_remote_invalidation_is_used_when_both_ends_allow_it(stage):
    peer = stage.connect(GENEROUS.encode())
    assert chunked_read(stage, peer).invalidated is not None
    data = randbytes(5000)
    assert peer.exchange(peer.chunked(nfs3.write(stage.file(), data), data)).invalidated is not None
    assert peer.exchange(inline(nfs3.null())).invalidated is None


@on_rxe
def test_remote_invalidation_is_not_used_unless_allowed(stage, peer):
    assert chunked_read(stage, peer).invalidated is None


@on_rxe
def test_remote_invalidation_names_an_rkey_of_its_own_call(stage):
    peer, handle = stage.connect(GENEROUS.encode()), stage.file(DATA)
    peer.ping()
    for sizes in [(9000,), (4000, 5000), (9000,), (1, 8999)] * 2:
        peer.send(inline(nfs3.read(handle, 9000), [peer.offer(*sizes)]))
    for _ in range(8):
        assert peer.answer().written == [DATA[:9000]]


@pytest.mark.parametrize("requested", [0, 1, 0x80000000, 0xFFFFFFFF], ids=hex)
def test_grant_is_never_zero(stage, requested):
    peer = stage.connect()
    for procedure in (0, 9):
        message = replace(inline(nfs3.null()), credits=requested, procedure=procedure)
        granted = peer.exchange(message).message.credits
        assert 1 <= granted <= stage.server.sysctl("svc_rdma/max_requests")


def test_every_grant_can_be_used_at_once(stage):
    most = stage.server.sysctl("svc_rdma/max_requests")
    peer, handle = stage.connect(receives=most), stage.file()

    def ask():
        peer.send(replace(inline(nfs3.getattr_(handle)), credits=most))

    ask()
    peer.answer()
    for _ in range(10):
        burst = peer.granted
        with stage.server.nfsd.stalled():
            for _ in range(burst):
                ask()
            peer.link.drain()
        assert [nfs3.status(peer.answer().stream) for _ in range(burst)] == [0] * burst
        if burst == most:
            break
    assert burst == most


@pytest.mark.debug_only
def test_receives_are_posted_again_when_the_grant_cannot_grow(stage):
    peer, handle = stage.connect(), stage.file()
    for _ in range(40):
        peer.ping()
    allocations, burst = Allocations(stage.server), peer.granted
    with allocations.failing(100):
        with stage.server.nfsd.stalled():
            for _ in range(burst):
                peer.send(inline(nfs3.getattr_(handle)))
            peer.link.drain()
        assert [nfs3.status(peer.answer().stream) for _ in range(burst)] == [0] * burst
        for _ in range(3 * burst):
            peer.ping()
        assert allocations.failures() > 0


def test_overrunning_credits_harms_only_that_connection(stage, peer):
    greedy, handle = stage.connect(), stage.file(DATA)
    greedy.ping()
    flood = 4 * stage.server.sysctl("svc_rdma/max_requests")
    with stage.server.nfsd.stalled():
        for _ in range(flood):
            greedy.send(inline(nfs3.getattr_(handle)))
        with suppress(Ended):
            greedy.link.drain()
    assert chunked_read(stage, peer)
    stage.connect().ping()


def test_client_that_stops_receiving_harms_only_itself(stage, peer):
    """More replies are stuck than nfsd has threads."""
    deaf, handle = stage.connect(receives=0), stage.file(DATA)
    for _ in range(16):
        deaf.send(inline(nfs3.read(handle, 3000)))
    with suppress(Ended):
        deaf.link.drain()
    assert chunked_read(stage, peer)
    stage.connect().ping()


@pytest.fixture
def recall(stage, peer):
    """Each use makes the server call the peer back, and returns that call."""
    stage.cleanup.callback(
        stage.server.run,
        f"for info in $(grep -l {nfs4.Session.OWNER} /proc/fs/nfsd/clients/*/info); do\n"
        "echo expire >${info%info}ctl; done",
    )
    session = nfs4.Session(peer.call)

    def recall():
        # nfsd keeps recalled files in a Bloom filter of 256 bits, which outlasts a test and now and
        # then takes a new file for one of them. Without a back channel no file gets a delegation.
        handle = next(filter(session.take_delegation, (stage.file() for _ in range(8))), None)
        assert handle, "the server gives no read delegation"
        stage.tcp.call(nfs3.write(handle, b"conflict"))
        return peer.callback()

    return recall


def answer(peer, callback, credits=1):
    sequence, reply = nfs4.answer_recall(callback.body)
    peer.link.send(Message(callback.xid, reply, credits=credits).encode())
    return sequence


def test_callback_is_a_short_message(peer, recall):
    callback = recall()
    assert callback.segments() == []
    assert rpc.Call.decode(callback.body).program == nfs4.CALLBACK_PROGRAM
    answer(peer, callback)


def test_callback_reply_has_a_receive_when_all_credits_are_in_use(stage, peer, recall):
    callback, handle, burst = recall(), stage.file(), peer.granted
    with stage.server.nfsd.stalled():
        for _ in range(burst):
            peer.send(inline(nfs3.getattr_(handle)))
        first = answer(peer, callback)
        peer.link.drain()
        with pytest.raises(TimeoutError):
            peer.answer(timeout=0.1)
    assert [nfs3.status(peer.answer().stream) for _ in range(burst)] == [0] * burst
    assert answer(peer, recall()) == first + 1


def test_callback_and_call_may_share_an_xid(stage, peer, recall):
    callback, granted = recall(), peer.granted
    call = rpc.with_xid(nfs3.getattr_(stage.root), callback.xid)
    assert nfs3.status(peer.call(call)) == 0
    with stage.server.nfsd.stalled():
        peer.send(inline(call))
        first = answer(peer, callback, credits=1)
        peer.link.drain()
    assert nfs3.status(peer.answer().stream) == 0
    assert answer(peer, recall()) == first + 1
    assert peer.granted >= granted > 1


def test_callback_grant_of_zero_does_not_stop_callbacks(peer, recall):
    first = answer(peer, recall(), credits=0)
    assert answer(peer, recall()) == first + 1
