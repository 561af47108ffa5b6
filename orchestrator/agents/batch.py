"""`orch task`: runs the tasks of one command, a few at a time and each after the one that it waits for."""

import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from orchestrator.agents.assignment import Assignment
from orchestrator.agents.cancelling import POLL_SECONDS, Cancellation
from orchestrator.agents.task import Batch, Task
from orchestrator.core import concurrency
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.judgement import Judgement, NotDone
from orchestrator.git import adding
from orchestrator.git.base import resolve_base
from orchestrator.git.worktree import Worktree

_WIND_DOWN_SECONDS = 60


def run_tasks(
    assignments: Sequence[Assignment],
    *,
    folder: Path | str | None = None,
    jobs: int = 1,
    watch_primary: bool = True,
    listener: Listener = ignore,
) -> list[Judgement]:
    """Runs or resumes each task, `jobs` at a time. One that fails stops only those that wait for it."""
    here = Worktree.at(Path(folder or Path.cwd()))
    origin = adding.primary_of(here) or here  # The caller's own worktree may be one that is about to go.
    resolve = partial(resolve_base, here, note=lambda text: listener(Event("note", text)))
    is_interrupted = threading.Event()
    queue = _Queue(assignments, jobs)
    stdin = None if len(assignments) == 1 else subprocess.DEVNULL
    starting_point = concurrency.Once(concurrency.Background(), resolve)
    batch = Batch(origin, stdin, watch_primary, starting_point, is_interrupted.is_set, queue.turn, listener)

    def run(assignment: Assignment) -> Judgement:
        task = Task(assignment, batch)
        try:
            return task.run()
        finally:
            queue.leave(task.judgement)

    if len(assignments) == 1:
        return [run(assignments[0])]
    futures = [concurrency.spawn(partial(run, each)) for each in assignments]
    try:
        wait(futures)
    except BaseException:  # Only this thread hears of Ctrl-C.
        is_interrupted.set()
        wait(futures, _WIND_DOWN_SECONDS)
        raise
    return [future.result() for future in futures]


class _Queue:
    """Tasks start in the order of their file. One that waits for another takes no slot meanwhile."""

    def __init__(self, assignments: Sequence[Assignment], jobs: int) -> None:
        self._waiting = {each.id: each.after for each in assignments}
        self._free = jobs
        self._ended: dict[str, Judgement] = {}
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, assignment: Assignment, cancellation: Cancellation) -> Iterator[str | None]:
        """Waits for a slot. Gives the commit of the task that it waits for, if it does."""
        with self._changed:
            while assignment.id not in self._next():
                cancellation.check()
                self._changed.wait(POLL_SECONDS)
            del self._waiting[assignment.id]
            self._free -= 1
        try:
            earlier = self._ended[assignment.after] if assignment.after else None
            if earlier and earlier.status not in ("done", "cleanup-incomplete"):
                message = f"It waits for {assignment.after}, which ended as {earlier.status}."
                raise NotDone("blocked", message, "Run the file again once that can pass.")
            yield earlier.candidate if earlier else None
        finally:
            with self._changed:
                self._free += 1

    def leave(self, judgement: Judgement) -> None:
        with self._changed:
            self._waiting.pop(judgement.environment_id, None)
            self._ended[judgement.environment_id] = judgement
            self._changed.notify_all()

    def _next(self) -> list[str]:
        return [name for name, after in self._waiting.items() if not after or after in self._ended][: self._free]
