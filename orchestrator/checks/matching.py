"""Compares what came back with what the contract expects."""

import json
import re
from collections.abc import Callable
from decimal import Decimal

from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.contract.checks import Capture
from orchestrator.contract.scalars import number

Search = Callable[[str], bool]
MISSING = object()
_TRUTHS = {True: ("true", "t", "yes"), False: ("false", "f", "no")}


def expect_text(attempt: Attempt, subject: str, shows: Search, holds: Search | None = None) -> None:
    """`expect.text` must be where a reader sees it. `absent` must be nowhere, as a script may show what is hidden."""
    holds = holds or shows
    for text in attempt.check.expect.text:
        if not shows(attempt.expand(text)):
            hint = ", which is in the page's source but is not shown" if holds(attempt.expand(text)) else ""
            raise Failed(f'{subject}; expected the text "{text}"{hint}')
    for text in attempt.check.expect.absent:
        if holds(attempt.expand(text)):
            raise Failed(f'{subject}; found the text "{text}", which must be absent')


def same(actual: object, expected: object) -> bool:
    """Whether `expected`, whose scalars are text as the user wrote it, spells `actual`."""
    match actual, expected:
        case dict(found), dict(wanted):
            return found.keys() == wanted.keys() and all(same(found[key], wanted[key]) for key in found)
        case list(found), list(wanted):
            return len(found) == len(wanted) and all(map(same, found, wanted))
        case bool(truth), str(written):
            return written.lower() in _TRUTHS[truth]
        case int() | float() | Decimal(), str():
            return number(expected) is not None and number(actual) == number(expected)
    return actual == expected


def as_text(value: object) -> str:
    """A value as it is captured and shown."""
    if isinstance(value, str | Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def parse_json(text: str) -> object:
    try:
        return json.loads(text, parse_float=Decimal)
    except (ValueError, RecursionError):
        return MISSING


def at_path(value: object, path: str) -> object:
    """The part of a JSON value at `items.0.id` or `$.items[0].id`, or MISSING."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for part in re.findall(r"[^.\[\]]+", re.sub(r"^\$(?=[.\[]|$)", "", path)):
        if isinstance(value, dict):
            value = value.get(part, MISSING)
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", part) and -len(value) <= int(part) < len(value):
            value = value[int(part)]
        else:
            return MISSING
    return value


def extract(source: Capture, text: str) -> str | None:
    """What a `regex` or `json` capture finds in `text`."""
    if source.regex is not None:
        found = re.search(source.regex, text)
        return found[min(1, found.re.groups)] if found else None
    value = at_path(parse_json(text), source.json_ or "")
    return None if value is MISSING or value is None else as_text(value)
