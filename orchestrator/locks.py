"""Locks between processes. The system frees one when its holder dies, however it dies."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator import settings, state


def _file_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


def _path(name: str) -> Path:
    return state.root("locks") / _file_name(name)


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


@contextmanager
def if_free(lock_name_or_file: str | Path) -> Iterator[bool]:
    """Holds the lock unless someone else has it, and says whether it does."""
    lock = FileLock(_path(lock_name_or_file) if isinstance(lock_name_or_file, str) else lock_name_or_file)
    with suppress(Timeout):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def is_held(name: str) -> bool:
    """Asking makes no file."""
    if not (settings.home() / "locks" / _file_name(name)).exists():
        return False
    with if_free(name) as is_free:
        return not is_free
