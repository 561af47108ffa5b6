"""Keeps the files that an image has put in a data volume current, and leaves those that a service wrote there.

It is a three-way merge. What the image last gave is recorded in the volume itself, so that the record goes wherever
the data does. A volume for which the image has no file gets no record.
"""

import copy
import json
import posixpath
import tarfile
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from orchestrator.core import paths
from orchestrator.git.packing import Packer
from orchestrator.git.source import changes
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.volumes import volume_files
from orchestrator.lifecycle.volumes.volume_files import ROOT, Archive, File, VolumeFiles
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.specs import Mount

RECORD = ".orch-image.json"
_UNFINISHED = ""
"""In the record, for the hash of a file that is being written."""


@dataclass(frozen=True)
class Origin:
    """A folder of the image that a service runs."""

    service: ServicePlan
    image: str
    folder: str


@dataclass
class _Contents:
    blobs: dict[str, str] = field(default_factory=dict)
    times: dict[str, float] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)


def merge(run: Run, files: VolumeFiles, volume: Resource, origin: Origin) -> bool:
    """Returns whether the volume follows this image: it has files for it, or the same service's last image had."""
    with files.provisioner.reader([Mount(volume.name, ROOT)], origin.image) as reader:
        record = volume_files.read_json(run.runtime, reader, f"{ROOT}/{RECORD}")
        if record.get("image") == origin.image:
            return True
        offered = _offered(run.runtime, reader, origin.folder)
        if not offered.blobs and record.get("service") != origin.service.image_owner:
            return False
        _Merge(run, files, volume, reader, origin, record.get("files", {}), offered).carry_out()
    return True


def _offered(runtime: Runtime, reader: str, folder: str) -> _Contents:
    contents = _Contents()
    for file in volume_files.walk(runtime, reader, folder):
        if file.entry.isdir():
            contents.folders.add(file.name)
        elif file.name != RECORD:
            contents.blobs[file.name] = file.blob
            contents.times[file.name] = file.entry.mtime
    return contents


@dataclass(frozen=True)
class _Merge:
    run: Run
    files: VolumeFiles
    volume: Resource
    reader: str
    origin: Origin
    given: Mapping[str, str]
    offered: _Contents

    def carry_out(self) -> None:
        """Saves, then deletes, then writes, and records last. Each step is safe to repeat."""
        to_send = set(changes(self.given, self.offered.blobs)) & self.offered.blobs.keys()
        to_delete = self._survey(to_send) if self.given != self.offered.blobs else []
        self.files.delete(self.volume, to_delete)
        if self.offered.blobs:
            self._send(to_send | (volume_files.folders_of(to_delete) & self.offered.folders))
        else:
            self.files.delete(self.volume, [RECORD])

    def _survey(self, to_send: set[str]) -> list[str]:
        """Takes what stays out of `to_send`, adds the missing folders, and returns the files that are to go."""
        note = self.run.note
        folder = self.origin.folder
        archive = Archive(self.run.folder, self.origin.service.in_worktree(folder) or folder)
        folders = set(self.offered.folders)
        to_delete = []
        kept = []
        for file in volume_files.walk(self.run.runtime, self.reader, ROOT):
            name = file.name
            if name == ".":
                continue
            folders.discard(".")  # The volume is in use, so its own folder keeps its owner.
            is_gone = name in self.given and name not in self.offered.blobs
            if file.entry.isdir():
                folders.discard(name)
            elif is_gone and file.blob == self.given[name]:
                to_delete.append(name)
            elif volume_files.is_in_the_way(name, to_send, folders) and not self._is_images(file):
                if self._is_data(file):
                    to_send.remove(name)
                    kept.append(name)
                else:
                    archive.keep(file)
        to_send |= folders
        if kept:
            note(f"In {folder}, what the service wrote stays in place of the image's {paths.summary(kept)}.")
        if archive.names:
            note(f"The image has replaced {paths.summary(archive.names)} in {folder}. The old are in {archive.path}.")
        return to_delete

    def _is_images(self, file: File) -> bool:
        return file.blob in (self.given.get(file.name), self.offered.blobs.get(file.name))

    def _is_data(self, file: File) -> bool:
        """Whether a file that differs from both the old image's and the new one's stays.

        A binary one is a store that the image only began, such as an SQLite database. One that is not on record
        and is later than the new image's was written by the service.
        """
        if file.name not in self.offered.blobs or self.given.get(file.name) == _UNFINISHED:
            return False
        is_later = file.name not in self.given and file.entry.mtime > self.offered.times[file.name]
        return is_later or b"\0" in file.open().read(8000)

    def _send(self, names: Collection[str]) -> None:
        origin = self.origin
        unfinished = {name: _UNFINISHED for name in names if name in self.offered.blobs}
        with tempfile.TemporaryFile() as spool:
            with tarfile.open(fileobj=spool, mode="w") as tar:
                self._record(tar, {**self.given, **unfinished}, None)
                for file in volume_files.walk(self.run.runtime, self.reader, origin.folder) if names else ():
                    if file.name in names:
                        entry = copy.copy(file.entry)
                        entry.name = posixpath.normpath(f"{ROOT}/{file.name}").lstrip("/")
                        entry.pax_headers = {}
                        if origin.service.runs_as_host_user:
                            entry.uid, entry.gid = self.files.provisioner.user
                        tar.addfile(entry, file.open() if entry.isfile() else None)
                self._record(tar, self.offered.blobs, origin.image)
            spool.seek(0)
            self.run.runtime.put(self.reader, "/", spool)

    def _record(self, tar: tarfile.TarFile, files: Mapping[str, str], image: str | None) -> None:
        record = {"version": 1, "service": self.origin.service.image_owner, "image": image, "files": files}
        Packer(tar, self.files.provisioner.user).content(f"{ROOT}/{RECORD}", json.dumps(record).encode())
