"""The files that init adds beside the contract. It overwrites none, and takes back those of a way that it gives up."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.git.includes import is_vacant


@dataclass
class Additions:
    root: Path
    texts: dict[str, str] = field(default_factory=dict)
    """By path from the root."""
    _replaced: dict[str, bytes] = field(default_factory=dict)

    def add(self, name: str, text: str, *, is_ours: bool = False) -> bool:
        """Whether the file now has the text. One that was there is left alone, unless an earlier init wrote it."""
        file = self.root / name
        if name not in self.texts and not is_vacant(self.root, name):
            if not is_ours or file.is_symlink():
                return False
            self._replaced[name] = file.read_bytes()
        self.texts[name] = text
        file.write_text(text, "utf-8")
        return True

    def undo(self) -> None:
        for name in self.texts:
            if name in self._replaced:
                (self.root / name).write_bytes(self._replaced.pop(name))
            else:
                (self.root / name).unlink(missing_ok=True)
        self.texts = {}
