"""`reset`: `up` on a new dataset from the fixture. The caller holds the lock."""

from orchestrator.core.receipt import Receipt
from orchestrator.git.source import Scan
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.components import Components
from orchestrator.lifecycle.data.replacement import replacing, state_limits
from orchestrator.lifecycle.request import Request
from orchestrator.lifecycle.up import up
from orchestrator.runtime.handle import Handle


def reset(handle: Handle, worktree: Worktree, request: Request, scan: Scan | None = None, *, force: bool) -> Receipt:
    def back_to_fixture(parts: Components) -> None:
        snapshot = parts.snapshots.obtain()  # The services run on while it is built.
        replacement.begin(parts.provisioner)
        replacement.switch(parts.run, parts.provisioner, snapshot.layers, is_fixture=True)
        state_limits(parts.run, parts.plan, "reset")

    handle.existing()
    with replacing(handle, "reset", force=force) as replacement:
        receipt = up(handle, worktree, request, scan, back_to_fixture)
    handle.folder.trace("checkpoint", "reset", "done")
    return receipt
