# SPDX-License-Identifier: GPL-2.0
"""The jobs, the transports that carry them, and one run of a job in a guest."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

from harness import EXPORT, GuestError, Mount, Pair, load
from harness.exact import exact

KIB, MIB = 1 << 10, 1 << 20

#: A line of a table, and an object in the JSON.
type Row = dict[str, str | float]


class Workload(NamedTuple):
    operation: str
    size: int
    depth: int
    repeats: int
    #: It sleeps for up to so many microseconds before each operation.
    pause: int = 0

    def command(self, folders: Sequence[object]) -> str:
        """Runs load/timed.c in folders that `populate` has filled."""
        name = "directory" if self.operation == "readdir" else "file"
        *arguments, pause = self
        paths = (f"{folder}/{name}" for folder in folders)
        return load("timed", f"--pause={pause}", *arguments, *paths)

    def times(self, factor: float) -> "Workload":
        return self._replace(repeats=max(self.depth, round(self.repeats * factor)))


JOBS = {
    "read-4k": Workload("read", 4 * KIB, 1, 1000),
    "write-4k": Workload("write", 4 * KIB, 1, 1000),
    "read-4k-deep": Workload("read", 4 * KIB, 32, 2000),
    "write-4k-deep": Workload("write", 4 * KIB, 32, 2000),
    "read-64k": Workload("read", 64 * KIB, 8, 400),
    "write-64k": Workload("write", 64 * KIB, 8, 400),
    "read-1m": Workload("read", MIB, 4, 40),
    "write-1m": Workload("write", MIB, 4, 40),
    "getattr": Workload("getattr", 4 * KIB, 1, 1000),
    "readdir": Workload("readdir", 256 * KIB, 1, 20),
}
INLINE_SYSCTLS = ("rdma_max_inline_read", "rdma_max_inline_write", "svc_rdma/max_req_size")


def populate(folder: object) -> str:
    """The command that makes what the jobs work on."""
    path = shlex.quote(str(folder))
    return f"head -c {8 * MIB} /dev/zero >{path}/file\n{exact('create', path, 'directory')}"


def rates(job: Workload, nanoseconds: float, p99: int) -> Row:
    """The figures of a run against the clock, from the time for each operation."""
    row: Row = {"operations_per_second": 1e9 / nanoseconds, "p99_us": p99 / 1000}
    if job.operation in ("read", "write"):
        row["mib_per_second"] = job.size / MIB * 1e9 / nanoseconds
    return row


def context_switches(stat: str) -> int:
    """The count in the text of /proc/stat."""
    return int(re.findall(r"^ctxt (\d+)", stat, re.M)[0])


class Transport(NamedTuple):
    """`name` is `rust`, `c`, `c-tuned`, `tcp`, or `rust-client` or `rust-server` opposite C."""

    name: str
    provider: str = "rxe"

    def set_up(self, pair: Pair) -> None:
        client, server = (
            "rust" if self.name in ("rust", f"rust-{end}") else "c" for end in ("client", "server")
        )
        pair.configure(client, server, self.provider)
        if self.name == "c-tuned":
            for guest in pair.guests:
                for sysctl in INLINE_SYSCTLS:
                    guest.sysctl(sysctl, 8 * KIB)
        pair.server.run(populate(EXPORT))

    def mount(self, pair: Pair) -> Mount:
        self.set_up(pair)
        return pair.mount("4.2", "proto=tcp" if self.name == "tcp" else "")

    def label(self) -> Row:
        return {"transport": self.name, "provider": self.provider}


class Load:
    """A job that has warmed up, so that `run` holds only the operations to be counted.

    Leaving the block checks that the server saw them all, on connections that never broke.
    """

    def __init__(self, job: Workload, *mounts: Mount) -> None:
        self._job, self._mounts = job, mounts
        self._process = mounts[0].guest.start(job.command(mounts))
        self._process.expect("ready\n", 600)
        self._calls_before = self._calls()
        self._connects_before = self._connects()

    def _connects(self) -> list[int]:
        """A transport's first may be yet to come."""
        return [max(1, xprt.connects) for mount in self._mounts for xprt in mount.xprts()]

    def _calls(self) -> int:
        # Over TCP, NFSv4.2 reads with READ_PLUS.
        pattern = rf"^\s+{self._job.operation.upper()}(?:_PLUS)?: (\d+)"
        stats = "".join(mount.stats() for mount in self._mounts)
        return sum(map(int, re.findall(pattern, stats, re.M)))

    def run(self) -> tuple[float, int]:
        """The nanoseconds for each operation, and the 99th percentile of their latency."""
        self._process.send("\n")
        elapsed, p99 = map(int, self._process.readline(600).split())
        return elapsed / self._job.repeats, p99

    def latencies(self) -> list[int]:
        """The nanoseconds of each operation, once the block has been left."""
        return list(map(int, self._process.stdout.split()[-self._job.repeats :]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            return
        if self._calls() - self._calls_before < self._job.repeats:
            raise GuestError(f"a cache answered some of {self._job}")
        if self._connects() != self._connects_before:
            raise GuestError(f"a connection broke during {self._job}")
        self._process.close_stdin()
        self._process.wait()


def run_once(job: Workload, *mounts: Mount) -> tuple[float, int]:
    with Load(job, *mounts) as load:
        return load.run()
