# SPDX-License-Identifier: GPL-2.0
"""The few XDR types (RFC 4506) that the peer needs."""

import struct


class Undecodable(Exception):
    """The bytes are not what the XDR definition describes."""


def words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def hyper(value: int) -> bytes:
    return struct.pack(">Q", value)


def pad(length: int) -> bytes:
    return bytes(-length % 4)


def opaque(data: bytes) -> bytes:
    return words(len(data)) + data + pad(len(data))


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def take(self, length: int) -> bytes:
        end = self.position + length
        if end > len(self.data):
            raise Undecodable(f"{length} bytes wanted at {self.position} of {len(self.data)}")
        taken, self.position = self.data[self.position : end], end
        return taken

    def word(self) -> int:
        return int.from_bytes(self.take(4))

    def hyper(self) -> int:
        return int.from_bytes(self.take(8))

    def flag(self) -> bool:
        value = self.word()
        if value > 1:
            raise Undecodable(f"{value} is no boolean")
        return bool(value)

    def opaque(self) -> bytes:
        data = self.take(self.word())
        self.take(-len(data) % 4)
        return data

    def expect(self, *values: int) -> None:
        found = tuple(self.word() for _ in values)
        if found != values:
            raise Undecodable(f"expected {values}, found {found}")

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.position)
