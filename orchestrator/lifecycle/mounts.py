"""What a service mounts: the worktree or its copy, the view of git, and the environment's volumes."""

import threading
from collections.abc import Iterator

from orchestrator.git import view
from orchestrator.identity import digest
from orchestrator.inventory import WORKSPACE
from orchestrator.lifecycle import workspace
from orchestrator.lifecycle.job import Job
from orchestrator.members import Member, data_role
from orchestrator.objects import bind_mount, volume_mount
from orchestrator.packing import tar_of
from orchestrator.records import Json

_OUTPUTS_PREFIX = "outputs."
_filling = threading.Lock()
"""The engine fills a volume from the image of whichever container first names it, and two must not at once."""


def of(job: Job, member: Member, image: Json) -> list[Json]:
    """Makes the volumes, each filled from the image and writable by the member's user."""
    found = list(binds(job, member))
    found += [{"Type": "tmpfs", "Target": each.target} for each in member.spec.volumes if each.type == "tmpfs"]
    covered = {*(mount["Target"] for mount in found), *(entry.partition(":")[0] for entry in member.spec.tmpfs)}
    # An image's own `VOLUME` gets a labelled one, or it would leak.
    declared = [path.rstrip("/") for path in image["Config"].get("Volumes") or ()]
    roles = {path: data_role(member.role, path) for path in declared if path not in covered}
    volumes = [_volume(job, member, *pair) for pair in (roles | member.data | _outputs(job, member)).items()]
    if volumes and (member.outputs or member.runs_as_host_user):
        with _filling, job.objects.reader(volumes, image) as reader:
            if member.runs_as_host_user:
                with tar_of(dict.fromkeys(each["Target"] for each in volumes), job.user) as tar:
                    job.engine.put(reader, "/", tar)
    read_only = {each.target for each in member.spec.volumes if each.read_only}
    return found + [each | {"ReadOnly": each["Target"] in read_only} for each in volumes]


def binds(job: Job, member: Member) -> Iterator[Json]:
    plan = job.plan
    for bind in member.binds:
        if plan.mode == "mount":
            if not (path := plan.path(bind.source)).exists():
                path.mkdir(parents=True)
            yield bind_mount(path, bind.target, read_only=bind.read_only)
            if bind.source == ".":
                job.tasks.once("git view", lambda: view.refresh(plan.worktree)).result()
                for target, source in view.mounts(plan.worktree, bind.target).items():
                    yield bind_mount(source, target, read_only=True)
        elif bind.source == ".":
            yield volume_mount(workspace.copy(job), bind.target, read_only=bind.read_only)
        else:  # Only from API 1.45 can part of a volume be mounted by its name.
            folder = job.engine.existing("volume", workspace.copy(job).name)["Mountpoint"]
            yield bind_mount(f"{folder}/{bind.source}", bind.target, read_only=bind.read_only)


def drop_unused(job: Job) -> None:
    """Those that an older install filled, and a copy that a mount has replaced. Data volumes stay until `down`."""
    objects = job.objects
    wanted = {role for member in job.plan.members.values() for role in _outputs(job, member).values()}
    unused = [each for each in objects.holding.of("volume", _OUTPUTS_PREFIX) if each.role not in wanted]
    if job.plan.mode == "mount" and (copy := objects.get("volume", WORKSPACE)):
        workspace.save_changes(objects)
        unused.append(copy)
    objects.remove(unused)


def _volume(job: Job, member: Member, target: str, role: str) -> Json:
    mount_point = member.in_worktree(target)
    volume = job.objects.volume(role, mount_point)
    if mount_point and job.plan.mode == "mount":  # Or the engine would make it, as root.
        job.plan.path(mount_point).mkdir(parents=True, exist_ok=True)
    return volume_mount(volume, target, from_image=True)


def _outputs(job: Job, member: Member) -> dict[str, str]:
    """A new image gets new volumes, which the engine fills from it."""
    key = job.recipes.image_key(member, lasting=member.spec.reload)
    return {target: _OUTPUTS_PREFIX + digest(member.in_worktree(target), key)[:12] for target in member.outputs}
