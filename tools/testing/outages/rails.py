# SPDX-License-Identifier: GPL-2.0
"""Two guests joined by two wires, each with an adapter at both ends, and the ways to lose one."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

from harness import Connection, Guest, Pair

from .rig import Host, Rig

RAILS = "/proc/fs/rpcrdma/rails"
LEASES = "/proc/sys/fs/leases-enable"
NETWORKS = ("192.0.2", "198.51.100")


class Wire(NamedTuple):
    number: int
    provider: str

    @property
    def interface(self) -> str:
        return f"eth{self.number}"

    @property
    def device(self) -> str:
        return f"{self.provider}{self.number}"

    @property
    def server(self) -> str:
        return f"{NETWORKS[self.number]}.1"

    @property
    def client(self) -> str:
        return f"{NETWORKS[self.number]}.2"


def add_second_wire(pair: Pair, provider: str = "rxe") -> tuple[Wire, Wire]:
    """Brings eth1 up at both ends, until the test ends. eth0 has its adapters already."""
    second = Wire(1, provider)

    def bring_up(guest: Guest) -> None:
        address = second.server if guest is pair.server else second.client
        guest.defer("nft flush ruleset")
        pair.after_reset.callback(guest.run, "ip address flush eth1; ip link set eth1 down")
        guest.run(f"ip link set eth1 mtu 9000 up; ip address add {address}/24 dev eth1")
        guest.add_device(provider, "eth1")

    pair.each(bring_up)
    return Wire(0, provider), second


def rail_states(guest: Guest) -> dict[str, Connection]:
    """Each rail's line of the status, by the rail's name."""
    return {str(row["rail"]): row for row in guest.status("rail_states")}


def spread(guest: Guest) -> Counter[str]:
    """How many connections are up on each rail."""
    rows = guest.connections("client")
    return Counter(str(row["rail"]) for row in rows if row["state"] == "connected")


def wait_for_spread(guest: Guest, wanted: dict[str, int]) -> None:
    guest.wait_until(lambda: spread(guest) == wanted, f"the connections to be {wanted}")


class Rails:
    """Takes a started rig, and lists both wires as the server's rails."""

    def __init__(self, rig: Rig, options: str = "") -> None:
        self.rig = rig
        self.client = rig.pair.client
        self.wires = add_second_wire(rig.pair, rig.provider or "rxe")
        self.set(f"{self.wires[0].server} {self.wires[1].server} {options}")

    def set(self, line: str) -> None:
        self.client.write(RAILS, f"{line}\n")

    def without_delegations(self) -> Self:
        """After a silent loss, a recall waits for the client's next call; see docs/recovery.md."""
        self.rig.pair.server.write(LEASES, 0)
        self.rig.pair.server.defer(f"echo 1 >{LEASES}")
        return self

    def other(self, wire: Wire) -> Wire:
        return self.wires[1 - wire.number]

    def state(self, wire: Wire) -> Connection:
        return rail_states(self.client)[wire.server]

    def wait_for(self, wire: Wire, state: str) -> None:
        self.client.wait_until(
            lambda: self.state(wire)["state"] == state, f"{wire.interface} to be {state}"
        )

    def wait_until_all_on(self, wire: Wire, connections: int) -> None:
        wait_for_spread(self.client, {wire.server: connections})

    def wait_until_even(self, connections: int) -> None:
        wait_for_spread(self.client, {wire.server: connections // 2 for wire in self.wires})

    def settle(self, mount: object) -> Wire:
        """Lets a mount's only connection reach the rail that this host prefers, and gives that."""
        for wire in self.wires:
            self.wait_for(wire, "live")

        def stays() -> Wire | None:
            before = self.client.connection("client")
            self.client.run(f"stat -f {mount}; sleep 0.5; stat -f {mount}")
            if self.client.connection("client")["connects"] != before["connects"]:
                return None
            return next(wire for wire in self.wires if wire.server == before["rail"])

        return self.client.wait_until(stays, "the connection to settle")

    def has_dropped_frames(self, wire: Wire) -> bool:
        """Only while the wire is cut."""
        return any(host.dropped_frames(wire.interface) for host in self.rig.hosts.values())

    @contextlib.contextmanager
    def cut(self, wire: Wire, match: str = "") -> Iterator[None]:
        """Drops the frames at both ends, with the link up, and sees that there were some."""
        pair, interface = self.rig.pair, wire.interface
        pair.each(lambda guest: Host(guest).drop_frames(match, interface))
        try:
            yield
            pair.client.wait_until(lambda: self.has_dropped_frames(wire), "a frame to drop")
        finally:
            pair.each(lambda guest: Host(guest).pass_frames(interface))

    @contextlib.contextmanager
    def port_down(self, wire: Wire, side: str) -> Iterator[None]:
        """The other end does not notice, as behind a switch.

        rxe loses its carrier. siw need not notice that, so its interface is taken down.
        """
        guest = self.rig.hosts[side].guest

        def switch(is_on: bool) -> None:
            if wire.provider == "rxe":
                guest.monitor(f"set_link nic{wire.number} {'on' if is_on else 'off'}")
            else:
                guest.run(f"ip link set {wire.interface} {'up' if is_on else 'down'}")

        switch(False)
        try:
            yield
        finally:
            switch(True)
            guest.run(f"ip address replace {guest.address6}/64 dev eth0 nodad")
            guest.revive_manager(wire.device, wire.interface)

    @contextlib.contextmanager
    def crashed(self, wire: Wire, side: str) -> Iterator[None]:
        host = self.rig.hosts[side]
        host.kill(wire.device)
        try:
            yield
        finally:
            host.revive(wire.device)

    @contextlib.contextmanager
    def removed(self, wire: Wire, side: str) -> Iterator[None]:
        guest = self.rig.hosts[side].guest
        guest.remove_device(wire.device)
        try:
            yield
        finally:
            guest.add_device(wire.provider, wire.interface)


class Loss(NamedTuple):
    name: str
    #: Lasts for the block.
    inflict: Callable[[Rails, Wire], contextlib.AbstractContextManager[None]]


LOSSES = [
    Loss("cable cut", Rails.cut),
    *(
        Loss(f"{side}'s {name}", partial(inflict, side=side))
        for side in ("client", "server")
        for name, inflict in (
            ("port down", Rails.port_down),
            ("adapter crashed", Rails.crashed),
            ("adapter removed", Rails.removed),
        )
    ),
]
