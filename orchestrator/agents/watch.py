"""Finds writes to the protected branches and the primary checkout, by comparing them before and after an agent runs."""

import os
from collections.abc import Sequence

from orchestrator.core.records import Json
from orchestrator.git.adding import primary_of
from orchestrator.git.run import attempt, entries, git
from orchestrator.git.worktree import Worktree


def observe(origin: Worktree, patterns: Sequence[str], *, at_primary: bool) -> Json:
    """Each thing that an agent may not change, by its description, with a value that changes with it."""
    primary = primary_of(origin)
    user_branch = primary.branch() if primary and not at_primary else None
    is_protected = origin.protection(patterns)
    seen: Json = {}
    refs = git(origin.path, "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes")
    for commit, ref in map(str.split, refs.splitlines()):
        is_local = ref.startswith("refs/heads/")
        branch = ref.split("/", 2 if is_local else 3)[-1]
        if branch == user_branch or not is_protected(branch):
            continue
        if is_local:
            seen[f"the branch {branch}"] = commit
        elif pushed := _last_push(origin, ref):  # A fetch moves it too, and is no write.
            seen[f"{ref.removeprefix('refs/remotes/')}, by a push"] = pushed
    if primary and at_primary:
        seen["what the primary checkout has checked out"] = primary.branch() or primary.commit()
        for entry in entries(primary.path, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"):
            path = primary.path / entry[3:]
            seen[str(path)] = f"{entry[:2]} {path.lstat().st_mtime_ns if os.path.lexists(path) else ''}"
    return seen


def differences(before: Json, after: Json) -> list[str]:
    return [
        name + (f" (it was at {before[name][:12]})" if name.startswith("the branch") and name in before else "")
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _last_push(origin: Worktree, ref: str) -> str:
    pushes = ("--walk-reflogs", "--grep-reflog=^update by push", "--no-show-signature", "--format=%H", "-1")
    return attempt(origin.path, "log", *pushes, ref, "--").stdout.strip()
