"""Reads and deletes the files of a volume, and saves to the archive those that are about to be replaced."""

from __future__ import annotations

import filecmp
import json
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING

from orchestrator.core.records import Json
from orchestrator.core.state import StateFolder
from orchestrator.git.files import blob_hash
from orchestrator.runtime.docker import commands
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import volume_mount

if TYPE_CHECKING:
    from orchestrator.lifecycle.job import Job

ROOT = "/orch-volume"
"""Where a volume is mounted to be worked on."""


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

    container: Resource
    folder: str
    image: str
    started_at: str
    is_running: bool


def uses(job: Job, prefix: str) -> dict[str, list[Use]]:
    """Where each volume with such a role is mounted, by its name."""
    owned = job.provisioner.inventory
    found: dict[str, list[Use]] = {volume.name: [] for volume in owned.of("volume", prefix)}
    for resource in owned.services.values() if found else ():
        if not (container := job.engine.inspect("container", resource.id)):
            continue
        state = container["State"]
        for mount in container["Mounts"]:
            use = Use(
                resource, mount["Destination"], container["Image"], state["StartedAt"], state["Status"] == "running"
            )
            found.get(mount.get("Name"), []).append(use)
    return found


def walk(engine: Engine, container: str, folder: str) -> Iterator[File]:
    """All in a folder, which itself comes first, as `.`. Sockets, pipes and devices hold nothing, and are left out."""
    hard_links = []
    for file in _entries(engine, container, f"{folder}/."):
        if file.entry.islnk():
            hard_links.append(file.name)
        elif not file.entry.isdev():
            yield file
    for name in hard_links:  # A tar has their content under another name, and a container serves one tar at a time.
        for file in _entries(engine, container, f"{folder}/{name}"):
            yield File(name, file.entry, file._tar, file._spool)


def _entries(engine: Engine, container: str, path: str) -> Iterator[File]:
    with engine.get(container, path) as stream:
        if stream is None:
            return
        with tarfile.open(fileobj=stream, mode="r|") as tar, tempfile.SpooledTemporaryFile(1 << 22) as spool:
            for entry in tar:
                name = posixpath.normpath(entry.name.lstrip("/"))
                if ".." not in name.split("/"):
                    yield File(name, entry, tar, spool)


def blobs(engine: Engine, container: str, folder: str) -> dict[str, str]:
    """The hash of each file and link in a folder."""
    return {file.name: file.blob for file in walk(engine, container, folder) if not file.entry.isdir()}


def read_json(engine: Engine, container: str, path: str) -> Json:
    """A record that is missing or damaged counts as empty."""
    try:
        return dict(json.loads(engine.read_file(container, path) or "{}"))
    except (ValueError, TypeError):
        return {}


def folders_of(names: Collection[str]) -> set[str]:
    return {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}


def is_in_the_way(name: str, files: Collection[str], folders: Collection[str]) -> bool:
    """Whether unpacking these files and folders would destroy the file `name`."""
    return name in files or name in folders or any(folder in files for folder in folders_of([name]))


def run(job: Job, volume: Resource, argv: list[str], stdin: bytes | None = None, others: Sequence[Json] = ()) -> str:
    """Runs a command in the volume's folder. The database's image is the one that is sure to have a shell."""
    from orchestrator.lifecycle.step_container import StepContainer

    bench = StepContainer.open(job, "volume", job.recipes.database_image, mounts=[volume_mount(volume, ROOT), *others])
    output = bench.ask(argv, workdir=ROOT, stdin=stdin, doing=f"work on {volume.name}")
    job.provisioner.remove([bench.resource], routine=True)
    return output


def ask(job: Job, volume: Resource, users: list[Use], script: str) -> str:
    """Runs a script in the volume. A running service saves starting a container, if it has the tools and the rights."""
    argv = ["sh", "-c", script]
    for use in [each for each in users if each.is_running][:1]:
        output = commands.capture(job.engine.connection, use.container.id, argv, user="0", workdir=use.folder)
        if not output.exit_code:
            return output.text
    return run(job, volume, argv)


def delete(job: Job, volume: Resource, names: Collection[str]) -> None:
    """The folders that this leaves empty go too."""
    script = 'rm -f -- "$@"; for name; do case $name in */*) rmdir -p -- "${name%/*}";; esac; done 2>/dev/null; :'
    if names:
        run(job, volume, ["xargs", "-0", "sh", "-c", script, "sh"], os.fsencode("\0".join(names)))


def copy(job: Job, source: Resource, target: Resource) -> None:
    run(job, target, ["cp", "-af", "/source/.", "."], others=[volume_mount(source, "/source", read_only=True)])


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
