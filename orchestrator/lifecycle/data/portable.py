"""Fits the SQL of another server's dump to an empty database here. It only leaves out or adds whole commands."""

import re
from collections.abc import Iterable, Iterator

from orchestrator.lifecycle.data import sql_script

STAND_IN = "Stands in for a role of a dump."
"""The comment on each role that is made for a dump."""

_FLAGS = re.IGNORECASE | re.DOTALL | re.VERBOSE
_BEGINNING = b"-- PostgreSQL database dump"
_END = b"-- PostgreSQL database dump complete"
_CLUSTER = b"-- PostgreSQL database cluster dump"
# What names the other server's databases, disks and publishers, or needs a newer server than this may be.
_OF_THE_OTHER_SERVER = re.compile(
    rb"""\\(?:un)?restrict\s
    | SET \s+ (?:transaction_timeout|default_tablespace|default_with_oids|SESSION\s+AUTHORIZATION)\b
    | (?:CREATE|ALTER|DROP|COMMENT\s+ON) \s+ (?:DATABASE|SUBSCRIPTION)\s
    | (?:GRANT|REVOKE) [\w\s,]+ \sON\s+DATABASE\s""",
    _FLAGS,
)
_CONNECT = re.compile(rb"\\c(?:onnect)?\s")
_CLEANING = re.compile(rb"DROP\s | ALTER\s.*\sDROP\s", _FLAGS)
_CREATE = re.compile(rb"CREATE\s", _FLAGS)
_CREATE_PUBLIC = re.compile(rb'CREATE\s+SCHEMA\s+"?public"?[\s;]', _FLAGS)
_NAME = rb'(?:"(?:[^"]|"")+"|[\w$\x80-\xff]+)'
_OWNER = re.compile(rb"ALTER\s.*\sOWNER\s+TO\s+(%b)\s*;" % _NAME, _FLAGS)
_NAMES_ROLES = re.compile(rb"GRANT\s|REVOKE\s|ALTER\s+DEFAULT\s|CREATE\s+(?:POLICY|USER\s+MAPPING|SCHEMA)\s", _FLAGS)
# It may take other words for roles too. A stand-in that nothing needs is dropped again.
_ROLES = re.compile(rb"\b(?:TO|FROM|ROLE|MAPPING\s+FOR|BY|AUTHORIZATION)\s+(%b(?:\s*,\s*%b)*)" % (_NAME, _NAME), _FLAGS)
_NO_ROLE = re.compile(rb'"(?:public|none|current_user|current_role|session_user|pg_.*)"')


class SeveralDatabases(Exception):
    """The script is of a whole cluster."""


def script(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Each command stays on its line, so that `psql` names the dump's own line numbers."""
    roles: set[bytes] = set()
    connections = set()
    is_empty = True
    unfinished = 0
    for is_command, piece in sql_script.pieces(lines):
        if not is_command:
            if piece.startswith(_CLUSTER):
                raise SeveralDatabases
            if piece.startswith(_BEGINNING):
                unfinished += {_BEGINNING: 1, _END: -1}.get(piece.rstrip(), 0)
            yield piece
        elif _CONNECT.match(piece):
            connections.add(piece.rstrip())
            if len(connections) > 1:
                raise SeveralDatabases
            yield b"\n"
        elif _OF_THE_OTHER_SERVER.match(piece) or (is_empty and _CLEANING.match(piece)):
            yield b"\n" * piece.count(b"\n")
        else:
            is_empty = is_empty and not _CREATE.match(piece)
            yield _groundwork(piece, roles) + piece
    if unfinished > 0:
        raise sql_script.CutShort


def groundwork(lines: Iterable[bytes]) -> bytes:
    """What has to be done before these commands can run, for an archive that `pg_restore` runs them from."""
    roles: set[bytes] = set()
    return b"".join(_groundwork(piece, roles) for is_command, piece in sql_script.pieces(lines) if is_command)


def stand_in(role: bytes) -> bytes:
    """Makes a role that is missing. It is a superuser for now, as only one may own an event trigger."""
    making = b"CREATE ROLE %b SUPERUSER; COMMENT ON ROLE %b IS '%b';" % (role, role, STAND_IN.encode())
    return b"DO $orch$ BEGIN %b EXCEPTION WHEN duplicate_object THEN END $orch$; " % making


def _groundwork(command: bytes, known: set[bytes]) -> bytes:
    """Adds the roles that the command names to `known`."""
    roles = sorted(_roles(command) - known)
    known.update(roles)
    making = b"".join(map(stand_in, roles))
    return making + b"DROP SCHEMA IF EXISTS public; " if _CREATE_PUBLIC.match(command) else making


def _roles(command: bytes) -> set[bytes]:
    """Each is quoted."""
    lists = _ROLES.findall(command) if _NAMES_ROLES.match(command) else []
    if owner := _OWNER.fullmatch(command):
        lists.append(owner[1])
    names = (name for each in lists for name in re.findall(_NAME, each))
    quoted = {name if name.startswith(b'"') else b'"%b"' % name.lower() for name in names}
    return {name for name in quoted if not _NO_ROLE.fullmatch(name)}
