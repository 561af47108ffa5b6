"""Nothing writes to main: the checks that come before a write, or a command with the worktree mounted."""

import re
from contextlib import closing
from pathlib import Path

from orchestrator.contract.locate import NAMES, protected_branches
from orchestrator.core import state
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP, DATABASE, object_name
from orchestrator.core.state import StateFolder
from orchestrator.git import view
from orchestrator.git.listing import check_not_copy
from orchestrator.git.worktree import Worktree
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory

# An error in one of these stops `up` before there is an environment, so it must be possible to fix them without one.
_SET_UP_FILES = re.compile(r"\.env.*|.*\.env|(docker-)?compose.*\.ya?ml|.*Dockerfile.*|\.worktreeinclude|\.gitignore")


def protected_branch(worktree: Worktree, owned: Inventory) -> str | None:
    """The branch, if it is protected now or was by the contract that the environment was made from."""
    then = [pattern for facts in owned.facts.values() for pattern in facts.protected]
    branch = worktree.branch()
    return branch if worktree.protects(branch, [*protected_branches(worktree.path), *then]) else None


def check_mounted(handle: Handle, owned: Inventory) -> None:
    """A branch can be switched after `up`. This also brings the containers' view of git up to date."""
    if not _is_mounted(owned):
        return
    worktree = handle.worktree(owned)
    if branch := protected_branch(worktree, owned):
        raise OrchError(
            "protected-branch",
            f"{worktree.path} is now on {branch}, which is protected, and {handle.id} has it mounted.",
            f"Switch back to your branch, or run `orch up {handle.id}` to go on with a copy.",
        )
    view.refresh(worktree)


def check_agent(handle: Handle, owned: Inventory) -> None:
    """`assert_writable` for a command in a service, but for what `check_mounted` has just looked at."""
    worktree = handle.worktree(owned)
    if not _is_mounted(owned):
        _refuse_protected(worktree, owned)
    _refuse_unless_linked(worktree)
    if not handle.here or any(resource.owner.worktree != handle.here.key for resource in owned.resources):
        raise _not_ours(handle.id)


def check_destination(path: Path, owned: Inventory) -> None:
    """Refuses to put a container's files among those of a protected branch. A path that git ignores is not one."""
    target = path.resolve()
    worktree = Worktree.find(target if target.is_dir() else target.parent)
    if worktree and (branch := protected_branch(worktree, owned)) and not worktree.ignores(target):
        raise OrchError(
            "protected-branch",
            f"{target} is in a checkout of {branch}, which is protected.",
            "Copy to a place outside it, or to one that git ignores.",
        )


def assert_writable(path: Path | str | None = None, *, cwd: Path | None = None) -> Path:
    """Returns the resolved path, or raises OrchError if an agent working in `cwd` must not write there.

    It does not ask whether the environment is healthy: a failing check must not block the edit that would fix it.
    """
    folder = cwd or Path.cwd()
    worktree = Worktree.find(folder)
    if not worktree:
        raise OrchError("unsafe-target", f"{folder} is not in a git worktree.", "Run `orch new ID` in your project.")
    target = _resolved(worktree, folder, Path(path or "."))
    _refuse_protected(worktree, Inventory())
    _refuse_unless_linked(worktree)
    handle = Handle.locate(None, worktree.path)
    with closing(handle.runtime):
        owned = handle.inventory()
        _refuse_protected(worktree, owned)
        _check_ownership(handle, worktree, owned, target)
    return target


def _is_mounted(owned: Inventory) -> bool:
    return any(facts.mode == "mount" for facts in owned.facts.values())


def _not_ours(name: str) -> OrchError:
    return OrchError("ownership-conflict", f"{name} does not belong to this worktree.", "Run `orch ls`, and look.")


def _resolved(worktree: Worktree, start: Path, path: Path) -> Path:
    try:
        target = (start / path.expanduser()).resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise OrchError(
            "unsafe-target", f"{path} cannot be resolved: {error}", "Name a file in the worktree."
        ) from error
    repair = f"Write only to the project's files in {worktree.path}."
    if not target.is_relative_to(worktree.path):
        raise OrchError("unsafe-target", f"{target} is outside this worktree.", repair)
    if ".git" in (part.lower() for part in target.relative_to(worktree.path).parts):
        raise OrchError("unsafe-target", f"{target} belongs to git.", repair)
    for folder in (target, *target.parents):
        if folder == worktree.path:
            break
        if (folder / ".git").is_file() and (inner := Worktree.find(folder)) and inner.linked:
            raise OrchError("unsafe-target", f"{target} is in another worktree, {inner.path}.", repair)
    return target


def _refuse_unless_linked(worktree: Worktree) -> None:
    if not worktree.linked:
        raise OrchError(
            "unsafe-target", f"{worktree.path} is the primary checkout.", "Run `orch new ID`, and work there."
        )
    check_not_copy(worktree)


def _refuse_protected(worktree: Worktree, owned: Inventory) -> None:
    if branch := protected_branch(worktree, owned):
        raise OrchError("protected-branch", f"{branch} is a protected branch.", "Run `orch new ID`, and work there.")


def _check_ownership(handle: Handle, worktree: Worktree, owned: Inventory, target: Path) -> None:
    ours = {resource.name for resource in owned.resources if resource.owner.worktree == worktree.key}
    names = [object_name(handle.id, handle.repository, role) for role in (APP, DATABASE)]
    claimed = [resource.name for resource in owned.resources]
    claimed += [name for name in names if name not in ours and handle.runtime.find("container", name)]
    if foreign := [name for name in claimed if name not in ours]:
        raise _not_ours(foreign[0])
    if not owned and not (target.name in NAMES or _SET_UP_FILES.fullmatch(target.name) or _has_failed(worktree)):
        raise OrchError("ownership-conflict", "The engine has no environment that this worktree owns.", "orch up")


def _has_failed(worktree: Worktree) -> bool:
    receipts = (state.read_json(folder.receipt) for folder in StateFolder.every(worktree.repository))
    failed = (each.get("worktree") for each in receipts if each.get("error"))
    return any(isinstance(each, dict) and each.get("path") == str(worktree.path) for each in failed)
