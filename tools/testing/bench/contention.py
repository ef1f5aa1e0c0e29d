# SPDX-License-Identifier: GPL-2.0
"""Latency while something else wants the processor, or the server."""

from collections.abc import Iterator, Sequence

from harness import Kernel, Pair
from harness.fault import Traits

from .cost import imitate_adapter
from .footprint import connect, finish
from .jobs import JOBS, MIB, Load, Row, Transport, run_once

JOB_NAMES = ["read-4k", "write-4k", "read-4k-deep", "write-4k-deep", "getattr"]

#: The programs that each want all of the processor.
RIVALS = 2


def rounds(kernel: Kernel) -> Iterator[tuple[Pair, Transport]]:
    """An adapter does not wait for a processor, so rxe's threads come before all others."""
    with Pair(kernel, single=True, icount=True) as pair:
        imitate_adapter(pair.client, nice=-20).set_traits(Traits(moderation=True))
        for transport in map(Transport, ("c", "rust")):
            yield pair, transport
            finish(pair)


def with_busy_processors(kernel: Kernel, jobs: Sequence[str]) -> Iterator[Row]:
    for pair, transport in rounds(kernel):
        mount = transport.mount(pair)
        for name in jobs:
            with Load(JOBS[name].times(3), mount) as load:
                rivals = [pair.client.start("while :; do :; done") for _ in range(RIVALS)]
                each, p99 = load.run()
                for rival in rivals:
                    rival.kill()
            yield {"job": name, **transport.label(), "instructions": each, "p99_instructions": p99}


def beside_a_stream(kernel: Kernel) -> Iterator[Row]:
    """One client's GETATTRs, while another keeps 32 transfers of 1 MiB in flight."""
    for pair, transport in rounds(kernel):
        transport.set_up(pair)
        greedy, modest = (connect(pair, 1, index) for index in range(2))
        for operation in ("read", "write"):
            with greedy.busy(operation, MIB, 32):
                before = greedy.xprt().sends
                each, p99 = run_once(JOBS["getattr"].times(0.6), modest)
                transfers = greedy.xprt().sends - before
            figures: Row = {"instructions": each, "p99_instructions": p99, "transfers": transfers}
            yield {"stream": operation, **transport.label(), **figures}
