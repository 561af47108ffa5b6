"""Keeps a worktree's uncommitted state in a ref, and brings it back.

A checkpoint is a commit of the files. Its first parent is a commit of the index, on top of HEAD. Its second, if the
name was in use, is the checkpoint that it replaced, which so stays reachable for good.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.git.base import commit_of
from orchestrator.git.history import unfinished_operation
from orchestrator.git.includes import blocking_parent
from orchestrator.git.run import attempt, git
from orchestrator.git.scratch import ScratchIndex, by_name, checked_out_bytes, plain_index
from orchestrator.git.unsaved import files_under
from orchestrator.git.worktree import Worktree

NAME = re.compile(r"(?!.*(\.\.|\.$|\.lock$))\w[\w.-]{0,99}", re.ASCII)
NO_HOOKS = ("-c", "core.hooksPath=/dev/null")
IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "orch"), ("EMAIL", "orch@localhost"))
}


def save(worktree: Worktree, environment_id: str, name: str) -> str:
    """Returns the checkpoint's commit. Ignored files, submodules and nested repositories are not in it."""
    ref = ref_of(environment_id, name)
    previous = commit_of(worktree, ref)
    with plain_index(worktree) as index:
        staged = _commit(worktree, index.git("write-tree"), f"Index of checkpoint {name}", worktree.commit())
        commit = _commit(worktree, index.add_everything(), f"Checkpoint {name}", staged, previous)
    git(worktree.path, *NO_HOOKS, "update-ref", "--create-reflog", ref, commit, previous or "", variables=IDENTITY)
    return commit


def find(worktree: Worktree, environment_id: str, name: str) -> str | None:
    """The checkpoint's commit."""
    return commit_of(worktree, ref_of(environment_id, name))


def restore(worktree: Worktree, commit: str) -> None:
    """Makes the files and the index what they were. The branch stays, so later commits show as staged reversals."""
    if operation := unfinished_operation(worktree.git_dir):
        raise OrchError(
            "unsaved-work",
            f"A {operation} is unfinished in {worktree.path}, and would go on with the restored files.",
            f"Finish it, or run `git {operation} --abort`.",
        )
    with plain_index(worktree) as index:
        now = index.add_everything()
        differing = by_name(index.entries("diff-tree", "-r", "-z", "--name-status", "--ignore-submodules", now, commit))
        _check_nothing_in_the_way(index, commit, [path for path, letter in differing.items() if letter == "A"])
        git(worktree.path, *NO_HOOKS, "read-tree", "--reset", "--no-recurse-submodules", f"{commit}^")
        index.git("read-tree", commit)
        wanted = [path for path, letter in differing.items() if letter != "D"]
        index.git("checkout-index", "-z", "--force", "--stdin", feed=wanted)
        # Asked now that the old .gitignore is back: what it ignores was left out of the checkpoint, not made since.
        for path in index.untracked():
            if differing.get(path) == "D":
                _delete(worktree.path, path)


def snapshot_commit(worktree: Worktree, message: str) -> str:
    """A commit of the present files on top of HEAD. No ref moves. It is the user's, if git knows their name."""
    known = all(
        attempt(worktree.path, "-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT").returncode == 0
        for role in ("AUTHOR", "COMMITTER")
    )
    with plain_index(worktree) as index:
        return _commit(worktree, index.add_everything(), message, worktree.commit(), as_user=known)


def ref_of(environment_id: str, name: str) -> str:
    if not NAME.fullmatch(name):
        raise OrchError(
            "usage", f"{name!r} cannot name a checkpoint.", "Use up to 100 letters, digits, dashes and underscores."
        )
    return f"refs/orch/checkpoints/{environment_id}/{name}"


def _commit(worktree: Worktree, tree: str, message: str, *parents: str | None, as_user: bool = False) -> str:
    options = (part for parent in parents if parent for part in ("-p", parent))
    identity = None if as_user else IDENTITY
    return git(worktree.path, "commit-tree", "--no-gpg-sign", *options, tree, stdin=f"{message}\n", variables=identity)


def _check_nothing_in_the_way(index: ScratchIndex, commit: str, returning: list[str]) -> None:
    """Refuses to overwrite what `index` does not hold, as no checkpoint would either."""
    root = index.worktree.path
    covered = set(index.entries("ls-files", "-z"))
    doomed = set()
    for name in returning:
        path = root / name
        if parent := blocking_parent(root, name):
            doomed.add(parent)
        elif path.is_symlink():
            doomed.add(name)
        elif path.is_dir():
            doomed |= {str(file.relative_to(root)) for file in files_under(path)}
        elif os.path.lexists(path) and not (
            path.is_file() and path.read_bytes() == checked_out_bytes(index.worktree, f"{commit}:{name}")
        ):
            doomed.add(name)
    if lost := sorted(doomed - covered):
        raise OrchError(
            "unsaved-work",
            "\n  ".join(["Restoring would overwrite ignored files, which no checkpoint holds:", *lost[:50]]),
            "Move them aside, then restore again.",
        )


def _delete(root: Path, name: str) -> None:
    (root / name).unlink()
    with suppress(OSError):  # Up to the first folder that is not empty.
        for parent in Path(name).parents[:-1]:
            (root / parent).rmdir()
