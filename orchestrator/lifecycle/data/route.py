"""The way to the fixture: which snapshots hold, which stages have to run, on top of what, and why."""

from dataclasses import dataclass, field

from orchestrator.core import paths
from orchestrator.lifecycle.data.reuse import Found, Reuse
from orchestrator.plan.keys import CacheKeys


@dataclass
class Route:
    missing: list[str]
    found: list[Found] = field(default_factory=list)
    """One for each stage before those."""
    start: Found | None = None
    """What the first missing stage runs on top of."""
    unproved: Found | None = None
    """It has every migration, and holds if `migrate` proves to leave it as it is."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each stage that runs."""

    def advance(self, found: Found) -> None:
        self.found.append(found)
        self.missing.pop(0)
        self.start = found


def from_nothing(keys: CacheKeys, reason: str) -> Route:
    stages = ["cluster", *keys.plan.steps]
    return Route(stages, reasons=dict.fromkeys(stages, reason))


def shortest(keys: CacheKeys, reuse: Reuse, *, may_start_early: bool) -> Route:
    """`may_start_early` lets `migrate` run on top of a snapshot of some or all of its migrations."""
    layers = reuse.cached("cluster", keys.cluster_key).find()
    if not layers:
        return from_nothing(keys, "there is no database yet with this image, settings and init scripts")
    route = Route(["cluster", *keys.plan.steps])
    route.advance(Found(keys.cluster_key, layers))
    for stage in keys.plan.steps:
        after = route.found[-1].key
        if found := reuse.current(stage, after):
            route.advance(found)
            continue
        earlier = reuse.earlier() if stage == "migrate" and may_start_early else None
        if not (earlier and earlier.reads):
            route.reasons[stage] = reuse.why_not(stage, after)
            break
        if added := sorted(keys.migrations.keys() - earlier.reads.migrations.keys()):
            others = f"the snapshot of the other {len(earlier.reads.migrations)}"
            route.reasons[stage] = f"{paths.summary(added, 3)} is new; it started from {others}"
            route.start = earlier
            break
        why = reuse.why_stale(stage, earlier.reads, after)
        route.reasons[stage] = f"{why}; it started from the snapshot of all its migrations"
        route.unproved = earlier
        route.advance(earlier)
    route.reasons |= dict.fromkeys(route.missing[1:], "`migrate` has changed the database that it runs on")
    return route
