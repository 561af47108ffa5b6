"""Ends a task's work from outside the thread that does it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.core import concurrency
from orchestrator.runtime.handle import Handle

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Cancellation:
    is_asked: Callable[[], bool]

    def check(self) -> None:
        if self.is_asked():
            raise concurrency.Cancelled

    @contextmanager
    def reaching(self, handle: Handle) -> Iterator[None]:
        """Meanwhile, it interrupts whatever runs on this environment."""
        self.check()
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(POLL_SECONDS):
                if self.is_asked():
                    handle.interrupt()

        watching = concurrency.spawn(watch)
        try:
            yield
        finally:
            is_over.set()
            watching.exception()
        self.check()
