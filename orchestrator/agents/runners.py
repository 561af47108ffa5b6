"""What decides which tests a command runs, besides the tests and the scripts that it names."""

import configparser
import json
import re
import sys
import tomllib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from orchestrator.git.scratch import checked_out_bytes
from orchestrator.git.worktree import Worktree

_SETTINGS = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|(jest|vitest|playwright|ava)\.(config|workspace)\.\w+"
    r"|\.mocharc\.\w+|\.rspec(-local)?|(spec|rails|test)_helper\.(rb|exs)|phpunit\.xml(\.dist)?|\.npmrc)$"
)
_LOADED_FIRST = re.compile(r"(^|/)((site|user)customize(\.py$|/)|node_modules/\.bin/|[^/]+-info/entry_points\.txt$)")
_TEST_LIBRARIES = ("pytest", "_pytest", "pluggy", "django", "coverage", "nose2", "tox", "nox")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")


def shadows(words: Sequence[str], folders: Collection[str]) -> Callable[[str], bool]:
    """Tests whether a new file would be loaded in place of a command's test runner, or before it."""
    modules: set[str] = set()
    if any(re.search(r"python|pytest|\.py$", word) for word in words):
        modules = {*sys.stdlib_module_names, *_TEST_LIBRARIES} - {"test"}
    rivals = ["GNUmakefile", "makefile"] if "make" in words else []
    rivals += [f"{module}{ending}" for module in modules for ending in (".py", ".pyc", "/__init__.py")]
    places = {str(PurePosixPath(folder, rival)) for folder in folders for rival in rivals}
    return lambda name: name in places or bool(_LOADED_FIRST.search(name))


def changes_scripts(name: str, words: Sequence[str], candidate: Worktree, base: str) -> bool:
    """Whether this is a package.json in which a script has changed that the command runs, as `npm test` does."""
    if PurePosixPath(name).name != "package.json" or not set(words).intersection(_PACKAGE_MANAGERS):
        return False
    run = {f"{prefix}{word}" for word in words for prefix in ("", "pre", "post")}

    def scripts(text: str) -> object:
        return {name: script for name, script in json.loads(text).get("scripts", {}).items() if name in run}

    return _differs(name, candidate, base, scripts)


def changes_settings(name: str, candidate: Worktree, base: str) -> bool:
    """Whether this changed file tells a test runner what to collect or skip. Of a shared file only that part counts."""
    part = _PARTS.get(PurePosixPath(name).name)
    return _differs(name, candidate, base, part) if part else bool(_SETTINGS.search(name))


def _differs(name: str, candidate: Worktree, base: str, part: Callable[[str], object]) -> bool:
    def versions() -> Iterator[object]:
        for commit in (base, "HEAD"):
            text = checked_out_bytes(candidate, f"{commit}:{name}").decode("utf-8-sig")
            yield part(text or ("{}" if Path(name).suffix == ".json" else ""))

    try:
        before, after = versions()
    except (ValueError, AttributeError, configparser.Error):
        return True
    return before != after


def _of_package(text: str) -> object:
    package = json.loads(text)
    scripts = {name: script for name, script in package.get("scripts", {}).items() if "test" in name}
    return [scripts, *(package.get(runner) for runner in ("jest", "mocha", "ava"))]


def _of_setup(text: str) -> object:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return {name: dict(section) for name, section in parser.items() if "pytest" in name}


_PARTS: dict[str, Callable[[str], object]] = {
    "package.json": _of_package,
    "pyproject.toml": lambda text: tomllib.loads(text).get("tool", {}).get("pytest"),
    "setup.cfg": _of_setup,
}
