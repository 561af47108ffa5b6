"""What an agent can do to the one environment that it is given. All text that leaves here is masked and bounded."""

import itertools
import json
import os
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from orchestrator.api import Environment
from orchestrator.contract import loader
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Receipt
from orchestrator.lifecycle.guard import assert_writable
from orchestrator.runtime.inventory import Inventory

if TYPE_CHECKING:
    import psycopg

MOST_CHARACTERS = 20_000
MOST_ROWS = 200
MOST_IMAGE_BYTES = 3_500_000
"""Models take an image of about 5 MB, once it is in Base64."""


class Toolbox:
    """The contract is read once, so a later edit of it gains nothing."""

    def __init__(self, environment_id: str | None, folder: Path) -> None:
        with closing(Environment(environment_id, folder=folder)) as found:
            self._root = found.worktree.path
            self._at_start = found.handle.inventory()
        self._loaded = loader.load(self._root)
        self.environment = Environment(found.id, folder=self._root, contract=self._loaded)
        self.handle = self.environment.handle
        self.handle.learn_secrets(self._at_start)
        self._queries: dict[str, psycopg.Connection] = {}

    def shown(self, text: str) -> str:
        """Masked before it is cut, as half a secret would not be recognised."""
        text = self.handle.mask(text)
        half = MOST_CHARACTERS // 2
        if len(text) <= MOST_CHARACTERS:
            return text
        return f"{text[:half]}\n[{len(text) - MOST_CHARACTERS} characters left out]\n{text[-half:]}"

    def health(self) -> str:
        return summary(self.environment.health())

    def exec(self, command: str, service: str, timeout: float, tag: str) -> str:
        output = self.environment.exec(command, service=service, timeout=timeout, tag=tag, guarded=True)
        result = f"timed out after {timeout:g} s" if output.timed_out else f"exit {output.exit_code}"
        return f"{result}\n{output.text}"

    def end_command(self, service: str, tag: str) -> None:
        if resource := self.handle.inventory(("container",)).get("container", service):
            self.handle.runtime.end_commands(resource.id, tag)

    def logs(self, services: Sequence[str], tail: int) -> str:
        return "\n".join(f"{role} | {line}" for role, line in self.environment.logs(services, tail=tail))

    def sql(self, query: str, timeout: float, tag: str) -> str:
        """One statement, as a line of JSON for each row. The rest of a long result is never fetched."""
        import psycopg

        try:
            with self.environment.connect(read_only=True) as connection, connection.cursor() as cursor:
                self._queries[tag] = connection
                cursor.execute("select set_config('statement_timeout', %s, false)", [f"{timeout * 1000:.0f}"])
                with closing(cast("Generator[object]", cursor.stream(query.encode()))) as stream:
                    rows = list(itertools.islice(stream, MOST_ROWS + 1))
                    names = [column.name for column in cursor.description or ()] if rows else []
        except psycopg.Error as error:
            repair = "Send one statement that only reads. If the database does not answer, call `health`."
            raise OrchError("usage", f"The query failed: {error}", repair) from error
        finally:
            self._queries.pop(tag, None)
        lines = [json.dumps(row, default=str, ensure_ascii=False) for row in (names, *rows[:MOST_ROWS]) if row]
        return "\n".join([*lines, f"[only the first {MOST_ROWS} rows]" if rows[MOST_ROWS:] else f"[{len(rows)} rows]"])

    def end_query(self, tag: str) -> None:
        import psycopg

        if connection := self._queries.get(tag):
            with suppress(psycopg.Error):
                connection.cancel_safe()

    def screenshot(self, path: str, service: str) -> Path:
        file = self.environment.screenshot(path, service=service)
        if file.stat().st_size > MOST_IMAGE_BYTES:
            raise OrchError("usage", f"The picture is too large to send. It is at {file}.", "Choose a shorter page.")
        return file

    def checkpoint(self, name: str, overwrite: bool) -> str:
        assert_writable(cwd=self._root)
        self.environment.checkpoint(name, overwrite=overwrite)
        return f"Saved the data and the files as {name}."

    def restore(self, name: str, files: bool) -> str:
        self._check_rebuild()
        return summary(self.environment.restore(name, files=files))

    def repair(self) -> str:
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
