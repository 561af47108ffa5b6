"""Django, FastAPI and Flask projects."""

import posixpath
import re
import shlex

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.scaffold import python_install
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MANIFESTS = r"manage\.py|pyproject\.toml|Pipfile|requirements[\w.-]*\.txt"
_PY = r".*\.py"
_REQUIRES_PYTHON = r"""^(?:requires-python|python_version)\s*=\s*["'](.+?)["']"""


def detect(folder: Folder) -> Draft | None:
    manifests = rf"{MANIFESTS}|requirements/.*\.txt"
    if not folder.matching(manifests):
        return None
    project = next((each for each in folder.upwards() if set(each.matching(manifests)) - {"manage.py"}), folder)
    dependencies = "\n".join(map(project.read, project.matching(manifests))).lower()
    if manage := [file for file, _ in folder.search("django", r"(\w+/)?manage\.py")]:
        draft = _django(folder.to(folder.from_root(posixpath.dirname(manage[0]))))
    elif framework := next((name for name in ("fastapi", "flask") if name in dependencies), None):
        draft = _server(folder, framework, dependencies)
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
        or folder.first(r"^FROM python:(3\.\d+)", "Dockerfile")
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


def _django(folder: Folder) -> Draft:
    draft = Draft.start(folder, "django", framework="Django")
    admin = folder.first(r"""path\(\s*["']([\w/-]+/)["'],\s*admin\.site\.urls""", r"(.*/)?urls\.py")
    unusual_user = folder.first(r"""REQUIRED_FIELDS\b.*[\[(]\s*["'](?!(?:email|username)["'],?\s*[\])])""", _PY)
    if admin and not unusual_user:
        login = {"username": "reviewer@example.test", "password": "fixture"}
        request = {"path": f"/{admin}login/?next=/{admin}", "submit": login}
        draft.checks = [{"name": "login", "http": request, "expect": {"path": f"/{admin}"}}]
        draft.guessed.append(f"The login is the admin site's, at /{admin}, with a superuser that `seed` makes.")
    else:
        draft.template.drop("seed")
    hosts = folder.first(r"""^ALLOWED_HOSTS = \[(\s*["'][^\]]*)\]""", r"(.*/)?settings\.py")
    if hosts and not re.search(r"""["'](\*|\.localhost)["']""", hosts):
        draft.todo.append("Add `.localhost` to Django's ALLOWED_HOSTS: an environment's address is <id>.localhost.")
    if not folder.first(r"(?i)postg|DATABASE_URL|env\.db", r".*(settings|config).*\.py"):
        draft.todo.append("Make Django's DATABASES read DATABASE_URL: its settings do not seem to use Postgres.")
    return draft


def _server(folder: Folder, framework: str, dependencies: str) -> Draft:
    name = "FastAPI" if framework == "fastapi" else "Flask"
    draft = Draft.start(folder, framework, framework=name, port=8000 if framework == "fastapi" else 5000)
    target, is_factory = _entry_point(folder, name)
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
        draft.template.set("migrate.run", f"python -m alembic -c {shlex.quote(settings[0])} upgrade head")
    elif not settings and "[tool.alembic]" not in dependencies:
        draft.template.drop("migrate")
    if re.search("sqlalchemy|sqlmodel|alembic", dependencies):
        written = folder.first(r"postgresql\+(\w+)://", rf"\.env.*|{_PY}")
        if driver := written or next((driver for driver in python_install.DRIVERS if driver in dependencies), None):
            draft.database_url = f"postgresql+{driver}://${{PGUSER}}:${{PGPASSWORD}}@${{PGHOST}}/${{PGDATABASE}}"
    return draft


def _entry_point(folder: Folder, name: str) -> tuple[str | None, bool]:
    """`module:attribute`, and whether that is a factory."""
    patterns = [rf"^(\w+)(?::[^=\n]+)? *= *(?:(?:\w+\.)?{name}|create_app)\(", r"^def (create_app|make_app)\("]
    for is_factory, pattern in zip((False, True), patterns, strict=True):
        for file, found in folder.search(pattern, r"[\w/]+\.py"):
            module = file.removeprefix("src/").removesuffix(".py").removesuffix("/__init__")
            return f"{module.replace('/', '.')}:{found[1]}", is_factory
    return None, False
