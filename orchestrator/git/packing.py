"""Tars for the engine to unpack."""

import io
import os
import posixpath
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from orchestrator.core import concurrency


class Packer:
    """Writes entries with one owner and with git's two modes, so that a copy depends on nothing but its key."""

    def __init__(self, tar: tarfile.TarFile, owner: tuple[int, int]) -> None:
        self._tar = tar
        self._owner = owner
        self._folders: set[str] = set()
        self._now = int(time.time())

    def _entry(self, path: str, kind: bytes, mode: int) -> tarfile.TarInfo:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type = kind
        entry.mode = mode
        entry.mtime = self._now
        entry.uid, entry.gid = self._owner
        return entry

    def folder(self, path: str) -> None:
        if path.strip("/") and path not in self._folders:
            self._folders.add(path)
            self._tar.addfile(self._entry(path, tarfile.DIRTYPE, 0o755))

    def content(self, path: str, content: bytes) -> None:
        entry = self._entry(path, tarfile.REGTYPE, 0o644)
        entry.size = len(content)
        self._tar.addfile(entry, io.BytesIO(content))

    def add(self, written: Mapping[str, bytes | Path | None]) -> None:
        """Adds bytes, the host's files and (for None) folders, by where they go."""
        for target, content in written.items():
            if content is None:
                self.folder(target)
            elif isinstance(content, Path):
                self.file(content, target, "")
            else:
                self.content(target, content)

    def file(self, file: Path, target: str, rest: str) -> None:
        """Adds the file at `rest` beneath `target`, and the folders between them."""
        for part in rest.split("/") if rest else ():
            self.folder(target)
            target = posixpath.join(target, part)
        if file.is_symlink():
            entry = self._entry(target, tarfile.SYMTYPE, 0o777)
            entry.linkname = str(file.readlink())
            self._tar.addfile(entry)
            return
        with file.open("rb") as content:
            facts = os.fstat(content.fileno())
            entry = self._entry(target, tarfile.REGTYPE, 0o755 if facts.st_mode & 0o100 else 0o644)
            entry.size = facts.st_size
            # The file's own time: Python trusts a compiled file whose source has the same size and time.
            entry.mtime = int(facts.st_mtime)
            try:
                self._tar.addfile(entry, content)
            except OSError as error:
                if error.errno is None:  # tarfile's word for a file that has shrunk.
                    raise EOFError from error
                raise


def spooled(fill: Callable[[Packer], None], owner: tuple[int, int]) -> IO[bytes]:
    """A whole tar, which the caller closes."""
    result = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
    _write(result, fill, owner)
    result.seek(0)
    return result


@contextmanager
def streamed(fill: Callable[[Packer], None], owner: tuple[int, int]) -> Iterator[IO[bytes]]:
    """A tar that is packed while it is read. If `fill` fails, the tar is cut short and that failure is raised."""
    reading, writing = os.pipe()

    def write() -> None:
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            _write(pipe, fill, owner)

    packing = concurrency.spawn(write)
    try:
        with os.fdopen(reading, "rb") as pipe:
            yield pipe
    finally:
        packing.result()


def tar_of(written: Mapping[str, bytes | Path | None], owner: tuple[int, int] = (0, 0)) -> IO[bytes]:
    """A tar of what `Packer.add` takes. The caller closes it."""
    return spooled(lambda packer: packer.add(written), owner)


def _write(file: IO[bytes], fill: Callable[[Packer], None], owner: tuple[int, int]) -> None:
    with tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT) as tar:
        fill(Packer(tar, owner))
