"""Finds the writes that got round the fence, by comparing the clone before and after an agent runs.

People move protected branches meanwhile. The name in a branch's reflog tells their moves from the agent's.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.core.records import Json
from orchestrator.git.refs import HEADS, contains
from orchestrator.git.run import attempt, entries, git
from orchestrator.git.worktree import Worktree

_REFLOG_ENTRIES = 1000


@dataclass(frozen=True)
class Trespass:
    """A stored format, as part of a task's record."""

    ref: str
    was: str | None
    to: str | None

    def __str__(self) -> str:
        verb = "moved" if self.ref.startswith(HEADS) else "pushed"
        what = f"{verb} to {self.to[:12]}" if self.to else "deleted"
        return f"{self.ref.split('/', 2)[2]} was {what}" + (f" (it was at {self.was[:12]})" if self.was else "")

    def stands(self, origin: Worktree) -> bool:
        """Whether the branch still has what the agent put there, or lacks what it had."""
        now = origin.commit(self.ref)
        if self.was and not (now and contains(origin, now, self.was)):
            return True
        if not (now and self.to) or (self.was and contains(origin, self.was, self.to)):
            return False
        return contains(origin, now, self.to)


def branches(origin: Worktree, patterns: Sequence[str], committer: str) -> Json:
    """For each protected ref, its commit and the last write to it that is the agent's."""
    is_protected = origin.protection(patterns)
    listed = git(origin.path, "for-each-ref", "--format=%(objectname) %(refname) %(symref)", HEADS, "refs/remotes")
    return {
        ref: [commit, _last_write(origin, ref, commit, committer)]
        for commit, ref, *target in map(str.split, listed.splitlines())
        if not target and is_protected(ref.split("/", 2 if ref.startswith(HEADS) else 3)[-1])
    }


def trespasses(before: Json, after: Json) -> list[Trespass]:
    """A deleted branch leaves no reflog, so that counts as the agent's doing."""
    found = []
    for ref in filter(lambda name: name.startswith("refs/"), before | after):
        was, known = before.get(ref, (None, ""))
        now, write = after.get(ref, (None, ""))
        if write and write != known and write.split()[0] != was:
            found.append(Trespass(ref, was, write.split()[0]))
        elif not now and ref.startswith(HEADS):
            found.append(Trespass(ref, was, None))
    return found


def files(checkout: Worktree) -> dict[str, str]:
    """Each file that differs from HEAD, with a value that changes when the file does."""
    found = {}
    for entry in entries(checkout.path, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"):
        try:
            written = os.lstat(checkout.path / entry[3:]).st_mtime_ns
        except OSError:
            written = 0
        found[entry[3:]] = f"{entry[:2]} {written}"
    return found


def _last_write(origin: Worktree, ref: str, commit: str, committer: str) -> str:
    options = ("--no-show-signature", "--date=unix", f"-{_REFLOG_ENTRIES}", "--format=%H %gd%x00%gn%x00%gs")
    reflog = [line.split("\0") for line in attempt(origin.path, "log", "-g", *options, ref, "--").stdout.splitlines()]
    is_local = ref.startswith(HEADS)
    is_logged = bool(reflog) and reflog[0][0].startswith(commit)
    made_by = ("log", "-1", "--no-show-signature", "--format=%cn", commit, "--")
    if is_local and not is_logged and git(origin.path, *made_by) == committer:  # Its file was written by hand.
        return commit
    # A fetch moves a remote's branch too, and is no write.
    writes = (entry for entry, name, how in reflog if name == committer and (is_local or how == "update by push"))
    return next(writes, "")
