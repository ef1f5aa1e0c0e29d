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
from pathlib import Path
from typing import Literal, NamedTuple, Self

from .agent import GuestError
from .boards import DMA_SLOTS
from .guest import Guest

DEBUGFS = "/sys/kernel/debug/rdma_fault"
BOUNCE_SLOTS = "/sys/kernel/debug/swiotlb/io_tlb_used"
RXE_WORKQUEUE = "/sys/devices/virtual/workqueue/rxe_wq"
DRIVERS = {"rxe": "rdma_rxe", "siw": "siw"}

type Dma = Literal["iommu", "swiotlb", "none"]
type Verb = Literal[
    "post_send",
    "post_chain",
    "post_recv",
    "send_completion",
    "recv_completion",
    "poll_cq",
    "alloc_pd",
    "create_cq",
    "create_qp",
    "modify_qp",
    "stop_qp",
    "alloc_mr",
    "map_mr",
    "dereg_mr",
    "map_page",
    "map_list",
    "read_response",
]
type DeviceEvent = Literal["device_fatal", "port_error", "port_active"]
type QpEvent = Literal[
    "qp_fatal", "qp_request_error", "qp_access_error", "cq_error", "device_fatal"
]


class Traits(NamedTuple):
    """What an adapter is like. Zero leaves the soft device's own value, and no limit is raised."""

    sges: int = 0
    #: These two default to `sges`.
    recv_sges: int = 0
    read_sges: int = 0
    region_pages: int = 0
    queue_depth: int = 0
    cq_depth: int = 0
    #: The RDMA Reads that it serves at once, and by default those that it issues.
    read_depth: int = 0
    initiator_depth: int = 0
    max_sgl_rd: int = 0
    #: Its `rdma_driver_id`. This and `gaps` need `use_strict_driver`, and `gaps` needs rxe.
    driver: int = 0
    gaps: bool = False
    hide_frwr: bool = False
    #: Whether it asks for moderated interrupts, and has `modify_cq`. That implies the next.
    moderation: bool = False
    #: Whether it reports completions in hard-interrupt context.
    hard_interrupts: bool = False
    #: Posting these fails with EINVAL.
    refuse_local_inv: bool = False
    refuse_probes: bool = False
    #: Its probes are such that the peer refuses them. This does not go with a DMA device.
    spoil_probes: bool = False


class Faults:
    """One guest's fault module. A `device` defaults to the guest's adapter on eth0."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def load(self) -> Self:
        """Wraps the guest's soft adapters, and all later ones. Does nothing twice."""
        self.guest.run(f"[ -d {DEBUGFS} ] || insmod {self._stripped('fault/rdma_fault.ko')}")
        return self

    def _stripped(self, module: str) -> Path:
        built = self.guest.kernel.output / module
        stripped = self.guest.kernel.scratch / f"{self.guest.name}-{built.name}"
        if not stripped.exists():
            if not built.exists():
                raise GuestError(f"{built} has not been built: run make strict-drivers")
            self.guest.kernel.strip(built, stripped)
        return stripped

    def use_strict_driver(self, provider: str, dma: Dma) -> None:
        """Puts the provider's strict build in place of the kernel's, before any adapter is made.

        Unless `dma` is `none`, the kernel's DMA API then maps every buffer, for a PCI device that
        is behind the IOMMU or that bounces everything. Mappings show in `live`.
        """
        driver = DRIVERS[provider]
        strict = self._stripped(f"strict/{provider}/{driver}.ko")
        self.guest.run(f"modprobe {driver}; rmmod {driver}; insmod {strict}")
        if dma == "swiotlb":
            group = f"/sys/bus/pci/devices/0000:00:{DMA_SLOTS[dma]}.0/iommu_group"
            self.guest.write(f"{group}/type", "identity")
        self._command("dma", DMA_SLOTS.get(dma, dma))

    def give_rxe_own_threads(self, nice: int = 0) -> None:
        """Keeps the strict rxe's work off the threads of other queues, as an adapter's is."""
        self.guest.write(f"{RXE_WORKQUEUE}/affinity_strict", 1)
        self.guest.write(f"{RXE_WORKQUEUE}/nice", nice)

    def unload(self) -> None:
        """Unloads a strict driver too."""
        self.guest.run("rmmod $(ls /sys/module/rdma_fault/holders) rdma_fault")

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
        `map_list` are DMA mappings, which need `track_mappings`. `read_response` counts the
        packets of Reads but their last, and has the strict rxe end that Read as a success.
        """
        self._command("fail", verb, skip, times, error)

    def hold_resolution(self, step: Literal["address", "route"]) -> None:
        """Holds up the next such resolution until `heal`, and counts it in `held_resolutions`."""
        self._command("hold", step)

    def heal(self) -> None:
        """Revives every device, forgets the failures still to come, and ends a hold."""
        self._command("heal")

    def set_traits(self, traits: Traits) -> None:
        """Changes what present and later devices report, and refuses anything above it."""
        self._command("traits", *(f"{name}={value:d}" for name, value in traits._asdict().items()))

    def track_mappings(self) -> None:
        """Makes the adapter need imitated DMA mappings, which can fail. Stock kernel only.

        Any that is not undone as it was made stays in `live_mappings`.
        """
        self._command("track", self.guest.device)

    def bounce_parts_of_pages(self) -> None:
        """Like `track_mappings`, but each part of a page in a list moves to another offset.

        Nothing that the device reports gives that away.
        """
        self._command("bounce", self.guest.device)

    def set_node(self, node: int) -> None:
        """Puts the adapter on a NUMA node until the test ends. Call it before any connection."""
        self._command("node", self.guest.device, node)
        self.guest.defer(f"echo node {self.guest.device} -1 >{DEBUGFS}/control")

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
        counters = self.counters() | {"live_bounce_slots": int(self.guest.read(BOUNCE_SLOTS))}
        return {k: n for k, n in counters.items() if k.startswith("live_") and n}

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
