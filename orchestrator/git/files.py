"""The files of a worktree that git does not ignore, each with the hash of what is in it now.

Git's index already knows the hash of every file that has not changed, so only the others are read. The exception
is a file that git converts as it checks it out, whose bytes are not those of its blob.
"""

import hashlib
import io
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.core import concurrency, state
from orchestrator.core.paths import is_made_by_tools
from orchestrator.git.run import SUBMODULE_MODE, attempt, entries, git

Manifest = dict[str, str]
"""From a path to its mode and blob hash, as git writes them."""

# Settings that would make git overlook a change are overruled.
_STATUS = ("-c", "core.ignoreStat=false", "-c", "core.checkStat=default", "-c", "core.trustctime=true", "status")
_UNFILTERED = "!filter !ident !working-tree-encoding"
_SETTLED_NS = 2 * 10**9
"""On the coarsest file systems, a write within this time of another leaves the file's times as they were."""


@dataclass
class Listing:
    manifest: Manifest
    ignored: list[str]
    """The ignored files, but for those in an ignored folder."""
    is_dirty: bool
    """Git sees uncommitted changes."""


def scan(root: Path) -> Listing:
    """Untracked caches are left out even where git is not told to ignore them, as running the app makes them."""
    options = ("--untracked-files=all", "--ignored=matching", "--no-renames", "--ignore-submodules=all")
    status = concurrency.spawn(lambda: entries(root, *_STATUS, "--porcelain", "-z", *options))
    converted = concurrency.spawn(lambda: _converted(root))
    manifest: Manifest = {}
    doubtful: set[str] = set()
    for entry in entries(root, "ls-files", "-z", "--stage", "-v"):
        facts, _, path = entry.partition("\t")
        manifest[path] = facts[2:-2]
        if facts[0] != "H" or facts[2:8] == SUBMODULE_MODE:  # Git was told not to look at it, or cannot.
            doubtful.add(path)
    ignored = [entry[3:] for entry in status.result() if entry[0] == "!" and entry[-1] != "/"]
    changed = [entry for entry in status.result() if entry[0] != "!"]
    doubtful.update(entry[3:].rstrip("/") for entry in changed if not (entry[0] == "?" and is_made_by_tools(entry[3:])))
    if unread := [path for path in converted.result() if path not in doubtful and manifest.get(path, "")[:3] == "100"]:
        manifest |= {path: manifest[path][:7] + blob for path, blob in _hashes_on_disk(root, unread).items()}
    for path in doubtful:
        manifest.pop(path, None)
        if (root / path / ".git").exists() and not (root / path).is_symlink():
            inner = scan(root / path)
            manifest |= {f"{path}/{name}": facts for name, facts in inner.manifest.items()}
            ignored += [f"{path}/{name}" for name in inner.ignored]
        elif facts_now := describe(root, path):
            manifest[path] = facts_now
    return Listing(manifest, ignored, bool(changed))


def _converted(root: Path) -> list[str]:
    """The tracked files that pass through a filter, or whose line endings git may change."""
    plain = [f"-text {_UNFILTERED}"]
    if attempt(root, "config", "--type=bool-or-str", "core.autocrlf").stdout.strip() in ("", "false"):
        plain.append(f"!text !eol !crlf {_UNFILTERED}")
    return entries(root, "--no-literal-pathspecs", "ls-files", "-z", *(f":(exclude,attr:{each})" for each in plain))


def _hashes_on_disk(root: Path, names: Iterable[str]) -> dict[str, str]:
    """Each file is read once. Its hash is kept in the git folder, for as long as its inode is untouched."""
    store = root / git(root, "rev-parse", "--git-path", "orch/hashes.json")
    known = state.read_json(store)
    settled = time.time_ns() - _SETTLED_NS
    hashes = {}
    kept = {}
    for name in names:
        with suppress(FileNotFoundError):
            found = os.lstat(f"{root}/{name}")
            stamp = f"{found.st_ino} {found.st_ctime_ns} {found.st_size}"
            hashes[name] = known.get(stamp) or _file_hash(root / name)
            if found.st_ctime_ns < settled:
                kept[stamp] = hashes[name]
    if kept != known:
        store.parent.mkdir(exist_ok=True)
        state.write_json(store, kept)
    return hashes


def describe(root: Path, path: str) -> str | None:
    """A manifest's entry, read from the disk. None for anything but a file or a link that is really in `root`."""
    file = root / path
    with suppress(FileNotFoundError, NotADirectoryError):
        mode = file.lstat().st_mode
        if file.parent.resolve() != file.parent:
            return None
        if stat.S_ISLNK(mode):
            return f"120000 {blob_hash(io.BytesIO(os.fsencode(file.readlink())))}"
        if stat.S_ISREG(mode):
            return f"{'100755' if mode & stat.S_IXUSR else '100644'} {_file_hash(file)}"
    return None


def _file_hash(file: Path) -> str:
    with file.open("rb") as content:
        return blob_hash(content)


def blob_hash(content: IO[bytes]) -> str:
    """The name that git gives a file's whole content."""
    blob = hashlib.sha1(b"blob %d\0" % content.seek(0, os.SEEK_END))
    content.seek(0)
    while piece := content.read(1 << 18):
        blob.update(piece)
    return blob.hexdigest()
