"""Finds the cached images that nothing needs."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

from orchestrator.core.cache import STAGE, CachedImage, use_mark
from orchestrator.core.records import Json
from orchestrator.git.worktree import known_key
from orchestrator.runtime import destroy
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.labels import CacheEntry
from orchestrator.upkeep.garbage import DAY, Find, Item
from orchestrator.upkeep.survey import ours

_PER_EDIT = ("build", "install")


@dataclass(frozen=True, eq=False)
class _Image:
    """One with our labels, which the images that a user builds on it inherit."""

    cached: CachedImage
    found: Json
    ancestors: list[Json]
    """The nearest first. Only commits and the classic builder record them."""

    @property
    def id(self) -> str:
        return str(self.found["Id"])

    @property
    def is_tagged(self) -> bool:
        return bool(self.found["RepoTags"])

    @property
    def result(self) -> CachedImage:
        """The image that it is, or is an earlier stage of."""
        entry = self.cached.entry
        return replace(self.cached, entry=replace(entry, kind="build")) if entry.kind == STAGE else self.cached

    def extends(self, other: "_Image") -> bool:
        mine, theirs = (each.found["RootFS"].get("Layers") or [] for each in (self, other))
        has_its_layers = 0 < len(theirs) < len(mine) and mine[: len(theirs)] == theirs
        return has_its_layers or any(each["Id"] == other.id for each in self.ancestors)

    @property
    def own_bytes(self) -> int:
        """The engine removes untagged parents along with their last child."""
        going = list(takewhile(lambda each: not each["RepoTags"], self.ancestors))
        staying = self.ancestors[len(going) :]
        return int(self.found["Size"] - (staying[0]["Size"] if staying else 0))


def find(engine: Engine, days: float, busy: Collection[str], leaving: Collection[str]) -> Iterator[Find]:
    """Children come before their parents. `busy` are clones with a command at work, `leaving` doomed containers."""
    for image, item in _unneeded(engine, _listed(engine), partial(_why_unwanted, days=days), leaving):
        if image.cached.entry.repository in busy:
            item.keep("an orch command is at work in its clone, and may need it")
        yield Find(item, partial(_collect, image, item))


def superseded(engine: Engine, repository: str, reserved: Collection[str], spare: int) -> Iterator[Find]:
    """A clone's builds and installs, but for those with a `reserved` tag and the `spare` others that were used last."""
    images = _listed(engine, repository)
    others = [each for each in images if each.cached.entry.kind in _PER_EDIT and each.cached.tag not in reserved]
    others.sort(key=lambda each: _last_use(each.cached.entry), reverse=True)

    def why_unwanted(image: _Image) -> str | None:
        is_old_stage = image.cached.entry.kind == STAGE and image.result.tag not in reserved
        return "later builds have replaced it" if is_old_stage or image in others[spare:] else None

    for image, item in _unneeded(engine, images, why_unwanted, ()):
        yield Find(item, partial(_collect, image, item))


def _unneeded(
    engine: Engine, images: list[_Image], why_unwanted: Callable[[_Image], str | None], leaving: Collection[str]
) -> Iterator[tuple[_Image, Item]]:
    in_use = {each["ImageID"] for each in engine.search("container") if each["Id"] not in leaving} if images else set()
    staying: list[_Image] = []
    for image in sorted(images, key=lambda each: each.cached.entry.kind == STAGE):
        is_stage = image.result != image.cached
        is_needed = any(each.extends(image) or (is_stage and each.cached == image.result) for each in staying)
        if image.id in in_use or is_needed or _is_users(image, images):
            staying.append(image)
        elif reason := why_unwanted(image):
            name = image.cached.tag if image.is_tagged else image.id.removeprefix("sha256:")[:12]
            yield image, Item("image", name, reason, bytes=image.own_bytes, engine=engine.endpoint.url)
        else:
            staying.append(image)


def _listed(engine: Engine, repository: str | None = None) -> list[_Image]:
    inspect = cache(partial(engine.inspect, "image"))

    def ancestors(found: Json) -> list[Json]:
        parent = inspect(found["Parent"]) if found.get("Parent") else None
        return [parent, *ancestors(parent)] if parent else []

    images = []
    for listed in engine.search("image", label=CacheEntry.select(**ours())):
        if repository and getattr(CacheEntry.read(listed["Labels"]), "repository", None) != repository:
            continue
        if (found := inspect(listed["Id"])) and (entry := CacheEntry.read(found["Config"].get("Labels"))):
            images.append(_Image(CachedImage(engine, entry), found, ancestors(found)))
    return sorted(
        images, key=lambda each: (len(each.found["RootFS"].get("Layers") or []), len(each.ancestors)), reverse=True
    )


def _is_users(image: _Image, images: list[_Image]) -> bool:
    """Each image that orch makes has labels of its own, and no tag but the one that they imply."""
    if image.is_tagged:
        return bool(image.found["RepoTags"] != [image.cached.tag])
    entry = image.cached.entry
    has_inherited = any(CacheEntry.read(each["Config"].get("Labels")) == entry for each in image.ancestors)
    return has_inherited or any(image.extends(each) for each in images if each.cached.entry == entry)


def _why_unwanted(image: _Image, days: float) -> str | None:
    entry = image.cached.entry
    if entry.kind == STAGE:
        return "it is a stage of a build that is gone"
    if not image.is_tagged:
        return "a newer build has replaced it"
    if known_key(Path(entry.git_dir)) != entry.repository:
        return f"its clone is no longer at {entry.git_dir}"
    return None if time.time() - _last_use(entry) < days * DAY else "no container uses it"


def _last_use(entry: CacheEntry) -> float:
    mark = use_mark(entry)
    return mark.stat().st_mtime if mark.exists() else 0


def _collect(image: _Image, item: Item) -> None:
    engine = image.cached.engine
    if (now := engine.inspect("image", image.id)) and now["RepoTags"] != image.found["RepoTags"]:
        item.keep("it has been tagged since it was listed")
        return
    item.targets = [target := destroy.remove_image(engine, image.id, image.cached.entry, item.name)]
    if target.result == "kept":  # The engine has the last word on whether an image is needed.
        item.keep(str(target.reason))
