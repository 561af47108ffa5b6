"""Whether a running service has the source that is there now."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator import state
from orchestrator.lifecycle.job import Job
from orchestrator.members import Member
from orchestrator.records import Json
from orchestrator.source import Selection, changes

UNKNOWN = "(what it started with is not on record)"


def note_start(job: Job, member: Member, inspection: Json) -> None:
    if _is_watched(member):
        files = job.plan.watched(member)
        # A new file, which is checked when it is read. Replacing one would have Postgres wait for it to reach the disk.
        _path(job, member, "files").unlink(missing_ok=True)
        _path(job, member, "files").write_bytes(files.listing)
        facts = {"container": inspection["Id"], "startedAt": inspection["State"]["StartedAt"]}
        state.write_json(
            _path(job, member, "start.json"), facts | {"digest": files.digest, "scanned": job.plan.source.scanned_ns}
        )


def changed(job: Job, member: Member, inspection: Json) -> list[str]:
    """The files that have changed since the service started."""
    if not _is_watched(member):
        return []
    files, start = job.plan.watched(member), state.read_json(_path(job, member, "start.json"))
    if start.get("container") != inspection["Id"]:
        return [UNKNOWN]
    if start.get("digest") != files.digest:
        with suppress(OSError):
            if (then := Selection.listed(_path(job, member, "files").read_bytes())).digest == start.get("digest"):
                return changes(then.manifest, files.manifest)
        return [UNKNOWN]
    if start.get("startedAt") == inspection["State"]["StartedAt"]:
        return []
    # It was restarted since, perhaps on an edit that has been undone.
    root, scanned = job.plan.worktree.path, start.get("scanned", 0)
    return [name for name in files.manifest if os.lstat(f"{root}/{name}").st_ctime_ns > scanned]


def _is_watched(member: Member) -> bool:
    return bool(member.binds) and not member.spec.reload


def _path(job: Job, member: Member, kind: str) -> Path:
    return job.run.site.folder.path / "cache" / f"{member.role}.{kind}"
