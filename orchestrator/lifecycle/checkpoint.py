"""`checkpoint`: freezes the present dataset, and goes on with a new one on top of it. The caller holds the lock."""

from dataclasses import dataclass

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE
from orchestrator.git import checkpoints
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import datasets, files, server, upgrade
from orchestrator.lifecycle.data.recovery import recover
from orchestrator.lifecycle.data.size import database_bytes
from orchestrator.lifecycle.services import pausing
from orchestrator.runtime.cached_layers import are_whole
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Checkpoint, Dataset
from orchestrator.runtime.provisioner import Provisioner


@dataclass(frozen=True)
class Saved:
    """A checkpoint, as users see it."""

    name: str
    time: str | None
    bytes: int
    """The size of its databases, or 0 if the server was not running."""
    files: str | None
    """The git ref, or else the commit, that holds the worktree's files."""


def checkpoint(handle: Handle, name: str, *, overwrite: bool = False) -> Saved:
    checkpoints.ref_of(handle.id, name)  # It refuses a bad name.
    provisioner, old = settled(handle)
    if not overwrite and any(each.name == name and each.number is None for each in provisioner.inventory.checkpoints):
        raise OrchError(
            "usage", f"{handle.id} already has a checkpoint {name}.", "Choose another name, or add --force."
        )
    worktree = handle.find_worktree(provisioner.owner)
    size = concurrency.spawn(lambda: database_bytes(provisioner))
    with pausing.paused(provisioner, meanwhile=size):
        old_server = server.stop(provisioner)
        with datasets.transaction(provisioner, "checkpoint") as transaction:
            prefix = datasets.new_prefix(transaction.id)
            saved = Checkpoint(id=transaction.id, name=name, layers=old.layers, prefix=prefix, bytes=size.result())
            if worktree and worktree.path.is_dir():
                saved = files.save(provisioner, worktree, saved)
            else:
                datasets.put(provisioner, saved)
            datasets.copy_volumes(provisioner, old.prefix, provisioner, prefix)
            dataset = datasets.create(provisioner, transaction.id, old.layers, old.prefix)
            # It would write to a frozen layer.
            provisioner.remove([provisioner.get("container", DATABASE)], routine=True)
        if old_server:
            server.move(provisioner, old_server.spec, dataset)
    handle.folder.trace("checkpoint", f"checkpoint {name}", "done")
    return _described(handle, worktree, name, saved)


def listing(handle: Handle) -> list[Saved]:
    provisioner = Provisioner.of(handle)
    if any(handle.folder.path.glob("checkpoints/*")):
        with handle.locked():
            provisioner = Provisioner.of(handle)
            for note in upgrade.checkpoints_to_volumes(provisioner):
                handle.emit("note", note)
    worktree = handle.find_worktree(provisioner.owner)
    return [_described(handle, worktree, *pair) for pair in datasets.named_checkpoints(provisioner.inventory).items()]


def settled(handle: Handle) -> tuple[Provisioner, Dataset]:
    """The environment with nothing left half done, and its data."""
    for note in recover(handle):
        handle.emit("note", note)
    provisioner = Provisioner.of(handle)
    dataset = provisioner.inventory.dataset
    if not dataset or not are_whole(provisioner.runtime, dataset.layers):
        raise OrchError("not-ready", f"{handle.id} has no finished database to save.", f"orch up {handle.id}")
    handle.learn_secrets(provisioner.inventory)
    provisioner.tidy()
    return provisioner, dataset


def _described(handle: Handle, worktree: Worktree | None, name: str, saved: Checkpoint) -> Saved:
    is_at_ref = worktree and saved.commit and checkpoints.find(worktree, handle.id, saved.name) == saved.commit
    where = checkpoints.ref_of(handle.id, saved.name) if is_at_ref else saved.commit
    return Saved(name, saved.time, saved.bytes, where)
