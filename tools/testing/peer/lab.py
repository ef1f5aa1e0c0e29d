# SPDX-License-Identifier: GPL-2.0
"""Puts the peer into the lab's guests."""

import itertools
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from harness import PORT, Guest, Mount, Pair, program
from harness.worker import Worker
from peer import nfs3, nfs4, rpc
from peer.agent import DEADLINE, Agent, Settings
from peer.requester import Requester
from peer.responder import Responder
from peer.wire import Properties

PEER_PORT = 20050
USUAL = Properties(4096, 4096)
AS_CLIENT = Settings(USUAL.encode())
AS_SERVER = Settings(USUAL.encode(), reads_served=0, reads_issued=16)

_START = """
[ -d /sys/module/rdma_ucm ] || modprobe rdma_ucm || [ -e /dev/infiniband/rdma_cm ]
until [ -e /dev/vport*p2 ]; do sleep 0.05; done
exec 0<>"$(echo /dev/vport*p2)" 1>&0
exec {agent}
"""


def start_agent(guest: Guest, cleanup: ExitStack) -> Agent:
    """Runs an agent on the guest's adapter, behind a serial port of its own."""
    binary = program("peer/agent", "-lrdmacm", "-libverbs")
    path = guest.kernel.scratch / f"{guest.name}.peer"
    if "peer:" not in guest.monitor("info chardev"):
        guest.monitor(f"chardev-add socket,id=peer,path={path},server=on,wait=off")
        guest.monitor("device_add virtserialport,chardev=peer,nr=2")
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(str(path))
    job = guest.start(_START.format(agent=binary))
    try:
        agent = Agent(stream)
    except TimeoutError:
        raise TimeoutError(f"the agent did not start: {job}") from None
    # A guest does not always notice that its serial port was closed.
    cleanup.callback(job.wait, check=False)
    cleanup.callback(job.kill)
    cleanup.callback(agent.close)
    return agent


class Stage:
    """A configured pair with the peer in it. Each part is set up when first used.

    As a client the peer runs in the client guest, and as a server in the server guest.
    The kernel's client reaches it through `mount`. Files are made and inspected over TCP,
    so that the module under test has no part in that.
    """

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.client, self.server = pair.client, pair.server
        self.ours = not pair.c_only
        self.patience = DEADLINE if self.ours else 8.0
        """Seconds to wait where the C module is known to stay silent."""
        self.cleanup = ExitStack()
        """Runs when the test ends."""
        self._lasting = ExitStack()
        self._names = itertools.count()
        pair.before_reset.callback(self._lasting.close)

    @cached_property
    def client_agent(self) -> Agent:
        return start_agent(self.client, self._lasting)

    @cached_property
    def server_agent(self) -> Agent:
        return start_agent(self.server, self._lasting)

    @cached_property
    def tcp(self) -> rpc.TcpClient:
        return rpc.TcpClient(self.server_agent, self.server.address)

    @cached_property
    def root(self) -> bytes:
        return nfs4.resolve(self.tcp.call, "/")

    def new_name(self) -> str:
        return f"peer-{next(self._names)}"

    def handle(self, name: str) -> bytes:
        return nfs4.resolve(self.tcp.call, name)

    def file(self, data: bytes = b"") -> bytes:
        """Makes a file, and returns its handle."""
        return self.handle(self.named_file(data))

    def named_file(self, data: bytes = b"") -> str:
        name = self.new_name()
        handle = nfs3.handle_made(self.tcp.call(nfs3.create(self.root, name.encode())))
        for offset in range(0, len(data), 1 << 20):
            write = nfs3.write(handle, data[offset : offset + (1 << 20)], offset)
            assert nfs3.status(self.tcp.call(write)) == 0
        return name

    def named_link(self, target: bytes) -> str:
        name = self.new_name()
        nfs3.handle_made(self.tcp.call(nfs3.symlink(self.root, name.encode(), target)))
        return name

    def contents(self, handle: bytes) -> bytes:
        """A file's first MiB."""
        return nfs3.data_read(self.tcp.call(nfs3.read(handle, 1 << 20)))

    def connect(self, private_data: bytes = AS_CLIENT.private_data, **settings: Any) -> Requester:
        """Connects the peer to the kernel's server, until the test ends."""
        chosen = replace(AS_CLIENT, private_data=private_data, **settings)
        requester = Requester(self.client_agent, self.server.address, PORT, chosen)
        requester.patience = self.patience
        self.cleanup.callback(requester.close)
        return requester

    def listen(self, port: int, upstream: Callable[[bytes], bytes]) -> Responder:
        responder = Responder(self.server_agent, self.server.address, port, upstream, AS_SERVER)
        self._lasting.callback(responder.close)
        return responder

    @cached_property
    def responder(self) -> Responder:
        return self.listen(PEER_PORT, self.tcp.call)

    def mount_peer(self, version: str, options: str, path: str, port: int = PEER_PORT) -> Mount:
        options = f"proto=rdma,port={port},{options}"
        return self.client.mount(self.server, version, options, path=path)

    @cached_property
    def mount(self) -> Mount:
        """A hard version 3 mount of the peer, where a large read is many READs at once."""
        responder = self.responder
        mount = self.mount_peer("3", "rsize=8192,wsize=8192,actimeo=3600,nocto,noacl", "/mnt/peer")
        self._lasting.callback(mount.unmount)
        responder.check()
        return mount

    def worker(self) -> Worker:
        worker = Worker(self.client)
        self.cleanup.callback(worker.kill)
        return worker

    def end_test(self) -> None:
        """Leaves the mount on a server that answers by the book, or raises."""
        used = "responder" in vars(self)
        if used:
            self.responder.restore()
        self.cleanup.close()
        if used:
            self.responder.check()
