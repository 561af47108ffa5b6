"""Reads what pip and uv are to install, to tell when one install only adds packages to another."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.core.identity import digest
from orchestrator.core.records import Json
from orchestrator.git.source import Selection
from orchestrator.plan.services import ServicePlan

_WORD = r"[\w./=:@%+,-]+"
_PIP_OPTION = (
    r"-q|--(?:quiet|system|no-cache(?:-dir)?|no-deps|require-hashes|no-compile|compile-bytecode|prefer-binary"
    r"|disable-pip-version-check|break-system-packages)"
    rf"|(?:-[ri]|--(?:requirement|index-url|root-user-action))[ =]{_WORD}"
)
_PLAIN = re.compile(
    rf"cd {_WORD}|uv (?:export|sync|lock)(?: {_WORD})*"
    rf"|(?:uv |python3? -m )?pip3? install(?: (?:{_PIP_OPTION}|uv(?:==[\d.]+)?))+"
)
"""The commands that leave an installed package alone when they run again."""
_NAMED_LIST = re.compile(r"(?:^| )(?:-[rc]|--requirement|--constraint)[ =]\s*(\S+)")
_INDEX_OPTION = re.compile(r"(?:-i|--(?:extra-)?index-url|--trusted-host|--(?:only|no)-binary)[ =]\s*\S+")
_PIN = re.compile(r"([\w.-]+)\s*(?:\[[\w.,\s-]*\])?\s*==\s*([\w.!+]+)(?:\s*;.*|(?:\s+--hash[= ]\S+)*)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_EDGES = ("dependencies", "optional-dependencies", "dev-dependencies", "dependency-groups")


@dataclass
class Locked:
    rest: dict[str, object]
    """By file, all of the inputs that is no entry."""
    entries: set[str] = field(default_factory=set)
    """The hash of each pin and each dependency. With one more, no package that was installed goes or changes."""
    pins: set[tuple[str, str]] = field(default_factory=set)

    def covers(self, installed: Iterable[str]) -> bool:
        """Whether it pins the packages with these `.dist-info` folders. uv itself need not be."""
        parts = (posixpath.splitext(folder)[0].split("-") for folder in installed)
        return all(name == "uv" or _pin(name, "".join(rest[:1])) in self.pins for name, *rest in parts)

    def add(self, *entry: object) -> None:
        self.entries.add(digest(*entry)[:16])


def is_plain(command: str) -> bool:
    return all(map(_PLAIN.fullmatch, _parts(command)))


def read(
    commands: Sequence[str], app: ServicePlan, inputs: Selection, content: Callable[[str], bytes]
) -> Locked | None:
    """None where the commands do anything else, or a list has anything but pins."""
    import tomllib

    if not all(map(is_plain, commands)):
        return None
    locked = Locked(dict(inputs.manifest))
    lists = [name for command in commands for name in _lists_of(command, app) if name in inputs.manifest]
    uses_uv = any(re.search(r"\buv (export|sync)", command) for command in commands)
    try:
        for name in lists:  # It grows as they name others.
            named = _read_requirements(locked, name, content(name))
            lists += [each for each in named if each not in lists and each in inputs.manifest]
        for name in inputs.manifest if uses_uv else ():
            if posixpath.basename(name) in ("uv.lock", "pyproject.toml"):
                _read_uv(locked, name, tomllib.loads(content(name).decode("utf-8-sig")))
    except (ValueError, LookupError, TypeError, AttributeError):  # The installer will say what is wrong with it.
        return None
    return locked if locked.pins else None


def logical_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Those of a requirements file, without comments, each with the number of the line where it begins."""
    parts: list[str] = []
    for number, line in enumerate([*content.decode("utf-8-sig", errors="replace").splitlines(), ""], 1):
        line = _COMMENT.sub("", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _parts(command: str) -> list[str]:
    return [re.sub(" +", " ", part.strip()) for part in command.split("&&")]


def _lists_of(command: str, app: ServicePlan) -> Iterator[str]:
    """The worktree's requirements files that a command names."""
    folder = app.workdir
    for part in _parts(command):
        if part.startswith("cd "):
            folder = posixpath.join(folder, part.removeprefix("cd "))
        for name in _NAMED_LIST.findall(part):
            yield app.in_worktree(posixpath.normpath(posixpath.join(folder, name))) or ""


def _read_requirements(locked: Locked, name: str, content: bytes) -> list[str]:
    """Returns the files that it includes."""
    options = []
    included = []
    for _, line in logical_lines(content):
        if pin := _PIN.fullmatch(line):
            locked.add(name, line.split())
            locked.pins.add(_pin(pin[1], pin[2]))
            continue
        options.append(line)
        if other := _NAMED_LIST.fullmatch(line):
            included.append(posixpath.normpath(posixpath.join(posixpath.dirname(name), other[1])))
        elif not _INDEX_OPTION.fullmatch(line):
            raise ValueError("it is no pin")
    locked.rest[name] = options
    return included


def _read_uv(locked: Locked, name: str, document: Json) -> None:
    """What is installed is what the dependencies lead to, so each of them is an entry, as each package is."""
    for package in document.pop("package", ()):
        package.pop("metadata", None)  # It repeats pyproject.toml.
        _take_edges(locked, [name, package["name"], package.get("version")], package)
        locked.add(name, str(package))
        locked.pins.add(_pin(package["name"], package.get("version", "")))
    for table in (document, document.get("project", {}), document.get("tool", {}).get("uv", {})):
        _take_edges(locked, [name], table)
    locked.rest[name] = str(document)


def _take_edges(locked: Locked, of: list[object], table: Json) -> None:
    for key in _EDGES:
        edges = table.pop(key, [])
        groups = edges if isinstance(edges, dict) else {"": edges}
        for group, members in groups.items():
            for member in members:
                locked.add(of, key, group, member)


def _pin(name: str, version: str) -> tuple[str, str]:
    from packaging.utils import canonicalize_name, canonicalize_version

    return canonicalize_name(name), canonicalize_version(version)
