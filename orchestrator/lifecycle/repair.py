"""`repair`: finds the layers that `up` would take for sound though they are broken. `up` does the rest."""

from contextlib import closing
from dataclasses import replace

from orchestrator import destroy
from orchestrator.access import Access
from orchestrator.checks.browser import profile_problem
from orchestrator.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.inventory import APP, DATABASE, NETWORK, Holding
from orchestrator.lifecycle import readiness
from orchestrator.lifecycle.job import Request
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
    return up(site, worktree, replace(request, restart=hung, notes=[summary]))


def _unresponsive(site: Site, holding: Holding) -> list[str]:
    database, app = holding.get("container", DATABASE), holding.get("container", APP)
    if not (database and database.running):  # An app may be waiting for it, and a tunnel leads through it.
        return []
    with closing(Access(site.engine, lambda: holding)) as access:
        try:
            readiness.wait(site.engine, database, readiness.database_probe(access), _PATIENCE)
        except OrchError:
            return [DATABASE]
        try:
            if app and app.running and app.facts and app.facts.url:
                readiness.wait(site.engine, app, readiness.http_probe(access, app, _PATIENCE), _PATIENCE)
        except OrchError:
            return [APP]
    return []
