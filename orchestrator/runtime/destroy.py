"""The one way to destroy: resolve, announce, read back, remove by ID, confirm, record.

Nothing here chooses by name, prefix or port, and nothing reads a receipt.
"""

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.core import concurrency, settings
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Target
from orchestrator.core.roles import STORAGE
from orchestrator.git.worktree import Worktree
from orchestrator.runtime.errors import RemovalInProgress
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Resource, record_role
from orchestrator.runtime.labels import CacheEntry, Dataset, Decoy
from orchestrator.runtime.states import Kind

CONFIRM_SECONDS = 20
_STATE_ROOTS = ("environments", "archive", "cache", "locks", "crashes", "tasks")


class Removal:
    """A plan to remove some of an environment's objects. Making it changes nothing."""

    def __init__(self, handle: Handle, resources: Iterable[Resource]) -> None:
        self._handle = handle
        self._runtime = handle.runtime
        self._plan = [(resource, self._resolve(resource)) for resource in resources]

    @property
    def targets(self) -> list[Target]:
        return [target for _, target in self._plan]

    def check(self) -> None:
        """Raises, with nothing removed, if any object is no longer what was planned."""
        for resource, target in self._plan:
            self._read_back(resource, target)

    def carry_out(self, *kinds: Kind) -> None:
        """Removes the objects of these kinds (default: all). What a stranger uses is kept, with the reason."""
        for stage in range(4):
            chosen = [pair for pair in self._plan if _stage(pair[0]) == stage and (not kinds or pair[0].kind in kinds)]
            concurrency.each(lambda pair: self._remove(*pair), chosen)

    def _resolve(self, resource: Resource) -> Target:
        owner = resource.owner
        if not self._handle.id or (owner.environment, owner.repository) != (self._handle.id, self._handle.repository):
            raise _conflict(f"{resource.name} belongs to {owner.environment}, not to {self._handle.id!r}.")
        target = Target(resource.kind, resource.name, resource.id, owner.environment)
        state = self._runtime.container(resource.id) if resource.kind == "container" else None
        if state:
            target.pid = state.pid or None
            target.started_at = state.started_at
        if resource.kind != "container" and (strangers := self._strangers(resource)):
            target.action, target.reason = "keep", f"in use by {', '.join(strangers)}, which is not this environment's"
        return target

    def _strangers(self, resource: Resource) -> list[str]:
        users = self._runtime.users(resource.kind, {resource.id, resource.name})
        return [user.name for user in users if not _is_ours(Resource.parse(user), resource)]

    def _read_back(self, resource: Resource, target: Target) -> bool:
        """Whether the object is still there."""
        found = self._runtime.find(resource.kind, resource.id)
        if found is None:
            if self._runtime.find(resource.kind, resource.name):
                raise _conflict(f"The {resource.kind} {resource.name} was replaced by another after it was listed.")
            return False
        now = Resource.parse(found)
        if now is None or (now.id, now.owner) != (resource.id, resource.owner):
            raise _conflict(f"The {resource.kind} {resource.name} no longer belongs to {resource.owner.environment}.")
        state = self._runtime.container(resource.id) if target.pid else None
        if state and state.process not in (None, (target.pid, target.started_at)):
            raise _conflict(f"The process in {resource.name} is not the one that was listed (PID {target.pid}).")
        return True

    def _remove(self, resource: Resource, target: Target) -> None:
        if target.action == "keep":
            target.result = "kept"
        elif self._read_back(resource, target):
            _remove_and_confirm(self._runtime, resource.kind, target)
        else:
            target.result = "already-gone"


def remove(handle: Handle, resources: Iterable[Resource], *, routine: bool = False) -> None:
    """Removes objects that are in the way. `routine` ones, made for one step, are announced only as progress."""
    removal = Removal(handle, resources)
    for target in removal.targets:
        handle.emit("progress" if routine else "target", describe(target))
    removal.carry_out()
    require_complete(removal.targets, f"orch up {handle.id}")


def remove_cached(runtime: Runtime, kind: Kind, id: str, entry: CacheEntry, name: str = "") -> Target:
    """Removes a cached image or a snapshot's volume, unless a container or another image needs it."""
    return _remove_labelled(runtime, Target(kind, name or id, id, entry.repository), kind, entry.labels(), seconds=0)


def remove_decoy(runtime: Runtime, id: str, name: str, decoy: Decoy) -> Target:
    """Removes the look-alike container that a drill planted."""
    return _remove_labelled(runtime, Target("container", name, id, decoy.drill), "container", decoy.labels())


def _remove_labelled(
    runtime: Runtime, target: Target, kind: Kind, labels: dict[str, str], seconds: float = CONFIRM_SECONDS
) -> Target:
    found = runtime.find(kind, target.id)
    if found is None:
        target.result = "already-gone"
    elif not labels.items() <= found.labels.items():
        raise _conflict(f"The {kind} {target.name} is not the one that was listed.")
    else:
        _remove_and_confirm(runtime, kind, target, seconds)
    return target


def path_target(path: Path, within: Path, owner: str) -> Target:
    """Plans to remove `path`, which must really lie in `within`, itself a folder in one of orch's own."""
    home = settings.home()
    is_ours = any(home / name in (within, *within.parents) for name in _STATE_ROOTS) and path.parent != home
    if not is_ours or any(sign in path.name for sign in "*?[") or not path.is_relative_to(within):
        raise OrchError(
            "unsafe-target", f"{path} is not inside {within}.", "Nothing was removed. Report this as a bug."
        )
    if path.resolve() != path:
        raise OrchError(
            "unsafe-target",
            f"{path} leads to {path.resolve()}, outside the folder of {owner}.",
            "Remove the symbolic link, then run the command again.",
        )
    if (path / ".git").exists():
        raise OrchError("unsafe-target", f"{path} is a git workspace.", "Move it away, then run the command again.")
    return Target("path", str(path), _inode(path), owner)


def check_path(target: Target, within: Path) -> None:
    if path_target(Path(target.name), within, target.owner).id not in ("", target.id):
        raise OrchError("unsafe-target", f"{target.name} was replaced after it was listed.", "Run the command again.")


def remove_path(target: Target, within: Path) -> None:
    check_path(target, within)
    path = Path(target.name)
    # `rmtree` follows no link, not even one that appears while it works.
    _remove_from_disk(target, lambda: shutil.rmtree(path) if path.is_dir() else path.unlink())


def clear(handle: Handle, path: Path) -> None:
    """Removes a file or folder inside the environment's own folder."""
    target = path_target(path, handle.folder.path, handle.id)
    remove_path(target, handle.folder.path)
    require_complete([target], f"orch up {handle.id}")


def mount_point_target(worktree: Worktree, relative: str, owner: str) -> Target | None:
    """Plans to remove an empty folder that was made in the worktree to mount a volume on."""
    path = worktree.path / relative
    if path.resolve() != path or worktree.path not in path.parents or not path.is_dir() or any(path.iterdir()):
        return None
    return Target("mount-point", str(path), _inode(path), owner)


def remove_mount_point(target: Target) -> None:
    with suppress(OSError):  # `rmdir` refuses a folder that someone has put a file in since, and it is then theirs.
        Path(target.name).rmdir()
    target.result = "kept" if Path(target.name).exists() else "removed"


def remove_worktree(target: Target, worktree: Worktree) -> None:
    from orchestrator.git import removing

    _remove_from_disk(target, lambda: removing.remove(worktree))


def describe(target: Target) -> str:
    identifier = (
        f" {target.id.removeprefix('sha256:')[:12]}" if target.kind in ("container", "network", "image") else ""
    )
    process = f" (PID {target.pid}, started {target.started_at})" if target.pid else ""
    reason = f": {target.reason}" if target.reason else ""
    return f"{target.action} {target.kind} {target.name}{identifier}{process}{reason}"


def require_complete(targets: Sequence[Target], retry: str) -> None:
    if kept := [target for target in targets if target.result == "kept" and target.reason]:
        raise OrchError(
            "cleanup-incomplete",
            " ".join(f"The {target.kind} {target.name} was kept: {target.reason}." for target in kept),
            f"Detach or remove what holds it, then run `{retry}`.",
        )


def _remove_and_confirm(runtime: Runtime, kind: Kind, target: Target, seconds: float = CONFIRM_SECONDS) -> None:
    reason = "the engine still lists it"
    deadline = time.monotonic() + seconds
    try:
        runtime.remove(kind, target.id)
    except RemovalInProgress as error:  # A killed run has asked first.
        reason = error.message
    except OrchError as error:
        if error.code == "engine-unreachable":
            raise
        reason = error.message
        deadline = 0
    while runtime.find(kind, target.id):
        if time.monotonic() >= deadline:
            target.result = "kept"
            target.reason = reason
            return
        time.sleep(0.05)
    target.result = "removed"


def _remove_from_disk(target: Target, remove: Callable[[], object]) -> None:
    path = Path(target.name)
    if not path.exists():
        target.result = "already-gone"
        return
    reason = "it is still there"
    try:
        remove()
    except OSError as error:
        reason = str(error)
    target.result, target.reason = ("kept", reason) if path.exists() else ("removed", None)


def _stage(resource: Resource) -> int:
    """Containers go first. A dataset's record goes before its content, so that half of one is never taken for whole."""
    if resource.kind == "container":
        return 0
    if resource.role == STORAGE:
        return 3
    return 1 if resource.kind == "network" or resource.role.startswith(record_role(Dataset)) else 2


def _is_ours(user: Resource | None, resource: Resource) -> bool:
    return bool(user and user.owner.name("") == resource.owner.name(""))


def _inode(path: Path) -> str:
    return str(path.stat().st_ino) if path.exists() else ""


def _conflict(message: str) -> OrchError:
    return OrchError("ownership-conflict", f"{message} The clean-up has stopped.", "Run `orch ls`, and look first.")
