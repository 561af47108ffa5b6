"""What a service mounts: the worktree or its copy, the view of git, and the environment's volumes."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.core import paths
from orchestrator.core.records import Json
from orchestrator.git import view
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.images import retention
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.phases import install
from orchestrator.lifecycle.services import drift
from orchestrator.lifecycle.volumes import copy_edits, dependencies, image_files, volume_files, workspace
from orchestrator.lifecycle.volumes.image_files import Origin
from orchestrator.lifecycle.volumes.volume_files import Use
from orchestrator.plan import services
from orchestrator.plan.services import ServicePlan, data_role
from orchestrator.runtime import labels
from orchestrator.runtime.inventory import STEP_PREFIX, Resource
from orchestrator.runtime.provisioner import bind_mount, volume_mount

_filling = threading.Lock()
"""Services share volumes, and two must not fill one at once."""


@dataclass(frozen=True)
class _Before:
    """How the services stood before this run started any."""

    starts: list[str]
    uses: dict[str, list[Use]]


def of(job: Job, service: ServicePlan, image: Json) -> list[Json]:
    """Makes the volumes, each with what the image has there and writable by the member's user."""
    prepare(job)
    found = list(binds(job, service))
    found += [{"Type": "tmpfs", "Target": each.target} for each in service.spec.volumes if each.type == "tmpfs"]
    covered = {*(mount["Target"] for mount in found), *(entry.partition(":")[0] for entry in service.spec.tmpfs)}
    covered |= {*service.data, *service.dependencies}
    data, installed = dict(service.data), dict(service.dependencies)
    # An image's own `VOLUME` gets a labelled one, or it would leak.
    for target in {path.rstrip("/") for path in image["Config"].get("Volumes") or ()} - covered:
        roles = installed if services.is_dependency_folder(service, target) else data
        roles[target] = data_role(service.role, target)

    volumes = {target: _data_volume(job, Origin(service, image, target), role) for target, role in data.items()}
    for target, place in installed.items():
        volumes[target] = _dependency_volume(job, Origin(service, image, target), place)
    if volumes and service.runs_as_host_user:
        attached = [volume_mount(volume, target, from_image=True) for target, volume in volumes.items()]
        with (
            _filling,
            job.provisioner.reader(attached, image) as reader,
            tar_of(dict.fromkeys(volumes), job.user) as tar,
        ):
            job.engine.put(reader, "/", tar)
    read_only = {each.target for each in service.spec.volumes if each.read_only}
    for target, volume in volumes.items():
        found.append(volume_mount(volume, target, from_image=target in data, read_only=target in read_only))
    return found


def binds(job: Job, service: ServicePlan) -> Iterator[Json]:
    plan = job.plan
    for bind in service.binds:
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


def prepare(job: Job) -> _Before:
    """Before any service starts: takes away what was changed by hand in dependencies, or in a copy's code."""

    def undo_changes() -> _Before:
        copy_edits.to_undo(job)
        return _Before(copy_edits.starts(job), _drop_altered(job))

    return job.tasks.once("volumes", undo_changes).result()


def altered(job: Job) -> list[str]:
    """What was changed by hand since the services started. `up` has just put that right."""
    if any(phase.name == install.PHASE for phase in job.run.receipt.phases):
        return []
    edits = copy_edits.find(job) if workspace.is_current(job) else []
    return [*dependencies.altered(job), *([f"the copy's {paths.summary(edits)}"] if edits else [])]


def drop_unused(job: Job) -> None:
    """Once all services have started: old dependencies, a copy that a mount has replaced, and old images."""
    before = prepare(job)
    now = volume_files.uses(job, dependencies.PREFIX)
    for volume in job.provisioner.inventory.of("volume", dependencies.PREFIX):
        if not now[volume.name]:
            job.provisioner.remove([volume])
        elif now[volume.name] != before.uses.get(volume.name):
            dependencies.seal(job, volume, now[volume.name])
    if job.plan.mode == "mount":
        workspace.set_aside(job)
    elif copy_edits.starts(job) != before.starts:
        copy_edits.note_start(job)
    retention.trim(job)


def _drop_altered(job: Job) -> dict[str, list[Use]]:
    provisioner = job.provisioner
    uses = volume_files.uses(job, dependencies.PREFIX)
    volumes = provisioner.inventory.of("volume", dependencies.PREFIX)
    doomed = [volume for volume in volumes if not dependencies.is_intact(job, volume, uses[volume.name])]
    containers = {use.container.id: use.container for volume in doomed for use in uses[volume.name]}
    provisioner.stop(containers.values())
    for volume in doomed:
        users = uses[volume.name]
        rivals = [each for each in doomed if _mount_point(each) == _mount_point(volume)]
        is_latest = bool(users) or len(rivals) == 1
        if not (is_latest and _move_to_data(job, volume, users)):
            dependencies.save_changes(job, volume, users)
    for container in containers.values():
        drift.retire(job, container)
    if doomed:  # A killed run's steps may have them mounted too.
        steps = [each for each in provisioner.inventory.of("container", STEP_PREFIX) if _mounts_any(job, each, doomed)]
        provisioner.remove([*steps, *doomed])
    return uses


def _mount_point(volume: Resource) -> str | None:
    return volume.labels.get(labels.MOUNT_POINT)


def _mounts_any(job: Job, container: Resource, volumes: list[Resource]) -> bool:
    found = job.engine.inspect("container", container.id) or {}
    return any(mount.get("Name") == volume.name for mount in found.get("Mounts", ()) for volume in volumes)


def _move_to_data(job: Job, old: Resource, users: list[Use]) -> bool:
    """Copies a volume whose folder counts as data, and says whether it does. Release 0.1 kept uploads in these."""
    roles = {use.container.role for use in users} or job.plan.services
    heirs = {
        role: (service, target)
        for service in job.plan.services.values()
        for target, role in service.data.items()
        if service.role in roles and target in service.outputs and service.in_worktree(target) == _mount_point(old)
    }
    if len(heirs) != 1:
        return False
    role, (service, target) = heirs.popitem()
    volume = _volume(job, service, target, role)
    volume_files.copy(job, old, volume)
    if users:
        image_files.merge(job, volume, Origin(service, {"Id": users[0].image}, users[0].folder))
    return True


def _data_volume(job: Job, own: Origin, role: str) -> Resource:
    """Of the services that share it, it follows the first whose image has files there."""
    volume = _volume(job, own.service, own.folder, role)
    for service, target in services.sharing(job.plan.services.values(), role) or [(own.service, own.folder)]:
        image = own.image if service.image_owner == own.service.image_owner else install.image_of(job, service)
        with _filling:
            if image_files.merge(job, volume, Origin(service, image, target)):
                break
    return volume


def _dependency_volume(job: Job, own: Origin, place: str) -> Resource:
    """A new image gets a new one, which the engine fills as it makes a container."""
    role = dependencies.role(place, own.image["Id"])
    with _filling:
        is_new = not job.provisioner.get("volume", role)
        volume = _volume(job, own.service, own.folder, role)
        if is_new:
            with job.provisioner.reader([volume_mount(volume, own.folder, from_image=True)], own.image):
                dependencies.seal(job, volume, [])
    prepare(job).uses.pop(volume.name, None)  # A step may write there too, so it is sealed again in any case.
    return volume


def _volume(job: Job, service: ServicePlan, target: str, role: str) -> Resource:
    mount_point = service.in_worktree(target)
    volume = job.provisioner.volume(role, mount_point)
    if mount_point and job.plan.mode == "mount":  # Or the engine would make it, as root.
        job.plan.path(mount_point).mkdir(parents=True, exist_ok=True)
    return volume
