"""What the branch changes against its base. It is read from the clone, so the worktree may be gone."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.core.receipt import Checkout
from orchestrator.git.place import Place
from orchestrator.git.run import attempt, entries, git
from orchestrator.git.unsaved import changed_count
from orchestrator.git.worktree import Worktree, known_key
from orchestrator.report.diff import FileChange
from orchestrator.report.evidence import Evidence
from orchestrator.report.text import visible

MOST_COMMITS = 20
_DEFAULT_BRANCHES = (
    "refs/remotes/*/HEAD",
    *(f"refs/{at}/{name}" for at in ("heads", "remotes/*") for name in ("main", "master")),
)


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
    withheld: str | None = None
    """Why there are no patches, and no commits' subjects."""


def read(evidence: Evidence, clone: Path, checkout: Checkout, base: str | None, tip: str | None) -> Changes | None:
    """By default from where the branch left the default one, to its end. None if the commits are gone."""
    ends = (tip, checkout.branch and f"refs/heads/{checkout.branch}", checkout.commit)
    end = next(filter(None, (_commit(clone, name) for name in ends)), None)
    if not end:
        return None
    worktree = None if end == tip else worktree_of(clone, checkout)
    changes = Changes(end, (worktree and changed_count(worktree.path)) or 0, _merge_base(clone, end, base))
    if changes.base:
        span = f"{changes.base}..{end}"
        changes.commit_count = int(git(clone, "rev-list", "--count", span, "--"))
        log = entries(clone, "log", "-z", "--no-show-signature", f"-{MOST_COMMITS}", "--format=%h %s", span, "--")
        changes.commits = [visible(line, evidence.mask).split(" ", 1) for line in log]
    return changes


def _merge_base(clone: Path, end: str, base: str | None) -> str | None:
    """Given several default branches, as when the local one lags, git finds the latest fork from any of them."""
    known = _commit(clone, base)
    bases = [known] if known else git(clone, "for-each-ref", "--format=%(objectname)", *_DEFAULT_BRANCHES).split()
    return (attempt(clone, "merge-base", end, *bases).stdout.strip() or None) if bases else None


def worktree_of(clone: Path, checkout: Checkout) -> Worktree | None:
    """While it is there, and on the same branch."""
    worktree = Worktree.find(Path(checkout.path))
    return worktree if worktree and worktree.common_dir == clone and worktree.branch() == checkout.branch else None


def clone_of(evidence: Evidence, folder: Path) -> Path | None:
    """The clone's git folder. Its key proves that it is the one that the environment was made from."""
    here = Place.find(folder)
    recorded = evidence.facts.get("gitDir")
    places = [*([here.common_dir] if here else []), *([Path(recorded)] if isinstance(recorded, str) else [])]
    return next((each for each in places if known_key(each) == evidence.owner.repository), None)


def _commit(clone: Path, name: str | None) -> str | None:
    if not (name and re.fullmatch(r"[0-9a-f]{40,64}|refs/heads/[^\s~^:]+", name)):
        return None
    return attempt(clone, "rev-parse", "-q", "--verify", f"{name}^{{commit}}").stdout.strip() or None
