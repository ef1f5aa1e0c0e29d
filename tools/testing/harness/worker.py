# SPDX-License-Identifier: GPL-2.0
"""Drives load/worker.c, which lists the commands."""

import functools

from .machine import Machine
from .programs import load


@functools.cache
def pattern(length: int) -> bytes:
    """The first bytes of every file that a worker reads or writes."""
    return bytes((offset % 251 + offset // 4096) % 256 for offset in range(length))


class Worker:
    def __init__(self, guest: Machine) -> None:
        self.job = guest.start(load("worker"))

    def begin(self, *command: object) -> None:
        self.job.send(" ".join(map(str, command)) + "\n")

    def result(self) -> int | str:
        line = self.job.readline()
        return int(line) if line.isdigit() else line

    def do(self, *command: object) -> int | str:
        self.begin(*command)
        return self.result()

    def kill(self) -> None:
        """Returns when the process is gone."""
        self.job.kill()
        self.job.wait(check=False)
