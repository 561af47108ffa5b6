"""A throwaway index, through which git sees the files as they are and the real index stays untouched."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.git.run import SUBMODULE_MODE, attempt, entries, git
from orchestrator.git.worktree import Worktree


@dataclass(frozen=True)
class ScratchIndex:
    worktree: Worktree
    file: Path
    settings: tuple[str, ...] = ()

    def git(self, *arguments: str, feed: Iterable[str] = ()) -> str:
        """Runs git on this index, with no hooks. `feed` goes to its input as `-z` wants it."""
        settings = ("core.hooksPath=/dev/null", "core.splitIndex=false", *self.settings)
        quoted = " ".join(f"'{setting}'" for setting in settings)  # Not `-c`, which buries the command in an error.
        variables = {"GIT_INDEX_FILE": str(self.file), "GIT_CONFIG_PARAMETERS": quoted}
        return git(self.worktree.path, *arguments, stdin="".join(f"{item}\0" for item in feed), variables=variables)

    def entries(self, *arguments: str) -> list[str]:
        return self.git(*arguments).split("\0")[:-1]

    def changed(self) -> dict[str, str]:
        """Each file that differs from this index, with git's letter for how."""
        self.git("update-index", "-q", "--refresh")
        return by_name(self.entries("diff-files", "-z", "--name-status", "--no-renames", "--ignore-submodules=dirty"))

    def untracked(self) -> list[str]:
        """The files that are neither in this index nor ignored. A nested repository ends in a slash."""
        return self.entries("ls-files", "-z", "--others", "--exclude-standard")

    def submodules(self) -> dict[str, str]:
        """The commit of each, by its path."""
        listed = self.entries("ls-files", "-z", "--stage")
        return {entry.partition("\t")[2]: entry.split()[1] for entry in listed if entry.startswith(SUBMODULE_MODE)}

    def add_everything(self, without: Collection[str] = ()) -> str:
        """Takes in the files as they are now, but for some untracked ones, and returns their tree."""
        changed = self.changed()
        deleted = [name for name, letter in changed.items() if letter == "D"]
        self.git("update-index", "-z", "--force-remove", "--stdin", feed=deleted)
        present = [name for name, letter in changed.items() if letter != "D"]
        present += [name for name in self.untracked() if not name.endswith("/") and name not in without]
        self.git("update-index", "-z", "--add", "--replace", "--stdin", feed=present)
        return self.git("write-tree")


@contextmanager
def plain_index(worktree: Worktree) -> Iterator[ScratchIndex]:
    """What is staged, without the flags, timestamps and settings that let git skip a look at a file.

    Of a conflict it has our side.
    """
    staged = []
    left_out = []
    sparse = attempt(worktree.path, "config", "--type=bool", "core.sparseCheckout").stdout.strip() == "true"
    for entry in entries(worktree.path, "ls-files", "-z", "--stage", "-t"):
        facts, _, name = entry.partition("\t")
        tag, mode, blob, stage = facts.split()
        if stage in ("0", "2"):
            staged.append(f"{mode} {blob} 0\t{name}")
        if sparse and tag == "S" and not os.path.lexists(worktree.path / name):
            left_out.append(name)
    with TemporaryDirectory(prefix="orch-index-") as folder:
        index = ScratchIndex(worktree, Path(folder, "index"), _plain_settings(worktree))
        index.git("update-index", "-z", "--index-info", feed=staged)
        if left_out:
            index.git("update-index", "-z", "--skip-worktree", "--stdin", feed=left_out)
        yield index


def tree_of(worktree: Worktree) -> str:
    with plain_index(worktree) as index:
        return index.add_everything()


def by_name(fields: list[str]) -> dict[str, str]:
    """Reads the output of `--name-status -z`."""
    return dict(zip(fields[1::2], fields[::2], strict=True))


def checked_out_bytes(worktree: Worktree, revision: str) -> bytes:
    """What a checkout would write for `TREE:PATH`."""
    return os.fsencode(attempt(worktree.path, "cat-file", "--filters", revision).stdout)


def _plain_settings(worktree: Worktree) -> tuple[str, ...]:
    settings = ["core.ignoreStat=false", "core.sparseCheckout=false", "core.safecrlf=false"]
    # These two are overruled only where the file system can tell. One without modes shows every file as executable.
    if not (worktree.git_dir / "HEAD").stat().st_mode & 0o100:
        settings.append("core.fileMode=true")
    if not (worktree.path / ".GIT").exists():
        settings.append("core.ignoreCase=false")
    return tuple(settings)
