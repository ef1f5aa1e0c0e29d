# SPDX-License-Identifier: GPL-2.0
"""Some NFS version 3 calls and their results (RFC 1813)."""

from peer import rpc
from peer.xdr import Reader, hyper, opaque, words

NULL, GETATTR, LOOKUP, READLINK, READ, WRITE, CREATE, SYMLINK = 0, 1, 3, 5, 6, 7, 8, 10
READDIR, READDIRPLUS = 16, 17
_FILE_SYNC = 2
_ATTRIBUTES_SIZE = 84
_MODE_ONLY = words(1, 0o666, 0, 0, 0, 0, 0)


def _call(procedure: int, handle: bytes, arguments: bytes = b"") -> bytes:
    return rpc.call(rpc.NFS, 3, procedure, opaque(handle) + arguments)


def null() -> bytes:
    return rpc.call(rpc.NFS, 3, NULL)


def getattr_(handle: bytes) -> bytes:
    return _call(GETATTR, handle)


def lookup(folder: bytes, name: bytes) -> bytes:
    return _call(LOOKUP, folder, opaque(name))


def readlink(handle: bytes) -> bytes:
    return _call(READLINK, handle)


def read(handle: bytes, count: int, offset: int = 0) -> bytes:
    return _call(READ, handle, hyper(offset) + words(count))


def write(handle: bytes, data: bytes, offset: int = 0) -> bytes:
    return _call(WRITE, handle, hyper(offset) + words(len(data), _FILE_SYNC) + opaque(data))


def create(folder: bytes, name: bytes) -> bytes:
    return _call(CREATE, folder, opaque(name) + words(0) + _MODE_ONLY)


def symlink(folder: bytes, name: bytes, target: bytes) -> bytes:
    return _call(SYMLINK, folder, opaque(name) + _MODE_ONLY + opaque(target))


def status(reply: bytes) -> int:
    return rpc.results(reply).word()


def _succeeded(reply: bytes) -> Reader:
    reader = rpc.results(reply)
    reader.expect(0)
    return reader


def handle_found(reply: bytes) -> bytes:
    """The result of LOOKUP."""
    return _succeeded(reply).opaque()


def handle_made(reply: bytes) -> bytes:
    """The result of CREATE or SYMLINK."""
    reader = _succeeded(reply)
    reader.expect(1)
    return reader.opaque()


def at_item(reply: bytes, procedure: int) -> Reader:
    """A reader at the length of the DDP-eligible result of a READ or READLINK."""
    reader = _succeeded(reply)
    if reader.flag():
        reader.take(_ATTRIBUTES_SIZE)
    if procedure == READ:
        reader.take(8)
    return reader


def data_read(reply: bytes) -> bytes:
    return at_item(reply, READ).opaque()
