# SPDX-License-Identifier: GPL-2.0
"""The jobs, the transports that run them, and one measurement."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from harness import EXPORT, Guest, GuestError, Mount, Pair, program
from harness.fault import Faults
from harness.workload import exact

KIB, MIB = 1 << 10, 1 << 20

type Figures = dict[str, float]


class Workload(NamedTuple):
    operation: str
    size: int
    depth: int
    repeats: int


JOBS = {
    "read-4k": Workload("read", 4 * KIB, 1, 1000),
    "write-4k": Workload("write", 4 * KIB, 1, 1000),
    "read-4k-deep": Workload("read", 4 * KIB, 32, 2000),
    "write-4k-deep": Workload("write", 4 * KIB, 32, 2000),
    "read-64k": Workload("read", 64 * KIB, 8, 400),
    "write-64k": Workload("write", 64 * KIB, 8, 400),
    "read-1m": Workload("read", MIB, 4, 40),
    "write-1m": Workload("write", MIB, 4, 40),
    "getattr": Workload("getattr", 4 * KIB, 1, 1000),
    "readdir": Workload("readdir", 256 * KIB, 1, 20),
}
INLINE_SYSCTLS = ("rdma_max_inline_read", "rdma_max_inline_write", "svc_rdma/max_req_size")


class Transport(NamedTuple):
    """`name` is `rust`, `c`, `c-tuned` or `tcp`."""

    name: str
    provider: str

    def mount(self, pair: Pair) -> Mount:
        module = "rust" if self.name == "rust" else "c"
        guest = pair.configure(module, module, self.provider).client
        if self.name == "c-tuned":
            for sysctl in INLINE_SYSCTLS:
                guest.sysctl(sysctl, 8 * KIB)
        guest.run(f"head -c {8 * MIB} /dev/zero >{EXPORT}/file")
        guest.run(exact("create", EXPORT, "directory"))
        return pair.mount("4.2", "proto=tcp" if self.name == "tcp" else "")


def system_counters(guest: Guest) -> dict[str, int]:
    stat = guest.read("/proc/stat")
    pools = guest.read("/proc/fs/nfsd/pool_stats").splitlines()[1:]
    return {
        "context_switches": int(re.findall(r"^ctxt (\d+)", stat, re.M)[0]),
        "nfsd_enqueues": sum(int(pool.split()[2]) for pool in pools),
    }


def verb_counters(guest: Guest) -> dict[str, int]:
    counters = Faults(guest).counters()
    names = ("completions", "doorbells", "registrations", "local_invalidations")
    return {"work_requests": counters["send_wrs"]} | {name: counters[name] for name in names}


def measure(
    guest: Guest, mount: Mount, job: Workload, counters: Callable[[Guest], dict[str, int]]
) -> tuple[Figures, Figures]:
    """Gives the times and the counts, for each operation."""
    path = f"{mount}/{'directory' if job.operation == 'readdir' else 'file'}"
    load = guest.start(
        f"exec {program('bench/load.c', '-static')} "
        f"{job.operation} {path} {job.size} {job.depth} {job.repeats}"
    )
    load.expect("ready\n", 600)
    calls = mount.operation(job.operation.upper()).calls
    before = counters(guest)
    load.send("\n")
    elapsed, p99 = map(int, load.readline(600).split())
    after = counters(guest)
    if mount.operation(job.operation.upper()).calls - calls < job.repeats:
        raise GuestError(f"a cache answered some of {job}")
    load.close_stdin()
    load.wait()
    counts = {name: (after[name] - before[name]) / job.repeats for name in after}
    return {"instructions": elapsed / job.repeats, "p99_instructions": p99}, counts


def run(
    pair: Pair, transport: Transport, jobs: list[str], *, verbs: bool
) -> Iterator[tuple[str, Figures]]:
    """Counting verbs adds instructions, so a pass gives either the verbs or the rest."""
    guest = pair.client
    if verbs:
        Faults(guest).load()
    mount = transport.mount(pair)
    for name in jobs:
        times, counts = measure(
            guest, mount, JOBS[name], verb_counters if verbs else system_counters
        )
        yield name, counts if verbs else times | counts
    if transport.name != "tcp" and mount.xprt().connects != 1:
        raise GuestError(f"{transport} reconnected during the benchmark")
    pair.reset()
