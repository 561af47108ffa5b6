"""Keeps a worktree's uncommitted state in a ref, and brings it back.

A checkpoint is a commit of the files. Its first parent is a commit of the index, on top of HEAD. Its second, if the
name was in use, is the checkpoint that it replaced, which so stays reachable for good. Untracked files past a
total size are only listed in its message, as git could never let go of them.
"""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.git.base import commit_of
from orchestrator.git.files import Manifest, describe
from orchestrator.git.history import unfinished_operation
from orchestrator.git.includes import blocking_parent
from orchestrator.git.run import attempt, git
from orchestrator.git.scratch import ScratchIndex, by_name, checked_out_bytes, plain_index
from orchestrator.git.unsaved import files_under
from orchestrator.git.worktree import Worktree

NAME = re.compile(r"(?!.*(\.\.|\.$|\.lock$))\w[\w.-]{0,99}", re.ASCII)
UNTRACKED_BYTES = 20 << 20
NO_HOOKS = ("-c", "core.hooksPath=/dev/null")
IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "orch"), ("EMAIL", "orch@localhost"))
}
"""For orch's own commits, which must not depend on the user having told git who they are."""


def save(worktree: Worktree, environment_id: str, name: str) -> str:
    """Returns the checkpoint's commit. Ignored files, submodules and nested repositories are not in it."""
    ref = ref_of(environment_id, name)
    previous = commit_of(worktree, ref)
    with plain_index(worktree) as index:
        staged = _commit(worktree, index.git("write-tree"), f"Index of checkpoint {name}", worktree.commit())
        large = _large(index)
        listing = json.dumps({path: describe(worktree.path, path) for path in sorted(large)}) if large else ""
        commit = _commit(worktree, index.add_everything(large), f"Checkpoint {name}\n\n{listing}", staged, previous)
    git(worktree.path, *NO_HOOKS, "update-ref", "--create-reflog", ref, commit, previous or "", variables=IDENTITY)
    return commit


def find(worktree: Worktree, environment_id: str, name: str) -> str | None:
    """The checkpoint's commit."""
    return commit_of(worktree, ref_of(environment_id, name))


def large_files(worktree: Worktree, commit: str) -> Manifest:
    """The untracked files that belong to a checkpoint and are not in its commit."""
    _, _, message = git(worktree.path, "cat-file", "commit", commit).partition("\n\n")
    return dict(json.loads(message.partition("\n\n")[2].strip() or "{}"))


def refuse_unfinished_operation(worktree: Worktree) -> None:
    if operation := unfinished_operation(worktree.git_dir):
        raise OrchError(
            "unsaved-work",
            f"A {operation} is unfinished in {worktree.path}, and would go on with the restored files.",
            f"Finish it, or run `git {operation} --abort`.",
        )


def restore(worktree: Worktree, commit: str, leave: Collection[str] = ()) -> None:
    """Makes the files and the index what they were. The branch stays, so later commits show as staged reversals.

    The checkpoint's large files are the caller's to bring back.
    """
    refuse_unfinished_operation(worktree)
    coming = large_files(worktree, commit)
    with plain_index(worktree) as index:
        large = _large(index)
        differing = _differences(index, large, commit)
        differing = {path: letter for path, letter in differing.items() if path not in leave and path not in coming}
        returning = [path for path, letter in differing.items() if letter == "A"]
        returning += [path for path in coming if path not in leave and describe(worktree.path, path) != coming[path]]
        _check_nothing_in_the_way(index, commit, returning, large)
        git(worktree.path, *NO_HOOKS, "read-tree", "--reset", "--no-recurse-submodules", f"{commit}^")
        index.git("read-tree", commit)
        wanted = [path for path, letter in differing.items() if letter != "D"]
        index.git("checkout-index", "-z", "--force", "--stdin", feed=wanted)
        # Asked now that the old .gitignore is back: what it ignores was left out of the checkpoint, not made since.
        for path in index.untracked():
            if differing.get(path) == "D":
                _delete(worktree.path, path)


def edited_since(worktree: Worktree, commit: str) -> set[str]:
    """The files that are there and are not as a checkpoint has them."""
    then = large_files(worktree, commit)
    with plain_index(worktree) as index:
        differing = _differences(index, _large(index), commit)
    return {
        path
        for path in differing
        if os.path.lexists(worktree.path / path) and (path not in then or describe(worktree.path, path) != then[path])
    }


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


def _large(index: ScratchIndex) -> set[str]:
    """The untracked files that are left when the smallest have filled the allowance."""
    root = index.worktree.path
    sizes = {path: (root / path).lstat().st_size for path in index.untracked() if not path.endswith("/")}
    ordered = sorted(sizes, key=lambda path: (sizes[path], path))
    totals = accumulate(sizes[path] for path in ordered)
    beyond = {path for path, total in zip(ordered, totals, strict=True) if total > UNTRACKED_BYTES}
    return {path for path in beyond if not (root / path).is_symlink()}


def _differences(index: ScratchIndex, large: set[str], commit: str) -> dict[str, str]:
    """Git's letter for what a return to `commit` does to each file. It leaves the present files in `index`."""
    compare = ("diff-tree", "-r", "-z", "--name-status", "--ignore-submodules", index.add_everything(large), commit)
    return dict.fromkeys(large, "D") | by_name(index.entries(*compare))


def _check_nothing_in_the_way(index: ScratchIndex, commit: str, returning: list[str], large: set[str]) -> None:
    """Refuses to overwrite what is neither in `index` nor `large`, as no checkpoint would hold it either."""
    root = index.worktree.path
    covered = set(index.entries("ls-files", "-z")) | large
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
