"""What `orch init` can see of a folder in the repository."""

import codecs
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

from orchestrator.core import paths
from orchestrator.git.run import attempt, entries

MAX_BYTES = 512 * 1024
MAX_SOURCES = 3000
_FOREIGN = re.compile(r"(^|/)(node_modules|vendor|\.?venv|site-packages)/")
_TESTS = re.compile(r"(^|/)(tests?|spec|__tests__|e2e|docs|examples?)/|(^|/)test_|[._](test|spec)\.\w+$")


@dataclass(frozen=True)
class Folder:
    """Names are from the folder. Only what git does not ignore is searched, and no link is followed."""

    root: Path
    path: str
    """From the worktree's root."""
    everything: list[str] = field(repr=False)
    _texts: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def at(cls, root: Path, folder: Path) -> "Folder":
        names = entries(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        usable = {name for name in names if name.isprintable() and not _FOREIGN.search(name)}
        shallow_first = sorted(usable, key=lambda name: (name.count("/"), name))
        return cls(root, folder.relative_to(root).as_posix(), shallow_first)

    def to(self, path: str) -> "Folder":
        return Folder(self.root, path or ".", self.everything, self._texts)

    def upwards(self) -> list["Folder"]:
        """This folder, then each above it as far as the root."""
        return [self, *(self.to(parent.as_posix()) for parent in Path(self.path).parents)]

    @cached_property
    def files(self) -> list[str]:
        return list(filter(None, (paths.beneath(name, self.path) for name in self.everything)))

    def from_root(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.path, name))

    def path_to(self, other: "Folder") -> str:
        return posixpath.relpath(f"/{other.path}", f"/{self.path}")

    def present(self, *names: str) -> list[str]:
        return [name for name in names if name in self.files]

    def matching(self, pattern: str) -> list[str]:
        return list(filter(re.compile(pattern).fullmatch, self.files))

    def read(self, name: str) -> str:
        """Empty for what is missing or too large."""
        path = self.from_root(name)
        if path not in self._texts:
            self._texts[path] = ""
            file = self.root / path
            with suppress(OSError):
                if file.resolve().is_relative_to(self.root) and file.is_file() and file.stat().st_size <= MAX_BYTES:
                    self._texts[path] = _decoded(file.read_bytes())
        return self._texts[path]

    def last_change(self, names: list[str]) -> date:
        """The day of the last commit to any of the files, or today."""
        log = ["--literal-pathspecs", "log", "-1", "--no-show-signature", "--format=%cs", "--"]
        day = attempt(self.root, *log, *map(self.from_root, names)).stdout.strip()
        return date.fromisoformat(day) if day else date.today()

    def search(self, pattern: str, names: str) -> Iterator[tuple[str, re.Match[str]]]:
        """Each match in the files whose whole name matches `names`, tests aside, the shallowest first."""
        wanted = re.compile(pattern, re.MULTILINE)
        for name in [name for name in self.matching(names) if not _TESTS.search(name)][:MAX_SOURCES]:
            yield from ((name, found) for found in wanted.finditer(self.read(name)))

    def first(self, pattern: str, names: str) -> str | None:
        """The first group of the first match, or all of it."""
        return next((found[min(1, found.re.groups)] for _, found in self.search(pattern, names)), None)

    def module(self, name: str) -> str:
        """What a Python file is imported as."""
        is_package = self.present("src/__init__.py") or self.first(r"^from src[. ]", r"src/.*\.py")
        path = name if is_package else name.removeprefix("src/")
        return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    def pinned_version(self, tool: str, *files: str, parts: int = 2) -> str | None:
        """A runtime's version, from its own version files or a version manager's, here or above."""
        number = r"(\d+" + r"\.\d+" * (parts - 1) + ")"
        managers = dict.fromkeys((".tool-versions", "mise.toml", ".mise.toml"), rf"^{tool}[ =\"']+{number}")
        for folder in self.upwards():
            for name, pattern in (dict.fromkeys(files, rf"^[a-z-]*{number}") | managers).items():
                if found := re.search(pattern, folder.read(name), re.MULTILINE):
                    return found[1]
        return None


def _decoded(data: bytes) -> str:
    """`pip freeze >` writes UTF-16 in PowerShell."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, "replace").replace("\r\n", "\n")
