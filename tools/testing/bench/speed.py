# SPDX-License-Identifier: GPL-2.0
"""Two guests with two processors each, against the clock. This measures the host as well."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from harness import Kernel, Pair
from harness.trace import probe, tracing

from .jobs import JOBS, Row, Transport, rates, run_once

JOB_NAMES = ["read-4k", "write-4k", "read-1m", "write-1m"]
ROUNDS = 5


def throughput(kernel: Kernel, jobs: Sequence[str], transports: Sequence[Transport]) -> list[Row]:
    """The host's speed drifts, so the transports take turns. Gives each one's median run."""
    runs: dict[tuple[str, Transport], list[tuple[float, int]]] = {
        key: [] for key in itertools.product(jobs, transports)
    }
    with Pair(kernel) as pair:
        for transport in [*transports] * ROUNDS:
            mount = transport.mount(pair)
            for name in jobs:
                runs[name, transport].append(run_once(JOBS[name], mount))
            pair.reset()
    return [
        {"job": name, **transport.label(), **rates(JOBS[name], *sorted(times)[ROUNDS // 2])}
        for (name, transport), times in runs.items()
    ]


def spread(kernel: Kernel) -> Iterator[Row]:
    """For `nconnect=8`: the queues on each completion vector, and the Receives on each CPU."""
    receives = {"rpcrdma/xprtrdma_wc_receive": "", "rpcrdma/svcrdma_wc_recv": ""}
    with Pair(kernel) as pair:
        for guest in pair.guests:
            Transport("rust").set_up(pair)
            made = probe(guest, "__ib_create_cq", "vector=+4($arg5):u32")
            with tracing(guest, receives | {made: ""}, stacks=False) as events:
                run_once(JOBS["read-4k-deep"].times(0.25), pair.mount("4.2", "nconnect=8"))
            vectors = Counter(event.field("vector") for event in events)
            cpus = Counter(event.cpu for event in events if not event.field("vector"))
            for cpu, count in sorted(cpus.items()):
                share = 100 * count / cpus.total()
                yield {"end": guest.name, "cpu": cpu, "queues": vectors[str(cpu)], "percent": share}
            pair.reset()
