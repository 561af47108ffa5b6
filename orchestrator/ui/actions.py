"""Start, stop and cancel. The first two take seconds or minutes, so they go on after their request is answered."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from orchestrator.agents import board
from orchestrator.api import Environment
from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import explained, failure_of
from orchestrator.core.receipt import Failure
from orchestrator.ui.rows import Row

FAILURE_SECONDS = 60
"""How long a failure that left no receipt is shown."""
_VERBS: dict[str, tuple[str, Callable[[Environment], object]]] = {
    "start": ("starting", Environment.up),
    "stop": ("stopping", Environment.stop),
}


@dataclass
class _Action:
    doing: str
    environment: Environment | None = None
    failure: Failure | None = None
    ended: float | None = None

    def run(self, row: Row, work: Callable[[Environment], object]) -> None:
        try:
            with row.opened() as self.environment:
                work(self.environment)
        except Exception as error:
            self.failure = failure_of(explained(error))
        finally:
            self.ended = time.monotonic()


class Actions:
    def __init__(self) -> None:
        self._last: dict[str, _Action] = {}
        self._threads: list[Future[None]] = []

    def begin(self, row: Row, verb: str) -> None:
        if verb not in row.actions:
            raise OrchError("usage", f"{row.folder.environment} cannot {verb} just now.", "Look at its status.")
        if verb == "cancel" and row.task:
            board.cancel(row.task)
            return
        doing, work = _VERBS[verb]
        self._last[row.key] = _Action(doing)
        self._threads = [each for each in self._threads if not each.done()]
        self._threads.append(concurrency.spawn(partial(self._last[row.key].run, row, work)))

    def under_way(self) -> dict[str, str]:
        return {key: action.doing for key, action in self._last.items() if action.ended is None}

    def failure(self, key: str) -> Failure | None:
        action = self._last.get(key)
        return action.failure if action and action.ended and time.monotonic() - action.ended < FAILURE_SECONDS else None

    def close(self) -> None:
        """Ends each start as Ctrl-C ends `orch up`. A run that has not begun cannot be told yet."""
        while wait(self._threads, timeout=0.1).not_done:
            for action in self._last.values():
                if action.environment:
                    action.environment.handle.interrupt()
