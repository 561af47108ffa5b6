"""The worktree's files at one moment: their hashes for cache keys, and frozen copies for steps."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from orchestrator.core import paths
from orchestrator.git import files
from orchestrator.git.files import Listing, Manifest
from orchestrator.git.packing import Packer, spooled
from orchestrator.git.worktree import Worktree

_CLOCK_SLACK_NS = 20_000_000
"""File times come from a coarser clock than ours."""


class SourceMoved(Exception):
    """A file changed between the scan and its copy, so the copy would not match its key."""


@dataclass(frozen=True)
class Selection:
    """Some of the worktree's files."""

    manifest: Manifest
    listing: bytes
    """The names in order, then their entries."""
    digest: str

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        names = sorted(manifest)
        listing = os.fsencode("\0".join([*names, *map(manifest.__getitem__, names)]))
        return cls(manifest, listing, hashlib.sha256(listing).hexdigest())

    @classmethod
    def listed(cls, listing: bytes) -> Self:
        fields = os.fsdecode(listing).split("\0")
        half = len(fields) // 2
        return cls.of(dict(zip(fields[:half], fields[half:], strict=False)))


@dataclass
class Source(Listing):
    root: Path
    scanned_ns: int
    _selections: dict[object, Selection] = field(default_factory=dict)
    _change_times: dict[str, int] = field(default_factory=dict)
    _named: Manifest = field(default_factory=dict)
    """Ignored files that a selection has named."""

    @classmethod
    def scan(cls, root: Path) -> Self:
        started = time.time_ns()
        found = files.scan(root)
        return cls(found.manifest, found.ignored, found.is_dirty, root, started)

    @cached_property
    def included(self) -> list[str]:
        """The ignored files that `.worktreeinclude` names."""
        return Worktree.at(self.root).included() if (self.root / ".worktreeinclude").is_file() else []

    def select(
        self, patterns: Sequence[str] | None = None, *, also: Sequence[str] = (), without: Sequence[str] = ()
    ) -> Selection:
        """The files that match (default: all). A file that git ignores counts only where it is named outright."""
        patterns = None if patterns is None or "." in patterns else tuple(patterns)
        key = (patterns, tuple(also), tuple(without))
        if key not in self._selections:
            if patterns is None:
                chosen = self.manifest.copy()
            else:
                matching = filter(paths.matcher(patterns), self.manifest) if patterns else ()
                chosen = {path: self.manifest[path] for path in matching}
            for path in (*(patterns or ()), *also):
                if facts := self.manifest.get(path) or self._named.get(path) or files.describe(self.root, path):
                    chosen[path] = facts
                    self._named[path] = facts
            for path in without:
                chosen.pop(path, None)
            self._selections[key] = Selection.of(chosen)
        return self._selections[key]

    def named(self, patterns: Sequence[str], *, also: Sequence[str] = (), without: Sequence[str] = ()) -> Selection:
        """Like `select`, but a folder that git ignores whole counts too, where it is named outright."""
        folders = [each for each in patterns if (self.root / each).is_dir() and not self.has_match(each)]
        return self.select(patterns, also=[*also, *self.files_in(folders)], without=without)

    def has_match(self, pattern: str) -> bool:
        return pattern in self.manifest or any(map(paths.matcher([pattern]), self.manifest))

    def files_in(self, folders: Iterable[str]) -> list[str]:
        """All that they hold on the disk, whatever git ignores, less caches and logs."""
        found = (each for folder in folders for each in (self.root / folder).rglob("*") if not each.is_dir())
        names = (each.relative_to(self.root).as_posix() for each in found)
        return sorted(name for name in names if not paths.is_litter(name))

    def touched(self, names: Iterable[str], since_ns: int) -> list[str]:
        """Those that were written or replaced between then and the scan, whatever they hold now."""
        return sorted(name for name in names if since_ns < self._change_time(name) <= self.scanned_ns)

    def _change_time(self, name: str) -> int:
        if name not in self._change_times:
            try:
                self._change_times[name] = os.lstat(f"{self.root}/{name}").st_ctime_ns
            except (FileNotFoundError, NotADirectoryError) as error:
                raise SourceMoved(name) from error
        return self._change_times[name]

    def freeze(
        self,
        names: Iterable[str],
        places: Sequence[tuple[str, str]],
        owner: tuple[int, int] = (0, 0),
        *,
        folders: Iterable[str] = (),
        written: Mapping[str, bytes] = {},
    ) -> IO[bytes]:
        """A tar, to be unpacked at `/`, of the named files as they were scanned. The caller closes it.

        `folders` are made empty, and `written` holds further files by where they go.
        """

        def fill(packer: Packer) -> None:
            packer.add(dict.fromkeys(folders))
            self.pack(packer, names, places)
            packer.add(written)

        return spooled(fill, owner)

    def pack(self, packer: Packer, names: Iterable[str], places: Sequence[tuple[str, str]]) -> None:
        """`places` pairs a path in the worktree with where it goes."""
        for name in names:
            for target, rest in paths.placed(name, places):
                with self._unchanged(name) as file:
                    packer.file(file, target, rest)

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
            is_recent = self.scanned_ns - _CLOCK_SLACK_NS < before < time.time_ns() + _CLOCK_SLACK_NS
            differs = is_recent and files.describe(self.root, name) != (self.manifest.get(name) or self._named[name])
            if differs or file.lstat().st_ctime_ns != before:
                raise SourceMoved(name)
        except (FileNotFoundError, NotADirectoryError, EOFError) as error:
            raise SourceMoved(name) from error


Scan = Future[Source]
"""One that was begun in the background."""


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The paths that were added, edited or removed."""
    return sorted({path for path, _ in before.items() ^ after.items()})
