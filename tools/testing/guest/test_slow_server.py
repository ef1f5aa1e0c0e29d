# SPDX-License-Identifier: GPL-2.0
"""Calls that the server holds: deferred, killed and timed out.

NFSv3 is used because nfsd never defers an NFSv4 call.
"""

import os
import time

import pytest

from harness.exact import exact, round_trip

pytestmark = pytest.mark.debug

DATA = os.urandom(256 << 10)


def slow_mount(pair, options="", server="rust"):
    """A mount that has cached all it needs to send a READ or a READDIR at once."""
    # With no thread to spare, nfsd defers a call after one second, not five.
    pair.configure(server=server, nfsd=False).server.nfsd.start(threads=1)
    pair.server.write("/export/file", DATA)
    pair.server.run(exact("create", "/export", "directory"))
    mount = pair.mount("3", f"nocto,noacl,actimeo=600{options}")
    pair.client.run(f": <{mount}/file; : <{mount}/directory")
    return mount


def start_read(pair, mount):
    before = mount.xprt().write_chunks
    job = pair.client.start(f"dd if={mount}/file iflag=direct bs={len(DATA)} count=1 status=none")
    pair.client.wait_until(lambda: mount.xprt().write_chunks > before, "the READ to go out")
    return job


def test_deferred_call_keeps_its_chunks(pair):
    mount = slow_mount(pair)
    deferrals = pair.server.trace("sunrpc/svc_defer")
    with pair.server.nfsd.stalled():
        job = start_read(pair, mount)
        deferrals.expect("svc_defer: ")
        assert job.running
    assert job.wait().output == DATA
    assert mount.operation("READ").transmissions == 1
    assert mount.xprt().connects == 1


@pytest.mark.parametrize("server", ["rust", pytest.param("c", marks=pytest.mark.stock_only)])
def test_killed_call_with_a_chunk_costs_no_connection(pair, server):
    mount = slow_mount(pair, server=server)
    before = mount.xprt()
    with pair.server.nfsd.stalled():
        job = pair.client.start(exact("verify", mount, "directory"))
        pair.client.wait_until(lambda: mount.xprt().since(before).reply_chunks, "a READDIR")
        job.kill()
        assert job.wait(check=False).status == 128 + 9
        assert mount.xprt().since(before).receives == 0
        assert pair.client.connection("client")["in_flight"] == 1
    pair.client.wait_until(lambda: not pair.client.connection("client")["in_flight"], "its credit")
    pair.client.run(exact("verify", mount, "directory"), 120)
    round_trip(pair, mount, "symlinks")
    assert mount.xprt().connects == 1


@pytest.mark.parametrize("count", [40, 200])
def test_many_killed_calls_cost_no_connection(pair, count):
    mount = slow_mount(pair)
    pair.server.write("/proc/fs/nfsd/threads", "2\n")

    def in_flight():
        return pair.client.connection("client")["in_flight"]

    with pair.server.nfsd.stalled():
        calls = mount.statfs(count)
        pair.client.wait_until(lambda: in_flight() >= 32, "the calls to use up the first grant")
        calls.kill()
        assert calls.wait(check=False).status == 128 + 9
        last = mount.statfs(1)
        time.sleep(1)
    assert last.wait().stdout == "ok\n"
    pair.client.wait_until(lambda: not in_flight(), "the credits to come back")
    assert mount.xprt().connects == 1


def test_soft_mount_times_out(pair):
    mount = slow_mount(pair, ",softerr,timeo=20,retrans=1")
    with pair.server.nfsd.stalled():
        job = start_read(pair, mount).wait(check=False)
        assert "timed out" in job.stderr
        assert job.output == b""
    assert mount.operation("READ").timeouts == 1
    # Calls that the server still holds may break a connection or two.
    pair.client.wait_until(
        lambda: start_read(pair, mount).wait(check=False).output == DATA, "a READ to succeed"
    )


def test_hard_mount_resends_on_a_new_connection(pair):
    mount = slow_mount(pair, ",timeo=20")
    with pair.server.nfsd.stalled():
        job = start_read(pair, mount)
        pair.client.wait_until(lambda: mount.xprt().connects > 1, "the timeout to reconnect")
        assert job.running
    assert job.wait(120).output == DATA
    assert mount.operation("READ").transmissions > 1
