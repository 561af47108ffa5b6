"""How this process reaches an environment's services: by published port, or else through the engine."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from orchestrator.core.errors import OrchError
from orchestrator.plan.variables import CLIENT_NAME, Credentials, for_commands
from orchestrator.runtime import inventory
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.inventory import DATABASE, Inventory, Resource

if TYPE_CHECKING:
    import psycopg

    from orchestrator.runtime.docker.tunnel import Tunnel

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

    def __init__(self, engine: Engine, owned: Callable[[], Inventory]) -> None:
        self._engine, self._inventory = engine, owned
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
            self._variables[container] = inventory.variables_of(self._engine.existing("container", container))
        return self._variables[container]

    @property
    def credentials(self) -> Credentials:
        return Credentials.of(self.variables(DATABASE))

    def command_variables(self, role: str) -> Mapping[str, str]:
        """What a command that is run in this service gets on top of the container's own variables."""
        has_database = self._inventory().get("container", DATABASE)
        return for_commands(self.variables(role), self.credentials) if has_database else {}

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
        if self._engine.connection.loopback_is_ours:
            return host, published
        from orchestrator.runtime.docker.tunnel import Tunnel

        facts = self.service(role).facts
        assert facts
        inside = port or facts.ports[0][0]
        with self._lock:
            if (role, inside) not in self._tunnels:
                self._tunnels[role, inside] = Tunnel(
                    self._engine.connection, self._relay_container, facts.hosts[0], inside, published
                )
            return "127.0.0.1", self._tunnels[role, inside].port

    def _relay_container(self) -> str:
        """Looked up for each connection, since a tunnel outlives the database that a reset replaces."""
        known = self.service(DATABASE)
        found = inventory.find(self._engine, ("container",), instance=known.owner.instance)
        return next((resource for each in found if (resource := each.get("container", DATABASE))), known).id

    def connect(self, user: str | None = None, *, role: str = DATABASE) -> psycopg.Connection:
        """A connection in autocommit mode, by default as the app's role."""
        import psycopg

        host, port = self.address(role)
        database = Credentials.of(self.variables(role))
        parameters: dict[str, Any] = _libpq_defaults() | {
            "host": host,
            "port": port,
            "user": user or database.user,
            "password": database.password,
            "dbname": database.name,
            "application_name": CLIENT_NAME,
            "sslmode": "disable",
            "gssencmode": "disable",
            "connect_timeout": 10,
        }
        with _hidden_from_libpq():
            return psycopg.connect(autocommit=True, **parameters)

    def query(self, sql: str, parameters: Sequence[object] = (), *, role: str = DATABASE) -> list[tuple[Any, ...]]:
        """The rows of one of orch's own queries. They share a connection, as making one takes longer than they do."""
        import psycopg

        container = self.service(role).id
        if connection := self._connections.get(container):
            with suppress(psycopg.OperationalError):  # The server may have been restarted since.
                return connection.execute(sql.encode(), parameters).fetchall()
            connection.close()
        connection = self._connections[container] = self.connect(role=role)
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
