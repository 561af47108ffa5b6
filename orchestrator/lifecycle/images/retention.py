"""Bounds the images that edits leave behind. Each environment and each recent branch reserves those it last needed."""

from pathlib import Path

from orchestrator.core import cache, locks, state
from orchestrator.core.identity import digest
from orchestrator.core.receipt import Target
from orchestrator.core.state import StateFolder
from orchestrator.plan.plan import Plan
from orchestrator.runtime import cached_images
from orchestrator.runtime.cached_images import STAGE, ListedImage
from orchestrator.runtime.interface import Runtime

BRANCHES = 6
SPARE_EDITS = 2
"""How many edits can be undone without a build."""


def reserve(plan: Plan, tags: list[str]) -> None:
    if not tags:
        return
    branch = digest(plan.worktree.branch() or plan.worktree.key)[:16]
    with locks.held(cache.GATE):
        state.write_json(_reservation(plan.folder), {"tags": tags})
        state.write_json(cache.folder("used") / f"{plan.folder.repository}-branch-{branch}", {"tags": tags})


def trim(runtime: Runtime, repository: str, images_per_edit: int) -> list[Target]:
    """Removes a clone's builds and installs, but for the reserved ones and the others that were used last."""

    def why_unwanted(image: ListedImage) -> str | None:
        is_old_stage = image.cached.entry.kind == STAGE and image.result.tag not in reserved
        return "later builds have replaced it" if is_old_stage or image in surplus else None

    with locks.held(cache.GATE):
        branches = sorted(cache.folder("used").glob(f"{repository}-branch-*"), key=lambda path: path.stat().st_mtime)
        files = [*branches[-BRANCHES:], *map(_reservation, StateFolder.every(repository))]
        reserved = {tag for path in files for tag in state.read_json(path).get("tags", ())}
        if any(locks.is_held(cached_images.lock_name(runtime, tag)) for tag in reserved):
            return []  # A build is under way, perhaps on an old image's layers. Its own run trims afterwards.
        images = cached_images.listed(runtime, repository)
        others = [each for each in images if each.cached.entry.kind in ("build", "install")]
        others = [each for each in others if each.cached.tag not in reserved]
        surplus = sorted(others, key=lambda each: -each.cached.entry.last_use)[SPARE_EDITS * images_per_edit :]
        return [image.remove() for image, _ in cached_images.unneeded(runtime, images, why_unwanted)]


def _reservation(folder: StateFolder) -> Path:
    return folder.path / "cache" / "images.json"
