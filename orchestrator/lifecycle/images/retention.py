"""Bounds the images that edits leave behind. Each environment and each recent branch reserves those it last needed."""

from pathlib import Path

from orchestrator.core import cache, locks, state
from orchestrator.core.identity import digest
from orchestrator.core.state import StateFolder
from orchestrator.lifecycle.job import Job

BRANCHES = 6
SPARE_EDITS = 2
"""How many edits can be undone without a build."""


def reserve(job: Job) -> None:
    """Comes before a run looks for an image, so that no other run removes the one that it finds."""
    job.tasks.once("reserve images", lambda: _reserve(job)).result()


def trim(job: Job) -> None:
    """Only a run that has added an image looks for ones to remove."""
    reused = job.run.receipt.reused
    if all(was_there for name, was_there in reused.items() if name.startswith(("build", "install"))):
        return
    from orchestrator.upkeep import images

    repository = job.plan.owner.repository
    with locks.held(cache.GATE):
        branches = sorted(cache.folder("used").glob(f"{repository}-branch-*"), key=lambda path: path.stat().st_mtime)
        files = [*branches[-BRANCHES:], *map(_reservation, StateFolder.every(repository))]
        reserved = {tag for path in files for tag in state.read_json(path).get("tags", ())}
        if any(locks.is_held(cache.lock_name(job.engine, tag)) for tag in reserved):
            return  # A build is under way, perhaps on an old image's layers. Its own run trims afterwards.
        for find in images.superseded(job.engine, repository, reserved, SPARE_EDITS * len(_tags(job))):
            find.collect()
            job.run.log("start", f"image {find.item.name}: {find.item.action}")


def _reserve(job: Job) -> None:
    if not (tags := _tags(job)):
        return
    plan = job.plan
    branch = digest(plan.worktree.branch() or plan.owner.worktree)[:16]
    with locks.held(cache.GATE):
        state.write_json(_reservation(job.run.handle.folder), {"tags": tags})
        state.write_json(cache.folder("used") / f"{plan.owner.repository}-branch-{branch}", {"tags": tags})


def _tags(job: Job) -> list[str]:
    plan, recipes = job.plan, job.recipes
    tags = {job.cached("build", recipes.base_key(plan.services[role])).tag for role in recipes.blueprints}
    if plan.contract.install or plan.contract.downloads:
        tags.add(job.cached("install", recipes.image_key(plan.app)).tag)
    return sorted(tags)


def _reservation(folder: StateFolder) -> Path:
    return folder.path / "cache" / "images.json"
