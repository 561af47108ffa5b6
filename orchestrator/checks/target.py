"""What a check is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.core.output import Output

if TYPE_CHECKING:
    import psycopg


@dataclass(frozen=True)
class Target:
    """A live environment, as checks see it."""

    urls: Mapping[str, str]
    """Each HTTP service's address as people use it, such as `http://he-03-a.localhost:21000`."""
    address: Callable[[str], tuple[str, int]]
    """Where this process connects to reach a service. The URL's host name need not resolve."""
    connect: Callable[[], psycopg.Connection]
    """Opens a new connection, in autocommit mode, as the app's role."""
    execute: Callable[[str, Sequence[str], Mapping[str, str], float], Output]
    """Runs a command in a service: its name, the arguments, further variables and a timeout."""
    variables: Mapping[str, str]
    """What `${NAME}` expands to, besides captured values."""
    profile: Path
    """The environment's own browser profile."""
    screenshots: Path
    mask: Callable[[str], str] = str
    """Hides the environment's secrets in a text."""
    is_driven: bool = False
    """An agent drives the browser. It then has a profile of its own, and reaches nothing outside the environment."""


@dataclass(frozen=True)
class Outcome:
    passed: bool
    summary: str
    """One line: what was seen and, on a failure, what was expected."""
    evidence: str = ""
    """The record to save: the request and answer, the query and rows, or the output."""
    screenshots: Sequence[Path] = ()
    next_step: str = ""
    """What to do about a failure whose cause is known, as the start of a sentence."""
