"""`restore`: `up` on a checkpoint's data and files. The caller holds the lock."""

from dataclasses import replace
from functools import partial

from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Receipt
from orchestrator.git import checkpoints
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import datasets, files, layers
from orchestrator.lifecycle.data.replacement import provisioner_of, replacing, state_limits
from orchestrator.lifecycle.guard import protected_branch
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.up import up
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Checkpoint
from orchestrator.runtime.provisioner import Provisioner


def restore(
    handle: Handle, worktree: Worktree, request: Request, name: str, *, with_files: bool, force: bool
) -> Receipt:
    def load(source: Checkpoint, job: Job) -> None:
        if source.layers:
            dataset = replacement.switch(job, source.layers)
            datasets.copy_volumes(job.provisioner, source.prefix, job.provisioner, dataset.prefix)
        state_limits(job, "restored")

    provisioner = provisioner_of(handle)
    wanted = _find(provisioner, worktree, name, with_files=with_files)
    if wanted.commit and (branch := protected_branch(worktree, provisioner.inventory)):
        handle.emit("note", f"{branch} is protected, so the worktree's files are left as they are.")
        wanted = replace(wanted, commit=None)
    if wanted.commit:
        checkpoints.refuse_unfinished_operation(worktree)
    provisioner.tidy(provisioner.leftovers())
    try:
        with replacing(handle, "restore", force=force) as replacement:
            before = replacement.begin(provisioner, worktree, wanted.commit)
            if wanted.commit:
                files.restore(provisioner, worktree, wanted)
            receipt = up(
                handle, worktree, replace(request, replace_data=partial(load, wanted if wanted.layers else before))
            )
    except OrchError:
        handle.folder.trace("checkpoint", f"restore {name}", "failed")
        raise
    handle.folder.trace("checkpoint", f"restore {name}", "done")
    return receipt


def _find(provisioner: Provisioner, worktree: Worktree, name: str, *, with_files: bool) -> Checkpoint:
    """Where the data has gone with an earlier `down`, git may still have the files."""
    handle = provisioner.handle
    named = datasets.named_checkpoints(provisioner.inventory)
    numbered = {datasets.numbered_name(each): each for each in named.values() if each.number}
    if found := (numbered | named).get(name):
        if not layers.are_whole(provisioner, found.layers):
            message = f"The checkpoint {name} is damaged: one of its volumes has been removed from the engine."
            raise OrchError("restore-failed", message, "Choose another; `orch checkpoint --list` shows them.")
        return found if with_files else replace(found, commit=None)
    if with_files and (commit := checkpoints.find(worktree, handle.id, name)):
        handle.emit("note", f"The data of {name} went with an earlier `down`. Only its files are restored.")
        return Checkpoint(id="", name=name, layers=[], prefix="", commit=commit)
    known = ", ".join(named) or "none"
    raise OrchError("not-found", f"{handle.id} has no checkpoint {name}. It has: {known}.", "orch checkpoint --list")
