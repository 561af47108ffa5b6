"""The files that init adds beside the contract. It overwrites none, and takes back those of a way that it gives up."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.git.includes import is_vacant


@dataclass
class Additions:
    root: Path
    texts: dict[str, str] = field(default_factory=dict)
    """By path from the root."""

    def add(self, name: str, text: str) -> bool:
        """Whether the file now has the text. One that was there before init is left alone."""
        if name not in self.texts and not is_vacant(self.root, name):
            return False
        self.texts[name] = text
        (self.root / name).write_text(text, "utf-8")
        return True

    def undo(self) -> None:
        for name in self.texts:
            (self.root / name).unlink(missing_ok=True)
        self.texts = {}
