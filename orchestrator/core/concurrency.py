"""Work that overlaps. Nearly all of it waits on the engine, so threads are enough."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Cancelled(Exception):
    """Ends a task whose run has already failed or been interrupted."""


def spawn(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a daemon thread. An executor's threads would keep an interrupted process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Does `work` for all items at once. A failure is raised only when all have ended."""
    futures = [spawn(lambda item=item: work(item)) for item in items]  # type: ignore[misc]
    wait(futures)
    return [future.result() for future in futures]


class Background:
    """The background work of one run. Each piece is done once, however many others need it."""

    def __init__(self) -> None:
        self._futures: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()
        self._cancelled = threading.Event()

    def once(self, key: Hashable, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            if key not in self._futures:
                self._futures[key] = spawn(work)
            return self._futures[key]

    def forget(self, is_void: Callable[[Hashable], bool]) -> None:
        """Has the work with such keys done again when it is next needed."""
        with self._lock:
            self._futures = {key: future for key, future in self._futures.items() if not is_void(key)}

    def wait_for(self, futures: Sequence[Future[Any]]) -> None:
        """Raises the first failure at once."""
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()

    def pause(self, seconds: float = 0) -> None:
        """Waits, and ends the calling task if the run has been cancelled."""
        if self._cancelled.wait(seconds):
            raise Cancelled

    def cancel(self) -> None:
        self._cancelled.set()

    def settle(self, timeout: float | None) -> bool:
        """Waits for all tasks, and says whether they have all ended."""
        with self._lock:
            futures = list(self._futures.values())
        return not wait(futures, timeout).not_done
