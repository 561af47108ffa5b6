"""How this process reaches an environment's services: by published port, or else through the engine."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from orchestrator.core.errors import OrchError
from orchestrator.core.output import Output
from orchestrator.core.roles import DATABASE
from orchestrator.plan.variables import CLIENT_NAME, Credentials, for_commands
from orchestrator.runtime import inventory
from orchestrator.runtime.interface import Runtime, Tunnel
from orchestrator.runtime.inventory import Inventory, Resource

if TYPE_CHECKING:
    import psycopg


RUN_TAG = "orch-run"
"""Marks the commands that a run starts in services, so that the next run can end those of a killed one."""
_NEUTRAL = {
    "require_auth": "!gss",
    "sslcertmode": "allow",
    "min_protocol_version": "3.0",
    "max_protocol_version": "3.0",
}
"""For the parameters that libpq has no stated default for, and that may not be empty."""
_WITHOUT_PARAMETER = ("PGSERVICE", "PGTZ", "PGDATESTYLE", "PGGEQO")
_libpq_lock = threading.Lock()


class Access:
    """Close it to end its tunnels and its own connections."""

    def __init__(self, runtime: Runtime, owned: Callable[[], Inventory]) -> None:
        self._runtime = runtime
        self._inventory = owned
        self._tunnels: dict[tuple[str, int], Tunnel] = {}
        self._variables: dict[str, dict[str, str]] = {}
        self._connections: dict[str, psycopg.Connection] = {}
        self._lock = threading.Lock()

    def service(self, role: str) -> Resource:
        owned = self._inventory()
        if resource := owned.get("container", role):
            return resource
        raise OrchError(
            "not-found",
            f"The environment has no service called {role}. It has: {', '.join(sorted(owned.services)) or 'none'}.",
            "Run `orch up` if it should be there.",
        )

    def variables(self, role: str) -> dict[str, str]:
        container = self.service(role).id
        if container not in self._variables:
            self._variables[container] = dict(self._runtime.existing(container).spec.variables)
        return self._variables[container]

    @property
    def credentials(self) -> Credentials:
        return Credentials.of(self.variables(DATABASE))

    def command_variables(self, role: str) -> Mapping[str, str]:
        """What a command that is run in this service gets on top of the container's own variables."""
        has_database = self._inventory().get("container", DATABASE)
        return for_commands(self.variables(role), self.credentials) if has_database else {}

    def run(self, role: str, argv: Sequence[str], variables: Mapping[str, str], timeout: float) -> Output:
        """Runs a check's or a probe's command in a service."""
        merged = {**self.command_variables(role), **variables}
        return self._runtime.capture(self.service(role).id, argv, variables=merged, timeout=timeout, tag=RUN_TAG)

    def published(self, role: str, port: int | None = None) -> tuple[str, int]:
        """The address on the engine's host. `port` defaults to the service's main one."""
        facts = self.service(role).facts
        if not (facts and facts.ports):
            raise OrchError("usage", f"The service {role} has no port.", "Give it a `port` in the contract.")
        published = next(host for inside, host in facts.ports if port in (None, inside))
        return "127.0.0.1" if facts.address == "0.0.0.0" else facts.address, published

    def address(self, role: str, port: int | None = None) -> tuple[str, int]:
        """An address that works from this process. A tunnel takes the published port's number if it can."""
        host, published = self.published(role, port)
        if self._runtime.loopback_is_ours:
            return host, published
        service = self.service(role)
        facts = service.facts
        assert facts
        inside = port or facts.ports[0][0]
        with self._lock:
            if (role, inside) not in self._tunnels:
                self._tunnels[role, inside] = self._runtime.tunnel(
                    service.name, inside, published, self._relay_container, facts.hosts[0]
                )
            return "127.0.0.1", self._tunnels[role, inside].port

    def _relay_container(self) -> str:
        """Looked up for each connection, since a tunnel outlives the database that a reset replaces."""
        known = self.service(DATABASE)
        found = inventory.find(self._runtime, ("container",), instance=known.owner.instance)
        return next((resource for each in found if (resource := each.get("container", DATABASE))), known).id

    def connect(self, user: str | None = None, name: str | None = None) -> psycopg.Connection:
        """A connection in autocommit mode, by default as the app's role, to the database that the app uses."""
        import psycopg

        host, port = self.address(DATABASE)
        database = self.credentials
        parameters: dict[str, Any] = _libpq_defaults() | {
            "host": host,
            "port": port,
            "user": user or database.user,
            "password": database.password,
            "dbname": name or database.app_database,
            "application_name": CLIENT_NAME,
            "sslmode": "disable",
            "gssencmode": "disable",
            "connect_timeout": 10,
        }
        with _hidden_from_libpq():
            return psycopg.connect(autocommit=True, **parameters)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """The rows of one of orch's own queries. They share a connection, as making one takes longer than they do."""
        import psycopg

        container = self.service(DATABASE).id
        if connection := self._connections.get(container):
            with suppress(psycopg.OperationalError):  # The server may have been restarted since.
                return connection.execute(sql.encode(), parameters).fetchall()
            connection.close()
        connection = self._connections[container] = self.connect(name=self.credentials.name)
        return connection.execute(sql.encode(), parameters).fetchall()

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()
        while self._tunnels:
            self._tunnels.popitem()[1].close()


def _libpq_defaults() -> dict[str, str]:
    """A parameter to overrule each of the host's PG* variables, since libpq has no switch to ignore them."""
    from psycopg import pq

    options = [each for each in pq.Conninfo.get_defaults() if each.envvar and each.envvar.decode() in os.environ]
    defaults = {each.keyword.decode(): (each.compiled or b"").decode() for each in options}
    return {name: value or _NEUTRAL.get(name, "") for name, value in defaults.items() if name != "service"}


@contextmanager
def _hidden_from_libpq() -> Iterator[None]:
    """No parameter overrules these few. They leave only the C library's copy: `os.environ` is never changed."""
    present = {name: value for name in _WITHOUT_PARAMETER if (value := os.environ.get(name)) is not None}
    with _libpq_lock if present else nullcontext():
        for name in present:
            os.unsetenv(name)
        try:
            yield
        finally:
            for name, value in present.items():
                os.putenv(name, value)
