# SPDX-License-Identifier: GPL-2.0
"""The module's locks on four processors, as a debug kernel's `lock_stat` sees them."""

import re
from collections.abc import Iterator, Sequence

from harness import Kernel, Pair
from harness.programs import CHECKOUT

from .jobs import JOBS, Load, Row, Transport

LOCK_STAT = "/proc/lock_stat"
#: A Rust lock's class is named after the line that makes it.
OURS = re.compile(r"^ *(?:\S*/)?rust/(\S+\.rs):(\d+)(?:#\d+)?: +([\d. ]+)$", re.M)


def name_of(file: str, line: str) -> str:
    """The field that the line initializes. Lockdep counts a running work item as a lock too."""
    text = (CHECKOUT / "rust" / file).read_text().splitlines()[int(line) - 1]
    return f"{file}: {re.findall(r'(\w+)(?: <-|: )', text)[0]}"


def statistics(kernel: Kernel, jobs: Sequence[str]) -> Iterator[Row]:
    """Gives each class of lock that one operation in five takes, or more, for each operation."""
    with Pair(kernel, single=True, cpus=4) as pair:
        for connections in (1, 4):
            Transport("rust").set_up(pair)
            mount = pair.mount("4.2", f"nconnect={connections}")
            for name in jobs:
                job = JOBS[name].times(max(0.5, 100 / JOBS[name].repeats))
                with Load(job, mount) as load:
                    pair.client.write(LOCK_STAT, 0)
                    elapsed = load.run()[0] / 1000 * job.repeats
                    text = pair.client.read(LOCK_STAT)
                for file, line, numbers in OURS.findall(text):
                    _, waits, _, _, _, _, _, turns, _, _, held, _ = map(float, numbers.split())
                    if turns * 5 >= job.repeats:
                        yield {
                            "job": name,
                            "connections": connections,
                            "lock": name_of(file, line),
                            "turns": turns / job.repeats,
                            "percent_contended": 100 * waits / turns,
                            "percent_of_time": 100 * held / elapsed,
                        }
            pair.reset()
