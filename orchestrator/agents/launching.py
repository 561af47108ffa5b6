"""Runs an agent's command on the host, under a time limit."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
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
    timeout: float,
    stdin: int | None,
    write: Callable[[int, bytes], None],
    check_cancelled: Callable[[], None],
) -> Output:
    """However this ends, the command and its descendants have. `check_cancelled` raises to end it early.

    `variables` must have the run's mark. The exit code is a shell's: 128 and up for a signal.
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
    deadline = time.monotonic() + timeout
    try:
        channel.send((list(argv), folder, dict(variables)))
        while not channel.poll(0.1):
            if time.monotonic() >= deadline:
                return Output(TIMED_OUT, timed_out=True)
            check_cancelled()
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
