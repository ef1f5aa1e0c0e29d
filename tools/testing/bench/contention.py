# SPDX-License-Identifier: GPL-2.0
"""Latency while something else wants the processor, or the server.

Waits come in whole slices of the scheduler's, and which of them a run meets depends on how it
began. So each figure pools several rounds, each with new rivals.
"""

import itertools
import statistics
from collections.abc import Iterator, Sequence

from harness import Kernel, Pair
from harness.fault import Traits

from .cost import imitate_adapter
from .footprint import connect, finish
from .jobs import JOBS, MIB, Load, Row, Transport

BUSY_JOBS = {
    "read-4k": JOBS["read-4k"].times(0.5),
    "write-4k": JOBS["write-4k"].times(0.5),
    "read-4k-deep": JOBS["read-4k-deep"].times(0.25),
    "write-4k-deep": JOBS["write-4k-deep"].times(0.25),
    "getattr": JOBS["getattr"].times(0.5),
    "getattr-paused": JOBS["getattr"]._replace(repeats=200, pause=1000),
}
BUSY_ROUNDS = 10

#: The programs that each want all of the processor.
RIVALS = 2

#: Without pauses, the GETATTRs would take the processor from the stream.
MODEST = JOBS["getattr"]._replace(repeats=100, pause=4000)
STREAM_ROUNDS = 5

#: An adapter neither waits for a processor nor takes one. rxe's threads must do one or the other,
#: so they run with an ordinary priority, and with the highest.
RXE_NICE = (0, -20)


def set_ups(kernel: Kernel) -> Iterator[tuple[Pair, Transport, Row]]:
    with Pair(kernel, single=True, icount=True) as pair:
        faults = imitate_adapter(pair.client)
        faults.set_traits(Traits(moderation=True))
        for nice, name in itertools.product(RXE_NICE, ("c", "rust")):
            faults.give_rxe_own_threads(nice)
            yield pair, Transport(name), {"rxe_nice": nice, **Transport(name).label()}
            finish(pair)


def summary(latencies: list[int]) -> Row:
    return {
        "mean_instructions": statistics.fmean(latencies),
        "p99_instructions": statistics.quantiles(latencies, n=100)[-1],
    }


def with_busy_processors(kernel: Kernel, jobs: Sequence[str] | None) -> Iterator[Row]:
    chosen = {name: JOBS[name].times(0.5) for name in jobs} if jobs else BUSY_JOBS
    for pair, transport, label in set_ups(kernel):
        mount = transport.mount(pair)
        for name, job in chosen.items():
            latencies: list[int] = []
            for _ in range(BUSY_ROUNDS):
                with Load(job, mount) as load:
                    rivals = [pair.client.start("while :; do :; done") for _ in range(RIVALS)]
                    load.run()
                    for rival in rivals:
                        rival.kill()
                latencies += load.latencies()
            yield {"job": name, **label, **summary(latencies)}


def beside_a_stream(kernel: Kernel) -> Iterator[Row]:
    """One client's GETATTRs, while another keeps 32 transfers of 1 MiB in flight."""
    for pair, transport, label in set_ups(kernel):
        transport.set_up(pair)
        greedy, modest = (connect(pair, 1, index) for index in range(2))
        for operation in ("read", "write"):
            latencies: list[int] = []
            transfers = 0
            for _ in range(STREAM_ROUNDS):
                with Load(MODEST, modest) as load, greedy.busy(operation, MIB, 32):
                    transfers -= greedy.xprt().sends
                    load.run()
                    transfers += greedy.xprt().sends
                latencies += load.latencies()
            yield {"stream": operation, **label, **summary(latencies), "transfers": transfers}
