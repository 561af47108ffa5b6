"""What a hook is given and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree


@dataclass(frozen=True)
class Call:
    arguments: Sequence[str]
    stdin: str
    cwd: Path


@dataclass(frozen=True)
class Reply:
    exit_code: int = 0
    stdout: str = ""
    stderr: str = ""


def explain(error: OrchError) -> str:
    from orchestrator.core.failures import masked_at

    masked_at(error, Path())
    tail = error.output.strip().splitlines()[-20:]
    return "\n".join([f"orch: {error.message}", *tail, f"Next: {error.repair}"]) + "\n"


def linked_worktree(folder: Path) -> Worktree | None:
    """Hooks leave the primary checkout's environment to its user."""
    worktree = Worktree.find(folder)
    return worktree if worktree and worktree.linked else None
