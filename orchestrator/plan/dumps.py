"""The dump that the fixture starts from: where it is, and the hash of what it holds."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core import cache, locks
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.git.listing import linked_worktrees
from orchestrator.git.run import attempt
from orchestrator.git.source import SourceMoved
from orchestrator.git.worktree import Worktree

_SETTLED_NS = 2 * 10**9
"""On the coarsest file systems, a write within this time of another leaves the file's times as they were."""


@dataclass(frozen=True)
class Dump:
    name: str
    """As the contract has it."""
    path: Path
    digest: str

    def require_unchanged(self) -> None:
        if _digest(self.path) != self.digest:
            raise SourceMoved(self.name)


def find(worktree: Worktree, name: str) -> Dump:
    """A dump is seldom committed, so one that this worktree lacks is looked for in the clone's other checkouts."""
    wanted = Path(name).expanduser()
    path = worktree.path / wanted
    if not path.is_file():
        path = _elsewhere(worktree, wanted) or path
    try:
        return Dump(name, path, _digest(path))
    except OSError as error:
        raise OrchError(
            "invalid-contract",
            f"`database.dump` names {name}, which cannot be read here or in another checkout: {error.strerror}.",
            f"Put the dump at {path}, or correct the contract.",
        ) from None


def _elsewhere(worktree: Worktree, wanted: Path) -> Path | None:
    """The primary checkout comes first. A file that is committed there belongs to that branch."""
    from orchestrator.git.adding import primary_of

    for other in filter(None, [primary_of(worktree), *linked_worktrees(worktree.common_dir)]):
        path = other.path / wanted
        if path.is_file() and not attempt(other.path, "--literal-pathspecs", "ls-files", "--", str(wanted)).stdout:
            return path
    return None


def _digest(path: Path) -> str:
    """The file is read once for as long as its inode is untouched, however many worktrees ask at once."""
    facts = path.stat()
    is_settled = facts.st_ctime_ns < time.time_ns() - _SETTLED_NS
    key = digest("dump", str(path.resolve()), facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    with locks.held(key):
        if known := cache.verdict(key):
            return known
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if is_settled:
            cache.keep_verdict(key, found)
    return found
