"""Saves what a container has written outside its volumes, before that is lost."""

import posixpath
import re
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.core import paths, state
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.states import Change, ContainerState

PACKAGES = re.compile(
    r"/(?:site-packages|dist-packages|node_modules|gems|\.local/bin)/"
    r"|^/(?:usr/(?:local/)?)?(?:s?bin|lib\w*|share|include)/|^/(?:go/(?:bin|pkg)|var/lib/(?:dpkg|rpm|apk))/"
)
ACCOUNT_FILES = ("/etc/passwd", "/etc/group")


def save(handle: Handle, role: str, container: ContainerState) -> str | None:
    """They go to the archive, less caches and packages. Returns a note, if there were any."""
    changes = handle.runtime.changes(container)
    archive = handle.folder.archives / state.stamp() / role
    saved = [
        name
        for path in _written(changes)
        for name in _copy_out(handle.runtime, container.id, path, changes[path], archive)
    ]
    if not saved:
        return None
    return (
        f"{role} had written files outside its volumes, which were saved to {archive}: "
        f"{paths.summary(saved, 20)}. A volume would keep them from one container to the next."
    )


def _written(changes: Mapping[str, Change]) -> list[str]:
    """The fewest paths that hold all that is worth keeping. A new folder stands for its files."""
    parents = set(map(posixpath.dirname, changes))
    added = [path for path, kind in changes.items() if kind == "added" and not _is_remade(path)]
    edited = [path for path, kind in changes.items() if kind == "modified" and path not in parents]
    tops = [path for path in added if changes.get(posixpath.dirname(path)) != "added"]
    return sorted([*tops, *(path for path in edited if not (paths.is_cache(path) or path in ACCOUNT_FILES))])


def _is_remade(path: str) -> bool:
    return (
        paths.is_cache(path)
        or bool(PACKAGES.search(path))
        or path.startswith(("/run/", "/var/cache/", "/var/lib/apt/"))
    )


def _copy_out(runtime: Runtime, container: str, path: str, change: Change, archive: Path) -> Iterator[str]:
    with runtime.get(container, path) as stream:
        if not stream:
            return
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for entry in tar:
                if entry.isdir() and change == "modified":  # What it holds is the image's.
                    break
                name = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.name))
                is_wanted = entry.isfile() and (change == "modified" or not _is_remade(name))
                if is_wanted and (content := tar.extractfile(entry)):
                    state.root("archive")
                    copy = archive / name.lstrip("/")
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    with copy.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    yield name
