"""The commits and unfinished operations that exist only in one git folder."""

import os
import re
from itertools import pairwise
from pathlib import Path

from orchestrator.git.listing import linked_worktrees, read_line
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree

PER_WORKTREE_REFS = ("refs/worktree", "refs/bisect", "refs/rewritten")
OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
}
CLONED = "orch-cloned"


def unfinished_operation(git_dir: Path) -> str | None:
    return next((operation for name, operation in OPERATIONS.items() if (git_dir / name).exists()), None)


def lost_with_worktree(worktree: Worktree) -> list[str]:
    """The commits that no ref of the clone would keep once this worktree's HEAD, refs and reflog are gone."""
    git_dir = worktree.git_dir
    private = _read(git_dir, "for-each-ref", "--format=%(objectname)", *PER_WORKTREE_REFS)
    shared = (*(f"--exclude={prefix}/*" for prefix in PER_WORKTREE_REFS), "--glob=refs/*")
    return [f"commit on no branch: {commit}" for commit in _commits(git_dir, [*private, *_heads(git_dir)], *shared)]


def lost_with_repository(git_dir: Path) -> list[str]:
    """What a submodule's or nested repository's remotes do not have."""
    cloned = [f"^{commit}" for commit in (read_line(git_dir / CLONED) or "").split()]
    refs = (line.split() for line in _read(git_dir, "for-each-ref", "--format=%(objectname) %(refname)"))
    tips = [commit for commit, name in refs if name != "refs/stash"]
    unpushed = _commits(git_dir, [*tips, *_heads(git_dir), *cloned], "--remotes")
    return [
        *(f"unpushed commit: {commit}" for commit in unpushed),
        *(f"stash: {stash}" for stash in _log(git_dir, "-g", "--format=%h %s", "--ignore-missing", "refs/stash")),
        *(f"repository of the worktree {worktree.path}" for worktree in linked_worktrees(git_dir)),
    ]


def remember_as_cloned(git_dir: Path) -> None:
    """Notes what a fresh clone holds, as git cannot tell later that a tag or pinned commit came from the remote."""
    tips = attempt(git_dir, "--git-dir=.", "--work-tree=.", "show-ref", "--head", "--hash").stdout
    (git_dir / CLONED).write_text(tips)


def submodule_git_dirs(git_dir: Path) -> list[Path]:
    """At any depth, and whether or not they are still checked out."""
    found = []
    for folder, folders, files in os.walk(git_dir / "modules"):
        if "HEAD" in files and "objects" in folders:
            found.append(Path(folder))
            folders[:] = [name for name in folders if name == "modules"]
    return found


def _heads(git_dir: Path) -> list[str]:
    """HEAD, and each commit that was made on a detached HEAD and then walked away from."""
    head = _log(git_dir, "-1", "--format=%H", "--ignore-missing", "HEAD")
    reflog = _log(git_dir, "-g", "--format=%H %gs", "HEAD") if head else []
    left = [
        earlier.split()[0]
        for later, earlier in pairwise(reflog)
        if re.match(r"\w+ checkout: moving from [0-9a-f]{40,} ", later) and not re.match(r"\w+ (checkout:|$)", earlier)
    ]
    return [*head, *left]


def _commits(git_dir: Path, tips: list[str], *kept_by: str) -> list[str]:
    if not tips:
        return []
    lines = "".join(f"{tip}\n" for tip in tips)
    return _log(git_dir, "--format=%h %s", "--ignore-missing", "--stdin", "--not", *kept_by, stdin=lines)


def _log(git_dir: Path, *arguments: str, stdin: str = "") -> list[str]:
    return _read(git_dir, "log", "--no-show-signature", *arguments, "--", stdin=stdin)


def _read(git_dir: Path, *arguments: str, stdin: str = "") -> list[str]:
    # The work tree is named because git would otherwise enter the configured one, which may be gone.
    output = git(git_dir, "--git-dir=.", "--work-tree=.", *arguments, stdin=stdin)
    return output.split("\n") if output else []
