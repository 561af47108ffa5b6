"""Waits for a started container to answer, and says why when it does not."""

import http.client
import time
from collections.abc import Callable
from ipaddress import ip_address

from orchestrator import inventory
from orchestrator.access import Access
from orchestrator.engine import commands
from orchestrator.engine.client import Engine
from orchestrator.engine.failures import disk_full
from orchestrator.errors import OrchError
from orchestrator.inventory import Thing
from orchestrator.objects import RUN_TAG
from orchestrator.records import Json

GREETING = "select current_user, current_database(), version()"
DATABASE_SECONDS = 300
"""Recovery after a crash can take long."""
_GATEWAY_SECONDS = 10
"""How long a proxy in the container may say that what is behind it is not up."""


class Exited(OrchError):
    """The container ended while it was being waited for."""


def wait(
    engine: Engine,
    thing: Thing,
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
            looked, found = now, engine.existing("container", thing.id)
            if not found["State"]["Running"] and not (thing.facts and thing.facts.once and answers()):
                raise exited(engine, thing, found)
        if now - reviewed > 1:
            reviewed = now
            each_second()
        if now - began > seconds:
            ports = sorted({port for _, port in listeners(engine, thing) or ()})
            seen = f" It listens on {', '.join(map(str, ports))}." if ports else ""
            raise failure(engine, thing, f"{thing.role} did not answer within {seconds:g} s.{seen}")
        pause(min(0.004 + (now - began) / 50, 0.1))


def exited(engine: Engine, thing: Thing, inspection: Json) -> OrchError:
    state = inspection["State"]
    why = " It ran out of memory." if state.get("OOMKilled") else ""
    return failure(engine, thing, f"{thing.role} exited with {state['ExitCode']}.{why}", Exited)


def failure(engine: Engine, thing: Thing, message: str, kind: type[OrchError] = OrchError) -> OrchError:
    output, name = recent_logs(engine, thing), thing.owner.environment
    repair = f"Read `orch logs {name} --service {thing.role}`, fix the cause, then run `orch up {name}`."
    return disk_full(f"start {thing.role}", output) or kind("start-failed", message, repair, output=output)


def recent_logs(engine: Engine, thing: Thing) -> str:
    """What the container has printed since it last started."""
    return engine.logs(thing.id, since=inventory.started_at(engine.existing("container", thing.id)), tail=400)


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


def http_probe(access: Access, thing: Thing, seconds: float) -> Callable[[], bool]:
    """Any HTTP answer counts. An open port does not: the engine's proxy accepts before the app listens."""
    assert thing.facts and thing.facts.url
    host, patient_until = thing.facts.url.removeprefix("http://"), time.monotonic() + min(seconds / 2, _GATEWAY_SECONDS)

    def answers() -> bool:
        connection = http.client.HTTPConnection(*access.address(thing.role), timeout=seconds)
        try:
            connection.request("GET", "/favicon.ico", headers={"Host": host, "User-Agent": "orch"})
            return connection.getresponse().status not in (502, 503, 504) or time.monotonic() > patient_until
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    return answers


def listeners(engine: Engine, thing: Thing) -> list[tuple[bool, int]] | None:
    """The container's listening sockets: whether each is on loopback only, and its port. None if it cannot tell."""
    try:
        argv = ["cat", "/proc/net/tcp", "/proc/net/tcp6"]
        table = commands.capture(engine.connection, thing.id, argv, timeout=10, tag=RUN_TAG, workdir="/").text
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


def refuse_loopback(engine: Engine, thing: Thing, port: int) -> None:
    on_port = [is_loopback for is_loopback, each in listeners(engine, thing) or () if each == port]
    if on_port and all(on_port):
        error = failure(
            engine, thing, f"{thing.role} listens on 127.0.0.1:{port}, which only its own container reaches."
        )
        error.repair = f"Make it listen on 0.0.0.0:{port}, then run `orch up {thing.owner.environment}`."
        raise error
