# SPDX-License-Identifier: GPL-2.0
"""The short cuts that small calls take are taken, keep every byte, and let go of what they hold."""

from random import randbytes

import pytest

from bench import footprint
from bench.jobs import JOBS, KIB, Load, Transport, Workload, run_once
from harness.memory import in_use, transport_allocations
from harness.trace import tracing

PROVIDERS = [pytest.param("rxe", marks=pytest.mark.debug), "siw"]


def traced(guest, *names):
    return tracing(guest, {f"rpcrdma/{name}": "" for name in names}, stacks=False)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_server_sends_a_small_read_from_the_page_cache(pair, provider):
    """The second size straddles two pages, and needs padding."""
    data = randbytes(8 * 4096)
    pair.configure(provider=provider).server.write("/export/file", data)
    mount = pair.mount("3")
    for size in (4096, 3001):
        with traced(pair.server, "svcrdma_send_pullup", "svcrdma_post_send") as events:
            job = pair.client.run(f"dd if={mount}/file iflag=direct bs={size} count=8")
        assert job.output == data[: 8 * size]
        lengths = {(event.name, int(event.field("length")) >= size) for event in events}
        assert ("svcrdma_post_send", True) in lengths
        assert ("svcrdma_send_pullup", True) not in lengths


def test_quiet_connection_lets_go_of_the_page_cache(pair):
    pair.configure().server.sysctl("svc_rdma/probe_interval_ms", 3_600_000)
    pair.server.write("/export/file", randbytes(4096))
    mount = pair.mount("3")
    names = ("svcrdma_post_send", "svcrdma_wc_send")
    job = pair.server.trace("rpcrdma/svcrdma_wc_send")
    with traced(pair.server, *names) as events:
        pair.client.run(f"dd if={mount}/file iflag=direct bs=4096 count=1 of=/dev/null")
        job.expect("svcrdma_wc_send")
    assert events[-1].name == "svcrdma_wc_send"
    assert max(int(event.field("length") or 0) for event in events) > 4096


@pytest.mark.parametrize("provider", PROVIDERS)
def test_busy_client_sends_small_writes_in_place(pair, provider):
    """One large direct write becomes many small WRITEs at once."""
    data = randbytes(1 << 20)
    pair.configure(provider=provider).client.write("/run/data", data)
    mount = pair.mount("3", "wsize=4096")
    pair.client.run(f"dd if=/run/data of={mount}/file oflag=direct bs=256k")
    assert pair.server.read_bytes("/export/file") == data
    assert mount.xprt().read_chunks == 0
    assert mount.xprt().pullup_bytes < len(data) * 0.9


def test_idle_connection_wakes_nfsd_itself(pair):
    mount = Transport("rust").mount(pair)
    with traced(pair.server, "svcrdma_wc_recv") as events:
        pair.client.run(f"for n in $(seq 20); do stat -f {mount}; done")
    assert sum(event.task == "nfsd" for event in events) >= 10


@pytest.mark.slow
def test_small_calls_allocate_nothing(pair):
    """With more threads, one may need a page for its reply before the last has given one back."""
    mount = Transport("rust").mount(pair)
    pair.server.write("/proc/fs/nfsd/threads", "1\n")

    def allocations(job):
        with (
            Load(job, mount) as load,
            transport_allocations(pair.client) as near,
            transport_allocations(pair.server) as far,
        ):
            load.run()
        return near + far

    for name in ("read-4k", "write-4k", "getattr"):
        run_once(JOBS[name].times(0.2), mount)
        assert allocations(JOBS[name].times(0.05)) == []
    assert allocations(Workload("read", 64 * KIB, 1, 4)), "a list of 16 pages should have shown"


@pytest.mark.slow
def test_many_busy_clients_take_bounded_memory(pair):
    """128 connections of 16 KiB reads. What each may hold is set by its credits, not by time."""
    Transport("rust").set_up(pair)
    before = in_use(pair.server)
    mounts = [footprint.connect(pair, 16, index) for index in range(8)]
    levels = []
    for _ in range(2):
        run_once(Workload("read", 16 * KIB, 128, 2000), *mounts)
        levels.append(in_use(pair.server) - before)
    lines = pair.server.connections("server")
    pair.client.unmount_all()
    assert len(lines) == 128
    assert all(line["bytes_sent"] > 16 * 16 * KIB for line in lines)
    # 64 Receives and 32 Sends of 5 KiB each, and rxe's own queues.
    assert levels[0] < 128 * 1536
    assert levels[1] < levels[0] * 1.25
