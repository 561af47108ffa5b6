"""One run of `up` or `health`: its phases, evidence and receipt, and what happens when it fails."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from orchestrator.core import paths, state
from orchestrator.core.concurrency import Background, Cancelled
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.failures import explained, failure_of, masked
from orchestrator.core.receipt import Receipt, Result
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import BUILDER, Inventory
from orchestrator.runtime.provisioner import Provisioner

_MACHINE_AT_FAULT = ("runtime-missing", "browser-missing", "engine-unreachable", "disk-full")
_NOT_ABOUT_THE_ENVIRONMENT = ("ownership-conflict", "unsafe-target", "usage", "not-found", "invalid-contract")


class Run:
    def __init__(self, handle: Handle, phases: tuple[str, ...]) -> None:
        self.handle = handle
        self.receipt = Receipt.blank(handle.id)
        self.receipt.engine = handle.engine.endpoint.url
        self.receipt.phases = [Result(name) for name in phases]
        self.tasks = Background()
        self.provisioner: Provisioner | None = None
        """None until the ID is known to be this worktree's."""
        self.access = Access(handle.engine, lambda: self.provisioner.inventory if self.provisioner else Inventory())
        self.taken_ports: set[int] = set()
        self.withheld: list[str] = []
        """The variables for which a cached step has stand-ins."""
        self.is_interrupted = False
        self._logs: dict[str, list[str]] = defaultdict(list)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        result = next(each for each in self.receipt.phases if each.name == name)
        began, result.status = time.monotonic(), "blocked"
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
        return partial(self.handle.emit, "progress", phase=phase)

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
        self.tasks.cancel()
        for patience in (0.5, 5, 5):  # A task may be in the middle of making something, or wait on a step.
            settled = self.tasks.settle(patience)
            if self.provisioner:
                left = self.provisioner.leftovers()
                self.provisioner.tidy(
                    [resource for resource in left if not (keep_builder and resource.role == BUILDER)]
                )
            if settled:
                return
            if self.provisioner:
                self.provisioner.end_commands()

    def interrupt(self) -> None:
        """Ctrl-C for a run on another thread, which wakes because the step or check that it waits on is ended."""
        self.is_interrupted = True
        self.tasks.cancel()
        with suppress(OrchError):  # The run's own thread winds down too, and may get there first.
            if self.provisioner:
                self.provisioner.end_commands()
            self.wind_down()

    def finish(self, error: OrchError | None) -> None:
        receipt, handle = self.receipt, self.handle
        keeps_record = not error or self.provisioner or error.code not in _NOT_ABOUT_THE_ENVIRONMENT
        if error and self.withheld and error.code == "install-failed":
            error.message += f" Its image is cached, so it has stand-ins for {paths.summary(self.withheld, 3)}."
        if error:
            receipt.status = "blocked" if error.code in _MACHINE_AT_FAULT else "failed"
            receipt.error = failure_of(masked(error, handle.mask), handle.folder if keeps_record else None)
            error.receipt = receipt
        else:
            receipt.status, receipt.user_path_ready = "ready", True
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
        detail, evidence_id = (f"{failure.code}: {failure.message}", failure.evidence_id) if failure else ("", None)
        folder.trace("receipt", "verdict", self.receipt.status, evidence_id=evidence_id, detail=detail)

    def _retract(self) -> None:
        """A full disk takes no new file, yet the old receipt must not go on saying `ready`. Its space is reused."""
        compact = json.dumps(self.receipt.to_json(), separators=(",", ":")).encode()
        with self.handle.folder.receipt.open("r+b", buffering=0) as file:
            if len(compact) <= (room := os.fstat(file.fileno()).st_size):
                file.write(compact.ljust(room))


@contextmanager
def recorded(handle: Handle, phases: tuple[str, ...]) -> Iterator[Run]:
    """However the run ends, no step is left going and the receipt is saved. The caller holds the lock."""
    run = Run(handle, phases)
    handle.interrupt = run.interrupt
    try:
        try:
            yield run
            run.finish(None)
        except BaseException as cause:
            error = explained(Cancelled() if run.is_interrupted else cause)
            run.receipt.user_path_ready = False
            with suppress(OrchError, OSError):
                run.wind_down(keep_builder=error.code in ("migration-failed", "seed-failed"))
            with suppress(OrchError, OSError):
                run.finish(error)
            if error is cause or isinstance(cause, KeyboardInterrupt):
                raise
            raise error from cause
    finally:
        handle.interrupt = lambda: None
        run.access.close()
