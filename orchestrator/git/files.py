"""The files of a worktree that git does not ignore, each with the hash of what is in it now.

Git's index already knows the hash of every file that has not changed, so only the others are read.
"""

import hashlib
import io
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import IO

from orchestrator import tasks
from orchestrator.git.run import entries

Manifest = dict[str, str]
"""From a path to its mode and blob hash, as git writes them."""

_SUBMODULE = "160000"
# Settings that would make git overlook a change are overruled.
_STATUS = ("-c", "core.ignoreStat=false", "-c", "core.checkStat=default", "-c", "core.trustctime=true", "status")


def scan(root: Path, skip_untracked: Callable[[str], bool]) -> tuple[Manifest, bool]:
    """Also says whether git sees uncommitted changes."""
    options = ("--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=all")
    status = tasks.spawn(lambda: entries(root, *_STATUS, *options))
    manifest: Manifest = {}
    doubtful: set[str] = set()
    for entry in entries(root, "ls-files", "-z", "--stage", "-v"):
        facts, _, path = entry.partition("\t")
        manifest[path] = facts[2:-2]
        if facts[0] != "H" or facts[2:8] == _SUBMODULE:  # Git was told not to look at it, or cannot.
            doubtful.add(path)
    doubtful.update(
        entry[3:].rstrip("/") for entry in status.result() if not (entry[0] == "?" and skip_untracked(entry[3:]))
    )
    for path in doubtful:
        manifest.pop(path, None)
        if (root / path / ".git").exists() and not (root / path).is_symlink():
            manifest |= {f"{path}/{name}": facts for name, facts in scan(root / path, skip_untracked)[0].items()}
        elif facts_now := describe(root, path):
            manifest[path] = facts_now
    return manifest, bool(status.result())


def describe(root: Path, path: str) -> str | None:
    """A manifest's entry, read from the disk. None for anything but a file or a link that is really in `root`."""
    file = root / path
    try:
        mode = file.lstat().st_mode
        if file.parent.resolve() != file.parent:
            return None
        if stat.S_ISLNK(mode):
            return f"120000 {blob_hash(io.BytesIO(os.fsencode(file.readlink())))}"
        if not stat.S_ISREG(mode):
            return None
        with file.open("rb") as content:
            blob = blob_hash(content)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{'100755' if mode & stat.S_IXUSR else '100644'} {blob}"


def blob_hash(content: IO[bytes]) -> str:
    """The name that git gives a file's whole content."""
    blob = hashlib.sha1(b"blob %d\0" % content.seek(0, os.SEEK_END))
    content.seek(0)
    while piece := content.read(1 << 18):
        blob.update(piece)
    return blob.hexdigest()
