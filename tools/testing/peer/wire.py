# SPDX-License-Identifier: GPL-2.0
"""Transport headers (RFC 8166 section 4.1.2) and private data (RFC 8797 section 4)."""

from dataclasses import dataclass, field
from typing import NamedTuple

from peer.xdr import Reader, Undecodable, hyper, words

MSG, NOMSG, MSGP, DONE, ERROR = range(5)
ERR_VERS, ERR_CHUNK = 1, 2
MAGIC = words(0xF6AB0E18)


class Violation(AssertionError):
    """The other end broke a rule of the RFCs."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Violation(rule)


class Segment(NamedTuple):
    handle: int
    length: int
    offset: int

    def encode(self) -> bytes:
        return words(self.handle, self.length) + hyper(self.offset)

    def sized(self, length: int) -> "Segment":
        return self._replace(length=length)


type Chunk = list[Segment]
type ReadList = list[tuple[int, Segment]]


def lengths(chunk: Chunk) -> list[int]:
    return [segment.length for segment in chunk]


def at(position: int, chunk: Chunk) -> ReadList:
    """Makes a Read chunk."""
    return [(position, segment) for segment in chunk]


def filled(chunk: Chunk, length: int) -> Chunk:
    """The chunk as a responder returns it after writing `length` bytes to it."""
    result = []
    for segment in chunk:
        result.append(segment.sized(min(segment.length, length)))
        length -= result[-1].length
    return result


def _encode_chunk(chunk: Chunk) -> bytes:
    return words(1, len(chunk)) + b"".join(segment.encode() for segment in chunk)


def _decode_segment(reader: Reader) -> Segment:
    return Segment(reader.word(), reader.word(), reader.hyper())


def _decode_chunk(reader: Reader) -> Chunk:
    return [_decode_segment(reader) for _ in range(reader.word())]


@dataclass
class Message:
    """The contents of one Send. For RDMA_ERROR, `body` is the error."""

    xid: int
    body: bytes = field(default=b"", repr=False)
    reads: ReadList = field(default_factory=list)
    writes: list[Chunk] = field(default_factory=list)
    reply: Chunk | None = None
    procedure: int = MSG
    credits: int = 32
    version: int = 1

    def encode(self) -> bytes:
        parts = [words(self.xid, self.version, self.credits, self.procedure)]
        if self.procedure == MSGP:
            parts.append(words(4096, 1024))
        if self.procedure != ERROR:
            parts += [words(1, position) + segment.encode() for position, segment in self.reads]
            parts += [words(0), *map(_encode_chunk, self.writes), words(0)]
            parts.append(words(0) if self.reply is None else _encode_chunk(self.reply))
        return b"".join(parts) + self.body

    @classmethod
    def decode(cls, data: bytes) -> "Message":
        reader = Reader(data)
        message = cls(reader.word())
        message.version = reader.word()
        message.credits = reader.word()
        message.procedure = reader.word()
        if message.procedure in (MSG, NOMSG):
            while reader.flag():
                message.reads.append((reader.word(), _decode_segment(reader)))
            while reader.flag():
                message.writes.append(_decode_chunk(reader))
            if reader.flag():
                message.reply = _decode_chunk(reader)
        elif message.procedure != ERROR:
            raise Undecodable(f"procedure {message.procedure} must not be sent")
        message.body = reader.rest()
        return message

    @property
    def error(self) -> int | None:
        return Reader(self.body).word() if self.procedure == ERROR else None

    def segments(self) -> Chunk:
        written = [segment for chunk in (*self.writes, self.reply or []) for segment in chunk]
        return [segment for _, segment in self.reads] + written

    def handles(self) -> list[int]:
        return list(dict.fromkeys(segment.handle for segment in self.segments()))


class Properties(NamedTuple):
    """What one end says of itself. The defaults are those of an end that says nothing."""

    send: int = 1024
    receive: int = 1024
    invalidate: bool = False

    def encode(self, version: int = 1, reserved: int = 0) -> bytes:
        sizes = (self.send // 1024 - 1, self.receive // 1024 - 1)
        return MAGIC + bytes((version, reserved << 1 | self.invalidate, *sizes))

    @classmethod
    def find(cls, private_data: bytes) -> "Properties":
        _, _, after = private_data.partition(MAGIC)
        if len(after) < 4 or after[0] != 1:
            return cls()
        return cls((after[2] + 1) * 1024, (after[3] + 1) * 1024, bool(after[1] & 1))

    def agreed_with(self, other: "Properties") -> "Properties":
        """This end's thresholds, and whether both ends allow remote invalidation."""
        return Properties(
            min(self.send, other.receive),
            min(self.receive, other.send),
            self.invalidate and other.invalidate,
        )
