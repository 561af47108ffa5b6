"""Stops an environment's services and starts them again, from their labels alone."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress

from orchestrator.access import Access
from orchestrator.errors import OrchError
from orchestrator.guard import check_mounted
from orchestrator.inventory import APP, DATABASE, Thing
from orchestrator.lifecycle import readiness
from orchestrator.objects import Objects

_RESUME_SECONDS = 120
_LIVE = ("running", "paused", "restarting")


@contextmanager
def paused(objects: Objects) -> Iterator[None]:
    """The database and the sidecars agree while all are stopped. What was running runs again afterwards."""
    stopped = halt(objects)
    try:
        yield
    except BaseException:
        with suppress(OrchError):
            resume(objects, stopped)
        raise
    resume(objects, stopped)


def speaks_http(thing: Thing) -> bool:
    return bool(thing.facts and thing.facts.web_url)


def running(objects: Objects) -> list[str]:
    return [role for role, thing in objects.holding.services.items() if thing.state in _LIVE]


def halt(objects: Objects) -> list[str]:
    """Those that write go first, then those that they write to. Returns the roles that were running."""
    code, stores = _split(objects, running(objects))
    objects.stop(code)
    objects.stop(stores)
    return [thing.role for thing in (*code, *stores)]


def resume(objects: Objects, roles: Collection[str]) -> None:
    site, engine = objects.site, objects.engine
    code, stores = _split(objects, roles)
    with closing(Access(engine, lambda: objects.holding)) as access:
        for database in (thing for thing in stores if thing.role == DATABASE):
            objects.start([database])
            readiness.wait(engine, database, readiness.database_probe(access), readiness.DATABASE_SECONDS)
        objects.start(thing for thing in stores if thing.role != DATABASE)
        try:
            check_mounted(site, objects.holding)
        except OrchError as error:
            site.emit("note", f"The app stays stopped. {error.message} {error.repair}")
            return
        objects.start(code)
        for app in (thing for thing in code if thing.role == APP and speaks_http(thing)):
            try:
                readiness.wait(engine, app, readiness.http_probe(access, app, _RESUME_SECONDS), _RESUME_SECONDS)
            except OrchError as error:  # The data is safe; it is the present code that does not start.
                site.emit("note", f"{error.message} {error.repair}")


def _split(objects: Objects, roles: Collection[str]) -> tuple[list[Thing], list[Thing]]:
    things = [thing for role, thing in objects.holding.services.items() if role in roles]
    code = [thing for thing in things if thing.facts and thing.facts.code]
    return code, [thing for thing in things if thing not in code]
