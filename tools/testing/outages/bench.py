# SPDX-License-Identifier: GPL-2.0
"""Times the recovery from each outage, for this module and for the kernel's C module.

The mount is hard NFSv3, under verified I/O. "Resume" runs from the end of the fault to the first
completed operation. "Delete" is how long `rdma link delete` blocks. Times are the host's, so they
include starting a process in an emulated guest, and they grow when the host is busy.
"""

import argparse
import math
import statistics
import sys
import time
from dataclasses import dataclass, field

from harness import DeadlineError, GuestError, Kernel, Pair

from .rig import Rig
from .scenarios import SCENARIOS, Outage, Scenario, prepare

TITLES = {"rust": "Rust", "c": "C"}


@dataclass
class Sample:
    #: Seconds; infinite if the deadline came first.
    resume: float = math.inf
    delete: float | None = None
    #: The most that one end logged.
    lines: int = 0
    notes: list[str] = field(default_factory=list)


def measure(pair: Pair, scenario: Scenario, module: str, provider: str, deadline: float) -> Sample:
    pair.boot()
    rig = Rig(pair)
    work = prepare(rig, scenario, provider, module, "3")
    outage = Outage(rig, work, scenario.hold, deadline)
    sample = Sample()
    try:
        scenario.inflict(outage)
        ended = time.monotonic()
        work.ask("any", deadline)
        sample.resume = time.monotonic() - ended
        counts = work.ask("all", deadline)
    except DeadlineError:
        counts = None
    except GuestError:
        if not any(guest.crashed for guest in pair.guests):
            raise
        counts = None

    hosts = rig.hosts.values()
    sample.delete = max((h.delete_time for h in hosts if h.delete_time is not None), default=None)
    sample.lines = max(len(host.lines()) for host in hosts)
    sample.notes = [f"{value:.1f} {name}" for name, value in outage.notes.items()]
    sample.notes += [f"the application gets {error}" for error in work.errors()]
    if any(guest.crashed or guest.console.trouble() for guest in pair.guests):
        sample.notes.append("the kernel reports a bug")
        pair.power_off()
    elif counts is None:
        sample.notes.append("hangs")
        pair.power_off()
    else:
        if counts.wrong:
            sample.notes.append("WRONG BYTES")
        try:
            pair.reset()
        except GuestError:
            sample.notes.append("does not shut down cleanly")
    return sample


def seconds(values: list[float | None], deadline: float) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return ""
    middle = statistics.median(known)
    return f"over {deadline:g}" if math.isinf(middle) else f"{middle:.1f}"


def cells(samples: list[Sample], deadline: float) -> list[str]:
    return [
        seconds([sample.resume for sample in samples], deadline),
        seconds([sample.delete for sample in samples], deadline),
        str(max(sample.lines for sample in samples)),
        "; ".join(dict.fromkeys(note for sample in samples for note in sample.notes)),
    ]


def parse_arguments() -> argparse.Namespace:
    names = [scenario.name for scenario in SCENARIOS]
    parser = argparse.ArgumentParser(prog="make bench-recovery ARGS=", description=__doc__)
    parser.add_argument("faults", nargs="*", choices=names, help="measure only these")
    parser.add_argument("--module", choices=TITLES, help="measure only this one")
    parser.add_argument("--provider", choices=["rxe", "siw"], default="rxe")
    parser.add_argument("--samples", type=int, default=1, help="print the median of so many")
    parser.add_argument(
        "--deadline", type=float, default=100, help="reboot after so many seconds (default: 100)"
    )
    args = parser.parse_args()
    if args.samples < 1:
        parser.error("--samples must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    modules = [args.module] if args.module else list(TITLES)
    columns = ["resume (s)", "delete (s)", "log lines", "notes"]
    rows = [["Fault", *(f"{TITLES[module]}: {name}" for module in modules for name in columns)]]
    with Pair(Kernel()) as pair:
        for scenario in SCENARIOS:
            if args.faults and scenario.name not in args.faults:
                continue
            row = [scenario.title]
            for module in modules:
                samples = [
                    measure(pair, scenario, module, args.provider, args.deadline)
                    for _ in range(args.samples)
                ]
                row += cells(samples, args.deadline)
                print(f"bench: {scenario.name}, {module}: {row[-4:]}", file=sys.stderr, flush=True)
            rows.append(row)

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


if __name__ == "__main__":
    main()
