# SPDX-License-Identifier: GPL-2.0
"""Calls that reach the server before RTU, the last message of InfiniBand's handshake."""

import time

import pytest

from peer import nfs3
from peer.lab import Stage
from peer.requester import inline

pytestmark = pytest.mark.debug

#: A datagram whose attribute, after the UDP, BTH, DETH and 16 bytes of MAD header, is RTU.
RTU = "udp dport 4791 @th,64,8 0x64 @th,352,16 0x14"


@pytest.fixture
def stage(rig):
    stage = Stage(rig.start().pair)
    with stage.cleanup, rig.server.deaf(RTU):
        yield stage


def test_a_call_stands_in_for_a_lost_rtu(rig, stage):
    server = stage.server
    server.sysctl("svc_rdma/stall_timeout_ms", 5000)
    peer = stage.connect()
    assert server.connection("server")["state"] == "connecting"
    peer.ping()
    stage.connect()
    server.wait_until(lambda: rig.server.lines("lost client"), "the silent one to be given up")
    peer.ping()
    assert server.connection("server")["state"] == "connected"


def test_clients_that_leave_at_their_first_call_do_not_hold_the_device(rig, stage):
    """A reply of the handshake that nobody cancels keeps its id for over a minute."""
    server = stage.server
    for _ in range(8):
        peers = [stage.connect() for _ in range(8)]
        # The server finds the calls and the requests to disconnect together.
        server.monitor("stop")
        for peer in peers:
            peer.send(inline(nfs3.null()))
            time.sleep(0.02)
            peer.close()
        server.monitor("cont")
        server.wait_until(lambda: not server.connections("server"), "the connections to end")
    assert server.sysctl("svc_rdma/rdma_stat_recv") > 0
    rig.server.remove_device()
