"""The tasks on this machine as they happen: what `orch tasks` and `orch ui` list, follow and cancel.

The process that runs a task writes its state and its log under `ORCH_HOME`, and holds a lock for as long as it lives.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from orchestrator.core import identity, locks, records, settings, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event
from orchestrator.core.judgement import Judgement, Status, running_lock
from orchestrator.core.records import Record

_STATE = "state.json"
_LOG = "output.log"
_CANCEL = "cancel"
_PIECE_BYTES = 1 << 18
_LOG_BYTES = 32 << 20
"""Past this size the log takes no more of the agent's lines."""


@dataclass
class TaskState(Record):
    id: str
    repository: str
    git_dir: str
    branch: str
    version: int = 1
    state: Literal["queued", "running", "done", "failed"] = "queued"
    stage: str = ""
    status: Status | None = None
    """The judgement's, once the task is over."""
    reason: str = ""
    """What it waits for, why its last attempt failed, or its verdict."""
    attempt: int = 0
    attempts: int = 1
    queued: str = field(default_factory=records.now)
    started: str | None = None
    ended: str | None = None
    base: str | None = None
    candidate: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state in ("done", "failed")

    @property
    def folder(self) -> Path:
        return _folder(self.id, self.repository)


def tasks(repository: str = "*") -> list[TaskState]:
    """Those of one clone or of all, the oldest first."""
    found = filter(None, map(_current, settings.home().glob(f"tasks/*-{repository}")))
    return sorted(found, key=lambda task: (task.queued, task.id))


def find(task_id: str, repository: str) -> TaskState:
    if task := _current(_folder(identity.checked(task_id), identity.checked(repository, "repository key"))):
        return task
    raise OrchError("not-found", f"This clone has no task {task_id}.", "Run `orch tasks` to see what there is.")


def is_running(task_id: str, repository: str) -> bool:
    return locks.is_held(running_lock(task_id, repository))


def output(task: TaskState, offset: int = 0) -> tuple[str, int]:
    """Some whole lines of the task's masked log from a byte on, and where the next begin."""
    with (task.folder / _LOG).open("rb") as log:
        log.seek(offset)
        piece = log.read(_PIECE_BYTES)
    piece = piece[: piece.rfind(b"\n") + 1 or None]
    return piece.decode(errors="replace"), offset + len(piece)


def tail(task: TaskState) -> str:
    """The end of its log, in whole lines."""
    start = max((task.folder / _LOG).stat().st_size - _PIECE_BYTES, 0)
    text, _ = output(task, start)
    return text.partition("\n")[2] if start else text


def follow(task: TaskState) -> Iterator[str]:
    """The log from its beginning, until the task is over."""
    offset = 0
    while True:
        is_over = find(task.id, task.repository).is_over
        text, offset = output(task, offset)
        if text:
            yield text
        elif is_over:
            return
        else:
            time.sleep(0.2)


def cancel(task: TaskState) -> None:
    """Asks the task's process to end it, and does not wait. The worktree stays, as after any failure."""
    if find(task.id, task.repository).is_over:
        raise OrchError("usage", f"The task {task.id} has ended already.", "Run `orch tasks` to see how.")
    (task.folder / _CANCEL).touch()


@dataclass
class Tracker:
    """The running task's side of the board."""

    task: TaskState

    @property
    def is_cancelled(self) -> bool:
        return (self.task.folder / _CANCEL).exists()

    @contextmanager
    def listed(self) -> Iterator[None]:
        """Puts the task on the board, in place of an earlier run's entry."""
        folder = self.task.folder
        with locks.held(running_lock(self.task.id, self.task.repository)):
            state.root("tasks")
            folder.mkdir(exist_ok=True)
            (folder / _CANCEL).unlink(missing_ok=True)
            (folder / _LOG).write_text("")
            self.save()
            yield

    def start(self) -> None:
        self.task.state = "running"
        self.task.started = records.now()
        self.task.reason = ""
        self.save()

    def save(self) -> None:
        state.write_json(self.task.folder / _STATE, asdict(self.task))

    def hear(self, event: Event) -> None:
        text = f"{event.kind} {event.message}" if event.kind in ("start", "done", "fail") else event.message
        with (self.task.folder / _LOG).open("a", encoding="utf-8", errors="replace") as log:
            if event.kind != "progress" or log.tell() < _LOG_BYTES:
                log.write(f"[{event.phase or event.kind}] {text.rstrip()}\n")

    def end(self, judgement: Judgement) -> None:
        self.hear(Event("note", judgement.summary, judgement.status))
        task = self.task
        task.state = "done" if judgement.status == "done" else "failed"
        task.stage = ""
        task.status = judgement.status
        task.reason = judgement.summary
        task.ended = records.now()
        task.base = judgement.base
        task.candidate = judgement.candidate
        self.save()


def _folder(task_id: str, repository: str) -> Path:
    return settings.home() / "tasks" / f"{task_id}-{repository}"


def _current(folder: Path) -> TaskState | None:
    task = _read(folder)
    if not task or task.is_over:
        return task
    with locks.if_free(running_lock(task.id, task.repository)) as is_free:
        task = _read(folder)  # It may have ended just now.
    if task and is_free and not task.is_over:
        reason = "orch was killed before it gave a verdict. The same command resumes the task."
        return replace(task, state="failed", stage="", status="killed", reason=reason)
    return task


def _read(folder: Path) -> TaskState | None:
    try:
        return records.read(TaskState, state.read_json(folder / _STATE), f"The task in {folder}")
    except TypeError:  # It is missing or damaged.
        return None
