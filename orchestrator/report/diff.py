"""The files that differ from a commit, with as much of their text as a page can hold and a reader may see."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.core import dotenv, paths
from orchestrator.core.errors import OrchError
from orchestrator.git.scratch import ScratchIndex
from orchestrator.git.worktree import Worktree
from orchestrator.report.evidence import Evidence
from orchestrator.report.text import visible

MOST_FILES = 200
MOST_LINES = 5000
FILE_LINES = 1000
FILE_CHARACTERS = 100_000
MOST_CHARACTERS = 500_000

Git = Callable[..., str]
# Git takes a larger file for binary, and so never reads it. The options overrule the user's settings for `git diff`.
_DIFF = ("-c", "core.bigFileThreshold=2m", "--literal-pathspecs", "diff", "-z", "--numstat", "--no-renames")
_PLAIN = ("--no-color", "--no-ext-diff", "--no-textconv", "--submodule=short")
_HEADING = re.compile(r"\A.*\n|^index .*\n(?:--- .*\n\+\+\+ .*\n)?", re.MULTILINE)
"""What only repeats the path. The lines about a file's mode stay."""


@dataclass
class FileChange:
    path: str
    added: int
    removed: int
    binary: bool
    patch: str = ""
    """Its hunks, masked."""
    left_out: str | None = None
    """Why there is no patch."""


def read(git: Git, revisions: list[str], evidence: Evidence, *, with_text: bool) -> list[FileChange]:
    files = _counted(git(*_DIFF, *_PLAIN, *revisions, "--"))
    if with_text and (chosen := _choose(files, evidence)):
        counts, _, text = git(*_DIFF, *_PLAIN, "-p", "-U3", *revisions, "--", *chosen).partition("\0\0")
        room = MOST_CHARACTERS
        # A path also names what is in a folder that has replaced it, so git may give more than was chosen.
        for path, hunks in zip(_counted(counts), _hunks(text), strict=False):
            if path in chosen and len(hunks) > min(room, FILE_CHARACTERS):
                files[path].left_out = "it is too long"
            elif path in chosen:
                files[path].patch = visible(hunks, evidence.mask)
                room -= len(hunks)
    for file in files.values():
        file.path = visible(file.path, evidence.mask)
    return list(files.values())


@contextmanager
def with_new_files(worktree: Worktree) -> Iterator[Git]:
    """Git in the worktree, on a copy of its index that has the untracked files too. No file's content is stored."""
    with TemporaryDirectory(prefix="orch-index-") as folder:
        index = ScratchIndex(worktree, Path(folder, "index"))
        with suppress(FileNotFoundError):
            shutil.copy2(worktree.git_dir / "index", index.file)
        with suppress(OrchError):  # It adds the rest even so, if a file cannot be read.
            index.git("add", "--intent-to-add", "--ignore-errors", "--ignore-removal", ".")
        yield index.git


def _counted(numstat: str) -> dict[str, FileChange]:
    files = {}
    for entry in filter(None, numstat.split("\0")):
        added, removed, path = entry.split("\t", 2)
        counts = (0, 0) if added == "-" else (int(added), int(removed))
        files[path] = FileChange(path, *counts, binary=added == "-")
    return files


def _choose(files: dict[str, FileChange], evidence: Evidence) -> list[str]:
    """The paths whose text is wanted. The others are told why it is not."""
    chosen: list[str] = []
    room = MOST_LINES
    for path, file in files.items():
        lines = file.added + file.removed
        if path in evidence.facts.get("envFiles", ()) or (paths.is_dotenv(path) and not dotenv.is_example(path)):
            file.left_out = "it may hold secrets"
        elif file.binary:
            file.left_out = "it is binary, or very large"
        elif lines > min(room, FILE_LINES) or len(chosen) == MOST_FILES:
            file.left_out = "it is too long"
        else:
            chosen.append(path)
            room -= lines
    return chosen


def _hunks(patch: str) -> Iterator[str]:
    """Those of each file. One that has become a link, or stopped being one, has two parts under the same heading."""
    parts = re.split(r"(?m)^diff --git ", patch)[1:]
    for _, same in groupby(parts, key=lambda part: part.partition("\n")[0]):
        yield "".join(_HEADING.sub("", part) for part in same).removesuffix("\n")
