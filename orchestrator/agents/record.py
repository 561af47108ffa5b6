"""What a task remembers from one attempt to the next.

It lies in the clone's git folder: outside the worktree and its branch, so that no commit, reset or clean of the
agent's alters it, and outside the environment's folder, so that it outlives `down`.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.core import records, state
from orchestrator.core.records import Json
from orchestrator.git.checkpoints import NO_HOOKS
from orchestrator.git.run import git
from orchestrator.git.worktree import Worktree


@dataclass
class TaskRecord:
    base: str
    verify: str | list[str] | None = None
    """The completion command that was given in place of the contract's."""
    untouched: str | None = None
    """The tree of the worktree before any agent ran, with whatever the steps wrote there."""
    mark: str | None = None
    """Set while an agent may be running: its processes have this in their environment."""
    watched: Json | None = None
    """The protected branches, as they were when the agent started."""
    failure: str = ""
    """Why the last attempt failed."""
    done: str | None = None
    """The commit that passed."""
    request: str | None = None
    """The hash of the agent's command and `verify`, as they were when it passed."""
    rules: str | None = None
    """The hash of all else that it was judged by."""
    trespasses: list[Json] = field(default_factory=list)
    """The agent's writes to protected branches, in all attempts."""

    @classmethod
    def load(cls, origin: Worktree, task_id: str) -> "TaskRecord | None":
        saved = state.read_json(_path(origin, task_id))
        records.require_version(saved.get("version", 1), str(_path(origin, task_id)))
        return records.read(cls, saved, "A task's record") if "base" in saved else None

    def save(self, origin: Worktree, task_id: str) -> None:
        _path(origin, task_id).parent.mkdir(parents=True, exist_ok=True)
        state.write_json(_path(origin, task_id), {"version": 1} | asdict(self))


def pin_commit(origin: Worktree, task_id: str, name: str, commit: str) -> None:
    """Puts a commit out of the reach of `git gc`."""
    git(origin.path, *NO_HOOKS, "update-ref", f"refs/orch/tasks/{task_id}/{name}", commit)


def _path(origin: Worktree, task_id: str) -> Path:
    return origin.common_dir / "orch" / "tasks" / f"{task_id}.json"
