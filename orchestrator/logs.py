"""The services' output, masked, line by line."""

import queue
from collections.abc import Iterator, Sequence
from functools import partial

from orchestrator import tasks
from orchestrator.inventory import Thing
from orchestrator.site import Site

Line = tuple[str, str]
"""A service's role, and one line of its output."""


def recent(site: Site, things: Sequence[Thing], tail: int | None) -> Iterator[Line]:
    for thing in things:
        for line in site.mask(site.engine.logs(thing.id, tail=tail)).splitlines():
            yield thing.role, line


def follow(site: Site, things: Sequence[Thing], tail: int | None) -> Iterator[Line]:
    """Ends when all of the containers have."""
    lines: queue.Queue[Line | None] = queue.Queue(1000)

    def read(thing: Thing) -> None:
        rest = b""
        try:
            for piece in site.engine.log_pieces(thing.id, tail=tail, follow=True):
                *whole, rest = (rest + piece).split(b"\n")
                for line in whole:
                    lines.put((thing.role, site.mask(line.decode(errors="replace")).rstrip("\r")))
            if rest:
                lines.put((thing.role, site.mask(rest.decode(errors="replace"))))
        finally:
            lines.put(None)

    readers = [tasks.spawn(partial(read, thing)) for thing in things]
    for _ in readers:
        yield from iter(lines.get, None)
    for reader in readers:
        reader.result()
