"""Moves the run to a second dockerd with overlay2, which it starts itself. Needs root, on Linux."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from benchmarks.fixtures import from_tests


@contextmanager
def own_engine(images: Iterable[str]) -> Iterator[None]:
    """This process and its children share the engine's network, so its loopback is theirs. There is no route out."""
    with from_tests("engines").second_engine() as engine:
        engine.load(*images)
        with engine.as_local():
            yield
