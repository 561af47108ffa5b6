"""Tells git's own upkeep of a branch from a change to it, in a reference transaction that is not yet committed."""

from orchestrator.git.listing import read_line
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree


def is_upkeep(worktree: Worktree, ref: str, old: str, new: str) -> bool:
    """Whether the branch keeps its value, or is made or fast-forwarded to a remote's of its name, as by `git pull`."""
    if not new.strip("0"):
        # `pack-refs` reports the loose file that it drops as a deletion. A real one holds the lock on the packed refs.
        packed = (read_line(worktree.common_dir / "packed-refs") or "").split("\n")
        return f"{old} {ref}" in packed and not (worktree.common_dir / "packed-refs.lock").exists()
    now = worktree.commit(ref)
    namesakes = f"refs/remotes/*/{ref.removeprefix('refs/heads/')}"
    if new not in (now, *git(worktree.path, "for-each-ref", "--format=%(objectname)", namesakes).split()):
        return False
    return not now or attempt(worktree.path, "merge-base", "--is-ancestor", now, new).returncode == 0
