"""Connects orch to agent tools and to git, through their own hooks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.git.worktree import Worktree

TOOLS = ("claude", "cursor", "codex", "worktrunk", "git")


def install(worktree: Worktree, tool: str, *, agents_md: bool = False) -> list[Path]:
    """Adds orch to the tool's hooks, and returns the files that changed."""
    from orchestrator.hooks import installing  # Not loaded for a running hook, which has to be quick.

    return installing.install(worktree, tool, agents_md=agents_md)


def uninstall(worktree: Worktree, tool: str) -> list[Path]:
    """Takes orch out of the tool's hooks, and returns the files that changed."""
    from orchestrator.hooks import installing

    return installing.uninstall(worktree, tool)
