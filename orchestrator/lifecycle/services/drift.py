"""What has changed in a container outside its volumes, which a new container would not have.

The engine does not say who wrote a file. One counts as changed by hand if it was written while a command or a copy
was in the container, or if it is among the installed programs. The rest is the app's own: it fails no check, and is
saved before the container goes.
"""

import json
import posixpath
import re
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.core import paths, state
from orchestrator.core.records import Json
from orchestrator.lifecycle.job import Job
from orchestrator.runtime.docker import history
from orchestrator.runtime.docker.history import Change, Clock, Events, Stat, Visit
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import RUN_TAG

_PACKAGES = re.compile(
    r"/(?:site-packages|dist-packages|node_modules|gems|\.local/bin)/"
    r"|^/(?:usr/(?:local/)?)?(?:s?bin|lib\w*|share|include)/|^/(?:go/(?:bin|pkg)|var/lib/(?:dpkg|rpm|apk))/"
)
_SCRATCH = re.compile(r"^/(?:tmp|run|dev|var/(?:run|log|cache|lib/apt))/|/\.(?:npm|\w+_history|lesshst|viminfo)(?:/|$)")
_CLOCK_ERROR_NS = 200_000_000
"""How far behind the engine's clock our reading of it may be."""
_TICK_NS = 10_000_000
"""File times come from a coarser clock than events do."""


def clock(job: Job) -> Clock:
    return job.tasks.once("clock", lambda: Clock.of(job.engine.connection)).result()


def by_hand(job: Job, role: str, inspection: Json) -> list[str]:
    """The paths that were changed from outside before this run. The engine is asked only if there may be some."""
    return job.tasks.once(("drift", inspection["Id"]), lambda: _by_hand(job, role, inspection)).result()


def note_checked(job: Job, inspections: Mapping[str, Json]) -> None:
    """What is in these containers now is what starting and checking them makes. Later runs look at what came after."""
    now = clock(job).now()
    latest = Events.read(job.engine.connection, 0, now).latest
    for role, inspection in inspections.items():
        record = {"container": inspection["Id"], "checked": now, "event": latest}
        state.write_json(_record(job, role), record)


def _by_hand(job: Job, role: str, inspection: Json) -> list[str]:
    run_began = job.plan.source.scanned_ns + clock(job).offset
    created = history.nanoseconds(inspection["Created"])
    if created > run_began:
        return []
    record = state.read_json(_record(job, role))
    checked, visits = created, []
    if record.get("container") == inspection["Id"]:
        checked = record["checked"]
        events = Events.read(job.engine.connection, record["event"], clock(job).now())
        visits = events.visits(inspection, checked) + ([] if events.is_whole else _traced(job, role))
        visits = [visit for visit in visits if checked < visit.ended and visit.began < run_began]
        if events.is_whole and not visits:
            return []
    return _attribute(job, role, inspection, checked, visits)


def _traced(job: Job, role: str) -> list[Visit]:
    """The commands that went through orch, for when the engine has forgotten its events."""
    visits = []
    with suppress(FileNotFoundError), (job.run.handle.folder.path / "trace.jsonl").open("rb") as trace:
        for line in trace:
            with suppress(ValueError):  # A full disk may have cut a line short.
                entry = json.loads(line)
                if entry["kind"] == "command" and entry["name"].startswith(f"{role}$"):
                    ended = history.nanoseconds(entry["time"]) + clock(job).offset
                    visits.append(Visit(ended - int(entry["seconds"] * 10**9), ended + _CLOCK_ERROR_NS))
    return visits


def _attribute(job: Job, role: str, inspection: Json, checked: int, visits: list[Visit]) -> list[str]:
    changes = history.changes(job.engine.connection, inspection)
    parents = set(map(posixpath.dirname, changes))
    suspects = {path: kind for path, kind in changes.items() if path not in parents and _may_matter(path)}
    times = _times(job, inspection, suspects)
    started = history.nanoseconds(inspection["State"]["StartedAt"])
    start_ended = started + job.plan.services[role].spec.start_timeout * 10**9

    def is_by_hand(path: str) -> bool:
        changed, is_folder = times[path]
        if changed <= checked or (is_folder and changes[path] == "modified"):
            return False
        if any(visit.began - _TICK_NS <= changed <= visit.ended for visit in visits):
            return True
        is_from_restart = checked < started <= changed <= start_ended
        return _is_program(path) and not is_from_restart

    return sorted(filter(is_by_hand, times))


def _times(job: Job, inspection: Json, changes: Mapping[str, Change]) -> dict[str, Stat]:
    """A deletion leaves its time on the folder. Where each question is a request, a package stands for its files."""
    connection, container = job.engine.connection, inspection["Id"]
    witnesses = {path: posixpath.dirname(path) if kind == "deleted" else path for path, kind in changes.items()}
    found = {}
    if witnesses and inspection["State"]["Status"] == "running":
        found = history.change_times(connection, container, list(witnesses.values()), RUN_TAG)
    if not found:
        witnesses = {path: _package(witness) for path, witness in witnesses.items()}
        found = history.modification_times(connection, container, set(witnesses.values()))
    return {path: found[witness] for path, witness in witnesses.items() if witness in found}


def _package(path: str) -> str:
    found = re.match(r".*?/(?:site-packages|dist-packages|node_modules|gems/.*?/gems|pkg/mod)/[^/]+", path)
    return found[0] if found else path


def _may_matter(path: str) -> bool:
    if paths.is_litter(path) or _SCRATCH.search(path):
        return False
    return bool(_PACKAGES.search(path)) or not paths.is_data(path)


def _is_program(path: str) -> bool:
    return bool(_PACKAGES.search(path)) or path.startswith("/etc/") or paths.is_code(path)


def retire(job: Job, resource: Resource) -> None:
    """Removes a service's container, after archiving what was written in it, less caches and packages."""
    found = job.engine.inspect("container", resource.id)
    if found and found["State"]["Status"] not in ("created", "dead"):
        _save(job, resource, found)
    job.provisioner.remove([resource])


def _save(job: Job, resource: Resource, inspection: Json) -> None:
    job.provisioner.stop([resource])  # An app may write as it stops, and its files must be whole.
    changes = history.changes(job.engine.connection, inspection)
    archive = job.run.handle.folder.archives / state.stamp() / resource.role
    saved = [name for path in _written(changes) for name in _copy_out(job, resource, path, changes[path], archive)]
    if saved:
        job.run.note(
            f"{resource.role} had written files outside its volumes, which were saved to {archive}: "
            f"{paths.summary(saved, 20)}. A volume would keep them from one container to the next."
        )


def _written(changes: Mapping[str, Change]) -> list[str]:
    """The fewest paths that hold all that is worth keeping. A new folder stands for its files."""
    parents = set(map(posixpath.dirname, changes))
    added = [path for path, kind in changes.items() if kind == "added" and not _is_remade(path)]
    edited = [path for path, kind in changes.items() if kind == "modified" and path not in parents]
    tops = [path for path in added if changes.get(posixpath.dirname(path)) != "added"]
    return sorted([*tops, *(path for path in edited if not paths.is_cache(path))])


def _is_remade(path: str) -> bool:
    return paths.is_cache(path) or bool(_PACKAGES.search(path)) or path.startswith(("/var/cache/", "/var/lib/apt/"))


def _copy_out(job: Job, resource: Resource, path: str, change: Change, archive: Path) -> list[str]:
    saved: list[str] = []
    with job.engine.get(resource.id, path) as stream:
        if not stream:
            return saved
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for entry in tar:
                if entry.isdir() and change == "modified":  # What it holds is the image's.
                    break
                name = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.name))
                is_wanted = entry.isfile() and (change == "modified" or not _is_remade(name))
                if is_wanted and (content := tar.extractfile(entry)):
                    state.root("archive")
                    copy = archive / name.lstrip("/")
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    with copy.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    saved.append(name)
    return saved


def _record(job: Job, role: str) -> Path:
    return job.run.handle.folder.path / "cache" / f"{role}.drift.json"
