"""All the rows. They are read when a page asks, and at most once a second however many pages do."""

import threading
import time

from orchestrator.agents import board
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import failure_of
from orchestrator.core.receipt import Failure
from orchestrator.core.state import StateFolder
from orchestrator.lifecycle import ls
from orchestrator.runtime.endpoints import Endpoint, connect
from orchestrator.runtime.interface import Runtime
from orchestrator.ui.actions import Actions
from orchestrator.ui.memory import Memory
from orchestrator.ui.rows import Row

FRESH_SECONDS = 1


class Overview:
    def __init__(self) -> None:
        self.failure: Failure | None = None
        """Why no environment is listed."""
        self._actions = Actions()
        self._memory = Memory()
        self._runtimes: dict[Endpoint, Runtime] = {}
        self._rows: list[Row] = []
        self._stale_at = 0.0
        self._lock = threading.RLock()

    def rows(self) -> list[Row]:
        """In an order that no status changes, so that a button does not move from under the pointer."""
        with self._lock:
            if time.monotonic() >= self._stale_at:
                self._rows = sorted(self._read(), key=lambda row: (row.project, row.folder.repository, row.key))
                self._stale_at = time.monotonic() + FRESH_SECONDS
            return self._rows

    def row(self, key: str) -> Row:
        """What a request names is only ever looked up here, and never made into a path."""
        if found := next((row for row in self.rows() if row.key == key), None):
            return found
        raise OrchError("not-found", "That environment or task is no longer there.", "Choose another.")

    def act(self, key: str, verb: str) -> None:
        with self._lock:
            self._actions.begin(self.row(key), verb)
            self._stale_at = 0

    def close(self) -> None:
        self._actions.close()
        for runtime in self._runtimes.values():
            runtime.close()

    def _read(self) -> list[Row]:
        doing = self._actions.under_way()  # Asked first, so that an action is not over before its effect is listed.
        rows = {each.folder: Row(each.folder, each) for each in self._environments()}
        for task in board.tasks():
            folder = StateFolder(task.id, task.repository)
            rows.setdefault(folder, Row(folder)).task = task
        running = {}
        for row in rows.values():
            row.doing = doing.get(row.key)
            row.failure = self._actions.failure(row.key)
            for container in row.owned.of("container"):
                if row.listed and container.running:
                    running[container.id] = self._runtime_at(row.listed.endpoint).memory_bytes
                    row.memory[container.role] = self._memory.of(container.id)
        self._memory.refresh(running)
        return list(rows.values())

    def _environments(self) -> list[ls.Listed]:
        try:
            found = ls.listing(None, self._runtime_at)
        except OrchError as error:
            self.failure = failure_of(error)
            return []
        self.failure = None
        return found

    def _runtime_at(self, endpoint: Endpoint) -> Runtime:
        if endpoint not in self._runtimes:
            self._runtimes[endpoint] = connect(endpoint)
        return self._runtimes[endpoint]
