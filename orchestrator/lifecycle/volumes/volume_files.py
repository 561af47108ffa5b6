"""Reads and deletes the files of a volume, and saves to the archive those that are about to be replaced."""

import filecmp
import json
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

from orchestrator.core.records import Json
from orchestrator.core.state import StateFolder
from orchestrator.git.files import blob_hash
from orchestrator.lifecycle.step_runner import StepRunner
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount

ROOT = "/orch-volume"
"""Where a volume is mounted to be worked on."""
_LIST = r"""
date +%s%N | grep -x '[0-9]\{19\}' &&
find . -ignore_readdir_race \( -type f -o -type l \) \( -newerct "$1" -printf '+%P\0' -o -printf '-%P\0' \)
"""


@dataclass(frozen=True)
class File:
    """A file, link or folder in a stream. It can be read until the next one is taken."""

    name: str
    entry: tarfile.TarInfo
    _tar: tarfile.TarFile
    _spool: IO[bytes]

    @cached_property
    def blob(self) -> str:
        """Its hash, as git has it."""
        self._spool.seek(0)
        self._spool.truncate()
        if self.entry.isfile() and (source := self._tar.extractfile(self.entry)):
            shutil.copyfileobj(source, self._spool)
        else:
            self._spool.write(os.fsencode(self.entry.linkname))
        return blob_hash(self._spool)

    def open(self) -> IO[bytes]:
        assert self.blob
        self._spool.seek(0)
        return self._spool


@dataclass(frozen=True)
class Use:
    """A service's container that mounts a volume."""

    container: Resource = field(compare=False)
    folder: str
    image: str
    started: int
    is_running: bool
    is_covered: bool
    """Something else is mounted inside the volume, and hides that part of it."""


@dataclass(frozen=True)
class Listing:
    """A volume's files and links."""

    names: set[str]
    touched: set[str]
    """Those that were made, written to or given another mode since some time."""
    time: int
    """When the listing began, in nanoseconds by the runtime's clock."""


def walk(runtime: Runtime, container: str, folder: str) -> Iterator[File]:
    """All in a folder, which itself comes first, as `.`. Sockets, pipes and devices hold nothing, and are left out."""
    hard_links = []
    for file in _entries(runtime, container, f"{folder}/."):
        if file.entry.islnk():
            hard_links.append(file.name)
        elif not file.entry.isdev():
            yield file
    # A tar has their content under another name, and a container serves one tar at a time.
    yield from named(runtime, container, folder, hard_links)


def named(runtime: Runtime, container: str, folder: str, names: Iterable[str]) -> Iterator[File]:
    """Those of these files and links that are there. Each takes a request."""
    for name in names:
        for file in islice(_entries(runtime, container, f"{folder}/{name}"), 1):
            yield File(name, file.entry, file._tar, file._spool)


def _entries(runtime: Runtime, container: str, path: str) -> Iterator[File]:
    with runtime.get(container, path) as stream:
        if stream is None:
            return
        with tarfile.open(fileobj=stream, mode="r|") as tar, tempfile.SpooledTemporaryFile(1 << 22) as spool:
            for entry in tar:
                name = posixpath.normpath(entry.name.lstrip("/"))
                if ".." not in name.split("/"):
                    yield File(name, entry, tar, spool)


def read_json(runtime: Runtime, container: str, path: str) -> Json:
    """A record that is missing or damaged counts as empty."""
    try:
        return dict(json.loads(runtime.read_file(container, path) or "{}"))
    except (ValueError, TypeError):
        return {}


def folders_of(names: Collection[str]) -> set[str]:
    nearest = {name.rpartition("/")[0] for name in names} - {""}
    return nearest | folders_of(nearest) if nearest else set()


def is_in_the_way(name: str, files: Collection[str], folders: Collection[str]) -> bool:
    """Whether unpacking these files and folders would destroy the file `name`."""
    return name in files or name in folders or any(folder in files for folder in folders_of([name]))


@dataclass(frozen=True)
class VolumeFiles:
    provisioner: Provisioner
    runner: StepRunner
    image: str
    """The database's, which is the one that is sure to have a shell."""

    def uses(self, prefix: str) -> dict[str, list[Use]]:
        """Where each volume with such a role is mounted, by its name."""
        owned = self.provisioner.inventory
        found: dict[str, list[Use]] = {volume.name: [] for volume in owned.of("volume", prefix)}
        for role, state in self.provisioner.states().items() if found else ():
            for mount in state.volumes:
                is_running = state.status == "running"
                is_covered = any(each.target.startswith(f"{mount.target}/") for each in state.mounts)
                use = Use(owned.services[role], mount.target, state.spec.image, state.started, is_running, is_covered)
                found.get(mount.source, []).append(use)
        return found

    def ask(self, volume: Resource, users: list[Use], script: str) -> str:
        """Runs a script in the volume. A running service saves starting a container, if it has the tools and rights."""
        argv = ["sh", "-c", script]
        if use := next((each for each in users if each.is_running), None):
            output = self.provisioner.runtime.capture(use.container.id, argv, user="0", workdir=use.folder)
            if not output.exit_code:
                return output.text
        return self._run(volume, argv)

    def listing(self, volume: Resource, users: list[Use], since: int) -> Listing | None:
        """None where no image has GNU's `find`. No program can set back the time of change that this goes by."""
        argv = ["sh", "-c", _LIST, "sh", f"@{since // 10**9}.{since % 10**9:09}"]
        printed = bytearray()

        def receive(stream: int, piece: bytes) -> None:
            if stream == 1:
                printed.extend(piece)

        def works_in(container: Resource, folder: str) -> bool:
            printed.clear()
            return not self.provisioner.runtime.execute(container.id, argv, receive, user="0", workdir=folder).exit_code

        use = next((each for each in users if each.is_running and not each.is_covered), None)
        if not (use and works_in(use.container, use.folder)):
            with self._helper(volume) as helper:
                if not works_in(helper, ROOT):
                    return None
        time, _, listed = os.fsdecode(bytes(printed)).partition("\n")
        entries = listed.split("\0")[:-1]
        return Listing({each[1:] for each in entries}, {each[1:] for each in entries if each[0] == "+"}, int(time))

    def delete(self, volume: Resource, names: Collection[str]) -> None:
        """The folders that this leaves empty go too."""
        script = 'rm -f -- "$@"; for name; do case $name in */*) rmdir -p -- "${name%/*}";; esac; done 2>/dev/null; :'
        if names:
            self._run(volume, ["xargs", "-0", "sh", "-c", script, "sh"], os.fsencode("\0".join(names)))

    def copy(self, source: Resource, target: Resource) -> None:
        self._run(target, ["cp", "-af", "/source/.", "."], others=[Mount(source.name, "/source", read_only=True)])

    def _run(self, volume: Resource, argv: list[str], stdin: bytes | None = None, others: Sequence[Mount] = ()) -> str:
        with self._helper(volume, others) as helper:
            return self.runner.ask(helper, argv, f"work on {volume.name}", workdir=ROOT, stdin=stdin)

    @contextmanager
    def _helper(self, volume: Resource, others: Sequence[Mount] = ()) -> Iterator[Resource]:
        """After a failure it goes with the run's other leftovers."""
        mounts = [Mount(volume.name, ROOT), *others]
        runtime = self.provisioner.runtime
        if isinstance(runtime, Cluster):
            yield replace(volume, kind="container", id=runtime.view(mounts))
            return
        container = self.runner.open("volume", self.image, mounts=mounts)
        yield container
        self.provisioner.remove([container], routine=True)


class Archive:
    """Files saved on one occasion. One that was saved before with the same content takes no further space."""

    def __init__(self, folder: StateFolder, within: str = "") -> None:
        self._folder = folder
        self._within = f"files/{within.strip('/')}"
        self._earlier = sorted(folder.archives.glob("*"), reverse=True)
        self.names: list[str] = []

    @cached_property
    def path(self) -> Path:
        return self._folder.new_archive() / self._within

    def keep(self, file: File) -> None:
        path = self.path / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        self.names.append(file.name)
        if file.entry.issym():
            path.symlink_to(file.entry.linkname)
            return
        with path.open("xb") as saved:
            shutil.copyfileobj(file.open(), saved)
        path.chmod(file.entry.mode & 0o755 | 0o600)
        for earlier in self._earlier:
            twin = earlier / self._within / file.name
            if twin.resolve() == twin and twin.is_file() and filecmp.cmp(twin, path, shallow=False):
                path.unlink()
                path.hardlink_to(twin)
                return
