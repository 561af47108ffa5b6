"""Images and snapshots for a cluster. What its registry lacks is built on an engine, as ever, and pushed there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.core import concurrency, locks
from orchestrator.core.concurrency import Once
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle import build_engine
from orchestrator.lifecycle.data import layers
from orchestrator.lifecycle.data import route as routes
from orchestrator.lifecycle.data.snapshots import Snapshot, Snapshots
from orchestrator.lifecycle.data.steps import PHASE
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.phases.inspect import Inspection, keys_of
from orchestrator.lifecycle.run import PlanAgain, Run
from orchestrator.runtime.cached_images import CachedImage
from orchestrator.runtime.cluster import SNAPSHOT_FOLDER, Cluster
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.labels import CacheEntry
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount
from orchestrator.runtime.states import Image


def on_build_engine(run: Run, cluster: Cluster, inspection: Inspection) -> tuple[Run, Inspection]:
    """The same run and plan, for the work that is done there."""
    if not cluster.can_build:
        raise OrchError(
            "engine-unreachable",
            f"The registry lacks an image or a snapshot for these files, and no engine at {cluster.build_engine.url} "
            "answers to build it.",
            "Start Docker, or run `orch up` once for these files on a machine that has it.",
        )
    build_engine.clear(run.handle)
    with run.folder.updating() as record:
        record.build_engine = cluster.build_engine.address
    there = run.building_on(cluster.build_engine)
    keys, bases = keys_of(there, inspection.keys.plan, pull=True)
    if keys.bases != inspection.keys.bases:
        raise PlanAgain("The engine's images keep differing from the registry's")
    provisioner = Provisioner(there.handle, inspection.provisioner.owner, Inventory(), run.background.pause)
    there.provisioner = provisioner
    return there, Inspection(inspection.keys, bases, provisioner)


@dataclass
class PublishedImages(Images):
    cluster: Cluster
    local: Callable[[], Images]
    """Those on the build engine."""

    def _make_build(self, role: str, cached: CachedImage) -> None:
        self._publish(self.local().built(role), cached)

    def _make_install(self, cached: CachedImage) -> None:
        self._publish(self.local().installed(), cached)

    def _publish(self, image: Image, cached: CachedImage) -> None:
        self.run.progress("install")("Pushing the image")
        self.cluster.publish_image(image, cached.tag)
        self.local().trim()


@dataclass
class PublishedSnapshots(Snapshots):
    cluster: Cluster
    local: Callable[[], Snapshots]
    """Those on the build engine."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.obtain = Once(self.run.background, lambda: self._choose(lambda local: local.obtain()))

    def quickest(self) -> Snapshot:
        return self._choose(Snapshots.quickest)

    def _choose(self, build: Callable[[Snapshots], Snapshot]) -> Snapshot:
        """With no engine, the steps that the registry's snapshots lack run in the environment."""
        route = routes.shortest(self.keys, self._reuse, may_start_early=False)
        has_stage_to_save = route.missing and not self._why_not(route.missing[0])
        if self.run.request.no_cache or not route.found or (has_stage_to_save and self.cluster.can_build):
            built = build(self.local())
            return replace(built, layers=[self._publish(built.layers)])
        self.run.receipt.reused |= {stage: stage not in route.missing for stage in ("cluster", *self._plan.steps)}
        self.run.receipt.reasons = dict(route.reasons)
        for stage in route.missing:
            self._tell_if_never_saved(stage, self._why_not(stage))
        return Snapshot(route.found[-1].layers, route.missing, is_exact=not any(each.reads for each in route.found))

    def _publish(self, stack: Sequence[str]) -> str:
        """Each stage's snapshot goes to the registry whole. Returns the name of the last."""
        stages: dict[str, tuple[CacheEntry, Sequence[str]]] = {}
        for depth, name in enumerate(stack):
            found = self.cluster.build_engine.find("volume", name)
            if entry := CacheEntry.read(found.labels if found else None):
                stages.setdefault(entry.kind, (entry, stack[depth:]))
        pushing = [self.run.background.spawn(partial(self._push, *each)) for each in stages.values()]
        concurrency.wait_for(pushing)
        return pushing[0].result()

    def _push(self, entry: CacheEntry, stack: Sequence[str]) -> str:
        cached = self._reuse.cached(entry.kind, entry.key)
        source = self.local().provisioner
        with locks.held(cached.lock_name):
            if self.run.request.no_cache or not cached.find():
                self.run.progress(PHASE)(f"Pushing the {entry.kind} snapshot")
                with (
                    layers.merged(source, stack) as volume,
                    source.reader([Mount(volume, SNAPSHOT_FOLDER, read_only=True)]) as reader,
                    source.runtime.get(reader, SNAPSHOT_FOLDER) as tar,
                ):
                    assert tar
                    self.cluster.publish_snapshot(cached.name, entry.labels(), tar, self.keys.database_base)
        return cached.name
