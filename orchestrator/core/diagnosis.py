"""Reads what a failed step, service or check printed, and names the cause.

The user's message and the repairs of `orch init --verify` both come from here.
"""

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "database-address",
    "database-login",
    "database-tls",
    "https",
    "service-address",
    "variable",
    "dotenv",
    "driver",
    "async-driver",
    "sync-driver",
    "module",
    "host-name",
    "git",
    "system-library",
    "new-python",
    "new-package",
    "own-package",
    "no-migrations",
    "extension",
    "plain-url",
    "shared-library",
    "static-files",
    "front-end",
    "folder",
    "postgres-app",
    "no-route",
]

_TAIL = 200_000
_LOOPBACK = r"(?:localhost|127\.0\.0\.1|::1)"
_NAME = r"([A-Z][A-Z0-9_]+)"
_NO_MODULE = "No module named '"
_POINT_AT_DATABASE = "Set the variables that it reads under `app.environment`, to ${DATABASE_URL} or to ${PGHOST}"
_SQL_ERROR = re.compile(r"syntax error at or near|(?:relation|column|type) \S+ .*(?:already exists|does not exist)")


@dataclass(frozen=True)
class Cause:
    kind: Kind
    subject: str
    """The variable, module or port, where the output names one."""
    statement: str
    repair: str
    """With no full stop, so that the next command can follow."""


@dataclass(frozen=True)
class _Sign:
    kind: Kind
    patterns: list[str]
    """A group in one is the subject, which takes the place of `%s` in the texts."""
    statement: str
    repair: str


# Where two signs end at one place in the output, the first counts.
_SIGNS = [
    _Sign(
        "database-address",
        [
            rf'connection to server at "{_LOOPBACK}"[^\n]*port \d+ failed',
            r'connection to server on socket "[^"]*" failed',
            rf"(?:ECONNREFUSED|dial tcp|reach database server at) \W?{_LOOPBACK}\W{{1,3}}5432",
            rf"Connect call failed \('{_LOOPBACK}', 5432",
            r'could not translate host name "[^"]*"',
            r"failed to resolve host '[^']*'",
            rf'running on host "{_LOOPBACK}"[^\n]*\s+TCP/IP connections on port',
            r"connections on Unix domain socket",
            r"settings\.DATABASES is improperly configured",
        ],
        "The app looks for Postgres at another address than this environment's, which is the host `db`.",
        _POINT_AT_DATABASE,
    ),
    _Sign(
        "database-login",
        [r"password authentication failed for user", r"no password supplied", r'FATAL: +(?:role|database) "\S+" does'],
        "The app logs in to Postgres with another user, password or database name than this environment's.",
        f"{_POINT_AT_DATABASE}, ${{PGUSER}}, ${{PGPASSWORD}} and ${{PGDATABASE}}",
    ),
    _Sign(
        "database-tls",
        [r"server does not support SSL"],
        "The app insists on TLS to Postgres, which an environment's private network does without.",
        "Switch that off through the app's settings, under `app.environment`",
    ),
    _Sign(
        "https",
        [r"(?:[Ll]ocation:|leads to) https://[\w-]+\.localhost"],
        "The app redirects to HTTPS, and an environment serves HTTP.",
        "Switch that redirect off through the app's settings, under `app.environment`",
    ),
    _Sign(
        "service-address",
        [rf"(?:Error \d+ connecting to|ECONNREFUSED) {_LOOPBACK}:(?!5432)(\d+)"],
        "The app looks for a service at localhost:%s, and in a container localhost is that container alone.",
        "Add the service under `services`, and give the app its name as the host",
    ),
    _Sign(
        "variable",
        [
            rf"raise KeyError\(key\) from None\s+KeyError: '{_NAME}'",
            rf"in __getitem__\s+KeyError: '{_NAME}'",
            rf"Set the {_NAME} environment variable",
            rf"{_NAME} not found\. Declare it as envvar",
            rf'key not found: "{_NAME}"',
            rf"[Ee]nvironment variable (?:not found: |\W?){_NAME}\W? ?(?:(?:is )?not set|is required|is missing|\.?$)",
            rf"(?<!or ')\b{_NAME}\W? (?:environment variable )?"
            r"(?:is not set|must be set|is required|setting must not be empty)",
            rf"\b{_NAME}: (?:unbound variable|parameter not set)",
            rf"Config '{_NAME}' is missing",
            r"validation errors? for \w*(?:Settings|Config)\w*\s+([\w.]+)\s+"
            r"(?:[Ff]ield required|none is not an allowed|[^\n]*input_value=(?:''|None),)",
            # A line that reads it, and the error that an unset or empty one leads to.
            rf"""(?:env|environ\.get|getenv|config)[.\w]*[(\[]["']{_NAME}["'].*\n(?:  .*\n){{0,12}}"""
            r"(?:(?:Attribute|Type)Error: .*NoneType|ValueError: (?:invalid literal|could not convert).*: '')",
        ],
        "The app needs the variable %s, which is not set.",
        "Set %s under `app.environment`, or name it in `app.passEnv` if it is a secret of yours",
    ),
    _Sign(
        "dotenv",
        [r"No such file or directory\W+\S*?(\.env[\w.-]*)", r"(\.env[\w.-]*)\W*(?:cannot be read: )?No such file"],
        "The file %s is missing.",
        "Create %s, or give its variables under `app.environment`",
    ),
    _Sign(
        "driver",
        [
            rf"{_NO_MODULE}(psycopg2|psycopg|asyncpg|pg8000)'",
            r"Error loading (psycopg2) (?:or psycopg )?module",
            r"Cannot find (?:module|package) '(pg)'",
            r"(pg) is not part of the bundle",
        ],
        "The Postgres driver %s is not installed.",
        "Add it to the project's dependencies, or name the driver that is installed in the database's URL",
    ),
    _Sign(
        "async-driver",
        [r"MissingGreenlet", r"greenlet_spawn has not been called"],
        "Synchronous code was given the URL of an asynchronous driver.",
        "Take `+asyncpg` out of the database's URL in `app.environment`",
    ),
    _Sign(
        "sync-driver",
        [r"asyncio extension requires an async driver", r"unexpected keyword argument 'sslmode'"],
        "Asynchronous code was given a URL that is meant for a synchronous driver.",
        "Give it postgresql+asyncpg://${PGUSER}:${PGPASSWORD}@${PGHOST}/${PGDATABASE} under `app.environment`",
    ),
    _Sign(
        "plain-url",
        [
            r"invalid DSN: scheme is expected",
            r'invalid dsn: missing "=" after "postgresql\+',
            r"URL scheme not permitted",
        ],
        "The database's URL names a driver, and the app takes a plain one.",
        "Give it postgresql://${PGUSER}:${PGPASSWORD}@${PGHOST}/${PGDATABASE} under `app.environment`",
    ),
    _Sign(
        "new-package",
        [r"cannot import name '\w+' from '[\w.]+' \(\S*-packages/\S*\)", r"password cannot be longer than 72 bytes"],
        "An installed package is of another version than the code that uses it expects.",
        "Pin the versions that the project was written for",
    ),
    _Sign(
        "own-package",
        [r"PackageNotFoundError: (?:No package metadata was found for )?([\w.-]+)"],
        "The app asks for the metadata of the package %s, which is not installed.",
        "If that is the project itself, add `pip install --no-deps -e .` to `install`",
    ),
    _Sign(
        "extension",
        [
            r"function (uuid_generate|unaccent|gen_salt)\w*\([^)\n]*\) does not exist",
            r'type "(citext|hstore|ltree)" does not exist',
            r'operator class "\w+_(trgm)_ops" does not exist',
        ],
        "The database lacks the Postgres extension that provides %s.",
        "Create it in a migration, or in a script under `database.init`",
    ),
    _Sign(
        "no-migrations",
        [r"Dependency on app with no migrations: (\w+)"],
        "The Django app %s has no migrations.",
        "Make them with `manage.py makemigrations %s` and commit them",
    ),
    _Sign(
        "shared-library",
        [
            r"(lber)\.h: No such file",
            r"failed to find (libmagic)",
            r"Could not find the (GDAL) library",
            r"cannot load library '(?:lib)?(gobject|pango)",
            r'no library called "(cairo)',
            r"(libGL)\.so\.1: cannot open",
        ],
        "A dependency needs the system library %s, which the image lacks.",
        "Install its package with `apt-get` in `install`, or in the Dockerfile",
    ),
    _Sign(
        "new-python",
        [
            rf"{_NO_MODULE}(?:cgi|distutils|imp|imghdr|audioop|crypt|asyncore|smtpd)'",
            r"directly inherits TypingOnly",
            r"cannot import name '\w+' from 'collections'",
            r"module '(?:collections|pkgutil|inspect|ast)' has no attribute",
            r"ForwardRef._evaluate\(\) missing",
        ],
        "A dependency is older than the image's Python.",
        "Name an earlier Python in `app.image`, or update the dependency",
    ),
    _Sign(
        "module",
        [
            r"No module named '?([\w.]+)'?",
            r"requires the (httpx2?) package",
            r"""requires "python-(multipart)" to be""",
            r"(email).validator\W* (?:is not installed|for email validation)",
        ],
        "The Python module %s is not installed.",
        "Add it to what `install` installs or, if it is the project's own, put its folder on PYTHONPATH",
    ),
    _Sign(
        "host-name",
        [
            r"Invalid HTTP_HOST header",
            r"DisallowedHost",
            r"^Bad Request \(400\)",  # All that Django says without DEBUG.
            r"Blocked hosts?:",
            r"Invalid host header",
            r"is not trusted\.",
        ],
        "The app rejects the environment's host name, which is <id>.localhost.",
        "Add `.localhost` to the hosts that it allows, such as Django's ALLOWED_HOSTS",
    ),
    _Sign(
        "git",
        [
            r"not a git repository",
            r"\bgit: (?:command )?not found",
            r"Cannot find command 'git'",
            r"No such file or directory: 'git'",
            r"Git executable not found|Bad git executable|spawn git ENOENT",
            r"setuptools.scm was unable to detect version",
        ],
        "It needs git. Steps run on a copy of the files with no repository, and slim images have no `git`.",
        "Give it the version or commit in a variable or, if it only clones, use an image that has git",
    ),
    _Sign(
        "system-library",
        [
            r"pg_config executable not found|no pq wrapper available|libpq-fe\.h: No such file",
            r"command '\S*(?:gcc|g\+\+|cc)' failed: No such file|No such file or directory: '(?:gcc|cc|curl-config)'",
            r"Can not find valid pkg-config name|(?:mysql|mariadb)_config: not found",
            r"pkg-config: not found|linker `cc` not found",
        ],
        "A dependency needs a compiler or a system library that the image lacks.",
        "Use the full image in place of the slim one, or a version of the dependency that has a wheel",
    ),
    _Sign(
        "static-files",
        [r"Missing staticfiles manifest entry"],
        "The app's static files have not been collected.",
        "Run `collectstatic` before the server in `app.command`, or switch DEBUG on",
    ),
    _Sign(
        "front-end",
        [
            r"No such file or directory: '[^']*node_modules/",
            r"Error reading \S*webpack-stats",
            r"Cannot (?:read|find \S+ for app=\w+ in) Vite manifest",
        ],
        "The app's pages need a front end that has not been installed or built.",
        "Add Node and the front end's build to `install`, with what it makes under `install.outputs`",
    ),
    _Sign(
        "folder",
        [r"unable to open database file", r"Unable to configure handler", r"[Dd]irectory '[^']*' does not exist"],
        "The app expects a folder that is not there. One that git ignores is missing from a new checkout.",
        "Give it a volume at that path under `app.volumes`, or commit a .gitkeep in it",
    ),
    _Sign(
        "postgres-app",
        [r"'django\.contrib\.postgres' must be in INSTALLED_APPS"],
        "On Postgres, the app's models need Django's `django.contrib.postgres`.",
        "Add it to INSTALLED_APPS",
    ),
    _Sign(
        "no-route",
        [r"Temporary failure in name resolution|getaddrinfo EAI_AGAIN|Could not resolve host|Network is unreachable"],
        "It tried to reach a host that is not in the environment. `migrate` and `seed` have no route out.",
        "If that host is the database, give the app ${PGHOST}; if a step must go outside, give it `network: true`",
    ),
]


def diagnose(output: str) -> Cause | None:
    """The cause that the output shows last, since programs go on after a warning and stop at an error."""
    text = output[-_TAIL:]
    seen = [
        (found, sign)
        for sign in _SIGNS
        for pattern in sign.patterns
        for found in re.finditer(pattern, text, re.MULTILINE)
    ]
    if not seen:
        return None
    found, sign = max(seen, key=lambda pair: pair[0].end())
    if _SQL_ERROR.search(text, found.end()):  # It got past that, and failed on its own SQL.
        return None
    subject = found[1] if found.re.groups else ""
    if sign.kind == "variable":
        subject = subject.upper().replace(".", "__")  # As pydantic's settings name their variables.
    return Cause(sign.kind, subject, sign.statement.replace("%s", subject), sign.repair.replace("%s", subject))
