# SPDX-License-Identifier: GPL-2.0
"""What an operation asks of an adapter and of the IOMMU, as the strict rxe counts it."""

from collections.abc import Iterator, Sequence

from harness import EXPORT, Guest, Kernel, Pair
from harness.fault import Faults, Traits

from .cost import imitate_adapter, measure
from .jobs import JOBS, MIB, Row, Transport


def counters(guest: Guest) -> dict[str, int]:
    counts = Faults(guest).counters()
    return {
        "interrupts": counts["interrupts"],
        "delayed": counts["delayed_interrupts"],
        "doorbells": counts["doorbells"] + counts["recv_doorbells"],
        "work_requests": counts["send_wrs"],
        "mappings": counts["iommu_unmappings"],
        "runs": counts["iommu_mappings"],
    }


def demands(kernel: Kernel, jobs: Sequence[str], *, large_folios: bool = False) -> Iterator[Row]:
    """The IOMMU is strict, so each mapping ends in one flush. A run is a piece of a mapping that is
    contiguous in memory, and takes one walk of the IOMMU's page tables."""
    with Pair(kernel, single=True, icount=True) as pair:
        imitate_adapter(pair.client, "iommu").set_traits(Traits(moderation=True))
        for transport in map(Transport, ("c", "rust")):
            mount = transport.mount(pair)
            if large_folios:
                pair.server.run(f"mount -o remount,huge=always {EXPORT}; rm {EXPORT}/file")
                pair.server.run(f"head -c {8 * MIB} /dev/zero >{EXPORT}/file")
            for name in jobs:
                _, counts = measure(pair.client, mount, JOBS[name], counters)
                yield {"job": name, **transport.label(), **counts}
            pair.reset()
