"""Reads an app's pages from inside its pod. This is not timed, so that neither side pays for a port-forward."""

from collections.abc import Callable

from benchmarks.answer import Answer, WrongAnswer
from benchmarks.project import Project

_PRINT = "import sys, urllib.request; sys.stdout.buffer.write(urllib.request.urlopen(sys.argv[1]).read())"


def require(project: Project, answer: Answer, execute: Callable[..., str]) -> None:
    """`execute` runs its arguments in the app's container."""
    port = project.contract["app"].get("port", 8000)
    page = execute("python", "-c", _PRINT, f"http://127.0.0.1:{port}{answer.path}")
    if answer.text not in page:
        raise WrongAnswer(f"{answer.path} should show {answer.text!r}: {page[:300]}")
