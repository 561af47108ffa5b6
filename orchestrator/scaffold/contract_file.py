"""Where the contract goes, and what of the user's is kept there."""

import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.contract import document, loader
from orchestrator.contract.locate import NAMES, contents, locate
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.scaffold.template import Template

SCHEMA = "orch.schema.json"
_POINTER = f"# yaml-language-server: $schema=./{SCHEMA}\n"
_DEFAULTS = {"version", "name", "protectedBranches", "environmentId", "phases", "resources", "cleanup"}
_STAMP = "# A guess, which `orch init` may replace until you edit it: "


@dataclass(frozen=True)
class ContractFile:
    path: Path
    kept: str = ""
    """The text of a contract that holds only the defaults."""
    keys: frozenset[str] = frozenset()

    @classmethod
    def at(cls, root: Path) -> "ContractFile":
        """Raises if a contract is there that is neither of defaults alone, nor an unedited guess."""
        if not any((root / name).exists() or (root / name).is_symlink() for name in (*NAMES, "orch.yaml")):
            return cls(root / NAMES[0])
        path = locate(root)
        data = _without_guess(contents(path))
        found = document.read(data, path.name).plain() or {}
        if isinstance(found, dict) and found.keys() <= _DEFAULTS and not path.is_symlink() and b"\0" not in data:
            return cls(path, data.decode(), frozenset(found))
        raise OrchError("usage", f"{path} is already there.", "Run `orch up`, or move it away to start again.")

    def load(self, template: Template) -> loader.Loaded:
        return loader.parse(self._data(template, is_guess=False), self.path.parent, self.path.name)

    def save(self, template: Template, *, is_guess: bool) -> None:
        if self.at(self.path.parent) != self:
            raise OrchError("usage", f"{self.path} was edited meanwhile, and is left so.", "Run `orch init` again.")
        with tempfile.TemporaryDirectory(dir=self.path.parent, prefix=".orch-") as scratch:
            draft = Path(scratch) / self.path.name
            draft.write_bytes(self._data(template, is_guess))  # A full disk must not cost the user's lines.
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, draft)
            draft.replace(self.path)

    def _data(self, template: Template, is_guess: bool) -> bytes:
        for key in self.keys:
            template.drop(key)
        new = ("" if "yaml-language-server" in self.kept else _POINTER) + template.text()
        if is_guess:
            new += f"\n{_STAMP}{_mark(new)}\n"
        if self.kept:
            new = ("\n" if self.kept.endswith("\n") else "\n\n") + new
        return (self.kept + (new.replace("\n", "\r\n") if "\r\n" in self.kept else new)).encode()


def _mark(text: str) -> str:
    """Its number of lines, which tells it from the user's own above it, and its digest."""
    return f"{len(text.splitlines())}-{digest(text)[:8]}"


def _without_guess(data: bytes) -> bytes:
    lines = data.splitlines(keepends=True)
    stamp = re.fullmatch(rf"{re.escape(_STAMP)}((\d{{1,5}})-\w+)\s*", b"".join(lines[-1:]).decode(errors="replace"))
    if not stamp:
        return data
    start = max(len(lines) - 2 - int(stamp[2]), 0)
    guess = b"".join(lines[start:-2]).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    is_unedited = _mark(guess) == stamp[1] and not b"".join(lines[-2:-1]).strip()
    return re.sub(rb"(?<=\n)\r?\n\Z", b"", b"".join(lines[:start])) if is_unedited else data
