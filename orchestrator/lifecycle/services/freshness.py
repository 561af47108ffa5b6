"""Whether a service has the files that are there now: those that it mounts, and those in its image."""

import time
from contextlib import suppress
from pathlib import Path

from orchestrator.core import state
from orchestrator.core.records import Json
from orchestrator.git.source import Selection, changes
from orchestrator.lifecycle.job import Job
from orchestrator.plan import selections
from orchestrator.plan.services import ServicePlan

UNKNOWN = "(what it started with is not on record)"


def note_creation(job: Job, service: ServicePlan, container: str) -> None:
    if service.spec.build:
        _record(job, service, "image", container, _built_in(job, service))


def note_start(job: Job, service: ServicePlan, container: str) -> None:
    if service.binds:
        files = _mounted(job, service)
        facts = {"scanned": job.plan.source.scanned_ns, "inodes": _inodes(job, service)}
        _record(job, service, "start", container, files, **facts)


def note_checked(job: Job, service: ServicePlan) -> None:
    """Some apps and checks write a file anew just as it was. What is touched during a run is taken for theirs."""
    if start := state.read_json(_path(job, service, "start.json")):
        state.write_json(_path(job, service, "start.json"), start | {"scanned": time.time_ns()})


def changed_in_image(job: Job, service: ServicePlan, container: str) -> list[str]:
    """The files that have changed since the service's image took them. It takes a new container."""
    if not service.spec.build:
        return []
    files = _built_in(job, service)
    changed = _compare(job, service, "image", container, files)
    is_in_fingerprint = not (service.spec.reload and service.binds and files.manifest)
    return [] if changed == [UNKNOWN] and is_in_fingerprint else changed


def changed(job: Job, service: ServicePlan, container: str) -> list[str]:
    """The mounted files that have changed since the service started. It takes a restart."""
    if not service.binds:
        return []
    files = _mounted(job, service)
    if (edited := _compare(job, service, "start", container, files)) or job.plan.mode == "copy":
        return edited
    start = state.read_json(_path(job, service, "start.json"))
    inodes = _inodes(job, service)
    replaced = [name for name, inode in start.get("inodes", {}).items() if inodes.get(name) != inode]
    if replaced:
        return [f"{name} (replaced, which ended its mount)" for name in replaced]
    # The app may have loaded what was there in between.
    return [f"{name} (changed and changed back)" for name in job.plan.source.touched(files.manifest, start["scanned"])]


def mounted_paths(job: Job, service: ServicePlan) -> list[str]:
    """The worktree's paths that are mounted, or that a volume is mounted on."""
    if job.plan.mode == "copy":
        return []
    covered = map(service.in_worktree, (*service.data, *service.dependencies))
    return [*(bind.source for bind in service.binds), *filter(None, covered)]


def _mounted(job: Job, service: ServicePlan) -> Selection:
    return job.tasks.once(("mounted files", service.role), lambda: selections.read_at_start(job.plan, service)).result()


def _built_in(job: Job, service: ServicePlan) -> Selection:
    blueprint = job.recipes.blueprints[service.role]
    return job.tasks.once(("built-in files", service.role), lambda: blueprint.exposed(service)).result()


def _inodes(job: Job, service: ServicePlan) -> dict[str, int]:
    """A mount holds on to an inode, not to a name."""
    found = {name: job.plan.path(name) for name in mounted_paths(job, service)}
    return {name: path.stat().st_ino for name, path in found.items() if path.exists()}


def _record(job: Job, service: ServicePlan, kind: str, container: str, files: Selection, **facts: object) -> None:
    # A new file, which is checked when it is read. Replacing one would have Postgres wait for it to reach the disk.
    _listing(job, service, kind).unlink(missing_ok=True)
    _listing(job, service, kind).write_bytes(files.listing)
    state.write_json(_path(job, service, f"{kind}.json"), {"container": container, "digest": files.digest, **facts})


def _compare(job: Job, service: ServicePlan, kind: str, container: str, files: Selection) -> list[str]:
    record: Json = state.read_json(_path(job, service, f"{kind}.json"))
    if record.get("container") != container:
        return [UNKNOWN]
    if record.get("digest") == files.digest:
        return []
    with suppress(OSError):
        then = Selection.listed(_listing(job, service, kind).read_bytes())
        if then.digest == record.get("digest"):
            return changes(then.manifest, files.manifest)
    return [UNKNOWN]


def _listing(job: Job, service: ServicePlan, kind: str) -> Path:
    return _path(job, service, "files" if kind == "start" else f"{kind}.files")


def _path(job: Job, service: ServicePlan, name: str) -> Path:
    return job.run.handle.folder.path / "cache" / f"{service.role}.{name}"
