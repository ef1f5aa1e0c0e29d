# SPDX-License-Identifier: GPL-2.0
"""What an operation would cost with an adapter: the instructions outside the provider and its
network stack, those of them that only one processor can run at a time, and where they go."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from harness import Kernel, Pair
from harness.fault import Dma

from .cost import by_job, imitate_adapter, pin_neighbours
from .footprint import connect, finish
from .jobs import JOBS, Load, Row, Transport
from .meter import Account, Meter

IOMMU_JOBS = ["read-4k-deep", "write-4k-deep", "read-1m", "write-1m"]

#: A profile leaves out functions with a smaller share than this.
LEAST = 0.004

#: These count references to pages, which go with the file or the thread and not the connection.
NOT_OURS = re.compile(r"^rpcrdma_(get|put)_\w*page$")


def metered(
    pair: Pair, jobs: Sequence[str], transports: Sequence[Transport], dma: Dma = "none"
) -> Iterator[tuple[Row, dict[Account, float]]]:
    """Boots the pair, and gives the client guest's instructions for each operation of each job."""
    meter = Meter(pair.client)
    with pair:
        imitate_adapter(pair.client, dma)
        for transport in transports:
            mount = transport.mount(pair)
            if pair.client is not pair.server:
                pin_neighbours(pair)
            meter.read_symbols()
            for name in jobs:
                with Load(JOBS[name], mount) as load, meter.running() as reading:
                    load.run()
                each = {key: n / JOBS[name].repeats for key, n in reading.instructions.items()}
                yield {"job": name, **transport.label()}, each
            pair.reset()


def summary(each: dict[Account, float], sides: Sequence[str]) -> Row:
    host = {account: count for account, count in each.items() if account.is_host}
    row: Row = {"instructions": sum(host.values())}
    for side in sides:
        own = [(account, count) for account, count in host.items() if account.side == side]
        row[f"{side}_locked"] = sum(count for account, count in own if account.is_locked)
        row[f"{side}_poller"] = sum(count for account, count in own if account.is_polling)
    return row


def both_ends(kernel: Kernel, jobs: Sequence[str], dma: Dma = "none") -> list[Row]:
    pair = Pair(kernel, single=True, icount=True)
    runs = metered(pair, jobs, [*map(Transport, ("c", "rust"))], dma)
    return by_job([row | summary(each, ("client", "server")) for row, each in runs], jobs)


def client_alone(kernel: Kernel, jobs: Sequence[str]) -> list[Row]:
    """The server is the C module with its default settings, in a guest of its own."""
    runs = metered(Pair(kernel, icount=True), jobs, [*map(Transport, ("c", "rust-client"))])
    return by_job([row | summary(each, ("client",)) for row, each in runs], jobs)


def profile(kernel: Kernel, jobs: Sequence[str], transports: Sequence[Transport]) -> Iterator[Row]:
    """Gives the host's instructions in each module, and then in the costliest functions."""
    is_single = all(transport.name != "rust-client" for transport in transports)
    for row, each in metered(Pair(kernel, single=is_single, icount=True), jobs, transports):
        places: Counter[str] = Counter()
        locked: Counter[str] = Counter()
        for account, count in each.items():
            function, module, is_host, is_locked, *_ = account
            names = [f"[{module}]", f"{function} [{module}]"] if is_host else ["[the provider]"]
            places.update(dict.fromkeys(names, round(count)))
            locked.update(dict.fromkeys(names, round(count) * is_locked))
        least = LEAST * sum(count for account, count in each.items() if account.is_host)
        for place, count in sorted(places.most_common(), key=lambda pair: pair[0][0] != "["):
            if count >= least:
                yield row | {"instructions": count, "locked": locked[place], "in": place}


def shared_lines(
    kernel: Kernel, jobs: Sequence[str], transports: Sequence[Transport]
) -> Iterator[Row]:
    """Runs each job on four connections in turn, and counts the cache lines that the transport
    locks or changes atomically for at least one operation in a hundred."""
    pair = Pair(kernel, single=True, icount=True)
    meter = Meter(pair.client)
    with pair:
        for transport in transports:
            transport.set_up(pair)
            mounts = [connect(pair, 1, index) for index in range(4)]
            meter.read_symbols()
            for name in jobs:
                job, written = JOBS[name].times(0.25), []
                for mount in mounts:
                    with Load(job, mount) as load, meter.running() as reading:
                        load.run()
                    written.append(
                        {
                            line: function
                            for line, (count, function) in reading.atomic_writes.items()
                            if count * 100 >= job.repeats and not NOT_OURS.search(function)
                        }
                    )
                shared = [written[0][line] for line in set.intersection(*map(set, written))]
                counts: Row = {"lines": len(written[0]), "shared": len(shared)}
                yield {"job": name, **transport.label(), **counts, "by": " ".join({*shared})}
            finish(pair)
