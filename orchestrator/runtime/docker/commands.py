"""Runs commands in containers. An exec outlives its client, so one that is given up on is ended."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, Unpack

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.core.output import TIMED_OUT, Output
from orchestrator.core.transcript import Transcript
from orchestrator.runtime import ending
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.stream import Stream
from orchestrator.runtime.ending import SCRIPT_SECONDS, TAG_VARIABLE
from orchestrator.runtime.interface import Write
from orchestrator.runtime.specs import CommandOptions

START_SECONDS = 10
"""The engine answers the request to start before the process exists."""
END_SECONDS = 2
"""How long after the end of its stream an exec may still count as running."""
TICKS_PER_SECOND = 100


def execute(
    connection: Connection, container: str, argv: Sequence[str], *, write: Write, **given: Unpack[CommandOptions]
) -> Output:
    user, stdin, tty = given.get("user", ""), given.get("stdin"), given.get("tty", False)
    tag = given.get("tag") or os.urandom(8).hex()
    terminal = stdin if tty and isinstance(stdin, int) and os.isatty(stdin) else None
    options: dict[str, Any] = {"Cmd": list(argv), "User": user, "WorkingDir": given.get("workdir", ""), "Tty": tty}
    options["AttachStdin"] = stdin is not None
    options["Env"] = [f"{name}={value}" for name, value in {**given.get("variables", {}), TAG_VARIABLE: tag}.items()]
    if terminal is not None:
        options["ConsoleSize"] = os.get_terminal_size(terminal)[::-1]  # Heeded from API 1.42.
    command = _Exec(connection, container, options)
    with closing(Stream(connection, command.action, tty=tty)) as stream, ExitStack() as unless_finished:
        unless_finished.callback(_abandon, command, stream, tag, user)
        with ExitStack() as while_running:
            stream.start(command.id)
            if terminal is not None:
                from orchestrator.runtime.terminal import handed_over

                while_running.enter_context(handed_over(terminal, command.resize))
            if not stream.carry(stdin, write, given.get("timeout")):
                return Output(TIMED_OUT, timed_out=True)
        if not (state := command.reaches(_has_ended, END_SECONDS)):
            raise stream.lost()
        unless_finished.pop_all()
    return Output(state["ExitCode"])


class _Exec:
    """The engine's record of one command."""

    def __init__(self, connection: Connection, container: str, options: Mapping[str, Any]) -> None:
        self.connection, self.container = connection, container
        self.action = f"run a command in the container {container}"
        body = {"AttachStdout": True, "AttachStderr": True, **options}
        with connection.api(self.action) as api:  # `exec_create` cannot give the terminal's size.
            self.id: str = api.ask("POST", "/containers/{0}/exec", container, json=body).json()["Id"]
        self.created = time.monotonic()

    def reaches(self, condition: Callable[[dict[str, Any]], object], seconds: float) -> dict[str, Any] | None:
        """Its state, if that meets the condition in time."""
        for _ in _attempts(seconds):
            with self.connection.api(self.action) as api:
                state: dict[str, Any] = api.exec_inspect(self.id)
            if condition(state):
                return state
        return None

    def resize(self, size: os.terminal_size) -> None:
        with suppress(OrchError), self.connection.api("resize the terminal") as api:  # It may have just ended.
            self.reaches(_has_started, START_SECONDS)
            api.exec_resize(self.id, height=size.lines, width=size.columns)


def _has_ended(state: dict[str, Any]) -> bool:
    return not state["Running"] and state["ExitCode"] is not None


def _has_started(state: dict[str, Any]) -> bool:
    return bool(state["Pid"]) or _has_ended(state)


def _attempts(seconds: float) -> Iterator[None]:
    deadline, pause = time.monotonic() + seconds, 0.002
    yield
    while time.monotonic() < deadline:
        time.sleep(pause := min(pause * 2, 0.1))
        yield


def _abandon(command: _Exec, stream: Stream, tag: str, user: str) -> None:
    # If the container or the engine has gone, the command went with it, and the first error is the one to report.
    with suppress(OrchError):
        stream.discard()
        command.reaches(_has_started, START_SECONDS)
        found = end(command.connection, command.container, tag, user)
        if not command.reaches(_has_ended, 0.5) and not found:
            age = round((time.monotonic() - command.created) * TICKS_PER_SECOND)
            _run_end_script(command.connection, command.container, user, tag, str(age))


def end(connection: Connection, container: str, tag: str, user: str = "") -> bool:
    """Ends what carries the tag, with SIGTERM and a second later SIGKILL. Returns whether there was any.

    The script sees one user's processes, so it runs again as each other one.
    """
    said = _run_end_script(connection, container, user, tag)
    for owner in [line for line in said if re.fullmatch(r"\d+:\d+", line)]:
        said |= _run_end_script(connection, container, owner, tag)
    return "found" in said


def _run_end_script(connection: Connection, container: str, user: str, *arguments: str) -> set[str]:
    options = {"Cmd": ending.argv(*arguments), "User": user, "WorkingDir": "/"}
    command, transcript = _Exec(connection, container, options), Transcript(ignore)
    with closing(Stream(connection, command.action, tty=False)) as stream:
        stream.start(command.id)
        stream.carry(None, transcript.write, SCRIPT_SECONDS)
    return set(transcript.finish().splitlines())
