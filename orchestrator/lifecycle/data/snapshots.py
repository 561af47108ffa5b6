"""Snapshots: a cluster that is initialised, then migrated, then seeded, as frozen layers. Each is built once."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from orchestrator.core import cache, locks
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data import datasets, steps
from orchestrator.lifecycle.data.steps import PHASE
from orchestrator.lifecycle.job import Job
from orchestrator.plan import withheld
from orchestrator.runtime import destroy, labels
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.labels import CacheEntry


@dataclass(frozen=True)
class Snapshot:
    layers: list[str]
    remaining: list[str]
    """The steps that have to run in each environment."""


@dataclass(frozen=True)
class CachedStage:
    """An empty volume, named by the hash of what made the stage, lists its layers. It is made last."""

    engine: Engine
    entry: CacheEntry

    @property
    def name(self) -> str:
        return f"orch.{self.entry.repository}.{self.entry.kind}-{self.entry.key[:24]}"

    @property
    def lock_name(self) -> str:
        return f"cache {self.engine.endpoint.url} {self.name}"

    def find(self) -> list[str] | None:
        """The layers, if they are all there. Each use is noted for `gc`."""
        found = self.engine.inspect("volume", self.name)
        entry = CacheEntry.read(found["Labels"]) if found else None
        if not found or not entry or entry.key != self.entry.key:
            return None
        layers: list[str] = json.loads(found["Labels"][labels.LAYERS])
        if not all(self.engine.inspect("volume", name) for name in layers):
            return None
        cache.use_mark(self.entry).touch()
        return layers

    def new_layer(self) -> str:
        return str(self.engine.create_volume(f"{self.name}.{datasets.new_id()}", self.entry.labels())["Name"])

    def discard(self, layer: str) -> None:
        destroy.remove_cached_volume(self.engine, layer, self.entry)

    def publish(self, layers: Sequence[str]) -> None:
        """The layers that it had before stay, for the environments that are built on them."""
        if old := self.engine.inspect("volume", self.name):
            destroy.remove_cached_volume(self.engine, self.name, CacheEntry.read(old["Labels"]) or self.entry)
        self.engine.create_volume(self.name, self.entry.labels() | {labels.LAYERS: json.dumps(list(layers))})
        cache.use_mark(self.entry).touch()


def obtain(job: Job) -> Snapshot:
    """The snapshot that has the most steps behind it, built as far as is safe."""
    return job.tasks.once("snapshot", lambda: _obtain(job)).result()


def _obtain(job: Job) -> Snapshot:
    stages = ["cluster", *steps.declared(job)]
    cached = {
        stage: CachedStage(job.engine, job.cached(stage, getattr(job.recipes, f"{stage}_key")).entry)
        for stage in stages
    }
    layers: list[str] = []
    done = 0
    for count in range(0 if job.request.no_cache else len(stages), 0, -1):
        if found := cached[stages[count - 1]].find():
            layers = found
            done = count
            break
    job.run.receipt.reused |= dict.fromkeys(stages[:done], True) | dict.fromkeys(stages[done:], False)
    if missing := {stage: cached[stage] for stage in stages[done:]}:
        for built in _build(job, missing, layers):
            layers = built
            done += 1
    job.run.log(PHASE, f"snapshot {cached[stages[done - 1]].name}; reused: {job.run.receipt.reused}")
    return Snapshot(layers, stages[done:])


def _build(job: Job, missing: Mapping[str, CachedStage], layers: list[str]) -> Iterator[list[str]]:
    """Yields each stage's layers, until one has to run in each environment."""
    from orchestrator.lifecycle.data.builder import Builder

    declared = steps.declared(job)
    with ExitStack() as stack:
        # All are frozen now, so that an edit made while one is built gets into none.
        frozen = {name: stack.enter_context(steps.freeze(job, declared[name])) for name in missing if name in declared}
        builder = Builder(job, frozen)
        for (stage, cached), following in zip_longest(missing.items(), list(missing)[1:]):
            ahead = following if following and not _why_not(job, following, missing[following]) else None
            build = partial(builder.build, stage, cached, layers, ahead)
            with locks.held(cached.lock_name, lambda: job.run.progress(PHASE)("Waiting for the same snapshot")):
                if not job.request.no_cache and cached.find():
                    job.run.receipt.reused[stage] = True
                elif reason := _why_not(job, stage, cached) or _attempt(job, stage, build):
                    job.run.note(f"`{stage}` runs in each environment, with no snapshot: {reason}.")
                    break
                found = cached.find()
            assert found
            layers = found
            yield layers
        builder.finish()


def _attempt(job: Job, stage: str, build: Callable[[], str | None]) -> str | None:
    try:
        return build()
    except OrchError as error:
        if reason := withheld.why_retried(job, stage, error):
            return reason
        raise


def _why_not(job: Job, stage: str, cached: CachedStage) -> str | None:
    """Why a snapshot might differ from a build from nothing, as far as is known before the step has run."""
    if stage == "cluster" or (choice := steps.declared(job)[stage].snapshot):
        return None
    if choice is False:
        return "the contract says so"
    if stage == "seed" and not all(service.is_code for service in job.plan.services.values()):
        return "it may write to a sidecar (`snapshot: true` says that it does not)"
    if reason := withheld.why_not_cached(job, stage):
        return reason
    return None if job.request.no_cache else cache.verdict(cached.entry.key)
