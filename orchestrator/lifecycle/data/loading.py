"""Replaces one database of a running server with a dump, through that server's own `psql` and `pg_restore`."""

import io
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.core.transcript import Transcript
from orchestrator.lifecycle.data import portable
from orchestrator.lifecycle.data.dump_file import DumpFile
from orchestrator.plan.dumps import Dump
from orchestrator.plan.plan import Plan
from orchestrator.plan.variables import Credentials
from orchestrator.runtime.errors import disk_full
from orchestrator.runtime.interface import Runtime

_PSQL = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-o", "/dev/null", "-f", "-"]
_RESTORE_OPTIONS = ["--exit-on-error", "--no-tablespaces", "--no-subscriptions"]
_SETTINGS = "-c synchronous_commit=off -c statement_timeout=0 -c client_min_messages=warning"
_LOADER = "orch_loader"
"""It owns what the dump names no owner for, so that this too goes to the database's owner."""
# The empty database has the old one's owner, locale, privileges and settings.
_EMPTY_IT = rb"""
SELECT oid AS old, datname AS name, pg_get_userbyid(datdba) AS owner, pg_encoding_to_char(encoding) AS encoding,
    datcollate AS collate, datctype AS ctype FROM pg_database WHERE datname = current_database() \gset
\connect template1
CREATE DATABASE orch_incoming TEMPLATE template0
    OWNER :"owner" ENCODING :'encoding' LC_COLLATE :'collate' LC_CTYPE :'ctype';
SELECT oid AS new FROM pg_database WHERE datname = 'orch_incoming' \gset
UPDATE pg_database SET datacl = (SELECT datacl FROM pg_database WHERE oid = :old) WHERE oid = :new;
UPDATE pg_db_role_setting SET setdatabase = :new WHERE setdatabase = :old;
SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datid = :old;
DROP DATABASE :"name";
ALTER DATABASE orch_incoming RENAME TO :"name";
"""
# What the dump's roles own goes to the database's owner. Those that a grant or a policy names stay, with no login.
_STAND_INS = f"FROM pg_roles WHERE shobj_description(oid, 'pg_authid') = '{portable.STAND_IN}'"
_FINISH = rf"""
SELECT pg_get_userbyid(datdba) AS owner FROM pg_database WHERE datname = current_database() \gset
SELECT format('REASSIGN OWNED BY %I TO %I', rolname, :'owner'), format('ALTER ROLE %I NOSUPERUSER', rolname)
    {_STAND_INS} \gexec
SELECT format('DROP ROLE %I', rolname) {_STAND_INS} AND oid NOT IN (SELECT refobjid FROM pg_shdepend) \gexec
ANALYZE;
""".encode()


def load(runtime: Runtime, container: str, credentials: Credentials, dump: DumpFile) -> None:
    """After a failure the database is in ruins, so the server must be on data that can be thrown away."""
    server = _Server(runtime, container, credentials, dump)
    server.feed(_PSQL, [_EMPTY_IT, portable.stand_in(_LOADER.encode())])
    if dump.format == "plain":
        server.feed(_PSQL, dump.script(), role=_LOADER)
    else:
        restore = ["pg_restore", f"--format={dump.format}", *_RESTORE_OPTIONS]
        commands = server.feed([*restore, "--schema-only", "--file=-"], dump.archive())
        server.feed(_PSQL, [portable.groundwork(io.BytesIO(commands))])
        server.feed([*restore, "--dbname="], dump.archive(), role=_LOADER)  # With no name, PGDATABASE counts.
    server.feed(_PSQL, [_FINISH])


def load_fixture(runtime: Runtime, container: str, plan: Plan, dump: Dump) -> None:
    """Loads the contract's dump into a cluster that is to be cached under its hash."""
    credentials = replace(plan.cached.credentials, name=plan.app_database)
    load(runtime, container, credentials, DumpFile.at(dump.path, dump.name))
    dump.require_unchanged()


@dataclass(frozen=True)
class _Server:
    runtime: Runtime
    container: str
    credentials: Credentials
    dump: DumpFile

    def feed(self, argv: Sequence[str], pieces: Iterable[bytes], role: str = "none") -> bytes:
        """Runs a client on this input, which is made no faster than it is read. Returns its standard output."""
        reading, writing = os.pipe()
        printed = bytearray()
        complaints = Transcript(ignore)

        def write() -> None:
            with suppress(BrokenPipeError), os.fdopen(writing, "wb", 1 << 16) as pipe:
                pipe.writelines(pieces)

        def receive(stream: int, piece: bytes) -> None:
            if stream == 1:
                printed.extend(piece)
            else:
                complaints.write(stream, piece)

        login = self.credentials
        variables = {"PGUSER": login.user, "PGPASSWORD": login.password, "PGDATABASE": login.name}
        variables |= {"PGOPTIONS": f"{_SETTINGS} -c role={role}", "PGCLIENTENCODING": "UTF8"}
        feeding = concurrency.spawn(write)
        try:
            output = self.runtime.execute(
                self.container, argv, receive, user="postgres", variables=variables, stdin=reading
            )
        finally:
            os.close(reading)
        feeding.result()  # A fault in the file is the cause of whatever the client then says.
        if output.exit_code:
            raise self._failure(complaints.finish())
        return bytes(printed)

    def _failure(self, output: str) -> OrchError:
        repair = "Fix what the log shows. The dump must hold the schema too, and the image its extensions."
        if "unsupported version" in output:
            repair = "It is from a newer pg_dump. Make a plain one, or set a newer `database.image` in the contract."
        message = f"{self.dump.name} could not be loaded into the database {self.credentials.name}."
        failure = OrchError("restore-failed", message, repair, output=output)
        return disk_full(f"load {self.dump.name}", output) or failure
