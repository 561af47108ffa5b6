"""Reads from the server's log who has connected to it."""

import re
from collections.abc import Iterator

from orchestrator.plan.variables import CLIENT_NAME, EXEC_ROLE, READ_ROLE
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.states import ContainerState

_AUTHORIZED = re.compile(r"\] (\S+) LOG: +connection authorized: user=(.*?) database=(\S*)(?: application_name=(.*))?")


def logged(
    runtime: Runtime, database: str, service: ContainerState, since: int, tail: int | None = None
) -> Iterator[str]:
    """A line for each connection of a running service's own processes."""
    for line in runtime.logs(database, since=since, tail=tail).splitlines():
        found = _AUTHORIZED.search(line)
        if found and found[1] in service.addresses and is_services_own(found[2], found[4]):
            yield line


def is_services_own(user: str, client: str | None) -> bool:
    """Commands come as another role."""
    return user not in (EXEC_ROLE, READ_ROLE) and client != CLIENT_NAME
