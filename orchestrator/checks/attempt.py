"""What the four kinds of check share: the clock, the variables and the record."""

import html
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus, unquote

from orchestrator.checks.target import Outcome, Target
from orchestrator.contract.checks import Capture, Check
from orchestrator.contract.scalars import map_scalars
from orchestrator.contract.section import suggest
from orchestrator.core.templates import substitute

if TYPE_CHECKING:
    from orchestrator.checks.page_log import Entries

_SHORTEST_SECRET = 8  # Hiding every `1` because a row's ID was captured would make the evidence unreadable.
_TEXT_LIMIT = 20_000


class Failed(Exception):
    """The check did not pass. The message is its summary."""


@dataclass
class Session:
    """What one run's checks have learnt."""

    captured: dict[str, str] = field(default_factory=dict)
    _hidden: dict[str, str] = field(default_factory=dict)

    def conceal(self, value: str, label: str) -> None:
        """Shows `label` from now on wherever `value` would be, however it is encoded."""
        if len(value) >= _SHORTEST_SECRET:
            encoded = (quote(value, safe=""), quote_plus(value), html.escape(value), json.dumps(value)[1:-1])
            self._hidden |= dict.fromkeys((value, unquote(value), *encoded), label)

    def hide(self, text: str) -> str:
        for value in sorted(self._hidden, key=len, reverse=True):
            text = text.replace(value, self._hidden[value])
        return text


class Attempt:
    """One run of one check."""

    def __init__(self, check: Check, target: Target, session: Session, *, judge: bool = True) -> None:
        self.check = check
        self.target = target
        self.session = session
        self.judge = judge
        """Without it, the steps are taken and any answer will do."""
        self.next_step = ""
        self.screenshots: list[Path] = []
        self._notes: list[str] = []
        self._started = time.monotonic()

    def restart_clock(self) -> None:
        self._started = time.monotonic()

    def begin_again(self, reason: str) -> None:
        self.note(f"\n{reason}\n")
        self.next_step = ""
        self.screenshots.clear()

    def remaining(self) -> float:
        """The seconds left. Raises TimeoutError when there are none."""
        left = self._started + self.check.timeout - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left

    @property
    def variables(self) -> dict[str, str]:
        return {**self.target.variables, **self.session.captured}

    def lookup(self, name: str) -> str:
        if name not in self.variables:
            hint = f" {suggest(name, self.variables)}" if self.variables else ""
            raise Failed(f"${{{name}}} is not a variable, and no earlier check captured it.{hint}")
        return self.variables[name]

    def expand(self, text: str) -> str:
        return substitute(text, self.lookup)

    def expand_within(self, value: object) -> Any:
        """Expands all the text in a JSON value."""
        return map_scalars(lambda scalar: self.expand(scalar) if isinstance(scalar, str) else scalar, value)

    @contextmanager
    def capturing(self, find: Callable[[Capture], str | None]) -> Iterator[None]:
        """Captures before the block judges the answer, so that the record of a failure hides the values too."""
        found = {name: find(source) for name, source in self.check.capture.items()}
        for name, value in found.items():
            self.session.conceal(value or "", f"${{{name}}}")
        yield
        for name, value in found.items():
            if not value:
                [(kind, source)] = self.check.capture[name].dump(only="changed").items()
                raise Failed(f"nothing to capture as {name}: the {kind.removesuffix('_')} `{source}` gave no value")
            self.session.captured[name] = value

    def note(self, text: str) -> None:
        """Adds to the evidence."""
        self._notes.append(text)

    def hide(self, text: str) -> str:
        """Masks secrets, cookies and captured values. It comes before any cut."""
        return self.session.hide(self.target.mask(text))

    def brief(self, text: str, limit: int = 120) -> str:
        """`text` as one short line. It is hidden first, as half a secret would no longer be recognised."""
        line = " ".join(self.hide(text).split())
        return line if len(line) <= limit else f"{line[:limit]}..."

    def outcome(self, passed: bool, summary: str) -> Outcome:
        evidence = "".join(f"{clip(self.hide(note))}\n" for note in self._notes)
        return Outcome(passed, self.brief(summary, 600), evidence, tuple(self.screenshots), self.next_step)


def listed(attempt: Attempt, groups: "Iterable[Entries]") -> list[str]:
    """A heading for each group that is not empty, and a short line for each entry."""
    lines = []
    for entries in groups:
        if entries.count:
            lines += [f"{entries}:", *(f"  {attempt.brief(text, 400)}" for text in entries.kept)]
    return lines


def clip(text: str) -> str:
    """Keeps both ends of a long text. Mask it first, as half a secret would not be recognised."""
    if len(text) <= _TEXT_LIMIT:
        return text
    half = _TEXT_LIMIT // 2
    return f"{text[:half]}\n[{len(text) - _TEXT_LIMIT:,} characters left out]\n{text[-half:]}"
