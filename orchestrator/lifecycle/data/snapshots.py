"""Snapshots: a cluster that is initialised, then migrated, then seeded, as frozen layers. Each is built once."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest

from orchestrator.core import cache, locks
from orchestrator.core.concurrency import Once
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data.builder import Builder
from orchestrator.lifecycle.data.steps import PHASE, Steps
from orchestrator.lifecycle.run import Run
from orchestrator.plan import withheld
from orchestrator.plan.keys import CacheKeys
from orchestrator.runtime.cached_layers import CachedLayers
from orchestrator.runtime.provisioner import Provisioner


@dataclass(frozen=True)
class Snapshot:
    layers: list[str]
    remaining: list[str]
    """The steps that have to run in each environment."""


@dataclass
class Snapshots:
    run: Run
    keys: CacheKeys
    provisioner: Provisioner
    steps: Steps

    def __post_init__(self) -> None:
        self._plan = self.keys.plan
        self.obtain = Once(self.run.background, self._obtain)
        """The snapshot that has the most steps behind it, built as far as is safe."""

    def _obtain(self) -> Snapshot:
        stages = ["cluster", *self._plan.steps]
        entries = {stage: self.provisioner.cache_entry(stage, getattr(self.keys, f"{stage}_key")) for stage in stages}
        cached = {stage: CachedLayers(self.run.runtime, entry) for stage, entry in entries.items()}
        layers: list[str] = []
        done = 0
        for count in range(0 if self.run.request.no_cache else len(stages), 0, -1):
            if found := cached[stages[count - 1]].find():
                layers = found
                done = count
                break
        self.run.receipt.reused |= dict.fromkeys(stages[:done], True) | dict.fromkeys(stages[done:], False)
        for built in self._build({stage: cached[stage] for stage in stages[done:]}, layers):
            layers = built
            done += 1
        self.run.log(PHASE, f"snapshot {cached[stages[done - 1]].name}; reused: {self.run.receipt.reused}")
        return Snapshot(layers, stages[done:])

    def _build(self, missing: Mapping[str, CachedLayers], layers: list[str]) -> Iterator[list[str]]:
        """Yields each stage's layers, until one has to run in each environment."""
        with ExitStack() as stack:
            # All are frozen now, so that an edit made while one is built gets into none.
            frozen = {name: stack.enter_context(self.steps.freeze(name)) for name in missing if name != "cluster"}
            builder = Builder(self.steps, frozen)
            for (stage, cached), following in zip_longest(missing.items(), list(missing)[1:]):
                ahead = following if following and not self._why_not(following, missing[following]) else None
                with locks.held(cached.lock_name, lambda: self.run.progress(PHASE)("Waiting for the same snapshot")):
                    if not self.run.request.no_cache and cached.find():
                        self.run.receipt.reused[stage] = True
                    elif reason := self._why_not(stage, cached) or self._attempt(builder, cached, layers, ahead):
                        self.run.note(f"`{stage}` runs in each environment, with no snapshot: {reason}.")
                        break
                    found = cached.find()
                assert found
                layers = found
                yield layers
            builder.finish()

    def _attempt(self, builder: Builder, cached: CachedLayers, layers: list[str], ahead: str | None) -> str | None:
        try:
            return builder.build(cached, layers, ahead)
        except OrchError as error:
            if reason := withheld.why_retried(self._plan, cached.entry.kind, error):
                return reason
            raise

    def _why_not(self, stage: str, cached: CachedLayers) -> str | None:
        """Why a snapshot might differ from a build from nothing, as far as is known before the step has run."""
        if stage == "cluster" or self._plan.steps[stage].snapshot:
            return None
        if self._plan.steps[stage].snapshot is False:
            return "the contract says so"
        if stage == "seed" and not all(service.is_code for service in self._plan.services.values()):
            return "it may write to a sidecar (`snapshot: true` says that it does not)"
        if reason := withheld.why_not_cached(self.keys, stage):
            return reason
        return None if self.run.request.no_cache else cache.verdict(cached.entry.key)
