"""Tells the listener of a task's stages, and keeps them in its environment's trace."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.agents.judgement import FILE, Judgement, Ran
from orchestrator.core import state
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import explained
from orchestrator.runtime.handle import Handle


@dataclass
class Stage:
    name: str
    began: float
    detail: str = ""
    evidence_id: str | None = None


@dataclass(frozen=True)
class Journal:
    handle: Handle
    pause: Callable[[], None]
    """Raises once the run has been cancelled."""

    @contextmanager
    def stage(self, name: str) -> Iterator[Stage]:
        self.pause()
        stage, result = Stage(name, time.monotonic()), "failed"
        self.handle.emit("start", phase=name)
        try:
            yield stage
            result = "passed"
        except BaseException as error:
            stage.detail = explained(error).message
            if isinstance(error, OrchError):
                error.evidence_id = stage.evidence_id or error.evidence_id
            raise
        finally:
            seconds, detail = time.monotonic() - stage.began, self.handle.mask(stage.detail)
            self.handle.emit("done" if result == "passed" else "fail", result, name, seconds)
            self.handle.folder.trace(
                "task", name, result, seconds=seconds, evidence_id=stage.evidence_id, detail=detail
            )

    def ran(self, name: str, command: Sequence[str], exit_code: int, seconds: float, text: str) -> Ran:
        """Saves a command's output as evidence."""
        mask = self.handle.mask
        evidence_id = self.handle.folder.save_evidence(name, mask(text))
        return Ran([mask(word) for word in command], exit_code, round(seconds, 3), evidence_id)

    def conclude(self, judgement: Judgement) -> None:
        folder = self.handle.folder
        evidence_id = judgement.error.evidence_id if judgement.error else None
        folder.trace("task", "judgement", judgement.status, evidence_id=evidence_id, detail=judgement.summary)
        state.write_json(folder.path / FILE, judgement.to_json())
