"""The frozen volumes that the worktrees of one clone share."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.runtime import cached_images, destroy, labels
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.labels import CacheEntry


@dataclass(frozen=True)
class CachedLayers:
    """An empty volume, named by the hash of what made them, lists the layers. It is made last."""

    runtime: Runtime
    entry: CacheEntry

    @property
    def name(self) -> str:
        return f"orch.{self.entry.repository}.{self.entry.kind}-{self.entry.key[:24]}"

    @property
    def lock_name(self) -> str:
        return cached_images.lock_name(self.runtime, self.name)

    def find(self) -> list[str] | None:
        """The layers, if they are all there. Each use is noted for `gc`."""
        found = self.runtime.find("volume", self.name)
        if not (found and self.entry.is_on(found.labels)):
            return None
        layers: list[str] = json.loads(found.labels[labels.LAYERS])
        self.entry.use_mark.touch()
        return layers if are_whole(self.runtime, layers) else None

    def as_one_volume(self) -> str:
        """For a cache that is written to in place: the volume, made if need be, lists itself as its only layer."""
        self.entry.use_mark.touch()
        return self.runtime.create_volume(
            self.name, self.entry.labels() | {labels.LAYERS: json.dumps([self.name])}
        ).name

    def new_layer(self) -> str:
        return self.runtime.create_volume(f"{self.name}.{os.urandom(4).hex()}", self.entry.labels()).name

    def discard(self, layer: str) -> None:
        destroy.remove_cached(self.runtime, "volume", layer, self.entry)

    def publish(self, layers: Sequence[str]) -> None:
        """The layers that it had before stay, for the environments that are built on them."""
        if old := self.runtime.find("volume", self.name):
            destroy.remove_cached(self.runtime, "volume", self.name, CacheEntry.read(old.labels) or self.entry)
        self.runtime.create_volume(self.name, self.entry.labels() | {labels.LAYERS: json.dumps(list(layers))})


def are_whole(runtime: Runtime, layers: Sequence[str]) -> bool:
    """The engine would put an empty volume in the place of a missing one."""
    return all(runtime.find("volume", name) for name in layers)
