"""Reads dotenv files."""

import io
import re
from pathlib import Path

from dotenv.parser import parse_stream

from orchestrator.errors import OrchError


def read(path: Path) -> dict[str, str]:
    """The file's variables. `${NAME}` stays as written, and a name with no `=` is left out: both would ask the host.

    Errors give the line and never its text, which may be a secret.
    """
    variables = {}
    for entry in parse_stream(io.StringIO(_text(path), newline=None)):
        if entry.error or (entry.key and (not re.fullmatch(r"[\w.:-]+", entry.key) or "\0" in (entry.value or ""))):
            written = entry.original.string  # It begins with the blank lines above it.
            line = entry.original.line + written.count("\n", 0, len(written) - len(written.lstrip()))
            raise OrchError(
                "invalid-contract",
                f"{path}, line {line}: this is not NAME=value.",
                "Fix the line: close its quotes, or start it with # if it is a comment.",
            )
        if entry.key and entry.value is not None:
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
