"""What the scenarios need to know of a real app."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.answer import Answer
from benchmarks.edits import Edit


@dataclass(frozen=True)
class App:
    name: str
    write: Callable[[Path], None]
    """Puts its files in a new folder."""
    answer: Answer
    template: Edit
    view: Edit
    migration: Edit
    additions: Mapping[str, Any] = field(default_factory=dict)
    """Sections that `orch init` leaves to the user."""
