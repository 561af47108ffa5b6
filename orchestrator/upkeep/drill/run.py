"""The drill's steps, and what happens when one fails."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from orchestrator.checks.target import Outcome
from orchestrator.contract.loader import Loaded, load
from orchestrator.core import concurrency, locks
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.failures import explained, failure_of
from orchestrator.core.receipt import ResourceMap, Result
from orchestrator.core.state import StateFolder
from orchestrator.git.worktree import Worktree
from orchestrator.runtime import endpoints
from orchestrator.upkeep.drill import separation
from orchestrator.upkeep.drill.bystanders import Bystanders
from orchestrator.upkeep.drill.remains import SIDES, Remains
from orchestrator.upkeep.drill.report import Report
from orchestrator.upkeep.drill.side import Side

_LIMITS = (
    "Both environments ran on a copy of the files, so a mounted worktree was not exercised.",
    "Published ports were tried at the address that they are published on, not at `host.docker.internal`.",
)
_NO_BOTH = "The contract has no `drill.both`, so no check looked for one change in the other environment."


def run(folder: Path | None = None, *, listener: Listener = ignore) -> Report:
    """Drills the contract and the present files of the worktree at `folder`.

    A failure is raised once all is cleared up, with the report as its `partial`.
    """
    worktree = Worktree.at(folder or Path.cwd())
    loaded = load(worktree.path)
    remains = Remains(StateFolder(f"drill-{os.urandom(4).hex()}", worktree.repository), endpoints.current())
    with closing(endpoints.connect(remains.endpoint)) as runtime:
        _ = runtime.info  # With no engine, nothing is made.
    for earlier in Remains.abandoned():
        with locks.if_free(earlier.own.lock_name) as is_free:
            if is_free and earlier.endpoint == remains.endpoint:
                listener(Event("note", f"Removing what {earlier.own.environment} left when it was killed."))
                earlier.remove(listener)
    with locks.held(remains.own.lock_name):
        return _Drill(worktree, loaded, remains, listener).run()


class _Drill:
    def __init__(self, worktree: Worktree, loaded: Loaded, remains: Remains, listener: Listener) -> None:
        self._remains = remains
        self._listener = listener
        self._stack = ExitStack()
        self._sides = [Side(name, remains.folder(name).environment, worktree, loaded, listener) for name in SIDES]
        self._maps: list[ResourceMap] = []
        self._error: OrchError | None = None
        contract = loaded.contract
        self._report = Report(
            contract.name or worktree.repository_name,
            str(remains.begin()),
            {side.name: side.id for side in self._sides},
            limits=[*_LIMITS, *([_NO_BOTH] if contract.drill and not contract.drill.both else [])],
        )

    def run(self) -> Report:
        steps: list[tuple[str, Code, Callable[[], Outcome]]] = [
            ("up", "not-ready", self._up),
            ("change", "not-ready", partial(self._on_both, Side.change)),
            ("changes-apart", "isolation-failed", partial(self._on_both, Side.has_only_its_change)),
            ("nothing-shared", "isolation-failed", lambda: separation.shares_nothing(self._sides, self._maps)),
            ("unreachable", "isolation-failed", lambda: separation.cannot_reach(self._sides)),
            ("plant-bystanders", "start-failed", lambda: self._bystanders.check()),
            ("down-a", "cleanup-incomplete", self._down_first),
            ("bystanders-unharmed", "isolation-failed", lambda: self._bystanders.check()),
            ("b-still-works", "isolation-failed", self._second_works),
        ]
        self._report.steps = [*(Result(name) for name, _, _ in steps), Result("clean-up")]
        try:
            for result, (_, code, work) in zip(self._report.steps, steps, strict=False):
                if not self._step(result, code, work):
                    break
        finally:
            self._step(self._report.steps[-1], "cleanup-incomplete", self._clean_up)
        self._report.status = "failed" if self._error else "passed"
        self._report.save()
        if self._error:
            raise self._error
        return self._report

    def _step(self, result: Result, code: Code, work: Callable[[], Outcome]) -> bool:
        """Whether the drill can go on. It does after a bad finding, but not after a step that could not be done."""
        began = time.monotonic()
        error = None
        try:
            self._listener(Event("start", phase=result.name))
            outcome = work()
        except (Exception, KeyboardInterrupt) as cause:
            error = explained(cause)
            outcome = Outcome(False, error.message, error.output)
        result.seconds = round(time.monotonic() - began, 3)
        result.status = "passed" if outcome.passed else "failed"
        result.summary = outcome.summary
        evidence = outcome.evidence
        for side in self._sides:
            result.summary = side.handle.mask(result.summary)
            evidence = side.handle.mask(evidence)
        log = str(self._report.save_evidence(result, evidence))
        if not (outcome.passed or self._error):
            message = f"The drill failed at {result.name}: {result.summary}"
            # An environment's own repairs name an ID that is gone by the time they are read.
            is_general = error and not any(side.id in error.repair for side in self._sides)
            repair = error.repair if error and is_general else "Read the log, fix the cause, then run `orch drill`."
            self._error = OrchError(error.code if error else code, message, repair, output=evidence)
            self._report.error = replace(failure_of(self._error), evidence_id=result.evidence_id, log=log)
            self._error.partial = self._report
            self._error.repair = repair.replace("the log", log)
        self._listener(Event("done" if outcome.passed else "fail", result.status, result.name, seconds=result.seconds))
        return not error

    def _up(self) -> Outcome:
        futures = [concurrency.spawn(side.environment.up) for side in self._sides]
        try:
            wait(futures)
        except BaseException:  # Only this thread hears of Ctrl-C, and a run that has not begun cannot be told yet.
            while wait(futures, timeout=0.05).not_done:
                concurrency.each(lambda side: side.handle.interrupt(), self._sides)
            raise
        self._maps = [resources for future in futures if (resources := future.result().resources)]
        return Outcome(True, f"{' and '.join(side.id for side in self._sides)} are ready")

    def _on_both(self, work: Callable[[Side], Outcome]) -> Outcome:
        return _joined({side.name: work(side) for side in self._sides})

    @cached_property
    def _bystanders(self) -> Bystanders:
        """They are planted when they are first checked."""
        return Bystanders(self._remains, self._sides[0], self._stack)

    def _down_first(self) -> Outcome:
        first = self._sides[0]
        resources = first.handle.existing().resources
        first.end_checks()
        self._report.save_receipt(first.name, first.handle.folder)
        targets = first.environment.down().targets
        self._report.removed += targets
        left = [resource.name for resource in resources if first.handle.runtime.find(resource.kind, resource.id)]
        left += [path for path in self._maps[0].paths.values() if Path(path).exists()]
        summary = f"{', '.join(left)} is still there" if left else f"{len(targets)} targets are gone"
        return Outcome(not left, summary, "\n".join(f"{each.result} {each.kind} {each.name}" for each in targets))

    def _second_works(self) -> Outcome:
        second = self._sides[1]
        kept = second.has_only_its_change()
        second.end_checks()
        checks = second.environment.health().checks
        evidence = "\n".join(f"{each.name}: {each.summary}" for each in checks)
        return _joined({"data": kept, "health": Outcome(True, f"{len(checks)} checks pass", evidence)})

    def _clean_up(self) -> Outcome:
        try:
            with self._stack:
                for side in self._sides:
                    self._stack.callback(side.environment.close)
                    self._stack.callback(side.end_checks)
                for side in self._sides:
                    self._report.save_receipt(side.name, side.handle.folder)
        finally:
            targets = self._remains.remove(self._listener)
            self._report.removed += targets
        evidence = "\n".join(f"{each.kind} {each.name}" for each in targets)
        return Outcome(True, f"{len(targets)} targets are gone", evidence)


def _joined(named: Mapping[str, Outcome]) -> Outcome:
    return Outcome(
        all(each.passed for each in named.values()),
        "; ".join(f"{name}: {each.summary}" for name, each in named.items()),
        "\n\n".join(f"== {name} ==\n{each.evidence}" for name, each in named.items()),
    )
