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
from orchestrator.core.records import Json
from orchestrator.git.worktree import Worktree
from orchestrator.runtime.docker.client import Engine, Kind
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Resource, name_of, record_role
from orchestrator.runtime.labels import CacheEntry, Dataset, Decoy

CONFIRM_SECONDS = 20
_STATE_ROOTS = ("environments", "archive", "cache", "locks", "crashes")


class Removal:
    """A plan to remove some of an environment's objects. Making it changes nothing."""

    def __init__(self, handle: Handle, resources: Iterable[Resource]) -> None:
        self._handle, self._engine = handle, handle.engine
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
        for stage in range(3):
            chosen = [pair for pair in self._plan if _stage(pair[0]) == stage and (not kinds or pair[0].kind in kinds)]
            concurrency.each(lambda pair: self._remove(*pair), chosen)

    def _resolve(self, resource: Resource) -> Target:
        owner = resource.owner
        if not self._handle.id or (owner.environment, owner.repository) != (self._handle.id, self._handle.repository):
            raise _conflict(f"{resource.name} belongs to {owner.environment}, not to {self._handle.id!r}.")
        target = Target(resource.kind, resource.name, resource.id, owner.environment)
        if resource.kind == "container" and (found := self._engine.inspect("container", resource.id)):
            target.pid, target.started_at = found["State"]["Pid"] or None, found["State"]["StartedAt"]
        if resource.kind != "container" and (strangers := self._strangers(resource)):
            target.action, target.reason = "keep", f"in use by {', '.join(strangers)}, which is not this environment's"
        return target

    def _strangers(self, resource: Resource) -> list[str]:
        users = self._engine.search("container", **{resource.kind: sorted({resource.id, resource.name})})
        return [name_of(user) for user in users if not _is_ours(Resource.parse("container", user), resource)]

    def _read_back(self, resource: Resource, target: Target) -> bool:
        """Whether the object is still there."""
        found = self._engine.inspect(resource.kind, resource.id)
        if found is None:
            if self._engine.inspect(resource.kind, resource.name):
                raise _conflict(f"The {resource.kind} {resource.name} was replaced by another after it was listed.")
            return False
        now = Resource.parse(resource.kind, found)
        if now is None or (now.id, now.owner) != (resource.id, resource.owner):
            raise _conflict(f"The {resource.kind} {resource.name} no longer belongs to {resource.owner.environment}.")
        if target.pid and _process(found) not in (None, (target.pid, target.started_at)):
            raise _conflict(f"The process in {resource.name} is not the one that was listed (PID {target.pid}).")
        return True

    def _remove(self, resource: Resource, target: Target) -> None:
        if target.action == "keep":
            target.result = "kept"
        elif self._read_back(resource, target):
            _remove_and_confirm(self._engine, resource.kind, target)
        else:
            target.result = "already-gone"


def remove(handle: Handle, resources: Iterable[Resource], *, routine: bool = False) -> None:
    """Removes objects that are in the way. `routine` ones, made for one step, are announced only as progress."""
    removal = Removal(handle, resources)
    for target in removal.targets:
        handle.emit("progress" if routine else "target", describe(target))
    removal.carry_out()
    require_complete(removal.targets, f"orch up {handle.id}")


def remove_image(engine: Engine, image_id: str, entry: CacheEntry, name: str) -> Target:
    """Removes a cached image, unless a container or another image needs it or it has been tagged again."""
    target = Target("image", name, image_id, entry.repository)
    found = engine.inspect("image", image_id)
    if found is None:
        target.result = "already-gone"
    elif CacheEntry.read(found["Config"].get("Labels")) != entry:
        raise _conflict(f"The image {name} is not the cached one that was listed.")
    else:
        _remove_and_confirm(engine, "image", target, seconds=0)
    return target


def remove_cached_volume(engine: Engine, name: str, entry: CacheEntry) -> Target:
    """Removes a snapshot's name or one of its layers, unless a container has it."""
    target = Target("volume", name, name, entry.repository)
    found = engine.inspect("volume", name)
    if found is None:
        target.result = "already-gone"
    elif CacheEntry.read(found["Labels"]) != entry:
        raise _conflict(f"The volume {name} is not the cached one that was listed.")
    else:
        _remove_and_confirm(engine, "volume", target, seconds=0)
    return target


def remove_decoy(engine: Engine, container_id: str, decoy: Decoy) -> Target:
    """Removes the look-alike container that a drill planted."""
    found = engine.inspect("container", container_id)
    target = Target("container", name_of(found) if found else container_id, container_id, decoy.drill)
    if found is None:
        target.result = "already-gone"
    elif not decoy.labels().items() <= (found["Config"].get("Labels") or {}).items():
        raise _conflict(f"The container {target.name} was not planted by {decoy.drill}.")
    else:
        _remove_and_confirm(engine, "container", target)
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


def _remove_and_confirm(engine: Engine, kind: Kind, target: Target, seconds: float = CONFIRM_SECONDS) -> None:
    reason, deadline = "the engine still lists it", time.monotonic() + seconds
    try:
        engine.remove(kind, target.id)
    except OrchError as error:
        if error.code == "engine-unreachable":
            raise
        reason = error.message
        if "already in progress" not in reason:  # A killed run may have asked first.
            deadline = 0
    while (still_there := engine.inspect(kind, target.id)) and time.monotonic() < deadline:
        time.sleep(0.05)
    target.result, target.reason = ("kept", reason) if still_there else ("removed", None)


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
    return 1 if resource.kind == "network" or resource.role.startswith(record_role(Dataset)) else 2


def _is_ours(user: Resource | None, resource: Resource) -> bool:
    return bool(user and user.owner.name("") == resource.owner.name(""))


def _process(inspection: Json) -> tuple[int, str] | None:
    """A PID alone can be reused; with its start time it names one process."""
    state = inspection["State"]
    return (state["Pid"], state["StartedAt"]) if state["Pid"] else None


def _inode(path: Path) -> str:
    return str(path.stat().st_ino) if path.exists() else ""


def _conflict(message: str) -> OrchError:
    return OrchError("ownership-conflict", f"{message} The clean-up has stopped.", "Run `orch ls`, and look first.")
