"""The `install` step of a Python project: into the image's own Python, so that no environment needs a copy."""

import posixpath
import re
import shlex
import tomllib

from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.images import pins
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

DRIVERS = ("asyncpg", "psycopg2", "psycopg", "pg8000")
_PIP = "pip install"
_REQUIREMENTS = [
    *(f"requirements/{name}.txt" for name in ("local", "dev", "development")),
    "requirements.txt",
    "requirements/base.txt",
]


def add(draft: Draft, project: Folder) -> None:
    """`project` has the lists of dependencies: the app's folder, or one above it."""
    relative = draft.folder.path_to(project)
    enter = "" if relative == "." else f"cd {shlex.quote(relative)} && "
    uv, poetry, pipenv = (f"{enter}{_PIP} --quiet {tool} && " for tool in ("uv", "poetry", "pipenv"))
    extra = _driver_extra(project)
    inputs: list[str] | None
    top = next((each for each in project.upwards() if each.present("uv.lock")), None)
    if top and project.present("pyproject.toml"):
        export = f"uv export --frozen --no-emit-workspace{extra} --quiet -o /tmp/pins.txt"
        run = f"{uv}{export} && uv pip install --system -r /tmp/pins.txt"
        relative = draft.folder.path_to(top)
        inputs = ["uv.lock", *top.matching(r"(.*/)?pyproject\.toml")]
        draft.template.set("install.check", f"{uv}uv lock --check")
    elif project.present("poetry.lock"):
        run = f"{poetry}POETRY_VIRTUALENVS_CREATE=false poetry install --no-root --no-interaction"
        run += extra.replace("--extra", "--extras", 1)
        inputs = ["pyproject.toml", "poetry.lock"]
    elif project.present("Pipfile.lock"):
        run = f"{pipenv}pipenv install --system --deploy --dev"
        inputs = ["Pipfile", "Pipfile.lock"]
    elif files := project.present(*_REQUIREMENTS) or project.matching(r"requirements[\w./-]*\.txt"):
        run = f"{enter}{_PIP} -r {shlex.quote(files[0])}"
        inputs = _read_by_pip(project, files[0])
        if _is_hash_pinned(project.read(files[0])):
            draft.template.set("install.wheels", project.from_root(files[0]), "fetched by the host, and checked")
    elif project.present("pyproject.toml"):
        run = f"{uv}uv pip install --system -r pyproject.toml{extra}"
        inputs = ["pyproject.toml"]
    else:
        draft.template.drop("install")
        draft.todo.append("Add `install`: no list of Python dependencies was found.")
        return
    draft.install(run, inputs and [posixpath.join(relative, name) for name in inputs])


def add_package(draft: Draft, package: str) -> bool:
    """Installs one that the project's lists lack. Returns whether that is new."""
    added = _extend(draft, shlex.quote(package))
    if added:
        draft.todo.append(f"`install` adds {package}, which the project's dependencies lack. Add it to them.")
    return added


def add_development_packages(draft: Draft) -> bool:
    """Installs a list of them that lies beside the main one. Returns whether that is new."""
    for name in draft.folder.matching(r"requirements[._-](dev|development|local)\w*\.txt|dev[_-]requirements\.txt"):
        inputs = draft.template.get("install.inputs")
        if _extend(draft, f"-r {shlex.quote(name)}"):
            more = [*draft.folder.matching(r"(requirements|constraints)[\w./-]*\.txt"), name]
            if inputs:
                draft.template.set("install.inputs", list(dict.fromkeys([*inputs, *map(draft.folder.from_root, more)])))
            return True
    return False


def _extend(draft: Draft, arguments: str) -> bool:
    run = draft.template.get("install.run")
    if not draft.is_python or not run or f"{_PIP} {arguments}" in run:
        return False
    run = f"({run})" if run.startswith("cd ") else run
    draft.template.set("install.run", f"{run} && {_PIP} {arguments}")
    draft.template.drop("install.wheels")  # With it, pip has no index.
    return True


def _driver_extra(project: Folder) -> str:
    """The option that brings in the Postgres driver, where the project has it only as an extra."""
    try:
        extras = tomllib.loads(project.read("pyproject.toml"))["project"]["optional-dependencies"].items()
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""
    with_driver = [(len(str(needs)), name) for name, needs in extras if re.search("|".join(DRIVERS), str(needs))]
    return f" --extra {shlex.quote(min(with_driver)[1])}" if with_driver else ""


def _read_by_pip(project: Folder, name: str) -> list[str] | None:
    """What pip needs for a requirements file, or None if it installs from the project's own source."""
    is_nested = re.search(r"(?m)^(-[rc]|--requirement|--constraint)", project.read(name))
    lists = project.matching(r"(requirements|constraints)[\w./-]*\.txt") if is_nested else [name]
    text = "\n".join(map(project.read, lists))
    if re.search(r"(?m)^(-e\s+)?\.", text):
        return None
    folders = re.findall(r"(?m)^(?:-f|--find-links)[ =]\s*(?:\./)?(\w[\w./-]*)\s*$", text)
    return lists + folders + re.findall(r"(?m)^\w[\w./+-]*\.(?:whl|tar\.gz)\b", text)


def _is_hash_pinned(text: str) -> bool:
    """Whether `install.wheels` would take the file: one that names an index, say, is left to the container's pip."""
    try:
        return bool(pins.read(text.encode(), {}))
    except OrchError:
        return False
