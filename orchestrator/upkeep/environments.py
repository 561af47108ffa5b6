"""Finds the environments that have lost their worktree or outlived their lifetime, and what killed runs have left."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from orchestrator.core import locks, records, state
from orchestrator.core.events import Listener
from orchestrator.core.paths import summary
from orchestrator.git.listing import Whereabouts, whereabouts
from orchestrator.lifecycle.down import down
from orchestrator.lifecycle.stop import stop
from orchestrator.runtime import destroy, endpoints, inventory
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.upkeep.garbage import BUSY, Find, Item, disk_bytes, targets_of
from orchestrator.upkeep.survey import Survey, is_ours, state_folders

_KEPT_FOR_INSPECTION = ("migration-failed", "seed-failed")
"""After these, the database in which the step failed stays until the next run."""


def find(survey: Survey, listener: Listener, *, missing: bool) -> Iterator[Find]:
    for handle, owned in _handles(survey, listener):
        if item := _judge(handle, owned, missing=missing):
            if item.action != "keep" and locks.is_held(handle.folder.lock_name):
                if item.kind == "leftovers":  # They are that command's own.
                    continue
                item.keep(BUSY)
            yield Find(item, partial(_collect, handle, item, missing=missing), handle.folder.lock_name)


def measure(item: Item, survey: Survey) -> None:
    """Adds what the item's containers have written, on an engine that can tell quickly."""
    for runtime in survey.inventories:
        if runtime.url == item.engine and not runtime.info.is_slow:
            written = [runtime.written_bytes(each.id) for each in item.targets if each.kind == "container"]
            item.bytes = (item.bytes or 0) + sum(written)


def _handles(survey: Survey, listener: Listener) -> Iterator[tuple[Handle, Inventory]]:
    """Every environment, and every state folder whose engine answers and has nothing for it."""
    folders = dict.fromkeys(state_folders())
    for runtime, inventories in survey.inventories.items():
        expired = [each for each in inventory.with_lifetime(runtime) if _has_expired(each) and not is_ours(each)]
        for owned in (*inventories, *expired):
            handle = Handle(owned.owner.environment, owned.owner.repository, runtime, None, listener)
            folders.pop(handle.folder, None)
            yield handle, owned
    for folder in folders:
        endpoint = endpoints.remembered(folder.recall().engine)
        if made_on := survey.runtimes.get(endpoint or endpoints.current()):
            yield Handle(folder.environment, folder.repository, made_on, None, listener), Inventory()


def _judge(handle: Handle, owned: Inventory, *, missing: bool) -> Item | None:
    if _has_expired(owned):
        reason = f"its lifetime ended at {owned.owner.expires}"
        return Item("environment", handle.id, reason, engine=handle.runtime.url, targets=targets_of(owned.resources))
    place = _place(handle, owned)
    if place.state == "present":
        return _leftovers(handle, owned)
    item = Item(
        "environment" if owned else "state-folder",
        handle.id,
        f"git no longer lists {place.path}" if place.state == "removed" else f"{place.path} is missing",
        bytes=disk_bytes(handle.folder.path),
        engine=handle.runtime.url,
        targets=targets_of(owned.resources),
    )
    if not owned and handle.folder.recall().engine_identity not in ("", handle.runtime.info.identity):
        item.keep(f"it was made on another engine than the one now at {handle.runtime.url}")
    elif place.state == "missing" and not missing:
        item.keep(f"{item.reason}, and may only be moved or unmounted; --missing removes it")
        item.targets = []
        if any(resource.state in ("running", "paused") for resource in owned.services.values()):
            item.action = "stop"
    return item


def _has_expired(owned: Inventory) -> bool:
    now = records.now()
    return bool(owned) and all("" < resource.owner.expires < now for resource in owned.resources)


def _place(handle: Handle, owned: Inventory) -> Whereabouts:
    """Labels never change, so after a move it may be the state folder that knows where the clone is."""
    record = handle.folder.recall()
    clues = [(owned.owner.git_dir, owned.owner.worktree, owned.owner.path)] if owned else []
    if record.git_dir and record.worktree and record.path:
        clues.append((record.git_dir, owned.owner.worktree if owned else record.worktree, record.path))
    places = [whereabouts(Path(clone), handle.repository, key, Path(last)) for clone, key, last in clues]
    if places:
        return next((place for place in places if place.state != "missing"), places[-1])
    # A first run that failed before it claimed the ID leaves a receipt and its logs, and nothing else.
    checkout = state.read_json(handle.folder.receipt).get("worktree")
    last = Path(str(checkout.get("path"))) if isinstance(checkout, dict) else None
    if last and last.is_dir():
        return Whereabouts("present", last)
    has_data = (handle.folder.path / "checkpoints").exists()
    return Whereabouts("missing" if has_data else "removed", last or Path("its worktree"))


def _leftovers(handle: Handle, owned: Inventory) -> Item | None:
    left = Provisioner.of(handle, owned).leftovers() if owned else []
    if not left:
        return None
    error = state.read_json(handle.folder.receipt).get("error")
    if isinstance(error, dict) and error.get("code") in _KEPT_FOR_INSPECTION:
        return None
    reason = f"a killed run left {summary([resource.role for resource in left])}"
    return Item("leftovers", handle.id, reason, engine=handle.runtime.url, targets=targets_of(left))


def _collect(handle: Handle, item: Item, *, missing: bool) -> None:
    """Judges again with the lock held: the ID may have been given to a new worktree, or the disk mounted."""
    owned = handle.inventory()
    if not (is_ours(owned) or _has_expired(owned)):
        item.keep("its objects were made by another user, or with another ORCH_HOME")
        return
    now = _judge(handle, owned, missing=missing)
    if not now or (now.kind, now.action) != (item.kind, item.action):
        item.keep("it has changed since it was listed")
    elif item.action == "stop":
        stop(handle)
    elif item.kind == "leftovers":
        provisioner = Provisioner.of(handle, owned)
        provisioner.end_commands()
        provisioner.tidy()
        for target in item.targets:
            target.result = "removed"
    elif not is_ours(owned):  # What was changed in its copy is not this user's to keep.
        removal = destroy.Removal(handle, owned.resources)
        removal.carry_out()
        item.targets = removal.targets
        destroy.require_complete(item.targets, "orch gc")
    elif owned or handle.folder.path.exists():
        item.targets = down(handle).targets
