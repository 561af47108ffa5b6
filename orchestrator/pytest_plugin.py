"""Fixtures that give each pytest process an environment of its own. docs/python.md describes them.

pytest loads this module in every project, so it imports the rest of orch only when a fixture is used.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import orchestrator

if TYPE_CHECKING:
    import psycopg

    from orchestrator.api import Environment

RESET = "orch_reset"
LOG_LINES = 30
_OUR_ID = re.compile(r"pytest-[0-9a-f]{8}")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{RESET}: put the orch environment's data back to the fixture first")


def pytest_itemcollected(item: pytest.Item) -> None:
    """The marker stands for the fixture of the same name."""
    if isinstance(item, pytest.Function) and item.get_closest_marker(RESET):
        item.fixturenames = [*item.fixturenames, RESET]  # Not in place: a function's parametrized cases share the list.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Shows the app's last lines with a failed test, since they go when the environment does."""
    if call.when == "call" and call.excinfo and (environment := getattr(item, "funcargs", {}).get("orch_session")):
        with suppress(orchestrator.OrchError):
            lines = [line for _, line in environment.logs(["app"], tail=LOG_LINES)]
            item.add_report_section("call", "app log", "\n".join(lines))


@pytest.fixture(scope="session")
def orch_session(pytestconfig: pytest.Config) -> Iterator[Environment]:
    """This process's environment, on a copy of the worktree. It is removed when the run ends."""
    from orchestrator.core import locks

    id, folder = f"pytest-{os.urandom(4).hex()}", pytestconfig.rootpath
    with locks.held(_in_use(id)), ExitStack() as stack:
        with _explained():
            environment = orchestrator.Environment(id, folder=folder, aside=True)
            _remove_abandoned(environment.handle.repository, folder)
            stack.enter_context(environment)
        yield environment


@pytest.fixture
def orch_environment(orch_session: Environment, request: pytest.FixtureRequest) -> Environment:
    """The environment, reset first if the test asks for that."""
    if RESET in request.fixturenames:  # Here, so that it precedes every fixture that connects or adds data.
        with _explained():
            orch_session.reset()
    return orch_session


@pytest.fixture
def orch_reset(orch_environment: Environment) -> None:
    """Has the test start from the fixture's data."""


@pytest.fixture
def orch_url(orch_environment: Environment) -> str:
    """The app's address, with no slash at the end."""
    return orch_environment.url()


@pytest.fixture
def orch_db(orch_environment: Environment) -> Iterator[psycopg.Connection]:
    """A connection to the app's database, in autocommit mode so that the app sees what the test writes."""
    with closing(orch_environment.connect()) as connection:
        yield connection


def _in_use(id: str) -> str:
    """The lock that a run holds for as long as it lives."""
    return f"pytest run {id}"


def _remove_abandoned(repository: str, folder: Path) -> None:
    """Takes down what killed runs left in this clone."""
    from orchestrator.core import locks
    from orchestrator.core.state import StateFolder

    for state in StateFolder.every(repository):
        id = state.environment
        if _OUR_ID.fullmatch(id) and state.recall().purpose == "aside" and not locks.is_held(_in_use(id)):
            try:
                with closing(orchestrator.Environment(id, folder=folder)) as abandoned:
                    abandoned.down()
            except orchestrator.OrchError as error:
                warnings.warn(f"{id} is left from a killed run. {error.message} {error.repair}", stacklevel=1)


@contextmanager
def _explained() -> Iterator[None]:
    """A traceback through orch would not say what is wrong with the app."""
    try:
        yield
    except orchestrator.OrchError as error:
        receipt = error.receipt
        output = receipt.error.output if receipt and receipt.error else error.output
        # The usual repair names the environment, which is gone by the time that anyone reads this.
        repair = (
            f"orch report {receipt.environment_id}"
            if receipt and receipt.environment_id in error.repair
            else error.repair
        )
        lines = [f"{error.code}: {error.message}", *(f"  | {line}" for line in output.splitlines()), f"next: {repair}"]
        raise pytest.fail.Exception("\n".join(lines), pytrace=False) from None
