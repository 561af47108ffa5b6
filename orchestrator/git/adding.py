"""Makes the worktree of an environment, or takes up the one that an earlier run left.

Git only registers it, under the repository's lock. The files follow outside that lock, and until they are all there
the worktree stays locked with the reason `MAKING`, by which a later run knows to finish it.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.locks import held
from orchestrator.git import listing
from orchestrator.git.base import Base, commit_of, repository_lock
from orchestrator.git.filling import check_out, init_submodules, run_post_checkout
from orchestrator.git.includes import copy_included
from orchestrator.git.listing import lock_reason, pointed_at, read_line, removal_mark
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree

MAKING = "orch is making this worktree"
GIT_IS_MAKING = "initializing"


def add(origin: Worktree, environment_id: str, base: Base, note: Progress) -> Worktree:
    """`wt-ID` beside the primary checkout, on `agent/ID`."""
    path = folder_for(origin, environment_id)
    branch = branch_for(environment_id)
    with held(folder_lock(path)):
        with held(repository_lock(origin)):
            discard_stumps(origin, path)
            worktree = _resumable(origin, path, branch)
        if worktree:
            _resume(worktree, note)
        else:
            worktree = _register(origin, path, branch, base, note)
        _finish(worktree, origin, note)
    return worktree


def folder_for(origin: Worktree, environment_id: str) -> Path:
    primary = primary_of(origin)
    return (primary.path if primary else origin.common_dir).parent / f"wt-{environment_id}"


def existing(origin: Worktree, environment_id: str) -> Worktree | None:
    """The worktree that `add` made for this ID, even if it is half made or half removed."""
    path = folder_for(origin, environment_id)
    with held(repository_lock(origin)):
        discard_stumps(origin, path)
        worktree = listed_at(origin, path)
    return worktree if worktree and _is_on(worktree, f"refs/heads/{branch_for(environment_id)}") else None


def folder_lock(path: Path) -> str:
    """The lock held while the worktree there is made or removed. It is taken before the repository's."""
    return f"worktree-{path}"


def is_half_made(worktree: Worktree) -> bool:
    return lock_reason(worktree.git_dir) in (MAKING, GIT_IS_MAKING)


def branch_for(environment_id: str) -> str:
    return f"agent/{environment_id}"


def primary_of(origin: Worktree) -> Worktree | None:
    if not origin.linked:
        return origin
    if origin.common_dir.name == ".git":
        return Worktree.find(origin.common_dir.parent)
    return Worktree.find(origin.common_dir)  # A submodule's git folder names its checkout; a bare one has none.


def listed_at(origin: Worktree, path: Path) -> Worktree | None:
    return next((worktree for worktree in listing.linked_worktrees(origin.common_dir) if worktree.path == path), None)


def discard_stumps(origin: Worktree, path: Path) -> None:
    """Drops the records that a killed git left unusable, as one can make every `git worktree` command fail.

    They are those of orch's own making, and that of `path`. The caller holds the repository's lock.
    """
    for record in listing.records(origin.common_dir):
        folder = listing.recorded_path(record)
        if folder and read_line(record / "commondir") and (read_line(record / "HEAD") or "").strip("0"):
            continue
        reason = lock_reason(record)
        ours = folder == path or (folder is None and record.name == path.name)
        never_used = not (record / "index").exists() and (reason == MAKING or ours)
        if never_used or (ours and reason is None and not path.exists()):
            if folder and pointed_at(folder) in (record, None):
                with suppress(OSError):  # A folder that someone has put a file in stays.
                    (folder / ".git").unlink(missing_ok=True)
                    folder.rmdir()
            shutil.rmtree(record)


def _resumable(origin: Worktree, path: Path, branch: str) -> Worktree | None:
    """The worktree to resume, or None if the way is clear for a new one."""
    ref = f"refs/heads/{branch}"
    holder = git(origin.path, "for-each-ref", "--format=%(worktreepath)", ref)
    if holder and Path(holder).resolve() != path:
        raise OrchError(
            "ownership-conflict", f"{branch} is checked out in {holder}.", "Run `orch up` there, or choose another ID."
        )
    worktree = listed_at(origin, path)
    empty = not path.is_symlink() and (not path.exists() or (path.is_dir() and not any(path.iterdir())))
    if worktree is None and empty:
        return None
    if worktree and _is_on(worktree, ref):
        found = pointed_at(path)
        interrupted = is_half_made(worktree) or removal_mark(worktree).exists()
        deleted = empty and lock_reason(worktree.git_dir) is None
        if found == worktree.git_dir or (found is None and (interrupted or deleted)):
            return worktree
    raise OrchError(
        "ownership-conflict",
        f"{path} is taken: it is not this repository's worktree of {branch}.",
        "Choose another ID.",
    )


def _is_on(worktree: Worktree, ref: str) -> bool:
    """Also while HEAD is detached for a rebase of it, and whether or not the folder is there."""
    if any(read_line(worktree.git_dir / kind / "head-name") == ref for kind in ("rebase-merge", "rebase-apply")):
        return True
    return attempt(worktree.git_dir, "--git-dir=.", "symbolic-ref", "-q", "HEAD").stdout.strip() == ref


def _register(origin: Worktree, path: Path, branch: str, base: Base, note: Progress) -> Worktree:
    if commit_of(origin, f"refs/heads/{branch}"):
        note(f"Resuming the existing branch {branch}.")
        target = ["--", str(path), branch]
    else:
        target = ["--no-track", "-b", branch, "--", str(path), base()]
        with suppress(FileNotFoundError, NotADirectoryError):  # Left by a git that was killed while making the branch.
            (origin.common_dir / "refs" / "heads" / f"{branch}.lock").unlink()
    with held(repository_lock(origin)):
        discard_stumps(origin, path)
        git(origin.path, "worktree", "add", "-q", "--no-checkout", "--lock", "--reason", MAKING, *target)
    return Worktree.at(path)


def _resume(worktree: Worktree, note: Progress) -> None:
    if is_half_made(worktree):
        note(f"Finishing the half-made worktree {worktree.path}.")
    elif removal_mark(worktree).exists() or pointed_at(worktree.path) is None:
        note(f"Files of {worktree.path} were deleted: putting back those that git has.")
        (worktree.git_dir / "locked").write_text(MAKING)
    else:
        note(f"Resuming the existing worktree {worktree.path}.")


def _finish(worktree: Worktree, origin: Worktree, note: Progress) -> None:
    unfinished = worktree.git_dir / "orch" / "unfinished"
    if is_half_made(worktree):
        listing.reattach(worktree)
        for leftover in (removal_mark(worktree), worktree.git_dir / "index.lock", worktree.git_dir / "HEAD.lock"):
            leftover.unlink(missing_ok=True)
        check_out(worktree)
        unfinished.parent.mkdir(exist_ok=True)
        unfinished.touch()
        (worktree.git_dir / "locked").unlink()
    if unfinished.exists():
        source = primary_of(origin) or origin
        if copied := copy_included(source, worktree):
            note(f"Copied {len(copied)} of the files that .worktreeinclude names from {source.path}.")
        init_submodules(worktree, source, note)
        run_post_checkout(worktree, note)
        unfinished.unlink()
