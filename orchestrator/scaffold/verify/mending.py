"""Changes a draft for the cause of its failure. No repair here touches a check."""

import re

from orchestrator.core.diagnosis import Cause, diagnose
from orchestrator.core.errors import OrchError
from orchestrator.core.settings import Settings
from orchestrator.plan.services import WORKSPACE_PATH
from orchestrator.scaffold import (
    accounts,
    database,
    django_settings,
    fastapi_hosts,
    python_install,
    required,
    scripts,
    wiring,
)
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.verify import app_image

# A module's name is no safe guide to its package, so only these are ever installed.
_PACKAGES = {
    "psycopg2": "psycopg2-binary",
    "psycopg": "psycopg[binary]",
    "asyncpg": "asyncpg",
    "pkg_resources": "setuptools<81",
    "httpx": "httpx",
    "httpx2": "httpx2",
    "uvicorn": "uvicorn",
    "greenlet": "greenlet",
    "requests": "requests",
    "multipart": "python-multipart",
    "email": "email-validator",
    "email_validator": "email-validator",
    "dotenv": "python-dotenv",
}
_EXTENSIONS = {"uuid_generate": "uuid-ossp", "trgm": "pg_trgm", "gen_salt": "pgcrypto"}
_DJANGO_TOOLS = ("debug_toolbar", "django_extensions", "django_browser_reload", "silk")
_QUERY_IN_CHECKS = re.compile(r"in run_checks[^\0]*relation \S+ does not exist")
"""Django's checks import the views, which may query tables that `migrate` is yet to make."""


def mend(draft: Draft, additions: Additions, error: OrchError) -> bool:
    """Returns whether there is anything new to try."""
    cause = diagnose(error.output)
    if error.code == "install-failed":
        return app_image.mend_install(draft, error.output, cause)
    if cause and _mend_cause(draft, additions, cause):
        return True
    match error.code:
        case "runtime-missing":
            return _do_without_image(draft, error)
        case "lockfile-mismatch":
            return python_install.next_install(draft)
        case "seed-failed":
            return accounts.next_seed(draft)
        case "isolation-failed":
            return _mend_isolation(draft, additions, error)
        case "migration-failed" if _QUERY_IN_CHECKS.search(error.output):
            return django_settings.migrate_with(draft, "--skip-checks")
        case "not-ready" if "unrecognized arguments: --check" in error.output:
            return _ask_earlier_django(draft)
        case "migration-failed" | "start-failed":
            return _mend_start(draft, error) or (not cause and _mend_crash(draft, error.output))
        case "not-ready":
            return _mend_start(draft, error) or _give_own_host(draft, error)
    return False


def _mend_start(draft: Draft, error: OrchError) -> bool:
    if listens := re.search(r"^app did not .* It listens on (\d+)", error.message):
        return draft.template.change("app.port", int(listens[1]))
    failed = re.match(r"(\S+) (?:is )?(exited|did not answer)", error.message)
    return bool(failed and failed[1] in draft.optional and _leave_out(draft, failed[1], f"it {failed[2]}"))


def _give_own_host(draft: Draft, error: OrchError) -> bool:
    """For an app that serves only its own domain. No variable of orch's has the host without the scheme."""
    command = draft.template.get("app.command")
    if not command or "APP_URL" in command or not re.match(r"The app answers 400|No page of the app", error.message):
        return False
    names = [name for name in sorted(wiring.names(draft)) if re.fullmatch(required.OWN_HOST, name)]
    given = "".join(f"{name}=${{APP_URL#http://}} " for name in names)
    return draft.template.change("app.command", given + command)


def _ask_earlier_django(draft: Draft) -> bool:
    """`migrate --check` came with Django 3.1."""
    status = f"""plan=$({draft.python} manage.py showmigrations --plan) && ! echo "$plan" | grep -F '[ ]'"""
    return draft.template.change("migrate.status", status)


def _mend_crash(draft: Draft, output: str) -> bool:
    """An app that worked for its authors, and now fails for no known cause, has most often got later packages."""
    return "Traceback" in output and python_install.go_back_in_time(draft)


def _mend_cause(draft: Draft, additions: Additions, cause: Cause) -> bool:
    match cause.kind:
        case "variable":
            return _supply(draft, cause.subject)
        case "database-address" | "database-login" | "database-tls":
            return _override_database(draft, additions) or _override_alembic(draft)
        case "service-address" if cause.subject == "6379" and draft.template.get("services.redis"):
            return django_settings.override(draft, additions, django_settings.REDIS)
        case "extension":
            return _create_extension(draft, _EXTENSIONS.get(cause.subject, cause.subject))
        case "no-migrations":
            return django_settings.do_without_migrations(draft, additions)
        case "new-package":
            return python_install.go_back_in_time(draft)
        case "own-package":
            return python_install.add_own_package(draft)
        case "plain-url":
            return _use_driver(draft, "")
        case "https":
            return django_settings.override(draft, additions, django_settings.PLAIN_HTTP)
        case "host-name":
            return django_settings.override(draft, additions, django_settings.HOSTS) or fastapi_hosts.allow(
                draft, additions
            )
        case "driver" if cause.subject == "psycopg" and "psycopg2" in draft.dependencies:  # SQLAlchemy 2.1's default.
            return _use_driver(draft, "psycopg2") or python_install.add_package(draft, _PACKAGES["psycopg"])
        case "driver" | "module" if cause.subject in _PACKAGES:
            return python_install.add_package(draft, _PACKAGES[cause.subject])
        case "module":
            return _mend_module(draft, cause.subject)
        case "async-driver":
            return _use_driver(draft, "psycopg2" if "psycopg2" in draft.dependencies else "psycopg")
        case "sync-driver":
            return _use_driver(draft, "asyncpg")
        case "postgres-app":
            return django_settings.override(draft, additions, django_settings.POSTGRES_APP)
        case "folder":
            return _add_data_folders(draft)
        case "static-files" if draft.starter == "django":
            collect = "python manage.py collectstatic --noinput && "
            return draft.template.change(
                "app.command", collect + draft.template.get("app.command").removeprefix(collect)
            )
    return app_image.mend_cause(draft, cause)


def _supply(draft: Draft, subject: str) -> bool:
    """pydantic names a field without its prefix."""
    fields = wiring.settings_fields(draft)
    names = [subject] if subject in fields else [name for name in fields if name.endswith(f"_{subject}")] or [subject]
    supplied = [required.supply(draft, name) for name in names]
    return required.supply_all(draft) or any(supplied)


def _mend_module(draft: Draft, module: str) -> bool:
    top, _, inner = module.partition(".")
    own = draft.code.matching(rf"([\w-]+/)+{re.escape(top)}(\.py|/\w+\.py)")
    if own and not inner and draft.starter not in ("compose", "dockerfile"):
        place = own[0].rpartition(f"/{top}")[0]
        path = (draft.template.get("app.environment.PYTHONPATH") or "").split(":")
        if place not in path:
            return draft.template.change("app.environment.PYTHONPATH", ":".join(filter(None, [*path, place])))
    if python_install.add_development_packages(draft):
        return True
    if top in _DJANGO_TOOLS:
        return django_settings.use_plainer_module(draft)
    return python_install.go_back_in_time(draft)


def _create_extension(draft: Draft, name: str) -> bool:
    """One that the project's authors made by hand."""
    run = draft.template.get("migrate.run")
    lines = scripts.run_sql(draft, [f'create extension if not exists "{name}"'])
    if not lines or not isinstance(run, str) or name in run:
        return False
    return draft.template.change("migrate.run", f"{scripts.python(draft, lines).rstrip()} &&\n{run.rstrip()}\n")


def _override_alembic(draft: Draft) -> bool:
    """Its own file may have the URL, which no variable then changes."""
    usual = re.fullmatch(r"(.*) -m alembic(?: -c (\S+))? upgrade head", draft.template.get("migrate.run") or "")
    if not usual:
        return False
    lines = [
        "import os, alembic.command, alembic.config",
        f"config = alembic.config.Config({usual[2] or 'alembic.ini'!r})",
        "config.set_main_option('sqlalchemy.url', os.environ['DATABASE_URL'].replace('%', '%%'))",
        "alembic.command.upgrade(config, 'head')",
    ]
    return draft.template.change("migrate.run", scripts.command(f"{usual[1]} -c", lines))


def _override_database(draft: Draft, additions: Additions) -> bool:
    is_new = django_settings.override(draft, additions, django_settings.DATABASE)
    if is_new:
        accounts.add_seed(draft)  # Those tried so far wrote to another database.
    return is_new


def _add_data_folders(draft: Draft) -> bool:
    """Gives a volume to each folder that git ignores, the checkout lacks and the app's settings name."""
    folder = draft.folder
    ignored = re.findall(
        r"(?m)^/?([a-z]\w*)/?\*?\s*$", folder.read(".gitignore") + "\n" + folder.to(".").read(".gitignore")
    )
    volumes = [
        f"{name}:{WORKSPACE_PATH}/{folder.from_root(name)}"
        for name in dict.fromkeys(ignored)
        if not folder.matching(f"{name}/.*")
        and folder.first(rf"""["']{name}["'/]""", r".*(settings|config|main).*\.py")
    ]
    return (
        bool(volumes)
        and draft.starter not in ("compose", "dockerfile")
        and draft.template.change("app.volumes", volumes)
    )


def _use_driver(draft: Draft, driver: str) -> bool:
    url = wiring.database_url(driver)
    variables = draft.template.get("app.environment") or {}
    names = {"DATABASE_URL"} | {
        name for name, value in variables.items() if re.match(r"postgres[\w+]*://|\$\{DATABASE_URL", value or "")
    }
    draft.database_url = url
    for name in sorted(names):
        draft.set_variable(name, url)
    return any(variables.get(name) != url for name in names)


def _mend_isolation(draft: Draft, additions: Additions, error: OrchError) -> bool:
    if "has not connected" in error.message:
        has_driver = database.DRIVER.search(draft.dependencies)
        return bool(has_driver) and _override_database(draft, additions)
    advice = re.search(r"([A-Z]\w+)\W+(\$\{(?:PGHOST|DATABASE_URL)\})", error.repair)
    return bool(advice and draft.template.change(f"app.environment.{advice[1]}", advice[2]))


def _do_without_image(draft: Draft, error: OrchError) -> bool:
    """One that cannot be had here. The user is told what to put back."""
    mapped = Settings.load().images

    def is_missing(image: str | None) -> bool:
        return bool(image) and f" {mapped.get(image or '', image)} " in error.message

    for name, image in draft.optional.items():
        if is_missing(image):
            return _leave_out(draft, name, f"{image} could not be pulled")
    if draft.is_python and is_missing(draft.template.get("app.image")):
        return app_image.replace_missing(draft)
    postgres = draft.template.get("database.image")
    if draft.starter != "compose" and is_missing(postgres):
        draft.template.drop("database.image")
        draft.guessed = [line for line in draft.guessed if postgres not in line]
        draft.todo.append(f"`database.image` should be {postgres}, which could not be pulled.")
        return True
    return False


def _leave_out(draft: Draft, name: str, reason: str) -> bool:
    """A service that the app does not depend on."""
    del draft.optional[name]
    draft.template.drop(f"services.{name}")
    draft.sharing = [each for each in draft.sharing if each != name]
    for variable in draft.sidecars.pop(name, []):
        draft.template.drop(f"app.environment.{variable}")
    if draft.starter == "compose":
        draft.template.set("compose.exclude", [*(draft.template.get("compose.exclude") or []), name])
    draft.guessed = [line for line in draft.guessed if f"`{name}`" not in line]
    draft.todo.append(f"`{name}` is left out, since {reason}. Add it if the app needs it.")
    return True
