"""Which Python a project runs on: the one that it states, or else one as old as its pinned dependencies."""

import re
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.scaffold import devcontainer
from orchestrator.scaffold.folder import Folder

DEFAULT = 13
OLDEST = 8
LISTS = r"pyproject\.toml|setup\.(py|cfg)|Pipfile|requirements[\w./-]*\.txt"
_LOCKS = r"uv\.lock|poetry\.lock|Pipfile\.lock"
_REQUIRED = r"""^\s*(?:requires-python|python_version|python_requires|python)\s*=\s*["']?([\d<>=~^!][^"'\n]*)"""
_NEWEST_FOR = {
    # By framework, the minor version of the newest Python that the releases before each of these run on.
    "django": {(2, 2): 8, (3, 2): 9, (4, 1): 10, (4, 2): 11, (5, 1): 12},
    "flask": {(2, 0): 9, (2, 2): 10, (3, 0): 11},
    "fastapi": {(0, 70): 9, (0, 86): 10, (0, 104): 11, (0, 115): 12},
}


def choose(project: Folder) -> str:
    if pinned := project.pinned_version("python", ".python-version", "runtime.txt"):
        return pinned
    allowed = _allowed(project.first(_REQUIRED, r"pyproject\.toml|Pipfile|setup\.(py|cfg)") or "")
    in_image = project.first(r"^(?:FROM \S*python:?|ARG PYTHON_VERSION=\W?)(3\.\d+)", r"(.*/)?Dockerfile[\w.-]*")
    stated = in_image or devcontainer.runtime_version(project, "python", r"3\.\d+")
    if stated and (not allowed or int(stated[2:]) in allowed):
        return stated
    newest = _newest_for_pins(project)
    minor = min(allowed or [newest], key=lambda each: (each > newest, abs(each - newest)))
    return f"3.{minor}"


def last_change(project: Folder) -> date:
    """When its dependencies were last chosen."""
    return project.last_change(project.matching(_LOCKS) or project.matching(LISTS))


def _allowed(wanted: str) -> list[int]:
    """The minor versions that a requirement allows, in pip's form or in Poetry's. Empty if it says nothing."""
    wanted = re.sub(r"^\^", ">=", wanted.strip())
    wanted = re.sub(r"^~?(3\.\d+)(\.[\d*]+)?$", r"==\1.*", wanted)
    try:
        allowed = SpecifierSet(wanted)
    except InvalidSpecifier:
        return []
    minors = range(6, 20) if wanted else ()
    return [minor for minor in minors if any(f"3.{minor}.{patch}" in allowed for patch in range(30))]


def _newest_with_wheels(lock: str) -> list[int]:
    """For each compiled package whose files a lockfile lists, the newest Python that it has a wheel for."""
    portable = set(re.findall(r"""["/]([\w.]+)-[\w.]+-(?:py3-none|cp3\d+-abi3)-""", lock))
    newest: dict[str, int] = {}
    for name, minor in re.findall(r"""["/]([\w.]+)-[\w.]+-cp3(\d+)-cp3""", lock):
        if name not in portable and not name.startswith(("backports", "typed_ast")):  # Only old Pythons get those.
            newest[name] = max(int(minor), newest.get(name, 0))
    return [minor for minor in newest.values() if minor >= OLDEST]


def _newest_for_pins(project: Folder) -> int:
    """A Python comes out each October, 3.13 in 2024, and compiled packages have wheels for it by the new year."""
    text = "\n".join(map(project.read, project.matching(f"{_LOCKS}|{LISTS}"))).lower()
    if "==" not in text and not project.matching(_LOCKS):
        return DEFAULT
    limits = [DEFAULT, last_change(project).year - 2012, *_newest_with_wheels(text)]
    for name, newest in _NEWEST_FOR.items():
        if pin := re.search(rf'(?m)^(?:{name}(?:\[.*\])? *[=~]= *|name = "{name}"\nversion = ")(\d+)\.(\d+)', text):
            limits += [minor for release, minor in newest.items() if (int(pin[1]), int(pin[2])) < release]
    return max(min(limits), OLDEST)
