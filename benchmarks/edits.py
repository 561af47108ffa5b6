"""Changes that no cache has seen."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import Failure


@dataclass(frozen=True)
class Edit:
    """`MARK` stands for a word that is new each time."""

    file: str
    old: str
    """Empty for a new file."""
    new: str
    page: str | None = None
    """Where the app then shows the word. With none, it is the name of a new table."""

    def apply(self, worktree: Path, mark: str) -> None:
        path = worktree / self.file.replace("MARK", mark)
        text = path.read_text() if self.old else ""
        if self.old not in text:
            raise Failure(f"{self.file} does not have {self.old!r}.")
        path.write_text(text.replace(self.old, self.new.replace("MARK", mark), 1))
