"""Runs the sides of a comparison in turn."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from benchmarks.figures import Figure


class Watch:
    """One side's samples, by lap. A lap that fails records nothing."""

    def __init__(self) -> None:
        self.laps: dict[str, Figure] = {}

    @contextmanager
    def __call__(self, lap: str = "") -> Iterator[None]:
        os.sync()  # Or a side that calls fsync would pay for what the one before it wrote.
        start = time.perf_counter()
        yield
        self.note(lap, time.perf_counter() - start, "s")

    def note(self, lap: str, value: float, unit: str) -> None:
        self.laps.setdefault(lap, Figure([], unit)).samples.append(value)


Side = Callable[[Watch], object]
"""One round: it sets up, times its laps, and clears away."""


def interleave(rounds: int, sides: Mapping[str, Side]) -> dict[str, dict[str, Figure]]:
    """Figures by lap, then by side. Another side goes first in each round."""
    watches, names = {name: Watch() for name in sides}, list(sides)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            sides[name](watches[name])
    figures: dict[str, dict[str, Figure]] = {}
    for name, watch in watches.items():
        for lap, figure in watch.laps.items():
            figures.setdefault(lap, {})[name] = figure
    return figures


def timed(action: Callable[[], object]) -> Side:
    """A side that needs no set-up."""

    def side(watch: Watch) -> None:
        with watch():
            action()

    return side
