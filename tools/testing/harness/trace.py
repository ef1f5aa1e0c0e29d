# SPDX-License-Identifier: GPL-2.0
"""Records kernel tracepoints in a guest."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .agent import GuestError
from .guest import MOUNT_TRACING, TRACING, Guest

INSTANCE = f"{TRACING}/instances/harness"
KPROBES = f"{TRACING}/kprobe_events"


class Event(NamedTuple):
    text: str
    task: str
    cpu: int
    #: Innermost first, as `function+OFFSET [module]`.
    stack: list[str]

    @property
    def name(self) -> str:
        return self.text.split(":")[0]

    def field(self, key: str) -> str:
        """The value of `key=`, or nothing."""
        return "".join(re.findall(rf" {key}=(\S+)", self.text)[:1])


def probe(guest: Guest, function: str, fields: str = "") -> str:
    """Gives an event for each call of a kernel function, until the test ends."""
    guest.run(f"{MOUNT_TRACING}; echo 'p:{function} {function} {fields}' >>{KPROBES}")
    guest.defer(f"echo '-:{function}' >>{KPROBES}")
    return f"kprobes/{function}"


@contextlib.contextmanager
def tracing(
    guest: Guest, filters: Mapping[str, str], *, stacks: bool = True
) -> Iterator[list[Event]]:
    """Records events such as `kmem/kmalloc`, or all of `rpcrdma`, that pass their filters if any.

    The list fills when the block ends.
    """
    events: list[Event] = []
    guest.run(f"{MOUNT_TRACING}; mkdir {INSTANCE}")
    try:
        guest.write(f"{INSTANCE}/buffer_size_kb", 8192)
        guest.write(f"{INSTANCE}/options/stacktrace", int(stacks))
        guest.write(f"{INSTANCE}/options/sym-offset", 1)
        for name, condition in filters.items():
            if condition:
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
    pattern = r"^ *(.*?)-\d+ +\[(\d+)\] .*?: (.*)\n((?: => .*\n)*)"
    for task, cpu, entry, frames in re.findall(pattern, text, re.M):
        if entry != "<stack trace>":
            latest[cpu] = Event(entry, task, int(cpu), [])
            events.append(latest[cpu])
        elif cpu in latest:
            latest[cpu].stack.extend(line.removeprefix(" => ") for line in frames.splitlines())
