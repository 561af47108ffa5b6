"""Apps that start out on SQLite or MySQL: switches them to Postgres where a setting does, and refuses the others."""

import re

from orchestrator.core.errors import OrchError
from orchestrator.scaffold import django_settings, python_install, wiring
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.draft import SOURCES, Draft

DRIVER = re.compile(r"\bpgx?\b|postg|psycopg|asyncpg|pg8000|lib/pq|@neondatabase")
_OTHERS = {"MySQL": "mysql|mariadb", "SQLite": "sqlite"}
_SWITCH = r"DB|DATABASE|(\w+_)?(DB|DATABASE|SQL)_?(ENGINE|BACKEND|TYPE|VENDOR|DRIVER|ADAPTER|CONNECTION|DIALECT|CLIENT)"
_COMPARED = (
    r"""(?i)(?:engine|db|database|backend|type|vendor)["')\]]*(?:\.lower\(\))? +(?:==|in) +\W{1,2}(postg\w*|pg)["']"""
)


def switch(draft: Draft) -> None:
    """Sets the variables that choose the kind of database."""
    for name in sorted(wiring.names(draft)):
        if re.fullmatch(r"(\w+_)?USE_POSTGRES(QL)?", name):
            value: str | None = "True"
        else:
            value = _choice(draft, name) if re.fullmatch(_SWITCH, name) else None
        if value:
            draft.set_variable(name, value)
            draft.guessed.append(f"{name}={value} switches the app to Postgres.")


def _choice(draft: Draft, name: str) -> str | None:
    for file, line in draft.code.search(rf"""^.*["']{name}["'].*""", SOURCES):
        if compared := re.search(_COMPARED, draft.code.read(file)):
            return compared[1]
        if draft.framework == "Django" and re.search("ENGINE|BACKEND", name):
            is_short = re.search(r"""backends\.(["'{]|%s)|["']sqlite3?["']""", line[0])
            return "postgresql" if is_short else "django.db.backends.postgresql"
    return None


def require_postgres(draft: Draft, additions: Additions) -> None:
    """Raises for an app on another database that nothing switches."""
    has_driver = bool(DRIVER.search(draft.dependencies))
    if draft.framework == "Django":
        evidence = django_settings.code(draft)
        can_switch = bool(re.search(r"(?i)postg|DATABASE_UR|\.db(_url)?\(|db_url|(DB|DATABASE|SQL)_?ENGINE", evidence))
    elif draft.is_python:
        evidence = draft.code.first(r"\b(?:sqlite|mysql)[\w+]*://|import (?:sqlite3|pymysql)", r".*\.py") or ""
        can_switch = has_driver or any(re.fullmatch(wiring.DATABASE_URL, name) for name in wiring.names(draft))
    else:
        evidence = draft.code.first(r'provider\s*=\s*"(postgresql|mysql|sqlite)"', r".*\.prisma") or draft.dependencies
        can_switch = bool(DRIVER.search(evidence))
    other = next((name for name, sign in _OTHERS.items() if re.search(sign, evidence)), None)
    if not other:
        return
    if not can_switch and not (has_driver and django_settings.override(draft, additions, django_settings.DATABASE)):
        raise OrchError(
            "usage",
            f"The app is on {other}, and no setting was found that switches it to Postgres. Nothing was written.",
            "orch runs Postgres only. Make the app read DATABASE_URL, then run `orch init` again.",
        )
    if draft.is_python and not has_driver:
        python_install.add_package(draft, "psycopg2-binary")
