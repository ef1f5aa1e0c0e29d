# SPDX-License-Identifier: GPL-2.0
"""Running out of anything means waiting: no reconnect, and no misuse of the verbs."""

import errno
import itertools

import pytest

from harness.fault import Traits
from harness.trace import tracing

SMALL = Traits(sges=3, region_pages=30, queue_depth=64, cq_depth=256, read_depth=1)

RELOAD_RDMA = """
unload() {
    for holder in /sys/module/$1/holders/*; do
        [ ! -e "$holder" ] || unload "${holder##*/}"
    done
    rmmod "$1"
}
unload ib_core; modprobe ib_core $options; modprobe -a rdma_rxe rdma_cm
"""


def run_on_one_connection(rig, mount, profile, workers, operations):
    connects = rig.connects()
    work = rig.run(mount, profile, workers)
    work.advance(operations)
    work.finish()
    assert rig.connects() == connects
    assert [host.count("error_completions") for host in rig.hosts.values()] == [0, 0]


@pytest.mark.parametrize("provider", [pytest.param("rxe", marks=pytest.mark.debug), "siw"])
@pytest.mark.sampled(2)
def test_io_on_a_small_adapter(rig, provider):
    mount = rig.start(provider, traits=SMALL).pair.mount("3")
    run_on_one_connection(rig, mount, "mixed", 3, 40)
    run_on_one_connection(rig, mount, "large", 2, 0)
    for host in rig.hosts.values():
        assert host.count("refused_limit") == 0
    assert rig.client.count("peak_region_pages") == SMALL.region_pages
    assert rig.server.count("peak_sges") <= SMALL.sges


def test_send_queue_fills_and_never_overruns(rig):
    limits = Traits(sges=3, queue_depth=32)
    mount = rig.start(traits=limits).pair.mount("3")
    run_on_one_connection(rig, mount, "large", 6, 0)
    assert limits.queue_depth // 2 < rig.server.count("peak_send_queue") <= limits.queue_depth
    delays = "svc_rdma/rdma_stat_sq_starve"
    assert rig.pair.server.sysctl(delays) > 0 == rig.pair.server.sysctl(delays, 7)


def test_server_waits_for_its_only_region(rig):
    rig.start("siw").pair.server.sysctl("svc_rdma/read_regions", 1)
    run_on_one_connection(rig, rig.pair.mount("3"), "large", 6, 12)
    assert rig.server.count("registrations") > 12 > rig.server.count("live_regions") > 0


def test_client_waits_while_the_adapter_has_no_region_left(rig):
    mount = rig.start().pair.mount("3")
    errors = (errno.ENOMEM, errno.EAGAIN, errno.EBUSY, errno.ENOSPC)
    work = rig.run(mount, "large", 1)
    for number, error in enumerate(errors, 1):
        rig.client.fail("alloc_mr", error=error)
        rig.client.break_connections()
        rig.client.wait_for("failed_alloc_mr", number)
        work.progress()
    work.finish()
    assert not rig.client.lines("registering memory")


@pytest.fixture
def force_mr(pair):
    """Comes before `rig`. The parameter can be given only when ib_core is loaded."""
    pair.server.run(f"options=force_mr=1{RELOAD_RDMA}")
    pair.after_reset.callback(pair.server.run, RELOAD_RDMA)


@pytest.mark.slow
@pytest.mark.parametrize("max_sgl_rd", [0, 3])
def test_io_when_the_server_must_register_everything(force_mr, rig, max_sgl_rd):
    mount = rig.start(traits=Traits(max_sgl_rd=max_sgl_rd)).pair.mount("4.2")
    if max_sgl_rd:
        # Here the parameter cannot be seen, and the first transfer finds it out. But on the
        # stable kernel such a device has regions from the start.
        rig.run(mount, "large", 1).finish()
        assert rig.connects() == (1 if rig.pair.kernel.is_stable else 2)
        rig.server.zero()
        rig.client.zero()
    run_on_one_connection(rig, mount, "mixed", 3, 60)
    run_on_one_connection(rig, mount, "large", 4, 0)
    counters = rig.server.counters()
    transfers = counters["reads"] + counters["writes"] - counters["empty_writes"]
    assert counters["registrations"] >= transfers > 0


@pytest.mark.sampled(2)
@pytest.mark.parametrize("invalidation", ["remote", "local"])
def test_reused_regions_never_show_a_stale_key(rig, invalidation):
    """The server invalidates only for a call with one region, so small ones leave it to us."""
    client = rig.start().pair.client
    client.sysctl("rdma_max_inline_read", 1024)
    client.sysctl("rdma_max_inline_write", 1024)
    if invalidation == "local":
        client.sysctl("rdma_region_pages", 8)
    work = rig.run(rig.pair.mount("3"), "small" if invalidation == "remote" else "large", 4)
    rig.client.wait_for(f"{invalidation}_invalidations", 1000, timeout=120)
    work.finish()
    counters = rig.client.counters()
    assert counters["qps_created"] == 1
    assert counters["registrations"] > 3 * counters["live_regions"]
    ended = counters["local_invalidations"] + counters["remote_invalidations"]
    assert ended == counters["registrations"]


def test_many_connections_with_few_slots_never_back_off(rig):
    """sunrpc parks a task on its `delayq` for 250 ms when a transport reports a shortage."""
    client = rig.start().pair.client
    client.sysctl("rdma_slot_table_entries", 4)
    mount = rig.pair.mount("3", "nconnect=16,timeo=6000")
    work = rig.run(mount, "small", 64)
    connects = rig.connects()
    with tracing(client, {"sunrpc/rpc_task_sleep": 'q_name == "delayq"'}) as delays:
        work.advance(500)
    work.finish()
    assert not delays
    assert rig.connects() == connects
    assert len(mount.xprts()) == 16 and all(xprt.receives for xprt in mount.xprts())


LARGE_ALLOCATIONS = {
    "kmem/kmalloc": "bytes_req > 8192",
    "kmem/kmem_cache_alloc": "bytes_alloc > 8192",
    # Without __GFP_COMP: slabs and the network's buffers would swamp the trace, and a large
    # kmalloc shows above.
    "kmem/mm_page_alloc": "order > 1 && !(gfp_flags & 0x40000)",
    "vmalloc/alloc_vmap_area": "size > 12288",  # It counts a guard page.
}


def by_the_transport(event):
    """Leaves out interrupts that ran on top of it."""
    own = itertools.takewhile(lambda frame: "softirq" not in frame, event.stack)
    return any("[rpcrdma]" in frame for frame in own)


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_no_call_allocates_more_than_8_kib(rig, provider):
    client, server = rig.start(provider).pair.client, rig.pair.server
    with tracing(client, LARGE_ALLOCATIONS) as connecting:
        mount = rig.pair.mount("4.2")
    assert any(map(by_the_transport, connecting)), "a new QP's queues should have shown"

    works = [rig.run(mount, "mixed", 2), rig.run(mount, "large", 1)]
    with tracing(client, LARGE_ALLOCATIONS) as ours, tracing(server, LARGE_ALLOCATIONS) as theirs:
        for work in works:
            work.progress()
            work.progress()
    for work in works:
        work.finish()
    assert not list(filter(by_the_transport, ours + theirs))
