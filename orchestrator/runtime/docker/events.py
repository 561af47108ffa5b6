"""Who has reached into a container, from the engine's events. It keeps its last 256 only, and none over a restart."""

import json
from collections.abc import Sequence

from orchestrator.core.records import Json
from orchestrator.runtime.docker.connection import Connection
from orchestrator.runtime.states import Visit

_COPY_NS = 250_000_000
"""A copy is reported when it has ended. Its last files are this recent."""


def read(connection: Connection, since: int, until: int) -> list[Json]:
    query = {"since": timestamp(min(since, until)), "until": timestamp(until)}
    with connection.api("list events") as api:
        lines = api.ask("GET", "/events", "", params=query).content.splitlines()
    return [json.loads(line) for line in lines]


def visits(events: Sequence[Json], inspection: Json, after: int, now: int) -> list[Visit]:
    """The engine's own health checks are none."""
    test = (inspection["Config"].get("Healthcheck") or {}).get("Test") or []
    began = dict.fromkeys(inspection.get("ExecIDs") or (), after)
    ended = {}
    checks = set()
    copies = []
    for event in events:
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
            copies.append(Visit(event["timeNano"] - _COPY_NS, event["timeNano"]))
    return copies + [Visit(began.get(run, after), ended.get(run, now)) for run in {*began, *ended} - checks]


def timestamp(moment: int) -> str:
    return "{}.{:09}".format(*divmod(moment, 10**9))
