"""Runs an agent's command on the host, under a time limit."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from orchestrator.agents import processes
from orchestrator.core import concurrency
from orchestrator.core.output import TIMED_OUT, Output


def launch(
    argv: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    *,
    stdin: int | None,
    write: Callable[[int, bytes], None],
    is_time_up: Callable[[], bool],
) -> Output:
    """However this ends, the command and its descendants have. `is_time_up` is asked often, and may raise.

    `variables` must have the run's mark. The command gets a temporary folder of its own.
    The exit code is a shell's: 128 and up for a signal.
    """
    channel, theirs = Pipe()
    with theirs:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "orchestrator.agents.supervisor", str(theirs.fileno())],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    reading = concurrency.spawn(lambda: _pass_on(supervisor, write))
    try:
        channel.send((list(argv), folder, dict(variables)))
        with suppress(EOFError):
            channel.recv()  # The command's time begins once it has started.
        while not channel.poll(0.1):
            if is_time_up():
                return Output(TIMED_OUT, timed_out=True)
    finally:
        channel.close()
        if supervisor.wait() < 0:  # The supervisor itself was killed.
            processes.end(variables[processes.MARK_VARIABLE])
        wait([reading], processes.GRACE_SECONDS)
    return Output(processes.shell_code(supervisor.returncode))


def _pass_on(supervisor: "subprocess.Popen[bytes]", write: Callable[[int, bytes], None]) -> None:
    assert supervisor.stdout
    with supervisor.stdout:
        while piece := os.read(supervisor.stdout.fileno(), 1 << 16):
            write(1, piece)
