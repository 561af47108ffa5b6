"""A container's output as the engine sends it, for an exec and for logs."""

import struct
from collections.abc import Iterator

_HEAD = struct.Struct(">BxxxI")
"""Without a terminal, each piece comes after its stream's number and its length."""


class Frames:
    def __init__(self, *, tty: bool) -> None:
        self._tty = tty
        self.unfinished = bytearray()

    def add(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """The pieces that are now whole, each with 1 or 2 for its stream."""
        if self._tty:
            if data:
                yield 1, data
            return
        self.unfinished += data
        while len(self.unfinished) >= _HEAD.size:
            number, length = _HEAD.unpack_from(self.unfinished)
            if len(self.unfinished) < (end := _HEAD.size + length):
                return
            piece = bytes(self.unfinished[_HEAD.size : end])
            del self.unfinished[:end]
            yield 1 if number == 1 else 2, piece
