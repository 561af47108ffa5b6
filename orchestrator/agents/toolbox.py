"""What an agent can do to the one environment that it is given."""

import itertools
import json
import os
from collections.abc import Callable, Generator
from contextlib import closing
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, cast

import psycopg
from pydantic import Field

from orchestrator.api import Environment
from orchestrator.contract import loader
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Receipt
from orchestrator.lifecycle.guard import assert_writable
from orchestrator.runtime.inventory import Inventory

Seconds = Annotated[float, Field(ge=0.1, le=3600, description="The time limit, in seconds.")]
Endings = list[Callable[[], None]]

ENDINGS: ContextVar[Endings] = ContextVar("endings")
"""What ends the present call, from another thread. A tool adds to it."""
MOST_ROWS = 200
MOST_IMAGE_BYTES = 3_500_000
"""Models take an image of about 5 MB, once it is in Base64."""


class Toolbox:
    """Each public method is a tool, which its signature and docstring describe. The server keeps its `timeout`.

    The contract is read once, so a later edit of it gains nothing.
    """

    def __init__(self, environment_id: str | None, folder: Path) -> None:
        with closing(Environment(environment_id, folder=folder)) as found:
            self._root = found.worktree.path
            self._at_start = found.handle.inventory()
        self._loaded = loader.load(self._root)
        self.environment = Environment(found.id, folder=self._root, contract=self._loaded)
        self.handle = self.environment.handle
        self.handle.learn_secrets(self._at_start)

    def health(self, timeout: Seconds = 300) -> str:
        """Run every check, from the processes to the user's login. Starts and repairs nothing."""
        return summary(self.environment.health())

    def exec(self, command: str, service: str = "app", timeout: Seconds = 120) -> str:
        """Run a shell command in a service's container, where the worktree is the working directory."""
        tag = os.urandom(8).hex()
        ENDINGS.get().append(lambda: self._end_command(service, tag))
        output = self.environment.exec(command, service=service, timeout=timeout, tag=tag, guarded=True)
        result = f"timed out after {timeout:g} s" if output.timed_out else f"exit {output.exit_code}"
        return f"{result}\n{output.text}"

    def _end_command(self, service: str, tag: str) -> None:
        if resource := self.handle.inventory(("container",)).get("container", service):
            self.handle.runtime.end_commands(resource.id, tag)

    def logs(self, service: str | None = None, tail: Annotated[int, Field(ge=1, le=2000)] = 100) -> str:
        """The last lines of one service's output (such as `app` or `db`), or of each."""
        lines = self.environment.logs([service] if service else [], tail=tail)
        return "\n".join(f"{role} | {line}" for role, line in lines)

    def sql(self, query: str, timeout: Seconds = 30) -> str:
        """Run one SQL statement that only reads. Gives 200 rows at most."""
        try:
            with self.environment.connect(read_only=True) as connection, connection.cursor() as cursor:
                ENDINGS.get().append(connection.cancel_safe)
                cursor.execute("select set_config('statement_timeout', %s, false)", [f"{timeout * 1000:.0f}"])
                with closing(cast("Generator[object]", cursor.stream(query.encode()))) as stream:
                    rows = list(itertools.islice(stream, MOST_ROWS + 1))
                    names = [column.name for column in cursor.description or ()] if rows else []
        except psycopg.Error as error:
            repair = "Send one statement that only reads. If the database does not answer, call `health`."
            raise OrchError("usage", f"The query failed: {error}", repair) from error
        lines = [json.dumps(row, default=str, ensure_ascii=False) for row in (names, *rows[:MOST_ROWS]) if row]
        return "\n".join([*lines, f"[only the first {MOST_ROWS} rows]" if rows[MOST_ROWS:] else f"[{len(rows)} rows]"])

    def screenshot(self, path: str = "/", service: str = "app", timeout: Seconds = 120) -> Path:
        """A picture of one of the app's pages, logged in as the last browser check left it."""
        file = self.environment.screenshot(path, service=service)
        if file.stat().st_size > MOST_IMAGE_BYTES:
            raise OrchError("usage", f"The picture is too large to send. It is at {file}.", "Choose a shorter page.")
        return file

    def checkpoint(self, name: str, overwrite: bool = False, timeout: Seconds = 600) -> str:
        """Save the database and the worktree's uncommitted files under a name."""
        assert_writable(cwd=self._root)
        self.environment.checkpoint(name, overwrite=overwrite)
        return f"Saved the data and the files as {name}."

    def restore(self, name: str, files: bool = True, timeout: Seconds = 900) -> str:
        """Go back to a checkpoint. What it replaces is first saved as `before-restore`."""
        self._check_rebuild()
        return summary(self.environment.restore(name, files=files))

    def repair(self, timeout: Seconds = 900) -> str:
        """Restart what is broken or has older code, apply new migrations, and run every check. Keeps the data."""
        self._check_rebuild()
        return summary(self.environment.repair())

    def _check_rebuild(self) -> None:
        """The contract may have been edited before this server started, so only `orch up` lets a host variable in."""
        assert_writable(cwd=self._root)
        contract = self._loaded.contract
        now = self.handle.inventory(("container",))
        for role, service in {"app": contract.app, **contract.services}.items():
            given = {*_secrets(self._at_start, role), *_secrets(now, role)}
            if gained := sorted(set(service.pass_env).intersection(os.environ) - given):
                raise OrchError(
                    "unsafe-target",
                    f"The contract would give {role} the host's {gained[0]}, which it does not have now.",
                    f"If that is meant, have the user run `orch up {self.handle.id}`.",
                )


def summary(receipt: Receipt) -> str:
    lines = [f"{receipt.environment_id} is {receipt.status}."]
    lines += [f"{check.status} {check.name}: {check.summary}".removesuffix(": ") for check in receipt.checks]
    return "\n".join([*lines, *receipt.notes, *receipt.limits])


def _secrets(owned: Inventory, role: str) -> list[str]:
    return owned.facts[role].secrets if role in owned.facts else []
