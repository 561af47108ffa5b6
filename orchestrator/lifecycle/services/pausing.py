"""Stops an environment's services and starts them again, from their labels alone."""

from collections.abc import Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from typing import Any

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
    provisioner.stop(code)
    wait([meanwhile] if meanwhile else [])
    provisioner.stop(stores)
    return [resource.role for resource in (*code, *stores)]


def resume(provisioner: Provisioner, roles: Collection[str]) -> None:
    handle = provisioner.handle
    runtime = provisioner.runtime
    code, stores = _split(provisioner, roles)
    with closing(Access(runtime, lambda: provisioner.inventory)) as access:
        for database in (resource for resource in stores if resource.role == DATABASE):
            provisioner.start([database])
            readiness.await_database(runtime, database, access)
        provisioner.start(resource for resource in stores if resource.role != DATABASE)
        try:
            check_mounted(handle, provisioner.inventory)
        except OrchError as error:
            handle.emit("note", f"The app stays stopped. {error.message} {error.repair}")
            return
        provisioner.start(code)
        for app in (each for each in code if each.role == APP and each.facts and each.facts.web_url):
            try:
                readiness.wait(runtime, app, readiness.http_probe(access, app, _RESUME_SECONDS), _RESUME_SECONDS)
            except OrchError as error:  # The data is safe; it is the present code that does not start.
                handle.emit("note", f"{error.message} {error.repair}")


def _split(provisioner: Provisioner, roles: Collection[str]) -> tuple[list[Resource], list[Resource]]:
    resources = [resource for role, resource in provisioner.inventory.services.items() if role in roles]
    code = [resource for resource in resources if resource.is_code]
    return code, [resource for resource in resources if resource not in code]
