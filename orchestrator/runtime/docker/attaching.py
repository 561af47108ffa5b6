"""Joins the input and output of a container's own process, as `docker attach` does."""

import os
from contextlib import ExitStack, closing, suppress

from orchestrator.core.errors import OrchError
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.stream import Stream
from orchestrator.runtime.interface import Write


def join(connection: Connection, container: str, stdin: int, write: Write) -> None:
    """The engine takes Ctrl-C for the sign to detach, so the process never gets it."""

    def resize(size: os.terminal_size) -> None:
        with suppress(OrchError), connection.api("resize the terminal") as api:  # It may have just ended.
            api.resize(container, height=size.lines, width=size.columns)

    with closing(Stream(connection, "attach to a container", tty=True)) as stream, ExitStack() as while_attached:
        stream.upgrade(f"/containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys=ctrl-c")
        if os.isatty(stdin):
            from orchestrator.runtime.terminal import handed_over

            while_attached.enter_context(handed_over(stdin, resize))
        stream.carry(stdin, write, None, detaches=True)
