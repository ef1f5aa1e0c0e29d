# SPDX-License-Identifier: GPL-2.0
"""What connections take: memory, allocations, and their cost when there are many."""

import time
from collections.abc import Iterator

from harness import Guest, Kernel, Mount, Pair
from harness.memory import in_use, transport_allocations

from .jobs import JOBS, KIB, MIB, Load, Row, Transport, Workload, run_once

#: The most that one mount can have.
NCONNECT = 16

#: Seconds in which a server has given back the pages that it kept for large calls.
REST = 11

SMALL_JOBS = ("read-4k", "write-4k", "read-4k-deep", "write-4k-deep", "getattr")
HEAVY_LOAD = [
    Workload("write", MIB, 4, 32),
    Workload("read", MIB, 4, 32),
    Workload("write", 64 * KIB, 32, 400),
    Workload("read", 64 * KIB, 32, 400),
    Workload("write", 4 * KIB, 128, 2000),
    Workload("read", 4 * KIB, 128, 2000),
]


def connect(pair: Pair, count: int, index: int = 0) -> Mount:
    """Makes `count` connections. Mounts share theirs unless the server's address differs."""
    address = f"192.0.2.{100 + index}"
    pair.server.run(f"ip address add {address}/24 dev eth0")
    pair.server.defer(f"ip address del {address}/24 dev eth0")
    path = f"/mnt/{index}"
    mount = pair.client.mount(pair.server, "3", f"nconnect={count}", path=path, address=address)
    run_once(Workload("read", 4 * KIB, 1, 2 * count), mount)
    if [xprt.connects for xprt in mount.xprts()] != [1] * count:
        raise AssertionError(f"{mount} does not have {count} connections")
    return mount


def disconnect(pair: Pair, mount: Mount) -> None:
    """Unmounts the only mount, and waits until both ends have let go of its connections."""
    mount.unmount()
    for guest in pair.guests:
        guest.run("while rdma resource show qp | grep -q 'type RC'; do sleep 0.1; done")


def finish(pair: Pair) -> None:
    """Unmounts while the server still has its addresses."""
    pair.client.unmount_all()
    pair.reset()


def memory(kernel: Kernel) -> Iterator[Row]:
    """KiB for each of 16 connections, fresh, just after heavy load, and after a rest.

    The soft adapter's queues count too.
    """
    with Pair(kernel) as pair:
        for transport in (Transport("c"), Transport("rust")):
            transport.set_up(pair)
            # What only the first connection needs, or nfsd under load, is not to be counted.
            first = connect(pair, 1)
            for job in HEAVY_LOAD:
                run_once(job.times(0.25), first)
            disconnect(pair, first)
            before = {guest: in_use(guest) for guest in pair.guests}
            mount = connect(pair, NCONNECT, 1)
            for state, jobs in (("fresh", []), ("loaded", HEAVY_LOAD), ("rested", [])):
                time.sleep(REST if state == "rested" else 0)
                for job in jobs:
                    run_once(job, mount)
                yield {"state": state, **transport.label()} | {
                    f"{guest.name}_kib": (in_use(guest) - earlier) / NCONNECT
                    for guest, earlier in before.items()
                }
            finish(pair)


def allocations(kernel: Kernel) -> Iterator[Row]:
    """Slab and page allocations that the transport's own code makes, for each small operation."""
    with Pair(kernel, single=True) as pair:
        for transport in (Transport("c"), Transport("rust")):
            mount = transport.mount(pair)
            for name in SMALL_JOBS:
                # The pools follow the depth of the queue, and their growth is not steady state.
                run_once(JOBS[name].times(0.5), mount)
                job = JOBS[name]._replace(repeats=64)
                with Load(job, mount) as load, transport_allocations(pair.client) as found:
                    load.run()
                yield {"job": name, **transport.label(), "allocations": len(found) / job.repeats}
            pair.reset()


def scaling(kernel: Kernel) -> Iterator[Row]:
    """4 KiB reads that take each connection in turn, and the memory of both ends together."""

    def row(guest: Guest, count: int) -> Row:
        # A connection has made all its buffers after 32 calls. Load adds a quarter to these.
        run_once(Workload("read", 4 * KIB, 32, 28 * count), *mounts)
        each, _ = run_once(JOBS["read-4k"], *mounts)
        return {"connections": count, "instructions": each, "kib": in_use(guest) - before}

    with Pair(kernel, single=True, icount=True) as pair:
        Transport("rust").set_up(pair)
        disconnect(pair, connect(pair, 1, NCONNECT))
        before = in_use(pair.client)
        mounts = [connect(pair, 1, NCONNECT + 1)]
        yield row(pair.client, 1)
        disconnect(pair, mounts.pop())
        for index in range(NCONNECT):
            mounts.append(connect(pair, NCONNECT, index))
            if len(mounts) in (1, 4, 16):
                yield row(pair.client, len(mounts) * NCONNECT)
        finish(pair)
