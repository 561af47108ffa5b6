"""What the worktrees of one clone share: images named by the hash of what made them, and small verdicts."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core import locks, settings, state
from orchestrator.core.identity import host_key
from orchestrator.core.records import Json
from orchestrator.runtime import labels
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.labels import CacheEntry

GATE = "caches"
"""The lock that is held while caches are removed. Those of the runs that have already passed it are spared."""
CACHE_KIND = "orch.cache.kind"
STAGE = "stage"
"""The kind of an earlier stage of a build. It has that build's key and no tag, and makes the next build quick."""


def folder(name: str) -> Path:
    path = state.root("cache") / name
    path.mkdir(exist_ok=True)
    return path


@dataclass(frozen=True)
class CachedImage:
    engine: Engine
    entry: CacheEntry

    @classmethod
    def named(cls, engine: Engine, repository: str, git_dir: str, kind: str, key: str) -> "CachedImage":
        return cls(engine, CacheEntry(kind, key, repository, git_dir, host_key(), str(settings.home())))

    @property
    def tag(self) -> str:
        return f"localhost/orch/{self.entry.repository}:{self.entry.kind}-{self.entry.key[:32]}"

    def find(self) -> Json | None:
        """The image, if it is there and is what its tag says. Each use is noted for `gc`."""
        image = self.engine.inspect("image", self.tag)
        entry = CacheEntry.read(image["Config"].get("Labels")) if image else None
        if not entry or (entry.kind, entry.key) != (self.entry.kind, self.entry.key):
            return None
        use_mark(self.entry).touch()
        return image

    def lock_name(self) -> str:
        return lock_name(self.engine, self.tag)

    def obtain(self, build: Callable[[], object], *, rebuild: bool = False) -> tuple[Json, bool]:
        """The image, and whether it was reused. However many ask at once, `build` is called once."""
        if not rebuild and (image := self.find()):
            return image, True
        with locks.held(self.lock_name()):
            if not rebuild and (image := self.find()):
                return image, True
            build()
            return self.find() or self.engine.existing("image", self.tag), False

    def commit(self, container: str, parent: Json, *, is_idle: bool = False) -> None:
        """Saves a container's files as this image, with its parent's command and without its owner."""
        config = {name: parent["Config"].get(name) or [] for name in ("Entrypoint", "Cmd")}
        config["Labels"] = labels.disowned() | self.entry.labels()
        self.engine.commit(container, self.tag, config, pause=not is_idle)


def lock_name(engine: Engine, tag: str) -> str:
    """The lock that is held while an image is built."""
    return f"cache {engine.endpoint.url} {tag}"


def use_mark(entry: CacheEntry) -> Path:
    """A file whose time says when the image was last needed."""
    return folder("used") / f"{entry.repository}-{entry.kind}-{entry.key[:32]}"


def verdict(key: str) -> str | None:
    """What was found out about the inputs with this hash."""
    return state.read_json(settings.home() / "cache" / "verdicts" / key).get("verdict")


def keep_verdict(key: str, text: str) -> None:
    state.write_json(folder("verdicts") / key, {"verdict": text})
