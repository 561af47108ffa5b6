"""Whether a service has the files that are there now: those that it mounts, and those in its image."""

import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.core import state
from orchestrator.git.source import Selection, changes
from orchestrator.plan import selections
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.services import ServicePlan

UNKNOWN = "(what it started with is not on record)"


class Freshness:
    def __init__(self, keys: CacheKeys) -> None:
        plan = keys.plan
        self._plan = plan
        self._mounted = cache(lambda role: selections.read_at_start(plan, plan.services[role]))
        self._built_in = cache(lambda role: keys.builds[role].exposed(plan.services[role]))

    def note_creation(self, service: ServicePlan, container: str) -> None:
        if service.spec.build:
            self._record(service, "image", container, self._built_in(service.role))

    def note_start(self, service: ServicePlan, container: str) -> None:
        if service.binds:
            facts = {"scanned": self._plan.source.scanned_ns, "inodes": self._inodes(service)}
            self._record(service, "start", container, self._mounted(service.role), **facts)

    def note_checked(self) -> None:
        """Some apps and checks write a file anew just as it was. What is touched during a run is taken for theirs."""
        for service in self._plan.services.values():
            if start := state.read_json(self._path(service, "start.json")):
                state.write_json(self._path(service, "start.json"), start | {"scanned": time.time_ns()})

    def changed_in_image(self, service: ServicePlan, container: str) -> list[str]:
        """The files that have changed since the service's image took them. It takes a new container."""
        if not service.spec.build:
            return []
        files = self._built_in(service.role)
        changed = self._compare(service, "image", container, files)
        is_in_fingerprint = not (service.spec.reload and service.binds and files.manifest)
        return [] if changed == [UNKNOWN] and is_in_fingerprint else changed

    def changed(self, service: ServicePlan, container: str) -> list[str]:
        """The mounted files that have changed since the service started. It takes a restart."""
        if not service.binds:
            return []
        files = self._mounted(service.role)
        edited = self._compare(service, "start", container, files)
        if edited or self._plan.mode == "copy":
            return edited
        start = state.read_json(self._path(service, "start.json"))
        inodes = self._inodes(service)
        if replaced := [name for name, inode in start.get("inodes", {}).items() if inodes.get(name) != inode]:
            return [f"{name} (replaced, which ended its mount)" for name in replaced]
        # The app may have loaded what was there in between.
        touched = self._plan.source.touched(files.manifest, start["scanned"])
        return [f"{name} (changed and changed back)" for name in touched]

    def mounted_paths(self, service: ServicePlan) -> dict[str, Path]:
        """The worktree's paths that are mounted, or that a volume is mounted on."""
        if self._plan.mode == "copy":
            return {}
        covered = map(service.in_worktree, (*service.data, *service.dependencies))
        return {
            name: self._plan.path(name) for name in (*(bind.source for bind in service.binds), *filter(None, covered))
        }

    def _inodes(self, service: ServicePlan) -> dict[str, int]:
        """A mount holds on to an inode, not to a name."""
        return {name: path.stat().st_ino for name, path in self.mounted_paths(service).items() if path.exists()}

    def _record(self, service: ServicePlan, kind: str, container: str, files: Selection, **facts: object) -> None:
        # A new file, which is checked when it is read. Replacing one would have Postgres wait for it to reach the disk.
        listing = self._path(service, f"{kind}.files")
        listing.unlink(missing_ok=True)
        listing.write_bytes(files.listing)
        state.write_json(self._path(service, f"{kind}.json"), {"container": container, "digest": files.digest, **facts})

    def _compare(self, service: ServicePlan, kind: str, container: str, files: Selection) -> list[str]:
        record = state.read_json(self._path(service, f"{kind}.json"))
        if record.get("container") != container:
            return [UNKNOWN]
        if record.get("digest") == files.digest:
            return []
        with suppress(OSError):
            then = Selection.listed(self._path(service, f"{kind}.files").read_bytes())
            if then.digest == record.get("digest"):
                return changes(then.manifest, files.manifest)
        return [UNKNOWN]

    def _path(self, service: ServicePlan, name: str) -> Path:
        return self._plan.folder.path / "cache" / f"{service.role}.{name}"
