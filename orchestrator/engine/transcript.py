"""A command's output as text of a bounded size."""

from orchestrator.events import Progress

KEPT_BYTES = 1 << 20
"""How much is kept of the beginning, and again of the end."""
LONGEST_LINE = 1 << 17


class Transcript:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._kept = bytearray()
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
        gap = f"\n[{self._left_out} bytes left out]\n".encode() if self._left_out else b""
        return (self._kept[:KEPT_BYTES] + gap + self._kept[KEPT_BYTES:]).decode(errors="replace")

    def _keep(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - 2 * KEPT_BYTES) > 0:
            del self._kept[KEPT_BYTES : KEPT_BYTES + excess]
            self._left_out += excess
        for line in filter(None, data.splitlines()):
            self._progress(line.decode(errors="replace"))
