"""`restore`: `up` on a checkpoint's data and files. The caller holds the lock."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.core.errors import OrchError
from orchestrator.git import checkpoints
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import datasets, files
from orchestrator.lifecycle.data.recovery import recover
from orchestrator.lifecycle.data.replacement import replacing, state_limits
from orchestrator.lifecycle.guard import protected_branch
from orchestrator.runtime.cached_layers import are_whole
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Checkpoint
from orchestrator.runtime.provisioner import Provisioner

if TYPE_CHECKING:
    from orchestrator.core.receipt import Receipt
    from orchestrator.lifecycle.components import Components
    from orchestrator.lifecycle.request import Request


def restore(
    handle: Handle, worktree: Worktree, request: Callable[[], Request], name: str, *, with_files: bool, force: bool
) -> Receipt:
    """`request` is called once the files are restored, as the contract is among them."""

    def load(source: Checkpoint, parts: Components) -> None:
        if source.layers:
            dataset = replacement.switch(parts.run, parts.provisioner, source.layers)
            datasets.copy_volumes(parts.provisioner, source.prefix, parts.provisioner, dataset.prefix)
        state_limits(parts.run, parts.plan, "restored")

    notes = recover(handle)
    provisioner = Provisioner.of(handle)
    wanted = _find(provisioner, worktree, name, with_files=with_files)
    if wanted.commit and (branch := protected_branch(worktree, provisioner.inventory)):
        handle.emit("note", f"{branch} is protected, so the worktree's files are left as they are.")
        wanted = replace(wanted, commit=None)
    if wanted.commit:
        checkpoints.refuse_unfinished_operation(worktree)
    provisioner.tidy()
    try:
        with replacing(handle, "restore", force=force) as replacement:
            before = replacement.begin(provisioner, worktree, wanted.commit)
            if wanted.commit:
                files.restore(provisioner, worktree, wanted)
            source = wanted if wanted.layers else before
            from orchestrator.lifecycle.up import up  # It loads while the database stops.

            asked = replace(request(), notes=notes)
            replacement.await_stop()
            receipt = up(handle, worktree, asked, replace_data=partial(load, source))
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
        if not are_whole(provisioner.runtime, found.layers):
            message = f"The checkpoint {name} is damaged: one of its volumes has been removed from the engine."
            raise OrchError("restore-failed", message, "Choose another; `orch checkpoint --list` shows them.")
        return found if with_files else replace(found, commit=None)
    if with_files and (commit := checkpoints.find(worktree, handle.id, name)):
        handle.emit("note", f"The data of {name} went with an earlier `down`. Only its files are restored.")
        return Checkpoint(id="", name=name, layers=[], prefix="", commit=commit)
    known = ", ".join(named) or "none"
    raise OrchError("not-found", f"{handle.id} has no checkpoint {name}. It has: {known}.", "orch checkpoint --list")
