"""Lets an install start from an earlier one, where that provably ends as one from nothing would.

That takes a command that only installs what lockfiles pin, an earlier result with no package that they do not pin,
lockfiles that have only gained entries since, and a run that leaves every installed file as it was.
"""

import json
import posixpath
from dataclasses import asdict, dataclass

from orchestrator.core.identity import digest
from orchestrator.plan.lockfiles import Locked
from orchestrator.runtime import labels
from orchestrator.runtime.cached_images import CachedImage
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.labels import CacheEntry
from orchestrator.runtime.states import Image

DEEPEST = 8
"""Each increment is a layer more, and keeps the image beneath it from being collected."""
_STAMP = "/tmp/.orch-install"
_LIST_NEW = f"find / -xdev -name '*-info' -prune -newer {_STAMP} -print; rm {_STAMP}"


@dataclass(frozen=True)
class _Contents:
    """The label of an image that another install may start from."""

    family: str
    entries: list[str]
    depth: int


@dataclass
class Increments:
    runtime: Runtime
    repository: str
    locked: Locked
    setting: str
    """The hash of the base image and of all that the install gets but its files."""
    _depth: int = 0

    @property
    def _family(self) -> str:
        return digest(self.setting, self.locked.rest)

    def earlier(self) -> Image | None:
        """The install that has the most of these entries, and no other."""
        found = []
        for each in self.runtime.search("image", [labels.INSTALLED]):
            entry = CacheEntry.read(each.labels)
            if entry and entry.is_ours and entry.repository == self.repository and each.labels[labels.INSTALLED]:
                contents = _Contents(**json.loads(each.labels[labels.INSTALLED]))
                if contents.family == self._family and contents.depth < DEEPEST:
                    found.append((contents, entry))
        for contents, entry in sorted(found, key=lambda pair: -len(pair[0].entries)):
            if self.locked.entries.issuperset(contents.entries) and (image := CachedImage(self.runtime, entry).find()):
                self._depth = contents.depth + 1
                return image
        return None

    def begin(self, container: str, *, is_on_earlier: bool) -> None:
        self._depth = self._depth if is_on_earlier else 0
        self.runtime.capture(container, ["touch", _STAMP], user="0")

    def has_only_added(self, container: str) -> bool:
        """Where two packages have the same file, it is the order of their installation that decides."""
        changes = self.runtime.changes(self.runtime.existing(container))
        folders = set(map(posixpath.dirname, changes))
        altered = [path for path, change in changes.items() if change != "added" and path not in folders]
        return not any(("-packages/" in path or "/bin/" in path) and "__pycache__" not in path for path in altered)

    def label(self, container: str) -> str:
        """Empty if it has a package that is not pinned, of which a new install might choose another version."""
        _, listing = self.runtime.capture_whole(container, ["sh", "-c", _LIST_NEW], user="0")
        found = map(posixpath.split, listing.splitlines())
        installed = [name for folder, name in found if folder.endswith("-packages")]
        if not (installed and self.locked.covers(installed)):
            return ""
        return json.dumps(asdict(_Contents(self._family, sorted(self.locked.entries), self._depth)))
