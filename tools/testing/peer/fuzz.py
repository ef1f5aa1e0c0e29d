# SPDX-License-Identifier: GPL-2.0
"""Sends mutated calls to a live server, and mutated replies to a live client."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from random import Random

from peer import nfs3, nfs4, rpc
from peer.agent import Ended, Region
from peer.mutate import mutate
from peer.requester import Requester, inline, reduce
from peer.responder import Connection, Request
from peer.wire import ERROR, NOMSG, Message, Segment, at, require
from peer.xdr import Undecodable

_FATAL_SHARE = 0.02
"""How many of the mutants that should end the connection are sent. Reconnecting is slow."""


class CallFuzzer:
    """`file` is the handle of a scratch file of some 10,000 bytes."""

    _BATCH = 12

    def __init__(self, connect: Callable[[], Requester], file: bytes, seed: int) -> None:
        self.delivered = 0
        self.outcomes: Counter[str] = Counter()
        self._connect = connect
        self._random = Random(seed)
        self._peer = connect()
        self._regions: dict[int, Region] = {}
        self._spare = self._segment(bytes(16384)).sized(4096)
        self._originals = self._make_originals(file)

    def _segment(self, data: bytes) -> Segment:
        region = Region(self._peer.link.agent, len(data) + 64, data)
        self._regions[region.handle] = region
        return Segment(region.handle, len(data), region.offset)

    def _make_originals(self, file: bytes) -> list[Message]:
        first, second, spare = b"a" * 1001, b"b" * 502, self._spare
        get_size = nfs4.get_size()
        writes = nfs4.compound(nfs4.putfh(file), nfs4.write(first), nfs4.write(second), get_size)
        reads = nfs4.compound(nfs4.putfh(file), nfs4.read(1001), nfs4.read(4200), get_size)

        def call(stream: bytes, *items: bytes, long: bool = False) -> Message:
            rest, positions = reduce(stream, *items)
            message = inline(rest)
            if long:
                message = Message(message.xid, reads=at(0, [self._segment(rest)]), procedure=NOMSG)
            for position, item in zip(positions, items, strict=True):
                message.reads += at(position, [self._segment(item)])
            return message

        return [
            call(nfs3.null()),
            call(nfs3.getattr_(file)),
            call(nfs3.getattr_(file), long=True),
            call(nfs3.write(file, first), first),
            call(writes, first, second),
            call(writes, first, long=True),
            inline(nfs3.read(file, 1001), [[spare.sized(500), spare]]),
            inline(nfs3.read(file, 100), reply=[spare]),
            inline(reads, [[spare], [spare, spare]]),
            inline(reads, [[spare]], [spare, spare]),
            Message(7, rpc.reply(7, b"")),
        ]

    def _is_registered(self, segment: Segment) -> bool:
        region = self._regions.get(segment.handle)
        return region is not None and (
            0 <= segment.offset - region.offset <= region.length - segment.length
        )

    def _mutant(self) -> bytes:
        while True:
            original = self._random.choice(self._originals)
            if original.body:
                xid = self._random.getrandbits(32)
                original = replace(original, xid=xid, body=rpc.with_xid(original.body, xid))
            data = mutate(self._random, original, self._spare, self._peer.agreed.send)
            lucky = self._random.random() < _FATAL_SHARE
            try:
                segments = Message.decode(data).segments()
            except Undecodable:
                return data
            # A length that no call could have is for the server to refuse, unread.
            if lucky or all(self._is_registered(s) or s.length > 2 << 20 for s in segments):
                return data

    def send_batch(self) -> None:
        """Sends some mutants, and then a sound call that must be answered."""
        link, barrier = self._peer.link, inline(nfs3.null())
        for _ in range(self._BATCH):
            link.send(self._mutant())
        link.send(barrier.encode())
        try:
            while (reply := self._receive()).xid != barrier.xid:
                self.outcomes[f"error {reply.error}" if reply.error else "RPC reply"] += 1
            rpc.results(reply.body)
            self.delivered += self._BATCH
        except Ended:
            self.outcomes["connection lost"] += 1
            link.close()
            self._peer = self._connect()

    def _receive(self) -> Message:
        data, invalidated = self._peer.link.receive()
        reply = Message.decode(data)
        require(len(data) <= self._peer.agreed.receive, f"a reply of {len(data)} bytes")
        require(invalidated is None and reply.credits and not reply.reads, f"bad reply {reply}")
        require(reply.version == 1 or reply.procedure == ERROR, f"bad version in {reply}")
        return reply

    def close(self) -> None:
        self._peer.close()
        for region in self._regions.values():
            region.release()


class ReplyFuzzer:
    """A responder's script. Answers reads, writes and listings with mutants, then soundly."""

    _PER_CALL = 3

    def __init__(self, seed: int) -> None:
        self.delivered = 0
        self._random = Random(seed)
        self._results: dict[bytes, bytes] = {}
        self._unconfirmed: Connection | None = None

    def __call__(self, request: Request) -> None:
        if not request.is_nfs3(nfs3.READ, nfs3.WRITE, nfs3.READDIR, nfs3.READDIRPLUS):
            request.answer()
            return
        # Mutants count once the connection has outlived them.
        if self._unconfirmed is request.connection:
            self.delivered += self._PER_CALL
        self._unconfirmed = request.connection

        key = request.stream[4:]
        if key not in self._results:
            self._results[key] = request.result()
        reply = request.prepare(rpc.with_xid(self._results[key], request.message.xid))
        segments = request.message.segments()
        spare = segments[0] if segments else Segment(0x1234, 4096, 0)
        invalidate = self._random.choice([None, *request.message.handles()])
        for _ in range(self._PER_CALL):
            request.link.send(mutate(self._random, reply, spare, 1024), invalidate)
            invalidate = None
        request.send(reply)
