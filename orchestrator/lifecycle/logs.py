"""The services' output, masked, line by line."""

import queue
from collections.abc import Iterator, Sequence
from functools import partial

from orchestrator.core import concurrency
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Resource

Line = tuple[str, str]
"""A service's role, and one line of its output."""


def recent(handle: Handle, resources: Sequence[Resource], tail: int | None) -> Iterator[Line]:
    for resource in resources:
        for line in handle.mask(handle.runtime.logs(resource.id, tail=tail)).splitlines():
            yield resource.role, line


def follow(handle: Handle, resources: Sequence[Resource], tail: int | None) -> Iterator[Line]:
    """Ends when all of the containers have."""
    lines: queue.Queue[Line | None] = queue.Queue(1000)

    def read(resource: Resource) -> None:
        rest = b""
        try:
            for piece in handle.runtime.log_pieces(resource.id, tail=tail, follow=True):
                *whole, rest = (rest + piece).split(b"\n")
                for line in whole:
                    lines.put((resource.role, handle.mask(line.decode(errors="replace")).rstrip("\r")))
            if rest:
                lines.put((resource.role, handle.mask(rest.decode(errors="replace"))))
        finally:
            lines.put(None)

    readers = [concurrency.spawn(partial(read, resource)) for resource in resources]
    for _ in readers:
        yield from iter(lines.get, None)
    for reader in readers:
        reader.result()
