"""Changes a draft for the cause of its failure. No repair here touches a check."""

import re

from orchestrator.core.diagnosis import Cause, diagnose
from orchestrator.core.errors import OrchError
from orchestrator.core.settings import Settings
from orchestrator.plan.services import WORKSPACE_PATH
from orchestrator.scaffold import accounts, database, django_settings, python, python_install, wiring
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.draft import Draft

# A module's name is no safe guide to its package, so only these are ever installed.
_PACKAGES = {
    "psycopg2": "psycopg2-binary",
    "psycopg": "psycopg[binary]",
    "asyncpg": "asyncpg",
    "pkg_resources": "setuptools<81",
    "httpx": "httpx",
    "uvicorn": "uvicorn",
    "greenlet": "greenlet",
}
_STAND_INS = {
    r".*(SECRET|KEY|TOKEN|PASSWORD|SALT)\w*": wiring.PLACEHOLDER,
    r".*EMAIL(_FROM|_ADDRESS)?": accounts.EMAIL,
    r".*SENTRY_DSN": "",
}
# These have wheels for every Python of their day, so one that is being compiled is older than the image's.
_LACKS_WHEEL = re.compile(
    r"(?i)(failed to build|failed building wheel for|no matching distribution found for) [^\n]*"
    r"(psycopg2?.binary|asyncpg|greenlet|pydantic.core|pillow|numpy|lxml|cffi)"
)
_OLDEST_PYTHON = 9


def mend(draft: Draft, additions: Additions, error: OrchError) -> bool:
    """Returns whether there is anything new to try."""
    if error.code == "install-failed" and _LACKS_WHEEL.search(error.output) and _earlier_python(draft):
        return True
    cause = diagnose(error.output)
    if cause and _mend_cause(draft, additions, cause):
        return True
    if error.code == "seed-failed":
        return accounts.next_seed(draft)
    if error.code == "runtime-missing":
        return _leave_out_service(draft, error)
    if error.code == "install-failed" and re.search(
        r"(?i)failed (to build|building)|build wheel|metadata-gen|PEP517 build", error.output
    ):
        return _full_image(draft) or _earlier_python(draft)
    if error.code == "isolation-failed":
        return _mend_isolation(draft, additions, error)
    if error.code == "start-failed" and (listens := re.search(r"^app did not .* It listens on (\d+)", error.message)):
        return _set(draft, "app.port", int(listens[1]))
    return False


def _mend_cause(draft: Draft, additions: Additions, cause: Cause) -> bool:
    match cause.kind:
        case "variable":
            return _supply(draft, cause.subject)
        case "database-address" | "database-login" | "database-tls":
            return _override_database(draft, additions)
        case "https":
            return django_settings.override(draft, additions, django_settings.PLAIN_HTTP)
        case "host-name":
            return django_settings.override(draft, additions, django_settings.HOSTS)
        case "driver" | "module" if cause.subject in _PACKAGES:
            return python_install.add_package(draft, _PACKAGES[cause.subject])
        case "module":
            return python_install.add_development_packages(draft)
        case "async-driver":
            return _use_driver(draft, "psycopg")
        case "sync-driver":
            return _use_driver(draft, "asyncpg")
        case "system-library" | "git":
            return _full_image(draft)
        case "new-python":
            return _earlier_python(draft)
        case "postgres-app":
            return django_settings.override(draft, additions, django_settings.POSTGRES_APP)
        case "folder":
            return _add_data_folders(draft)
        case "static-files" if draft.starter == "django":
            collect = "python manage.py collectstatic --noinput && "
            return _set(draft, "app.command", collect + draft.template.get("app.command").removeprefix(collect))
    return False


def _set(draft: Draft, path: str, value: object) -> bool:
    is_new = bool(draft.template.get(path) != value)
    draft.template.set(path, value)
    return is_new


def _supply(draft: Draft, name: str) -> bool:
    """From what its name means, from a dotenv file that the repository has, or as a stand-in for a credential."""
    if draft.template.get(("app", "environment", name)) is not None:
        return False
    if value := wiring.usual_value(draft, name):
        draft.set_variable(name, value)
        return True
    if draft.starter != "compose" and wiring.load_file_with(draft, name):
        return True
    for pattern, stand_in in _STAND_INS.items():
        if re.fullmatch(pattern, name):
            draft.set_variable(name, stand_in)
            draft.todo.append(f"{name} is a stand-in. If the app needs the real one, name it in `app.passEnv` instead.")
            return True
    return False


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
    return bool(volumes) and draft.starter not in ("compose", "dockerfile") and _set(draft, "app.volumes", volumes)


def _use_driver(draft: Draft, driver: str) -> bool:
    url = python.database_url(driver)
    variables = draft.template.get("app.environment") or {}
    names = {"DATABASE_URL"} | {
        name for name, value in variables.items() if re.match(r"postgres|\$\{DATABASE_URL", value)
    }
    draft.database_url = url
    for name in sorted(names):
        draft.set_variable(name, url)
    return any(variables.get(name) != url for name in names)


def _full_image(draft: Draft) -> bool:
    image = draft.template.get("app.image") or ""
    return image.endswith("-slim") and _change_image(draft, image.removesuffix("-slim"))


def _earlier_python(draft: Draft) -> bool:
    found = re.fullmatch(r"python:3\.(\d+)(.*)", draft.template.get("app.image") or "")
    if not found or int(found[1]) <= _OLDEST_PYTHON:
        return False
    return _change_image(draft, f"python:3.{int(found[1]) - 1}{found[2]}")


def _change_image(draft: Draft, image: str) -> bool:
    old = draft.template.get("app.image")
    draft.guessed = [line.replace(f" {old},", f" {image},") for line in draft.guessed]
    return _set(draft, "app.image", image)


def _mend_isolation(draft: Draft, additions: Additions, error: OrchError) -> bool:
    if "has not connected" in error.message:
        has_driver = database.DRIVER.search(draft.dependencies)
        return bool(has_driver) and _override_database(draft, additions)
    advice = re.search(r"([A-Z]\w+)\W+(\$\{(?:PGHOST|DATABASE_URL)\})", error.repair)
    return bool(advice and _set(draft, f"app.environment.{advice[1]}", advice[2]))


def _leave_out_service(draft: Draft, error: OrchError) -> bool:
    """One whose image cannot be had here, and that the app does not depend on. The user is told to put it back."""
    mapped = Settings.load().images
    for name, image in draft.optional.items():
        if f" {mapped.get(image, image)} " not in error.message:
            continue
        del draft.optional[name]
        draft.template.drop(f"services.{name}")
        for variable in draft.sidecars.pop(name, []):
            draft.template.drop(f"app.environment.{variable}")
        if draft.starter == "compose":
            draft.template.set("compose.exclude", [*(draft.template.get("compose.exclude") or []), name])
        draft.guessed = [line for line in draft.guessed if f"`{name}`" not in line]
        draft.todo.append(f"`{name}` is left out, since {image} could not be pulled. Add it if the app needs it.")
        return True
    return False
