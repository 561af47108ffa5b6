"""Django, FastAPI and Flask projects."""

import posixpath
import re
import shlex

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.scaffold import devcontainer, python_install
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MANIFESTS = r"manage\.py|pyproject\.toml|Pipfile|requirements[\w.-]*\.txt"
_PY = r".*\.py"
_REQUIRES_PYTHON = r"""^(?:requires-python|python_version)\s*=\s*["'](.+?)["']"""


def detect(folder: Folder, only: str | None = None) -> Draft | None:
    """`only` names the framework, for a project that has several among its dependencies."""
    manifests = rf"{MANIFESTS}|requirements/.*\.txt"
    if not folder.matching(manifests):
        return None
    project = next((each for each in folder.upwards() if set(each.matching(manifests)) - {"manage.py"}), folder)
    dependencies = "\n".join(map(project.read, project.matching(manifests))).lower()
    manage = [file for file, _ in folder.search("django", r"(\w+/)?manage\.py")]
    servers = [name for name in ("fastapi", "flask") if name in dependencies and only in (None, name)]
    if manage and only in (None, "django"):
        draft = Draft.start(folder.to(folder.from_root(posixpath.dirname(manage[0]))), "django", framework="Django")
        draft.template.drop("seed")
    elif servers:
        draft = _server(folder, servers[0], dependencies)
    else:
        return None
    draft.dependencies = dependencies
    draft.serve(_image(project, dependencies))
    python_install.add(draft, project)
    if draft.folder.matching(r"src/.*\.py"):
        draft.template.set("app.environment.PYTHONPATH", "src")
    return draft


def _image(folder: Folder, dependencies: str) -> str:
    version = (
        folder.pinned_version("python", ".python-version", "runtime.txt")
        or folder.first(r"^FROM \S*python:?(3\.\d+)", r"(.*/)?Dockerfile")
        or devcontainer.runtime_version(folder, "python", r"3\.\d+")
        or _newest(folder.first(_REQUIRES_PYTHON, "pyproject.toml|Pipfile") or "")
    )
    # Without its binary wheel psycopg needs a compiler or libpq, which only the full image has.
    compiles = re.search(r"psycopg", dependencies) and not re.search(r"psycopg.*binary", dependencies)
    return f"python:{version}" + ("" if compiles or "git+" in dependencies else "-slim")


def _newest(wanted: str) -> str:
    try:
        allowed = SpecifierSet(f"=={wanted}.*" if wanted[:1].isdigit() else wanted)
    except InvalidSpecifier:
        return "3.13"
    versions = [f"3.{minor}" for minor in (13, 14, 12, 11, 10, 9, 8)]
    return next((each for each in versions if any(f"{each}.{patch}" in allowed for patch in range(30))), "3.13")


def database_url(driver: str) -> str:
    return f"postgresql+{driver}://${{PGUSER}}:${{PGPASSWORD}}@${{PGHOST}}/${{PGDATABASE}}"


def _server(folder: Folder, framework: str, dependencies: str) -> Draft:
    name = "FastAPI" if framework == "fastapi" else "Flask"
    draft = Draft.start(folder, framework, framework=name, port=8000 if framework == "fastapi" else 5000)
    target, is_factory = _entry_point(folder, name)
    draft.entry = target or ""
    draft.is_factory = is_factory
    if not target:
        draft.todo.append(f"Check `app.command`: no {name} app was found in the source.")
    elif framework == "fastapi":
        server = f"python -m uvicorn {target}{' --factory' if is_factory else ''}"
        draft.template.set("app.command", f"{server} --host 0.0.0.0 --port {draft.port}")
    else:
        draft.template.set("app.command", f"python -m flask --app {target} run --host 0.0.0.0 --port {draft.port}")

    settings = folder.matching(r"(.*/)?alembic\.ini")[:1]
    if settings and target and re.search("flask[-_]migrate", dependencies):
        place = posixpath.dirname(settings[0])
        option = "" if place in ("", "migrations") else f" --directory {shlex.quote(place)}"
        draft.template.set("migrate.run", f"python -m flask --app {target} db upgrade{option}")
    elif settings and settings != ["alembic.ini"]:
        draft.template.set("migrate.run", _alembic_elsewhere(folder, settings[0]))
    elif not settings and "[tool.alembic]" not in dependencies:
        draft.template.drop("migrate")
    if re.search("sqlalchemy|sqlmodel|alembic", dependencies) and (driver := _driver(folder, dependencies)):
        draft.database_url = database_url(driver)
    return draft


def _alembic_elsewhere(folder: Folder, settings: str) -> str:
    """Alembic takes `script_location` from the working folder, which may be meant to be the file's own."""
    place = posixpath.dirname(settings)
    location = folder.first(r"^script_location\s*=\s*(\S+)", re.escape(settings)) or ""
    if folder.present(posixpath.normpath(f"{place}/{location}/env.py")):
        return f"cd {shlex.quote(place)} && python -m alembic upgrade head"
    return f"python -m alembic -c {shlex.quote(settings)} upgrade head"


def _driver(folder: Folder, dependencies: str) -> str | None:
    """The installed one that suits the app's engine. A URL in a sample or a comment may name another."""
    installed = [name for name in python_install.DRIVERS if re.search(rf"\b{name}\b", dependencies)]
    is_async = bool(folder.first(r"create_async_engine|async_engine_from_config", _PY))
    is_sync = bool(folder.first(r"\bcreate_engine\(|\bSQLAlchemy\(", _PY))
    if is_async:
        installed = [name for name in installed if name in ("asyncpg", "psycopg")]
    elif is_sync:
        installed = [name for name in installed if name != "asyncpg"]
    written = folder.first(r"postgresql\+(\w+)://", rf"\.env.*|{_PY}")
    return written if written in installed else next(iter(installed), None)


def _entry_point(folder: Folder, name: str) -> tuple[str | None, bool]:
    """`module:attribute`, and whether that is a factory."""
    patterns = [
        rf"^(\w+)(?::[^=\n]+)? *= *(?:(?:\w+\.)?{name}|(?:create|make|get|build)_app\w*)\(",
        r"^def (create_app|make_app)\(",
    ]
    for is_factory, pattern in zip((False, True), patterns, strict=True):
        for file, found in folder.search(pattern, r"[\w/]+\.py"):
            return f"{folder.module(file)}:{found[1]}", is_factory
    return None, False
