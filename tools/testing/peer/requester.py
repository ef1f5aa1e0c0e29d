# SPDX-License-Identifier: GPL-2.0
"""The peer as a client. Every reply is held to the rules that apply to all replies."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from peer import nfs3, rpc
from peer.agent import DEADLINE, Agent, Region, Settings
from peer.wire import (
    ERROR,
    NOMSG,
    Chunk,
    Message,
    Properties,
    Segment,
    at,
    filled,
    lengths,
    require,
)
from peer.xdr import pad

_GUARD = 8
"""Bytes after each segment, which must stay as they are."""


@dataclass
class Answer:
    """A reply, with what its chunks brought."""

    message: Message
    invalidated: int | None
    size: int
    stream: bytes = field(default=b"", repr=False)
    """The RPC reply, less the items in `written`."""
    written: list[bytes] = field(default_factory=list, repr=False)

    @property
    def error(self) -> int | None:
        return self.message.error


def reduce(stream: bytes, *items: bytes) -> tuple[bytes, list[int]]:
    """Takes items and their padding out of a stream. Returns the rest, and their positions."""
    rest, positions, done = b"", [], 0
    for item in items:
        position = stream.index(len(item).to_bytes(4) + item, done) + 4
        positions.append(position)
        rest += stream[done:position]
        done = position + len(item) + len(pad(len(item)))
    return rest + stream[done:], positions


def inline(stream: bytes, writes: Sequence[Chunk] = (), reply: Chunk | None = None) -> Message:
    return Message(rpc.xid_of(stream), stream, writes=list(writes), reply=reply)


class Requester:
    def __init__(self, agent: Agent, address: str, port: int, settings: Settings) -> None:
        self.link = agent.connect(address, port, settings)
        self.theirs = Properties.find(self.link.private_data)
        self.agreed = Properties.find(settings.private_data).agreed_with(self.theirs)
        self.granted = 1
        self.patience = DEADLINE
        self._regions: dict[int, Region] = {}
        self._callbacks: deque[Message] = deque()
        self._calls: dict[int, Message] = {}

    def _region(self, length: int, data: bytes = b"") -> Region:
        # Always open to invalidation, so that a wrongful one is seen for what it is.
        region = Region(self.link.agent, length + _GUARD, data, invalidated_by=self.link)
        self._regions[region.handle] = region
        return region

    def expose(self, data: bytes, cuts: Sequence[int] = (), one_key: bool = False) -> Chunk:
        """Registers data as segments of the lengths in `cuts`, and one more for any rest."""
        sizes = [*cuts, len(data) - sum(cuts)] if sum(cuts) < len(data) else cuts
        pieces, start = [], 0
        for size in sizes:
            pieces.append(data[start : start + size])
            start += size
        return self._lay_out(pieces, one_key)

    def offer(self, *sizes: int, one_key: bool = False) -> Chunk:
        """Registers a Write or Reply chunk with segments of these lengths."""
        if one_key:
            return self._lay_out([bytes([Region.FILLER]) * size for size in sizes], True)
        regions = [self._region(size) for size in sizes]
        return [Segment(r.handle, r.length - _GUARD, r.offset) for r in regions]

    def _lay_out(self, pieces: list[bytes], one_key: bool) -> Chunk:
        if not one_key:
            return [segment for piece in pieces for segment in self._lay_out([piece], True)]
        # Backwards in memory, so that only list order gives the right bytes.
        image = (bytes([Region.FILLER]) * _GUARD).join(reversed(pieces))
        region = self._region(len(image), image)
        chunk, end = [], region.offset + len(image)
        for piece in pieces:
            chunk.append(Segment(region.handle, len(piece), end - len(piece)))
            end -= len(piece) + _GUARD
        return chunk

    def chunked(self, stream: bytes, item: bytes, chunk: Chunk | None = None) -> Message:
        """A call whose `item` travels in a Read chunk."""
        rest, (position,) = reduce(stream, item)
        return replace(inline(rest), reads=at(position, chunk or self.expose(item)))

    def long(self, stream: bytes, cuts: Sequence[int] = ()) -> Message:
        """A call that travels in a Position Zero Read chunk."""
        reads = at(0, self.expose(stream, cuts))
        return Message(rpc.xid_of(stream), reads=reads, procedure=NOMSG)

    def send(self, call: Message, encoded: bytes | None = None) -> None:
        """Sends a call that expects an answer; `encoded` is for a damaged form of it."""
        self._calls[call.xid] = call
        self.link.send(encoded or call.encode())

    def exchange(self, call: Message, encoded: bytes | None = None) -> Answer:
        self.send(call, encoded)
        return self.answer()

    def call(self, stream: bytes) -> bytes:
        """Makes a call that fits inline, and returns the reply."""
        answer = self.exchange(inline(stream))
        require(answer.error is None, f"a plain call drew error {answer.error}")
        return answer.stream

    def ping(self) -> None:
        rpc.results(self.call(nfs3.null()))

    def answer(self, timeout: float | None = None) -> Answer:
        """Waits for the next reply to any call."""
        while not (answer := self._receive(timeout or self.patience)):
            pass
        return answer

    def callback(self) -> Message:
        """Waits for the next call in the reverse direction."""
        while not self._callbacks:
            require(not self._receive(self.patience), "a reply came in place of a callback")
        return self._callbacks.popleft()

    def _receive(self, timeout: float) -> Answer | None:
        data, invalidated = self.link.receive(timeout)
        limit = self.agreed.receive
        require(len(data) <= limit, f"a Send of {len(data)} bytes is above the threshold, {limit}")
        message = Message.decode(data)
        require(message.credits, "the credit value is 0")
        require(not message.reads, "the Read list is not empty")
        if message.procedure != ERROR and rpc.is_call(message.body):
            require(message.version == 1, f"a callback has version {message.version}")
            require(rpc.xid_of(message.body) == message.xid, "a callback's XIDs differ")
            require(invalidated is None, "a callback invalidated an rkey")
            self._callbacks.append(message)
            return None

        require(message.xid in self._calls, f"no call expects this answer: {message}")
        call = self._calls.pop(message.xid)
        require(message.version == call.version, "the version is not that of the call")
        if invalidated is not None:
            require(self.agreed.invalidate, "Send With Invalidate was not agreed on")
            require(invalidated in call.handles(), "the invalidated rkey is not this call's")
        self.granted = message.credits
        answer = Answer(message, invalidated, len(data))
        if message.procedure != ERROR:
            self._gather(call, answer)
        return answer

    def _gather(self, call: Message, answer: Answer) -> None:
        message = answer.message
        require(
            len(message.writes) == len(call.writes),
            f"{len(message.writes)} of {len(call.writes)} Write chunks came back",
        )
        require((message.reply is None) == (call.reply is None), "the Reply chunk is not echoed")
        answer.written = list(map(self._collect, call.writes, message.writes))
        long_reply = self._collect(call.reply or [], message.reply or [])
        if message.procedure == NOMSG:
            require(not message.body, "RDMA_NOMSG has a Payload stream")
        else:
            require(not long_reply, "RDMA_MSG has data in its Reply chunk")
        answer.stream = message.body or long_reply
        require(len(answer.stream) % 4 == 0, "the Payload stream is not padded")
        require(rpc.xid_of(answer.stream) == message.xid, "the reply's XIDs differ")

    def _collect(self, offered: Chunk, returned: Chunk) -> bytes:
        require(
            returned == filled(offered, sum(lengths(returned))),
            f"segments are not copied and filled in order: {offered} came back as {returned}",
        )
        images = {key: self._regions[key].fetch() for key in {s.handle for s in offered}}
        data = b""
        for room, used in zip(offered, returned, strict=True):
            start = room.offset - self._regions[room.handle].offset
            image = images[room.handle][start : start + room.length + _GUARD]
            data += image[: used.length]
            # RFC 8166 4.3.2.2 lets a responder scribble on a chunk that it then leaves unused.
            spare = image[used.length if any(lengths(returned)) else room.length :]
            require(set(spare) == {Region.FILLER}, "bytes were written past the returned length")
        return data

    def release(self) -> None:
        """Frees every chunk made so far."""
        while self._regions:
            self._regions.popitem()[1].release()

    def close(self) -> None:
        self.link.close()
        self.release()
