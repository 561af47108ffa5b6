"""Reads dotenv files."""

import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.core.errors import OrchError

_NAME = re.compile(r"[\w.:-]+")
_AS_IT_STANDS = re.compile(r"^\s*(?:export +)?([\w.-]+) *(?:=|: *)(.*)", re.MULTILINE)
_EXAMPLE = re.compile(r"(?i)[._-](example|sample|template|tmpl|tpl|dist|schema)\b")


def find(root: Path, folders: Iterable[str]) -> list[str]:
    """The files in these folders that an app may load by itself, as paths from `root`."""
    found = {path for folder in folders for name in (".env", ".env.*") for path in (root / folder).glob(name)}
    return sorted(path.relative_to(root).as_posix() for path in found if path.is_file())


def is_example(name: str) -> bool:
    return bool(_EXAMPLE.search(name.rpartition("/")[2]))


def entries(path: Path) -> list[tuple[str, str]]:
    """What an app's loader would find. Lines that do not parse are passed over, as is a file that cannot be read."""
    from dotenv.parser import parse_stream

    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return []
    return [(entry.key, entry.value) for entry in parse_stream(io.StringIO(text)) if entry.key and entry.value]


def as_loaded(path: Path, given: Mapping[str, str]) -> dict[str, str]:
    """The file's variables with `${NAME}` expanded, for a process that already has those `given`."""
    from dotenv.variables import parse_variables

    loaded: dict[str, str] = {}
    for name, value in entries(path):
        loaded[name] = "".join(atom.resolve({**loaded, **given}) for atom in parse_variables(value))
    return loaded


def read(path: Path, *, strict: bool = True) -> dict[str, str]:
    """The file's variables. `${NAME}` stays as written, and a name with no `=` is left out: both would ask the host.

    Errors give the line and never its text, which may be a secret. Unless `strict`, a line that does not parse is taken
    as it stands, which is how Compose reads `NAME: value` and a `raw` file.
    """
    from dotenv.parser import parse_stream

    variables: dict[str, str] = {}
    for entry in parse_stream(io.StringIO(_text(path), newline=None)):
        is_bad = entry.error or (entry.key and (not _NAME.fullmatch(entry.key) or "\0" in (entry.value or "")))
        written = entry.original.string  # It begins with the blank lines above it.
        if is_bad and strict:
            line = entry.original.line + written.count("\n", 0, len(written) - len(written.lstrip()))
            raise OrchError(
                "invalid-contract",
                f"{path}, line {line}: this is not NAME=value.",
                "Fix the line: close its quotes, or start it with # if it is a comment.",
            )
        if is_bad:
            variables.update(_AS_IT_STANDS.findall(written))
        elif entry.key and entry.value is not None:
            variables[entry.key] = entry.value
    return variables


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise OrchError("invalid-contract", f"{path}, line {line}: this is not UTF-8.", "Save it as UTF-8.") from None
    except OSError as error:
        raise OrchError(
            "invalid-contract", f"{path} cannot be read: {error.strerror}.", "Create it, or take it out of `env_file`."
        ) from error
