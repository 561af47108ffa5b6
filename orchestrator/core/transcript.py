"""A command's output as text of a bounded size."""

from orchestrator.core.events import Progress

KEPT_BYTES = 1 << 20
"""How much is kept of the beginning, and again of the end."""
LONGEST_LINE = 1 << 17


class Transcript:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._head = bytearray()
        self._tail = bytearray()
        self._left_out = 0
        self._unfinished: dict[int, bytes] = {}

    def write(self, stream: int, data: bytes) -> None:
        """Takes whole lines only, so that one stream never cuts into a line, or a character, of the other."""
        data = self._unfinished.pop(stream, b"") + data
        end = len(data) if len(data) > LONGEST_LINE else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._unfinished[stream] = data[end:]
        self._keep(data[:end])

    def finish(self) -> str:
        while self._unfinished:
            self._keep(self._unfinished.pop(next(iter(self._unfinished))))
        if not self._left_out:
            return (self._head + self._tail).decode(errors="replace")
        # The cuts fall between lines, as half a secret would not be recognised and masked.
        head = self._head[: self._head.rfind(b"\n") + 1 or None]
        tail = self._tail[self._tail.find(b"\n") + 1 :]
        left_out = self._left_out + 2 * KEPT_BYTES - len(head) - len(tail)
        return (head + f"[{left_out} bytes left out]\n".encode() + tail).decode(errors="replace")

    def _keep(self, data: bytes) -> None:
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        self._left_out += max(len(self._tail) - KEPT_BYTES, 0)
        del self._tail[:-KEPT_BYTES]
        for line in filter(None, data.splitlines()):
            self._progress(line.decode(errors="replace"))
