"""Finds the environments that have lost their worktree, and what killed runs have left in the others."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from orchestrator import locks, state
from orchestrator.events import Listener
from orchestrator.git.listing import Whereabouts, whereabouts
from orchestrator.inventory import Holding
from orchestrator.lifecycle.down import down
from orchestrator.lifecycle.stop import stop
from orchestrator.objects import Objects
from orchestrator.paths import summary
from orchestrator.site import Site, remembered_endpoint
from orchestrator.upkeep.garbage import BUSY, Find, Item, disk_bytes, targets_of
from orchestrator.upkeep.stock import SLOW_DRIVERS, Stock, is_ours, state_folders

_KEPT_FOR_INSPECTION = ("migration-failed", "seed-failed")
"""After these, the database in which the step failed stays until the next run."""


def find(stock: Stock, listener: Listener, *, missing: bool) -> Iterator[Find]:
    for site, holding in _sites(stock, listener):
        if item := _judge(site, holding, missing=missing):
            if item.action != "keep" and locks.is_held(site.folder.lock_name):
                if item.kind == "leftovers":  # They are that command's own.
                    continue
                item.keep(BUSY)
            yield Find(item, partial(_collect, site, item, missing=missing))


def measure(item: Item, stock: Stock) -> None:
    """Adds what the item's containers have written, on an engine that can tell quickly."""
    for engine in stock.holdings:
        if engine.endpoint.url == item.engine and engine.info["Driver"] not in SLOW_DRIVERS:
            written = [engine.written_bytes(each.id) for each in item.targets if each.kind == "container"]
            item.bytes = (item.bytes or 0) + sum(written)


def _sites(stock: Stock, listener: Listener) -> Iterator[tuple[Site, Holding]]:
    """Every environment, and every state folder whose engine answers and has nothing for it."""
    folders = dict.fromkeys(state_folders())
    for engine, holdings in stock.holdings.items():
        for holding in holdings:
            site = Site(holding.owner.environment, holding.owner.repository, engine, None, listener)
            folders.pop(site.folder, None)
            yield site, holding
    for folder in folders:
        endpoint = remembered_endpoint(folder.recall())
        if made_on := stock.engines.get(endpoint) if endpoint else stock.current:
            yield Site(folder.environment, folder.repository, made_on, None, listener), Holding()


def _judge(site: Site, holding: Holding, *, missing: bool) -> Item | None:
    place = _place(site, holding)
    if place.state == "present":
        return _leftovers(site, holding)
    item = Item(
        "environment" if holding else "state-folder",
        site.id,
        f"git no longer lists {place.path}" if place.state == "removed" else f"{place.path} is missing",
        bytes=disk_bytes(site.folder.path),
        engine=site.engine.endpoint.url,
        targets=targets_of(holding.things),
    )
    if not holding and site.folder.recall().get("engineIdentity") not in (None, site.engine.identity):
        item.keep(f"it was made on another engine than the one now at {site.engine.endpoint.url}")
    elif place.state == "missing" and not missing:
        item.keep(f"{item.reason}, and may only be moved or unmounted; --missing removes it")
        item.targets = []
        if any(thing.state in ("running", "paused") for thing in holding.services.values()):
            item.action = "stop"
    return item


def _place(site: Site, holding: Holding) -> Whereabouts:
    """Labels never change, so after a move it may be the state folder that knows where the clone is."""
    record = site.folder.recall()
    git_dir, key, path = (record.get(name) for name in ("gitDir", "worktree", "path"))
    clues = [(holding.owner.git_dir, holding.owner.worktree, holding.owner.path)] if holding else []
    if isinstance(git_dir, str) and isinstance(key, str) and isinstance(path, str):
        clues.append((git_dir, holding.owner.worktree if holding else key, path))
    places = [whereabouts(Path(clone), site.repository, key, Path(last)) for clone, key, last in clues]
    if places:
        return next((place for place in places if place.state != "missing"), places[-1])
    # A first run that failed before it claimed the ID leaves a receipt and its logs, and nothing else.
    checkout = state.read_json(site.folder.receipt).get("worktree")
    last = Path(str(checkout.get("path"))) if isinstance(checkout, dict) else None
    if last and last.is_dir():
        return Whereabouts("present", last)
    has_data = (site.folder.path / "checkpoints").exists()
    return Whereabouts("missing" if has_data else "removed", last or Path("its worktree"))


def _leftovers(site: Site, holding: Holding) -> Item | None:
    left = Objects(site, holding.owner, holding).leftovers() if holding else []
    if not left:
        return None
    error = state.read_json(site.folder.receipt).get("error")
    if isinstance(error, dict) and error.get("code") in _KEPT_FOR_INSPECTION:
        return None
    reason = f"a killed run left {summary([thing.role for thing in left])}"
    return Item("leftovers", site.id, reason, engine=site.engine.endpoint.url, targets=targets_of(left))


def _collect(site: Site, item: Item, *, missing: bool) -> None:
    """Judges again with the lock held: the ID may have been given to a new worktree, or the disk mounted."""
    with locks.if_free(site.folder.lock_name) as is_free:
        holding = site.holding()
        if not is_free:
            item.keep(BUSY)
        elif not is_ours(holding):
            item.keep("its objects were made by another user, or with another ORCH_HOME")
        elif not (now := _judge(site, holding, missing=missing)) or (now.kind, now.action) != (item.kind, item.action):
            item.keep("it has changed since it was listed")
        elif item.action == "stop":
            stop(site)
        elif item.kind == "leftovers":
            objects = Objects(site, holding.owner, holding)
            objects.end_commands()
            objects.tidy(objects.leftovers())
            for target in item.targets:
                target.result = "removed"
        elif holding or site.folder.path.exists():
            item.targets = down(site).targets
