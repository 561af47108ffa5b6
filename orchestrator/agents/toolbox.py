"""What an agent can do to the one environment that it is given."""

import itertools
import json
import os
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import psycopg
from pydantic import Field

from orchestrator.api import Environment
from orchestrator.checks.explorer import Explorer
from orchestrator.contract import loader
from orchestrator.core import state
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Receipt
from orchestrator.lifecycle import exploring
from orchestrator.lifecycle.guard import assert_writable
from orchestrator.lifecycle.request import Request
from orchestrator.runtime.inventory import Inventory

Seconds = Annotated[float, Field(ge=0.1, le=3600, description="The time limit, in seconds.")]
Wait = Annotated[float, Field(ge=0.1, le=120, description="How long to wait for the page, in seconds.")]
Session = Annotated[
    Literal["keep", "logged-in", "logged-out"],
    Field(description="`keep` uses the same cookies. The others start the browser and `request` anew."),
]
Endings = list[Callable[[], None]]

ENDINGS: ContextVar[Endings] = ContextVar("endings")
"""What ends the present call, from another thread. A tool adds to it."""
MOST_ROWS = 200
MOST_IMAGE_BYTES = 3_500_000
"""Models take an image of about 5 MB, once it is in Base64."""
_LOGGED_IN = {"keep": None, "logged-in": True, "logged-out": False}


class Toolbox:
    """Each public method but `close` is a tool, described by its docstring. The server keeps its `timeout`.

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
        self._request = Request(self._loaded)
        self._exploration = exploring.Exploration(self.handle, self._request)

    def close(self) -> None:
        self._exploration.close()
        self.environment.close()

    def health(self, timeout: Seconds = 300) -> str:
        """Run every check, from the processes to the user's login. Starts and repairs nothing."""
        return self._verdict(self.environment.health)

    def check(self, name: str, timeout: Seconds = 300) -> str:
        """Run one of the contract's checks, after those whose login or values it needs, and show its evidence."""
        self._check_variables()
        outcomes = exploring.one_check(self.handle, self._request, name)
        lines = [f"{'passed' if each.passed else 'failed'} {key}: {each.summary}" for key, each in outcomes.items()]
        ran, last = outcomes.popitem()
        text = "\n".join([*lines, *self._contract_notice(), "", last.evidence])
        if not last.passed:
            message = f"The check {name} failed." if ran == name else f"The check {name} needs {ran}, which failed."
            raise OrchError("not-ready", message, f"{last.next_step or 'Fix the cause'}, then `restart`.", output=text)
        return text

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

    def request(
        self,
        path: str,
        method: str | None = None,
        headers: dict[str, str] | None = None,
        form: dict[str, str] | None = None,
        json_body: Any = None,
        submit: dict[str, str] | None = None,
        button: str | None = None,
        follow: bool = True,
        service: str = "app",
        session: Session = "keep",
        timeout: Wait = 30,
    ) -> str:
        """Send an HTTP request to the app, logged in as the contract's checks log in.

        `form` and `json_body` are sent as they are. `submit` and `button` fetch the page and send its own form,
        with its CSRF token.
        """
        body = {"form": form, "json": json_body, "submit": submit, "button": button}
        if (method or "GET").upper() not in ("GET", "HEAD") or any(value is not None for value in body.values()):
            assert_writable(cwd=self._root)
        http = {"path": path, "method": method, "headers": headers or {}, "follow": follow, **body}
        with self._exploring(session) as explorer:
            return explorer.request(http, service, timeout)

    def browser_open(self, path: str = "/", service: str = "app", session: Session = "keep", timeout: Wait = 30) -> str:
        """Open one of the app's pages in a real browser, logged in as the contract's checks log in.

        Like each browser tool, it gives the page as text, with the console's errors and the requests that failed.
        """
        with self._exploring(session) as explorer:
            return explorer.act({"goto": path}, service, timeout)

    def browser_click(self, target: str, timeout: Wait = 10) -> str:
        """Click a button, link, box or other element of the open page. Name it by its text, or as `ref=e7`."""
        return self._act({"click": target}, timeout)

    def browser_fill(self, fields: dict[str, str], timeout: Wait = 10) -> str:
        """Type into fields of the open page. Name each by its label, placeholder or name, or as `ref=e7`."""
        return self._act({"fill": fields}, timeout)

    def browser_select(self, fields: dict[str, str], timeout: Wait = 10) -> str:
        """Choose an option in drop-down lists, which are named as for `browser_fill`."""
        return self._act({"select": fields}, timeout)

    def browser_press(self, key: str, timeout: Wait = 10) -> str:
        """Press a key, such as `Enter` or `Escape`."""
        return self._act({"press": key}, timeout)

    def browser_snapshot(self, start: Annotated[int, Field(ge=0)] = 0) -> str:
        """The open page as text, from this character on, with the errors and failed requests since the last call."""
        with self._exploring() as explorer:
            return explorer.describe(start)

    def browser_screenshot(self) -> Path:
        """A picture of the open page, as it is now."""
        return self._picture("app", None)

    def screenshot(self, path: str = "/", service: str = "app", timeout: Seconds = 120) -> Path:
        """Open one of the app's pages as `browser_open` does, and give a picture of it."""
        return self._picture(service, path)

    def checkpoint(self, name: str, overwrite: bool = False, timeout: Seconds = 600) -> str:
        """Save the database and the worktree's uncommitted files under a name."""
        assert_writable(cwd=self._root)
        self.environment.checkpoint(name, overwrite=overwrite)
        return f"Saved the data and the files as {name}."

    def restore(self, name: str, files: bool = True, timeout: Seconds = 900) -> str:
        """Go back to a checkpoint. What it replaces is first saved as `before-restore`."""
        return self._rebuild(lambda: self.environment.restore(name, files=files))

    def repair(self, timeout: Seconds = 900) -> str:
        """Restart what is broken or has older code, apply new migrations, and run every check. Keeps the data."""
        return self._rebuild(self.environment.repair)

    def restart(self, service: str | None = None, timeout: Seconds = 900) -> str:
        """Restart a service with the present code, by default the app and its workers, and run every check."""
        return self._rebuild(lambda: self.environment.restart([service] if service else []))

    def reset(self, timeout: Seconds = 900) -> str:
        """Put the data back to the fixture, and run every check. What it replaces is first saved as `before-reset`."""
        return self._rebuild(self.environment.reset)

    def _exploring(self, session: Session = "keep") -> AbstractContextManager[Explorer]:
        self._check_variables()
        return self._exploration.resumed(logged_in=_LOGGED_IN[session])

    def _act(self, step: dict[str, object], timeout: float) -> str:
        assert_writable(cwd=self._root)
        with self._exploring() as explorer:
            return explorer.act(step, "app", timeout)

    def _picture(self, service: str, path: str | None) -> Path:
        with self._exploring() as explorer:
            file = explorer.screenshot(service, path, state.stamp())
        exploring.trace_picture(self.handle, f"{service} {path}" if path else "the open page", file)
        if file.stat().st_size > MOST_IMAGE_BYTES:
            raise OrchError("usage", f"The picture is too large to send. It is at {file}.", "Choose a shorter page.")
        return file

    def _rebuild(self, work: Callable[[], Receipt]) -> str:
        assert_writable(cwd=self._root)
        self._check_variables()
        with self.handle.locked():
            self._exploration.close()  # Its page has the old code, and its login may not outlive the app or the data.
        return self._verdict(work)

    def _verdict(self, work: Callable[[], Receipt]) -> str:
        try:
            return "\n".join([summary(work()), *self._contract_notice()])
        except OrchError as error:
            error.message = "\n".join([error.message, *self._contract_notice()])
            raise

    def _contract_notice(self) -> list[str]:
        try:
            if loader.load(self._root).digest == self._loaded.digest:
                return []
            fault = ""
        except OrchError as error:
            fault = f" It does not load: {error.message}"
        return [
            f"The contract on disk is not the one in use: these tools keep {self._loaded.path.name} as it was at their "
            f"start. To use the edit, have the user run `orch up {self.handle.id}` and restart the MCP server.{fault}"
        ]

    def _check_variables(self) -> None:
        # The contract may have been edited before this server started, so only `orch up` lets a host variable in.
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
