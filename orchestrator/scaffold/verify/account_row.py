"""The last way to make the account: as a row in the table that has the passwords."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass

import psycopg
from psycopg import sql

from orchestrator.scaffold import accounts
from orchestrator.scaffold.draft import Draft

_COLUMNS = """
select c.relname, a.attname, format_type(a.atttypid, null), a.attnotnull,
       a.atthasdef or a.attidentity <> '',
       (select enumlabel from pg_enum where enumtypid = a.atttypid order by enumsortorder limit 1),
       target.relname, target_column.attname
from pg_attribute a
join pg_class c on c.oid = a.attrelid and c.relkind = 'r' and pg_table_is_visible(c.oid)
left join pg_constraint k on k.conrelid = c.oid and k.contype = 'f' and k.conkey = array[a.attnum]
left join pg_class target on target.oid = k.confrelid
left join pg_attribute target_column on target_column.attrelid = k.confrelid and target_column.attnum = k.confkey[1]
where a.attnum > 0 and not a.attisdropped and c.relnamespace <> 'pg_catalog'::regnamespace
order by c.relname, a.attnum
"""
_PASSWORD = re.compile(r"(?i)_?(hashed_?|encrypted_)?(password|passwd|pwd?)(_?hash(ed)?|_digest)?")
_IDENTITY = re.compile(r"(?i)(user_?|first_?|last_?|full_?|display_?)?name|login|e?mail(_address)?")
_IN_GOOD_STANDING = re.compile(
    r"(?i)(?!.*(inactive|unconfirmed|deactiv|2fa|otp|mfa)).*(activ|verified|confirmed|approved)|(is_)?enabled"
)
_STAMPED = re.compile(r"(?i)created|updated|joined|registered|(verified|confirmed)_(at|on)")
_BY_TYPE = {
    "uuid": "md5('fixture')::uuid",
    "date|timestamp.*": "now()",
    r"\w*int(eger)?|numeric|real|double precision": "1",
    r"jsonb?|.*\[\]": "'{}'",
}
_ROUNDS = 1000
_SALT = "fixture0"
# Of accounts.PASSWORD. Python has neither algorithm.
BCRYPT = "$2b$04$uE.o8rFKcRmLTWrtifWVwOHJTl3NKlTs.U7lUKKXzm/0XyhrnbaMG"
ARGON2 = "$argon2id$v=19$m=64,t=1,p=1$nQGgTcvw6Q0$a3PyizARSY5ePLQ1DdsdWw"


@dataclass(frozen=True)
class _Column:
    name: str
    type: str
    is_required: bool
    has_default: bool
    first_label: str | None
    """Of an enum."""
    target_table: str | None
    target_column: str | None


def seeds(connection: psycopg.Connection, draft: Draft) -> Iterator[str | None]:
    """One for each form of hash that the app may use."""
    tables: dict[str, list[_Column]] = {}
    for table, *column in connection.execute(_COLUMNS):
        tables.setdefault(table, []).append(_Column(*column))
    having = [name for name, columns in tables.items() if any(_PASSWORD.fullmatch(each.name) for each in columns)]
    having.sort(key=lambda name: (not re.search(r"(?i)user|account", name), len(name)))
    for hashed in _hashes(draft) if having else ():
        yield accounts.by_statements(draft, list(_inserts(tables, [having[0]], hashed)))


def _hashes(draft: Draft) -> list[str]:
    digest = hashlib.pbkdf2_hmac("sha256", accounts.PASSWORD.encode(), _SALT.encode(), _ROUNDS)
    passlib = [b64encode(each, b"./").decode().rstrip("=") for each in (_SALT.encode(), digest)]
    if draft.framework == "Django":
        return [f"pbkdf2_sha256${_ROUNDS}${_SALT}${b64encode(digest).decode()}"]
    by_sign = {
        r"werkzeug.*\bcheck_password_hash": f"pbkdf2:sha256:{_ROUNDS}${_SALT}${digest.hex()}",
        r"(?i:bcrypt)|fastapi_users": BCRYPT,
        r"(?i:argon2)|pwdlib": ARGON2,
        r"pbkdf2_sha256": f"$pbkdf2-sha256${_ROUNDS}${passlib[0]}${passlib[1]}",
    }
    return [hashed for sign, hashed in by_sign.items() if draft.code.first(sign, r".*\.py")]


def _inserts(tables: dict[str, list[_Column]], path: list[str], hashed: str) -> Iterator[str]:
    """A row in the last table of `path`, after one in each empty table that it must refer to."""
    values = {}
    for column in tables.get(path[-1], []):
        if column.target_table and column.target_column:
            if column.is_required and column.target_table not in path:
                yield from _inserts(tables, [*path, column.target_table], hashed)
                values[column.name] = (
                    f"(select {_name(column.target_column)} from {_name(column.target_table)} limit 1)"
                )
        elif value := _value(column, hashed):
            values[column.name] = value
    table = _name(path[-1])
    names = f" ({', '.join(map(_name, values))})" if values else ""
    if_empty = f" where not exists (select from {table})" if len(path) > 1 else ""
    yield f"insert into {table}{names} select {', '.join(values.values())}{if_empty}"


def _value(column: _Column, hashed: str) -> str | None:
    """Flags and dates are filled even where they may be null, since the app's models have defaults for them."""
    if _PASSWORD.fullmatch(column.name):
        return _text(hashed)
    if column.type == "boolean" and _IN_GOOD_STANDING.match(column.name):
        return "true"
    if column.has_default:
        return None
    if column.type == "boolean":
        return "false"
    if column.first_label:
        return _text(column.first_label)
    is_stamp = column.type.startswith("timestamp") and _STAMPED.search(column.name)
    if not (column.is_required or is_stamp or _IDENTITY.fullmatch(column.name)):
        return None
    by_type = (value for pattern, value in _BY_TYPE.items() if re.fullmatch(pattern, column.type))
    return next(by_type, _text(accounts.value_for(column.name)))


def _name(name: str) -> str:
    return sql.Identifier(name).as_string()


def _text(text: str) -> str:
    return sql.Literal(text).as_string()
