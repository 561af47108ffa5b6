"""The ignored files that `.worktreeinclude` carries into a new worktree."""

import os
import shutil
from pathlib import Path

from orchestrator.core.downloads import checksum
from orchestrator.core.state import read_json, write_json
from orchestrator.git.worktree import Worktree


def copy_included(source: Worktree, target: Worktree) -> list[str]:
    """Copies those that `target` lacks, and returns their names."""
    names = [name for name in source.included() if not name.endswith("/") and is_vacant(target.path, name)]
    if not names:
        return []
    # Recorded first, so that a copy is known for one even if orch is killed just after making it.
    record = _record(target)
    record.parent.mkdir(exist_ok=True)
    write_json(record, read_json(record) | {name: _digest(source.path / name) for name in names})
    for name in names:
        copy = target.path / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        partial = copy.with_name(f".{copy.name}.orch-partial")
        partial.unlink(missing_ok=True)
        shutil.copy2(source.path / name, partial, follow_symlinks=False)
        partial.replace(copy)
    return names


def unchanged_copies(worktree: Worktree) -> set[str]:
    return {name for name, digest in read_json(_record(worktree)).items() if _digest(worktree.path / name) == digest}


def is_vacant(root: Path, name: str) -> bool:
    """Whether a file can be made there without replacing anything or passing through a symlink."""
    return not os.path.lexists(root / name) and blocking_parent(root, name) is None


def blocking_parent(root: Path, name: str) -> str | None:
    """The file or symlink that stands where `name` needs a folder."""
    for parent in reversed(Path(name).parents):
        if (root / parent).is_symlink() or (root / parent).is_file():
            return str(parent)
    return None


def _record(worktree: Worktree) -> Path:
    return worktree.git_dir / "orch" / "included.json"


def _digest(path: Path) -> str | None:
    if path.is_symlink():
        return f"-> {path.readlink()}"
    return checksum(path) if path.is_file() else None
