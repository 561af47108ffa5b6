"""`checkpoint`: freezes the present dataset, and goes on with a new one on top of it. The caller holds the lock."""

from dataclasses import dataclass

from orchestrator.errors import OrchError
from orchestrator.git import checkpoints
from orchestrator.git.worktree import Worktree
from orchestrator.inventory import DATABASE
from orchestrator.labels import Checkpoint, Dataset
from orchestrator.lifecycle import pausing
from orchestrator.lifecycle.data import datasets, files, layers, server, upgrade
from orchestrator.lifecycle.data.recovery import recover
from orchestrator.lifecycle.data.replacement import database_bytes, objects_of
from orchestrator.objects import Objects
from orchestrator.site import Site


@dataclass(frozen=True)
class Saved:
    """A checkpoint, as users see it."""

    name: str
    time: str | None
    bytes: int
    """The size of its databases, or 0 if the server was not running."""
    files: str | None
    """The git ref, or else the commit, that holds the worktree's files."""


def checkpoint(site: Site, name: str, *, overwrite: bool = False) -> Saved:
    checkpoints.ref_of(site.id, name)  # It refuses a bad name.
    objects, old = settled(site)
    if not overwrite and any(each.name == name and each.number is None for each in objects.holding.checkpoints):
        raise OrchError("usage", f"{site.id} already has a checkpoint {name}.", "Choose another name, or add --force.")
    worktree, size = site.find_worktree(objects.owner), database_bytes(objects)
    with pausing.paused(objects):
        inspection = server.stop(objects)
        with datasets.transaction(objects, "checkpoint") as transaction:
            prefix = datasets.new_prefix(transaction.id)
            saved = Checkpoint(id=transaction.id, name=name, layers=old.layers, prefix=prefix, bytes=size)
            has_files = worktree and worktree.path.is_dir()
            saved = files.save(objects, worktree, saved) if worktree and has_files else datasets.put(objects, saved)
            datasets.copy_volumes(objects, old.prefix, objects, prefix)
            dataset = datasets.create(objects, transaction.id, old.layers, old.prefix)
            objects.remove([objects.get("container", DATABASE)], routine=True)  # It would write to a frozen layer.
        if inspection:
            server.move(objects, inspection, dataset)
    site.folder.trace("checkpoint", f"checkpoint {name}", "done")
    return _described(site, worktree, name, saved)


def listing(site: Site) -> list[Saved]:
    objects = objects_of(site)
    if any(site.folder.path.glob("checkpoints/*")):
        with site.locked():
            objects = objects_of(site)
            for note in upgrade.checkpoints_to_volumes(objects):
                site.emit("note", note)
    worktree = site.find_worktree(objects.owner)
    return [_described(site, worktree, *pair) for pair in datasets.named_checkpoints(objects.holding).items()]


def settled(site: Site) -> tuple[Objects, Dataset]:
    """The environment with nothing left half done, and its data."""
    for note in recover(site):
        site.emit("note", note)
    objects = objects_of(site)
    dataset = objects.holding.dataset
    if not dataset or not layers.are_whole(objects, dataset.layers):
        raise OrchError("not-ready", f"{site.id} has no finished database to save.", f"orch up {site.id}")
    site.learn_secrets(objects.holding)
    objects.tidy(objects.leftovers())
    return objects, dataset


def _described(site: Site, worktree: Worktree | None, name: str, saved: Checkpoint) -> Saved:
    is_at_ref = worktree and saved.commit and checkpoints.find(worktree, site.id, saved.name) == saved.commit
    where = checkpoints.ref_of(site.id, saved.name) if is_at_ref else saved.commit
    return Saved(name, saved.time, saved.bytes, where)
