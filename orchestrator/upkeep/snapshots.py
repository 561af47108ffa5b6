"""Finds the snapshots that nothing needs. A layer stays for as long as anyone's data is built on it."""

import json
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from orchestrator.core.cache import use_mark
from orchestrator.git.worktree import known_key
from orchestrator.runtime import destroy, labels
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.labels import CacheEntry
from orchestrator.upkeep.garbage import Find, Item, is_recent
from orchestrator.upkeep.survey import ours


def find(engine: Engine, days: float, busy: Collection[str], leaving: Collection[str]) -> Iterator[Find]:
    """Names come before layers. `busy` are clones with a command at work, `leaving` the names of doomed volumes."""
    listed = {each["Name"]: each["Labels"] for each in engine.search("volume", label=CacheEntry.select(**ours()))}
    entries = {name: entry for name, found in sorted(listed.items()) if (entry := CacheEntry.read(found))}
    stacks = {name: json.loads(listed[name][labels.LAYERS]) for name in entries if labels.LAYERS in listed[name]}
    needed = {
        layer
        for volume in engine.search("volume", label=[labels.DATA])
        if volume["Name"] not in leaving
        for layer in json.loads(volume["Labels"][labels.DATA]).get("layers", ())
    }
    for name, layers in stacks.items():
        entry = entries[name]
        if known_key(Path(entry.git_dir)) == entry.repository and is_recent(use_mark(entry), days):
            needed.update(layers)
    needed.update([name for name, layers in stacks.items() if layers[0] in needed])
    for name in sorted(entries.keys() - needed, key=lambda name: (name not in stacks, name)):
        item = Item("snapshot", name, "no environment's data is built on it", engine=engine.endpoint.url)
        if entries[name].repository in busy:
            item.keep("an orch command is at work in its clone, and may need it")
        yield Find(item, partial(_collect, engine, entries[name], item))


def _collect(engine: Engine, entry: CacheEntry, item: Item) -> None:
    target = destroy.remove_cached_volume(engine, item.name, entry)
    item.targets = [target]
    if target.result == "kept":  # A failed step's database still has it.
        item.keep(str(target.reason))
