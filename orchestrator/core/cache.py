"""What the worktrees of all clones share under `ORCH_HOME`: fetched files, and small verdicts."""

from pathlib import Path

from orchestrator.core import settings, state

GATE = "caches"
"""The lock that is held while caches are removed. Those of the runs that have already passed it are spared."""


def folder(name: str) -> Path:
    path = state.root("cache") / name
    path.mkdir(exist_ok=True)
    return path


def verdict(key: str) -> str | None:
    """What was found out about the inputs with this hash."""
    return state.read_json(settings.home() / "cache" / "verdicts" / key).get("verdict")


def keep_verdict(key: str, text: str) -> None:
    state.write_json(folder("verdicts") / key, {"verdict": text})
