"""`repair`: finds the layers that `up` would take for sound though they are broken. `up` does the rest."""

from contextlib import closing
from dataclasses import replace
from itertools import compress

from orchestrator.checks.browser import profile_problem
from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Receipt
from orchestrator.core.roles import APP, DATABASE, NETWORK
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.request import Request
from orchestrator.lifecycle.services import readiness
from orchestrator.lifecycle.up import up
from orchestrator.runtime import destroy
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory

_PATIENCE = 5


def repair(handle: Handle, worktree: Worktree, request: Request) -> Receipt:
    owned = handle.existing()
    found = [] if owned.get("network", NETWORK) else ["the network is missing"]
    found += [f"{role} is missing" for role in (DATABASE, APP) if role not in owned.services]
    found += [
        f"{role} is {resource.state}"
        for role, resource in owned.services.items()
        if not resource.running and not (resource.facts and resource.facts.once)
    ]
    hung = _unresponsive(handle, owned)
    found += [f"{role} runs but does not answer" for role in hung]
    profile = handle.folder.path / "browser"
    if problem := profile_problem(profile):
        found.append(f"the browser profile is corrupt ({problem})")
        handle.emit("target", f"remove path {profile}")
        destroy.clear(handle, profile)
    summary = (
        f"Repairing: {'; '.join(found)}." if found else "No layer is broken, so only what is out of date is redone."
    )
    try:
        return up(handle, worktree, replace(request, restart=hung, notes=[*request.notes, summary]))
    except OrchError as error:
        database = owned.services.get(DATABASE)
        users = [role for role, resource in owned.services.items() if resource.running and resource.is_code]
        if error.code != "not-ready" or not users or (database and database.running and DATABASE not in hung):
            raise
    again = f"{', '.join(users)} did not get over the loss of the database, and is restarted."
    return up(handle, worktree, replace(request, restart=users, notes=[summary, again]))


def _unresponsive(handle: Handle, owned: Inventory) -> list[str]:
    database = owned.get("container", DATABASE)
    app = owned.get("container", APP)
    has_database = bool(database and database.running)
    if not owned.get("network", NETWORK) or not (has_database or handle.runtime.loopback_is_ours):
        return []  # Nothing can be asked: ports are published through the network, and a tunnel needs the database.

    def is_silent(role: str) -> bool:
        try:
            readiness.wait(handle.runtime, owned.services[role], probes[role], _PATIENCE)
        except OrchError:
            return True
        return False

    with closing(Access(handle.runtime, lambda: owned)) as access:
        probes = {DATABASE: readiness.database_probe(access)} if has_database else {}
        if app and app.running and app.facts and app.facts.web_url:
            probes[APP] = readiness.http_probe(access, app, _PATIENCE)
        return list(compress(probes, concurrency.each(is_silent, probes)))
