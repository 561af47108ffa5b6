"""The worktree's files copied into a volume, without ever losing what was made there."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from orchestrator.core import paths, state
from orchestrator.core.concurrency import Once
from orchestrator.core.events import Progress
from orchestrator.core.roles import WORKSPACE
from orchestrator.git.packing import Packer, streamed
from orchestrator.git.source import changes
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.volumes import copy_edits, volume_files
from orchestrator.lifecycle.volumes.copy_edits import MANIFEST
from orchestrator.lifecycle.volumes.volume_files import ROOT, Archive, Listing, VolumeFiles
from orchestrator.plan.plan import Plan
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount

_FILES_PER_REQUEST = 250
"""Reading this many in one tar takes about as long as asking for one by name."""
_SMALL = 2 * _FILES_PER_REQUEST
"""A copy with no more files is read whole sooner than it is listed."""
_FRESH_SECONDS = 2
"""An older listing is made again, as the app may have made files since."""
_TICK_NS = 20_000_000
"""File times come from a coarser clock than `date`."""


@dataclass
class Changes:
    given: Mapping[str, str]
    """What the copy was given."""
    outdated: list[str] = field(default_factory=list)
    """Those that the worktree has added, edited or removed since."""
    made: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)


@dataclass
class Workspace:
    run: Run
    plan: Plan
    files: VolumeFiles

    def __post_init__(self) -> None:
        self._provisioner = self.files.provisioner
        folder = self.run.folder.path / ("tmp" if self.run.builds_for_cluster else "cache")
        self._stamp_path = folder / "copy.json"
        self._clean_path = folder / "copy-clean.json"
        self._listing = Once(self.run.background, self._list)
        self._listed = 0.0
        self.copy = Once(self.run.background, self._refresh)
        """The volume with the worktree's present files."""
        self.edits = Once(self.run.background, self._stop_edited)
        """The edits that this run's refresh is to take out. The services that may have loaded them are stopped."""

    def is_current(self) -> bool:
        return bool(self._provisioner.get("volume", WORKSPACE)) and state.read_json(self._stamp_path) == self._stamp()

    def set_aside(self) -> None:
        """A mount has replaced the copy. One that holds files of the app's own stays, for when it is next needed."""
        volume = self._provisioner.get("volume", WORKSPACE)
        stamp = {"instance": self._provisioner.owner.instance, "aside": True}
        if not volume or state.read_json(self._stamp_path) == stamp:
            return
        if save_all(self._provisioner, volume, self.run.note).made:
            state.write_json(self._stamp_path, stamp)
        else:
            self._provisioner.remove([volume])

    def _stop_edited(self) -> list[str]:
        # A refresh will need the listing, and the two searches go through the same files.
        listing = self._listing.start() if self.plan.mode == "copy" and not self.is_current() else None
        edits = copy_edits.find(self.plan, self.files)
        if listing:
            listing.result()
            self._listed = time.monotonic()
        if edits:
            self._provisioner.stop(copy_edits.users(self._provisioner))
            self._listing.forget()  # They may write as they stop.
        return edits

    def _refresh(self) -> Resource:
        wanted = self.plan.copied.manifest
        old = self._provisioner.get("volume", WORKSPACE)
        edits = self.edits()
        if old and self.is_current() and not edits:
            return old
        self._stamp_path.unlink(missing_ok=True)
        volume = self._provisioner.volume(WORKSPACE)
        if time.monotonic() - self._listed > _FRESH_SECONDS:
            self._listing.forget()
        if old:
            self._listing.start()
        with self._provisioner.reader([Mount(volume.name, ROOT)]) as reader:
            found = Changes({})
            if old:
                folders = volume_files.folders_of(wanted).union(self._bound_folders())
                is_leaving = partial(volume_files.is_in_the_way, files={*wanted, *edits}, folders=folders)
                found = _save(self._provisioner, reader, self.run.note, wanted, is_leaving, self._listing)
            stale = {*found.outdated, *found.edited, *found.missing} if old else wanted.keys()
            self.files.delete(volume, {*found.given, *edits} - wanted.keys())
            self._send(reader, [name for name in wanted if name in stale], found.given)
        if old and (listed := self._listing()):
            state.write_json(self._clean_path, {"time": listed.time - _TICK_NS})
        elif not old and len(wanted) > _SMALL:
            state.write_json(self._clean_path, {"time": self.run.runtime.clock_offset() + time.time_ns()})
        state.write_json(self._stamp_path, self._stamp())
        return volume

    def _list(self) -> Listing | None:
        """A file that has not been touched since the time on record is as the copy was given it."""
        volume = self._provisioner.get("volume", WORKSPACE)
        if not volume or len(self.plan.copied.manifest) <= _SMALL:
            return None
        since = state.read_json(self._clean_path).get("time", 0)
        return self.files.listing(volume, self.files.uses(WORKSPACE)[volume.name], since)

    def _bound_folders(self) -> list[str]:
        bound = {bind.source for service in self.plan.services.values() for bind in service.binds}
        return [name for name in sorted(bound - {"."}) if name not in self.plan.copied.manifest]

    def _send(self, reader: str, names: list[str], before: Mapping[str, str]) -> None:
        """New names go into the manifest first, so that what a killed run has sent is never taken for the app's."""
        wanted = self.plan.copied.manifest

        def pack(packer: Packer) -> None:
            for folder in (ROOT, *(f"{ROOT}/{name}" for name in self._bound_folders())):
                packer.folder(folder)
            if wanted.keys() - before.keys():
                packer.content(f"{ROOT}/{MANIFEST}", json.dumps(dict.fromkeys(wanted, "") | dict(before)).encode())
            self.plan.source.pack(packer, names, [(".", ROOT)])
            packer.content(f"{ROOT}/{MANIFEST}", json.dumps(wanted).encode())

        with streamed(pack, self._provisioner.user) as tar:
            self.run.runtime.put(reader, "/", tar)

    def _stamp(self) -> dict[str, str]:
        return {"instance": self._provisioner.owner.instance, "digest": self.plan.copied.digest}


def save_all(provisioner: Provisioner, volume: Resource, note: Progress) -> Changes:
    """Saves the files that were made or changed inside the copy to the archive."""
    with provisioner.reader([Mount(volume.name, ROOT)]) as reader:
        return _save(provisioner, reader, note, {}, lambda name: True)


def _save(
    provisioner: Provisioner,
    reader: str,
    note: Progress,
    wanted: Mapping[str, str],
    is_leaving: Callable[[str], bool],
    listing: Callable[[], Listing | None] = lambda: None,
) -> Changes:
    """Saves the worktree's files that were edited inside the copy, and those made there that are leaving it."""
    given = volume_files.read_json(provisioner.runtime, reader, f"{ROOT}/{MANIFEST}")
    found = Changes(given, changes(given, wanted), missing=set(given))
    archive = Archive(provisioner.handle.folder)
    suspects = _narrow(found, listing(), is_leaving)
    if suspects is None:
        files = volume_files.walk(provisioner.runtime, reader, ROOT)
    else:
        files = volume_files.named(provisioner.runtime, reader, ROOT, suspects)
    for file in files:
        name = file.name
        if file.entry.isdir() or (name not in given and not _counts(name)):
            continue
        found.missing.discard(name)
        if name not in given and not is_leaving(name):
            found.made.append(name)
        elif file.blob not in (given.get(name, "")[7:], wanted.get(name, "")[7:]):
            (found.edited if name in given else found.made).append(name)
            archive.keep(file)
    if changed := sorted([*found.made, *found.edited]):
        saved = f" Saved to {archive.path}: {paths.summary(archive.names, 20)}." if archive.names else ""
        note(f"Files were changed inside the copy: {paths.summary(changed, 20)}.{saved}")
    return found


def _narrow(found: Changes, listing: Listing | None, is_leaving: Callable[[str], bool]) -> set[str] | None:
    """The few files that have to be read, with the others put in `found`. None if it is quicker to read all.

    A file that is about to be replaced is among them whatever its time says, so no clock can cost anything.
    """
    if not listing:
        return None
    made = set(filter(_counts, listing.names - found.given.keys()))
    suspects = {*listing.touched, *found.outdated} & found.given.keys() & listing.names
    suspects.update(filter(is_leaving, made))
    if len(suspects) * _FILES_PER_REQUEST > len(listing.names) or not all(map(str.isprintable, suspects)):
        return None
    found.made += made - suspects
    found.missing -= listing.names - suspects
    return suspects


def _counts(name: str) -> bool:
    """Whether a file that was made in the copy is worth keeping."""
    return name != MANIFEST and not paths.is_cache(name)
