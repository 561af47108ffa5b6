"""A verified, disposable environment for each git worktree. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.version import __version__

if TYPE_CHECKING:
    from orchestrator.api import Environment
    from orchestrator.core.errors import OrchError
    from orchestrator.core.events import Event
    from orchestrator.core.output import Output
    from orchestrator.core.receipt import Receipt
    from orchestrator.lifecycle.guard import assert_writable
    from orchestrator.lifecycle.ls import environments
    from orchestrator.worktrees import new

__all__ = [
    "Environment",
    "Event",
    "OrchError",
    "Output",
    "Receipt",
    "__version__",
    "assert_writable",
    "environments",
    "new",
]

_MODULES = {
    "Environment": "api",
    "Event": "core.events",
    "OrchError": "core.errors",
    "Output": "core.output",
    "Receipt": "core.receipt",
    "assert_writable": "lifecycle.guard",
    "environments": "lifecycle.ls",
    "new": "worktrees",
}


def __getattr__(name: str) -> object:
    """Each name is loaded when it is first used, since every command imports this package."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"orchestrator.{_MODULES[name]}"), name)
