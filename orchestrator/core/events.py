"""What the library reports while it works. Front ends draw it; nothing under them prints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["start", "done", "fail", "progress", "check", "note", "target"]


@dataclass(frozen=True)
class Event:
    """`start`, `done` and `fail` frame a phase. `progress` is a passing line from a pull, build or step, `check` a
    check's verdict, `note` something the user should know, and `target` an object about to be removed."""

    kind: Kind
    message: str = ""
    phase: str = ""
    environment: str = ""
    seconds: float | None = None


Listener = Callable[[Event], None]
Progress = Callable[[str], None]


def ignore(_: object) -> None:
    """The listener of a caller who wants to hear nothing."""
