"""`health`: the first phase and the last, on the environment as it is. The caller holds its lock."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import PHASES, Receipt
from orchestrator.git.source import Scan, Source, SourceMoved
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.components import Components
from orchestrator.lifecycle.phases import inspect
from orchestrator.lifecycle.request import Request
from orchestrator.lifecycle.run import Run, until_settled
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Transaction


def health(handle: Handle, worktree: Worktree, request: Request, scan: Scan | None = None) -> Receipt:
    def attempt(run: Run, source: Source) -> None:
        with run.phase(inspect.PHASE):
            parts = Components(run, inspect.as_it_is(run, worktree, source))
            if unfinished := parts.provisioner.inventory.stored(Transaction):
                message = f"A {unfinished[0].verb} of the data did not finish."
                raise OrchError("not-ready", message, f"orch up {handle.id}")
        parts.verifier.status.begin()
        with parts.verifier.checker() as checker:
            parts.verifier.warm(checker)
            parts.verifier.verify(checker)

    return until_settled(Run(handle, request, (PHASES[0], PHASES[-1])), worktree, attempt, scan)


@contextmanager
def without_receipt(handle: Handle, worktree: Worktree, request: Request) -> Iterator[Components]:
    """The live environment and its plan, for work that gives no verdict."""
    run = Run(handle, request)
    with closing(run.access):
        try:
            yield Components(run, inspect.as_it_is(run, worktree, Source.scan(worktree.path)))
        except SourceMoved as reason:
            raise OrchError("not-ready", f"{reason} changed just now.", "Run the command again.") from reason
        finally:
            run.wind_down()
            run.note_idle()
