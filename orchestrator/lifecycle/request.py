"""What a caller can ask of a run."""

from collections.abc import Collection
from dataclasses import dataclass

from orchestrator.contract.loader import Loaded


@dataclass(frozen=True)
class Request:
    contract: Loaded
    aside: bool = False
    """Run on a copy, beside the worktree's own environment."""
    no_cache: bool = False
    restart: Collection[str] = ()
    """Services to start afresh even if they are up to date."""
    terminal: Collection[str] = ()
    """Services whose process is to have a terminal, for a debugger."""
    migrate: bool = False
    """Run `migrate` although its files are those that it last ran with."""
    notes: Collection[str] = ()
