"""Fills a worktree that git has only registered. Each step can be rerun after a kill, and replaces no one's work."""

import os
import shutil
import subprocess

from orchestrator.core.events import Progress
from orchestrator.git.base import FETCH_SECONDS, NO_PROMPTS
from orchestrator.git.history import remember_as_cloned, submodule_git_dirs
from orchestrator.git.includes import is_vacant
from orchestrator.git.listing import pointed_at
from orchestrator.git.run import LOCAL_VARIABLES, attempt, git
from orchestrator.git.scratch import ScratchIndex, checked_out_bytes
from orchestrator.git.worktree import Worktree

ADDING = "ORCH_ADDING_WORKTREE"
"""Set for the post-checkout hook, so that orch's own leaves the environment to the command that is running."""


def check_out(worktree: Worktree) -> None:
    """Writes the files that are not there yet. The index appears last, and whole."""
    real = worktree.git_dir / "index"
    # Under a name of its own, as the git of a killed run may have left a lock, or still be at work.
    file = real if real.exists() else real.with_name(f"index-{os.urandom(4).hex()}")
    index = ScratchIndex(worktree, file, ("checkout.workers=0",))  # One for each core.
    if index.file == real:
        _fill_gaps(index)
    elif [path.name for path in worktree.path.iterdir()] == [".git"]:
        index.git("read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
    else:
        index.git("read-tree", "HEAD")
        _fill_gaps(index)
    index.file.replace(real)


def init_submodules(worktree: Worktree, source: Worktree, note: Progress) -> None:
    """Checks out the submodules that are checked out in `source`."""
    if not (worktree.path / ".gitmodules").is_file():
        return
    _finish_submodules(worktree)
    for git_dir in submodule_git_dirs(worktree.git_dir):
        if not (git_dir / "index").exists():
            shutil.rmtree(git_dir)  # A clone that was killed: it was never checked out, so never worked in.
    # One that is checked out already may hold commits, which an update would walk away from.
    pinned = _submodules(worktree)
    wanted = [name for name in pinned if pointed_at(source.path / name) and not pointed_at(worktree.path / name)]
    if not wanted:
        return
    command = ("--literal-pathspecs", "submodule", "update", "--init", "--recursive", "--", *wanted)
    known = submodule_git_dirs(worktree.git_dir)
    try:
        failed = attempt(worktree.path, *command, variables=NO_PROMPTS, timeout=FETCH_SECONDS).returncode != 0
    except subprocess.TimeoutExpired:
        failed = True
    for git_dir in set(submodule_git_dirs(worktree.git_dir)) - set(known):
        remember_as_cloned(git_dir)
    if failed:
        note(f"Could not check out the submodules. Run `git submodule update --init --recursive` in {worktree.path}.")


def run_post_checkout(worktree: Worktree, note: Progress) -> None:
    """Runs the repository's hook as `git worktree add` would have (`git hook run` came with 2.36)."""
    hook = worktree.path / git(worktree.path, "rev-parse", "--git-path", "hooks/post-checkout")
    commit = worktree.commit()
    if not (commit and os.access(hook, os.X_OK)):
        return
    done = subprocess.run(
        ["sh", "-c", '"$0" "$@"', hook, "0" * len(commit), commit, "1"],  # Like git, sh runs a script with no `#!`.
        cwd=worktree.path,
        env={name: value for name, value in os.environ.items() if name not in LOCAL_VARIABLES} | {ADDING: "1"},
        input=b"",
        capture_output=True,
    )
    if done.returncode:
        note(f"The post-checkout hook exited with {done.returncode}: {os.fsdecode(done.stderr).strip()[-500:]}")


def _fill_gaps(index: ScratchIndex) -> None:
    worktree = index.worktree
    tree = index.git("write-tree")
    gaps = [name for name in index.changed() if is_vacant(worktree.path, name) or is_truncated(worktree, tree, name)]
    index.git("checkout-index", "-z", "--force", "--index", "--stdin", feed=gaps)


def is_truncated(worktree: Worktree, tree: str, name: str) -> bool:
    """Whether the file is only the start of what git was writing, and so holds nothing of its own."""
    path = worktree.path / name
    if path.resolve() != path or not path.is_file():
        return False
    written = path.read_bytes()
    whole = checked_out_bytes(worktree, f"{tree}:{name}")
    return written != whole and whole.startswith(written)


def _finish_submodules(worktree: Worktree) -> None:
    """Completes the submodules that were cloned, but whose checkout was cut short."""
    for name, commit in _submodules(worktree).items():
        git_dir = pointed_at(worktree.path / name)
        if git_dir and git_dir.is_relative_to(worktree.git_dir):
            submodule = Worktree(worktree.path / name, git_dir, git_dir)
            if not (git_dir / "index").exists():
                (git_dir / "index.lock").unlink(missing_ok=True)
                git(submodule.path, "update-ref", "--no-deref", "HEAD", commit)
                check_out(submodule)
            _finish_submodules(submodule)


def _submodules(worktree: Worktree) -> dict[str, str]:
    return ScratchIndex(worktree, worktree.git_dir / "index").submodules()
