"""Finds the snapshots that nothing needs. A layer stays for as long as anyone's data is built on it."""

import json
import time
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from orchestrator.git.worktree import known_key
from orchestrator.runtime import destroy, labels
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.labels import CacheEntry
from orchestrator.upkeep.garbage import CLONE_BUSY, DAY, Find, Item


def find(runtime: Runtime, days: float, busy: Collection[str], leaving: Collection[str]) -> Iterator[Find]:
    """Names come before layers. `busy` are clones with a command at work, `leaving` the names of doomed volumes."""
    listed = {each.name: each.labels for each in runtime.search("volume", CacheEntry.select())}
    entries = {name: entry for name, found in sorted(listed.items()) if (entry := CacheEntry.read(found))}
    stacks = {name: json.loads(listed[name][labels.LAYERS]) for name in entries if labels.LAYERS in listed[name]}
    needed = {
        layer
        for volume in runtime.search("volume", [labels.DATA])
        if volume.name not in leaving
        for layer in json.loads(volume.labels[labels.DATA]).get("layers", ())
    }
    for name, layers in stacks.items():
        entry = entries[name]
        if known_key(Path(entry.git_dir)) == entry.repository and time.time() - entry.last_use < days * DAY:
            needed.update(layers)
    needed.update([name for name, layers in stacks.items() if layers[0] in needed])
    for name in sorted(entries.keys() - needed, key=lambda name: (name not in stacks, name)):
        item = Item("snapshot", name, "no environment's data is built on it", engine=runtime.url)
        if entries[name].repository in busy:
            item.keep(CLONE_BUSY)
        remove = partial(destroy.remove_cached, runtime, "volume", name, entries[name])
        yield Find(item, partial(item.remove_with, remove))
