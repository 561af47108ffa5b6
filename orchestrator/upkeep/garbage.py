"""What `gc` finds, and what became of it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.core.receipt import Failure, Target
from orchestrator.core.records import Record
from orchestrator.runtime.inventory import Resource

Kind = Literal[
    "environment",
    "state-folder",
    "leftovers",
    "drill",
    "engine",
    "image",
    "snapshot",
    "archive",
    "task",
    "download",
    "wheel",
    "verdict",
    "use-mark",
    "schema",
    "crash-log",
    "lock-file",
]

DAY = 86400
BUSY = "another orch command is using it"


@dataclass
class Item(Record):
    kind: Kind
    name: str
    reason: str
    action: Literal["remove", "stop", "keep"] = "remove"
    bytes: int | None = None
    """What removing it frees, where that is known. Volumes are not counted."""
    result: Literal["planned", "removed", "stopped", "kept", "failed"] = "planned"
    engine: str | None = None
    targets: list[Target] = field(default_factory=list)
    error: Failure | None = None

    def keep(self, reason: str) -> None:
        self.action = "keep"
        self.reason = reason


@dataclass(frozen=True)
class Find:
    item: Item
    collect: Callable[[], None]
    """Carries out the item's action, or changes that to `keep` if things are no longer as they were found."""
    lock: str | Path | None = None
    """Held meanwhile. If another command has it, the item is kept."""


@dataclass
class Collection(Record):
    """The result of `gc`."""

    dry_run: bool
    status: Literal["planned", "done", "incomplete"] = "planned"
    bytes: int = 0
    """What was freed, or would be."""
    items: list[Item] = field(default_factory=list)


def targets_of(resources: Iterable[Resource]) -> list[Target]:
    """For the plan only. What is removed is resolved afresh, under the environment's lock."""
    return [Target(resource.kind, resource.name, resource.id, resource.owner.environment) for resource in resources]


def disk_bytes(path: Path) -> int:
    """The size of a file, or of the files in a folder. No link is followed."""
    total = 0
    for each in path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]:
        with suppress(FileNotFoundError):
            total += 0 if each.is_dir() else each.lstat().st_size
    return total
