"""The worktree's files in containers: mounted, or copied into a volume without ever losing what was made there."""

from __future__ import annotations

import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from orchestrator import paths, state
from orchestrator.events import Progress
from orchestrator.git.files import blob_hash
from orchestrator.inventory import WORKSPACE, Thing
from orchestrator.objects import Objects, volume_mount
from orchestrator.packing import Packer, streamed
from orchestrator.source import changes

if TYPE_CHECKING:
    from orchestrator.lifecycle.job import Job

MANIFEST = ".orch-copy.json"
"""In the copy: what was put there, so that changes can be told from it even without the state folder."""
_ROOT = "/copy"


def is_current(job: Job) -> bool:
    volume = job.objects.get("volume", WORKSPACE)
    return bool(volume) and state.read_json(_stamp_path(job)) == _stamp(job)


def copy(job: Job) -> Thing:
    """The volume with the worktree's present files."""
    return job.tasks.once("copy", lambda: _refresh(job)).result()


def _refresh(job: Job) -> Thing:
    objects, wanted = job.objects, job.plan.copied.manifest
    old = objects.get("volume", WORKSPACE)
    if old and is_current(job):
        return old
    _stamp_path(job).unlink(missing_ok=True)
    volume = objects.volume(WORKSPACE)
    with objects.reader([volume_mount(volume, _ROOT)]) as reader:
        before, changed = _save_changes(objects, reader, job.run.note, wanted) if old else ({}, [])
        stale = {*changes(before, wanted), *changed}
        if gone := sorted(before.keys() - wanted.keys()):
            _delete(job, volume, gone)
        _send(job, reader, [name for name in wanted if name in stale], before)
    state.write_json(_stamp_path(job), _stamp(job))
    return volume


def _send(job: Job, reader: str, names: list[str], before: Mapping[str, str]) -> None:
    """New names go into the manifest first, so that what an unfinished run has sent is never taken for the app's."""
    plan, wanted = job.plan, job.plan.copied.manifest
    bound = {bind.source for member in plan.members.values() for bind in member.binds}
    folders = [_ROOT, *(f"{_ROOT}/{name}" for name in sorted(bound - {"."}) if name not in wanted)]
    announced = dict.fromkeys(wanted, "") | dict(before)

    def pack(packer: Packer) -> None:
        for folder in folders:
            packer.folder(folder)
        packer.content(f"{_ROOT}/{MANIFEST}", json.dumps(announced).encode())
        plan.source.pack(packer, names, [(".", _ROOT)])
        packer.content(f"{_ROOT}/{MANIFEST}", json.dumps(wanted).encode())

    with streamed(pack, job.user) as tar:
        job.engine.put(reader, "/", tar)


def _delete(job: Job, volume: Thing, names: list[str]) -> None:
    from orchestrator.lifecycle.workbench import Workbench

    bench = Workbench.open(job, "copy", job.recipes.database_image, mounts=[volume_mount(volume, _ROOT)])
    folders = sorted({str(folder) for name in names for folder in Path(name).parents[:-1]}, reverse=True)
    for command, operands in (("rm -f", names), ("rmdir", folders)):  # `rmdir` leaves a folder that holds anything.
        bench.ask(["sh", "-c", f"xargs -0 {command} -- || :"], workdir=_ROOT, stdin=os.fsencode("\0".join(operands)))


def save_changes(objects: Objects) -> list[str]:
    """Saves the files that were made or changed inside the copy to the archive, and names them."""
    if not (volume := objects.get("volume", WORKSPACE)):
        return []
    with objects.reader([volume_mount(volume, _ROOT)]) as reader:
        return _save_changes(objects, reader, lambda text: objects.site.emit("note", text), {})[1]


def _save_changes(
    objects: Objects, reader: str, note: Progress, wanted: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """What the copy was given, and the paths that now differ from that."""
    try:
        before: dict[str, str] = dict(json.loads(objects.engine.read_file(reader, f"{_ROOT}/{MANIFEST}") or "{}"))
    except (ValueError, TypeError):
        before = {}
    archive: Path | None = None
    saved, seen = [], set()
    with objects.engine.get(reader, _ROOT) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for entry in tar:
            name = entry.name.partition("/")[2]
            if entry.isdir() or name == MANIFEST or ".." in name.split("/"):
                continue
            seen.add(name)
            if name not in before and paths.is_cache(name):
                continue
            with _content(tar, entry) as (content, blob):
                if blob is None or blob in (before.get(name, "")[7:], wanted.get(name, "")[7:]):
                    continue
                archive = archive or objects.site.folder.new_archive() / "files"
                _keep(archive / name, entry, content)
            saved.append(name)
    if archive:
        note(f"Files changed inside the copy were saved to {archive}: {paths.summary(saved, 20)}.")
    return before, [*saved, *(before.keys() - seen)]


@contextmanager
def _content(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> Iterator[tuple[IO[bytes], str | None]]:
    """An entry's content, to be read again, and its hash as git has it. A hard link is kept as a note of its twin."""
    with tempfile.SpooledTemporaryFile(1 << 22) as content:
        if entry.isfile() and (source := tar.extractfile(entry)):
            shutil.copyfileobj(source, content)
        elif entry.issym() or entry.islnk():
            content.write(os.fsencode(entry.linkname))
        else:  # A socket, pipe or device holds nothing.
            yield content, None
            return
        yield content, blob_hash(content)


def _keep(path: Path, entry: tarfile.TarInfo, content: IO[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if entry.issym():
        path.symlink_to(entry.linkname)
        return
    content.seek(0)
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(entry.mode & 0o755 | 0o600)


def _stamp(job: Job) -> dict[str, str]:
    return {"instance": job.plan.owner.instance, "digest": job.plan.copied.digest}


def _stamp_path(job: Job) -> Path:
    return job.run.site.folder.path / "cache" / "copy.json"
