"""Runs a whole process, and turns its failure into an error."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

ORCH = Path(sys.executable).with_name("orch")

Item = TypeVar("Item")
Result = TypeVar("Result")


class Failure(Exception):
    """A side did not do its job, so there is no figure."""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    """Its standard output."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, text=True, **streams) as process:  # type: ignore[call-overload]
        try:
            output, errors = process.communicate()
        except KeyboardInterrupt:
            # It must have stopped making things before they are swept up.
            process.terminate()
            process.communicate()
            raise
    if process.returncode:
        raise Failure(f"`{shlex.join(map(str, command))}` exited {process.returncode}:\n{(output + errors)[-3000:]}")
    return str(output)


def at_once(action: Callable[[Item], Result], items: Iterable[Item], width: int = 8) -> list[Result]:
    with ThreadPoolExecutor(width) as pool:
        return list(pool.map(action, items))
