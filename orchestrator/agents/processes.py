"""Finds and ends the processes of one run of an agent."""

import os
import signal
import time
from contextlib import suppress

import psutil

MARK_VARIABLE = "ORCH_TASK_RUN"
GRACE_SECONDS = 3
_GIVE_UP_SECONDS = 15


def _marked(mark: str) -> list[psutil.Process]:
    """Those that have the run's mark in their environment, and their descendants."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(MARK_VARIABLE) == mark:
                found += [process, *process.children(recursive=True)]
    return found


def end(mark: str, *, own_descendants: bool = False) -> None:
    """SIGTERM, and after a grace SIGKILL, until no more are found. psutil never signals a PID that was reused."""
    began = time.monotonic()
    signalled: set[psutil.Process] = set()
    while time.monotonic() < began + _GIVE_UP_SECONDS:
        descendants = psutil.Process().children(recursive=True) if own_descendants else []
        alive = set(filter(_is_alive, {*descendants, *_marked(mark), *signalled}))
        if not alive:
            return
        is_late = time.monotonic() > began + GRACE_SECONDS
        for process in alive if is_late else alive - signalled:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if is_late else signal.SIGTERM)
        signalled |= alive
        time.sleep(0.05)


def shell_code(code: int) -> int:
    return 128 - code if code < 0 else code


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
