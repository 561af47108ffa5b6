"""Finds the cached images that nothing needs."""

import time
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from orchestrator.git.worktree import known_key
from orchestrator.runtime import cached_images
from orchestrator.runtime.cached_images import STAGE, ListedImage
from orchestrator.runtime.interface import Runtime
from orchestrator.upkeep.garbage import CLONE_BUSY, DAY, Find, Item


def find(runtime: Runtime, days: float, busy: Collection[str], leaving: Collection[str]) -> Iterator[Find]:
    """Children come before their parents. `busy` are clones with a command at work, `leaving` doomed containers."""
    images = cached_images.listed(runtime)
    for image, reason in cached_images.unneeded(runtime, images, partial(_why_unwanted, days=days), leaving):
        item = Item("image", image.name, reason, bytes=image.own_bytes, engine=runtime.url)
        if image.cached.entry.repository in busy:
            item.keep(CLONE_BUSY)
        yield Find(item, partial(item.remove_with, image.remove))


def _why_unwanted(found: ListedImage, days: float) -> str | None:
    entry = found.cached.entry
    if entry.kind == STAGE:
        return "it is a stage of a build that is gone"
    if not found.image.tags:
        return "a newer build has replaced it"
    if known_key(Path(entry.git_dir)) != entry.repository:
        return f"its clone is no longer at {entry.git_dir}"
    return None if time.time() - entry.last_use < days * DAY else "no container uses it"
