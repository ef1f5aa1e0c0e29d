# SPDX-License-Identifier: GPL-2.0
"""Runs verified I/O on a mount, and kills processes that use it."""

import itertools
import re
import time
from typing import Literal, NamedTuple

from harness import EXPORT, Guest, GuestError, Mount, load
from harness.worker import Worker

type Profile = Literal["mixed", "large", "small"]

#: Less than the RPC timeout, so that a retransmission cannot cover for a missed recovery.
DEADLINE = 50

_numbers = itertools.count()


class Counts(NamedTuple):
    operations: int
    bytes: int
    errors: int
    wrong: int


class Workload:
    """Verified I/O, which runs from now until `finish`."""

    def __init__(
        self,
        mount: Mount,
        server: Guest,
        profile: Profile = "mixed",
        workers: int = 3,
        seed: int = 1,
    ) -> None:
        self.mount = mount
        folder = f"work{next(_numbers)}"
        self._server = server
        self._sum = load("verified", "sum", f"{EXPORT}/{folder}", workers)
        self._job = mount.guest.start(
            load("verified", "run", f"{mount}/{folder}", seed, workers, profile)
        )

    def ask(self, command: str, timeout: float = DEADLINE) -> Counts:
        """Gives the answer to one of load/verified.c's commands, whatever it says."""
        self._job.send(f"{command}\n")
        return Counts(*map(int, self._job.expect(r"^counts (.*)\n", timeout)[1].split()))

    def _expect_clean(self, command: str, timeout: float) -> Counts:
        counts = self.ask(command, timeout)
        if counts.errors or counts.wrong:
            raise GuestError(f"the application saw {counts}:\n{self._job.stderr}")
        return counts

    def errors(self) -> list[str]:
        """The different errors that the application has seen, in words."""
        return sorted(set(re.findall(r"^load: \w+: (.*)", self._job.stderr, re.M)))

    def progress(self, timeout: float = DEADLINE) -> Counts:
        """Waits until every worker has done something new, with no error so far."""
        return self._expect_clean("all", timeout)

    def advance(self, operations: int) -> None:
        """Waits for so many more operations."""
        goal = self.progress().operations + operations
        while self.progress().operations < goal:
            pass

    def wait_until_stuck(self, quiet: float = 0.5) -> None:
        """Waits until nothing has completed for `quiet` seconds."""

        def stuck() -> bool:
            before = self.ask("count")
            time.sleep(quiet)
            return self.ask("count") == before

        self.mount.guest.wait_until(stuck, "the I/O to stop")

    def finish(self, timeout: float = DEADLINE) -> Counts:
        """Stops, and compares what was written with the files at both ends."""
        counts = self._expect_clean("stop", timeout)
        written = self._job.readline()
        self._job.wait()
        if self._server.run(self._sum).readline() != written:
            raise GuestError("the server's files are not what the client wrote")
        return counts


class Victim:
    """Kills processes while they wait for replies."""

    def __init__(self, mount: Mount, server: Guest) -> None:
        folder = f"victim{next(_numbers)}"
        server.run(
            f"mkdir {EXPORT}/{folder}; cd {EXPORT}/{folder}\n"
            "for i in 1 2 3 4 5 6 7; do for j in 1 2 3 4 5 6 7; do\n"
            f': >"$i$j{"x" * 200}"\ndone; done'
        )
        self._folder, self._worker = f"{mount}/{folder}", Worker(mount.guest)

    def kill(self, after: float) -> None:
        """Starts a process, kills it `after` seconds later, and waits until it is gone."""
        self._worker.begin("kill", self._folder, int(after * 1e6))
        if self._worker.job.readline(DEADLINE) != "killed":
            raise GuestError(f"the process failed before it was killed: {self._worker.job}")
