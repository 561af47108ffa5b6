"""Finds the old files under `ORCH_HOME`."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from orchestrator.core import settings
from orchestrator.core.judgement import running_lock
from orchestrator.runtime import destroy
from orchestrator.upkeep.drill.remains import SIDES
from orchestrator.upkeep.garbage import DAY, Find, Item, Kind, disk_bytes
from orchestrator.upkeep.survey import folder_named

_CACHES: dict[Kind, str] = {
    "download": "downloads",
    "wheel": "wheels",
    "verdict": "verdicts",
    "use-mark": "used",
    "schema": "schemas",
}


def records(days: float, *, with_saved_files: bool) -> Iterator[Find]:
    """Archives, the board's entries for tasks, crash logs and lock files, by when they were written."""
    home = settings.home()
    for parent in sorted(home.glob("archive/*")):
        if (folder := folder_named(parent.name)) and parent.is_dir():
            old = [path for path in sorted(parent.iterdir()) if path.is_dir() and _age(path) >= days]
            old = [path for path in old if with_saved_files or not _has_saved_files(path, folder.environment)]
            yield from (_find("archive", path, days, folder.lock_name) for path in old)
    for path in sorted(home.glob("tasks/*")):
        if (task := folder_named(path.name)) and _age(path) >= days:
            yield _find("task", path, days, running_lock(task.environment, task.repository))
    yield from (_find("crash-log", path, days) for path in sorted(home.glob("crashes/*")) if _age(path) >= days)
    yield from (_find("lock-file", path, days, path) for path in sorted(home.glob("locks/*")) if _age(path) >= days)


def caches(days: float, *, busy: bool) -> Iterator[Find]:
    """What all clones share, by when it was last read. `busy` says that some command is at work."""
    for kind, name in _CACHES.items():
        for path in sorted(settings.home().glob(f"cache/{name}/*")):
            if _age(path, or_read=True) >= days:
                find = _find(kind, path, days)
                if busy:
                    find.item.keep("an orch command is at work, and may need it")
                yield find


def _has_saved_files(archive: Path, environment: str) -> bool:
    """Whether it holds more than evidence. It may be the only copy of what an app or a person wrote."""
    folders = {each.name for each in archive.iterdir() if each.is_dir() and not each.is_symlink()}
    folders -= {"logs", "screenshots"}
    return bool(folders) and not (environment.startswith("drill-") and folders <= set(SIDES))


def _age(path: Path, *, or_read: bool = False) -> float:
    """The days since it, or anything directly in it, was written."""
    try:
        facts = [each.lstat() for each in (path, *path.glob("*"))]
    except FileNotFoundError:
        return -1
    times = [each.st_mtime for each in facts]
    if or_read:  # Listing a folder counts as reading it, so only its files can tell.
        times += [each.st_atime for each in (facts[1:] if path.is_dir() else facts)]
    return max(time.time() - max(times), 0) / DAY


def _find(kind: Kind, path: Path, days: float, lock: str | Path | None = None) -> Find:
    item = Item(kind, str(path), f"older than {days:g} days", bytes=disk_bytes(path))
    return Find(item, partial(_collect, item, path), lock)


def _collect(item: Item, path: Path) -> None:
    if item.kind == "archive" and list(path.parent.iterdir()) == [path]:
        path = path.parent
    item.targets = [destroy.path_target(path, path.parent, "gc")]
    destroy.remove_path(item.targets[0], path.parent)
    destroy.require_complete(item.targets, "orch gc")
