"""The result of a command."""

from dataclasses import dataclass

TIMED_OUT = 124


@dataclass(frozen=True)
class Output:
    exit_code: int
    """124 when the command ran out of time."""
    text: str = ""
    """Standard output and standard error, in the order they came."""
    timed_out: bool = False
