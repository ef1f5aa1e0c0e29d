# SPDX-License-Identifier: GPL-2.0
"""Inflicts a long, seeded mix of faults, and then checks that nothing was lost or leaked."""

import argparse
import random
import sys
import time
from collections import Counter

from harness import Guest, GuestError, Kernel, Pair

from .chaos import Chaos
from .rig import Rig

DEFAULT_FAULTS = {"stock": 1000, "debug": 200, "stable": 1000, "stable-debug": 200}


def run_round(pair: Pair, provider: str, count: int, seed: int) -> Chaos:
    began = time.monotonic()

    def say(text: str) -> None:
        print(f"soak: {provider}, {time.monotonic() - began:4.0f} s: {text}", flush=True)

    rig = Rig(pair).start(provider)
    chaos = Chaos(rig, seed)
    operations = chaos.run(count, lambda done: say(f"{done} of {count} faults"))
    connects = rig.connects()
    pair.reset()
    say(
        f"{operations} operations verified over {connects} connections, longest stall at a check "
        f"{chaos.longest_stall:.1f} s; the module unloaded and left nothing behind"
    )
    return chaos


def soak(pair: Pair, shares: dict[str, int], seed: int) -> None:
    fired: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    for offset, (provider, count) in enumerate(shares.items()):
        chaos = run_round(pair, provider, count, seed + offset)
        fired += chaos.fired
        for name, spent in chaos.seconds.items():
            seconds[name] = seconds.get(name, 0) + spent
    if pair.kernel.debug:
        pair.check_leaks()
        print("soak: kmemleak found nothing")
    print(f"\n{'Fault':28}{'Fired':>6}{'Mean s':>8}")
    for name, count in sorted(fired.items()):
        print(f"{name:28}{count:6}{seconds[name] / count:8.2f}")
    print(f"\nsoak: {fired.total()} faults passed on the {pair.kernel.flavour} kernel, seed {seed}")


def status_of(guest: Guest) -> str:
    """What the module and sunrpc say of the connections and the calls, if the guest answers."""
    files = "/proc/fs/rpcrdma/* /sys/kernel/debug/sunrpc/rpc_clnt/*/tasks"
    try:
        return guest.run(f"tail -n +1 {files}", timeout=10, check=False).stdout
    except GuestError as error:
        return f"no status: {error}\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--kernel", choices=DEFAULT_FAULTS, default="stock", help=argparse.SUPPRESS)
    parser.add_argument("--faults", type=int, help="default: 1000 on stock, 200 on debug")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
    parser.add_argument(
        "--provider", choices=["rxe", "siw"], help="default: three quarters rxe, one quarter siw"
    )
    args = parser.parse_args()
    count = DEFAULT_FAULTS[args.kernel] if args.faults is None else args.faults
    if count < 1:
        parser.error("--faults must be at least 1")
    shares = (
        {args.provider: count} if args.provider else {"rxe": count - count // 4, "siw": count // 4}
    )

    print(f"soak: {count} faults on the {args.kernel} kernel, seed {args.seed}", flush=True)
    with Pair(Kernel(args.kernel)) as pair:
        try:
            soak(pair, shares, args.seed)
        except (GuestError, OSError):
            pair.dump_blocked_tasks()
            for guest in pair.guests:
                path = pair.kernel.output / f"soak-{guest.name}.log"
                path.write_text(guest.console.text() + status_of(guest))
                print(f"soak: see build/{args.kernel}/{path.name}", file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
