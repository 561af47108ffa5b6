"""What a cluster's catalog holds, and how that differs from what it should."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.plan.variables import CLIENT_NAME, Credentials
from orchestrator.runtime.access import Access
from orchestrator.runtime.interface import Runtime

Schema = dict[str, str]
"""Each object's definition, by its kind and name."""

_DATABASE = "database "
_SHARED = (_DATABASE, "role ")
_LOCK_TIMEOUT = "10s"


def faults(live: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
    """What is missing or different, and a few words on each."""

    def told(name: str) -> str:
        if name not in live:
            return f"{name} is missing"
        return f"{name} is `{live[name]}`, not `{wanted[name]}`"

    return {name: told(name) for name in in_order(name for name in wanted if live.get(name) != wanted[name])}


def in_order(names: Iterable[str]) -> list[str]:
    """Tables come first, then columns, as a short list then says the most."""
    return sorted(names, key=lambda name: (not name.startswith("table "), not name.startswith("column "), name))


def other_databases(schema: Mapping[str, str]) -> list[str]:
    return [name.removeprefix(_DATABASE) for name in schema if name.startswith(_DATABASE)]


def warm(access: Access) -> None:
    """A new server opens its catalog's files slowly. Planning the query does that, and locks none of the app's."""
    access.query(f"explain {_query()}")


def of_app_database(access: Access) -> Schema:
    import psycopg

    try:
        access.query("select set_config('lock_timeout', %s, false)", [_LOCK_TIMEOUT])
        ((document,),) = access.query(_query())
    except psycopg.Error as error:
        raise _unreadable(str(error)) from None
    return dict(json.loads(document))


def of_cluster(runtime: Runtime, container: str, credentials: Credentials) -> Schema:
    """All databases, through the server's own `psql`."""
    schema = _ask_psql(runtime, container, credentials, credentials.name)
    return schema | of_other_databases(runtime, container, credentials, other_databases(schema))


def of_other_databases(runtime: Runtime, container: str, credentials: Credentials, names: list[str]) -> Schema:
    return {
        f"{name} in the database {database}": definition
        for database in names
        for name, definition in _ask_psql(runtime, container, credentials, database).items()
        if not name.startswith(_SHARED)
    }


def _ask_psql(runtime: Runtime, container: str, credentials: Credentials, database: str) -> Schema:
    variables = {"PGUSER": credentials.user, "PGPASSWORD": credentials.password, "PGDATABASE": database}
    variables |= {"PGAPPNAME": CLIENT_NAME, "PGCLIENTENCODING": "UTF8", "PGOPTIONS": f"-c lock_timeout={_LOCK_TIMEOUT}"}
    output, document = runtime.capture_whole(
        container, ["psql", "-XAtc", _query()], user="postgres", variables=variables
    )
    if output.exit_code:
        raise _unreadable(output.text)
    return dict(json.loads(document))


def _query() -> str:
    return Path(__file__).with_name("catalog.sql").read_text("utf-8")


def _unreadable(output: str) -> OrchError:
    repair = "End any open transaction that has changed the schema, then run the command again."
    return OrchError("not-ready", "The database's catalog could not be read.", repair, output=output)
