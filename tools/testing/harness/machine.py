# SPDX-License-Identifier: GPL-2.0
"""One QEMU virtual machine: power, commands, files and the kernel log."""

import fcntl
import functools
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import IO

from .agent import READ, RUN, WRITE, Agent, DeadlineError, GuestError, Job
from .console import MARK, Console
from .kernel import CACHE, Kernel
from .programs import PORTABLE, program

SHARE = "security_model=none,readonly=on,multidevs=remap"


@functools.cache
def take_guest_lock() -> IO[str]:
    """Runs that share a cache take turns, so that none starves another's guests."""
    lock = (CACHE / "guests.lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("lab: waiting for another run's guests to finish", file=sys.stderr, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


class Machine:
    """A guest whose root is the lab's, under an overlay. Timeouts are in seconds."""

    def __init__(
        self,
        kernel: Kernel,
        name: str,
        *,
        cpus: int = 2,
        icount: bool = False,
        qemu_args: Sequence[str] = (),
    ) -> None:
        self.kernel = kernel
        self.name = name
        self.console = Console(kernel.scratch / f"{name}.console")
        self.qemu_args = [*kernel.board.processor(cpus, icount), *qemu_args]
        #: More for the kernel's command line, at the next boot.
        self.kernel_args = ""
        self._monitor = kernel.scratch / f"{name}.monitor"
        self._qmp = kernel.scratch / f"{name}.qmp"
        #: The socket for gdb. Unlike the scratch folder, it can be seen from another terminal.
        self.debugger = kernel.output / f"{name}.socket"
        self._qemu: subprocess.Popen[bytes] | None = None
        self._marks = itertools.count()

    def power_on(self) -> None:
        """Starts QEMU. Commands wait until the guest is up."""
        kernel, board = self.kernel, self.kernel.board
        for name, flags in PORTABLE.items():
            program(name, *flags, machine=board.machine)
        # Booting patches much running code, so the other processors stay offline until Guest has
        # loaded emulation/retranslate.c.
        append = (
            "maxcpus=1 loglevel=5 printk.devkmsg=on printk.time=1 panic=-1 oops=panic "
            f"mitigations=off nokaslr norandmaps cryptomgr.notests {board.kernel_args} "
            f"{self.kernel_args} MACHINE={board.machine} SHARES={':'.join(board.shares)} "
            f"-- {program('harness/agent.c', '-static', machine=board.machine)}"
        )
        shares = (
            f"local,path={path},mount_tag={tag},{SHARE}" for tag, path in board.shares.items()
        )
        initramfs = kernel.initramfs
        take_guest_lock()
        kernel.output.mkdir(parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        options = {
            "-m": "2048" if kernel.debug else "1280",
            "-display": "none",
            "-kernel": str(kernel.image),
            "-initrd": str(initramfs),
            "-append": append,
            "-monitor": f"unix:{self._monitor},server=on,wait=off",
            "-qmp": f"unix:{self._qmp},server=on,wait=off",
            "-gdb": f"unix:{self.debugger},server=on,wait=off",
        }
        command = [
            *("setpriv", "--pdeathsig", "KILL", f"qemu-system-{board.machine}"),
            *("-nodefaults", "-no-reboot", *board.qemu_args),
            *(word for share in shares for word in ("-virtfs", share)),
            *itertools.chain.from_iterable(options.items()),
            *("-chardev", f"file,id=console,path={self.console.path},append=on"),
            *("-serial", "chardev:console"),
            *("-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
            *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent,nr=1"),
            *self.qemu_args,
        ]
        with theirs, self.console.path.open("ab") as log:
            self._qemu = subprocess.Popen(command, pass_fds=[theirs.fileno()], stderr=log)
        self.agent = Agent(self.name, ours, kernel.patience)

    def power_off(self) -> None:
        """Pulls the plug."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._qemu = None

    @property
    def alive(self) -> bool:
        return self._qemu is not None and self.agent.alive

    @property
    def crashed(self) -> bool:
        """Whether it went down by itself."""
        return self._qemu is not None and not self.agent.alive

    def monitor(self, command: str) -> str:
        """Runs a command in QEMU's monitor, such as `set_link nic1 off` or `stop`."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(30)
            connection.connect(str(self._monitor))
            connection.sendall(f"{command}\n".encode())
            answer = b""
            while answer.count(b"(qemu) ") < 2 and (data := connection.recv(4096)):
                answer += data
        return "\n".join(answer.decode().splitlines()[2:-1])

    def instructions(self) -> int:
        """How many the guest has executed. It must have been made with `icount`."""
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as lines:
            connection.settimeout(30)
            connection.connect(str(self._qmp))
            connection.sendall(b'{"execute": "qmp_capabilities"}{"execute": "query-replay"}')
            answer = next(line for line in lines if '"icount"' in line)
            return int(json.loads(answer)["return"]["icount"])

    def start(self, command: str) -> Job:
        """Starts a command under `sh -e`, with stdin open."""
        return self.agent.submit(RUN, command.encode(), command)

    def run(self, command: str, timeout: float = 60, check: bool = True) -> Job:
        """Runs a command under `sh -e`, and kills it at the deadline."""
        job = self.start(command)
        job.close_stdin()
        try:
            return job.wait(timeout, check)
        except DeadlineError:
            job.kill()
            raise

    def _file(self, kind: int, path: str, data: bytes, timeout: float) -> Job:
        job = self.agent.submit(kind, path.encode() + b"\0" + data, path).wait(timeout, check=False)
        if job.status:
            raise OSError(job.status, os.strerror(job.status), f"{self.name}:{path}")
        return job

    def read_bytes(self, path: str, timeout: float = 60) -> bytes:
        """Reads a file without starting a process. Raises the guest's OSError."""
        return bytes(self._file(READ, path, b"", timeout).output)

    def read(self, path: str, timeout: float = 60) -> str:
        return self.read_bytes(path, timeout).decode(errors="replace")

    def write(self, path: str, data: str | bytes | int, timeout: float = 60) -> None:
        """Writes a file without starting a process. Raises the guest's OSError."""
        self._file(WRITE, path, data if isinstance(data, bytes) else str(data).encode(), timeout)

    def exists(self, path: str) -> bool:
        return self.run(f"test -e {path}", check=False).status == 0

    def wait_until[T](
        self, probe: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.2
    ) -> T:
        """Polls until `probe` gives a true value, and returns that."""
        deadline = time.monotonic() + timeout * self.kernel.patience
        pause = 0.01
        while not (value := probe()):
            if not self.alive:
                raise GuestError(f"{self.name} went down before {what}")
            if time.monotonic() > deadline:
                raise DeadlineError(f"{self.name}: gave up waiting for {what}")
            time.sleep(pause)
            pause = min(interval, pause * 2)
        return value

    def log(self) -> str:
        """Everything that the kernel has logged during this test."""
        if self.alive:
            mark = f"{MARK} {next(self._marks)}."
            self.write("/dev/kmsg", f"<4>{mark}\n")
            self.wait_until(lambda: mark in self.console.raw(), "the console to catch up")
        return self.console.text()

    def check_console(self) -> None:
        self.log()
        if trouble := self.console.trouble():
            # In a long test, the first report is far from the log's end.
            log = self.console.text()
            first = log[log.index(trouble[0]) :][:20000]
            raise GuestError("\n".join([f"{self.name}'s kernel reported:", *trouble, "", first]))

    def wait_for_log(self, pattern: str, timeout: float = 60) -> re.Match[str]:
        return self.wait_until(
            lambda: re.search(pattern, self.console.text(), re.MULTILINE),
            f"{pattern!r} in the log",
            timeout,
        )
