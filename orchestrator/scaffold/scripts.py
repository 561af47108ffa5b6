"""Short Python programs, as a contract's commands."""

import re
from collections.abc import Iterable

from orchestrator.scaffold.draft import Draft


def command(program: str, lines: Iterable[str]) -> str:
    quoted = re.sub(r'([\\"$`])', r"\\\1", "\n".join(lines))
    return f'{program} "\n{quoted}\n"\n'


def python(draft: Draft, lines: Iterable[str]) -> str:
    return command(f"{draft.python} -c", lines)


def load_app(draft: Draft) -> list[str]:
    """The lines that make `app` the project's FastAPI or Flask app."""
    module, _, name = draft.entry.partition(":")
    if draft.is_factory:
        return [f"from {module} import {name}", f"app = {name}()"]
    return [f"from {module} import {name}" + ("" if name == "app" else " as app")]
