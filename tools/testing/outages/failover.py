# SPDX-License-Identifier: GPL-2.0
"""Times the failover from each loss of a rail, and the rail's return.

The mount is hard NFSv4.2 with nconnect=4, under verified I/O. "Resume" runs from just before the
fault until every worker has begun and ended an operation, with all connections on the other rail.
"Return" runs from the end of the fault until the rail has half of them again. Times are the host's,
so they include starting a process in an emulated guest.
"""

import argparse
import sys
import time
from collections.abc import Iterator

from bench.jobs import Row
from bench.output import print_table
from harness import Kernel, Pair

from .rails import LOSSES, RAILS, Rails
from .rig import Rig


def measure(pair: Pair, provider: str, hold: float) -> Iterator[Row]:
    rig = Rig(pair).start(provider)
    rails = Rails(rig)
    work = rig.run(pair.mount("4.2", "nconnect=4"), "small")
    for loss in LOSSES:
        # A new line has no memory of the last loss.
        line = pair.client.read(RAILS)
        rails.set(f"remove {rails.wires[0].server}\n{line}")
        wire = rails.wires[1]
        rails.wait_for(wire, "live")
        rails.wait_until_even(4)
        work.advance(50)
        began = time.monotonic()
        with loss.inflict(rails, wire):
            rails.wait_until_all_on(rails.other(wire), 4)
            work.progress()
            resume = time.monotonic() - began
            time.sleep(max(0, hold - resume))
        began = time.monotonic()
        rails.wait_until_even(4)
        back = time.monotonic() - began
        print(f"bench: {provider}, {loss.name}: {resume:.1f} s", file=sys.stderr, flush=True)
        yield {"provider": provider, "loss": loss.name, "resume": resume, "return": back}
    work.finish()
    pair.reset()


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-failover ARGS=", description=__doc__)
    parser.add_argument("--providers", nargs="+", choices=["rxe", "siw"], default=["rxe", "siw"])
    parser.add_argument("--hold", type=float, default=10, help="each loss's seconds (default: 10)")
    args = parser.parse_args()
    with Pair(Kernel()) as pair:
        rows = [row for provider in args.providers for row in measure(pair, provider, args.hold)]
    print_table("Seconds until I/O resumes, and until the rail has its share again:", rows)


if __name__ == "__main__":
    main()
