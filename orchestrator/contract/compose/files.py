"""Finds a project's Compose files, and keeps all that they pull in within the worktree."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.contract.document import LOADER, MAX_BYTES, syntax_error
from orchestrator.core import dotenv
from orchestrator.core.errors import OrchError

NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
HOME = "/~"
"""What Compose is told is the home folder, so that `~/x` is seen to be outside and the real one stays unknown."""


def inside(root: Path, path: str | Path) -> str:
    """`path` from the worktree's root, with symlinks followed. Raises ValueError if that leaves the worktree."""
    written = Path(os.path.normpath(root / path))
    real = Path(os.path.realpath(root / path))
    if real.is_relative_to(root):
        return real.relative_to(root).as_posix()
    if written.is_relative_to(root):
        raise ValueError(f"{written.relative_to(root)} is a link that leads outside the worktree")
    raise ValueError(f"{str(written).replace(HOME, '~', 1)} is outside the worktree")


def default_files(root: Path, folder: Path) -> list[Path]:
    """The files that `docker compose` reads in `folder`; unlike it, never those of a folder above."""
    settings = folder / ".env"
    if settings.is_file() and b"COMPOSE_FILE" in _checked(root, settings, "Compose's .env").read_bytes():
        variables = dotenv.read(settings)
        if listed := variables.get("COMPOSE_FILE"):
            return [folder / name for name in listed.split(variables.get("COMPOSE_PATH_SEPARATOR") or ":")]
    main = [folder / name for name in NAMES if (folder / name).is_file()][:1]
    overrides = [folder / name.replace(".", ".override.") for name in NAMES]
    return main and main + [file for file in overrides if file.is_file()][:1]


@dataclass
class Sources:
    """Follows `include` and `extends` before Compose does, as its resolved model no longer shows them."""

    root: Path
    services: set[str] = field(default_factory=set)
    """Every service's name, whatever its profile."""
    env_files: list[tuple[str, Path]] = field(default_factory=list)
    """Each service's `env_file` entries, as written."""
    _seen: set[tuple[Path, Path]] = field(default_factory=set)

    def add_project(self, files: list[Path], folder: Path) -> None:
        _checked(self.root, folder / ".env", "Compose's .env")
        for file in files:
            self._add(file, folder)

    def check_env_files(self, exclude: list[str]) -> None:
        for service, path in self.env_files:
            if service not in exclude:
                if "$" in os.path.relpath(path, self.root):
                    message = f"The `env_file` of `{service}` is named by a variable, which this Compose does not show."
                    raise OrchError("invalid-contract", message, "Write the path out, or update Docker Compose.")
                _checked(self.root, path, f"The `env_file` of `{service}`")

    def _add(self, file: Path, folder: Path) -> None:
        key = (file.resolve(), folder.resolve())
        if key in self._seen:
            return
        self._seen.add(key)
        for document in self._documents(file):
            for project in _items(document, "include"):
                self._include(project if isinstance(project, dict) else {"path": project}, file, folder)
            for name, service in (entry for each in _values(document, "services") for entry in _entries(each)):
                self.services.add(name)
                for extends in _values(service, "extends"):
                    for base in self._named(extends, "file", file, folder):
                        self._add(base, base.parent)
                self._named(service, "label_file", file, folder)
                for entry in _items(service, "env_file"):
                    self.env_files += [(name, folder / str(path)) for path in _values(entry, "path") or [entry]]

    def _include(self, project: dict[str, Any], file: Path, folder: Path) -> None:
        self._named(project, "env_file", file, folder)
        files = self._named(project, "path", file, folder)
        for home in self._named(project, "project_directory", file, folder) or [each.parent for each in files[:1]]:
            self.add_project(files, home)

    def _named(self, mapping: object, key: str, file: Path, folder: Path) -> list[Path]:
        """The paths under `key`. Compose's releases differ on what they are relative to, so both readings count."""
        found = []
        for written in map(str, _items(mapping, key)):
            paths = [path for path in dict.fromkeys([folder / written, file.parent / written]) if path.exists()]
            if "$" in written or not paths:
                raise OrchError(
                    "invalid-contract",
                    f"{file.name} pulls in `{written}`, which is not a plain path to a file in the worktree.",
                    "Keep that file in the repository, and write its path out.",
                )
            found += [_checked(self.root, path, f"A file that {file.name} pulls in") for path in paths]
        return found

    def _documents(self, file: Path) -> list[Any]:
        name = os.path.relpath(_checked(self.root, file, "A Compose file"), self.root)
        try:
            if not file.is_file() or file.stat().st_size > MAX_BYTES:
                raise OrchError("invalid-contract", f"{name} is not a file of at most 1 MB.", "Check `compose.files`.")
            return list(yaml.load_all(file.read_bytes(), LOADER))
        except yaml.MarkedYAMLError as error:
            raise syntax_error(error, file.read_bytes(), name) from error
        except (OSError, yaml.YAMLError, RecursionError) as error:
            raise OrchError("invalid-contract", f"{name} cannot be read: {error}", "Fix that file.") from error


def _checked(root: Path, path: Path, what: str) -> Path:
    try:
        inside(root, path)
    except ValueError as error:
        raise OrchError("invalid-contract", f"{what} cannot be used: {error}.", "Copy it into the worktree.") from None
    return path


def _entries(mapping: object) -> Iterator[tuple[str, Any]]:
    """A mapping's entries, and those that it merges in with `<<`."""
    pending = [mapping]
    seen = set()
    while pending:
        each = pending.pop()
        if isinstance(each, dict) and id(each) not in seen:
            seen.add(id(each))
            yield from ((key, value) for key, value in each.items() if key != "<<")
            merged = each.get("<<")
            pending += merged if isinstance(merged, list) else [merged]


def _values(mapping: object, key: str) -> list[Any]:
    return [value for name, value in _entries(mapping) if name == key and value not in ("", "null", "~")]


def _items(mapping: object, key: str) -> list[Any]:
    return [item for value in _values(mapping, key) for item in (value if isinstance(value, list) else [value])]
