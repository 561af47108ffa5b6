"""Stops an environment's services and starts them again, from their labels alone."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from orchestrator import state, tasks
from orchestrator.access import Access
from orchestrator.errors import OrchError
from orchestrator.guard import check_mounted
from orchestrator.inventory import APP, DATABASE, Thing
from orchestrator.lifecycle import readiness
from orchestrator.objects import Objects
from orchestrator.site import Site

_RESUME_SECONDS = 120
_LIVE = ("running", "paused", "restarting")


def stop(site: Site) -> list[str]:
    """Frees the environment's memory and keeps its data. Returns the roles that were running."""
    holding = site.existing()
    site.folder.check()
    objects = Objects(site, holding.owner, holding)
    objects.tidy(objects.leftovers())
    stopped = [thing.role for group in _stop(objects) for thing in group]
    if receipt := state.read_json(site.folder.receipt):
        state.write_json(site.folder.receipt, receipt | {"status": "stopped", "userPathReady": False})
    site.folder.trace("cleanup", "stop", "stopped")
    return stopped


@contextmanager
def paused(site: Site, objects: Objects, *, resume_on_success: bool = True) -> Iterator[None]:
    """What was running runs again afterwards."""
    code, stores = _stop(objects)
    try:
        yield
    except BaseException:
        with suppress(OrchError):
            _resume(site, objects, code, stores)
        raise
    if resume_on_success:
        _resume(site, objects, code, stores)


def speaks_http(thing: Thing) -> bool:
    return bool(thing.facts and thing.facts.web_url)


def _stop(objects: Objects) -> tuple[list[Thing], list[Thing]]:
    """Those that write go first, then those that they write to."""
    running = [thing for thing in objects.holding.services.values() if thing.state in _LIVE]
    code = [thing for thing in running if thing.facts and thing.facts.code]
    stores = [thing for thing in running if thing not in code]
    objects.stop(code)
    objects.stop(stores)
    return code, stores


def _resume(site: Site, objects: Objects, code: list[Thing], stores: list[Thing]) -> None:
    engine = site.engine
    with closing(Access(engine, lambda: objects.holding)) as access:
        for database in (thing for thing in stores if thing.role == DATABASE):
            engine.start(database.id)
            readiness.wait(engine, database, readiness.database_probe(access), readiness.DATABASE_SECONDS)
        tasks.each(lambda thing: engine.start(thing.id), [thing for thing in stores if thing.role != DATABASE])
        try:
            check_mounted(site, objects.holding)
        except OrchError as error:
            site.emit("note", f"The app stays stopped. {error.message} {error.repair}")
            return
        tasks.each(lambda thing: engine.start(thing.id), code)
        for app in (thing for thing in code if thing.role == APP and speaks_http(thing)):
            try:
                readiness.wait(engine, app, readiness.http_probe(access, app, _RESUME_SECONDS), _RESUME_SECONDS)
            except OrchError as error:  # The data is safe; it is the present code that does not start.
                site.emit("note", f"{error.message} {error.repair}")
