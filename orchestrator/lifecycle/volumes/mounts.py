"""What a service mounts: the worktree or its copy, the view of git, and the environment's volumes."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.core import paths
from orchestrator.core.concurrency import Once
from orchestrator.core.roles import DEPENDENCY_PREFIX, STEP_PREFIX
from orchestrator.git import view
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.images.images import Images
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services.retiring import retire
from orchestrator.lifecycle.volumes import copy_edits, dependencies, image_files
from orchestrator.lifecycle.volumes.image_files import Origin
from orchestrator.lifecycle.volumes.volume_files import Use, VolumeFiles
from orchestrator.lifecycle.volumes.workspace import Workspace
from orchestrator.plan.plan import Plan
from orchestrator.plan.services import ServicePlan, data_role, is_dependency_folder, sharing
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.specs import Mount
from orchestrator.runtime.states import Image


class _Before(NamedTuple):
    """How the services stood before this run started any."""

    starts: list[int]
    uses: dict[str, list[Use]]


@dataclass
class Volumes:
    run: Run
    plan: Plan
    images: Images
    files: VolumeFiles
    workspace: Workspace

    def __post_init__(self) -> None:
        self._provisioner = self.files.provisioner
        self._filling = threading.Lock()  # Services share volumes, and two must not fill one at once.
        self._git_view = Once(self.run.background, lambda: view.refresh(self.plan.worktree))
        self._is_mended = False
        self.undo_changes = Once(self.run.background, self._undo_changes)
        """Before any service starts: takes away what was changed by hand in dependencies, or in a copy's code."""

    def mounts(self, service: ServicePlan, image: Image) -> list[Mount]:
        """Makes the volumes, each with what the image has there and writable by the service's user."""
        self.undo_changes()
        found = list(self.binds(service))
        found += [Mount("", each.target, "tmpfs") for each in service.spec.volumes if each.type == "tmpfs"]
        covered = {*(mount.target for mount in found), *(entry.partition(":")[0] for entry in service.spec.tmpfs)}
        data = dict(service.data)
        installed = dict(service.dependencies)
        for target in set(image.volumes) - {*covered, *data, *installed}:  # Each gets a labelled one, or it would leak.
            roles = installed if is_dependency_folder(service, target) else data
            roles[target] = data_role(service.role, target)
        volumes = {target: self._data_volume(Origin(service, image.id, target), role) for target, role in data.items()}
        for target, place in installed.items():
            volumes[target] = self._dependency_volume(Origin(service, image.id, target), place)
        if volumes and service.runs_as_host_user:
            attached = [Mount(volume.name, target, from_image=True) for target, volume in volumes.items()]
            folders = tar_of(dict.fromkeys(volumes), self._provisioner.user)
            with folders, self._filling, self._provisioner.reader(attached, image.id) as reader:
                self.run.runtime.put(reader, "/", folders)
        read_only = {each.target for each in service.spec.volumes if each.read_only}
        for target, volume in volumes.items():
            found.append(Mount(volume.name, target, read_only=target in read_only, from_image=target in data))
        return found

    def binds(self, service: ServicePlan) -> Iterator[Mount]:
        self.refresh(service)
        for bind in service.binds:
            if self.plan.mode == "mount":
                path = self.plan.path(bind.source)
                if not path.exists():
                    path.mkdir(parents=True)
                yield Mount(str(path), bind.target, "bind", bind.read_only)
                of_git = view.mounts(self.plan.worktree, bind.target) if bind.source == "." else {}
                for target, source in of_git.items():
                    yield Mount(str(source), target, "bind", read_only=True)
            elif bind.source == ".":
                yield Mount(self.workspace.copy().name, bind.target, read_only=bind.read_only)
            else:  # Only from API 1.45 can part of a volume be mounted by its name.
                folder = self.run.runtime.volume_path(self.workspace.copy().name)
                yield Mount(f"{folder}/{bind.source}", bind.target, "bind", bind.read_only)

    def refresh(self, service: ServicePlan) -> None:
        """Brings what it sees of the worktree up to date: the copy, or the view of git."""
        if service.binds and self.plan.mode == "copy":
            self.workspace.copy()
        elif service.binds:
            self._git_view()

    def altered(self) -> list[str]:
        """What was changed by hand since the services started, unless this run has just put that right."""
        if self._is_mended:
            return []
        edits = copy_edits.find(self.plan, self.files) if self.workspace.is_current() else []
        return [*dependencies.altered(self.files), *([f"the copy's {paths.summary(edits)}"] if edits else [])]

    def settle(self) -> None:
        """Once all services have started: seals what they use, and drops what they no longer do."""
        before = self.undo_changes()
        now = self.files.uses(DEPENDENCY_PREFIX)
        for volume in self._provisioner.inventory.of("volume", DEPENDENCY_PREFIX):
            if not now[volume.name]:
                self._provisioner.remove([volume])
            elif now[volume.name] != before.uses.get(volume.name):
                dependencies.seal(self.files, volume, now[volume.name])
        if self.plan.mode == "mount":
            self.workspace.set_aside()
        elif copy_edits.starts(self._provisioner) != before.starts:
            copy_edits.note_start(self.files)

    def _undo_changes(self) -> _Before:
        self._is_mended = True
        self.workspace.edits()
        return _Before(copy_edits.starts(self._provisioner), self._drop_altered())

    def _drop_altered(self) -> dict[str, list[Use]]:
        provisioner = self._provisioner
        uses = self.files.uses(DEPENDENCY_PREFIX)
        volumes = provisioner.inventory.of("volume", DEPENDENCY_PREFIX)
        doomed = [volume for volume in volumes if not dependencies.is_intact(self.files, volume, uses[volume.name])]
        containers = {use.container.id: use.container for volume in doomed for use in uses[volume.name]}
        provisioner.stop(containers.values())
        for volume in doomed:
            users = uses[volume.name]
            is_latest = bool(users) or [each.mount_point for each in doomed].count(volume.mount_point) == 1
            if not (is_latest and self._move_to_data(volume, users)):
                dependencies.save_changes(self.run, provisioner, volume, users)
        for container in containers.values():
            retire(self.run, provisioner, container)
        # A killed run's steps may have them mounted too.
        others = {each.id for each in self.run.runtime.users("volume", (volume.name for volume in doomed))}
        provisioner.remove(
            [*(each for each in provisioner.inventory.of("container", STEP_PREFIX) if each.id in others), *doomed]
        )
        return uses

    def _move_to_data(self, old: Resource, users: list[Use]) -> bool:
        """Copies a volume whose folder counts as data, and says whether it does. Release 0.1 kept uploads in these."""
        roles = {use.container.role for use in users} or self.plan.services
        heirs = {
            role: (service, target)
            for service in self.plan.services.values()
            for target, role in service.data.items()
            if service.role in roles and target in service.outputs and service.in_worktree(target) == old.mount_point
        }
        if len(heirs) != 1:
            return False
        role, (service, target) = heirs.popitem()
        volume = self._volume(service, target, role)
        self.files.copy(old, volume)
        if users:
            image_files.merge(self.run, self.files, volume, Origin(service, users[0].image, users[0].folder))
        return True

    def _data_volume(self, own: Origin, role: str) -> Resource:
        """Of the services that share it, it follows the first whose image has files there."""
        volume = self._volume(own.service, own.folder, role)
        for service, target in sharing(self.plan.services.values(), role) or [(own.service, own.folder)]:
            image = own.image if service.image_owner == own.service.image_owner else self.images.of(service.role).id
            with self._filling:
                if image_files.merge(self.run, self.files, volume, Origin(service, image, target)):
                    break
        return volume

    def _dependency_volume(self, own: Origin, place: str) -> Resource:
        """A new image gets a new one, which the engine fills as it makes a container."""
        role = dependencies.role(place, own.image)
        with self._filling:
            is_new = not self._provisioner.get("volume", role)
            volume = self._volume(own.service, own.folder, role)
            if is_new:
                with self._provisioner.reader([Mount(volume.name, own.folder, from_image=True)], own.image):
                    dependencies.seal(self.files, volume, [])
        # A step may write there too, so it is sealed again in any case.
        self.undo_changes().uses.pop(volume.name, None)
        return volume

    def _volume(self, service: ServicePlan, target: str, role: str) -> Resource:
        mount_point = service.in_worktree(target)
        volume = self._provisioner.service_volume(role, mount_point)
        if mount_point and self.plan.mode == "mount":  # Or the engine would make it, as root.
            self.plan.path(mount_point).mkdir(parents=True, exist_ok=True)
        return volume
