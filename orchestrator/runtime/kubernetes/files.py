"""A container's files. Those in its volumes are reached through the claim, so it need not run, or even exist."""

import io
import json
import posixpath
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import IO, Unpack

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.output import Output
from orchestrator.core.roles import DEPENDENCY_PREFIX
from orchestrator.runtime.cluster import SNAPSHOT_FOLDER
from orchestrator.runtime.errors import Refusal, disk_full
from orchestrator.runtime.interface import Write
from orchestrator.runtime.kubernetes.claims import ROOT, Claims
from orchestrator.runtime.kubernetes.images import Images, is_snapshot
from orchestrator.runtime.kubernetes.volumes import Place, Volumes, covering
from orchestrator.runtime.specs import CommandOptions, Mount

Execute = Callable[..., Output]
"""Takes a command, where its output goes, and options."""
UNPACK = 'tar -xpf - --numeric-owner -C "$1" && cat >/dev/null'
_ABSENT = 44
_PACK = f"""
cd "$1" 2>/dev/null && {{ [ -e "$2" ] || [ -L "$2" ]; }} || exit {_ABSENT}
exec tar -cf - --numeric-owner -- "$2"
"""


@dataclass(frozen=True)
class View:
    """Some volumes over an image. Its ID holds all of it."""

    mounts: Sequence[Mount]
    image: str | None

    @classmethod
    def of(cls, container: str) -> "View | None":
        if not container.startswith("{"):
            return None
        stored = json.loads(container)
        return cls([Mount(**each) for each in stored["mounts"]], stored["image"])

    @property
    def id(self) -> str:
        return json.dumps(asdict(self))


@dataclass(frozen=True)
class Files:
    images: Images
    claims: Claims
    volumes: Volumes

    def execute(self, view: View, argv: Sequence[str], write: Write, **options: Unpack[CommandOptions]) -> Output:
        place = self._place(view, options.get("workdir") or view.mounts[0].target)
        assert place
        options["workdir"] = ROOT
        entering = ["sh", "-c", 'mkdir -p -m 755 "$0" && cd "$0" && exec "$@"', place.path, *argv]
        return self.claims.execute(place.claim, entering, write, **options)

    @contextmanager
    def get(self, view: View, path: str) -> Iterator[IO[bytes] | None]:
        mount, rest = covering(view.mounts, path) or (None, "")
        if mount and not is_snapshot(mount.source):
            place = self.volumes.place(mount).join(rest).join("." if path.endswith("/.") else "")
            if self.claims.is_unused(place.claim):
                yield None
                return
            with packed(lambda *given: self.claims.execute(place.claim, *given), f"{ROOT}/{place.path}") as tar:
                yield tar
            return
        image = mount.source if mount else view.image
        inside = f"{SNAPSHOT_FOLDER}/{rest}" if mount else path
        excerpt = self.images.excerpt(image, posixpath.normpath(inside)) if image else b""
        yield io.BytesIO(excerpt) if excerpt else None

    def put(self, view: View, folder: str, tar: IO[bytes]) -> None:
        """Each entry is renamed to its place in the claim."""

        def moved(name: str) -> Place | None:
            return self._place(view, posixpath.join(folder, name.lstrip("/")))

        places = set()
        with tempfile.TemporaryFile() as spool:
            with (
                tarfile.open(fileobj=tar, mode="r|") as given,
                tarfile.open(fileobj=spool, mode="w", format=tarfile.GNU_FORMAT) as renamed,
            ):
                for entry in given:
                    if not (place := moved(entry.name)):
                        continue
                    content = given.extractfile(entry) if entry.isfile() else None
                    entry.name = place.path
                    if entry.islnk() and (original := moved(entry.linkname)):
                        entry.linkname = original.path
                    renamed.addfile(entry, content)
                    places.add(Place(place.claim, place.folder))
            spool.seek(0)
            for claim in {place.claim for place in places}:
                script = f'mkdir -p -m 755 "$@"; set -- .; {UNPACK}'
                self.claims.shell(claim, script, *(place.path for place in places), stdin=spool.fileno())

    def copy(self, source: Mount, target: Mount) -> bool:
        """Says whether it could be done without the bytes leaving the node."""
        to = self.volumes.place(target)
        if is_snapshot(source.source):
            self.claims.fill(to.claim, self.images.require(source.source), SNAPSHOT_FOLDER, to.path)
            return True
        origin = self.volumes.place(source)
        if origin.claim == to.claim:
            self.claims.shell(to.claim, 'mkdir -p "$1" "$2"; cp -a "$1/." "$2"; sync -f "$2"', origin.path, to.path)
        return origin.claim == to.claim

    def fill_from_image(self, view: View) -> None:
        """As Docker does with an empty volume. Dependencies are many files, and their image has a shell."""
        for mount in view.mounts:
            if not (view.image and mount.from_image and mount.kind == "volume"):
                continue
            place = self.volumes.place(mount)
            if place.path.startswith(DEPENDENCY_PREFIX):
                if not self.claims.shell(place.claim, 'mkdir -p -m 755 "$1"; ls -A "$1"', place.path):
                    self.claims.fill(place.claim, self.images.require(view.image), mount.target, place.path)
            elif excerpt := self.images.excerpt(view.image, mount.target):
                script = f'mkdir -p "$1"; if [ -z "$(ls -A "$1")" ]; then {UNPACK}; else cat >/dev/null; fi'
                self.claims.shell(place.claim, script, place.path, stdin=excerpt)

    def _place(self, view: View, path: str) -> Place | None:
        found = covering(view.mounts, path)
        return self.volumes.place(found[0]).join(found[1]) if found else None


def is_in_one_volume(mounts: Sequence[Mount], path: str) -> bool:
    found = covering(mounts, path)
    inner = (
        paths.beneath(each.target, posixpath.normpath(path)) for each in mounts if not found or each is not found[0]
    )
    return bool(found) and all(rest is None for rest in inner)


@contextmanager
def packed(execute: Execute, path: str) -> Iterator[IO[bytes] | None]:
    """The tar is read only once it is known to be whole."""
    said = bytearray()
    with tempfile.TemporaryFile() as spool:

        def receive(stream: int, data: bytes) -> None:
            (spool.write if stream == 1 else said.extend)(data)

        folder, name = posixpath.split(path)
        code = execute(["sh", "-c", _PACK, "sh", folder, name or "."], receive).exit_code
        has_only_moved = code == 1 and b"as we read it" in said
        if code not in (0, _ABSENT) and not has_only_moved:
            raise failure(f"read {path}", said)
        spool.seek(0)
        yield None if code == _ABSENT else spool


def failure(action: str, said: bytes | bytearray) -> OrchError:
    text = said.decode(errors="replace")[-2000:]
    return disk_full(action, text) or Refusal(action, text)
