"""`down`: removes what carries the environment's labels, after saving all that could be missed."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.core import concurrency, records, state
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Cleanup, Receipt, Target
from orchestrator.core.records import Record
from orchestrator.core.roles import WORKSPACE
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import build_engine
from orchestrator.runtime import destroy
from orchestrator.runtime.errors import StorageUnreachable
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory

_ARCHIVED = ("environment.json", "receipt.json", "judgement.json", "logs", "screenshots", "trace.jsonl")


@dataclass
class Teardown(Record):
    """The result of `down`."""

    environment_id: str
    dry_run: bool
    status: Literal["planned", "removed", "incomplete"] = "planned"
    targets: list[Target] = field(default_factory=list)
    saved: list[str] = field(default_factory=list)
    """Files that were saved to the archive: those changed inside a copy, and a removed worktree's ignored ones."""
    archive: str | None = None


def down(handle: Handle, *, with_worktree: bool = False, dry_run: bool = False) -> Teardown:
    """All that can refuse does so before anything is removed. The caller holds the lock."""
    owned = handle.inventory()
    folder = handle.folder
    worktree = handle.find_worktree(owned.owner) if owned else None
    doomed = _worktree_to_remove(handle, owned, worktree) if with_worktree else None
    if not owned:
        _refuse_unknown(handle, has_worktree=bool(doomed))
    removal = destroy.Removal(handle, owned.resources)
    mount_points = _mount_points(handle, owned, worktree)
    checkout = [Target("worktree", str(doomed.path), doomed.key, handle.id)] if doomed else []
    own_folder = [destroy.path_target(folder.path, folder.path, handle.id)] if os.path.lexists(folder.path) else []
    result = Teardown(handle.id, dry_run, targets=[*removal.targets, *mount_points, *checkout, *own_folder])
    if dry_run or not result.targets:
        result.status = "planned" if dry_run else "removed"
        return result

    for target in result.targets:
        handle.emit("target", destroy.describe(target))
    try:
        removal.check()
        for target in own_folder:
            destroy.check_path(target, folder.path)
        if doomed:
            result.saved += _save_ignored(handle, owned, doomed)
            destroy.remove_worktree(checkout[0], doomed)  # It looks again first, while a refusal still costs no data.
        build_engine.clear(handle)
        removal.carry_out("container")
        result.saved += _save_copy(handle, owned)
        for target in mount_points:
            destroy.remove_mount_point(target)
        removal.carry_out("volume", "network")
        _remove_latecomers(handle, owned, result)
        destroy.require_complete(result.targets, f"orch down {handle.id}")
        archive = _archive(handle, result)
        for target in own_folder:
            destroy.remove_path(target, folder.path)
        destroy.require_complete(result.targets, f"orch down {handle.id}")
    except OrchError as error:
        result.status = "incomplete"
        if error.code == "cleanup-incomplete":
            with suppress(OSError):
                _record(handle, result, folder.path)
        error.partial = result
        raise
    result.status = "removed"
    _record(handle, result, archive)
    return result


def _refuse_unknown(handle: Handle, *, has_worktree: bool) -> None:
    """Finding nothing is a success only where there is reason to think that nothing is left."""
    made_on = handle.folder.recall().engine_identity
    if made_on and made_on != handle.runtime.info.identity:
        raise OrchError(
            "cleanup-incomplete",
            f"{handle.id} was made on another engine than the one that now answers at {handle.runtime.url}.",
            f"Run this against that engine. If it is gone for good, delete {handle.folder.path}.",
        )
    if not (has_worktree or os.path.lexists(handle.folder.path) or handle.folder.archives.exists()):
        raise handle.not_found()


def _worktree_to_remove(handle: Handle, owned: Inventory, worktree: Worktree | None) -> Worktree | None:
    from orchestrator.git import adding, removing
    from orchestrator.runtime.handle import environments_of

    if not owned and handle.here:  # The environment went first: the one that `orch new` made for this ID is meant.
        worktree = adding.existing(handle.here, handle.id)
    if not worktree:
        return None
    removing.check_removable(worktree)
    if others := sorted(set(environments_of(worktree)) - {handle.id}):
        raise OrchError("ownership-conflict", f"{worktree.path} also backs {others[0]}.", f"orch down {others[0]}")
    if not worktree.path.exists():  # It may have been moved, and would be no worktree without git's record.
        handle.emit(
            "note", f"{worktree.path} is missing, so git goes on listing it. If it is gone: `git worktree prune`."
        )
    return worktree


def _mount_points(handle: Handle, owned: Inventory, worktree: Worktree | None) -> list[Target]:
    names = sorted({volume.mount_point for volume in owned.of("volume") if volume.mount_point})
    targets = [destroy.mount_point_target(worktree, name, handle.id) for name in names] if worktree else []
    return list(filter(None, targets))


def _save_copy(handle: Handle, owned: Inventory) -> list[str]:
    volume = owned.get("volume", WORKSPACE)
    if not volume:
        return []
    from orchestrator.lifecycle.volumes import workspace
    from orchestrator.runtime.provisioner import Provisioner

    try:
        found = workspace.save_all(Provisioner.of(handle, owned), volume, lambda text: handle.emit("note", text))
    except StorageUnreachable as error:
        handle.emit("note", f"Any files that were changed inside the copy could not be saved. {error.message}")
        return []
    return sorted([*found.made, *found.edited])


def _remove_latecomers(handle: Handle, owned: Inventory, result: Teardown) -> None:
    """The engine finishes the last request of a killed run, and may have done so since the targets were listed."""
    if not (owned and handle.folder.recall().busy):
        return
    listed = {target.id for target in result.targets}
    ours = (resource for resource in handle.inventory().resources if resource.owner.instance == owned.owner.instance)
    removal = destroy.Removal(handle, [resource for resource in ours if resource.id not in listed])
    for target in removal.targets:
        handle.emit("target", destroy.describe(target))
    result.targets += removal.targets
    removal.carry_out()


def _save_ignored(handle: Handle, owned: Inventory, worktree: Worktree) -> list[str]:
    """Stops what can write to the worktree first."""
    from orchestrator.git import unsaved

    writers = [
        resource.id for resource in owned.of("container") if not resource.facts or resource.facts.mode == "mount"
    ]
    concurrency.each(handle.runtime.stop, writers)
    if names := unsaved.keepsakes(worktree):
        folder = handle.folder.new_archive() / "ignored"
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(worktree.path / name, folder / name, follow_symlinks=False)
        handle.emit("note", f"{len(names)} ignored files were saved to {folder}.")
    return names


def _archive(handle: Handle, result: Teardown) -> Path:
    """Moves the receipt and its evidence out of the folder that is about to go."""
    folder = handle.folder
    archive = folder.new_archive()
    folder.check()
    for name in _ARCHIVED:
        if (folder.path / name).exists() and not (folder.path / name).is_symlink():
            (folder.path / name).rename(archive / name)
    result.archive = str(archive)
    return archive


def _record(handle: Handle, result: Teardown, folder: Path) -> None:
    """Notes the clean-up in the receipt and the trace. Nothing that the old receipt says is acted on."""
    is_done = result.status == "removed"
    cleanup = Cleanup(
        f"orch down {handle.id}", "task-only", "done" if is_done else "incomplete", result.targets, result.archive
    )
    receipt = Receipt.blank(handle.id).to_json() | state.read_json(folder / "receipt.json")
    receipt |= {"status": "removed" if is_done else "failed", "userPathReady": False, "time": records.now()}
    if is_done and isinstance(error := receipt["error"], dict) and isinstance(error.get("log"), str):
        error["log"] = str(folder / "logs" / Path(error["log"]).name)
    state.write_json(folder / "receipt.json", receipt | {"cleanup": cleanup.to_json()})
    handle.folder.trace("cleanup", "down", result.status, folder=folder)
