"""`ls`: the environments on every engine that this user has any on."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestrator.core import concurrency, state
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import host_key
from orchestrator.core.records import Record
from orchestrator.core.roles import APP, DATABASE, NETWORK
from orchestrator.core.state import StateFolder
from orchestrator.git.listing import read_line, whereabouts
from orchestrator.git.place import Place
from orchestrator.git.unsaved import changed_count
from orchestrator.runtime import endpoints, inventory
from orchestrator.runtime.endpoints import Endpoint, connect, remembered
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Inventory


@dataclass
class Summary(Record):
    environment_id: str
    status: str
    """`ready`, `failed` or `blocked` as the last run found; else `running`, `stopped`, `degraded` or `unreachable`."""
    engine: str
    worktree: str | None
    worktree_state: str | None = None
    """`present`, `missing` (perhaps moved or unmounted) or `removed`."""
    branch: str | None = None
    url: str | None = None
    created: str | None = None
    unsaved: int | None = None
    """How many entries `git status` shows."""


@dataclass(frozen=True)
class Listed:
    summary: Summary
    folder: StateFolder
    endpoint: Endpoint
    owned: Inventory
    """Empty if its engine does not answer."""


def environments(folder: Path | None = None, *, everywhere: bool = False) -> list[Summary]:
    """Those of the clone that `folder` is in. Outside one, or with `everywhere`, all of this user's."""
    here = None if everywhere else Place.find(folder or Path.cwd())
    with ThreadPoolExecutor((os.cpu_count() or 1) + 1) as pool, ExitStack() as stack:
        count = cache(lambda path: pool.submit(changed_count, Path(path)))
        for path in filter(None, (each.recall().path for each in StateFolder.every(here.repository if here else "*"))):
            count(path)  # Git need not wait for the engines.
        summaries = [each.summary for each in listing(here, lambda at: stack.enter_context(closing(connect(at))))]
        counts = [(each, count(each.worktree)) for each in summaries if each.worktree_state == "present"]
    for each, counted in counts:
        each.unsaved = counted.result()
    return summaries


def listing(here: Place | None, runtime_at: Callable[[Endpoint], Runtime]) -> list[Listed]:
    """It asks each engine three times, however many there are, and leaves `unsaved` out, which would start git."""
    owner = {"repository": here.repository} if here else {"host": host_key()}
    records = {each: each.recall() for each in StateFolder.every(here.repository if here else "*")}
    current = endpoints.current()
    known = {each.url: each for each in (remembered(record.engine) for record in records.values()) if each}

    def on(endpoint: Endpoint) -> list[Listed]:
        try:
            found = inventory.find(runtime_at(endpoint), inventory.KINDS, **owner)
        except OrchError:
            if endpoint == current:
                raise
            paths = {each: made.path or None for each, made in records.items() if remembered(made.engine) == endpoint}
            return [
                Listed(Summary(each.environment, "unreachable", endpoint.url, path), each, endpoint, Inventory())
                for each, path in paths.items()
            ]
        return [Listed(_summary(owned, endpoint, here), _folder(owned), endpoint, owned) for owned in found]

    return [each for found in concurrency.each(on, (known | {current.url: current}).values()) for each in found]


def _folder(owned: Inventory) -> StateFolder:
    return StateFolder(owned.owner.environment, owned.owner.repository)


def _summary(owned: Inventory, endpoint: Endpoint, here: Place | None) -> Summary:
    owner = owned.owner
    app = owned.facts.get(APP)
    found = whereabouts(
        here.common_dir if here else Path(owner.git_dir), owner.repository, owner.worktree, Path(owner.path)
    )
    head = read_line(found.worktree.git_dir / "HEAD") if found.worktree else None
    branch = head.removeprefix("ref: refs/heads/") if head and head.startswith("ref: ") else None
    if branch == ".invalid" and found.worktree:  # A repository in the reftable format.
        branch = found.worktree.branch()
    url = app.url if app else None
    return Summary(
        owner.environment, _status(owned), endpoint.url, str(found.path), found.state, branch, url, owner.created
    )


def _status(owned: Inventory) -> str:
    verdict = state.read_json(_folder(owned).receipt).get("status")
    lasting = {
        role: resource.running
        for role, resource in owned.services.items()
        if resource.facts and not resource.facts.once
    }
    is_pruned = not owned.of("container") and not owned.get("network", NETWORK)
    has_only_data = owned.of("volume") and not lasting and (is_pruned or verdict not in ("failed", "blocked"))
    if has_only_data or (lasting and not any(lasting.values())):
        return "stopped"
    if verdict in ("failed", "blocked"):
        return str(verdict)
    if not all(lasting.values()) or not {APP, DATABASE} <= lasting.keys():
        return "degraded"
    return "ready" if verdict == "ready" else "running"
