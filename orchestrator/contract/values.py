"""The value types that the contract's sections share.

Scalars arrive as the text that the user typed. Each type here reads that text, and accepts its own result too.
"""

import posixpath
import re
from collections.abc import Collection
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from orchestrator.contract.section import Invalid, Parsed

SCALAR = ["string", "number", "boolean"]
"""What an editor's YAML parser may make of the text that orch reads."""

_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = rf"({_NUMBER}) ?({'|'.join(_SECONDS)}) ?"
_WEEK = 7 * 24 * 3600


def text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None:
        raise ValueError("has no value")
    if not isinstance(value, str | int | float):
        raise Invalid("must be text", repair="Put it in quotes if it has a colon or starts with a bracket.")
    return str(value)


def matching(title: str, pattern: str, meaning: str) -> Parsed:
    """Text of a fixed shape."""

    def parse(value: object) -> str:
        if found := re.fullmatch(pattern, text(value)):
            return found[0]
        raise ValueError(f"must be {meaning}")

    return Parsed(title, parse, {"type": SCALAR})


def each_matching(pattern: str, complaint: str) -> AfterValidator:
    """Annotates a list whose items, or a mapping whose keys, have a fixed shape."""

    def validate(names: Collection[str]) -> Collection[str]:
        for name in names:
            if not re.fullmatch(pattern, name, re.DOTALL):
                raise ValueError(f"has `{name}`{complaint}")
        return names

    return AfterValidator(validate)


def _command(value: object) -> str | list[str]:
    return [text(word) for word in value] if isinstance(value, list) else text(value)


def _script(value: object) -> str | list[str]:
    command = _command(value)
    if not "".join(command[:1] if isinstance(command, list) else command).strip():
        raise ValueError("is an empty command")
    return command


def _texts(value: object) -> list[str]:
    found = [text(item) for item in (value if isinstance(value, list) else [value])]
    if not all(item.strip() for item in found):
        raise ValueError("is empty, and every text contains that")
    return found


def _seconds(value: object) -> float:
    written = text(value)
    if re.fullmatch(_NUMBER, written):
        seconds = float(written)
    elif re.fullmatch(f"(?:{_SPAN})+", written):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, written))
    else:
        raise ValueError("must be a duration, such as `30s`, `2m` or `1m30s`")
    if not 0 < seconds <= _WEEK:
        raise ValueError("must be more than zero and at most a week")
    return seconds


def _bytes(value: object) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text(value).lower())
    size = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else 0
    if not 0 < size < 2**63:
        raise ValueError("must be a size, such as `512m` or `2g`")
    return size


def _port(value: object) -> int:
    written = text(value)
    if not re.fullmatch(r"[0-9]{1,5}", written) or not 1 <= int(written) <= 65535:
        raise ValueError("must be a port, from 1 to 65535")
    return int(written)


def relative_path(value: object) -> str:
    """A path inside the worktree, in its shortest spelling."""
    if not (written := text(value)):
        raise ValueError("is empty; the worktree's root is `.`")
    path = posixpath.normpath(written)
    if re.match(r"/|~(/|$)|[A-Za-z]:[/\\]|\.\.(/|$)", path):
        raise ValueError("must be a path inside the worktree, counted from its root")
    if "\\" in path:
        raise ValueError("must have `/` between folders, not a backslash")
    return path


def _url(value: object) -> str:
    url = text(value)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
        raise ValueError("must be an `http` or `https` address")
    return url


def _sha256(value: object) -> str:
    if found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", text(value).lower()):
        return found[1]
    raise ValueError("must be the 64 hexadecimal digits that `sha256sum` prints")


_ONE_OR_MORE = {"type": [*SCALAR, "array"], "items": {"type": SCALAR}}

Text = str
Texts = Annotated[list[str], Parsed("text or list", _texts, _ONE_OR_MORE)]
Command = Annotated[str | list[str], Parsed("command", _command, _ONE_OR_MORE)]
Script = Annotated[str | list[str], Parsed("command", _script, _ONE_OR_MORE)]
"""A command whose success proves something, so an empty one will not do."""
Seconds = Annotated[float, Parsed("duration", _seconds, {"type": ["string", "number"]})]
Bytes = Annotated[int, Parsed("size", _bytes, {"type": ["string", "number"]})]
Port = Annotated[int, Parsed("port", _port, {"type": ["integer", "string"], "minimum": 1, "maximum": 65535})]
RelativePath = Annotated[str, Parsed("path", relative_path, {"type": SCALAR})]
Url = Annotated[str, Parsed("URL", _url, {"type": "string"})]
Sha256 = Annotated[str, Parsed("text", _sha256, {"type": SCALAR})]
Line = Annotated[str, matching("text", r"\S[^\x00-\x1f\x7f]*", "one line of text")]
FileName = Annotated[str, matching("file name", r"(?!\.\.?$)[^/\\\x00-\x1f]{1,128}", "a file's name, with no folder")]
_HOST_NAME = "a host name: up to 63 letters, digits, `-` and `_`, with a letter or digit at each end"
Name = Annotated[str, matching("name", r"[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?", _HOST_NAME)]
