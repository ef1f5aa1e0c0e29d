# SPDX-License-Identifier: GPL-2.0
"""Drives rdma_fault.ko, which breaks, counts and checks a guest's verbs.

Build it with `make fault-module`. It works under the C module as under ours, but sees only
the connections made after it was loaded:

    faults = Faults(pair.client).load()      # before the mount; on a server, before it too
    mount = pair.mount()

    faults.zero()
    ...                                      # some I/O
    faults.counters()["send_wrs"]            # also doorbells, completions, registrations...

    faults.kill()                            # flushes, fails posts, raises DEVICE_FATAL
    faults.revive()                          # or remove the device and add a new one
    faults.fail("post_chain", skip=3)        # the fourth request that is not first in a chain
    faults.check()                           # raises if the checker found anything

It adds instructions and memory to each connection, so measure those without it. It unloads
only when the guest has no soft adapter. `fault/fault.h` lists the counters.
"""

import errno
import subprocess
from typing import Literal, NamedTuple, Self

from .agent import GuestError
from .guest import Guest

DEBUGFS = "/sys/kernel/debug/rdma_fault"

type Verb = Literal[
    "post_send",
    "post_chain",
    "post_recv",
    "send_completion",
    "recv_completion",
    "alloc_pd",
    "create_cq",
    "create_qp",
    "modify_qp",
    "stop_qp",
    "alloc_mr",
    "map_mr",
    "map_page",
    "map_list",
]
type DeviceEvent = Literal["device_fatal", "port_error", "port_active"]
type QpEvent = Literal[
    "qp_fatal", "qp_request_error", "qp_access_error", "cq_error", "device_fatal"
]


class Limits(NamedTuple):
    """What a small adapter offers. Zero leaves the real value."""

    sges: int = 0
    region_pages: int = 0
    queue_depth: int = 0
    cq_depth: int = 0
    read_depth: int = 0
    hide_frwr: bool = False


class Faults:
    """One guest's fault module. A `device` defaults to the guest's adapter on eth0."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def load(self) -> Self:
        """Wraps the guest's soft adapters, and all later ones. Does nothing twice."""
        kernel = self.guest.kernel
        built = kernel.output / "fault/rdma_fault.ko"
        stripped = kernel.scratch / f"{self.guest.name}-{built.name}"
        if not stripped.exists():
            if not built.exists():
                raise GuestError(f"{built} has not been built: run make fault-module")
            subprocess.run(["strip", "-g", "-o", stripped, built], check=True)
        self.guest.run(f"[ -d {DEBUGFS} ] || insmod {stripped}")
        return self

    def unload(self) -> None:
        self.guest.run("rmmod rdma_fault")

    def _command(self, *words: object) -> None:
        self.guest.write(f"{DEBUGFS}/control", " ".join(map(str, words)))

    def kill(self, device: str = "", *, event: bool = True) -> None:
        """Flushes all work; posts and QP creation then fail with EIO, but drains work."""
        self._command("kill", device or self.guest.device)
        if event:
            self.event("device_fatal", device)

    def revive(self, device: str = "") -> None:
        """The adapter recovers in place. As with mlx5, no event says so."""
        self._command("revive", device or self.guest.device)

    def event(self, name: DeviceEvent, device: str = "") -> None:
        """Raises the event, and changes nothing else."""
        self._command("event", device or self.guest.device, name)

    def qp_event(self, name: QpEvent, device: str = "") -> None:
        """Raises the event on each of the device's QPs, which then flush."""
        self._command("qp_event", device or self.guest.device, name)

    def fail(self, verb: Verb, *, skip: int = 0, times: int = 1, error: int = errno.EIO) -> None:
        """Lets `skip` uses pass and fails `times`, counted in `failed_VERB`.

        Posts count work requests. A failed completion also breaks its QP. `map_page` and
        `map_list` are DMA mappings, which need `add_iommu`.
        """
        self._command("fail", verb, skip, times, error)

    def heal(self) -> None:
        """Revives every device, and forgets the failures still to come."""
        self._command("heal")

    def limit(self, limits: Limits) -> None:
        """Lowers what present and later devices report, and refuses anything above it."""
        self._command("limit", *map(int, limits))

    def add_iommu(self) -> None:
        """Makes the adapter need DMA mappings, and merges their entries. Stock kernel only.

        Any that is not undone as it was made stays in `live_mappings`.
        """
        self._command("iommu", self.guest.device)

    def add_bounce_buffers(self, *, quietly: bool = False) -> None:
        """Like `add_iommu`, but each part of a page in a list moves to another offset.

        With `quietly`, nothing that the device reports gives that away.
        """
        self._command("bounce", self.guest.device, "quietly" * quietly)

    def offer_moderation(self) -> None:
        """Has the adapter ask for moderated interrupts."""
        self._command("moderate", self.guest.device)

    def provoke(self, steps: str) -> None:
        """Misuses the verbs, to test the checker. See `fault/provoke.c`."""
        self._command("provoke", self.guest.device, steps)

    def zero(self) -> None:
        """Clears the violations, and the counters other than `live_*`."""
        self._command("zero")

    def counters(self) -> dict[str, int]:
        """Sums over all devices, past and present."""
        lines = self.guest.read(f"{DEBUGFS}/counters").splitlines()
        return {name: int(value) for name, value in map(str.split, lines)}

    def wait_for(self, counter: str, least: int = 1, timeout: float = 60) -> None:
        self.guest.wait_until(
            lambda: self.counters()[counter] >= least, f"{counter} to reach {least}", timeout
        )

    def live(self) -> dict[str, int]:
        """The kinds of object that exist now, with their numbers."""
        return {k: n for k, n in self.counters().items() if k.startswith("live_") and n}

    def check(self, *, abandoned_calls: bool = False) -> None:
        """Raises if a verb was misused.

        Only an abandoned call excuses a region that both ends invalidated.
        """
        counters = self.counters()
        if counters["violations"]:
            found = self.guest.read(f"{DEBUGFS}/violations")
            raise GuestError(f"{self.guest.name} misused the verbs:\n{found}")
        if counters["crossed_invalidations"] and not abandoned_calls:
            raise GuestError(f"{self.guest.name} had a region invalidated by both ends")

    def check_released(self) -> None:
        if live := self.live():
            raise GuestError(f"{self.guest.name} left objects behind: {live}")
