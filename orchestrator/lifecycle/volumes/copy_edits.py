"""Code that was edited or added inside a copy of the worktree. A new environment would not have it.

The time of the copy's manifest says when its services had last started, so what they write as they start is theirs.
"""

import io

from orchestrator.core import paths
from orchestrator.git.files import blob_hash
from orchestrator.git.run import attempt
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.volumes import volume_files
from orchestrator.lifecycle.volumes.volume_files import ROOT
from orchestrator.runtime import labels
from orchestrator.runtime.inventory import WORKSPACE, Resource
from orchestrator.runtime.provisioner import volume_mount

MANIFEST = ".orch-copy.json"
"""In the copy: what was put there, so that changes can be told from it even without the state folder."""
_SKIPPED = "-name node_modules -o -name .venv"
_LIST_NEWER = f"[ ! -e {MANIFEST} ] || find . \\( {_SKIPPED} \\) -prune -o -type f -newer {MANIFEST} -print"


def find(job: Job) -> list[str]:
    if not (volume := _copy(job)):
        return []
    listed = volume_files.ask(job, volume, volume_files.uses(job, WORKSPACE)[volume.name], _LIST_NEWER)
    covered = filter(None, (each.labels.get(labels.MOUNT_POINT) for each in job.provisioner.inventory.of("volume")))
    is_covered = paths.matcher(covered)
    names = [line.removeprefix("./") for line in listed.splitlines()]
    names = [name for name in names if paths.is_code(name) and not (is_covered(name) or paths.is_cache(name))]
    if not names:
        return []
    wanted = job.plan.copied.manifest
    ignored = attempt(job.plan.worktree.path, "check-ignore", "-z", "--stdin", stdin="\0".join(names)).stdout
    made = set(names) - wanted.keys() - set(ignored.split("\0"))
    return sorted([*made, *_differing(job, volume, [name for name in names if name in wanted])])


def to_undo(job: Job) -> list[str]:
    """The edits that this run's refresh is to take out. The services that may have loaded them are stopped."""

    def stop_services() -> list[str]:
        if edits := find(job):
            job.provisioner.stop(_services(job))
        return edits

    return job.tasks.once("copy edits", stop_services).result()


def starts(job: Job) -> list[str]:
    """When each service that has the copy last started."""
    found = [job.engine.inspect("container", resource.id) for resource in _services(job)]
    return [each["State"]["StartedAt"] for each in found if each]


def note_start(job: Job) -> None:
    if volume := _copy(job):
        volume_files.ask(job, volume, volume_files.uses(job, WORKSPACE)[volume.name], f"touch -c {MANIFEST}")


def _copy(job: Job) -> Resource | None:
    return job.provisioner.get("volume", WORKSPACE) if job.plan.mode == "copy" else None


def _services(job: Job) -> list[Resource]:
    return [
        resource
        for resource in job.provisioner.inventory.services.values()
        if resource.facts and resource.facts.mode == "copy"
    ]


def _differing(job: Job, volume: Resource, names: list[str]) -> list[str]:
    """A time alone proves nothing: the worktree's files bring theirs along, from another clock."""
    if not names:
        return []
    with job.provisioner.reader([volume_mount(volume, ROOT)]) as reader:
        contents = {name: job.engine.read_file(reader, f"{ROOT}/{name}") or b"" for name in names}
    wanted = job.plan.copied.manifest
    return [name for name in names if not wanted[name].endswith(blob_hash(io.BytesIO(contents[name])))]
