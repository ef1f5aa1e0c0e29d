# SPDX-License-Identifier: GPL-2.0
"""Some NFS version 4 operations (RFC 7530), and enough of a session to be called back (8881)."""

import os
from collections.abc import Callable

from peer import rpc
from peer.xdr import Reader, hyper, opaque, words

CREATE, GETATTR, GETFH, LOOKUP, OPEN, PUTFH, PUTROOTFH = 6, 9, 10, 15, 18, 22, 24
READ, READLINK, WRITE = 25, 27, 38
EXCHANGE_ID, CREATE_SESSION, SEQUENCE, RECLAIM_COMPLETE = 42, 43, 53, 58
CB_RECALL, CB_SEQUENCE = 4, 11
CALLBACK_PROGRAM = 0x40000000
_ANONYMOUS = bytes(16)
_FILE_SYNC = 2
_SIZE_ONLY = words(1, 1 << 4)

type Caller = Callable[[bytes], bytes]


def compound(*operations: bytes, minor: int = 0) -> bytes:
    arguments = opaque(b"") + words(minor, len(operations)) + b"".join(operations)
    return rpc.call(rpc.NFS, 4, 1, arguments)


def putfh(handle: bytes) -> bytes:
    return words(PUTFH) + opaque(handle)


def read(count: int, offset: int = 0) -> bytes:
    return words(READ) + _ANONYMOUS + hyper(offset) + words(count)


def write(data: bytes, offset: int = 0) -> bytes:
    return words(WRITE) + _ANONYMOUS + hyper(offset) + words(_FILE_SYNC) + opaque(data)


def readlink() -> bytes:
    return words(READLINK)


def symlink(name: bytes, target: bytes) -> bytes:
    return words(CREATE, 5) + opaque(target) + opaque(name) + words(0, 0)


def get_size() -> bytes:
    return words(GETATTR) + _SIZE_ONLY


def size_result(size: int) -> bytes:
    """How a reply ends when its last operation is `get_size`."""
    return words(GETATTR, 0) + _SIZE_ONLY + opaque(hyper(size))


def results(reply: bytes) -> Reader:
    """A reader at the first result of a COMPOUND that succeeded."""
    reader = rpc.results(reply)
    reader.expect(0)
    reader.opaque()
    reader.word()
    return reader


def resolve(call: Caller, path: str) -> bytes:
    """The file handle of a path from the server's root. Linux's serve version 3 too."""
    lookups = [words(LOOKUP) + opaque(name.encode()) for name in path.split("/") if name]
    reader = results(call(compound(words(PUTROOTFH), *lookups, words(GETFH))))
    reader.expect(PUTROOTFH, 0, *(LOOKUP, 0) * len(lookups), GETFH, 0)
    return reader.opaque()


class Session:
    """A version 4.1 session of one slot, whose back channel is the connection of `call`."""

    OWNER = "rpcrdma-peer"

    def __init__(self, call: Caller) -> None:
        self._call = call
        self._sequence = 0
        owner = os.urandom(8) + opaque(f"{self.OWNER}-{os.urandom(4).hex()}".encode())
        reader = results(call(compound(words(EXCHANGE_ID) + owner + words(0, 0, 0), minor=1)))
        reader.expect(EXCHANGE_ID, 0)
        self._client, sequence = reader.take(8), reader.word()

        with_back_channel = 2
        channel = words(0, 4096, 4096, 1024, 8, 1, 0)
        arguments = self._client + words(sequence, with_back_channel) + channel * 2
        create = words(CREATE_SESSION) + arguments + words(CALLBACK_PROGRAM, 1, 0)
        reader = results(call(compound(create, minor=1)))
        reader.expect(CREATE_SESSION, 0)
        self._id = reader.take(16)
        self._run(words(RECLAIM_COMPLETE, 0))

    def _run(self, *operations: bytes) -> Reader:
        self._sequence += 1
        sequence = words(SEQUENCE) + self._id + words(self._sequence, 0, 0, 0)
        reader = results(self._call(compound(sequence, *operations, minor=1)))
        reader.expect(SEQUENCE, 0)
        reader.take(36)
        return reader

    def take_delegation(self, handle: bytes) -> bool:
        """Opens the file, and says whether a read delegation came with that."""
        read_access, want_read_delegation, claim_fh = 1, 0x100, 4
        access = words(0, read_access | want_read_delegation, 0)
        open_ = words(OPEN) + access + self._client + opaque(b"owner") + words(0, claim_fh)
        reader = self._run(putfh(handle), open_)
        reader.expect(PUTFH, 0, OPEN, 0)
        reader.take(16 + 20 + 4)
        reader.take(4 * reader.word())
        return reader.word() in (1, 4)


def answer_recall(stream: bytes) -> tuple[int, bytes]:
    """Returns the sequence number of a CB_RECALL, and a reply to it."""
    reader = Reader(rpc.Call.decode(stream).arguments)
    reader.opaque()
    reader.take(8)
    reader.expect(2, CB_SEQUENCE)
    session, sequence, slot = reader.take(16), reader.word(), reader.word()
    sequenced = words(CB_SEQUENCE, 0) + session + words(sequence, slot, 0, 0)
    body = words(0) + opaque(b"") + words(2) + sequenced + words(CB_RECALL, 0)
    return sequence, rpc.reply(rpc.xid_of(stream), body)


def callback_null() -> bytes:
    return rpc.call(CALLBACK_PROGRAM, 1, 0, auth=rpc.AUTH_NONE)
