# SPDX-License-Identifier: GPL-2.0
"""A seeded mix of faults, under verified I/O on four mounts at once.

NFSv3 and NFSv4.2 use the first wire alone. NFSv3 again and NFSv4.1 have both wires as rails.

A fault counts only when the fault module, the kernel or the link shows that it fired. The next
one does not wait for the recovery, so faults also strike half-made connections. The seed fixes
the faults and their order, but not what the guests are doing at that moment.
"""

import errno
import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, get_args

from harness import GuestError
from harness.fault import QpEvent, Verb

from .allocations import Allocations
from .rails import LOSSES, Loss, Rails, Wire, spread
from .rig import Host, Rig
from .workload import DEADLINE, Victim, Workload

#: Faults between two checks that every worker still moves.
CHECK_EVERY = 20

QP_EVENTS: tuple[QpEvent, ...] = get_args(QpEvent.__value__)
IO_VERBS: tuple[Verb, ...] = (
    "post_send",
    "post_chain",
    "post_recv",
    "send_completion",
    "recv_completion",
    "poll_cq",
)
CONNECT_VERBS: tuple[Verb, ...] = ("alloc_pd", "create_cq", "create_qp", "modify_qp")


class Kind(NamedTuple):
    name: str
    weight: float
    strike: Callable[[], None]


class Chaos:
    """Takes a started rig."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig = rig
        self.fired: Counter[str] = Counter()
        self.seconds: dict[str, float] = {}
        #: The longest wait at a check, in seconds.
        self.longest_stall = 0.0
        self._random = random.Random(seed)
        self._history: list[str] = []
        rig.abandons_calls = True
        pair = rig.pair
        pair.server.nfsd.use_disk()
        # Small transfers keep many calls in flight, so that faults meet work that is held back.
        sizes = {"3": "rsize=32768,wsize=4096", "4.2": ""}
        mounts = [pair.mount(version, sizes[version], path=f"/mnt/v{version}") for version in sizes]
        self._works = [Workload(mount, pair.server, workers=2, seed=seed) for mount in mounts]
        self._rails = Rails(rig)
        address = self._rails.wires[1].server
        self._rails.set(f"remove {pair.server.address}")
        self._set_rails()
        for version in ("3", "4.1"):
            path = f"/mnt/rails{version}"
            mount = pair.client.mount(
                pair.server, version, "nconnect=2", path=path, address=address
            )
            self._works.append(Workload(mount, pair.server, workers=1, seed=seed))
            mounts.append(mount)
        self._victims = [Victim(mount, pair.server) for mount in mounts]
        self.kinds = self._kinds()
        self._check()

    def _kinds(self) -> list[Kind]:
        client = self.rig.client
        kinds = [
            Kind("killed process", 10, self._kill_process),
            Kind("nfsd restart", 0.5, self._restart_nfsd),
            Kind("frozen disk", 1.5, self._freeze_disk),
            Kind("short cut", 1.5, self._cut),
            Kind("rails changed", 4, self._change_rails),
            *(Kind(f"rail: {loss.name}", 1.5, partial(self._lose_rail, loss)) for loss in LOSSES),
            Kind("client alloc_mr", 2, partial(self._fail_connect, client, "alloc_mr")),
            Kind("client map_mr", 2, partial(self._fail_io, client, "map_mr")),
        ]
        for side, host in self.rig.hosts.items():
            own = [
                Kind("QP event", 6, partial(self._qp_event, host)),
                Kind("port flap", 2, partial(self._flap_port, host)),
                Kind("fatal, revived", 5, partial(self._kill_and_revive, host)),
                Kind("fatal, replaced", 1.5, partial(self._replace, host, fatal=True)),
                Kind("replaced", 1, partial(self._replace, host, fatal=False)),
                Kind("dropped frames", 0.5, partial(self._drop_frames, host)),
                *(Kind(verb, 3, partial(self._fail_io, host, verb)) for verb in IO_VERBS),
                *(Kind(verb, 1, partial(self._fail_connect, host, verb)) for verb in CONNECT_VERBS),
            ]
            if self.rig.pair.kernel.debug:
                starve = partial(self._fail_allocations, host, Allocations(host.guest))
                own.append(Kind("allocations", 5, starve))
            kinds += [kind._replace(name=f"{side} {kind.name}") for kind in own]
        return kinds

    def _pause(self, longest: float) -> None:
        time.sleep(self._random.uniform(0, longest))

    def _kill_process(self) -> None:
        # The child needs a moment to reach its first call.
        delay = self._random.uniform(0.02, 0.1) * self.rig.pair.kernel.patience
        self._random.choice(self._victims).kill(delay)

    def _restart_nfsd(self) -> None:
        for work in self._works:
            work.ask("forget")
        self.rig.pair.server.nfsd.restart()
        for work in self._works:
            work.ask("forget")

    def _freeze_disk(self) -> None:
        """The connections break meanwhile, so nfsd gets calls that it is still working on."""
        nfsd = self.rig.pair.server.nfsd
        with nfsd.frozen():
            nfsd.wait_for_frozen_threads(1)
            self._random.choice(list(self.rig.hosts.values())).break_connections()
            self._pause(1.5)

    def _cut(self) -> None:
        """Some are long enough for the adapter to give up, and most are not."""
        with self.rig.cut():
            self._pause(self._random.choice((1, 1, 6)))
            self.rig.pair.client.wait_until(self.rig.dropped_frames, "a frame to drop")

    def _set_rails(self, first: str = "", second: str = "") -> None:
        one, other = (wire.server for wire in self._rails.wires)
        self._rails.set(f"{other} {first} {one} {second}")

    def _change_rails(self) -> None:
        marks = [("drain", ""), ("", "drain"), ("standby", ""), ("", "from 192.0.2.2"), None]
        if chosen := self._random.choice(marks):
            self._set_rails(*chosen)
        else:
            self._rails.set(f"remove {self._rails.wires[1].server}")
        self._pause(1)
        self._set_rails()

    def _lose_rail(self, loss: Loss) -> None:
        """Some are long enough for the connections to move. Other faults strike the first wire."""
        rails, wire = self._rails, self._rails.wires[1]

        def is_in_use() -> bool:
            self._end_hold(wire)
            return spread(rails.client)[wire.server] > 0

        rails.client.wait_until(is_in_use, "a connection to lose")
        with loss.inflict(rails, wire):
            self._pause(self._random.choice((0.5, 0.5, 4)))
            # The last fault can get the rail held out just before a cut, which then meets nothing.
            if loss.inflict is Rails.cut and not rails.has_dropped_frames(wire):
                self._end_hold(wire)

    def _end_hold(self, wire: Wire) -> None:
        """So many faults get a rail held out for minutes. A new line has no such record."""
        if self._rails.state(wire)["held_ms"]:
            self._rails.set(f"remove {wire.server}")
            self._set_rails()

    def _qp_event(self, host: Host) -> None:
        host.break_connections(self._random.choice(QP_EVENTS))

    def _flap_port(self, host: Host) -> None:
        host.event("port_error")
        self._pause(0.2)
        host.event("port_active")

    def _kill_and_revive(self, host: Host) -> None:
        host.kill(event=self._random.random() < 0.7)
        self._pause(0.3)
        host.revive()

    def _replace(self, host: Host, fatal: bool) -> None:
        if fatal:
            host.kill()
            self._pause(0.1)
        host.remove_device()
        host.add_device()

    def _drop_frames(self, host: Host) -> None:
        with host.deaf():
            self._pause(0.5)

    def _arm(self, host: Host, verb: Verb, skip: int) -> Callable[[], bool]:
        before = host.count(f"failed_{verb}")
        host.fail(
            verb, skip=skip, error=self._random.choice((errno.EIO, errno.ENOMEM, errno.EINVAL))
        )
        return lambda: host.count(f"failed_{verb}") > before

    def _fail_io(self, host: Host, verb: Verb) -> None:
        fired = self._arm(host, verb, self._random.randrange(4))
        host.guest.wait_until(fired, f"{verb} to fail", DEADLINE, interval=0.05)

    def _fail_connect(self, host: Host, verb: Verb) -> None:
        self._reconnect_until(host, self._arm(host, verb, 0), f"{verb} to fail")

    def _fail_allocations(self, host: Host, allocations: Allocations) -> None:
        before = allocations.failures()
        with allocations.failing(self._random.choice((2, 10, 50))):
            self._reconnect_until(host, lambda: allocations.failures() > before, "a failure")
            self._pause(0.5)

    def _reconnect_until(self, host: Host, fired: Callable[[], bool], what: str) -> None:
        """For the faults that only a new connection meets."""
        next_break = 0.0

        def probe() -> bool:
            nonlocal next_break
            if fired():
                return True
            if time.monotonic() > next_break:
                host.qp_event("qp_fatal")
                next_break = time.monotonic() + 2 * self.rig.pair.kernel.patience
            return False

        host.guest.wait_until(probe, what, DEADLINE, interval=0.05)

    def _check(self) -> None:
        began = time.monotonic()
        for work in self._works:
            work.progress(DEADLINE)
        self.longest_stall = max(self.longest_stall, time.monotonic() - began)
        self.rig.check()
        self.rig.pair.check_consoles()

    def _plan(self, count: int) -> list[Kind]:
        """Every kind once, as far as `count` allows, and the rest by weight."""
        plan = self._random.sample(self.kinds, min(count, len(self.kinds)))
        weights = [kind.weight for kind in self.kinds]
        plan += self._random.choices(self.kinds, weights, k=count - len(plan))
        self._random.shuffle(plan)
        return plan

    def run(self, count: int, on_check: Callable[[int], object] = lambda _: None) -> int:
        """Inflicts `count` faults, ends the I/O, and gives the number of verified operations."""
        try:
            for number, kind in enumerate(self._plan(count), 1):
                self._pause(0.2)
                self._history.append(kind.name)
                began = time.monotonic()
                kind.strike()
                self.fired[kind.name] += 1
                self.seconds[kind.name] = self.seconds.get(kind.name, 0) + time.monotonic() - began
                if number % CHECK_EVERY == 0:
                    self._check()
                    on_check(number)
            self._check()
            # Reading the files recalls their delegations, and a lost path for callbacks is mended
            # only at the client's next call.
            paths = " ".join(str(work.mount) for work in self._works)
            self.rig.pair.client.start(f"while sleep 1; do stat -f {paths} >/dev/null; done")
            return sum(work.finish(DEADLINE).operations for work in self._works)
        except (GuestError, OSError) as error:
            error.add_note(f"Fault {len(self._history)}; the latest were {self._history[-8:]}")
            raise
