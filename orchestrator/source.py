"""The worktree's files at one moment: their hashes for cache keys, and frozen copies for steps."""

import hashlib
import io
import os
import posixpath
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from orchestrator import paths
from orchestrator.git import files
from orchestrator.git.files import Manifest

_CLOCK_SLACK_NS = 20_000_000
"""File times come from a coarser clock than ours."""


class SourceMoved(Exception):
    """A file changed between the scan and its copy, so the copy would not match its key."""


@dataclass(frozen=True)
class Selection:
    """Some of the worktree's files."""

    manifest: Manifest
    digest: str

    @classmethod
    def of(cls, manifest: Manifest) -> "Selection":
        names = sorted(manifest)
        text = "\0".join([*names, *map(manifest.__getitem__, names)])
        return cls(manifest, hashlib.sha256(os.fsencode(text)).hexdigest())


@dataclass
class Source:
    root: Path
    manifest: Manifest
    is_dirty: bool
    scanned_ns: int
    _selections: dict[object, Selection] = field(default_factory=dict)
    _named: Manifest = field(default_factory=dict)
    """Ignored files that a selection has named."""

    @classmethod
    def scan(cls, root: Path) -> "Source":
        """Untracked caches are left out even where git is not told to ignore them, as running the app makes them."""
        started = time.time_ns()
        return cls(root, *files.scan(root, lambda path: paths.is_cache(path) or paths.is_litter(path)), started)

    def select(
        self, patterns: Sequence[str] | None = None, *, also: Sequence[str] = (), without: Sequence[str] = ()
    ) -> Selection:
        """The files that match (default: all). A file that git ignores counts only where it is named outright."""
        patterns = None if patterns is None or "." in patterns else tuple(patterns)
        key = (patterns, tuple(also), tuple(without))
        if key not in self._selections:
            chosen = dict(self.manifest)
            if patterns is not None:
                matches = paths.matcher(patterns)
                chosen = {path: facts for path, facts in chosen.items() if matches(path)}
            for path in (*(patterns or ()), *also):
                if facts := self.manifest.get(path) or self._named.get(path) or files.describe(self.root, path):
                    chosen[path] = self._named[path] = facts
            for path in without:
                chosen.pop(path, None)
            self._selections[key] = Selection.of(chosen)
        return self._selections[key]

    def freeze(
        self,
        names: Iterable[str],
        places: Sequence[tuple[str, str]],
        owner: tuple[int, int] = (0, 0),
        *,
        folders: Iterable[str] = (),
        written: Mapping[str, bytes] = {},
    ) -> IO[bytes]:
        """A tar, to be unpacked at `/`, of the named files as they were scanned.

        `places` pairs a path in the worktree with where it goes. `folders` are made empty, and `written` holds
        further files by where they go. The caller closes the result.
        """
        result = tempfile.TemporaryFile()  # noqa: SIM115
        with tarfile.open(fileobj=result, mode="w", format=tarfile.GNU_FORMAT) as tar:
            packer = _Packer(tar, owner)
            for folder in folders:
                packer.folder(folder)
            for name in names:
                for source, target in places:
                    if (rest := paths.beneath(name, source)) is not None:
                        with self._unchanged(name) as file:
                            packer.file(file, target, rest)
            for target, content in written.items():
                packer.content(target, content)
        result.seek(0)
        return result

    def read(self, name: str) -> bytes:
        """A file as it was scanned. A link's content is where it leads."""
        with self._unchanged(name) as file:
            return os.fsencode(file.readlink()) if file.is_symlink() else file.read_bytes()

    @contextmanager
    def _unchanged(self, name: str) -> Iterator[Path]:
        """Only a file that was written about the time of the scan, or since, has to be hashed again."""
        file = self.root / name
        try:
            before = file.lstat().st_ctime_ns
            yield file
            is_recent = before > self.scanned_ns - _CLOCK_SLACK_NS and before < time.time_ns() + _CLOCK_SLACK_NS
            differs = is_recent and files.describe(self.root, name) != (self.manifest.get(name) or self._named[name])
            if differs or file.lstat().st_ctime_ns != before:
                raise SourceMoved(name)
        except (FileNotFoundError, NotADirectoryError, EOFError) as error:
            raise SourceMoved(name) from error


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The paths that were added, edited or removed."""
    return sorted({path for path, _ in before.items() ^ after.items()})


def tar_of(written: Mapping[str, bytes | Path | None], owner: tuple[int, int] = (0, 0)) -> IO[bytes]:
    """A tar of bytes, of the host's files and (for None) of folders, by where they go. The caller closes it."""
    result = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
    with tarfile.open(fileobj=result, mode="w") as tar:
        packer = _Packer(tar, owner)
        for target, content in written.items():
            if content is None:
                packer.folder(target)
            elif isinstance(content, Path):
                packer.file(content, target, "")
            else:
                packer.content(target, content)
    result.seek(0)
    return result


class _Packer:
    """Writes entries with one owner and with git's two modes, so that a copy depends on nothing but its key."""

    def __init__(self, tar: tarfile.TarFile, owner: tuple[int, int]) -> None:
        self._tar, self._owner = tar, owner
        self._folders: set[str] = set()
        self._now = int(time.time())

    def _entry(self, path: str, kind: bytes, mode: int) -> tarfile.TarInfo:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.mode, entry.mtime = kind, mode, self._now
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
            # The file's own time: Python trusts a compiled file whose source has the same size and time.
            entry.size, entry.mtime = facts.st_size, int(facts.st_mtime)
            try:
                self._tar.addfile(entry, content)
            except OSError as error:
                if error.errno is None:  # tarfile's word for a file that has shrunk.
                    raise EOFError from error
                raise
