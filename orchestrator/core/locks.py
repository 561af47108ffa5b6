"""Locks between processes. The system frees one when its holder dies, however it dies."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from orchestrator.core import settings, state


def _file_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


@contextmanager
def held(name: str, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Holds the lock called `name`. `on_wait` is called first if someone else has it."""
    with if_free(name) as is_free:
        if is_free:
            yield
            return
    on_wait()
    with _locked(name, fcntl.LOCK_EX):
        yield


def if_free(name_or_file: str | Path) -> AbstractContextManager[bool]:
    """Holds the lock unless someone else has it, and says whether it does."""
    return _locked(name_or_file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_held(name: str) -> bool:
    """Asking makes no file."""
    if not (settings.home() / "locks" / _file_name(name)).exists():
        return False
    with if_free(name) as is_free:
        return not is_free


@contextmanager
def _locked(name_or_file: str | Path, how: int) -> Iterator[bool]:
    """`gc` deletes a lock's file while holding it, so whoever gets a deleted file starts again."""
    path = state.root("locks") / _file_name(name_or_file) if isinstance(name_or_file, str) else name_or_file
    while True:
        with path.open("ab") as file:
            try:
                fcntl.flock(file, how)
            except BlockingIOError:
                break
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield True
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if this process has forked.
                return
    yield False
