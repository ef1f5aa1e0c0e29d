# SPDX-License-Identifier: GPL-2.0
"""Memory has a total, is shared fairly, comes back after a burst, and writeback needs no more."""

import os
import time

import pytest

from harness.memory import in_use
from outages.allocations import Allocations


def total(guest, key):
    return sum(row[key] for row in guest.connections("server"))


def wait_until_steady(guest, read, what):
    def steady():
        before = read()
        time.sleep(1)
        return before and read() == before

    guest.wait_until(steady, what)


def start_writers(mount, count, mebibytes):
    """Each sends that many WRITEs of 1 MiB at once, after a line of input."""
    return mount.open_then(
        f"for n in $(seq {count}); do dd if=/dev/zero of={mount}/file bs={mebibytes}M count=1 "
        'oflag=direct conv=notrunc,nocreat & pids="$pids $!"; done\n'
        "for pid in $pids; do wait $pid; done"
    )


@pytest.mark.slow
def test_stalled_disk_pins_a_bounded_amount(rig):
    client, server = rig.start().pair.client, rig.pair.server
    server.nfsd.use_disk()
    mount = rig.pair.mount("3", "nconnect=16,timeo=6000")
    mount.statfs(16).wait()
    writers, before = start_writers(mount, 18, 16), in_use(server)
    with server.nfsd.frozen():
        writers.send("\n")

        def in_flight():
            return sum(row["in_flight"] for row in client.connections("client"))

        client.wait_until(lambda: in_flight() >= 288, "288 WRITEs to go out")
        wait_until_steady(server, lambda: rig.server.count("reads"), "the Reads to stop")
        held = in_use(server) - before
    print(f"\nthe server holds {held >> 10} MiB")
    assert held <= 96 << 10
    writers.wait(300)
    assert rig.connects() == 16


@pytest.mark.sampled(2)
@pytest.mark.debug
@pytest.mark.parametrize("direction", ["calls", "replies"])
def test_stalled_client_gets_half_and_starves_no_other(rig, direction):
    """Under siw, TCP keeps the connections of a client that takes no data."""
    client, server = rig.start("siw").pair.client, rig.pair.server
    server.sysctl("svc_rdma/max_memory_mb", 16)
    server.sysctl("svc_rdma/stall_timeout_ms", 600_000)
    server.write("/export/file", bytes(12 << 20))
    stalled = rig.pair.mount("3", "nconnect=4,timeo=6000,nocto,actimeo=600,noacl")
    healthy = rig.pair.mount("3", path="/mnt/healthy", ipv6=True)
    stalled.statfs(4).wait()
    files = {"calls": "if=/dev/zero oflag=direct >&3", "replies": "of=/dev/null iflag=direct <&3"}
    job = stalled.open_then(f"exec dd bs=12M count=1 {files[direction]}")
    connects, receives = rig.connects(), total(server, "receives")
    counter = {"calls": "svc_rdma/rdma_stat_read", "replies": "svc_rdma/rdma_stat_write"}[direction]
    # Bare acknowledgements get through, so that TCP goes on sending the calls.
    with rig.client.deaf("ip length > 80"):
        server.sysctl(counter, 0)
        job.send("\n")
        server.wait_until(lambda: total(server, "receives") >= receives + 12, "the calls")
        wait_until_steady(server, lambda: server.sysctl(counter), "the transfers to stop")
        # Each direction has 8 MiB.
        assert server.sysctl(counter) == 4
        client.run(f"dd if=/dev/zero of={healthy}/other bs=3M count=1 oflag=direct")
        client.run(f"dd if={healthy}/other of=/dev/null bs=3M count=1 iflag=direct")
        assert job.running
    job.wait(120)
    assert rig.connects() == connects


def test_limit_below_one_call_still_lets_each_through(rig):
    rig.start().pair.server.sysctl("svc_rdma/max_memory_mb", 1)
    mount = rig.pair.mount("3", "nconnect=3")
    rig.run(mount, "large", 4).finish()
    assert rig.connects() == 3


@pytest.mark.slow
def test_pools_give_memory_back_after_a_burst(rig):
    client, server = rig.start(nfsd=False).pair.client, rig.pair.server
    server.nfsd.start(threads=64)
    server.nfsd.use_disk()
    for host in rig.hosts.values():
        host.track_mappings()
    mount = rig.pair.mount("3", "wsize=8192")

    def buffers():
        """Each has a mapping. Those that are posted as Receives cannot be taken back."""
        counters = rig.client.counters()
        return counters["live_mappings"] - counters["recv_wrs"] + counters["recv_completions"]

    before = buffers()
    writer = start_writers(mount, 1, 1)
    with server.nfsd.frozen():
        writer.send("\n")
        rig.client.wait_for("live_regions", 48)
    writer.wait()
    assert buffers() >= before + 40
    client.wait_until(lambda: client.connection("client")["regions"] == 3, "the regions to go", 30)
    # Up to 16 unsignalled calls keep theirs until the next completion.
    assert rig.client.count("live_regions") <= 3 + 16
    assert buffers() <= before + 24
    rig.run(mount, "large", 2).finish()
    assert rig.connects() == 1


@pytest.mark.debug_only
@pytest.mark.parametrize("version", ["3", "4.2"])
def test_writeback_goes_on_when_every_allocation_fails(rig, version):
    client, data = rig.start().pair.client, os.urandom(3 << 20)
    # Creating a file would read its folder's ACL, into pages that the transport must allocate.
    mount = rig.pair.mount(version, "noacl")
    client.write("/run/data", data)
    client.defer("rm /run/data")
    allocations = Allocations(client)
    with allocations.failing(100):
        client.run(f"dd if=/run/data of={mount}/file bs=1M conv=fsync", 15)
        assert allocations.failures() > 0
    assert rig.pair.server.read_bytes("/export/file") == data
    assert rig.connects() == 1
