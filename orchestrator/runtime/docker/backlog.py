"""The output of an exec that its reader has not taken yet.

A slow reader, such as a pager, must never hold the engine up. Engine 20.10 keeps about a megabyte itself, and drops
what it has not passed on two seconds after the command's end, with no sign of the loss.
"""

import shutil
import tempfile

from orchestrator.core.errors import OrchError

IN_MEMORY = 32 << 20
PIECE = 1 << 20


class Backlog:
    """A queue of bytes that spills into a temporary file, which has no name and takes at most half the free space."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._start = self._end = 0

    def __len__(self) -> int:
        return self._end - self._start

    def add(self, data: bytes) -> None:
        if self._end + len(data) > IN_MEMORY and self._end > shutil.disk_usage(tempfile.gettempdir()).free:
            raise OrchError(
                "disk-full",
                f"The command's output is incomplete: its reader fell behind, and {tempfile.gettempdir()} is too full.",
                "Send the output to a file, or set TMPDIR to a folder with more space.",
            )
        self._file.seek(self._end)
        self._end += self._file.write(data)

    def take(self) -> bytes:
        self._file.seek(self._start)
        data = self._file.read(PIECE)
        self._start += len(data)
        if not self:
            self._file.truncate(0)
            self._start = self._end = 0
        return data

    def close(self) -> None:
        self._file.close()
