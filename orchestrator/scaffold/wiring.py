"""Points the variables that the app reads at its environment's database and sidecars."""

import re
from contextlib import suppress

from orchestrator.core import dotenv
from orchestrator.core.errors import OrchError
from orchestrator.scaffold.draft import SOURCES, Draft
from orchestrator.scaffold.folder import Folder

EXAMPLES = (".env.example", ".env.sample", ".env.template", ".env.dist")
_READ = (
    r"""(?:environ(?:\.get)?|[gG]etenv|\benv(?:\.\w+)?|\bconfig|ENV(?:\.fetch)?)[(\[]\s*["']([A-Z][A-Z0-9_]+)["']"""
    r"|process\.env\.([A-Z][A-Z0-9_]+)"
)
_DB = r"(?:DJANGO_)?(?:DB|DATABASE|POSTGRES|POSTGRESQL|PG|SQL)_"
_DATABASE_URL = rf"{_DB}(?:URL|URI|DSN)|SQLALCHEMY_DATABASE_UR[IL]|DIRECT_URL"
_VALUES = {
    rf"{_DB}(?:HOST|HOSTNAME|SERVER)": "${PGHOST}",
    rf"{_DB}PORT": "${PGPORT}",
    rf"{_DB}USER(?:NAME)?": "${PGUSER}",
    rf"{_DB}PASS(?:WORD)?": "${PGPASSWORD}",
    rf"{_DB}(?:NAME|DB|DATABASE)": "${PGDATABASE}",
    r"(?:DJANGO_)?ALLOWED_HOSTS": "*",
    r"(?:DJANGO_)?CSRF_TRUSTED_ORIGINS|(?:NEXT|BETTER_)?AUTH_URL|(?:BASE|SITE|PUBLIC)_URL|ORIGIN": "${APP_URL}",
    r"HOST": "0.0.0.0",
}
_SECRET = r"(?:DJANGO_|FLASK_|APP_)?SECRET_KEY(?:_BASE)?|(?:SESSION|JWT|(?:NEXT|BETTER_)?AUTH)_SECRET(?:_KEY)?"
_MAIL = r"(?:SMTP|EMAIL|MAIL)_"
_SIDECARS = {
    # What shows that the app needs it, among its dependencies and variables; and the variables that lead to it.
    "redis": (
        r"redis|sidekiq|\bbull(mq)?\b",
        {r"REDIS_\w*UR[IL]|(?:CELERY_)?BROKER_URL|CELERY_RESULT_BACKEND": "${REDIS_URL}", "REDIS_HOST": "redis"},
    ),
    "mail": (
        rf"\b{_MAIL}(HOST|SERVER)\b|\bSMTP_(URL|ADDRESS)\b",
        {rf"{_MAIL}(?:HOST|SERVER|ADDRESS)": "mail", rf"{_MAIL}PORT": "1025", "SMTP_URL": "smtp://mail:1025"},
    ),
    "s3": (
        r"\b(AWS_)?S3_ENDPOINT(_URL)?\b",
        {r"(?:AWS_)?S3_ENDPOINT(?:_URL)?": "${S3_URL}", r"(?:AWS_)?(?:S3|STORAGE)_BUCKET(?:_NAME)?": "app"},
    ),
}


def connect(draft: Draft) -> None:
    """Only the names in a private `.env` are used: none of its values is ever written to the contract."""
    folder = draft.folder
    example = next((name for name in folder.present(*EXAMPLES) if _read(folder, name)), None)
    given = _read(folder, example) if example else {}
    if example:
        draft.template.set("app.env_file", [folder.from_root(example)], "orch's own variables beat it")
    private = {name: value for each in folder.upwards() for name, value in _read(each, ".env").items()}
    names = {*given, *private, *(found[1] or found[2] for _, found in folder.search(_READ, SOURCES))}

    url = draft.database_url or "${DATABASE_URL}"
    rules = {_DATABASE_URL: url} | _VALUES
    for sidecar, (sign, variables) in _SIDECARS.items():
        if re.search(sign, f"{draft.dependencies} {' '.join(names)}") or (sidecar == "redis" and "REDIS_URL" in names):
            draft.template.add(f"sidecars/{sidecar}")
            draft.guessed.append(f"The app needs the `{sidecar}` sidecar.")
            rules |= variables
    chosen = {"DATABASE_URL": url}
    for name in sorted(names):
        value = next((value for pattern, value in rules.items() if re.fullmatch(pattern, name)), None)
        if any(re.match(r"postgres[\w+]*://", each.get(name, "")) for each in (given, private)):
            value = url
        elif re.fullmatch(_SECRET, name) and not given.get(name):
            value = "for-disposable-environments-only-never-production"
        if value:
            chosen[name] = value
    chosen = {name: value for name, value in chosen.items() if value != f"${{{name}}}"}
    for name, value in chosen.items():
        draft.template.set(("app", "environment", name), value)
    if chosen:
        draft.guessed.append(f"The app is given {', '.join(chosen)}.")


def _read(folder: Folder, name: str) -> dict[str, str]:
    with suppress(OrchError):  # One that cannot be parsed tells nothing.
        if folder.read(name):
            return dotenv.read(folder.root / folder.from_root(name))
    return {}
