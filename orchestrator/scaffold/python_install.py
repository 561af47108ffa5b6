"""The `install` step of a Python project: into the image's own Python, so that no environment needs a copy."""

import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator
from datetime import date, timedelta
from functools import reduce
from operator import getitem
from typing import Any

from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.images import pins
from orchestrator.scaffold import python_version
from orchestrator.scaffold.draft import Draft, Install
from orchestrator.scaffold.folder import Folder

DRIVERS = ("asyncpg", "psycopg2", "psycopg", "pg8000")
_PIP = "pip install"
_UV = f"{_PIP} --quiet uv && "
_UV_PIP = "uv pip install --system"
_INSTALL_PINS = f"{_UV_PIP} --no-deps -r /tmp/pins.txt"
_FOR_DEVELOPMENT = r"(requirements[._/-](dev|local|test)\w*|(dev|test)[_-]requirements)\.txt"
_REQUIREMENTS = [
    *(f"requirements/{name}.txt" for name in ("local", "dev", "development")),
    "requirements.txt",
    "requirements/base.txt",
    "requirements/common.txt",
]
_EARLIEST = date(2019, 3, 1)
"""uv builds with no setuptools before 40.8."""
_RECENT = timedelta(days=90)


def add(draft: Draft, project: Folder) -> None:
    """`project` has the lists of dependencies: the app's folder, or one above it."""
    draft.project = project
    draft.installs = list(_installs(project))
    if not next_install(draft):
        draft.template.drop("install")
        draft.todo.append("Add `install`: no list of Python dependencies was found.")


def next_install(draft: Draft) -> bool:
    """Puts the next way to install in the contract. Returns whether there was one."""
    if not draft.installs or not draft.project:
        return False
    install = draft.installs.pop(0)
    relative = draft.folder.path_to(draft.project)
    enter = "" if relative == "." else f"cd {shlex.quote(relative)} && "
    draft.install(enter + install.run, install.inputs and [posixpath.join(relative, name) for name in install.inputs])
    draft.template.drop("install.check")
    draft.template.drop("install.wheels")
    if install.check:
        draft.template.set("install.check", enter + install.check)
    if install.wheels:
        draft.template.set(
            "install.wheels", draft.project.from_root(install.wheels), "fetched by the host, and checked"
        )
    draft.todo = [line for line in draft.todo if not line.startswith("`install`")]
    if install.todo:
        draft.todo.append(install.todo)
    return True


def other_install(draft: Draft) -> bool:
    """As `next_install`, but passes over one that only leaves out the lockfile's check, which did not fail."""
    if draft.template.get("install.check"):
        draft.installs.pop(0)
    return next_install(draft)


def _installs(project: Folder) -> Iterator[Install]:
    """From its lockfile, then from its other lists, and last without the lockfile, which may be out of date."""
    extra = _driver_extra(project)
    unlocked = []
    top = next((each for each in project.upwards() if each.present("uv.lock")), None)
    if top and project.present("pyproject.toml"):
        names = ["uv.lock", *top.matching(r"(.*/)?pyproject\.toml")]
        inputs = [posixpath.join(project.path_to(top), name) for name in names]
        export = f"uv export --frozen --no-emit-workspace{extra} --quiet -o /tmp/pins.txt"
        run = f"{_UV}{export} && {_INSTALL_PINS}"
        yield Install(run, inputs, check=f"{_UV}uv lock --check")
        yield Install(run, inputs, todo="`install` does not check uv.lock, which failed `uv lock --check`. Update it.")
        lean = "`install` does without the development dependencies, with which it failed."
        yield Install(run.replace(" --frozen ", " --frozen --no-default-groups "), inputs, todo=lean)
    elif project.present("poetry.lock"):
        yield Install(_poetry(project, extra), ["pyproject.toml", "poetry.lock"])
        stale = "`install` does without poetry.lock, with which it failed. Update that file."
        unlocked.append(Install(_poetry(project, extra), ["pyproject.toml"], todo=stale))
    elif project.present("Pipfile.lock"):
        export = f"{_UV}uvx pipenv requirements --dev > /tmp/pins.txt"
        yield Install(f"{export} && {_INSTALL_PINS}", ["Pipfile", "Pipfile.lock"])
    files = project.present(*_REQUIREMENTS) or project.matching(r"requirements[\w./-]*\.txt")
    for name in files[:2]:
        wheels = name if _is_hash_pinned(project.read(name)) else ""
        yield Install(f"{_PIP} -r {shlex.quote(name)}", _read_by_pip(project, name), wheels=wheels)
    yield from unlocked
    if project.first(r"^(dependencies|dynamic)\s*=", r"pyproject\.toml"):
        is_dynamic = project.first(r"^dynamic\s*=.*dependencies", r"pyproject\.toml")
        yield Install(f"{_UV}{_UV_PIP} -r pyproject.toml{extra}", None if is_dynamic else ["pyproject.toml"])
    elif not unlocked and project.first(r"^\[tool\.poetry", r"pyproject\.toml"):
        yield Install(_poetry(project, extra), ["pyproject.toml"])
    elif project.present("setup.py"):
        yield Install(f"{_UV}{_UV_PIP} -r setup.py", None)
    elif project.present("Pipfile"):
        export = f"{_UV}uvx pipenv lock && uvx pipenv requirements --dev > /tmp/pins.txt"
        yield Install(f"{export} && {_INSTALL_PINS}", ["Pipfile"])


def _poetry(project: Folder, extra: str) -> str:
    """Poetry only writes out the pins. Its own installer would share a Python with what it installs, and break."""
    is_first = project.present("poetry.lock") and not project.first(r"by Poetry [2-9]", r"poetry\.lock")
    poetry = "uvx --with poetry-plugin-export " + ("--from 'poetry<2' poetry" if is_first else "poetry")
    groups = ",".join(_poetry_groups(project))
    options = f"--without-hashes{groups and f' --with {shlex.quote(groups)}'}{extra.replace('--extra', '--extras', 1)}"
    return f"{_UV}{poetry} export {options} -o /tmp/pins.txt && {_INSTALL_PINS}"


def add_package(draft: Draft, package: str) -> bool:
    """Installs one that the project's lists lack. Returns whether that is new."""
    added = _extend(draft, shlex.quote(package))
    if added:
        draft.todo.append(f"`install` adds {package}, which the project's dependencies lack. Add it to them.")
    return added


def add_development_packages(draft: Draft) -> bool:
    """Installs a list of them that lies beside the main one. Returns whether that is new."""
    project = draft.project
    if not project:
        return False
    for name in project.matching(_FOR_DEVELOPMENT):
        if name in _REQUIREMENTS and not project.matching(r"\w+\.lock"):  # It is in use, or has failed.
            continue
        inputs = draft.template.get("install.inputs")
        path = posixpath.normpath(posixpath.join(draft.folder.path_to(project), name))
        if _extend(draft, f"-r {shlex.quote(path)}"):
            more = _read_by_pip(project, name)
            _see(draft, inputs and more and [*inputs, *map(project.from_root, more)])
            return True
    run = _run(draft)
    groups = " --group dev" if "dev" in _table(project, "dependency-groups") else ""
    extras = " --extra dev" if "dev" in _extras(project) else ""
    listed = "-r pyproject.toml"
    return f"{listed}{groups}{extras}" not in run and _change(draft, run.replace(listed, f"{listed}{groups}{extras}"))


def add_own_package(draft: Draft) -> bool:
    """For code that asks for its own version or entry points. Returns whether that is new."""
    if not draft.project or not draft.project.present("pyproject.toml", "setup.py"):
        return False
    added = _extend(draft, f"--no-deps -e {shlex.quote(draft.folder.path_to(draft.project))}")
    if added:
        _see(draft, None)
    return added


def add_system_packages(draft: Draft, packages: str) -> bool:
    """Debian's, as the official Python images are. Returns whether that is new."""
    command = f"apt-get update -qq && apt-get install -qq -y --no-install-recommends {packages}"
    run = _run(draft)
    return bool(run) and command not in run and _change(draft, f"{command} && {run}")


def use_earlier_setuptools(draft: Draft) -> bool:
    """For an old package whose setup.py needs what setuptools has dropped since. Returns whether that is new."""
    run = _run(draft)
    limit = "echo 'setuptools<70' > /tmp/build.txt && export UV_BUILD_CONSTRAINT=/tmp/build.txt"
    return _UV_PIP in run and limit not in run and _change(draft, f"{limit} && {run}")


def go_back_in_time(draft: Draft) -> bool:
    """Takes what the lists leave open as it was when they last changed. Returns whether that is new."""
    run = _run(draft)
    if not draft.project or "--exclude-newer" in run or draft.template.get("install.wheels"):
        return False
    day = max(python_version.last_change(draft.project) + timedelta(days=1), _EARLIEST)
    dated = f"{_UV_PIP} --exclude-newer {day} -r "
    older = run.replace(f"{_UV_PIP} -r ", dated)
    older = re.sub(rf"(?<!uv ){_PIP} -r ", _UV + dated, older)
    if date.today() - day < _RECENT or not _change(draft, older):
        return False
    draft.todo.append(f"`install` takes no release after {day}, since the app fails with later ones. Pin them.")
    return True


def _run(draft: Draft) -> str:
    return (draft.template.get("install.run") or "") if draft.is_python else ""


def _change(draft: Draft, run: str) -> bool:
    return bool(run) and draft.template.change("install.run", run)


def _see(draft: Draft, inputs: list[str] | None) -> None:
    if inputs:
        draft.template.set("install.inputs", list(dict.fromkeys(inputs)))
    else:
        draft.install(_run(draft), None)


def _extend(draft: Draft, arguments: str) -> bool:
    run = _run(draft)
    if not run or arguments in [part.partition(" install ")[2] for part in run.replace(")", "").split(" && ")]:
        return False
    run = f"({run})" if re.search(r"(^|&& )cd ", run) else run
    draft.template.drop("install.wheels")  # With it, pip has no index.
    return _change(draft, f"{run} && {_PIP} {arguments}")


def _table(project: Folder, *path: str) -> dict[str, Any]:
    """One of pyproject.toml's, or an empty one."""
    try:
        return dict(reduce(getitem, path, tomllib.loads(project.read("pyproject.toml"))))
    except (ValueError, LookupError, TypeError):
        return {}


def _extras(project: Folder) -> dict[str, Any]:
    return _table(project, "project", "optional-dependencies") or _table(project, "tool", "poetry", "extras")


def _poetry_groups(project: Folder) -> list[str]:
    """Those that `poetry install` takes."""
    groups: dict[str, object] = {"dev": {}} if _table(project, "tool", "poetry", "dev-dependencies") else {}
    groups |= _table(project, "tool", "poetry", "group")
    return [name for name in groups if not _table(project, "tool", "poetry", "group", name).get("optional")]


def _driver_extra(project: Folder) -> str:
    """The option that brings in the Postgres driver, where the project has it only as an extra."""
    extras = _extras(project).items()
    with_driver = [(len(str(needs)), name) for name, needs in extras if re.search("|".join(DRIVERS), str(needs))]
    return f" --extra {shlex.quote(min(with_driver)[1])}" if with_driver else ""


def _read_by_pip(project: Folder, name: str) -> list[str] | None:
    """What pip needs for a requirements file, or None if it installs from the project's own source."""
    lists = [name]
    for each in lists:
        for named in re.findall(r"(?m)^(?:-[rc]|--requirement|--constraint)[ =]*([\w./-]+)(?!\S)", project.read(each)):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(each), named))
            lists += [path] if path not in lists and project.read(path) else []
    text = "\n".join(map(project.read, lists))
    if re.search(r"(?m)^(-e\s*)?(\.|file:)", text):
        return None
    folders = re.findall(r"(?m)^(?:-f|--find-links)[ =]\s*(?:\./)?(\w[\w./-]*)\s*$", text)
    return lists + folders + re.findall(r"(?m)^\w[\w./+-]*\.(?:whl|tar\.gz)\b", text)


def _is_hash_pinned(text: str) -> bool:
    """Whether `install.wheels` would take the file: one that names an index, say, is left to the container's pip."""
    try:
        return bool(pins.read(text.encode(), {}))
    except OrchError:
        return False
