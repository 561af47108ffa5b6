"""What git records about a clone's linked worktrees, read from its files so that a long list starts no process."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree, known_key


@dataclass(frozen=True)
class Whereabouts:
    state: Literal["present", "missing", "removed"]
    """`missing` may be moved or unmounted. Only `removed` means that git has let go of it."""
    path: Path
    """Where it is, or else where it was last seen."""
    worktree: Worktree | None = None
    """Set while git lists it, with or without its folder."""


def whereabouts(common_dir: Path, repository_key: str, worktree_key: str, last_path: Path) -> Whereabouts:
    try:
        if known_key(common_dir) != repository_key:
            return Whereabouts("missing", last_path)
        if worktree_key == repository_key:
            return _located(Worktree(last_path, common_dir, common_dir))
        usual = common_dir / "worktrees" / last_path.name  # Git's usual name, which spares a search.
        for git_dir in [usual] if known_key(usual) == worktree_key else records(common_dir):
            if known_key(git_dir) == worktree_key:
                return _located(Worktree(recorded_path(git_dir) or last_path, git_dir, common_dir))
        return Whereabouts("removed", last_path)
    except OSError:  # What cannot be read is not known to be gone.
        return Whereabouts("missing", last_path)


def check_not_copy(worktree: Worktree) -> None:
    """Refuses a folder that borrows another worktree's index, HEAD and environment."""
    recorded = recorded_path(worktree.git_dir)
    if not worktree.linked or recorded == worktree.path:
        return
    if recorded and pointed_at(recorded) == worktree.git_dir:
        raise OrchError(
            "ownership-conflict",
            f"{worktree.path} is a copy of the worktree {recorded}, and git takes the two for one.",
            f"Work in {recorded}, or make a worktree of your own with `orch new ID`.",
        )
    raise OrchError(
        "ownership-conflict",
        f"{worktree.path} was moved without git, which still looks for it at {recorded}.",
        f"Run `git worktree repair` in {worktree.path}.",
    )


def records(common_dir: Path) -> list[Path]:
    """The git folders of the clone's linked worktrees."""
    folder = common_dir / "worktrees"
    return sorted(record for record in folder.iterdir() if record.is_dir()) if folder.is_dir() else []


def linked_worktrees(common_dir: Path) -> list[Worktree]:
    """Every linked worktree that git lists, with or without its folder."""
    return [Worktree(path, record, common_dir) for record in records(common_dir) if (path := recorded_path(record))]


def recorded_path(git_dir: Path) -> Path | None:
    """Where git believes a linked worktree to be."""
    pointer = read_line(git_dir / "gitdir")
    return (git_dir / pointer).parent.resolve() if pointer else None


def pointed_at(folder: Path) -> Path | None:
    """The git folder that `folder/.git` is, or names."""
    if (folder / ".git").is_dir():
        return (folder / ".git").resolve()
    pointer = read_line(folder / ".git")
    return (folder / pointer.removeprefix("gitdir: ")).resolve() if pointer else None


def lock_reason(git_dir: Path) -> str | None:
    """Why a worktree is locked, which may be empty; None if it is not."""
    return read_line(git_dir / "locked")


def removal_mark(worktree: Worktree) -> Path:
    """A file that exists from the moment orch has found the worktree safe to remove, and starts on it."""
    return worktree.git_dir / "orch" / "removing"


def reattach(worktree: Worktree) -> None:
    """Puts back the folder and its `.git` file, without which git takes it for no worktree."""
    worktree.path.mkdir(exist_ok=True)
    if pointed_at(worktree.path) is None:
        (worktree.path / ".git").write_bytes(b"gitdir: %b\n" % bytes(worktree.git_dir))


def read_line(file: Path) -> str | None:
    try:
        return os.fsdecode(file.read_bytes()).rstrip("\r\n")
    except (FileNotFoundError, NotADirectoryError):
        return None


def _located(worktree: Worktree) -> Whereabouts:
    found = pointed_at(worktree.path)
    half_removed = found is None and worktree.path.is_dir() and removal_mark(worktree).exists()
    return Whereabouts("present" if found == worktree.git_dir or half_removed else "missing", worktree.path, worktree)
