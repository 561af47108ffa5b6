"""Waits for a started container to answer, and says why when it does not."""

import http.client
import re
import time
from collections.abc import Callable
from ipaddress import ip_address

from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE
from orchestrator.runtime.access import RUN_TAG, Access
from orchestrator.runtime.errors import disk_full
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Resource

GREETING = "select current_user, current_database(), version()"
DATABASE_WAS_NOT_UP = re.compile(
    "refused|starting up|could not translate|not known|name resolution|no such host|ENOTFOUND|EAI_AGAIN|reach database"
    "|failed to resolve|UnknownHost|no route to host",
    re.IGNORECASE,
)
"""In the log of an app that was started ahead of its database, and was too quick."""
_DATABASE_SECONDS = 300
"""Recovery after a crash can take long."""
_GATEWAY_SECONDS = 10
"""How long a proxy in the container may say that what is behind it is not up."""
_START_NS = 2 * 10**9


class Exited(OrchError):
    """The container ended while it was being waited for."""


def wait(
    runtime: Runtime,
    container: Resource,
    answers: Callable[[], bool],
    seconds: float,
    *,
    pause: Callable[[float], None] = time.sleep,
    each_second: Callable[[], None] = lambda: None,
) -> None:
    """Stops waiting as soon as the container exits."""
    began = looked = reviewed = time.monotonic()
    while not answers():
        now = time.monotonic()
        if now - looked > 0.1:
            looked = now
            found = runtime.existing(container.id)
            if not found.is_alive and not (container.facts and container.facts.once and answers()):
                why = " It ran out of memory." if found.ran_out_of_memory else ""
                raise failure(runtime, container, f"{container.role} exited with {found.exit_code}.{why}", Exited)
        if now - reviewed > 1:
            reviewed = now
            each_second()
        if now - began > seconds:
            ports = sorted({port for _, port in listeners(runtime, container) or ()})
            seen = f" It listens on {', '.join(map(str, ports))}." if ports else ""
            raise failure(runtime, container, f"{container.role} did not answer within {seconds:g} s.{seen}")
        pause(min(runtime.poll_seconds + (now - began) / 50, 0.1))


def failure(runtime: Runtime, container: Resource, message: str, kind: type[OrchError] = OrchError) -> OrchError:
    output = recent_logs(runtime, container.id)
    name = container.owner.environment
    repair = f"Read `orch logs {name} --service {container.role}`, fix the cause, then run `orch up {name}`."
    return disk_full(f"start {container.role}", output) or kind("start-failed", message, repair, output=output)


def recent_logs(runtime: Runtime, container: str) -> str:
    """What the container has printed since it last started. The engine notes a start only after the first lines."""
    return runtime.logs(container, since=max(runtime.existing(container).started - _START_NS, 0), tail=400)


def await_database(
    runtime: Runtime, container: Resource, access: Access, pause: Callable[[float], None] = time.sleep
) -> None:
    wait(runtime, container, database_probe(access), _DATABASE_SECONDS, pause=pause)


def database_probe(access: Access) -> Callable[[], bool]:
    """A real query over TCP, as the app's role."""

    def answers() -> bool:
        import psycopg

        try:
            return bool(access.query(GREETING))
        except psycopg.OperationalError as error:
            if "authentication failed" not in str(error):
                return False
            repair = f"Set the role's password back with `orch psql {access.service(DATABASE).owner.environment}`."
            raise OrchError(
                "start-failed", "The database refuses its own password.", repair, output=str(error)
            ) from None

    return answers


def http_probe(access: Access, container: Resource, seconds: float) -> Callable[[], bool]:
    """Any HTTP answer counts. An open port does not: the engine's proxy accepts before the app listens."""
    assert container.facts and container.facts.url
    host = container.facts.url.removeprefix("http://")
    patient_until = time.monotonic() + min(seconds / 2, _GATEWAY_SECONDS)

    def answers() -> bool:
        connection = http.client.HTTPConnection(*access.address(container.role), timeout=seconds)
        try:
            connection.request("GET", "/favicon.ico", headers={"Host": host, "User-Agent": "orch"})
            return connection.getresponse().status not in (502, 503, 504) or time.monotonic() > patient_until
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    return answers


def listeners(runtime: Runtime, container: Resource) -> list[tuple[bool, int]] | None:
    """The container's listening sockets: whether each is on loopback only, and its port. None if it cannot tell."""
    try:
        argv = ["cat", "/proc/net/tcp", "/proc/net/tcp6"]
        table = runtime.capture(container.id, argv, timeout=10, tag=RUN_TAG, workdir="/").text
    except OrchError:  # It has exited, which `wait` finds out.
        return []
    if "local_address" not in table:
        return None
    found = []
    for columns in map(str.split, table.splitlines()):
        if columns[3:4] == ["0A"]:
            digits, port = columns[1].split(":")
            address = ip_address(b"".join(bytes.fromhex(digits[at : at + 8])[::-1] for at in range(0, len(digits), 8)))
            if str(address) != "127.0.0.11":  # The engine's name server.
                found.append(((getattr(address, "ipv4_mapped", None) or address).is_loopback, int(port, 16)))
    return found


def refuse_loopback(runtime: Runtime, container: Resource, port: int) -> None:
    on_port = [is_loopback for is_loopback, each in listeners(runtime, container) or () if each == port]
    if on_port and all(on_port):
        message = f"{container.role} listens on 127.0.0.1:{port}, which only its own container reaches."
        repair = f"Make it listen on 0.0.0.0:{port}, then run `orch up {container.owner.environment}`."
        raise OrchError("start-failed", message, repair, output=recent_logs(runtime, container.id))
