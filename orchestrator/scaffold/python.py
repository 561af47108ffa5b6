"""Django, FastAPI and Flask projects."""

import posixpath
import re
import shlex

from orchestrator.scaffold import python_install, python_version, scripts, wiring
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MANIFESTS = r"manage\.py|pyproject\.toml|setup\.py|Pipfile|requirements[\w.-]*\.txt"
_PY = r".*\.py"
_CREATE_ALL = [
    "extension = app.extensions['sqlalchemy']",
    "with app.app_context():",
    "    getattr(extension, 'db', extension).create_all()",  # Before its version 3, the extension held the database.
]
_USUAL_ENTRIES = ("wsgi", "asgi", "main", "app", "application", "run", "server", "manage", "__init__")
_DEPLOYMENT = r"\.flaskenv|\.env.*|Procfile.*|(.*/)?(Dockerfile.*|[^/]*\.sh|[^/]*compose[^/]*\.ya?ml)|README.*"


def detect(folder: Folder, only: str | None = None) -> Draft | None:
    """`only` names the framework, for a project that has several among its dependencies."""
    if not folder.matching(rf"{MANIFESTS}|requirements/.*\.txt"):
        return None
    manage = [file for file, _ in folder.search("django|DJANGO", r"([\w-]+/)?manage\.py")]
    code = folder.to(folder.from_root(posixpath.dirname(manage[0]))) if manage else folder
    project = next(filter(_lists_dependencies, code.upwards()), folder)
    dependencies = "\n".join(map(project.read, project.matching(python_version.LISTS))).lower()
    servers = [name for name in ("fastapi", "flask") if name in dependencies and only in (None, name)]
    if manage and only in (None, "django"):
        draft = Draft.start(code, "django", framework="Django")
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


def _lists_dependencies(folder: Folder) -> bool:
    """A pyproject.toml may hold only the settings of tools."""
    declares = folder.first(r"dependencies|install_requires", r"pyproject\.toml|setup\.(py|cfg)")
    return bool(declares or folder.matching(r"Pipfile|requirements[\w./-]*\.txt"))


def _image(folder: Folder, dependencies: str) -> str:
    version = python_version.choose(folder)
    # Without its binary wheel psycopg needs a compiler or libpq, which only the full image has.
    compiles = re.search(r"psycopg", dependencies) and not re.search(r"psycopg.*binary", dependencies)
    return f"python:{version}" + ("" if compiles or "git+" in dependencies else "-slim")


def _server(folder: Folder, framework: str, dependencies: str) -> Draft:
    name = "FastAPI" if framework == "fastapi" else "Flask"
    draft = Draft.start(folder, framework, framework=name, port=8000 if framework == "fastapi" else 5000)
    target, is_factory = _entry_point(folder, name)
    draft.entry = target or ""
    draft.is_factory = is_factory
    flask = f"FLASK_APP={target} python -m flask"  # `--app` came with Flask 2.2.
    if not target:
        draft.todo.append(f"Check `app.command`: no {name} app was found in the source.")
    elif framework == "fastapi":
        server = f"python -m uvicorn {target}{' --factory' if is_factory else ''}"
        draft.template.set("app.command", f"{server} --host 0.0.0.0 --port {draft.port}")
    else:
        draft.template.set("app.command", f"{flask} run --host 0.0.0.0 --port {draft.port}")

    settings = folder.matching(r"(.*/)?alembic\.ini")[:1]
    has_revisions = folder.matching(r"(.*/)?versions/.*\.py")
    if not has_revisions and target and re.search("flask[-_]sqlalchemy", dependencies):
        draft.template.set("migrate.run", scripts.python(draft, [*scripts.load_app(draft), *_CREATE_ALL]))
    elif settings and target and re.search("flask[-_]migrate", dependencies):
        place = posixpath.dirname(settings[0])
        option = "" if place in ("", "migrations") else f" --directory {shlex.quote(place)}"
        draft.template.set("migrate.run", f"{flask} db upgrade{option}")
    elif "[tool.aerich]" in dependencies or folder.present("aerich.ini"):
        draft.template.set("migrate.run", "aerich upgrade")
    elif settings and settings != ["alembic.ini"]:
        draft.template.set("migrate.run", _alembic_elsewhere(folder, settings[0]))
    elif not settings and "[tool.alembic]" not in dependencies:
        draft.template.drop("migrate")
    if re.search("sqlalchemy|sqlmodel|alembic", dependencies) and (driver := _driver(folder, dependencies)):
        draft.database_url = wiring.database_url(driver)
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
    is_async = bool(folder.first(r"create_async_engine|AsyncEngine\(|async_engine_from_config", _PY))
    is_sync = bool(folder.first(r"\bcreate_engine\(|\bSQLAlchemy\(", _PY))
    if is_async:
        installed = [name for name in installed if name in ("asyncpg", "psycopg")]
    elif is_sync:
        installed = [name for name in installed if name != "asyncpg"]
    written = folder.first(r"postgresql\+(\w+)://", rf"\.env.*|{_PY}")
    return written if written in installed else next(iter(installed), None)


def _entry_point(folder: Folder, name: str) -> tuple[str | None, bool]:
    """`module:attribute`, and whether that is a factory."""
    made = rf"^(\w+)(?::[^=\n]+)? *= *(?:\w+\.)?(?:{name}|(?:create|make|get|build|init)_\w*app\w*)\("
    found = [(file, each[1], False) for file, each in folder.search(made, r"[\w/]+\.py")]
    factory = r"^def ((?:create|make|get)_app(?:lication)?)\("
    found += [(file, each[1], True) for file, each in folder.search(factory, r"[\w/]+\.py")]

    def rank(candidate: tuple[str, str, bool]) -> tuple[bool, ...]:
        file, attribute, is_factory = candidate
        module = folder.module(file)
        named = (
            rf"\b{re.escape(module)}:{attribute}\b|FLASK_APP[=: ]+\W?(?:{re.escape(file)}|{re.escape(module)}(?![\w.]))"
        )
        is_usual = posixpath.basename(file).removesuffix(".py") in _USUAL_ENTRIES
        is_script = bool(re.search(r"(^|/)(scripts?|migrations|tools)/", file))
        return (not folder.first(named, _DEPLOYMENT), is_script, is_factory, not is_usual)

    if not found:
        return None, False
    file, attribute, is_factory = min(found, key=rank)
    return f"{folder.module(file)}:{attribute}", is_factory
