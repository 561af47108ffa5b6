"""What has changed in a container outside its volumes, which a new container would not have.

The engine does not say who wrote a file. One counts as changed by hand if it was written while a command or a copy
was in the container, or if it is among the installed programs. The rest is the app's own, and fails no check.
"""

import json
import posixpath
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core import paths, state
from orchestrator.core.concurrency import Once
from orchestrator.core.records import nanoseconds
from orchestrator.lifecycle.run import Run
from orchestrator.plan.plan import Plan
from orchestrator.runtime.access import RUN_TAG
from orchestrator.runtime.own_files import ACCOUNT_FILES, PACKAGES
from orchestrator.runtime.states import Change, ContainerState, Stat, Visit

_SCRATCH = re.compile(r"^/(?:tmp|run|dev|var/(?:run|log|cache|lib/apt))/|/\.(?:npm|\w+_history|lesshst|viminfo)(?:/|$)")
_TICK_NS = 10_000_000
"""File times come from a coarser clock than events do."""


@dataclass
class Drift:
    run: Run
    plan: Plan

    def __post_init__(self) -> None:
        self.clock_offset = Once(self.run.background, self._read_clock)
        self._clock_error = 0
        """How far behind the engine's clock our reading of it may be."""
        self.by_hand = Once(self.run.background, self._by_hand)
        """The paths that were changed from outside before this run, in the container with a role and an ID."""

    def now(self) -> int:
        """By the runtime's clock."""
        return self.clock_offset() + time.time_ns()

    def note_checked(self, states: Mapping[str, ContainerState]) -> None:
        """What is in the containers now is what starting and checking them makes. Later runs look at the rest."""
        now = self.now()
        bookmark = self.run.runtime.bookmark(now)
        for role in self.plan.services:
            state.write_json(self._record(role), {"container": states[role].id, "checked": now, "event": bookmark})

    def _read_clock(self) -> int:
        began = time.monotonic_ns()
        offset = self.run.runtime.clock_offset()
        self._clock_error = time.monotonic_ns() - began
        return offset

    def _by_hand(self, role: str, id: str) -> list[str]:
        """The engine is asked for the container's changes only if there may be some."""
        container = self.run.runtime.existing(id)
        run_began = self.plan.source.scanned_ns + self.clock_offset()
        if container.created > run_began:
            return []
        record = state.read_json(self._record(role))
        if record.get("container") != id:
            return self._attribute(role, container, container.created, [])
        checked = record["checked"]
        visits, is_whole = self.run.runtime.visits(container, record["event"], checked, self.now())
        if not is_whole:
            visits += self._traced(role)
        visits = [visit for visit in visits if checked < visit.ended and visit.began < run_began]
        return self._attribute(role, container, checked, visits) if visits or not is_whole else []

    def _traced(self, role: str) -> list[Visit]:
        """The commands that went through orch, for when the engine has forgotten its events."""
        visits = []
        with suppress(FileNotFoundError), (self.run.folder.path / "trace.jsonl").open("rb") as trace:
            for line in trace:
                with suppress(ValueError):  # A full disk may have cut a line short.
                    entry = json.loads(line)
                    if entry["kind"] == "command" and entry["name"].startswith(f"{role}$"):
                        ended = nanoseconds(entry["time"]) + self.clock_offset()
                        visits.append(Visit(ended - int(entry["seconds"] * 10**9), ended + self._clock_error))
        return visits

    def _attribute(self, role: str, container: ContainerState, checked: int, visits: list[Visit]) -> list[str]:
        changes = self.run.runtime.changes(container)
        parents = set(map(posixpath.dirname, changes))
        suspects = {path: kind for path, kind in changes.items() if path not in parents and _may_matter(path)}
        times = self._times(container, suspects)
        start_ended = container.started + self.plan.services[role].spec.start_timeout * 10**9

        def is_by_hand(path: str) -> bool:
            changed, is_folder = times[path]
            if changed <= checked or (is_folder and changes[path] == "modified"):
                return False
            if any(visit.began - _TICK_NS <= changed <= visit.ended for visit in visits):
                return True
            is_from_restart = checked < container.started <= changed <= start_ended
            return _is_program(path) and not is_from_restart

        return sorted(filter(is_by_hand, times))

    def _times(self, container: ContainerState, changes: Mapping[str, Change]) -> dict[str, Stat]:
        """A deletion leaves its time on the folder."""
        witnesses = {path: posixpath.dirname(path) if kind == "deleted" else path for path, kind in changes.items()}
        found: Mapping[str, Stat | None] = {}
        if witnesses and container.status == "running":
            found = self._change_times(container.id, list(witnesses.values()))
        if not found:  # Each question is then a request, so a package stands for its files.
            witnesses = {path: _package(witness) for path, witness in witnesses.items()}
            found = {path: self.run.runtime.stat(container.id, path) for path in set(witnesses.values())}
        return {path: stat for path, witness in witnesses.items() if (stat := found.get(witness))}

    def _change_times(self, container: str, names: list[str]) -> dict[str, Stat]:
        """Unlike the time of modification, no installer can set this back. Nothing where the image has no `stat`."""
        argv = ["xargs", "-0", "stat", "-c", "%z|%F|%n"]
        _, listing = self.run.runtime.capture_whole(
            container, argv, stdin="\0".join(names).encode(), user="0", workdir="/", timeout=120, tag=RUN_TAG
        )
        rows = [line.split("|", 2) for line in listing.splitlines()]
        return {row[2]: Stat(nanoseconds(row[0]), row[1] == "directory") for row in rows if len(row) == 3}

    def _record(self, role: str) -> Path:
        return self.run.folder.path / "cache" / f"{role}.drift.json"


def _package(path: str) -> str:
    found = re.match(r".*?/(?:site-packages|dist-packages|node_modules|gems/.*?/gems|pkg/mod)/[^/]+", path)
    return found[0] if found else path


def _may_matter(path: str) -> bool:
    if paths.is_litter(path) or _SCRATCH.search(path) or path in ACCOUNT_FILES:
        return False
    return bool(PACKAGES.search(path)) or not paths.is_data(path)


def _is_program(path: str) -> bool:
    return bool(PACKAGES.search(path)) or path.startswith("/etc/") or paths.is_code(path)
