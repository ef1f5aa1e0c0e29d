# SPDX-License-Identifier: GPL-2.0
"""Records kernel tracepoints in a guest."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harness import Guest, GuestError

INSTANCE = "/sys/kernel/tracing/instances/outages"


class Event(NamedTuple):
    text: str
    #: Innermost first, as `function+OFFSET [module]`.
    stack: list[str]


@contextlib.contextmanager
def tracing(guest: Guest, filters: Mapping[str, str]) -> Iterator[list[Event]]:
    """Records events such as `kmem/kmalloc` that pass their filters.

    The list fills when the block ends.
    """
    events: list[Event] = []
    guest.run(
        "[ -d /sys/kernel/tracing/instances ] || mount -t tracefs tracefs /sys/kernel/tracing\n"
        f"mkdir {INSTANCE}"
    )
    try:
        guest.write(f"{INSTANCE}/options/stacktrace", 1)
        guest.write(f"{INSTANCE}/options/sym-offset", 1)
        for name, condition in filters.items():
            guest.write(f"{INSTANCE}/events/{name}/filter", condition)
            guest.write(f"{INSTANCE}/events/{name}/enable", 1)
        yield events
        guest.write(f"{INSTANCE}/tracing_on", 0)
        text = guest.read(f"{INSTANCE}/trace")
    finally:
        guest.run(f"rmdir {INSTANCE}")

    ((kept, written),) = re.findall(r"entries-written: (\d+)/(\d+)", text)
    if kept != written:
        raise GuestError(f"the trace lost events: {kept} of {written} are left")
    # An event's stack is the next entry of the same processor.
    latest: dict[str, Event] = {}
    for cpu, entry, frames in re.findall(r"^.*? \[(\d+)\] .*?: (.*)\n((?: => .*\n)*)", text, re.M):
        if entry != "<stack trace>":
            latest[cpu] = Event(entry, [])
            events.append(latest[cpu])
        elif cpu in latest:
            latest[cpu].stack.extend(line.removeprefix(" => ") for line in frames.splitlines())
