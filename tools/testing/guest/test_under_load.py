# SPDX-License-Identifier: GPL-2.0
"""What a busy connection saves an adapter and an IOMMU, and that a quiet one does not pay."""

from random import randbytes

import pytest

from bench import host, locks
from bench.jobs import JOBS, KIB, MIB, Load, Transport, Workload, populate, run_once
from harness import EXPORT, Kernel, Pair
from harness.fault import Faults, Traits
from harness.trace import tracing

debug, slow = pytest.mark.debug, pytest.mark.slow
DEEP = Workload("read", 4 * KIB, 32, 300)
SCHEDULER = "/sys/kernel/debug/sched"


def start(rig, **kind):
    """With one thread, calls queue at the server too."""
    rig.start(**kind).pair.server.run(f"{populate(EXPORT)}\necho 1 >/proc/fs/nfsd/threads")
    return rig.pair.mount("3")


def counts_during(rig, job, mount):
    with Load(job, mount) as load:
        for end in rig.hosts.values():
            end.zero()
        load.run()
        return [end.counters() for end in rig.hosts.values()]


def test_interrupts_are_delayed_only_under_load(request):
    """`rdma_dim` goes by completions for each millisecond, so this guest's clock is its work.

    A debug kernel has less than one, which `rdma_dim` cannot tell apart.
    """
    with Pair(Kernel(request.config.getoption("--kernel")), single=True, icount=True) as pair:
        faults = Faults(pair.client).load()
        faults.set_traits(Traits(moderation=True))
        mount = Transport("rust").mount(pair)

        def delays():
            # It tries a delay when the rate changes.
            for job in (DEEP.times(2), Workload("read", 32 * KIB, 32, 200)):
                run_once(job, mount)
            return faults.counters()["delayed_interrupts"]

        assert any(delays() for _ in range(10))
        with Load(JOBS["read-4k"].times(0.3), mount) as load:
            faults.zero()
            load.run()
            counts = faults.counters()
        assert counts["interrupts"] >= 2 * 300
        assert (counts["delayed_interrupts"], counts["moderations"]) == (0, 0)
        faults.check()
        pair.reset()


def line_up(guest):
    """Keeps all unbound work on the first processor, and lets a task there run until it sleeps."""
    mask, length = "/sys/devices/virtual/workqueue/cpumask", f"{SCHEDULER}/base_slice_ns"
    for path, value in ((mask, 1), (length, 10**9)):
        guest.defer(f"echo {guest.read(path).strip()} >{path}")
        guest.write(path, value)
    guest.defer(f"echo WAKEUP_PREEMPTION >{SCHEDULER}/features")
    guest.write(f"{SCHEDULER}/features", "NO_WAKEUP_PREEMPTION")


@debug
def test_messages_share_doorbells_only_under_load(rig):
    """Messages gather only while the poller waits for a processor, so the sender has to keep it.

    On a debug kernel one call outlasts an ordinary time slice.
    """
    burst = Workload("read", 4 * KIB, 24, 24)
    server, client = rig.start().pair.server, rig.pair.client
    server.nfsd.use_disk()
    server.run(f"{populate(EXPORT)}\necho 1 >/proc/fs/nfsd/threads; taskset -p 1 $(pgrep -x nfsd)")
    mount = rig.pair.mount("3")
    reader = client.start(f"taskset -p 1 $$ >/dev/null; {burst.command([mount])}")
    reader.expect("ready\n")
    rig.pair.each(line_up)
    # The only thread stalls in a WRITE, so that the whole burst waits for it.
    with server.nfsd.frozen():
        writer = client.start(f"dd if=/dev/zero of={mount}/file count=1 oflag=direct conv=notrunc")
        stack = "cat /proc/$(pgrep -x nfsd)/stack"
        server.wait_until(lambda: "nfsd3_proc_write" in server.run(stack).stdout, "a stall")
        for end in rig.hosts.values():
            end.zero()
        reader.send("\n")
        rig.server.wait_for("recv_completions", burst.repeats)
    reader.readline()
    for counts in (end.counters() for end in rig.hosts.values()):
        assert counts["doorbells"] < burst.repeats <= counts["sends"]
    reader.close_stdin()
    reader.wait()
    writer.wait()
    for counts in counts_during(rig, JOBS["read-4k"].times(0.05), mount):
        assert counts["doorbells"] >= counts["sends"] == 50


@debug
def test_iommu_maps_nothing_for_small_calls_and_few_runs_for_large_ones(rig):
    mount = start(rig, dma="iommu")
    for name in ("read-4k", "write-4k"):
        # By then each buffer that a connection needs at this depth has been mapped, for good.
        for counts in counts_during(rig, JOBS[name].times(0.3), mount):
            assert (counts["sends"], counts["iommu_unmappings"]) == (300, 0)
    _, server = counts_during(rig, Workload("write", MIB, 1, 8), mount)
    assert 8 <= server["iommu_mappings"] <= 8 * 8
    assert server["iommu_unmappings"] <= 8 * 2


def test_large_folios_are_sent_in_runs(rig):
    data = randbytes(4 * MIB)
    server = rig.start(dma="iommu").pair.server
    server.run(f"mount -o remount,huge=always {EXPORT}")
    server.defer(f"mount -o remount,huge=never {EXPORT}")
    server.write(f"{EXPORT}/file", data)
    mount = rig.pair.mount("3")
    rig.server.zero()
    job = rig.pair.client.run(f"dd if={mount}/file iflag=direct,skip_bytes skip=1000 bs=1M")
    assert job.output == data[1000:]
    # The others are the buffers of Sends and Receives.
    assert 4 <= rig.server.count("iommu_mappings") <= 4 * 8 + 16


def test_reply_from_the_page_cache_costs_its_thread_no_new_page(pair):
    mount = Transport("rust").mount(pair)

    def renewals(name):
        with (
            Load(JOBS[name]._replace(repeats=16), mount) as load,
            tracing(pair.server, {"kmem/mm_page_free": 'comm == "nfsd"'}) as events,
        ):
            load.run()
        stacks = ("".join(event.stack) for event in events)
        return sum("svc_recv" in stack and "lru_add_drain" not in stack for stack in stacks)

    assert [renewals(name) for name in ("getattr", "read-4k", "read-64k")] == [0, 0, 0]
    assert renewals("readdir") >= 16


@slow
def test_grant_and_its_receives_shrink_after_a_burst(rig):
    server = rig.start().pair.server
    server.nfsd.use_disk()
    server.run(populate(EXPORT))
    mount = rig.pair.mount("3")

    def receives():
        counts = rig.server.counters()
        return counts["recv_wrs"] - counts["recv_completions"]

    with server.nfsd.frozen():
        job = rig.pair.client.start(Workload("write", 4 * KIB, 100, 400).command([mount]))
        server.wait_until(lambda: server.connection("server")["credits"] > 32, "a larger grant")
    job.expect("ready")
    assert receives() >= 64
    server.wait_until(lambda: server.connection("server")["credits"] == 32, "a smaller grant")
    run_once(JOBS["read-4k"].times(0.15), mount)
    assert receives() < 48
    run_once(Workload("read", 4 * KIB, 100, 400), mount)
    assert mount.xprt().connects == 1


@slow
@pytest.mark.debug_only
def test_connections_share_no_lock_on_the_path_of_a_call(request):
    """Each of these belongs to one connection or, on the client, to its transport."""
    own = {"endpoint.rs: open", "endpoint.rs: poller", "ib/buffer.rs: free"}
    own |= {"sunrpc/svc_xprt.rs: is_detached", "sunrpc/xprt.rs: spare_buffers"}
    own |= {"xprtrdma/transport.rs: endpoint"}
    # The owner takes these by the clock, which is not much slower than emulated calls.
    timed = {"endpoint.rs: owner", "endpoint.rs: events"}
    timed |= {"xprtrdma/shared.rs: link", "xprtrdma/shared.rs: routing"}
    kernel = Kernel(request.config.getoption("--kernel"))
    rows = list(locks.statistics(kernel, ["read-4k-deep", "write-64k", "read-64k", "getattr"]))
    assert {row["connections"] for row in rows} == {1, 4}
    assert {row["lock"] for row in rows} - timed == own


@slow
@pytest.mark.only_on("stock")
def test_connections_share_no_counter():
    """C's counters are flushed to one line every few dozen calls."""
    transports = [Transport("c"), Transport("rust")]
    rows = list(host.shared_lines(Kernel("stock"), ["read-4k-deep", "write-64k"], transports))
    assert all(row["lines"] > 10 for row in rows)
    assert [row["shared"] > 0 for row in rows] == [True, True, False, False], rows
