"""What git really does to branches, for the hooks that guard them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from orchestrator.git.listing import read_line
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree

HEADS = "refs/heads/"
FORWARDED_HOOKS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg"),
    *("commit-msg", "post-commit", "pre-rebase", "post-merge", "post-rewrite", "pre-auto-gc", "sendemail-validate"),
    *("pre-receive", "update", "post-receive", "post-update"),
)
"""The hooks that change nothing by merely existing."""
PARKED_REFLOG = "logs/refs/.tmp-renamed-log"
"""Where git keeps the reflog of a branch while it renames that."""
JOURNAL = "orch/branch-moves"
"""The lines of each committed transaction on a branch, kept while orch's git hooks are installed."""


def is_only_repacking(worktree: Worktree, ref: str, old: str, new: str) -> bool:
    """Whether, in a transaction that is not yet committed, the ref will keep the value that it has."""
    if new.strip("0"):
        return new == worktree.commit(ref)
    # `pack-refs` reports the loose file that it drops as a deletion. A real one holds the lock on the packed refs.
    packed = (read_line(worktree.common_dir / "packed-refs") or "").split("\n")
    return f"{old} {ref}" in packed and not (worktree.common_dir / "packed-refs.lock").exists()


def is_catching_up(worktree: Worktree, ref: str, new: str) -> bool:
    """Whether the branch is only made or fast-forwarded to what a remote has under its name, as by `git pull`."""
    namesakes = f"refs/remotes/*/{ref.removeprefix(HEADS)}"
    if new not in git(worktree.path, "for-each-ref", "--format=%(objectname)", namesakes).split():
        return False
    now = worktree.commit(ref)
    return not now or contains(worktree, new, now)


def contains(worktree: Worktree, commit: str, ancestor: str) -> bool:
    return attempt(worktree.path, "merge-base", "--is-ancestor", ancestor, commit).returncode == 0


def replaced_by_branch_command(worktree: Worktree, arguments: Sequence[str]) -> list[str]:
    """The refs that `git branch ARGUMENTS` would write or remove by a rename or a copy."""
    is_move = any(re.fullmatch(r"-[a-zA-Z]*[mM][a-zA-Z]*|--mo(ve?)?", word) for word in arguments)
    is_copy = any(re.fullmatch(r"-[a-zA-Z]*[cC][a-zA-Z]*|--copy?", word) for word in arguments)
    names = [word for word in arguments if not word.startswith("-")]
    if not (names and (is_move or is_copy)):
        return []
    source, target = [worktree.branch() or "", *names][-2:]
    spelt = [source, target] if is_move else [target]  # Such as `@{-1}`.
    return [HEADS + attempt(worktree.path, "check-ref-format", "--branch", name).stdout.strip() for name in spelt]


@contextmanager
def undoing_a_rename(worktree: Worktree, lines: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    """For a hook that may refuse a transaction. It gets the refs that a rename under way is going to replace.

    Git (2.47) deletes the old branch in a transaction of its own, and dies without undoing that if a hook refuses the
    next. So a rename must be refused at its first step, where only git's command line tells the new name.
    """
    parked = worktree.common_dir / PARKED_REFLOG
    deleted = [ref for _, new, ref in lines if ref.startswith(HEADS) and not new.strip("0")]
    if not (deleted and parked.is_file()):
        yield []
        return
    import psutil

    command: list[str] = []
    with suppress(psutil.Error):
        command = next((each.cmdline() for each in psutil.Process().parents() if each.name() == "git"), [])
    try:
        yield replaced_by_branch_command(
            worktree, command[command.index("branch") + 1 :] if "branch" in command else []
        )
    except BaseException:
        reflog = worktree.common_dir / "logs" / deleted[0]
        if not reflog.exists():
            parked.rename(reflog)
        raise


def undo_copy(worktree: Worktree, ref: str) -> str | None:
    """Puts back a branch that `git branch -C` has overwritten with an agent's, and returns the commit that it is at.

    Git runs no hook for a copy and overwrites the reflog too, so only the journal knows where the branch was.
    """
    last = attempt(worktree.path, "log", "-g", "-1", "--no-show-signature", "--format=%gs", ref, "--").stdout
    if not last.startswith(f"Branch: copied {HEADS}agent/"):
        return None
    moves = map(str.split, (read_line(worktree.common_dir / JOURNAL) or "").splitlines())
    values = [move[1] for move in moves if move[2:] == [ref] and move[1].strip("0")]
    restore = ("-c", "core.hooksPath=/dev/null", "update-ref", "-m", "orch: undo a copy", ref, *values[-1:])
    return values[-1] if values and attempt(worktree.path, *restore).returncode == 0 else None
