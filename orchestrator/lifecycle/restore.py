"""`restore`: `up` on a checkpoint's data and files. The caller holds the lock."""

from dataclasses import replace
from functools import partial

from orchestrator.errors import OrchError
from orchestrator.git import checkpoints
from orchestrator.git.worktree import Worktree
from orchestrator.guard import protected_branch
from orchestrator.labels import Checkpoint
from orchestrator.lifecycle.data import datasets, files, layers
from orchestrator.lifecycle.data.replacement import objects_of, replacing, state_limits
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.up import up
from orchestrator.objects import Objects
from orchestrator.receipt import Receipt
from orchestrator.site import Site


def restore(site: Site, worktree: Worktree, request: Request, name: str, *, with_files: bool, force: bool) -> Receipt:
    def load(source: Checkpoint, job: Job) -> None:
        if source.layers:
            dataset = replacement.switch(job, source.layers)
            datasets.copy_volumes(job.objects, source.prefix, job.objects, dataset.prefix)
        state_limits(job, "restored")

    objects = objects_of(site)
    wanted = _find(objects, worktree, name, with_files=with_files)
    if wanted.commit and (branch := protected_branch(worktree, objects.holding)):
        site.emit("note", f"{branch} is protected, so the worktree's files are left as they are.")
        wanted = replace(wanted, commit=None)
    if wanted.commit:
        checkpoints.refuse_unfinished_operation(worktree)
    objects.tidy(objects.leftovers())
    try:
        with replacing(site, "restore", force=force) as replacement:
            before = replacement.begin(objects, worktree, wanted.commit)
            if wanted.commit:
                files.restore(objects, worktree, wanted)
            receipt = up(
                site, worktree, replace(request, replace_data=partial(load, wanted if wanted.layers else before))
            )
    except OrchError:
        site.folder.trace("checkpoint", f"restore {name}", "failed")
        raise
    site.folder.trace("checkpoint", f"restore {name}", "done")
    return receipt


def _find(objects: Objects, worktree: Worktree, name: str, *, with_files: bool) -> Checkpoint:
    """Where the data has gone with an earlier `down`, git may still have the files."""
    site = objects.site
    named = datasets.named_checkpoints(objects.holding)
    numbered = {datasets.numbered_name(each): each for each in named.values() if each.number}
    if found := (numbered | named).get(name):
        if not layers.are_whole(objects, found.layers):
            message = f"The checkpoint {name} is damaged: one of its volumes has been removed from the engine."
            raise OrchError("restore-failed", message, "Choose another; `orch checkpoint --list` shows them.")
        return found if with_files else replace(found, commit=None)
    if with_files and (commit := checkpoints.find(worktree, site.id, name)):
        site.emit("note", f"The data of {name} went with an earlier `down`. Only its files are restored.")
        return Checkpoint(id="", name=name, layers=[], prefix="", commit=commit)
    known = ", ".join(named) or "none"
    raise OrchError("not-found", f"{site.id} has no checkpoint {name}. It has: {known}.", "orch checkpoint --list")
