"""The worktree's files in containers: mounted, or copied into a volume without ever losing what was made there."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.core import paths, state
from orchestrator.core.events import Progress
from orchestrator.git.packing import Packer, streamed
from orchestrator.git.source import changes
from orchestrator.lifecycle.volumes import copy_edits, volume_files
from orchestrator.lifecycle.volumes.copy_edits import MANIFEST
from orchestrator.lifecycle.volumes.volume_files import Archive
from orchestrator.runtime.inventory import WORKSPACE, Resource
from orchestrator.runtime.provisioner import Provisioner, volume_mount

if TYPE_CHECKING:
    from orchestrator.lifecycle.job import Job

_ROOT = "/copy"


@dataclass
class _Changes:
    given: Mapping[str, str]
    """What the copy was given."""
    made: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)


def is_current(job: Job) -> bool:
    volume = job.provisioner.get("volume", WORKSPACE)
    return bool(volume) and state.read_json(_stamp_path(job)) == _stamp(job)


def copy(job: Job) -> Resource:
    """The volume with the worktree's present files."""
    return job.tasks.once("copy", lambda: _refresh(job)).result()


def _refresh(job: Job) -> Resource:
    provisioner, wanted = job.provisioner, job.plan.copied.manifest
    old = provisioner.get("volume", WORKSPACE)
    edits = copy_edits.to_undo(job)
    if old and is_current(job) and not edits:
        return old
    _stamp_path(job).unlink(missing_ok=True)
    volume = provisioner.volume(WORKSPACE)
    with provisioner.reader([volume_mount(volume, _ROOT)]) as reader:
        found = _Changes({})
        if old:
            folders = volume_files.folders_of(wanted).union(_bound_folders(job))
            is_leaving = partial(volume_files.is_in_the_way, files={*wanted, *edits}, folders=folders)
            found = _save(provisioner, reader, job.run.note, wanted, is_leaving)
        stale = {*changes(found.given, wanted), *found.edited, *found.missing}
        volume_files.delete(job, volume, {*found.given, *edits} - wanted.keys())
        _send(job, reader, [name for name in wanted if name in stale], found.given)
    state.write_json(_stamp_path(job), _stamp(job))
    return volume


def _bound_folders(job: Job) -> list[str]:
    bound = {bind.source for service in job.plan.services.values() for bind in service.binds}
    return [name for name in sorted(bound - {"."}) if name not in job.plan.copied.manifest]


def _send(job: Job, reader: str, names: list[str], before: Mapping[str, str]) -> None:
    """New names go into the manifest first, so that what an unfinished run has sent is never taken for the app's."""
    plan, wanted = job.plan, job.plan.copied.manifest
    folders = [_ROOT, *(f"{_ROOT}/{name}" for name in _bound_folders(job))]
    announced = dict.fromkeys(wanted, "") | dict(before)

    def pack(packer: Packer) -> None:
        for folder in folders:
            packer.folder(folder)
        packer.content(f"{_ROOT}/{MANIFEST}", json.dumps(announced).encode())
        plan.source.pack(packer, names, [(".", _ROOT)])
        packer.content(f"{_ROOT}/{MANIFEST}", json.dumps(wanted).encode())

    with streamed(pack, job.user) as tar:
        job.engine.put(reader, "/", tar)


def set_aside(job: Job) -> None:
    """A mount has replaced the copy. One that holds files of the app's own stays, for when it is next needed."""
    volume = job.provisioner.get("volume", WORKSPACE)
    stamp = {"instance": job.plan.owner.instance, "aside": True}
    if not volume or state.read_json(_stamp_path(job)) == stamp:
        return
    if _save_all(job.provisioner, volume, job.run.note).made:
        state.write_json(_stamp_path(job), stamp)
    else:
        job.provisioner.remove([volume])


def save_changes(provisioner: Provisioner) -> list[str]:
    """Saves the files that were made or changed inside the copy to the archive, and names them."""
    if not (volume := provisioner.get("volume", WORKSPACE)):
        return []
    found = _save_all(provisioner, volume, lambda text: provisioner.handle.emit("note", text))
    return sorted([*found.made, *found.edited])


def _save_all(provisioner: Provisioner, volume: Resource, note: Progress) -> _Changes:
    with provisioner.reader([volume_mount(volume, _ROOT)]) as reader:
        return _save(provisioner, reader, note, {}, lambda name: True)


def _save(
    provisioner: Provisioner, reader: str, note: Progress, wanted: Mapping[str, str], is_leaving: Callable[[str], bool]
) -> _Changes:
    """Saves the worktree's files that were edited inside the copy, and those made there that are leaving it."""
    given = volume_files.read_json(provisioner.engine, reader, f"{_ROOT}/{MANIFEST}")
    found = _Changes(given, missing=set(given))
    archive = Archive(provisioner.handle.folder)
    for file in volume_files.walk(provisioner.engine, reader, _ROOT):
        name = file.name
        if file.entry.isdir() or name == MANIFEST or (name not in given and paths.is_cache(name)):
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


def _stamp(job: Job) -> dict[str, str]:
    return {"instance": job.plan.owner.instance, "digest": job.plan.copied.digest}


def _stamp_path(job: Job) -> Path:
    return job.run.handle.folder.path / "cache" / "copy.json"
