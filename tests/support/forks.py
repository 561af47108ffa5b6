"""The real command line without its start-up time. `launcher.py` is the other end."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path

OFF = "ORCH_TEST_NO_FORKS"
"""While this variable is set, each command is a new process."""
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", OFF)
_VARIABLES = {name: value for name, value in os.environ.items() if name != OFF}
_turn = threading.Lock()
_commands_seen = set()


def run(command, folder, variables, stdin=""):
    """Forks where that is the same as a new process.

    The first use of each command is a new process all the same, since a fork cannot show a fault in what it imports.
    """
    name = tuple(command[1:2])
    is_first = name not in _commands_seen
    _commands_seen.add(name)
    if is_first or _turn.locked() or _read_at_start(variables) != _read_at_start(_VARIABLES):
        return subprocess.run(command, cwd=folder, env=variables, input=stdin, capture_output=True, text=True)
    return fork(command, folder, variables, stdin)


def fork(command, folder, variables, stdin="", *, watch=None, user=None):
    """Like a process's, its streams are pipes, which are read until all who hold them have closed them."""
    request = {"command": [*map(os.fsdecode, command)], "folder": folder, "watch": watch, "user": user}
    request["variables"] = {name: str(value) for name, value in variables.items()}
    with _turn, ThreadPoolExecutor() as threads:
        launcher, _ = _launcher()
        (their_input, our_input), (our_output, their_output), (our_errors, their_errors) = (os.pipe() for _ in range(3))
        launcher.send(request)
        for stream in (their_input, their_output, their_errors):
            send_handle(launcher, stream, None)
            os.close(stream)
        child = launcher.recv()
        threads.submit(_write, our_input, stdin)
        printed = threads.map(_read, (our_output, our_errors))
        try:
            launcher.poll(None)
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            code = launcher.recv()
        return subprocess.CompletedProcess(command, code, *printed)


@cache
def _launcher():
    """It ends when this process does, and closes the connection."""
    ours, theirs = Pipe()
    command = [sys.executable, "-m", "support.launcher", str(theirs.fileno())]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [theirs.fileno()]}
    with theirs:
        return ours, subprocess.Popen(command, cwd=Path(__file__).parents[1], env=_VARIABLES, **streams)


def _read_at_start(variables):
    return {name: value for name, value in variables.items() if name.startswith(_READ_AT_START)}


def _write(descriptor, text):
    with suppress(BrokenPipeError), os.fdopen(descriptor, "w") as pipe:
        pipe.write(text)


def _read(descriptor):
    with os.fdopen(descriptor) as pipe:
        return pipe.read()
