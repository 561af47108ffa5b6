"""`repair`: finds the layers that `up` would take for sound though they are broken. `up` does the rest."""

from contextlib import closing
from dataclasses import replace
from itertools import compress

from orchestrator import destroy, tasks
from orchestrator.access import Access
from orchestrator.checks.browser import profile_problem
from orchestrator.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.inventory import APP, DATABASE, NETWORK, Holding
from orchestrator.lifecycle import readiness
from orchestrator.lifecycle.job import Request
from orchestrator.lifecycle.pausing import speaks_http
from orchestrator.lifecycle.up import up
from orchestrator.receipt import Receipt
from orchestrator.site import Site

_PATIENCE = 5


def repair(site: Site, worktree: Worktree, request: Request) -> Receipt:
    holding = site.existing()
    found = [] if holding.get("network", NETWORK) else ["the network is missing"]
    found += [f"{role} is missing" for role in (DATABASE, APP) if role not in holding.services]
    found += [
        f"{role} is {thing.state}"
        for role, thing in holding.services.items()
        if not thing.running and not (thing.facts and thing.facts.once)
    ]
    hung = _unresponsive(site, holding)
    found += [f"{role} runs but does not answer" for role in hung]
    profile = site.folder.path / "browser"
    if problem := profile_problem(profile):
        found.append(f"the browser profile is corrupt ({problem})")
        site.emit("target", f"remove path {profile}")
        destroy.clear(site, profile)
    summary = (
        f"Repairing: {'; '.join(found)}." if found else "No layer is broken, so only what is out of date is redone."
    )
    try:
        return up(site, worktree, replace(request, restart=hung, notes=[*request.notes, summary]))
    except OrchError as error:
        database = holding.services.get(DATABASE)
        users = [role for role, thing in holding.services.items() if thing.running and thing.facts and thing.facts.code]
        if error.code != "not-ready" or not users or (database and database.running and DATABASE not in hung):
            raise
    again = f"{', '.join(users)} did not get over the loss of the database, and is restarted."
    return up(site, worktree, replace(request, restart=users, notes=[summary, again]))


def _unresponsive(site: Site, holding: Holding) -> list[str]:
    database, app = holding.get("container", DATABASE), holding.get("container", APP)
    has_database = bool(database and database.running)
    if not holding.get("network", NETWORK) or not (has_database or site.engine.connection.loopback_is_ours):
        return []  # Nothing can be asked: ports are published through the network, and a tunnel needs the database.

    def is_silent(role: str) -> bool:
        try:
            readiness.wait(site.engine, holding.services[role], probes[role], _PATIENCE)
        except OrchError:
            return True
        return False

    with closing(Access(site.engine, lambda: holding)) as access:
        probes = {DATABASE: readiness.database_probe(access)} if has_database else {}
        if app and app.running and speaks_http(app):
            probes[APP] = readiness.http_probe(access, app, _PATIENCE)
        return list(compress(probes, tasks.each(is_silent, probes)))
