"""Finds the cached images and snapshots that nothing needs. A layer stays while anyone's data is built on it."""

import json
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path

from orchestrator.core.receipt import Target
from orchestrator.git.worktree import known_key
from orchestrator.runtime import cached_images, destroy, labels
from orchestrator.runtime.cached_images import STAGE, ListedImage
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.labels import CacheEntry
from orchestrator.upkeep.garbage import DAY, Find, Item


def find(runtime: Runtime, days: float, busy: Collection[str], leaving: Collection[str]) -> Iterator[Find]:
    """`busy` are clones with a command at work, and `leaving` the IDs of doomed containers and volumes.

    An image comes before its parent, and a snapshot's name before its layers.
    """

    def found(item: Item, entry: CacheEntry, remove: Callable[[], Target]) -> Find:
        if entry.repository in busy:
            item.keep("an orch command is at work in its clone, and may need it")
        return Find(item, partial(_collect, item, remove))

    images = cached_images.listed(runtime)
    for image, reason in cached_images.unneeded(runtime, images, partial(_why_unwanted, days=days), leaving):
        item = Item("image", image.name, reason, bytes=image.own_bytes, engine=runtime.url)
        yield found(item, image.cached.entry, image.remove)
    for name, entry in _unneeded_snapshots(runtime, days, leaving):
        item = Item("snapshot", name, "no environment's data is built on it", engine=runtime.url)
        yield found(item, entry, partial(destroy.remove_cached, runtime, "volume", name, entry))


def _collect(item: Item, remove: Callable[[], Target]) -> None:
    """The runtime has the last word on whether it is needed."""
    item.targets = [remove()]
    if item.targets[0].result == "kept":
        item.keep(str(item.targets[0].reason))


def _why_unwanted(found: ListedImage, days: float) -> str | None:
    if found.cached.entry.kind == STAGE:
        return "it is a stage of a build that is gone"
    return _why_stale(found.cached.entry, days) if found.image.tags else "a newer build has replaced it"


def _why_stale(entry: CacheEntry, days: float) -> str | None:
    if known_key(Path(entry.git_dir)) != entry.repository:
        return f"its clone is no longer at {entry.git_dir}"
    return None if time.time() - entry.last_use < days * DAY else "no container uses it"


def _unneeded_snapshots(runtime: Runtime, days: float, leaving: Collection[str]) -> list[tuple[str, CacheEntry]]:
    listed = {each.name: each.labels for each in runtime.search("volume", CacheEntry.select())}
    entries = {name: entry for name, found in listed.items() if (entry := CacheEntry.read(found)) and entry.is_ours}
    stacks = {name: json.loads(listed[name][labels.LAYERS]) for name in entries if labels.LAYERS in listed[name]}
    needed = {layer for name, layers in stacks.items() if not _why_stale(entries[name], days) for layer in layers}
    for volume in runtime.search("volume", [labels.DATA]):
        if volume.name not in leaving:
            needed.update(json.loads(volume.labels[labels.DATA]).get("layers", ()))
    needed.update([name for name, layers in stacks.items() if layers[0] in needed])
    names = sorted(entries.keys() - needed, key=lambda name: (name not in stacks, name))
    return [(name, entries[name]) for name in names]
