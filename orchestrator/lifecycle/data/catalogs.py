"""The schemas that were verified, kept so that a report can compare two of them with no engine."""

import posixpath
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.core import cache, records, settings, state
from orchestrator.core.identity import digest
from orchestrator.core.masking import Masker
from orchestrator.core.receipt import Receipt


@dataclass(frozen=True)
class Catalog:
    """What the migrations make from nothing. A stored format."""

    objects: dict[str, str]
    """Each one's definition, by its kind and name."""
    folders: list[str] = field(default_factory=list)
    """Those of the migrations and init scripts."""
    version: int = 1


def keep(objects: dict[str, str], files: list[str], repository: str, receipt: Receipt, mask: Masker) -> None:
    """Names it in the receipt. If the files were those of a commit, it is that commit's as well."""
    folders = sorted({posixpath.dirname(name) or "." for name in files})
    key = digest(objects, folders)
    path = cache.folder("schemas") / key
    if path.exists():
        path.touch()
    else:
        state.write_json(path, asdict(Catalog({mask(name): mask(each) for name, each in objects.items()}, folders)))
    receipt.inputs["schema"] = key
    if receipt.worktree and receipt.worktree.commit and not receipt.worktree.dirty:
        state.write_json(_path(f"{repository}-{receipt.worktree.commit}"), {"schema": key})


def load(receipt: Receipt) -> Catalog | None:
    return _read(receipt.inputs.get("schema"))


def at(repository: str, commit: str) -> Catalog | None:
    """None unless a clean checkout of the commit has been verified."""
    return _read(state.read_json(_path(f"{repository}-{commit}")).get("schema"))


def _read(key: object) -> Catalog | None:
    stored = state.read_json(_path(key)) if isinstance(key, str) and key.isalnum() else {}
    return records.read(Catalog, stored, "A saved schema") if "objects" in stored else None


def _path(name: str) -> Path:
    return settings.home() / "cache" / "schemas" / name
