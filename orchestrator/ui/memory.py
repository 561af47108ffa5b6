"""The containers' memory. An engine tells it for one at a time, so a refresh asks for a few, and waits for none."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError

AT_ONCE = 20
FRESH_SECONDS = 10


class Memory:
    def __init__(self) -> None:
        self._samples: dict[str, tuple[float, int | None]] = {}
        self._round: Future[list[None]] | None = None

    def of(self, container: str) -> int | None:
        return self._samples.get(container, (0, None))[1]

    def refresh(self, running: Mapping[str, Callable[[str], int | None]]) -> Future[list[None]]:
        """`running` says how to measure each container. Those that were measured longest ago go first."""
        if self._round and not self._round.done():
            return self._round
        self._samples = {each: self._samples.get(each, (0, None)) for each in running}
        stale = [each for each, (taken, _) in self._samples.items() if time.time() - taken >= FRESH_SECONDS]
        due = sorted(stale, key=lambda each: self._samples[each][0])[:AT_ONCE]
        self._round = concurrency.spawn(partial(concurrency.each, lambda each: self._sample(each, running[each]), due))
        return self._round

    def _sample(self, container: str, measure: Callable[[str], int | None]) -> None:
        used = None
        with suppress(OrchError):  # The next listing says what became of it.
            used = measure(container)
        self._samples[container] = (time.time(), used)
