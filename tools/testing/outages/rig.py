# SPDX-License-Identifier: GPL-2.0
"""A client and a server under the fault module, and the ways to break each."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import Self

from harness import PORT, Guest, GuestError, Mount, Pair
from harness.fault import Dma, Faults, QpEvent, Traits

from .workload import Profile, Workload

DROP = """nft -f - <<END
table netdev outage_{interface} {{
    chain ingress {{
        type filter hook ingress device {interface} priority 0
        {match} counter drop
    }}
}}
END
"""


class Host(Faults):
    """One end: its fault module, its adapter and its link."""

    def __init__(self, guest: Guest) -> None:
        super().__init__(guest)
        #: How long the last `rdma link delete` took, in seconds.
        self.delete_time: float | None = None

    def count(self, counter: str) -> int:
        return self.counters()[counter]

    def remove_device(self, timeout: float = 30) -> None:
        began = time.monotonic()
        self.delete_time = float("inf")
        self.guest.remove_device(timeout=timeout)
        self.delete_time = time.monotonic() - began

    def add_device(self) -> None:
        """Brings the removed adapter back, as a new device with the old name."""
        self.guest.add_device(self.guest.device[:3])

    def break_connections(self, event: QpEvent = "qp_fatal") -> None:
        """Breaks every QP, waiting first for there to be one."""
        before = self.count("events")

        def strike() -> bool:
            self.qp_event(event)
            return self.count("events") > before

        self.guest.wait_until(strike, "a connection to break", interval=0.05)

    def drop_frames(self, match: str = "", interface: str = "eth0") -> None:
        """Drops what arrives, or the part of it that an nft expression matches."""
        self.guest.run(DROP.format(match=match, interface=interface))

    def dropped_frames(self, interface: str = "eth0") -> int:
        listing = self.guest.run(f"nft list table netdev outage_{interface}").stdout
        return int(re.findall(r"packets (\d+)", listing)[0])

    def pass_frames(self, interface: str = "eth0") -> None:
        self.guest.run(f"nft destroy table netdev outage_{interface}")

    @contextlib.contextmanager
    def deaf(self, match: str = "") -> Iterator[None]:
        """Drops frames during the block, and after it until one has been dropped."""
        self.drop_frames(match)
        try:
            yield
            self.guest.wait_until(self.dropped_frames, "a frame to drop")
        finally:
            self.pass_frames()

    def lines(self, pattern: str = "") -> list[str]:
        """What the transport has logged during this test."""
        return re.findall(rf"rpcrdma: (.*(?:{pattern}).*)", self.guest.log())


class Rig:
    """Takes a pair of guests in their reset state, until their next reset."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.client = Host(pair.client)
        self.server = Host(pair.server)
        self.hosts = {"client": self.client, "server": self.server}
        self.provider = ""
        #: Whether calls may be abandoned, which lets invalidations cross.
        self.abandons_calls = False
        # An earlier test may have left the module loaded, with its counts.
        pair.each(lambda guest: Faults(guest).load().zero())
        pair.before_reset.callback(self.heal)
        pair.after_reset.callback(self._close)

    def start(
        self,
        provider: str = "rxe",
        *,
        module: str = "rust",
        server: str = "",
        traits: Traits | None = None,
        dma: Dma | None = None,
        nfsd: bool = True,
    ) -> Self:
        """With `dma`, both ends have the provider's strict driver. `server` is its own module."""
        self.provider = provider
        if dma:
            self.pair.each(lambda guest: Faults(guest).use_strict_driver(provider, dma))
        if traits:
            for host in self.hosts.values():
                host.set_traits(traits)
        self.pair.configure(module, server or module, provider, nfsd)
        return self

    def listen_on(self, address: str) -> None:
        """Starts nfsd with its RDMA listener bound to one address."""
        server = self.pair.server
        server.nfsd.prepare()
        server.run(f"nfsdctl listener +rdma:{address}:{PORT} +tcp::2049; nfsdctl threads 8")
        server.nfsd.end_grace()

    def run(self, mount: Mount, profile: Profile = "mixed", workers: int = 3) -> Workload:
        """Starts verified I/O, and sees it pass through the checker at both ends."""
        before = [host.count("sends") for host in self.hosts.values()]
        work = Workload(mount, self.pair.server, profile, workers)
        work.progress()
        for host, sends in zip(self.hosts.values(), before, strict=True):
            if host.count("sends") == sends:
                raise GuestError(f"the I/O did not go over RDMA on {host.guest.name}")
        return work

    @contextlib.contextmanager
    def cut(self) -> Iterator[None]:
        """Drops all frames at both ends during the block, with the link up."""
        self.pair.each(lambda guest: Host(guest).drop_frames())
        try:
            yield
        finally:
            self.pair.each(lambda guest: Host(guest).pass_frames())

    def dropped_frames(self) -> int:
        return self.server.dropped_frames() + self.client.dropped_frames()

    def connects(self) -> int:
        """How many connections the client has tried."""
        return self.client.count("qps_created")

    def check(self) -> None:
        for host in self.hosts.values():
            host.check(abandoned_calls=self.abandons_calls)

    def heal(self) -> None:
        for host in self.hosts.values():
            host.heal()

    def _close(self) -> None:
        """No verb was misused, and no region, QP, CQ or PD outlives the module."""
        self.check()
        for host in self.hosts.values():
            host.check_released()
        self.pair.each(lambda guest: Faults(guest).unload())
