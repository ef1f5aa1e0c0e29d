# SPDX-License-Identifier: GPL-2.0
"""Measures what NFS costs with our module, beside the C module in the same run.

Without options it measures everything, in QEMU. With --jobs, --transports or --providers it
measures only the cost of those, unless --parts says otherwise.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from harness import Kernel

from . import (
    adapter,
    contention,
    cost,
    footprint,
    host,
    locks,
    monitoring,
    output,
    rails,
    real,
    speed,
)
from .jobs import JOBS, Row, Transport

TRANSPORTS = ["c", "rust", "c-tuned", "tcp"]
TRANSPORTS_NOTE = "; c-tuned has 8 KiB inline thresholds, and rust-client is for a profile"
PROVIDERS = ["rxe", "siw"]
PARTS = {
    "cost": "For each operation, both ends together",
    "stable": "The same on Debian's stable kernel, which has no Rust",
    "one_end": "With one end replaced, in two guests",
    "host": "Outside the provider, under a connection's locks, and in its poller",
    "host_iommu": "The same behind a strict IOMMU",
    "client": "The same for the client alone, against a C server",
    "adapter": "Interrupts, doorbells and IOMMU mappings for each operation",
    "large_folios": "The same, from a file system with large folios",
    "busy": "With other programs that want all of the processor",
    "fairness": "GETATTR, beside another client's deep stream of 1 MiB",
    "sharing": "Cache lines that the transport changes atomically, and those shared by connections",
    "allocations": "The transport's own allocations for each operation",
    "memory": "Memory for each connection",
    "scaling": "4 KiB reads over many connections, and the memory of both ends",
    "spread": "With nconnect=8: queues on each completion vector, and Receives on each processor",
    "throughput": "Between two guests, by the clock",
    "rails": f"With nconnect=4 over wires of {rails.RATE}/s each, by the clock",
    "rails_cost": "The instructions of an operation, without rails and with",
    "monitoring": "rpcrdmactl on a server with many clients, by the clock",
    "locks": "Our locks on four processors under lockdep, by the clock",
    "profile": "Where the host's instructions go",
}
#: The first needs `make KERNEL=debug lab-module`.
ON_REQUEST = ["locks", "profile"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    for flag, choices, note in (
        ("--jobs", JOBS, ""),
        ("--transports", [*TRANSPORTS, "rust-client"], TRANSPORTS_NOTE),
        ("--providers", PROVIDERS, ""),
        ("--parts", PARTS, f"; {' and '.join(ON_REQUEST)} run only if named"),
    ):
        text = f"some of: {', '.join(choices)}{note}"
        parser.add_argument(flag, nargs="+", choices=list(choices), metavar="NAME", help=text)
    parser.add_argument("--no-verbs", action="store_true", help="skip the pass that counts verbs")
    for flag, default in (("--json", "build/bench.json"), ("--chart", "build/bench.svg")):
        text = f"a path inside the checkout (default: {default})"
        parser.add_argument(flag, type=Path, default=Path(default), metavar="FILE", help=text)
    parser.add_argument("--mount", type=Path, help="use this NFS mount: make bench MOUNT=PATH")
    parser.add_argument("--seconds", type=float, default=5, help="for each job on it (default: 5)")
    return parser.parse_args()


def in_the_lab(args: argparse.Namespace) -> dict[str, object]:
    is_whole = not (args.jobs or args.transports or args.providers)
    parts = args.parts or (
        [part for part in PARTS if part not in ON_REQUEST] if is_whole else ["cost"]
    )
    jobs = args.jobs or list(JOBS)
    names = args.transports or (TRANSPORTS if is_whole else ["c", "rust"])
    providers = args.providers or (PROVIDERS if is_whole else ["rxe"])
    transports = [
        Transport(name, provider)
        for provider in providers
        for name in names
        if name != "tcp" or provider == providers[0]
    ]
    compared = [Transport(name, providers[0]) for name in names if name in ("c", "rust")]
    kernel, stable = Kernel("stock"), Kernel("stable")
    runs: dict[str, Callable[[], Iterable[Row]]] = {
        "cost": lambda: cost.in_one_guest(kernel, jobs, transports, verbs=not args.no_verbs),
        "stable": lambda: cost.in_one_guest(stable, jobs, compared, verbs=False),
        "one_end": lambda: cost.with_one_end_replaced(kernel, jobs),
        "host": lambda: host.both_ends(kernel, jobs),
        "host_iommu": lambda: host.both_ends(kernel, args.jobs or host.IOMMU_JOBS, "iommu"),
        "client": lambda: host.client_alone(kernel, jobs),
        "adapter": lambda: adapter.demands(kernel, jobs),
        "large_folios": lambda: adapter.demands(kernel, ["read-1m"], large_folios=True),
        "busy": lambda: contention.with_busy_processors(kernel, args.jobs),
        "fairness": lambda: contention.beside_a_stream(kernel),
        "sharing": lambda: host.shared_lines(kernel, args.jobs or footprint.SMALL_JOBS, compared),
        "allocations": lambda: footprint.allocations(kernel),
        "memory": lambda: footprint.memory(kernel),
        "scaling": lambda: footprint.scaling(kernel),
        "spread": lambda: speed.spread(kernel),
        "throughput": lambda: speed.throughput(
            kernel, args.jobs or speed.JOB_NAMES, compared if is_whole else transports
        ),
        "rails": lambda: rails.gain(kernel),
        "rails_cost": lambda: rails.cost(kernel, jobs),
        "monitoring": lambda: monitoring.at_scale(kernel),
        "locks": lambda: locks.statistics(Kernel("debug"), jobs),
        "profile": lambda: host.profile(kernel, jobs, transports),
    }
    report: dict[str, list[Row]] = {}
    for part in parts:
        print(f"bench: measuring {part}", file=sys.stderr)
        rows = report["results" if part == "cost" else part] = list(runs[part]())
        output.print_table(f"{PARTS[part]}:", rows)
    if "cost" in parts and "c" in names and len(names) > 1:
        output.draw(report["results"], args.chart)
        print(f"\nbench: wrote {args.chart}", file=sys.stderr)
    return {"kernel": kernel.release, "stable_kernel": stable.release, **report}


def on_a_real_mount(args: argparse.Namespace) -> dict[str, object]:
    try:
        machine = real.describe(args.mount)
        print(*(f"{key}: {value}" for key, value in machine.items()), sep="\n")
        rows = list(real.run(args.mount, args.jobs or list(JOBS), args.seconds))
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    output.print_table("By the clock, with this machine's processor time and switches:", rows)
    return {**machine, "real_mount": rows}


def main() -> None:
    args = parse_arguments()
    for path in (args.json, args.chart):
        path.parent.mkdir(parents=True, exist_ok=True)
    report = on_a_real_mount(args) if args.mount else in_the_lab(args)
    args.json.write_text(json.dumps(report, indent=1))
    print(f"bench: wrote {args.json}", file=sys.stderr)


if __name__ == "__main__":
    main()
