# SPDX-License-Identifier: GPL-2.0
"""How much memory a guest's kernel holds, and what the transport allocates."""

import contextlib
import re
from collections.abc import Iterator

from .guest import Guest
from .trace import Event, tracing

# Shrinking a cache gives back its empty slabs, and empties KASAN's quarantine of its objects.
SETTLE = """
echo 3 >/proc/sys/vm/drop_caches
for cache in /sys/kernel/slab/kmalloc-[0-9]* /sys/kernel/slab/rpcrdma*; do
    [ ! -e $cache ] || echo 1 >$cache/shrink
done
"""
ALLOCATOR = re.compile(r"alloc|^trace_|^_*kmem|^_*kv")


def meminfo(guest: Guest) -> dict[str, int]:
    """/proc/meminfo in KiB once caches are dropped. `MemFree` includes the processors' lists."""
    guest.run(SETTLE)
    lines = map(str.split, guest.read("/proc/meminfo").splitlines())
    info = {fields[0].rstrip(":"): int(fields[1]) for fields in lines}
    counts = re.findall(r"^ +count: +(\d+)", guest.read("/proc/zoneinfo"), re.M)
    info["MemFree"] += 4 * sum(map(int, counts))
    return info


def in_use(guest: Guest) -> int:
    """KiB that are not free, files, or a program's own."""
    info = meminfo(guest)
    return info["MemTotal"] - info["MemFree"] - info["Cached"] - info["AnonPages"]


def allocated(guest: Guest) -> dict[str, int]:
    """KiB in small allocations, and in pages that no counter of /proc/meminfo explains."""
    info = meminfo(guest)
    caches = [line.split() for line in guest.read("/proc/slabinfo").splitlines()]
    small = sum(int(c[1]) * int(c[3]) for c in caches if c[0].startswith(("kmalloc", "rpcrdma")))
    known = ("MemFree", "Slab", "Cached", "AnonPages", "PageTables", "KernelStack")
    return {"kmalloc": small // 1024, "pages": info["MemTotal"] - sum(info[key] for key in known)}


def asked_by_the_transport(event: Event) -> bool:
    """Whether the allocator's caller is rpcrdma, or the core's rdma_rw working for it."""
    callers = (f for f in event.stack if "[" in f or not ALLOCATOR.search(f.split("+")[0]))
    caller = next(callers, "")
    return "[rpcrdma]" in caller or caller.startswith("rdma_rw_")


@contextlib.contextmanager
def transport_allocations(guest: Guest) -> Iterator[list[Event]]:
    """The transport's slab and page allocations. The list fills when the block ends."""
    # The soft adapter's packets would swamp the trace. They alone are allocated atomically.
    may_sleep = "gfp_flags & 0x400"
    kinds = ("kmalloc", "kmem_cache_alloc", "mm_page_alloc")
    found: list[Event] = []
    with tracing(guest, {f"kmem/{kind}": may_sleep for kind in kinds}) as events:
        yield found
    if not events:
        raise AssertionError("the trace should show the NFS client's own allocations")
    found += filter(asked_by_the_transport, events)
