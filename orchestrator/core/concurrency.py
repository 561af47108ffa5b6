"""Work that overlaps. Nearly all of it waits on the engine, so threads are enough."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any, Generic, TypeVar, TypeVarTuple

T = TypeVar("T")
R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")


class Cancelled(Exception):
    """Ends a thread whose run has already failed or been interrupted."""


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
    """The threads of one run, so that they can be cancelled and waited for together."""

    def __init__(self) -> None:
        self._futures: list[Future[Any]] = []
        self._cancelled = threading.Event()

    def spawn(self, work: Callable[[], T]) -> Future[T]:
        future = spawn(work)
        self._futures.append(future)
        return future

    def pause(self, seconds: float = 0) -> None:
        """Waits, and ends the calling thread if the run has been cancelled."""
        if self._cancelled.wait(seconds):
            raise Cancelled

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def cancel(self) -> None:
        self._cancelled.set()

    def settle(self, timeout: float | None) -> bool:
        """Waits for all threads, and says whether they have all ended."""
        return not wait(self._futures.copy(), timeout).not_done


class Once(Generic[*Arguments, T]):
    """Work that is done once for the same arguments, in the background, however many threads need it."""

    def __init__(self, background: Background, work: Callable[[*Arguments], T]) -> None:
        self._background = background
        self._work = work
        self._futures: dict[Hashable, Future[T]] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: *Arguments) -> T:
        return self.start(*arguments).result()

    def start(self, *arguments: *Arguments) -> Future[T]:
        with self._lock:
            if arguments not in self._futures:
                self._futures[arguments] = self._background.spawn(lambda: self._work(*arguments))
            return self._futures[arguments]

    def forget(self) -> None:
        """Has it done again when it is next needed."""
        self._futures = {}


def wait_for(futures: Iterable[Future[Any]]) -> None:
    """Raises the first failure at once."""
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
