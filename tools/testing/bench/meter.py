# SPDX-License-Identifier: GPL-2.0
"""Drives meter.c, which sorts a one-processor guest's instructions by what they are for."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntFlag, auto
from typing import NamedTuple

from harness import Guest, program


class Flag(IntFlag):
    #: It, and the kernel code that it calls, does what an adapter would do, or idles.
    PROVIDER = auto()
    #: It, and the kernel code that it calls, would run with an adapter too.
    HOST = auto()
    #: It is part of rpcrdma.ko, ours or the kernel's.
    TRANSPORT = auto()
    #: What it does counts as done by its caller.
    HELPER = auto()
    #: It takes the lock that is its first argument, or lets that go. Only the transport's count.
    LOCK = auto()
    UNLOCK = auto()
    #: The thread that runs it works for that side.
    CLIENT = auto()
    SERVER = auto()
    #: It takes in a queue's completions, which only one thread does at a time.
    POLLER = auto()
    #: It runs under sunrpc's send lock.
    SENDER = auto()
    #: From the one to the other, a thread has a server's connection to itself: XPT_BUSY.
    TAKES_BUSY = auto()
    ENDS_BUSY = auto()


#: Patterns for "function [module]". Rust's names are mangled, and hold their paths.
RULES = {
    Flag.PROVIDER: r"\[(rdma_rxe|siw|rdma_fault|virtio_net)\]"
    r"|^(net_rx_action|common_interrupt|do_idle) ",
    Flag.HOST: r"\[(rpcrdma|sunrpc|nfs|nfsv\d|nfsd|user)\]|^ib_cq_(completion_\w+|poll_work) ",
    Flag.TRANSPORT: r"\[rpcrdma\]",
    Flag.HELPER: r"^(rust_helper_|mutex_(un)?lock |_raw_spin_|percpu_counter_add_batch "
    r"|__cond_resched |__SCT__|preempt_count_)",
    Flag.LOCK: r"^(mutex_lock|_raw_spin_lock(_bh|_irq|_irqsave)?) ",
    Flag.UNLOCK: r"^(mutex_unlock|_raw_spin_unlock(_bh|_irq|_irqrestore)?) ",
    Flag.CLIENT: r"8xprtrdma|^(xprt_rdma_|rpcrdma_wc_|frwr_wc_|xprt_transmit )",
    Flag.SERVER: r"7svcrdma|^svc_rdma_",
    Flag.POLLER: r"^ib_cq_poll_work |8Endpoint.*15WorkItemPointer",
    Flag.SENDER: r"^xprt_transmit ",
    Flag.TAKES_BUSY: r"^svc_rdma_recvfrom |3Ops.*8recvfrom",
    Flag.ENDS_BUSY: r"^svc_xprt_received ",
}

HEADER = struct.Struct("QQ")
LINE = struct.Struct("QQQ")
FUNCTION = struct.Struct("11Q")
LINES = slice(HEADER.size, HEADER.size + (1 << 16) * LINE.size)


class Account(NamedTuple):
    """Instructions of one function, for one purpose."""

    function: str
    module: str
    is_host: bool
    #: The rest say something only of the host's.
    is_locked: bool
    is_polling: bool
    side: str


@dataclass
class Reading:
    instructions: dict[Account, int] = field(default_factory=dict)
    #: For each cache line, how often the transport has locked it or changed it atomically, and
    #: the function that did so last.
    atomic_writes: dict[int, tuple[int, str]] = field(default_factory=dict)


class Meter:
    """Make it before the guest boots, and call `read_symbols` whenever modules have changed."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._path = guest.kernel.scratch / f"{guest.name}.meter"
        self._generation = 0
        plugin = program("bench/meter.c", "-shared", "-fPIC")
        guest.qemu_args += ["-plugin", f"{plugin},table={self._path}"]

    def read_symbols(self) -> None:
        lines = map(str.split, self._guest.read("/proc/kallsyms", 300).splitlines())
        symbols = {0: ("all", "user")} | {
            int(address, 16): (name, "".join(module).strip("[]") or "kernel")
            for address, kind, name, *module in lines
            if kind in "tT" and not name.startswith("__pfx_")
        }
        rules = [(flag.value, re.compile(pattern)) for flag, pattern in RULES.items()]
        self._names = [symbols[address] for address in sorted(symbols)]
        self._functions = b"".join(
            FUNCTION.pack(address, flags, *[0] * 9)
            for address, (name, module) in zip(sorted(symbols), self._names, strict=True)
            for flags in [sum(flag for flag, rule in rules if rule.search(f"{name} [{module}]"))]
        )

    @contextmanager
    def running(self) -> Iterator[Reading]:
        """The result is filled in when the block ends."""
        reading = Reading()
        functions = slice(LINES.stop, LINES.stop + len(self._functions))
        with self._path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as table:
            table[LINES] = bytes(LINES.stop - LINES.start)
            table[functions] = self._functions
            self._generation += 1
            HEADER.pack_into(table, 0, 0, len(self._names))
            HEADER.pack_into(table, 0, self._generation, len(self._names))
            yield reading
            HEADER.pack_into(table, 0, 0, len(self._names))
            reading.atomic_writes = {
                line: (count, self._names[writer][0])
                for line, count, writer in LINE.iter_unpack(table[LINES])
                if count
            }
            rows = zip(self._names, FUNCTION.iter_unpack(table[functions]), strict=True)
        for name, (_, _, provider, *host) in rows:
            if provider:
                reading.instructions[Account(*name, False, False, False, "")] = provider
            for bits, count in enumerate(host):
                if count:
                    side = "server" if bits & 4 else "client"
                    account = Account(*name, True, bool(bits & 1), bool(bits & 2), side)
                    reading.instructions[account] = count
