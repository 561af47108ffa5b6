"""Keeps text from logs and users as text, in any format."""

import re
from collections.abc import Callable
from typing import Any

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, those that reorder what is shown, and those that XML or UTF-8 cannot hold.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_WORD = re.compile(r"`([^`]+)`([.,;:]?)(?!\S)|\S+")
_PLAIN = re.compile(r"""[("']?[^\W_]+(?:['/-][^\W_]+|\.\d+)*[)"']?[.,;:?]?""")


def visible(value: Any, mask: Callable[[str], str] = str) -> Any:
    """A JSON value without terminal colours or secrets, and with every character that would act spelled out."""
    if isinstance(value, dict):
        return {visible(key): visible(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [visible(item, mask) for item in value]
    if isinstance(value, str):
        return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], mask(_COLOUR.sub("", value).replace("\r\n", "\n")))
    return value


def code(text: object) -> str:
    """A Markdown code span on one line."""
    line = " ".join(str(text).split())
    ticks = _ticks(line, 1)
    gap = " " if "`" in line else ""
    return f"{ticks}{gap}{line}{gap}{ticks}" if line else ""


def prose(text: str) -> str:
    """One line of Markdown. All but plain words become code, since a backslash does not stop a link or a mention."""

    def word(found: re.Match[str]) -> str:
        if found[1]:
            return code(found[1]) + found[2]
        return found[0] if _PLAIN.fullmatch(found[0]) else code(found[0])

    return _WORD.sub(word, " ".join(text.split()))


def cell(markdown: str) -> str:
    """In a table, a bar ends the cell even inside a code span."""
    return markdown.replace("|", r"\|")


def block(text: str) -> str:
    """A fenced Markdown block."""
    fence = _ticks(text, 3)
    return f"{fence}text\n{text.rstrip()}\n{fence}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
