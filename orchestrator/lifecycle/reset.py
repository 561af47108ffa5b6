"""`reset`: `up` on a new dataset from the fixture. The caller holds the lock."""

from dataclasses import replace

from orchestrator.core.receipt import Receipt
from orchestrator.git.source import Scan
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import snapshots
from orchestrator.lifecycle.data.replacement import replacing, state_limits
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.up import up
from orchestrator.runtime.handle import Handle


def reset(handle: Handle, worktree: Worktree, request: Request, scan: Scan | None = None, *, force: bool) -> Receipt:
    def back_to_fixture(job: Job) -> None:
        snapshot = snapshots.obtain(job)  # The services run on while it is built.
        replacement.begin(job.provisioner)
        replacement.switch(job, snapshot.layers, is_fixture=True)
        state_limits(job, "reset")

    handle.existing()
    with replacing(handle, "reset", force=force) as replacement:
        receipt = up(handle, worktree, replace(request, replace_data=back_to_fixture), scan)
    handle.folder.trace("checkpoint", "reset", "done")
    return receipt
