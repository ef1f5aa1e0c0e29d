# SPDX-License-Identifier: GPL-2.0
"""Whole outages. Each begins under running I/O, and returns when the fault has ended."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from .rig import Rig
from .workload import Workload

FOR_EVER = 2**31


@dataclass
class Outage:
    rig: Rig
    work: Workload
    #: How long the fault lasts, where that is a choice, in seconds.
    hold: float
    #: How long `rdma link delete` may take.
    deadline: float = 30
    #: Figures that the scenario took along the way.
    notes: dict[str, float] = field(default_factory=dict)


def restart_nfsd(outage: Outage) -> None:
    outage.work.ask("forget")
    outage.rig.pair.server.nfsd.restart()
    outage.work.ask("forget")


def drop_frames(outage: Outage) -> None:
    rig = outage.rig
    with rig.cut():
        time.sleep(outage.hold)
        rig.pair.client.wait_until(rig.dropped_frames, "a frame to drop")


def replace_device(side: str, outage: Outage) -> None:
    host = outage.rig.hosts[side]
    host.remove_device(outage.deadline)
    time.sleep(outage.hold)
    host.add_device()


def kill_and_replace(side: str, outage: Outage) -> None:
    host = outage.rig.hosts[side]
    host.kill()
    time.sleep(outage.hold)
    host.remove_device(outage.deadline)
    host.add_device()


def kill_and_revive(side: str, outage: Outage) -> None:
    host = outage.rig.hosts[side]
    host.kill()
    time.sleep(outage.hold)
    host.revive()


def die_silently(outage: Outage) -> None:
    """The server acknowledges every call, answers none, and loses its adapter unheard."""
    rig = outage.rig
    with rig.pair.server.nfsd.stalled():
        outage.work.wait_until_stuck()
        rig.client.drop_frames()
        rig.server.remove_device(outage.deadline)
    rig.server.add_device()
    rig.client.pass_frames()


def accept_and_drop(outage: Outage) -> None:
    """The server takes each connection, and loses it at the first call."""
    rig = outage.rig
    rig.server.fail("recv_completion", times=FOR_EVER)
    rig.server.wait_for("failed_recv_completion", 2)
    connects, began = rig.connects(), time.monotonic()
    time.sleep(outage.hold)
    outage.notes["connects a second"] = (rig.connects() - connects) / (time.monotonic() - began)
    rig.server.heal()


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    inflict: Callable[[Outage], None]
    #: The benchmark's `Outage.hold`.
    hold: float = 2
    bound_listener: bool = False


def at_each_end(name: str, title: str, inflict: Callable[[str, Outage], None]) -> list[Scenario]:
    return [
        Scenario(f"{end}-{name}", f"{end.title()}'s device {title}", partial(inflict, end))
        for end in ("client", "server")
    ]


SCENARIOS = [
    Scenario("nfsd-restart", "nfsd restarted", restart_nfsd),
    Scenario("frames-dropped", "All frames dropped for 20 s", drop_frames, hold=20),
    *at_each_end("replaced", "removed and added", replace_device),
    Scenario("silent-death", "The same, silently, with every call acknowledged", die_silently),
    *at_each_end("fatal-replaced", "fatal, then removed and added", kill_and_replace),
    *at_each_end("fatal-revived", "fatal, recovers in place", kill_and_revive),
    Scenario(
        "bound-listener",
        "Device removed under a listener bound to an address",
        partial(replace_device, "server"),
        bound_listener=True,
    ),
    Scenario("accept-and-drop", "Server accepts and drops for 60 s", accept_and_drop, hold=60),
]


def prepare(rig: Rig, scenario: Scenario, provider: str, module: str, version: str) -> Workload:
    """Brings a new rig to the point where the scenario can strike."""
    rig.start(provider, module=module, nfsd=not scenario.bound_listener)
    if scenario.bound_listener:
        rig.listen_on(rig.pair.server.address)
    return rig.run(rig.pair.mount(version))
