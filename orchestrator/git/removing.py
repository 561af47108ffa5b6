"""Removes a linked worktree, through git, when nothing would be lost. Its branch stays."""

import os
import shlex

from orchestrator.core.errors import OrchError
from orchestrator.core.locks import held
from orchestrator.git.adding import discard_stumps, folder_lock, is_half_made
from orchestrator.git.base import repository_lock
from orchestrator.git.listing import check_not_copy, lock_reason, pointed_at, reattach, removal_mark
from orchestrator.git.run import git
from orchestrator.git.unsaved import mark_for_removal, unsaved
from orchestrator.git.worktree import Worktree

SHOWN = 50


def check_removable(worktree: Worktree) -> None:
    path = worktree.path
    if not worktree.linked:
        raise OrchError("unsafe-target", f"{path} is the primary checkout.", "Leave out --worktree.")
    check_not_copy(worktree)
    reason = lock_reason(worktree.git_dir)
    if reason is not None and not is_half_made(worktree):
        raise OrchError(
            "unsafe-target",
            f"{path} is locked ({reason or 'no reason given'}).",
            f"If it may go, run `git worktree unlock {shlex.quote(str(path))}`.",
        )
    if path.exists():
        _check_folder(worktree)
    if lines := unsaved(worktree):
        listed = [*lines[:SHOWN], f"and {len(lines) - SHOWN} more"] if len(lines) > SHOWN else lines
        raise OrchError(
            "unsaved-work",
            "\n  ".join([f"Removing {path} would lose:", *listed]),
            "Commit, push or discard these, or leave out --worktree.",
        )


def remove(worktree: Worktree) -> None:
    """Checks once more, then removes. Ignored files go too: archive `keepsakes` first."""
    with held(folder_lock(worktree.path)):
        check_removable(worktree)
        mark_for_removal(worktree)
        # Git's own check is weaker than ours, yet refuses clean submodules and the remains of a removal cut short.
        force = ["--force"] * (2 if is_half_made(worktree) else 1)
        with held(repository_lock(worktree)):
            discard_stumps(worktree, worktree.path)
            git(worktree.common_dir, "--git-dir=.", "worktree", "remove", *force, "--", str(worktree.path))


def _check_folder(worktree: Worktree) -> None:
    if removal_mark(worktree).exists() or is_half_made(worktree):
        reattach(worktree)
    if pointed_at(worktree.path) != worktree.git_dir:
        raise OrchError(
            "unsafe-target", f"{worktree.path} is no longer the worktree that git lists.", "Leave out --worktree."
        )

    def refuse(folder: str) -> None:
        raise OrchError(
            "unsafe-target",
            f"You may not delete what is in {folder}, so git would leave the worktree half removed.",
            "Make that folder yours and writable, then run the command again.",
        )

    for parent, folders, files in os.walk(worktree.path, onerror=lambda error: refuse(error.filename)):
        if (folders or files) and not os.access(parent, os.W_OK | os.X_OK):
            refuse(parent)
