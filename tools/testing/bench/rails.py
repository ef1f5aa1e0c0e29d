# SPDX-License-Identifier: GPL-2.0
"""What a second rail gains, and what having rails costs."""

from collections.abc import Iterator, Sequence

from harness import Kernel, Pair
from outages.rails import RAILS, add_second_wire, wait_for_spread

from .jobs import JOBS, Row, Transport, rates, run_once

#: Low enough that the wires are the limit, and not the emulated processors.
RATE = "24mbit"
JOB_NAMES = ["read-64k", "write-64k"]


def gain(kernel: Kernel) -> Iterator[Row]:
    """`nconnect=4` over one wire and over two, each limited to the same rate."""
    of_one: dict[str, float] = {}
    with Pair(kernel) as pair:
        for count in (1, 2):
            Transport("rust").set_up(pair)
            wires = add_second_wire(pair)[:count]
            for guest in pair.guests:
                for wire in wires:
                    guest.run(f"tc qdisc add dev {wire.interface} root netem rate {RATE}")
                    guest.defer(f"tc qdisc delete dev {wire.interface} root")
            pair.client.write(RAILS, " ".join(wire.server for wire in wires))
            mount = pair.mount("4.2", "nconnect=4")
            mount.statfs(16).wait()
            wait_for_spread(pair.client, {wire.server: 4 // count for wire in wires})
            for name in JOB_NAMES:
                speed = float(rates(JOBS[name], *run_once(JOBS[name], mount))["mib_per_second"])
                ratio = speed / of_one.setdefault(name, speed)
                yield {"job": name, "rails": count, "mib_per_second": speed, "to_one_rail": ratio}
            pair.reset()


def cost(kernel: Kernel, jobs: Sequence[str]) -> list[Row]:
    """One connection over the same adapter, without a line for its server and with two rails."""
    rows: dict[str, Row] = {job: {"job": job} for job in jobs}
    with Pair(kernel, single=True, icount=True) as pair:
        guest = pair.client
        guest.run("ip address add 192.0.2.11/24 dev eth0")
        for key, line in (("no_rails", ""), ("two_rails", "192.0.2.1 192.0.2.11 standby")):
            Transport("rust").set_up(pair)
            guest.write(RAILS, f"{line}\n")
            mount = pair.mount("4.2")
            wait_for_spread(guest, {"192.0.2.1" if line else "-": 1})
            for job in jobs:
                rows[job][key] = run_once(JOBS[job], mount)[0]
            pair.reset()
    for row in rows.values():
        row["extra_percent"] = 100 * (float(row["two_rails"]) / float(row["no_rails"]) - 1)
    return list(rows.values())
