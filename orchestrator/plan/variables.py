"""An environment's variables, as its containers, the commands run in them and the host each need them."""

import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote

from orchestrator.core.roles import APP, DATABASE

DATABASE_PORT = 5432
PGDATA = "/orch/db/data"
APP_DATABASE = "ORCH_APP_DATABASE"
"""In the database's container: the one that the app uses, where that is not the one that the image makes."""
EXEC_ROLE = "orch_exec"
"""Commands log in as this role, which acts as the app's. So their connections are never taken for the app's."""
READ_ROLE = "orch_read"
CLIENT_NAME = "orch"


class Published(Protocol):
    """A service that is there: its host names, and pairs of a port and where that is published."""

    @property
    def hosts(self) -> list[str]: ...

    @property
    def ports(self) -> list[list[int]]: ...


@dataclass(frozen=True)
class Credentials:
    user: str
    password: str
    name: str
    """The database that the image makes, which is always there."""
    app_database: str = ""
    """The one that people and checks mean."""

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Credentials":
        """Reads those of the database's container."""
        name = variables["POSTGRES_DB"]
        return cls(variables["POSTGRES_USER"], variables["POSTGRES_PASSWORD"], name, variables.get(APP_DATABASE, name))


def name_of(role: str, suffix: str) -> str:
    return f"{role.upper().replace('-', '_')}_{suffix}"


def own(environment: str, database: Credentials, urls: Mapping[str, str], port: int) -> dict[str, str]:
    """The variables that orch sets."""
    user, password, name = (quote(each, safe="") for each in (database.user, database.password, database.name))
    return {name_of(role, "URL"): url for role, url in urls.items()} | {
        "DATABASE_URL": f"postgresql://{user}:{password}@{DATABASE}:{DATABASE_PORT}/{name}?sslmode=disable",
        "PGHOST": DATABASE,
        "PGPORT": str(DATABASE_PORT),
        "PGUSER": database.user,
        "PGPASSWORD": database.password,
        "PGDATABASE": database.name,
        "PGSSLMODE": "disable",
        "PORT": str(port),
        "ORCH_ENVIRONMENT_ID": environment,
    }


def for_commands(variables: Mapping[str, str], database: Credentials) -> dict[str, str]:
    """What to override in a container's `variables` so that a command is told from the app in the connection log.

    The role works with any driver; the client's name covers settings that spell out the app's role.
    """
    password = quote(database.password, safe="")
    login = re.compile(rf"(postgres[\w+]*://){re.escape(quote(database.user, safe=''))}(?=:{re.escape(password)}@)")
    changed = {name: login.sub(rf"\g<1>{EXEC_ROLE}", value) for name, value in variables.items() if login.search(value)}
    if variables.get("PGUSER") == database.user:
        changed["PGUSER"] = EXEC_ROLE
    return changed | {"PGAPPNAME": CLIENT_NAME}


Address = Callable[[str, int], tuple[str, int]]
"""Where to reach a port of the service with some role."""


def redirect(variables: Mapping[str, str], services: Mapping[str, Published], address: Address) -> dict[str, str]:
    """Rewrites the services' addresses on the network, in the forms that settings have them, to other addresses.

    It works on the values because env files and Compose files spell addresses out.
    """
    result = dict(variables)
    for role, facts in services.items():
        if not facts.ports:
            continue
        hosts = "|".join(map(re.escape, facts.hosts))
        ports = {str(port): address(role, port) for port, _ in facts.ports}
        host, main = next(iter(ports.values()))
        for name, value in variables.items():
            new = result[name]
            for port, (there, number) in ports.items():
                new = re.sub(rf"(?:^|(?<=[@/,=\s]))(?:{hosts}):{port}(?![\w@])", f"{there}:{number}", new)
            new = re.sub(rf"(://(?:[^/@\s]*@)?)(?:{hosts})(?=[/?]|$)", rf"\g<1>{host}:{main}", new)
            if role == DATABASE and re.search(rf"(?i)\bhost=(?:{hosts})\b", new):
                new = re.sub(rf"(?i)\b(host=)(?:{hosts})\b", rf"\g<1>{host}", new)
                new = re.sub(rf"(?i)\b(port=){DATABASE_PORT}\b", rf"\g<1>{main}", new)
            if role != APP and value in facts.hosts and re.search("HOST|SERVER|ADDR", name.upper()):
                new = host
                # With no port of its own, the app would use the usual one, where the user's own server may be.
                if (port_name := re.sub("HOST(NAME)?$|SERVER$", "PORT", name)) not in (*variables, "PORT"):
                    result[port_name] = str(main)
            if role != APP and value in ports and name.upper().endswith("PORT") and name != "PORT":
                new = str(ports[value][1])
            result[name] = new
    return result


def resolves_to_loopback(host: str) -> bool:
    """Browsers resolve `*.localhost` themselves; other programs depend on the system."""
    try:
        return socket.gethostbyname(host) == "127.0.0.1"
    except OSError:
        return False
