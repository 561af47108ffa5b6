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


def run_sql(draft: Draft, statements: list[str]) -> list[str]:
    """The lines that run them through the app's driver, which reads the PG* variables. Empty if it has no such one."""
    text = ["statements = '''", *(f"{each};" for each in statements), "'''"]
    installed = f"{draft.dependencies} {draft.template.get('install.run')}"
    if driver := re.search(r"psycopg2|psycopg", installed):
        return [
            *text,
            f"import {driver[0]}",
            f"with {driver[0]}.connect('') as db:",
            "    db.cursor().execute(statements)",
        ]
    if "asyncpg" not in installed:
        return []
    run = ["    db = await asyncpg.connect()", "    await db.execute(statements)"]
    return [*text, "import asyncio, asyncpg", "async def run():", *run, "asyncio.run(run())"]
