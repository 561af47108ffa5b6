"""`up` and `health`: the five phases, and what happens when the world changes under them."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module

from orchestrator.contract import loader
from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import PHASES, Receipt
from orchestrator.git.source import Scan, Source, SourceMoved
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.job import Job, PortTaken, Request, SchemaBehind
from orchestrator.lifecycle.phases import fixture, inspect, install, start
from orchestrator.lifecycle.run import Run, recorded
from orchestrator.lifecycle.services import status
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Transaction

ATTEMPTS = 12


def up(handle: Handle, worktree: Worktree, request: Request, scan: Scan | None = None) -> Receipt:
    """Brings the environment to ready, or raises. The caller holds its lock, and may have scanned the worktree."""
    loaded = request.contract or loader.load(worktree.path)
    may_rescan = True

    def attempt(run: Run, source: Source) -> None:
        nonlocal request, may_rescan
        with run.phase(inspect.PHASE):
            job = inspect.inspect(run, worktree, loaded, source, request)
        request = replace(request, head_start=None)
        if job.plan.live:  # The engine's next work is on what is there, and leaves a core free.
            job.tasks.once("psycopg", lambda: import_module("psycopg"))
        installing = job.tasks.once("install phase", lambda: install.install(job))
        if request.replace_data:
            installing.result()
            request.replace_data(job)
            request = replace(request, replace_data=None)
        has_written = fixture.prepare(job)
        installing.result()
        if has_written and may_rescan and job.plan.mode == "mount":
            may_rescan = False
            if Source.scan(worktree.path).manifest != source.manifest:
                raise SourceMoved("what a step wrote")
        try:
            _prove(job, start.starting(job))
        except SchemaBehind as error:
            if has_written or request.migrate or not job.plan.contract.migrate:
                raise
            request = replace(request, migrate=True)
            raise SourceMoved("the schema") from error

    return _until_settled(handle, worktree, PHASES, attempt, scan)


def health(handle: Handle, worktree: Worktree, request: Request, scan: Scan | None = None) -> Receipt:
    """Runs every check against the environment as it is. The caller holds its lock."""
    loaded = request.contract or loader.load(worktree.path)

    def attempt(run: Run, source: Source) -> None:
        with run.phase(inspect.PHASE):
            job = inspect.survey(run, worktree, loaded, source, request, handle.existing())
            for unfinished in job.provisioner.inventory.stored(Transaction):
                raise OrchError("not-ready", f"A {unfinished.verb} of the data did not finish.", f"orch up {handle.id}")
        status.begin(job)
        _prove(job, nullcontext())

    return _until_settled(handle, worktree, (PHASES[0], PHASES[-1]), attempt, scan)


@contextmanager
def lend(handle: Handle, worktree: Worktree, request: Request) -> Iterator[Job]:
    """The live environment and its plan, for work that gives no verdict and so leaves the receipt alone."""
    run, loaded = Run(handle, ()), request.contract or loader.load(worktree.path)
    with closing(run.access):
        try:
            yield inspect.survey(run, worktree, loaded, Source.scan(worktree.path), request, handle.existing())
        except SourceMoved as reason:
            raise OrchError("not-ready", f"{reason} changed just now.", "Run the command again.") from reason
        finally:
            run.wind_down()
            if run.provisioner:
                handle.folder.remember(busy=False)


def _prove(job: Job, starting: AbstractContextManager[None]) -> None:
    """The checks and their libraries load, and the browser starts, while the engine is busy."""
    with ExitStack() as stack:
        with starting:
            from orchestrator.lifecycle.phases import verify

            checker = stack.enter_context(verify.checker(job))
            job.tasks.once("warm", lambda: checker.warm(job.plan.contract.verify))
            import_module("psycopg")
        verify.verify(job, checker)


def _until_settled(
    handle: Handle,
    worktree: Worktree,
    phases: tuple[str, ...],
    attempt: Callable[[Run, Source], None],
    scan: Scan | None,
) -> Receipt:
    """Every phase is safe to rerun. So after a taken port or an edit in mid-run, it plans again and goes on."""
    with recorded(handle, phases) as run:
        for left in reversed(range(ATTEMPTS)):
            try:
                attempt(run, scan.result() if scan else Source.scan(worktree.path))
                break
            except (PortTaken, SourceMoved) as reason:
                if not left:
                    what = "Every port tried was taken" if isinstance(reason, PortTaken) else f"{reason} keeps changing"
                    raise OrchError("start-failed", f"{what}.", f"orch up {handle.id}") from reason
                run.wind_down()
                run.tasks, scan = concurrency.Background(), None
                time.sleep(0.03)
        handle.folder.remember(busy=False)
    return run.receipt
