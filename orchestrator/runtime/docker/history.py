"""What the engine can tell of a container's past: who has reached into it, and which of its files have changed.

Times are nanoseconds on the engine's clock, which need not agree with this machine's.
"""

import base64
import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from orchestrator.core.records import Json
from orchestrator.runtime.docker import commands
from orchestrator.runtime.docker.client import ARCHIVE
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.docker.failures import Missing

Change = Literal["modified", "added", "deleted"]
_CHANGES: tuple[Change, ...] = ("modified", "added", "deleted")
_COPY_NS = 250_000_000
"""A copy is reported when it has ended. Its last files are this recent."""
_GO_FOLDER_MODE = 1 << 31
_INIT = ("/sbin/docker-init", "/usr/sbin/docker-init", "/run/podman-init")


class Stat(NamedTuple):
    changed: int
    is_folder: bool


@dataclass(frozen=True)
class Clock:
    """Never ahead of the engine's own."""

    offset: int

    @classmethod
    def of(cls, connection: Connection) -> "Clock":
        with connection.api("tell the time") as api:
            told = nanoseconds(api.info()["SystemTime"])
        return cls(told - time.time_ns())

    def now(self) -> int:
        return time.time_ns() + self.offset


@dataclass(frozen=True)
class Visit:
    """A command that was run in a container, or a copy into it."""

    began: int
    ended: int


@dataclass(frozen=True)
class Events:
    """The engine keeps its last 256 only, and none over a restart."""

    since: int
    until: int
    entries: list[Json]

    @classmethod
    def read(cls, connection: Connection, since: int, until: int) -> "Events":
        query = {"since": _timestamp(min(since, until)), "until": _timestamp(until)}
        with connection.api("list events") as api:
            lines = api.ask("GET", "/events", "", params=query).content.splitlines()
        return cls(since, until, [json.loads(line) for line in lines])

    @property
    def latest(self) -> int:
        return max((each["timeNano"] for each in self.entries), default=self.since)

    @property
    def is_whole(self) -> bool:
        """Whether none has been forgotten, given that `since` is the time of one."""
        return any(each["timeNano"] == self.since for each in self.entries)

    def visits(self, inspection: Json, after: int) -> list[Visit]:
        """One whose start is not on record counts from `after`. The engine's own health checks are none."""
        test = (inspection["Config"].get("Healthcheck") or {}).get("Test") or []
        began = dict.fromkeys(inspection.get("ExecIDs") or (), after)
        ended, checks, visits = {}, set(), []
        for event in self.entries:
            if event["Actor"]["ID"] != inspection["Id"]:
                continue
            action, _, command = event["Action"].partition(": ")
            run = event["Actor"]["Attributes"].get("execID")
            if action == "exec_create":
                began[run] = event["timeNano"]
                if test[1:] and command.rstrip().endswith(" ".join(test[1:])):
                    checks.add(run)
            elif action == "exec_die":
                ended[run] = event["timeNano"]
            elif action == "extract-to-dir":
                visits.append(Visit(event["timeNano"] - _COPY_NS, event["timeNano"]))
        visits += [Visit(began.get(run, after), ended.get(run, self.until)) for run in {*began, *ended} - checks]
        return visits


def changes(connection: Connection, inspection: Json) -> dict[str, Change]:
    """The paths that differ from the image, less mounts and the folders above them.

    The engine walks the whole file system for this, which takes seconds on fuse-overlayfs and vfs.
    """
    with connection.api("list a container's changes") as api:
        found = api.diff(inspection["Id"]) or ()
    mounts = [
        *_INIT,
        *(each["Destination"] for each in inspection["Mounts"]),
        *(inspection["HostConfig"].get("Tmpfs") or ()),
    ]
    changed = {each["Path"]: _CHANGES[each["Kind"]] for each in found}
    return {path: kind for path, kind in changed.items() if not any(_are_nested(path, each) for each in mounts)}


def change_times(connection: Connection, container: str, paths: Sequence[str], tag: str) -> dict[str, Stat]:
    """When each path's inode last changed, in a running container. Nothing where the image has no `stat`."""
    output = bytearray()
    commands.execute(
        connection,
        container,
        ["xargs", "-0", "stat", "-c", "%z|%F|%n"],
        write=lambda stream, piece: output.extend(piece if stream == 1 else b""),
        stdin="\0".join(paths).encode(),
        user="0",
        workdir="/",
        timeout=120,
        tag=tag,
    )
    rows = [line.split("|", 2) for line in output.decode(errors="replace").splitlines()]
    return {row[2]: Stat(nanoseconds(row[0]), row[1] == "directory") for row in rows if len(row) == 3}


def modification_times(connection: Connection, container: str, paths: Iterable[str]) -> dict[str, Stat]:
    """For any container, at one request a path. An installer or a copy may have set these times back."""
    found = {}
    for path in paths:
        with suppress(Missing), connection.api(f"look at {path}") as api:
            response = api.ask("HEAD", ARCHIVE, container, params={"path": path})
            facts = json.loads(base64.b64decode(response.headers["X-Docker-Container-Path-Stat"]))
            found[path] = Stat(nanoseconds(facts["mtime"]), bool(facts["mode"] & _GO_FOLDER_MODE))
    return found


def nanoseconds(written: str) -> int:
    """From a time as the engine or `stat` writes it."""
    return round(datetime.fromisoformat(written.replace(" +", "+").replace(" -", "-")).timestamp() * 10**6) * 1000


def _timestamp(moment: int) -> str:
    return "{}.{:09}".format(*divmod(moment, 10**9))


def _are_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
