"""Stops an environment's services and starts them again, from their labels alone."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from typing import Any

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP, DATABASE
from orchestrator.lifecycle.guard import check_mounted
from orchestrator.lifecycle.services import readiness
from orchestrator.runtime.access import Access
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner

_RESUME_SECONDS = 120
_LIVE = ("running", "paused", "restarting")


@contextmanager
def paused(provisioner: Provisioner, meanwhile: Future[Any] | None = None) -> Iterator[None]:
    """The database and the sidecars agree while all are stopped. What was running runs again afterwards."""
    stopped = halt(provisioner, meanwhile)
    try:
        yield
    except BaseException:
        with suppress(OrchError):
            resume(provisioner, stopped)
        raise
    resume(provisioner, stopped)


def running(provisioner: Provisioner) -> list[str]:
    return [role for role, resource in provisioner.inventory.services.items() if resource.state in _LIVE]


def halt(provisioner: Provisioner, meanwhile: Future[Any] | None = None) -> list[str]:
    """Those that write go first, then those that they write to. Returns the roles that were running.

    `meanwhile` is work that needs the database, which stays up until that has ended.
    """
    code, stores = _split(provisioner, running(provisioner))
    halt_code(provisioner, meanwhile).result()
    return [resource.role for resource in (*code, *stores)]


def halt_code(provisioner: Provisioner, meanwhile: Future[Any] | None = None) -> Future[None]:
    """Like `halt`, but it returns once the project's code has stopped. The rest goes on in the background."""
    code, stores = _split(provisioner, running(provisioner))
    provisioner.stop(code)

    def stop_stores() -> None:
        wait([meanwhile] if meanwhile else [])
        provisioner.stop(stores)

    return concurrency.spawn(stop_stores)


def resume(provisioner: Provisioner, roles: Collection[str]) -> None:
    """An app that has only the database beside it starts side by side with that, as it does in a new environment."""
    handle = provisioner.handle
    code, stores = _split(provisioner, roles)
    with closing(Access(provisioner.runtime, lambda: provisioner.inventory)) as access:
        starting = concurrency.spawn(lambda: _start_stores(provisioner, stores, access))
        try:
            check_mounted(handle, provisioner.inventory)
        except OrchError as error:
            handle.emit("note", f"The app stays stopped. {error.message} {error.repair}")
            code = []
        app = next((each for each in code if each.role == APP and each.facts and each.facts.web_url), None)
        is_early = app and {each.role for each in (*code, *stores)} == {APP, DATABASE}
        if app and is_early and _gets_by_early(provisioner, app, starting, access):
            return
        starting.result()
        provisioner.start(code)
        if app and (problem := _problem_of(provisioner, app, access)):
            # The data is safe; it is the present code that does not start.
            handle.emit("note", f"{problem.message} {problem.repair}")


def _start_stores(provisioner: Provisioner, stores: list[Resource], access: Access) -> None:
    for database in (resource for resource in stores if resource.role == DATABASE):
        provisioner.start([database])
        readiness.await_database(provisioner.runtime, database, access)
    provisioner.start(resource for resource in stores if resource.role != DATABASE)


def _gets_by_early(provisioner: Provisioner, app: Resource, database: Future[None], access: Access) -> bool:
    """One that may have found no database is stopped again."""
    provisioner.start([app])
    database.result()

    def refuse_early_failure() -> None:
        if readiness.DATABASE_WAS_NOT_UP.search(readiness.recent_logs(provisioner.runtime, app.id)):
            raise readiness.Exited("start-failed", "", "")

    if _problem_of(provisioner, app, access, refuse_early_failure):
        provisioner.stop([app])
        return False
    return True


def _problem_of(
    provisioner: Provisioner, app: Resource, access: Access, review: Callable[[], None] = lambda: None
) -> OrchError | None:
    """Waits for the app to answer. `review` is called each second and at the end, and may give up by raising."""
    try:
        probe = readiness.http_probe(access, app, _RESUME_SECONDS)
        readiness.wait(provisioner.runtime, app, probe, _RESUME_SECONDS, each_second=review)
        review()
    except OrchError as error:
        return error
    return None


def _split(provisioner: Provisioner, roles: Collection[str]) -> tuple[list[Resource], list[Resource]]:
    resources = [resource for role, resource in provisioner.inventory.services.items() if role in roles]
    code = [resource for resource in resources if resource.is_code]
    return code, [resource for resource in resources if resource not in code]
