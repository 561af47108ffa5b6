"""Snapshots: images of a cluster that is initialised, then migrated, then seeded. Each is built once."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest

from orchestrator import cache, locks
from orchestrator.cache import CachedImage
from orchestrator.lifecycle import steps
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.steps import PHASE
from orchestrator.records import Json


@dataclass(frozen=True)
class Snapshot:
    image: Json
    stage: str
    remaining: list[str]
    """The steps that have to run in each environment."""


def obtain(job: Job) -> Snapshot:
    """The snapshot that has the most steps behind it, built as far as is safe."""
    return job.tasks.once("snapshot", lambda: _obtain(job)).result()


def _obtain(job: Job) -> Snapshot:
    declared = steps.declared(job)
    stages = ["cluster", *declared]
    images = {stage: job.cached(stage, getattr(job.recipes, f"{stage}_key")) for stage in stages}
    image, done = job.recipes.database_image, 0
    for count in range(0 if job.request.no_cache else len(stages), 0, -1):
        if found := images[stages[count - 1]].find():
            image, done = found, count
            break
    job.run.receipt.reused |= dict.fromkeys(stages[:done], True) | dict.fromkeys(stages[done:], False)
    if stages[done:]:
        made = list(_build(job, {stage: images[stage] for stage in stages[done:]}, image))
        image, done = [image, *made][-1], done + len(made)
    job.run.log(PHASE, f"snapshot {images[stages[done - 1]].tag}; reused: {job.run.receipt.reused}")
    return Snapshot(image, stages[done - 1], stages[done:])


def _build(job: Job, missing: Mapping[str, CachedImage], image: Json) -> Iterator[Json]:
    """Yields each stage's image, until one has to run in each environment."""
    from orchestrator.lifecycle.builder import Builder

    declared = steps.declared(job)
    with ExitStack() as stack:
        # All are frozen now, so that an edit made while one is built gets into none.
        frozen = {name: stack.enter_context(steps.freeze(job, declared[name])) for name in missing if name in declared}
        builder = Builder(job, frozen)
        for (stage, entry), following in zip_longest(missing.items(), list(missing)[1:]):
            ahead = following if following and not _why_not(job, following, missing[following]) else None
            with locks.held(entry.lock_name(), lambda: job.run.progress(PHASE)("Waiting for the same snapshot")):
                if not job.request.no_cache and entry.find():
                    job.run.receipt.reused[stage] = True
                elif reason := _why_not(job, stage, entry) or builder.build(stage, entry, image, ahead):
                    job.run.note(f"`{stage}` runs in each environment, with no snapshot: {reason}.")
                    break
            yield (image := job.engine.existing("image", entry.tag))
        builder.finish()


def _why_not(job: Job, stage: str, entry: CachedImage) -> str | None:
    """Why a snapshot might differ from a build from nothing, as far as is known before the step has run."""
    if stage == "cluster" or (choice := steps.declared(job)[stage].snapshot):
        return None
    if choice is False:
        return "the contract says so"
    if stage == "seed" and not all(member.is_code for member in job.plan.members.values()):
        return "it may write to a sidecar (`snapshot: true` says that it does not)"
    return None if job.request.no_cache else cache.verdict(entry.entry.key)
