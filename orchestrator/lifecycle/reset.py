"""`reset`: `up` on a new dataset from the fixture. The caller holds the lock."""

from dataclasses import replace

from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import snapshots
from orchestrator.lifecycle.data.replacement import replacing, state_limits
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.up import up
from orchestrator.receipt import Receipt
from orchestrator.site import Site
from orchestrator.source import Scan


def reset(site: Site, worktree: Worktree, request: Request, scan: Scan | None = None, *, force: bool) -> Receipt:
    def back_to_fixture(job: Job) -> None:
        snapshot = snapshots.obtain(job)  # The services run on while it is built.
        replacement.begin(job.objects)
        replacement.switch(job, snapshot.layers, is_fixture=True)
        state_limits(job, "reset")

    site.existing()
    with replacing(site, "reset", force=force) as replacement:
        receipt = up(site, worktree, replace(request, replace_data=back_to_fixture), scan)
    site.folder.trace("checkpoint", "reset", "done")
    return receipt
