"""What the branch changes against its base. It is read from the clone, so the worktree may be gone."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.git.run import attempt, entries, git
from orchestrator.git.unsaved import changed_count
from orchestrator.git.worktree import Worktree, known_key
from orchestrator.receipt import Checkout
from orchestrator.report.dossier import Dossier
from orchestrator.report.text import visible

MOST_COMMITS = 20
_DEFAULT_BRANCHES = (
    "refs/remotes/*/HEAD",
    *(f"refs/{at}/{name}" for at in ("heads", "remotes/*") for name in ("main", "master")),
)


@dataclass
class FileChange:
    path: str
    added: int
    removed: int
    binary: bool


@dataclass
class Changes:
    tip: str
    uncommitted: int
    """Entries of `git status`, while the worktree is there."""
    base: str | None = None
    """None if the clone has no commit that the branch shares with a default branch, as a shallow one may not."""
    commit_count: int = 0
    commits: list[list[str]] = field(default_factory=list)
    """The newest, each as a short hash and a subject."""
    files: list[FileChange] = field(default_factory=list)


def read(dossier: Dossier, checkout: Checkout, folder: Path, base: str | None) -> Changes | None:
    """None if the clone or the commits are gone. Without a `base`, it is where the branch left the default one."""
    if not (clone := _clone(dossier, folder)):
        return None
    if not (
        tip := _commit(clone, f"refs/heads/{checkout.branch}" if checkout.branch else None)
        or _commit(clone, checkout.commit)
    ):
        return None
    worktree = Worktree.find(Path(checkout.path))
    is_there = worktree and worktree.common_dir == clone and worktree.branch() == checkout.branch
    changes = Changes(tip, (worktree and is_there and changed_count(worktree.path)) or 0)
    bases = (
        [known]
        if (known := _commit(clone, base))
        else git(clone, "for-each-ref", "--format=%(objectname)", *_DEFAULT_BRANCHES).split()
    )
    if not (fork := attempt(clone, "merge-base", tip, *bases).stdout.strip() if bases else ""):
        return changes
    changes.base, changes.commit_count = fork, int(git(clone, "rev-list", "--count", f"{fork}..{tip}", "--"))
    log = entries(
        clone, "log", "-z", "--no-show-signature", f"-{MOST_COMMITS}", "--format=%h %s", f"{fork}..{tip}", "--"
    )
    changes.commits = [visible(line).split(" ", 1) for line in log]
    for line in entries(clone, "diff-tree", "-r", "-z", "--numstat", "--no-renames", fork, tip, "--"):
        added, removed, path = line.split("\t", 2)
        counts = (0, 0) if added == "-" else (int(added), int(removed))
        changes.files.append(FileChange(visible(path), *counts, binary=added == "-"))
    return changes


def _clone(dossier: Dossier, folder: Path) -> Path | None:
    """The clone's git folder. Its key proves that it is the one that the environment was made from."""
    here, recorded = Worktree.find(folder), dossier.facts.get("gitDir")
    places = [*([here.common_dir] if here else []), *([Path(recorded)] if isinstance(recorded, str) else [])]
    return next((each for each in places if known_key(each) == dossier.owner.repository), None)


def _commit(clone: Path, name: str | None) -> str | None:
    if not (name and re.fullmatch(r"[0-9a-f]{40,64}|refs/heads/[^\s~^:]+", name)):
        return None
    return attempt(clone, "rev-parse", "-q", "--verify", f"{name}^{{commit}}").stdout.strip() or None
