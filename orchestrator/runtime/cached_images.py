"""The images that the worktrees of one clone share, each named by the hash of what made it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from orchestrator.core import locks
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Target
from orchestrator.git.packing import tar_of
from orchestrator.runtime import destroy, labels
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.labels import CacheEntry
from orchestrator.runtime.states import Image

STAGE = "stage"
"""The kind of an earlier stage of a build. It has that build's key and no tag, and makes the next build quick."""


@dataclass(frozen=True)
class CachedImage:
    runtime: Runtime
    entry: CacheEntry

    @property
    def tag(self) -> str:
        return f"localhost/orch/{self.entry.repository}:{self.entry.kind}-{self.entry.key[:32]}"

    def find(self) -> Image | None:
        """The image, if it is there and is what its tag says. Each use is noted for `gc`."""
        image = self.runtime.image(self.tag)
        if not (image and self.entry.is_on(image.labels)):
            return None
        self.entry.use_mark.touch()
        return image

    def obtain(self, build: Callable[[], object], *, rebuild: bool = False) -> tuple[Image, bool]:
        """The image, and whether it was reused. However many ask at once, `build` is called once."""
        if not rebuild and (image := self.find()):
            return image, True
        with locks.held(lock_name(self.runtime, self.tag)):
            if not rebuild and (image := self.find()):
                return image, True
            build()
            if image := self.find():
                return image, False
        raise OrchError("not-ready", f"The image {self.tag} has been removed meanwhile.", "Run `orch up`.")

    def save(self, container: str, more: Mapping[str, str] = {}) -> None:
        """Saves a container's files as this image, without its owner."""
        self.runtime.save_image(container, self.tag, {**more, **labels.disowned(), **self.entry.labels()})

    def save_files(self, files: Mapping[str, bytes]) -> None:
        with tar_of(files) as tar:
            self.runtime.import_image(tar.read(), self.tag, self.entry.labels())


def lock_name(runtime: Runtime, name: str) -> str:
    """The lock that is held while an image or a snapshot is built."""
    return f"cache {runtime.url} {name}"


@dataclass(frozen=True, eq=False)
class ListedImage:
    """One with our labels, which the images that a user builds on it inherit."""

    cached: CachedImage
    image: Image
    ancestors: list[Image]
    """The nearest first."""

    @property
    def name(self) -> str:
        return self.cached.tag if self.image.tags else self.image.id.removeprefix("sha256:")[:12]

    @property
    def result(self) -> CachedImage:
        """The image that it is, or is an earlier stage of."""
        entry = self.cached.entry
        return replace(self.cached, entry=replace(entry, kind="build")) if entry.kind == STAGE else self.cached

    @property
    def own_bytes(self) -> int:
        """The engine removes untagged parents along with their last child."""
        going = list(takewhile(lambda each: not each.tags, self.ancestors))
        staying = self.ancestors[len(going) :]
        return self.image.bytes - (staying[0].bytes if staying else 0)

    def extends(self, other: "ListedImage") -> bool:
        theirs = other.image.layers
        has_its_layers = 0 < len(theirs) < len(self.image.layers) and self.image.layers[: len(theirs)] == theirs
        return has_its_layers or any(each.id == other.image.id for each in self.ancestors)

    def remove(self) -> Target:
        """The engine has the last word on whether it is needed."""
        runtime = self.cached.runtime
        now = runtime.image(self.image.id)
        if now and now.tags != self.image.tags:
            reason = "it has been tagged since it was listed"
            return Target("image", self.name, now.id, self.cached.entry.repository, result="kept", reason=reason)
        return destroy.remove_cached(runtime, "image", self.image.id, self.cached.entry, self.name)


def listed(runtime: Runtime, repository: str | None = None) -> list[ListedImage]:
    """This user's, with children before their parents."""
    inspect = cache(runtime.image)

    def ancestors(image: Image) -> list[Image]:
        parent = inspect(image.parent) if image.parent else None
        return [parent, *ancestors(parent)] if parent else []

    found = []
    for each in runtime.search("image", CacheEntry.select()):
        entry = CacheEntry.read(each.labels)
        image = inspect(each.id) if entry and entry.is_ours and repository in (None, entry.repository) else None
        if entry and image:
            found.append(ListedImage(CachedImage(runtime, entry), image, ancestors(image)))
    return sorted(found, key=lambda each: (len(each.image.layers), len(each.ancestors)), reverse=True)


def unneeded(
    runtime: Runtime,
    images: list[ListedImage],
    why_unwanted: Callable[[ListedImage], str | None],
    leaving: Collection[str] = (),
) -> Iterator[tuple[ListedImage, str]]:
    """The unwanted ones that nothing else needs, with the reason. `leaving` are the IDs of doomed containers."""
    in_use = {each.image for each in runtime.search("container") if each.id not in leaving} if images else set()
    staying: list[ListedImage] = []
    for each in sorted(images, key=lambda each: each.cached.entry.kind == STAGE):
        is_stage = each.result != each.cached
        is_needed = any(other.extends(each) or (is_stage and other.cached == each.result) for other in staying)
        reason = None if each.image.id in in_use or is_needed or _is_users(each, images) else why_unwanted(each)
        if reason:
            yield each, reason
        else:
            staying.append(each)


def _is_users(found: ListedImage, images: list[ListedImage]) -> bool:
    """Each image that orch makes has labels of its own, and no tag but the one that they imply."""
    if found.image.tags:
        return found.image.tags != [found.cached.tag]
    entry = found.cached.entry
    has_inherited = any(CacheEntry.read(each.labels) == entry for each in found.ancestors)
    return has_inherited or any(found.extends(each) for each in images if each.cached.entry == entry)
