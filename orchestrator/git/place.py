"""Which clone a folder is part of, even where git finds no worktree."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.core.state import StateFolder
from orchestrator.git.listing import pointed_at, read_line
from orchestrator.git.worktree import Worktree, known_key

NO_REPOSITORY = "none"
"""In place of the key of a clone that has never had an environment. It matches no label and no folder."""


@dataclass(frozen=True)
class Place:
    """A part of a repository: a worktree, a bare root, the git folder, or a checkout that git has let go of."""

    common_dir: Path
    worktree: Worktree | None = None

    @classmethod
    def find(cls, folder: Path) -> "Place | None":
        """None only outside every repository."""
        try:
            return cls.of(Worktree.at(folder))
        except OrchError as error:
            if error.code not in ("not-found", "git-failed"):
                raise
        start = folder.resolve()
        git_dir = next(filter(None, map(_git_dir, (start, *start.parents))), None)
        return cls(_common_dir(git_dir)) if git_dir else None

    @classmethod
    def of(cls, worktree: Worktree) -> "Place":
        return cls(worktree.common_dir, worktree)

    @property
    def repository(self) -> str:
        """The clone's key. That of a clone which has been moved or deleted is in its environments' records."""
        if self.common_dir.exists():
            return known_key(self.common_dir) or NO_REPOSITORY
        made_here = (each for each in StateFolder.every() if each.recall().git_dir == str(self.common_dir))
        return next((each.repository for each in made_here), NO_REPOSITORY)


def _git_dir(folder: Path) -> Path | None:
    """Read from the files, since git will not say in a folder that it does not know or trust."""
    is_git_dir = (folder / "HEAD").is_file() and any((folder / name).exists() for name in ("objects", "commondir"))
    return pointed_at(folder) or (folder if is_git_dir else None)


def _common_dir(git_dir: Path) -> Path:
    if relative := read_line(git_dir / "commondir"):
        return (git_dir / relative).resolve()
    is_pruned = git_dir.parent.name == "worktrees" and not (git_dir / "objects").exists()
    return git_dir.parent.parent if is_pruned else git_dir
