# SPDX-License-Identifier: GPL-2.0
"""Makes allocations fail, on the debug kernel.

Only those made by the transport, or by what it calls, fail: NFS itself rightly passes ENOMEM on
to the application.
"""

import contextlib
import re
import subprocess
from collections.abc import Iterator

from harness import Guest

ALLOCATORS = ("/sys/kernel/debug/failslab", "/sys/kernel/debug/fail_page_alloc")
BUDGET = 1_000_000


def _text_range(guest: Guest) -> tuple[int, int]:
    (start,) = re.findall(r"^rpcrdma .* (0x[0-9a-f]+)", guest.read("/proc/modules"), re.M)
    listing = subprocess.run(
        ["size", "-A", guest.kernel.output / "rpcrdma.ko"],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    size = sum(map(int, re.findall(r"^\.text\S*\s+(\d+)", listing, re.M)))
    return int(start, 16), int(start, 16) + size


def _leaky_range(guest: Guest) -> tuple[int, int]:
    """Where siw_mr_add_mem is, if siw is loaded.

    In Linux 7.3, siw_alloc_mr leaks its page list when that function fails, whoever its caller is.
    """
    symbols = guest.run("grep -F '[siw]' /proc/kallsyms | sort", check=False).stdout
    found = re.search(r"^(\w+) \w siw_mr_add_mem\s.*\n(\w+) ", symbols, re.M)
    return (int(found[1], 16), int(found[2], 16)) if found else (0, 0)


class Allocations:
    """Make it once the module and the adapter's driver are loaded."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        for rule, (start, end) in (
            ("require", _text_range(guest)),
            ("reject", _leaky_range(guest)),
        ):
            self._set(f"{rule}-start", hex(start))
            self._set(f"{rule}-end", hex(end))
        self._set("stacktrace-depth", 32)
        self._set("ignore-gfp-wait", "N")
        self._set("verbose", 0)
        self._set("times", BUDGET)
        guest.write(f"{ALLOCATORS[1]}/min-order", 0)
        guest.write(f"{ALLOCATORS[1]}/ignore-gfp-highmem", "N")
        # vmalloc reports each failure with a stack trace. rxe and siw use it for their queues.
        guest.console.allow("vmalloc error")

    def _set(self, name: str, value: str | int) -> None:
        for allocator in ALLOCATORS:
            self._guest.write(f"{allocator}/{name}", value)

    def failures(self) -> int:
        return sum(BUDGET - int(self._guest.read(f"{path}/times")) for path in ALLOCATORS)

    @contextlib.contextmanager
    def failing(self, percent: int) -> Iterator[None]:
        self._set("probability", percent)
        try:
            yield
        finally:
            self._set("probability", 0)
