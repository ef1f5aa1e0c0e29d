# SPDX-License-Identifier: GPL-2.0
"""Counts what each operation costs the whole system, with our module and with C.

One guest mounts itself on one processor, under QEMU's -icount, where a guest
nanosecond is one instruction. NFSv4.2, O_DIRECT, and tmpfs on the server.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

from harness import Kernel, Pair

from .measure import JOBS, Figures, Transport, run

#: A figure's name, its heading, and the unit that it is shown in.
COLUMNS = [
    ("instructions", "kinstr", 1000),
    ("p99_instructions", "p99 kinstr", 1000),
    ("work_requests", "work reqs", 1),
    ("completions", "completions", 1),
    ("registrations", "regs", 1),
    ("local_invalidations", "local invs", 1),
    ("nfsd_enqueues", "enqueues", 1),
    ("context_switches", "switches", 1),
]

type Results = dict[tuple[str, Transport], Figures]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument(
        "--jobs",
        nargs="+",
        choices=JOBS,
        default=list(JOBS),
        metavar="JOB",
        help=f"some of: {', '.join(JOBS)}",
    )
    parser.add_argument(
        "--transports",
        nargs="+",
        choices=["c", "rust", "c-tuned", "tcp"],
        default=["c", "rust"],
        help="c-tuned has 8 KiB inline thresholds (default: c rust)",
    )
    parser.add_argument(
        "--providers", nargs="+", choices=["rxe", "siw"], default=["rxe"], help="(default: rxe)"
    )
    parser.add_argument("--no-verbs", action="store_true", help="skip the pass that counts verbs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="a path inside the checkout")
    return parser.parse_args()


def add_ratios(results: Results) -> None:
    for (job, transport), figures in results.items():
        if reference := results.get((job, Transport("c", transport.provider))):
            figures["ratio_to_c"] = figures["instructions"] / reference["instructions"]


def print_table(results: Results, jobs: list[str], transports: list[Transport]) -> None:
    headings = "".join(f"{heading:>{len(heading) + 3}}" for _, heading, _ in COLUMNS)
    print(f"\nFor each operation, both ends together:\n\n{'job':15}{'transport':12} to C{headings}")
    for job in jobs:
        for index, transport in enumerate(transports):
            figures = results[job, transport]
            ratio = f"{figures['ratio_to_c']:.3f}" if "ratio_to_c" in figures else "-"
            label = "tcp" if transport.name == "tcp" else " ".join(transport)
            line = f"{'' if index else job:15}{label:12}{ratio:>5}"
            for name, heading, unit in COLUMNS:
                cell = f"{figures[name] / unit:.1f}" if name in figures else "-"
                line += cell.rjust(len(heading) + 3)
            print(line)


def main() -> None:
    args = parse_arguments()
    rdma = [Transport(n, p) for p in args.providers for n in args.transports if n != "tcp"]
    transports = rdma + [Transport("tcp", args.providers[0])] * ("tcp" in args.transports)
    passes = [(transport, False) for transport in transports]
    if not args.no_verbs:
        passes += [(transport, True) for transport in rdma]

    results: Results = defaultdict(dict)
    kernel = Kernel("stock")
    with Pair(kernel, single=True, icount=True) as pair:
        for transport, verbs in passes:
            what = "verbs" if verbs else "instructions"
            print(f"bench: {what} of {transport.name} on {transport.provider}", file=sys.stderr)
            for job, figures in run(pair, transport, args.jobs, verbs=verbs):
                results[job, transport] |= figures

    add_ratios(results)
    print_table(results, args.jobs, transports)
    if args.json:
        rows = [
            {"job": job, "transport": transport.name, "provider": transport.provider, **figures}
            for (job, transport), figures in results.items()
        ]
        args.json.write_text(json.dumps({"kernel": kernel.release, "results": rows}, indent=1))


if __name__ == "__main__":
    main()
