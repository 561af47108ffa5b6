"""Whether a service has the files that are there now: those that it mounts, and those in its image."""

import time
from contextlib import suppress
from pathlib import Path

from orchestrator import state
from orchestrator.lifecycle import selections
from orchestrator.lifecycle.job import Job
from orchestrator.members import Member
from orchestrator.records import Json
from orchestrator.source import Selection, changes

UNKNOWN = "(what it started with is not on record)"


def note_creation(job: Job, member: Member, container: str) -> None:
    if member.spec.build:
        _record(job, member, "image", container, _built_in(job, member))


def note_start(job: Job, member: Member, container: str) -> None:
    if member.binds:
        files = _mounted(job, member)
        facts = {"scanned": job.plan.source.scanned_ns, "inodes": _inodes(job, member)}
        _record(job, member, "start", container, files, **facts)


def note_checked(job: Job, member: Member) -> None:
    """Some apps and checks write a file anew just as it was. What is touched during a run is taken for theirs."""
    if start := state.read_json(_path(job, member, "start.json")):
        state.write_json(_path(job, member, "start.json"), start | {"scanned": time.time_ns()})


def changed_in_image(job: Job, member: Member, container: str) -> list[str]:
    """The files that have changed since the service's image took them. It takes a new container."""
    if not member.spec.build:
        return []
    files = _built_in(job, member)
    changed = _compare(job, member, "image", container, files)
    is_in_fingerprint = not (member.spec.reload and member.binds and files.manifest)
    return [] if changed == [UNKNOWN] and is_in_fingerprint else changed


def changed(job: Job, member: Member, container: str) -> list[str]:
    """The mounted files that have changed since the service started. It takes a restart."""
    if not member.binds:
        return []
    files = _mounted(job, member)
    if (edited := _compare(job, member, "start", container, files)) or job.plan.mode == "copy":
        return edited
    start = state.read_json(_path(job, member, "start.json"))
    inodes = _inodes(job, member)
    replaced = [name for name, inode in start.get("inodes", {}).items() if inodes.get(name) != inode]
    if replaced:
        return [f"{name} (replaced, which ended its mount)" for name in replaced]
    # The app may have loaded what was there in between.
    return [f"{name} (changed and changed back)" for name in job.plan.source.touched(files.manifest, start["scanned"])]


def mounted_paths(job: Job, member: Member) -> list[str]:
    """The worktree's paths that are mounted, or that a volume is mounted on."""
    if job.plan.mode == "copy":
        return []
    covered = map(member.in_worktree, (*member.data, *member.dependencies))
    return [*(bind.source for bind in member.binds), *filter(None, covered)]


def _mounted(job: Job, member: Member) -> Selection:
    return job.tasks.once(("mounted files", member.role), lambda: selections.read_at_start(job.plan, member)).result()


def _built_in(job: Job, member: Member) -> Selection:
    blueprint = job.recipes.blueprints[member.role]
    return job.tasks.once(("built-in files", member.role), lambda: blueprint.exposed(member)).result()


def _inodes(job: Job, member: Member) -> dict[str, int]:
    """A mount holds on to an inode, not to a name."""
    found = {name: job.plan.path(name) for name in mounted_paths(job, member)}
    return {name: path.stat().st_ino for name, path in found.items() if path.exists()}


def _record(job: Job, member: Member, kind: str, container: str, files: Selection, **facts: object) -> None:
    # A new file, which is checked when it is read. Replacing one would have Postgres wait for it to reach the disk.
    _listing(job, member, kind).unlink(missing_ok=True)
    _listing(job, member, kind).write_bytes(files.listing)
    state.write_json(_path(job, member, f"{kind}.json"), {"container": container, "digest": files.digest, **facts})


def _compare(job: Job, member: Member, kind: str, container: str, files: Selection) -> list[str]:
    record: Json = state.read_json(_path(job, member, f"{kind}.json"))
    if record.get("container") != container:
        return [UNKNOWN]
    if record.get("digest") == files.digest:
        return []
    with suppress(OSError):
        then = Selection.listed(_listing(job, member, kind).read_bytes())
        if then.digest == record.get("digest"):
            return changes(then.manifest, files.manifest)
    return [UNKNOWN]


def _listing(job: Job, member: Member, kind: str) -> Path:
    return _path(job, member, "files" if kind == "start" else f"{kind}.files")


def _path(job: Job, member: Member, name: str) -> Path:
    return job.run.site.folder.path / "cache" / f"{member.role}.{name}"
