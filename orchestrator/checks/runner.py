"""Runs checks one after another, with one cookie jar, one browser and one set of captured values."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Self

from orchestrator.checks import browser, command
from orchestrator.checks.attempt import Attempt, Failed, Session
from orchestrator.checks.target import Outcome, Target
from orchestrator.contract.checks import Check
from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError

if TYPE_CHECKING:
    from orchestrator.checks.chromium import Chromium
    from orchestrator.checks.client import Client


class Checker:
    """Each kind of check imports its library when it is first needed, or in `warm`."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._session = Session()
        self._chromium: Chromium | None = None
        self._closed = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        if self._chromium:
            self._chromium.close()

    def warm(self, checks: Iterable[Check]) -> None:
        """Gets ready for these checks. It may be called from any thread, before the services answer."""
        kinds = {check.kind for check in checks}
        if "browser" in kinds:
            with suppress(OrchError, concurrency.Cancelled):  # The check itself reports a missing browser.
                self._browser().warm()
        for kind in sorted(kinds & {"http", "sql"}):
            import_module(f"orchestrator.checks.{kind}")

    def run(self, check: Check, *, judge: bool = True) -> Outcome:
        """Raises only `browser-missing`, and what the target's own functions raise."""
        attempt = Attempt(check, self._target, self._session, judge=judge)
        try:
            return attempt.outcome(True, self._dispatch(attempt))
        except Failed as failure:
            return attempt.outcome(False, str(failure))
        except TimeoutError:
            return attempt.outcome(False, f"timed out after {check.timeout:g}s")

    def release_browser(self) -> None:
        """Starts to close it, so that this overlaps with other work. No browser check may follow."""
        if self._chromium:
            self._chromium.begin_closing()

    def _dispatch(self, attempt: Attempt) -> str:
        check = attempt.check
        if check.sql is not None:
            from orchestrator.checks import sql

            return _in_time(attempt, partial(sql.run, check.sql, attempt))
        if check.http is not None:
            from orchestrator.checks import http

            return _in_time(attempt, partial(http.run, check.http, attempt, self._client))
        if check.run is not None:
            return command.run(check.run, attempt)
        return self._browser().run(attempt)

    @cached_property
    def _client(self) -> Client:
        from orchestrator.checks.client import Client

        return Client()

    def _browser(self) -> Chromium:
        executable = browser.require()
        from orchestrator.checks.chromium import Chromium

        with self._lock:
            if self._closed:
                raise concurrency.Cancelled
            self._chromium = self._chromium or Chromium(self._target, executable)
            return self._chromium


def _in_time(attempt: Attempt, work: Callable[[], str]) -> str:
    """A socket's timeout starts again with each byte, so the deadline is kept from outside the thread that waits."""
    attempt.restart_clock()  # Importing a library is not the app's time.
    return concurrency.spawn(work).result(attempt.remaining())
