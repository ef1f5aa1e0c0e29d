# SPDX-License-Identifier: GPL-2.0
"""Damages valid messages. The same random generator and message give the same bytes."""

import copy
from random import Random

from peer.wire import Chunk, Message, Segment
from peer.xdr import words

_EDGES = [0, 1, 2, 3, 4, 5, 8, 16, 17, 255, 1023, 1024, 1025, 4095, 4096, 4097, 1 << 20]
_EDGES += [(1 << 20) + 4097, 1 << 28, (1 << 31) - 1, 1 << 31, (1 << 32) - 4, (1 << 32) - 1]


def _number(random: Random, old: int) -> int:
    near = old + random.choice((-8, -4, -3, -1, 1, 2, 4, 8))
    flipped = old ^ 1 << random.randrange(32)
    return random.choice((random.choice(_EDGES), near, flipped, random.randint(0, old))) % (1 << 32)


def _segment(random: Random, segment: Segment) -> Segment:
    match random.randrange(8):
        case 0:
            return segment._replace(handle=_number(random, segment.handle))
        case 1:
            return segment._replace(offset=random.choice((0, (1 << 64) - 1, segment.offset ^ 1)))
        case _:
            return segment.sized(_number(random, segment.length))


def _chunk(random: Random, chunk: Chunk, spare: Segment) -> Chunk:
    if not chunk:
        return [spare]
    index = random.randrange(len(chunk))
    one = chunk[index]
    cut = random.randint(0, one.length)
    halves = [one.sized(cut), Segment(one.handle, one.length - cut, (one.offset + cut) % (1 << 64))]
    crumbs = [one.sized(min(one.length, random.randrange(6)))] * random.randrange(2, 40)
    replacement = random.choice(([], [one, one], halves, crumbs, [_segment(random, one)]))
    return chunk[:index] + replacement + chunk[index + 1 :]


def _read_list(random: Random, message: Message, spare: Segment) -> None:
    reads = message.reads
    if not reads or random.random() < 0.2:
        position = random.choice((0, 4, len(message.body), random.randrange(0, 200, 4)))
        reads.insert(random.randint(0, len(reads)), (position, spare.sized(random.randrange(99))))
        return
    index = random.randrange(len(reads))
    position, segment = reads[index]
    if random.random() < 0.5:
        reads[index] = _number(random, position), segment
    else:
        reads[index : index + 1] = [(position, s) for s in _chunk(random, [segment], spare)]


def _write_list(random: Random, message: Message, spare: Segment) -> None:
    writes = message.writes
    if writes and random.random() < 0.7:
        index = random.randrange(len(writes))
        writes[index] = _chunk(random, writes[index], spare)
    elif writes and random.random() < 0.3:
        writes.pop()
    else:
        writes += [random.choice(([], [spare])) for _ in range(random.choice((1, 1, 7, 9)))]


def _structure(random: Random, message: Message, spare: Segment) -> None:
    match random.randrange(12):
        case 0:
            message.procedure = random.randrange(6)
        case 1:
            message.credits = _number(random, message.credits)
        case 2:
            message.body = message.body[: random.randint(0, len(message.body))]
        case 3 | 4 | 5:
            _read_list(random, message, spare)
        case 6 | 7 | 8:
            _write_list(random, message, spare)
        case 9:
            message.reply = None if message.reply else [spare]
        case _:
            message.reply = _chunk(random, message.reply or [], spare)


def _bytes(random: Random, data: bytes, reach: int) -> bytes:
    place = random.randrange(0, reach, 4)
    before, word, after = data[:place], data[place : place + 4], data[place + 4 :]
    match random.randrange(8):
        case 0:
            return data[: random.randrange(reach)]
        case 1:
            return before + after
        case 2:
            return before + words(random.choice(_EDGES)) + word + after
        case 3:
            return data + random.randbytes(random.randrange(1, 64))
        case _:
            return before + words(_number(random, int.from_bytes(word))) + after


def mutate(random: Random, original: Message, spare: Segment, limit: int) -> bytes:
    """Returns at most `limit` bytes that differ from the original's.

    Added chunks point at `spare`. Of the RPC message, only the length, the XID and the
    direction are changed, since the transport looks no further.
    """
    while True:
        message = copy.copy(original)
        message.reads, message.writes = list(original.reads), list(original.writes)
        for _ in range(random.choice((0, 1, 1, 1, 2, 3))):
            _structure(random, message, spare)
        data = message.encode()
        reach = len(data) - len(message.body) + 8
        for _ in range(random.choice((0, 0, 1, 1, 2))):
            data = _bytes(random, data, reach)
        if data != original.encode():
            return data[:limit]
