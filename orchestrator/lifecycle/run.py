"""One run of `up` or `health`: its phases, evidence and receipt, and what happens when it fails."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace

from orchestrator.core import paths, state
from orchestrator.core.concurrency import Background, Cancelled
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.failures import explained, failure_of, masked
from orchestrator.core.receipt import Receipt, Result
from orchestrator.core.roles import BUILDER
from orchestrator.git.source import Scan, Source, SourceMoved
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import build_engine
from orchestrator.lifecycle.causes import name_cause
from orchestrator.lifecycle.request import Request
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.provisioner import Provisioner

ATTEMPTS = 12
_MACHINE_AT_FAULT = ("runtime-missing", "browser-missing", "engine-unreachable", "disk-full", "no-room")
_NOT_ABOUT_THE_ENVIRONMENT = ("ownership-conflict", "unsafe-target", "usage", "not-found", "invalid-contract")


class PlanAgain(Exception):
    """The world has changed under the plan. The text says what has gone wrong if that keeps happening."""


class Run:
    def __init__(self, handle: Handle, request: Request, phases: tuple[str, ...] = ()) -> None:
        self.handle = handle
        self.id = handle.id
        self.runtime = handle.runtime
        self.folder = handle.folder
        self.request = request
        self.receipt = Receipt.blank(handle.id)
        self.receipt.engine = handle.runtime.url
        self.receipt.phases = [Result(name) for name in phases]
        self.background = Background()
        self.provisioner: Provisioner | None = None
        """None until the ID is known to be this worktree's."""
        self.access = Access(handle.runtime, lambda: self.provisioner.inventory if self.provisioner else Inventory())
        self.taken_ports: set[int] = set()
        self.withheld: list[str] = []
        """The variables for which a cached step has stand-ins."""
        self.is_interrupted = False
        self.builds_for_cluster = False
        self._logs: dict[str, list[str]] = defaultdict(list)

    def building_on(self, engine: Runtime) -> "Run":
        """Its part on the engine that builds for a cluster. That has the same receipt, logs and threads."""
        part = copy(self)
        part.handle = replace(self.handle, runtime=engine)
        part.runtime = engine
        part.access = Access(engine, lambda: part.provisioner.inventory if part.provisioner else Inventory())
        part.builds_for_cluster = True
        return part

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        result = next(each for each in self.receipt.phases if each.name == name)
        began = time.monotonic()
        result.status = "blocked"
        self.handle.emit("start", phase=name)
        try:
            yield
            result.status = "passed"
        except OrchError as error:
            error.phase = error.phase or name  # Phases overlap, and one that waits on a failed one is only blocked.
            result.status = "failed" if error.phase == name else "blocked"
            raise
        finally:
            result.seconds = round(result.seconds + time.monotonic() - began, 3)
            self.handle.emit("done" if result.status == "passed" else "fail", result.status, name, result.seconds)

    def progress(self, phase: str) -> Progress:
        """What a step says as it is cut short is not passed on."""
        background = self.background

        def tell(line: str) -> None:
            if not background.is_cancelled:
                self.handle.emit("progress", line, phase)

        return tell

    def log(self, phase: str, text: str) -> None:
        """Adds to the phase's evidence."""
        self._logs[phase].append(text.rstrip())

    def note(self, text: str) -> None:
        if (text := self.handle.mask(text)) not in self.receipt.notes:
            self.receipt.notes.append(text)
            self.handle.emit("note", text)

    def limit(self, text: str) -> None:
        if text not in self.receipt.limits:
            self.receipt.limits.append(text)

    def wind_down(self, *, keep_builder: bool = False) -> None:
        """Ends the background work, and every step that it has started."""
        self.background.cancel()
        for patience in (0.5, 5, 5):  # A thread may be in the middle of making something, or wait on a step.
            settled = self.background.settle(patience)
            build_engine.clear(self.handle)
            if self.provisioner:
                left = self.provisioner.leftovers()
                self.provisioner.tidy(
                    [resource for resource in left if not (keep_builder and resource.role.startswith(BUILDER))]
                )
            if settled:
                return
            if self.provisioner:
                self.provisioner.end_commands()

    def note_idle(self) -> None:
        if self.provisioner:
            build_engine.clear(self.handle)
            with self.folder.updating() as record:
                record.busy = False

    def interrupt(self) -> None:
        """Ctrl-C for a run on another thread, which wakes because the step or check that it waits on is ended."""
        self.is_interrupted = True
        self.background.cancel()
        with suppress(OrchError):  # The run's own thread winds down too, and may get there first.
            if self.provisioner:
                self.provisioner.end_commands()
            self.wind_down()

    def finish(self, error: OrchError | None) -> None:
        receipt = self.receipt
        handle = self.handle
        keeps_record = not error or self.provisioner or error.code not in _NOT_ABOUT_THE_ENVIRONMENT
        if error and self.withheld and error.code == "install-failed":
            error.message += f" Its image is cached, so it has stand-ins for {paths.summary(self.withheld, 3)}."
        if error:
            receipt.status = "blocked" if error.code in _MACHINE_AT_FAULT else "failed"
            receipt.error = failure_of(masked(error, handle.mask), handle.folder if keeps_record else None)
            error.receipt = receipt
        else:
            receipt.status = "ready"
            receipt.user_path_ready = True
        if keeps_record:
            try:
                self._save()
            except OSError:
                if error:
                    self._retract()
                raise

    def _save(self) -> None:
        folder = self.handle.folder
        for phase in self.receipt.phases:
            if phase.status != "blocked":
                text = "\n".join([f"{phase.name}: {phase.status}", *self._logs[phase.name], ""])
                phase.evidence_id = folder.save_evidence(phase.name, self.handle.mask(text))
                folder.trace("phase", phase.name, phase.status, seconds=phase.seconds, evidence_id=phase.evidence_id)
        folder.create()
        state.write_json(folder.receipt, self.receipt.to_json())
        failure = self.receipt.error
        detail = f"{failure.code}: {failure.message}" if failure else ""
        evidence_id = failure.evidence_id if failure else None
        folder.trace("receipt", "verdict", self.receipt.status, evidence_id=evidence_id, detail=detail)

    def _retract(self) -> None:
        """A full disk takes no new file, yet the old receipt must not go on saying `ready`. Its space is reused."""
        compact = json.dumps(self.receipt.to_json(), separators=(",", ":")).encode()
        with self.handle.folder.receipt.open("r+b", buffering=0) as file:
            room = os.fstat(file.fileno()).st_size
            if len(compact) <= room:
                file.write(compact.ljust(room))


def until_settled(run: Run, worktree: Worktree, attempt: Callable[[Run, Source], None], scan: Scan | None) -> Receipt:
    """However the run ends, no step is left going and the receipt is saved. The caller holds the lock."""
    run.handle.interrupt = run.interrupt
    try:
        _attempts(run, worktree, attempt, scan)
        run.note_idle()
        run.finish(None)
    except BaseException as cause:
        error = explained(Cancelled() if run.is_interrupted else cause)
        name_cause(error, worktree, run.id)
        run.receipt.user_path_ready = False
        with suppress(OrchError, OSError):
            run.wind_down(keep_builder=error.code in ("migration-failed", "seed-failed"))
        with suppress(OrchError, OSError):
            run.finish(error)
        if error is cause or isinstance(cause, KeyboardInterrupt):
            raise
        raise error from cause
    finally:
        run.handle.interrupt = lambda: None
        run.access.close()
    return run.receipt


def _attempts(run: Run, worktree: Worktree, attempt: Callable[[Run, Source], None], scan: Scan | None) -> None:
    """Every phase is safe to rerun. So after a taken port or an edit in mid-run, it plans again and goes on."""
    for left in reversed(range(ATTEMPTS)):
        try:
            attempt(run, scan.result() if scan else Source.scan(worktree.path))
            return
        except (PlanAgain, SourceMoved) as reason:
            if not left:
                what = f"{reason} keeps changing" if isinstance(reason, SourceMoved) else reason
                raise OrchError("start-failed", f"{what}.", f"orch up {run.id}") from reason
            run.wind_down()
            run.background = Background()
            scan = None
            time.sleep(0.03)
