# SPDX-License-Identifier: GPL-2.0
"""The peer as a server.

It gets its RPC replies from a real NFS server, and answers by the book, except
for the calls that a script asks it to hold. It reduces version 3 results only.
Every call is held to the rules that apply to all calls.
"""

import itertools
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from peer import nfs3, rpc
from peer.agent import DEADLINE, Agent, Ended, Link, Settings
from peer.wire import ERROR, MAGIC, NOMSG, Chunk, Message, Properties, filled, lengths, require
from peer.xdr import pad

_USUAL_GRANT = 32


class Connection:
    def __init__(self, link: Link, settings: Settings) -> None:
        self.link = link
        self.began = time.monotonic()
        self.theirs = Properties.find(link.private_data)
        self.agreed = Properties.find(settings.private_data).agreed_with(self.theirs)
        self.callback_replies: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def pull(self, chunk: Chunk) -> bytes:
        return b"".join(self.link.read(s.handle, s.offset, s.length) for s in chunk if s.length)

    def push(self, chunk: Chunk, data: bytes) -> Chunk:
        """Writes data to a chunk, and returns the chunk for the reply's header."""
        room = sum(lengths(chunk))
        require(len(data) <= room, f"{len(data)} bytes do not fit the chunk of {room}")
        used = filled(chunk, len(data))
        for segment in used:
            if segment.length:
                self.link.write(segment.handle, segment.offset, data[: segment.length])
            data = data[segment.length :]
        return used


class Request:
    """A call, put together from its chunks."""

    def __init__(self, server: "Responder", connection: Connection, message: Message) -> None:
        self._server = server
        self.connection = connection
        self.link = connection.link
        self.message = message
        self.stream = self._assemble()
        require(rpc.xid_of(self.stream) == message.xid, "the call's XIDs differ")
        self.call = rpc.Call.decode(self.stream)
        if self.call.is_protected:
            reduced = message.writes or any(position for position, _ in message.reads)
            require(not reduced, "a call with integrity or privacy is reduced")

    def _assemble(self) -> bytes:
        message, stream = self.message, self.message.body
        is_long = bool(message.reads) and message.reads[0][0] == 0
        require(is_long == (message.procedure == NOMSG), "Position Zero goes with RDMA_NOMSG")
        require(not (is_long and stream), "RDMA_NOMSG has a Payload stream")
        for position, entries in itertools.groupby(message.reads, lambda entry: entry[0]):
            require(position % 4 == 0 and position <= len(stream), f"bad Position {position}")
            data = self.connection.pull([segment for _, segment in entries])
            if position:
                length = int.from_bytes(stream[position - 4 : position])
                require(len(data) in (length, length + -length % 4), "a chunk is not one item")
                data += pad(len(data))
            stream = stream[:position] + data + stream[position:]
        require(len(stream) % 4 == 0, "the Payload stream is not padded")
        return stream

    def is_nfs3(self, *procedures: int) -> bool:
        return self.call[:2] == (rpc.NFS, 3) and self.call.procedure in procedures

    def result(self) -> bytes:
        """Has the call executed, and returns the whole RPC reply."""
        return self._server.upstream(self.stream)

    def prepare(self, stream: bytes | None = None) -> Message:
        """Fills the call's chunks, and returns the reply that is still to be sent."""
        stream = stream or self.result()
        call, push = self.message, self.connection.push
        reply = Message(call.xid, credits=self._server.credits)
        reply.writes = [filled(chunk, 0) for chunk in call.writes]
        if call.writes and self.is_nfs3(nfs3.READ, nfs3.READLINK) and nfs3.status(stream) == 0:
            reader = nfs3.at_item(stream, self.call.procedure)
            end = reader.position + 4
            reply.writes[0] = push(call.writes[0], reader.opaque())
            stream = stream[:end]
        reply.reply = None if call.reply is None else filled(call.reply, 0)
        if len(reply.encode()) + len(stream) <= self.connection.agreed.send:
            reply.body = stream
        else:
            require(call.reply, f"no Reply chunk was offered for a reply of {len(stream)} bytes")
            reply.procedure, reply.reply = NOMSG, push(call.reply or [], stream)
        return reply

    def send(self, reply: Message, invalidate: int | None = None) -> None:
        self.link.send(reply.encode(), invalidate)

    def answer(self) -> None:
        handles = self.message.handles() if self.connection.agreed.invalidate else []
        self.send(self.prepare(), handles[0] if handles else None)


class Responder:
    """`credits`, the grant in each reply, may be changed at any time."""

    def __init__(
        self,
        agent: Agent,
        address: str,
        port: int,
        upstream: Callable[[bytes], bytes],
        settings: Settings,
    ) -> None:
        self.upstream = upstream
        self.settings = self._usual = settings
        self.credits = _USUAL_GRANT
        self.connections: list[Connection] = []
        self.script: Callable[[Request], None] = Request.answer
        """Runs for each call, in its connection's thread."""
        self._held: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._failures: list[Exception] = []
        self._threads: list[threading.Thread] = []
        self._listener = agent.listen(address, port)
        self._spawn(self._accept)

    def hold(self, wanted: Callable[[Request], object]) -> None:
        """Leaves the calls that are `wanted` unanswered, for `held` to return."""
        self.script = lambda call: self._held.put(call) if wanted(call) else call.answer()

    def resume(self) -> None:
        """Answers by the book again, beginning with held calls that no script took."""
        self.script = Request.answer
        while not self._held.empty():
            self._held.get().answer()

    def change(self, **settings: Any) -> None:
        """Disconnects the client, and meets it with other settings from now on."""
        self.settings = replace(self._usual, **settings)
        self.disconnect()

    def restore(self) -> None:
        """Undoes all that a script changed. Calls that it left unanswered will come again."""
        self.settings, self.credits = self._usual, _USUAL_GRANT
        self.script = Request.answer
        self.disconnect()
        self._held = queue.SimpleQueue()

    def held(self, timeout: float = DEADLINE) -> Request:
        try:
            return self._held.get(timeout=timeout)
        except queue.Empty:
            self.check()
            raise TimeoutError(f"no call to hold arrived in {timeout} s") from None

    def check(self) -> None:
        """Raises the first thing that went wrong in the background since the last check."""
        failures, self._failures = self._failures, []
        if failures:
            raise failures[0]

    def disconnect(self) -> None:
        for connection in list(self.connections):
            connection.link.close()

    def close(self) -> None:
        self._listener.close()
        self._threads[0].join(DEADLINE)
        self.disconnect()
        for thread in self._threads:
            thread.join(DEADLINE)
        self.check()

    def _spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                with suppress(Ended):
                    work()
            except Exception as failure:  # check() raises it in the script.
                self._failures.append(failure)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _accept(self) -> None:
        while True:
            request, settings = self._listener.arrival(None), self.settings
            self._start(Connection(self._listener.accept(request, settings), settings))

    def _start(self, connection: Connection) -> None:
        self.connections.append(connection)
        self._spawn(lambda: self._serve(connection))

    def _serve(self, connection: Connection) -> None:
        link = connection.link
        try:
            if after := link.private_data.partition(MAGIC)[2]:
                require(after[1] < 2, "reserved bits are set in the private data")
            link.outcome()
            while True:
                self._take(connection, *link.receive(None))
        finally:
            link.close()

    def _take(self, connection: Connection, data: bytes, invalidated: int | None) -> None:
        limit = connection.agreed.receive
        require(len(data) <= limit, f"a Send of {len(data)} bytes is above the threshold, {limit}")
        require(invalidated is None, "a client used Send With Invalidate")
        message = Message.decode(data)
        if message.procedure == ERROR or (message.body and not rpc.is_call(message.body)):
            connection.callback_replies.put(message)
        else:
            require(message.version == 1, f"a call has version {message.version}")
            self.script(Request(self, connection, message))
