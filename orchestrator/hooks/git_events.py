"""Git's hook events. They act in linked worktrees only."""

import os
from collections.abc import Callable

import orchestrator
from orchestrator.contract.locate import NAMES, protected_branches
from orchestrator.core.errors import OrchError
from orchestrator.git import refs
from orchestrator.git.filling import ADDING
from orchestrator.git.run import git
from orchestrator.git.worktree import Worktree
from orchestrator.hooks.reply import Call, Reply, linked_worktree


def reference_transaction(call: Call) -> Reply:
    worktree = linked_worktree(call.cwd) if "prepared" in call.arguments[:1] else None
    if not worktree:
        return Reply()
    lines = [line.split() for line in call.stdin.splitlines()]
    with refs.undoing_a_rename(worktree, lines) as replaced:
        _undo_copies(worktree)
        for ref in replaced:
            _refuse_protected(worktree, "renamed or replaced", ref)
        for old, new, ref in (line for line in lines if line[2].startswith(refs.HEADS)):
            if not (refs.is_only_repacking(worktree, ref, old, new) or refs.is_catching_up(worktree, ref, new)):
                _refuse_protected(worktree, "moved", ref)
    return Reply()


def pre_push(call: Call) -> Reply:
    if worktree := linked_worktree(call.cwd):
        for *_, ref, _ in map(str.split, call.stdin.splitlines()):
            _refuse_protected(worktree, "pushed to", ref)
    return Reply()


def post_checkout(call: Call) -> Reply:
    """Gives a new worktree its environment."""
    is_new = bool(call.arguments) and not call.arguments[0].strip("0")
    worktree = linked_worktree(call.cwd) if is_new and ADDING not in os.environ else None
    if worktree is None or not any((worktree.path / name).exists() for name in NAMES):
        return Reply()
    environment = orchestrator.Environment(folder=worktree.path)
    environment.up()
    return Reply(stderr=f"orch: the environment {environment.id} is ready.\n")


def _undo_copies(worktree: Worktree) -> None:
    is_protected = _protection(worktree)
    for branch in git(worktree.path, "for-each-ref", "--format=%(refname:lstrip=2)", refs.HEADS).splitlines():
        if is_protected(branch) and (commit := refs.undo_copy(worktree, refs.HEADS + branch)):
            message = f"{branch} is protected, and `git branch -C` had overwritten it. It is back at {commit[:12]}."
            raise OrchError("protected-branch", message, "Run the command again.")


def _refuse_protected(worktree: Worktree, verb: str, ref: str) -> None:
    branch = ref.removeprefix(refs.HEADS)
    if branch != ref and _protection(worktree)(branch):
        message = f"{branch} is protected, and cannot be {verb} from the linked worktree {worktree.path}."
        repair = "Work on the worktree's own branch, and merge it from the primary checkout."
        raise OrchError("protected-branch", message, repair)


def _protection(worktree: Worktree) -> Callable[[str], bool]:
    """The primary checkout's contract counts too, as an agent can edit the worktree's."""
    return worktree.protection([*protected_branches(worktree.path), *protected_branches(worktree.common_dir.parent)])
