"""Snapshots: a cluster that is initialised, then migrated, then seeded, as frozen layers. Each is built once."""

from collections.abc import Collection
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile, zip_longest
from typing import IO

from orchestrator.core import cache, concurrency, locks
from orchestrator.core.concurrency import Once
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data import route as routes
from orchestrator.lifecycle.data.builder import Builder
from orchestrator.lifecycle.data.rehearsal import rehearse
from orchestrator.lifecycle.data.reuse import Found, Reuse
from orchestrator.lifecycle.data.route import Route
from orchestrator.lifecycle.data.steps import PHASE, Steps
from orchestrator.lifecycle.run import Run
from orchestrator.plan import withheld
from orchestrator.plan.keys import CacheKeys
from orchestrator.runtime.provisioner import Provisioner

QUICK_SEED = 5
"""Saving takes a second, so a seed that takes fewer than these is saved only when its result is asked for again."""
QUICK_MIGRATE = 3
"""One that takes fewer seconds, and has `inputs` to keep it from running often, always starts from nothing."""


@dataclass(frozen=True)
class Snapshot:
    layers: list[str]
    remaining: list[str]
    """The steps that have to run in the environment."""
    is_exact: bool
    """It was built from these very files, so its record names them."""
    rehearsal: Future[bool] | None = None
    """Says whether `migrate` leaves it as it is. If not, it is of no use."""
    seed_seconds: float | None = None
    """How long the remaining seed last took, if it then wrote to the database alone."""


@dataclass
class Snapshots:
    run: Run
    keys: CacheKeys
    provisioner: Provisioner
    steps: Steps

    def __post_init__(self) -> None:
        self._plan = self.keys.plan
        self._reuse = Reuse(self.keys, self.provisioner)
        self.obtain = Once(self.run.background, lambda: self._follow(self._route()))
        """The snapshot that has the most steps behind it, built as far as is safe."""

    def quickest(self) -> Snapshot:
        """For a new environment. After an edit that no other run has had, the steps run there and nothing is saved."""
        route = self._route()
        if not (route.start and self._may_skip_saving(route)):
            return self._follow(route)
        for stage in route.missing:
            self._tell_if_never_saved(stage, self._why_not(stage))
        rehearsal = self.run.background.spawn(partial(self._confirm, route.unproved)) if route.unproved else None
        seeded = self._reuse.last("seed") if "seed" in route.missing else None
        seconds = seeded.seconds if seeded and not cache.verdict(seeded.key) else None
        return Snapshot(route.start.layers, route.missing, is_exact=False, rehearsal=rehearsal, seed_seconds=seconds)

    def likely_read_by_seed(self) -> Collection[str] | None:
        """In an environment it is not watched. Its last snapshot tells, unless a file has come or gone since."""
        last = self._reuse.last("seed")
        return last.files if last and self._reuse.has_same_outline("seed", last) else None

    def _route(self) -> Route:
        if self.run.request.no_cache:
            route = routes.from_nothing(self.keys, "--no-cache was given")
        else:
            is_ruled_out = "migrate" not in self._plan.steps or self._why_not("migrate") or self._reuse.is_refuted
            route = routes.shortest(self.keys, self._reuse, may_start_early=not is_ruled_out)
        self.run.receipt.reused |= {stage: stage not in route.reasons for stage in ("cluster", *self._plan.steps)}
        self.run.receipt.reasons = dict(route.reasons)
        return route

    def _follow(self, route: Route) -> Snapshot:
        if route.unproved and not self._confirm(route.unproved):
            route = self._route()
        is_exact = not any(each.reads for each in route.found)
        if route.missing:
            reason = self._build(route)
            self._tell_if_never_saved(route.missing[0] if reason else "", reason)
        layers = route.found[-1].layers
        self.run.log(PHASE, f"snapshot {layers[0]}; reused: {self.run.receipt.reused}")
        return Snapshot(layers, route.missing, is_exact=is_exact)

    def _tell_if_never_saved(self, stage: str, reason: str | None) -> None:
        if reason:
            self.run.receipt.reasons[stage] = reason
            self.run.note(f"`{stage}` runs in each environment, with no snapshot: {reason}.")

    def _build(self, route: Route) -> str | None:
        """Advances the route. Returns the reason, if it has come to a step that must run in each environment."""
        stages = list(takewhile(lambda stage: not self._why_not(stage), route.missing))
        with ExitStack() as stack:
            # All are frozen now, so that an edit made while one is built gets into none.
            frozen = {name: stack.enter_context(self.steps.freeze(name)) for name in stages if name != "cluster"}
            builder = Builder(self.steps, frozen)
            rehearsals = []
            reason = None
            for stage, following in zip_longest(stages, stages[1:]):
                if reason := self._build_stage(builder, route, following):
                    break
                if stage == "migrate" and self._is_worth_rehearsing(route.found[-1]):
                    frozen[stage].seek(0)
                    rehearsals.append(
                        self.run.background.spawn(partial(self._rehearse, route.found[-1], frozen[stage]))
                    )
            builder.finish()
            concurrency.wait_for(rehearsals)
        return reason or (self._why_not(route.missing[0]) if route.missing else None)

    def _build_stage(self, builder: Builder, route: Route, following: str | None) -> str | None:
        stage = route.missing[0]
        after = route.found[-1].key if route.found else ""
        key = self.keys.snapshot_key(stage, after) if after else self.keys.cluster_key
        cached = self._reuse.cached(stage, key)
        uses_cache = not self.run.request.no_cache
        with locks.held(cached.lock_name, lambda: self.run.progress(PHASE)("Waiting for the same snapshot")):
            if uses_cache and (layers := cached.find()):
                self.run.receipt.reused[stage] = True
                self.run.receipt.reasons.pop(stage, None)
                route.advance(Found(key, layers))
                return None
            if uses_cache and (reason := cache.verdict(key)):
                return reason
            try:
                built = builder.build(cached, route.start.layers if route.start else [], following)
            except OrchError as error:
                if reason := withheld.why_retried(self._plan, stage, error):
                    return reason
                raise
            earlier = route.start.reads if route.start and stage == "migrate" else None
            reads = (
                self._reuse.keep(stage, key, after, self.steps.seconds[stage], built.read, earlier) if after else None
            )
        if not built.why_not_kept:
            route.advance(Found(key, built.layers, reads))
        return built.why_not_kept

    def _is_worth_rehearsing(self, migrated: Found) -> bool:
        """A command that is not known to skip what has been done is never run on top of a snapshot."""
        step = self._plan.steps["migrate"]
        if not (migrated.reads and self.keys.migrations) or migrated.reads.is_repeatable or step.network:
            return False
        return step.inputs is None or migrated.reads.seconds >= QUICK_MIGRATE

    def _rehearse(self, migrated: Found, files: IO[bytes]) -> bool:
        """If `migrate` changes nothing, the snapshot goes on record as one for the present files."""
        known = migrated.reads
        assert known
        read = rehearse(self.steps, migrated.layers, files, timeout=30 + 2 * known.seconds)
        if read is not None:
            self._reuse.keep("migrate", known.key, known.after, known.seconds, read, replace(known, is_repeatable=True))
        return read is not None

    def _confirm(self, unproved: Found) -> bool:
        with self.steps.freeze("migrate") as files:
            holds = self._rehearse(unproved, files)
        if not holds:
            self._reuse.refute()
        return holds

    def _may_skip_saving(self, route: Route) -> bool:
        """The long way, through every migration, is always saved."""
        is_long = "migrate" in route.missing and route.start == route.found[-1]
        to_save = [stage for stage in route.missing if not self._why_not(stage)]
        if is_long or not (route.unproved or to_save) or not all(map(self._may_go_unsaved, to_save)):
            return False
        return not (to_save and self._reuse.is_asked_again(to_save))

    def _may_go_unsaved(self, stage: str) -> bool:
        """In an environment a step sees every file, so one with `inputs` does not run there by choice."""
        last = self._reuse.last(stage)
        is_quick = last is not None and (stage == "migrate" or last.seconds < QUICK_SEED)
        return is_quick and self._plan.steps[stage].inputs is None

    def _why_not(self, stage: str) -> str | None:
        """Why a snapshot might differ from a build from nothing, as far as is known before the step has run."""
        if stage == "cluster" or self._plan.steps[stage].snapshot:
            return None
        if self._plan.steps[stage].snapshot is False:
            return "the contract says so"
        if stage == "seed" and not all(service.is_code for service in self._plan.services.values()):
            return "it may write to a sidecar (`snapshot: true` says that it does not)"
        return withheld.why_not_cached(self.keys, stage)
