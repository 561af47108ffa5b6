"""Git's hook events. They act in linked worktrees only."""

import os

import orchestrator
from orchestrator.contract.locate import NAMES, protected_branches
from orchestrator.core.errors import OrchError
from orchestrator.git.filling import ADDING
from orchestrator.git.refs import is_upkeep
from orchestrator.git.worktree import Worktree
from orchestrator.hooks.reply import Call, Reply, linked_worktree


def reference_transaction(call: Call) -> Reply:
    if "prepared" in call.arguments[:1] and (worktree := linked_worktree(call.cwd)):
        for old, new, ref in map(str.split, call.stdin.splitlines()):
            if ref.startswith("refs/heads/") and not is_upkeep(worktree, ref, old, new):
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


def _refuse_protected(worktree: Worktree, verb: str, ref: str) -> None:
    branch = ref.removeprefix("refs/heads/")
    # The primary checkout's contract counts too, as an agent can edit the worktree's.
    patterns = [*protected_branches(worktree.path), *protected_branches(worktree.common_dir.parent)]
    if branch != ref and worktree.protects(branch, patterns):
        message = f"{branch} is protected, and cannot be {verb} from the linked worktree {worktree.path}."
        repair = "Work on the worktree's own branch, and merge it from the primary checkout."
        raise OrchError("protected-branch", message, repair)
