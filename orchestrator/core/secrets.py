"""Tells which parts of a variable's value are secret, and makes stand-ins for them."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import unquote

PLACEHOLDER = "orch-placeholder"
"""What a cached step sees in place of a secret or of a value that differs between environments."""
SHORTEST = 4
"""A shorter value is no secret, and masking it would garble everything else."""
URL_PASSWORD = re.compile(
    r"""(://[\w.%+~$!*@-]{0,200}:)(?!\d+[/?,;#')])([^\s"<>]{1,2000}?)(?=@[^\s@/"<>]*(?:[\s/?,;"<>]|$))"""
)
"""Group 2 is the password, in which people leave an `@` or a `/` unescaped."""

_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|(TOKEN|KEY|PASS|SALT|PEPPER)S?\d*(_|$)"
    r"|_(PWD|PW|PAT|PIN|AUTH|AUTHORIZATION|SIGNATURE)$|^(AUTH|AUTHORIZATION|SIG|SIGNATURE)$"
)
# As in TOKEN_TYPE or PASSWORD_FILE: the value describes something, and is not the thing.
_DESCRIPTIVE_NAME = re.compile(
    r"(^|_)(FILE|PATH|DIR|HOST|HOSTNAME|SERVER|ENDPOINT|DOMAIN|REGION|BUCKET|NAME|USER|USERNAME|EMAIL|DB|DATABASE"
    r"|TYPE|MODE|MODEL|MODULE|CLASS|BACKEND|ALGORITHM|PREFIX|TTL|TIMEOUT|EXPIRY|EXPIRES_IN|LIFETIME|LENGTH|SECONDS"
    r"|VERSION|REVISION|COMMIT|SHA\d*|(?<!SECRET_)(?<!KEY_)ID)$"
)
_PLAIN = re.compile(
    r"(?i:true|false|none|null|postgres(ql)?|localhost|password|secret|changeme|default|example|require|disabled?"
    r"|enabled?|development|production|staging|test|testing|local|debug|info|warn|warning|error)"
    r"|\d{1,5}|\d{1,3}(\.\d{1,3}){3}(:\d+)?|[.~]*/[a-z0-9_./-]*|\W*|\$\{?[A-Z_][A-Z0-9_]*\}?|\$\{\w+\}"
)
_URL = re.compile(r"[A-Za-z][\w+.:-]*://(?:([^/\s]*)@)?[^/?\s]*([^?\s]*)\S*")
_PAIR = re.compile(r"(?:^|[?&;\s])([\w-]+)=('[^']*'|[^&;\s]+)")


def among(variables: Mapping[str, str], declared: Collection[str] = ()) -> set[str]:
    """The secrets in some variables. Those `declared` secret hold one, whatever they are called.

    A password that is also the name of the user or the database is printed by every tool, and is none.
    """
    names = {value for name, value in variables.items() if _is_descriptive(name) and name not in declared}
    found = {part for name, value in variables.items() for part in parts(name, value, is_declared=name in declared)}
    return {part for part in found if part not in names or _is_random(part)}


def parts(name: str, value: str, *, is_declared: bool = False) -> set[str]:
    """The whole value, or else what is secret inside a URL, a connection string or a JSON document."""
    if is_plain(value):
        return set()
    if leaves := list(_leaves(name, _parsed(value))):
        return {part for key, leaf in leaves for part in parts(key, leaf)} or ({value} if is_declared else set())
    inside = set(_in_url(value))
    for key, given in _PAIR.findall(value):
        inside |= parts(key, given.strip("'"))
    if not _URL.fullmatch(value) and (is_declared or _looks_secret(name, value)):
        inside.add(value)
    return inside


def is_plain(value: str) -> bool:
    """Whether it is plainly no secret, as a switch, a port, a path or a stock password is not."""
    return len(value) < SHORTEST or bool(_PLAIN.fullmatch(value))


def stand_in(secret: str) -> str:
    """A public value that most code which checks a key's alphabet and length accepts in its place."""
    if re.fullmatch(r"[0-9a-fA-F-]{32,}|\d+", secret):
        return re.sub("[^-]", "1", secret)
    if base64 := re.fullmatch(r"(\w+:)?([\w+/-]+)(=+)", secret):
        return f"{base64[1] or ''}{'A' * len(base64[2])}{base64[3]}"
    return PLACEHOLDER.ljust(len(secret), "x")


def _looks_secret(name: str, value: str) -> bool:
    if _is_descriptive(name) or _is_word(value):
        return False
    return bool(_SECRET_NAME.search(_words(name))) or _is_random(value)


def _is_descriptive(name: str) -> bool:
    return bool(_DESCRIPTIVE_NAME.search(_words(name))) or name in ("PGUSER", "PGDATABASE", "PGHOST")


def _words(name: str) -> str:
    return re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper()


def _is_word(value: str) -> bool:
    """Such as `guest` or `admin`, which would be masked wherever it is used in its ordinary sense."""
    return bool(re.fullmatch("[a-z]{1,7}", value))


def _is_random(value: str) -> bool:
    """Whether it looks generated: one long token with a run of letters and digits that no word has."""
    if not re.fullmatch(r"\w[\w+/=.:~-]{15,}", value):
        return False
    runs = re.findall("[A-Za-z0-9]{10,}", value)
    return any(len(re.findall(r"\d", run)) >= 3 or len(re.findall("[a-z][A-Z]", run)) >= 5 for run in runs)


def _in_url(value: str) -> Iterator[str]:
    """Passwords, and the tokens that a webhook's path or a DSN's user is."""
    for _, password in URL_PASSWORD.findall(value):
        if not (is_plain(unquote(password)) or _is_word(password)):
            yield password
    for login, path in _URL.findall(value):
        if not re.match("(jdbc:)?postg", value):
            yield from filter(_is_random, [login.partition(":")[0], *path.split("/")])


def _parsed(value: str) -> object:
    try:
        return json.loads(value) if value.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _leaves(name: str, document: object) -> Iterator[tuple[str, str]]:
    """Each text in a JSON value, named by the keys that lead to it."""
    if isinstance(document, str):
        yield name, document
    elif isinstance(document, dict):
        for key, item in document.items():
            yield from _leaves(f"{name}_{key}", item)
    elif isinstance(document, list):
        for item in document:
            yield from _leaves(name, item)
