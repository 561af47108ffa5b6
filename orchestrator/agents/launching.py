"""Runs an agent's command on the host, under a time limit."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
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
    channel, theirs = socket.socketpair()
    with channel:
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
        answer = concurrency.spawn(lambda: channel.recv(16))
        deadline = time.monotonic() + timeout
        try:
            spec = {"argv": list(argv), "folder": str(folder), "variables": dict(variables)}
            channel.sendall(json.dumps(spec).encode() + b"\n")
            while wait([answer], 0.1).not_done:
                if time.monotonic() >= deadline:
                    return Output(TIMED_OUT, timed_out=True)
                check_cancelled()
        finally:
            with suppress(OSError):
                channel.shutdown(socket.SHUT_WR)
            if supervisor.wait():  # The supervisor itself was killed.
                processes.end(variables[processes.MARK_VARIABLE])
            wait([reading], processes.GRACE_SECONDS)
        code = int(answer.result() or -signal.SIGKILL)
    return Output(128 - code if code < 0 else code)


def _pass_on(supervisor: "subprocess.Popen[bytes]", write: Callable[[int, bytes], None]) -> None:
    assert supervisor.stdout
    with supervisor.stdout:
        while piece := os.read(supervisor.stdout.fileno(), 1 << 16):
            write(1, piece)
