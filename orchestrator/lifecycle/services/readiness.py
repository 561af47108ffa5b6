"""Waits for a started container to answer, and says why when it does not."""

import http.client
import time
from collections.abc import Callable
from ipaddress import ip_address

from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.runtime import inventory
from orchestrator.runtime.access import Access
from orchestrator.runtime.docker import commands
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.docker.failures import disk_full
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import RUN_TAG

GREETING = "select current_user, current_database(), version()"
DATABASE_SECONDS = 300
"""Recovery after a crash can take long."""
_GATEWAY_SECONDS = 10
"""How long a proxy in the container may say that what is behind it is not up."""


class Exited(OrchError):
    """The container ended while it was being waited for."""


def wait(
    engine: Engine,
    resource: Resource,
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
            looked, found = now, engine.existing("container", resource.id)
            if not found["State"]["Running"] and not (resource.facts and resource.facts.once and answers()):
                raise exited(engine, resource, found)
        if now - reviewed > 1:
            reviewed = now
            each_second()
        if now - began > seconds:
            ports = sorted({port for _, port in listeners(engine, resource) or ()})
            seen = f" It listens on {', '.join(map(str, ports))}." if ports else ""
            raise failure(engine, resource, f"{resource.role} did not answer within {seconds:g} s.{seen}")
        pause(min(0.004 + (now - began) / 50, 0.1))


def exited(engine: Engine, resource: Resource, inspection: Json) -> OrchError:
    state = inspection["State"]
    why = " It ran out of memory." if state.get("OOMKilled") else ""
    return failure(engine, resource, f"{resource.role} exited with {state['ExitCode']}.{why}", Exited)


def failure(engine: Engine, resource: Resource, message: str, kind: type[OrchError] = OrchError) -> OrchError:
    output, name = recent_logs(engine, resource), resource.owner.environment
    repair = f"Read `orch logs {name} --service {resource.role}`, fix the cause, then run `orch up {name}`."
    return disk_full(f"start {resource.role}", output) or kind("start-failed", message, repair, output=output)


def recent_logs(engine: Engine, resource: Resource) -> str:
    """What the container has printed since it last started."""
    return engine.logs(resource.id, since=inventory.started_at(engine.existing("container", resource.id)), tail=400)


def database_probe(access: Access, role: str = inventory.DATABASE) -> Callable[[], bool]:
    """A real query over TCP, as the app's role."""

    def answers() -> bool:
        import psycopg

        try:
            return bool(access.query(GREETING, role=role))
        except psycopg.OperationalError as error:
            if "authentication failed" not in str(error):
                return False
            repair = f"Set the role's password back with `orch psql {access.service(role).owner.environment}`."
            raise OrchError(
                "start-failed", "The database refuses its own password.", repair, output=str(error)
            ) from None

    return answers


def http_probe(access: Access, resource: Resource, seconds: float) -> Callable[[], bool]:
    """Any HTTP answer counts. An open port does not: the engine's proxy accepts before the app listens."""
    assert resource.facts and resource.facts.url
    host, patient_until = (
        resource.facts.url.removeprefix("http://"),
        time.monotonic() + min(seconds / 2, _GATEWAY_SECONDS),
    )

    def answers() -> bool:
        connection = http.client.HTTPConnection(*access.address(resource.role), timeout=seconds)
        try:
            connection.request("GET", "/favicon.ico", headers={"Host": host, "User-Agent": "orch"})
            return connection.getresponse().status not in (502, 503, 504) or time.monotonic() > patient_until
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    return answers


def listeners(engine: Engine, resource: Resource) -> list[tuple[bool, int]] | None:
    """The container's listening sockets: whether each is on loopback only, and its port. None if it cannot tell."""
    try:
        argv = ["cat", "/proc/net/tcp", "/proc/net/tcp6"]
        table = commands.capture(engine.connection, resource.id, argv, timeout=10, tag=RUN_TAG, workdir="/").text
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


def refuse_loopback(engine: Engine, resource: Resource, port: int) -> None:
    on_port = [is_loopback for is_loopback, each in listeners(engine, resource) or () if each == port]
    if on_port and all(on_port):
        error = failure(
            engine, resource, f"{resource.role} listens on 127.0.0.1:{port}, which only its own container reaches."
        )
        error.repair = f"Make it listen on 0.0.0.0:{port}, then run `orch up {resource.owner.environment}`."
        raise error
