# SPDX-License-Identifier: GPL-2.0
"""What an operation costs both ends together: instructions, wake-ups and verbs."""

import sys
from collections.abc import Callable, Iterator, Sequence

from harness import Guest, Kernel, Mount, Pair
from harness.fault import Dma, Faults

from .jobs import JOBS, Load, Row, Transport, Workload, context_switches


def system_counters(guest: Guest) -> dict[str, int]:
    pools = guest.read("/proc/fs/nfsd/pool_stats").splitlines()[1:]
    return {
        "nfsd_enqueues": sum(int(pool.split()[2]) for pool in pools),
        "context_switches": context_switches(guest.read("/proc/stat")),
    }


def verb_counters(guest: Guest) -> dict[str, int]:
    counters = Faults(guest).counters()
    names = ("completions", "doorbells", "registrations", "local_invalidations")
    return {"work_requests": counters["send_wrs"]} | {name: counters[name] for name in names}


def measure(
    guest: Guest, mount: Mount, job: Workload, counters: Callable[[Guest], dict[str, int]]
) -> tuple[Row, Row]:
    """Gives the times and the counts, for each operation."""
    with Load(job, mount) as load:
        before = counters(guest)
        each, p99 = load.run()
        after = counters(guest)
    counts: Row = {name: (after[name] - before[name]) / job.repeats for name in after}
    return {"instructions": each, "p99_instructions": p99}, counts


def with_ratios(rows: list[Row]) -> list[Row]:
    """Adds each row's instructions as a ratio to C's, for the same job on the same provider."""
    of_c = {(r["job"], r["provider"]): r["instructions"] for r in rows if r["transport"] == "c"}
    for row in rows:
        if reference := of_c.get((row["job"], row["provider"])):
            row["ratio_to_c"] = float(row["instructions"]) / float(reference)
    return rows


def by_job(rows: list[Row], jobs: Sequence[str]) -> list[Row]:
    return with_ratios(sorted(rows, key=lambda row: jobs.index(str(row["job"]))))


def imitate_adapter(guest: Guest, dma: Dma = "none", nice: int = 0) -> Faults:
    """Gives the guest the strict rxe, on threads that the transport does not share."""
    faults = Faults(guest).load()
    faults.use_strict_driver("rxe", dma)
    faults.give_rxe_own_threads(nice)
    return faults


def in_one_guest(
    kernel: Kernel, jobs: Sequence[str], transports: Sequence[Transport], *, verbs: bool
) -> list[Row]:
    """Counting verbs adds instructions, so it has a pass of its own."""
    rows: dict[tuple[str, Transport], Row] = {
        (job, transport): {"job": job, **transport.label()}
        for job in jobs
        for transport in transports
    }
    with Pair(kernel, single=True, icount=True) as pair:
        for transport in transports:
            print("bench:  ", *transport, file=sys.stderr)
            mount = transport.mount(pair)
            for job in jobs:
                times, counts = measure(pair.client, mount, JOBS[job], system_counters)
                rows[job, transport] |= times | counts
            pair.reset()
        for transport in (t for t in transports if verbs and t.name != "tcp"):
            Faults(pair.client).load()
            mount = transport.mount(pair)
            for job in jobs:
                rows[job, transport] |= measure(
                    pair.client, mount, JOBS[job].times(0.5), verb_counters
                )[1]
            pair.reset()
    return with_ratios(list(rows.values()))


def pin_neighbours(pair: Pair) -> None:
    """An ARP entry goes stale from time to time, and each packet then costs more."""
    for guest, peer in ((pair.client, pair.server), (pair.server, pair.client)):
        hardware = peer.read("/sys/class/net/eth0/address").strip()
        guest.run(f"ip neighbour replace {peer.address} lladdr {hardware} dev eth0 nud permanent")


def with_one_end_replaced(kernel: Kernel, jobs: Sequence[str]) -> list[Row]:
    """A kernel holds one rpcrdma, so this takes two guests. QEMU counts what each executes."""

    def run(pair: Pair, transport: Transport) -> Iterator[Row]:
        mount = transport.mount(pair)
        pin_neighbours(pair)
        for name in jobs:
            with Load(JOBS[name], mount) as load:
                before = [guest.instructions() for guest in pair.guests]
                load.run()
                server, client = (
                    (guest.instructions() - earlier) / JOBS[name].repeats
                    for guest, earlier in zip(pair.guests, before, strict=True)
                )
            counts: Row = {"client_instructions": client, "server_instructions": server}
            yield {"job": name, **transport.label(), "instructions": client + server, **counts}
        pair.reset()

    with Pair(kernel, icount=True) as pair:
        names = ("c", "rust-client", "rust-server")
        rows = [row for name in names for row in run(pair, Transport(name))]
    return by_job(rows, jobs)
