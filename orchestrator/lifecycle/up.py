"""`up`: the five phases. The caller holds the environment's lock."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.core import concurrency
from orchestrator.core.receipt import PHASES, Receipt
from orchestrator.git.source import Scan, Source
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.phases.inspect import inspect
from orchestrator.lifecycle.request import Request
from orchestrator.lifecycle.run import PlanAgain, Run, until_settled
from orchestrator.lifecycle.slowest import tell_slowest
from orchestrator.runtime.handle import Handle

if TYPE_CHECKING:
    from orchestrator.lifecycle.components import Components

ReplaceData = Callable[["Components"], None]
"""Makes the dataset that the run goes on with, once the install has succeeded."""


def up(
    handle: Handle,
    worktree: Worktree,
    request: Request,
    scan: Scan | None = None,
    replace_data: ReplaceData | None = None,
) -> Receipt:
    """Brings the environment to ready, or raises."""
    return until_settled(Run(handle, request, PHASES), worktree, _Up(worktree, replace_data).attempt, scan)


@dataclass
class _Up:
    worktree: Worktree
    replace_data: ReplaceData | None
    has_rescanned: bool = False

    def attempt(self, run: Run, source: Source) -> None:
        """The phases overlap in four ways, and in no other.

        `install` runs beside `prepare-fixture`, whose steps wait for the app's image when they need it. Code and the
        browser load while the engine is busy. The app may start early, as `early_start.py` says. And the steps'
        containers are removed beside all that comes before the isolation check.
        """
        inspection = inspect(run, self.worktree, source, lambda: import_module("orchestrator.lifecycle.components"))
        from orchestrator.lifecycle.components import Components
        from orchestrator.lifecycle.phases.install import install
        from orchestrator.lifecycle.phases.migrations import SchemaBehind
        from orchestrator.lifecycle.phases.start import start

        parts = Components(run, inspection)
        installing = run.background.spawn(lambda: install(run, parts.images, parts.volumes))
        with parts.verifier.checker() as checker:
            replace_data = self.replace_data
            if replace_data:
                installing.result()
                replace_data(parts)
                self.replace_data = None
            preparing = run.background.spawn(lambda: parts.fixture.prepare(is_replaced=bool(replace_data)))
            concurrency.wait_for([installing, preparing])
            has_run_steps = preparing.result()
            parts.completion.early_start.await_container()
            if has_run_steps and parts.plan.mode == "mount":
                self._notice_written_files(source)
            tell_slowest(run, parts.steps.seconds)
            tidying = start(run, parts.services, parts.volumes, parts.images, lambda: parts.verifier.warm(checker))
            try:
                parts.verifier.verify(checker, tidying)
            except SchemaBehind as error:
                if has_run_steps or run.request.migrate or not parts.plan.contract.migrate:
                    raise
                run.request = replace(run.request, migrate=True)
                raise PlanAgain("The schema keeps changing") from error
            parts.completion.early_start.learn(parts.steps.seconds.get("seed"))

    def _notice_written_files(self, source: Source) -> None:
        """What a step has written in the worktree is part of what the services start with."""
        if not self.has_rescanned:
            self.has_rescanned = True
            if Source.scan(self.worktree.path).manifest != source.manifest:
                raise PlanAgain("What a step writes keeps changing")
