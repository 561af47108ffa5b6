"""What `new` makes sure of before it makes anything: where it is, and that the commit is the one that is meant."""

from pathlib import Path

from orchestrator.contract.locate import NAMES
from orchestrator.core.errors import OrchError
from orchestrator.git.adding import primary_of
from orchestrator.git.listing import linked_worktrees, pointed_at
from orchestrator.git.place import Place
from orchestrator.git.run import attempt
from orchestrator.git.worktree import Worktree


def origin_at(folder: Path) -> Worktree:
    """The checkout to start from. At a bare root that is the default branch's or, with none, the git folder itself."""
    place = Place.find(folder)
    if place and place.worktree:
        return place.worktree
    if not (place and _is_bare(place.common_dir)):
        return Worktree.at(folder)  # It says what is wrong.
    bare = Worktree(place.common_dir, place.common_dir, place.common_dir)
    assert bare.repository  # The clone gets its key, as it would in any worktree.
    present = (each for each in linked_worktrees(bare.common_dir) if pointed_at(each.path) == each.git_dir)
    return next((each for each in present if each.branch() == bare.branch()), bare)


def require_contract(origin: Worktree, commit: str, what: str) -> None:
    """`what` is how the user knows the commit."""
    if _has_contract(origin, commit):
        return
    source = primary_of(origin) or origin
    if set(NAMES) & set(source.included()):
        return
    name = next((name for name in NAMES if (origin.path / name).exists()), None)
    if _has_contract(origin, "HEAD"):
        repair = "Merge the commit that adds it, or start a new ID from that with `--base HEAD`."
    elif name:
        repair = f"Commit {name} and, unless that is on the default branch, add `--base HEAD`."
    else:
        repair = "Run `orch init` in a checkout, and commit what it writes."
    raise OrchError("not-found", f"{what} has no {name or NAMES[0]}, so a worktree of it would have none.", repair)


def require_start(origin: Worktree, branch: str, tip: str, base: str, commit: str) -> None:
    """A branch that exists is resumed, which honours `--base` only if it is there or began there."""
    history = attempt(origin.path, "log", "--walk-reflogs", "--format=%H", f"refs/heads/{branch}", "--").stdout.split()
    if commit not in (tip, *history[-1:]):
        raise OrchError(
            "usage",
            f"The branch {branch} exists, and did not start from {base}.",
            "Leave out --base to resume it, or choose another ID.",
        )


def _is_bare(git_dir: Path) -> bool:
    return attempt(git_dir, "rev-parse", "--is-bare-repository").stdout.strip() == "true"


def _has_contract(origin: Worktree, commit: str) -> bool:
    return bool(attempt(origin.path, "ls-tree", "--name-only", commit, "--", *NAMES).stdout)
