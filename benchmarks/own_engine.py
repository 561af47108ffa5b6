"""Moves the run to a second dockerd with overlay2, which it starts itself. Needs root, on Linux."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.fixtures import from_tests

CLONE_NEWNET = 0x40000000


@contextmanager
def own_engine(images: Iterable[str]) -> Iterator[None]:
    """This process and its children share the engine's network, so its loopback is theirs. There is no route out."""
    with from_tests("engines").second_engine() as engine, Path("/proc/self/ns/net").open() as ours:
        engine.load(*images)
        with Path(f"/proc/{engine.pid}/ns/net").open() as theirs:
            _join(theirs.fileno())
        try:
            with patch.dict(os.environ, engine.socket_variables):
                yield
        finally:
            _join(ours.fileno())


def _join(namespace: int) -> None:
    # os.setns came with Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")
