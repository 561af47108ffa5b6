"""Splits a plain dump where `psql` would. Joined again, its pieces are the very bytes that came in."""

import re
from collections.abc import Iterable, Iterator

_OPENING = re.compile(
    rb"""; | --.* | /\* | ['"] | (?<![\w$\x80-\xff]) (?: [eE]' | \$ (?:[A-Za-z_\x80-\xff][\w\x80-\xff]*)? \$ )""",
    re.VERBOSE,
)
_ESCAPE_STRING_END = re.compile(rb"(?:[^'\\]++|\\.|'')*+'", re.DOTALL)
_GAP = re.compile(rb"(?:\s++|--.*+|/\*.*?\*/)*+")
_COPY = re.compile(rb"\\?COPY\s.*\sFROM\s+stdin\b", re.IGNORECASE | re.DOTALL)


class CutShort(Exception):
    """The script ends in the middle of something. `psql` would take the rows so far for all of them."""


def pieces(script: Iterable[bytes]) -> Iterator[tuple[bool, bytes]]:
    """Each piece of the script's lines, and whether it is a command. The others are comments, space and rows."""
    lines = iter(script)
    for line in lines:
        has_rows = False
        while line:
            gap = _GAP.match(line)
            assert gap
            yield False, gap[0]
            line = line[gap.end() :]
            if line.startswith(b"/*"):
                comment, line = _through(b"/*", line[2:], lines)
                yield False, b"/*" + comment
            elif line:
                command, line = (line, b"") if line.startswith(b"\\") else _statement(line, lines)
                has_rows = has_rows or bool(_COPY.match(command))
                yield True, command
        if has_rows:
            yield from _rows(lines)


def _statement(line: bytes, lines: Iterator[bytes]) -> tuple[bytes, bytes]:
    """The statement that starts `line`, and what follows it on its last line."""
    parts = []
    position = 0
    while True:
        found = _OPENING.search(line, position)
        if not found:
            parts.append(line)
            line = _next(lines)
            position = 0
        elif found[0] == b";":
            return b"".join([*parts, line[: found.end()]]), line[found.end() :]
        elif found[0].startswith(b"--"):
            position = found.end()
        else:
            position = _end_of(found[0], line, found.end())
            while position < 0:
                parts.append(line)
                line = _next(lines)
                position = _end_of(found[0], line, 0)


def _through(opening: bytes, line: bytes, lines: Iterator[bytes]) -> tuple[bytes, bytes]:
    """The rest of a comment, and what follows it on its last line."""
    parts = []
    while (end := _end_of(opening, line, 0)) < 0:
        parts.append(line)
        line = _next(lines)
    return b"".join([*parts, line[:end]]), line[end:]


def _end_of(opening: bytes, line: bytes, start: int) -> int:
    """Where a quoted text or a comment ends, or -1 if it goes on past this line."""
    if opening in (b"e'", b"E'"):
        found = _ESCAPE_STRING_END.match(line, start)
        return found.end() if found else -1
    closing = b"*/" if opening == b"/*" else opening
    index = line.find(closing, start)
    return index + len(closing) if index >= 0 else -1


def _rows(lines: Iterator[bytes]) -> Iterator[tuple[bool, bytes]]:
    for line in lines:
        yield False, line
        if line in (b"\\.\n", b"\\.\r\n", b"\\."):
            return
    raise CutShort


def _next(lines: Iterator[bytes]) -> bytes:
    if line := next(lines, None):
        return line
    raise CutShort
