# SPDX-License-Identifier: GPL-2.0
"""Calls that the server holds: deferred, killed and timed out.

NFSv3 is used because nfsd never defers an NFSv4 call.
"""

import os

import pytest

from harness.workload import exact, round_trip

pytestmark = pytest.mark.debug

DATA = os.urandom(256 << 10)


def slow_mount(pair, options=""):
    """A mount that has cached all it needs to send a READ or a READDIR at once."""
    # With no thread to spare, nfsd defers a call after one second, not five.
    pair.configure(nfsd=False).server.nfsd.start(threads=1)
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


def test_killed_call_is_fenced(pair):
    mount = slow_mount(pair)
    before = mount.xprt()
    with pair.server.nfsd.stalled():
        job = pair.client.start(exact("verify", mount, "directory"))
        pair.client.wait_until(lambda: mount.xprt().since(before).reply_chunks, "a READDIR")
        job.kill()
        assert job.wait(check=False).status == 128 + 9
        change = mount.xprt().since(before)
        assert change.receives == 0
        assert change.local_invalidates > 0
    # The server now answers into the dead region, which may cost the connection.
    pair.client.run(exact("verify", mount, "directory"), 120)
    round_trip(pair, mount, "symlinks")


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
