"""`sql` checks."""

import math
import re
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal

import psycopg
from psycopg.types.string import TextLoader

from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.matching import as_text, expect_text, same
from orchestrator.contract.checks import Capture
from orchestrator.contract.scalars import number

MAX_ROWS = 10_000
MAX_BYTES = 16 * 1024 * 1024
Row = tuple[object, ...]

# These are compared as psql prints them, which is what people copy into a contract.
_AS_PRINTED = ("bytea", "cidr", "date", "inet", "interval", "time", "timestamp", "timestamptz", "timetz", "uuid")
_TOKEN = re.compile(
    r"""--[^\n]* | /\*.*?\*/ | "[^"]*" | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)
    | (?P<string>\b[Ee]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*') | \$\{(?P<name>\w+)\}""",
    re.VERBOSE | re.DOTALL,
)
_IN_STRING = re.compile(r"(?<!\$)\$\{(\w+)\}")
_SELECT = re.compile(r"([\s(]*(?:select|with|values|table)\b[^;]*)[;\s]*", re.IGNORECASE)
_TOO_LARGE = "returned over 16 MB; select less, or use length() or md5()"
# libpq holds a whole row before it gives any of it, so the server must refuse a large one: here by a cast that fails.
_BOUNDED = f"""select * from (select * from (
{{}}
) as orch_query offset 0) as orch_row where (
    case when pg_column_size(orch_row) <= {MAX_BYTES} and octet_length(orch_row::text) <= {MAX_BYTES}
    then 'true' else '{_TOO_LARGE}' end
)::boolean"""


def run(query: str, attempt: Attempt) -> str:
    attempt.note(query.strip())
    columns, rows = _fetch(*_bind(query, attempt), attempt)
    lines = [" | ".join(map(as_text, row)) for row in rows]
    attempt.note("\n".join(["", " | ".join(columns), *lines, f"({_count(rows)})"]))

    def column(source: Capture) -> str | None:
        value = dict(zip(columns, rows[0], strict=True)).get(source.column or "") if rows else None
        return None if value is None else as_text(value)

    with attempt.capturing(column):
        seen = f"returned {attempt.brief(lines[0]) if len(rows) == 1 else _count(rows)}"
        _judge(rows, seen, attempt)
        expect_text(attempt, seen, "\n".join(lines).__contains__)
    return seen


def _count(rows: list[Row]) -> str:
    return "1 row" if len(rows) == 1 else f"{len(rows)} rows"


def _bind(query: str, attempt: Attempt) -> tuple[str, list[str]]:
    """Turns each `${name}` into a parameter of its own, so that Postgres infers each one's type from its place."""
    values: list[str] = []

    def parameter(name: str) -> str:
        values.append(attempt.lookup(name))
        return f"${len(values)}"

    def replace(token: re.Match[str]) -> str:
        if token["name"]:
            return parameter(token["name"])
        if not token["string"]:
            if not token[0].startswith(("--", "/*")) and _IN_STRING.search(token[0]):
                raise Failed("${name} stands for a value: it cannot be inside double quotes or dollar quotes")
            return token[0]
        prefix, _, content = token["string"][:-1].partition("'")
        if whole := _IN_STRING.fullmatch(content):
            return parameter(whole[1])
        joined, count = _IN_STRING.subn(lambda found: f"' || {parameter(found[1])}::text || {prefix}'", content)
        literal = f"{prefix}'{joined}'".replace("$${", "${")
        return f"({literal})" if count else literal

    return _TOKEN.sub(replace, query), values


def _fetch(query: str, values: list[str], attempt: Attempt) -> tuple[list[str], list[Row]]:
    try:
        with closing(attempt.target.connect()) as connection:  # Closed with no commit.
            # Once a transaction has run a query, Postgres lets nothing make it writable again.
            limit = math.ceil(attempt.remaining() * 1000)
            connection.execute(f"begin read only; set local statement_timeout = {limit}; select 1")
            cursor = psycopg.RawCursor(connection)  # It takes Postgres's own `$1`, and leaves `%` alone.
            for name in _AS_PRINTED:
                cursor.adapters.register_loader(name, TextLoader)
            # Streaming uses the extended protocol, in which the server refuses a second statement.
            with closing(cursor.stream(_bounded(query), values)) as stream:  # type: ignore[type-var]
                rows = _within_limits(stream)
                columns = [column.name for column in cursor.description or ()]
    except psycopg.errors.QueryCanceled as error:
        raise TimeoutError from error
    except psycopg.Error as error:
        attempt.note(f"\n{error}")
        raise Failed(_explain(error)) from error
    return columns, rows


def _bounded(query: str) -> str:
    """Only a single `select` can be a subquery. The rest, such as `show` and `explain`, go as they are."""
    bare = _TOKEN.sub(lambda token: " " * len(token[0]), query)
    select = _SELECT.fullmatch(bare)
    return _BOUNDED.format(query[: select.end(1)]) if select else query


def _within_limits(stream: Iterable[Row]) -> list[Row]:
    rows: list[Row] = []
    size = 0
    for row in stream:
        rows.append(row)
        size += sum(len(as_text(value).encode()) for value in row)
        if size > MAX_BYTES:
            raise Failed(_TOO_LARGE)
        if len(rows) > MAX_ROWS:
            raise Failed(f"returned over {MAX_ROWS:,} rows; use count(*) or a limit")
    return rows


def _explain(error: psycopg.Error) -> str:
    message = error.diag.message_primary or str(error)
    if _TOO_LARGE in message:
        return _TOO_LARGE
    if "multiple commands" in message or "didn't produce a result" in message:
        return "a check must be one statement that returns rows"
    return f"the query failed: {message}"


def _judge(rows: list[Row], seen: str, attempt: Attempt) -> None:
    expect = attempt.check.expect
    given = expect.given
    first = rows[0][0] if rows and rows[0] else None
    if expect.rows is not None and len(rows) != expect.rows:
        raise Failed(f"returned {_count(rows)}; expected {expect.rows}")
    if given & {"value", "min", "max"} and len(rows) != 1:
        raise Failed(f"returned {_count(rows)}; expected one row, with the value to compare")
    if "value" in given and not same(first, attempt.expand_within(expect.value)):
        raise Failed(f"{seen}; expected {as_text(expect.value)}")
    amount = number(first)
    if expect.min is not None and (amount is None or amount < expect.min):
        raise Failed(f"{seen}; expected at least {expect.min}")
    if expect.max is not None and (amount is None or amount > expect.max):
        raise Failed(f"{seen}; expected at most {expect.max}")
    judged = given - {"text", "absent"} or expect.text or expect.absent or attempt.check.capture
    if not judged and (first is None or (isinstance(first, int | float | Decimal) and not first)):
        raise Failed(f"{seen}; expected a row whose first column is not null, false or zero")
