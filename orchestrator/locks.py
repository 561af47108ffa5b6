"""Locks between processes. The system frees one when its holder dies, however it dies."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator import state


def _path(name: str) -> Path:
    return state.root("locks") / hashlib.sha256(name.encode()).hexdigest()[:24]


@contextmanager
def held(name: str, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Holds the lock called `name`. `on_wait` is called first if someone else has it."""
    lock = FileLock(_path(name))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire(poll_interval=0.02)
    try:
        yield
    finally:
        lock.release()


def is_held(name: str) -> bool:
    try:
        with FileLock(_path(name), blocking=False):
            return False
    except Timeout:
        return True
