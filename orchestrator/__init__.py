"""A verified, disposable environment for each git worktree. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.version import __version__

if TYPE_CHECKING:
    from orchestrator.environment import Environment
    from orchestrator.errors import OrchError
    from orchestrator.events import Event
    from orchestrator.guard import assert_writable
    from orchestrator.output import Output
    from orchestrator.overview import environments
    from orchestrator.receipt import Receipt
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
    "Environment": "environment",
    "Event": "events",
    "OrchError": "errors",
    "Output": "output",
    "Receipt": "receipt",
    "assert_writable": "guard",
    "environments": "overview",
    "new": "worktrees",
}


def __getattr__(name: str) -> object:
    """Each name is loaded when it is first used, since every command imports this package."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"orchestrator.{_MODULES[name]}"), name)
