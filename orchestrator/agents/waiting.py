"""Lets a task wait its turn on a cluster that is full."""

import random
import time
from collections.abc import Callable

from orchestrator.agents.cancelling import POLL_SECONDS, Cancellation
from orchestrator.api import Environment
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Receipt
from orchestrator.runtime import destroy

PATIENCE_SECONDS = 1800
_PAUSE_SECONDS = (1, 10)
"""Drawn anew each time, or two that each got half of what is free would do so again."""


def up_in_turn(
    environment: Environment, cancellation: Cancellation, make_room: Callable[[], object] = lambda: None
) -> Receipt:
    """While it waits it holds nothing, but for data that was there before."""
    handle = environment.handle
    is_new = not handle.inventory(("volume",))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return environment.up()
        except OrchError as error:
            if error.code != "no-room" or time.monotonic() > deadline:
                raise
            handle.emit("note", f"Waiting for room. {error.message}")
        if is_new:
            with handle.locked():
                destroy.remove(handle, handle.inventory().resources, routine=True)
        else:
            environment.stop()
        make_room()
        for _ in range(round(random.uniform(*_PAUSE_SECONDS) / POLL_SECONDS)):
            cancellation.check()
            time.sleep(POLL_SECONDS)
