"""One line of the board: an ID in a clone, with its environment, its task or both."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestrator.agents.board import TaskState
from orchestrator.api import Environment
from orchestrator.core import locks, settings, state
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import explained, masked
from orchestrator.core.receipt import Failure
from orchestrator.core.roles import APP
from orchestrator.core.state import StateFolder
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.ls import Listed
from orchestrator.report import evidence
from orchestrator.report.evidence import Evidence
from orchestrator.report.text import visible
from orchestrator.runtime.inventory import Inventory

GROUPS = {"working": "Working", "trouble": "Needs you", "ready": "Ready", "done": "Done", "stopped": "Stopped"}
_STAGES = {
    "dispatch": "Its environment is coming up.",
    "agent": "The agent is at work.",
    "judge": "Its work is being judged.",
    "commit": "Its work is being committed.",
}
_TROUBLE = ("failed", "blocked", "degraded", "unreachable")


@dataclass
class Row:
    folder: StateFolder
    listed: Listed | None = None
    task: TaskState | None = None
    memory: dict[str, int | None] = field(default_factory=dict)
    """In bytes, for each container that runs. None until it has been measured."""
    doing: str | None = None
    """What the board is doing to it, such as `stopping`."""
    failure: Failure | None = None
    """That of the board's last action on it."""

    @property
    def key(self) -> str:
        return self.folder.path.name

    @property
    def owned(self) -> Inventory:
        return self.listed.owned if self.listed else Inventory()

    @cached_property
    def git_dir(self) -> Path:
        """The clone's. Labels never change, so after a move it is the record that knows."""
        labelled = self.owned.owner.git_dir if self.owned else ""
        return Path(self.folder.recall().git_dir or labelled or (self.task.git_dir if self.task else ""))

    @property
    def project(self) -> str:
        return Worktree(self.git_dir, self.git_dir, self.git_dir).repository_name

    @property
    def branch(self) -> str | None:
        planned = self.task.branch if self.task else None
        return (self.listed.summary.branch if self.listed else None) or planned

    @property
    def url(self) -> str | None:
        """Only one that a link can safely have, while something may answer there."""
        app = self.owned.services.get(APP)
        return app.facts.web_url if app and app.running and app.facts else None

    @property
    def memory_bytes(self) -> int:
        """0 until all that runs has been measured, as a part would pass for the whole."""
        return 0 if None in self.memory.values() else sum(filter(None, self.memory.values()))

    @property
    def is_at_work(self) -> bool:
        return bool(self.task and not self.task.is_over)

    @cached_property
    def status(self) -> str | None:
        """The environment's. While a command is at work on it, the last verdict says nothing."""
        if self.doing or not self.listed:
            return self.doing
        is_busy = self.folder.recall().busy and locks.is_held(self.folder.lock_name)
        return "busy" if is_busy else self.listed.summary.status

    @property
    def outcome(self) -> str | None:
        """The task's."""
        if not self.task:
            return None
        return self.task.status if self.task.is_over else self.task.state

    @property
    def group(self) -> str:
        if self.is_at_work or self.doing or self.status == "busy":
            return "working"
        if self.failure or self.status in _TROUBLE or self.outcome not in (None, "done", "cancelled"):
            return "trouble"
        if self.outcome == "done":
            return "done"
        return "ready" if self.status in ("ready", "running") else "stopped"

    @cached_property
    def reason(self) -> str:
        """One line on why it is as it is."""
        text = ""
        if self.failure:
            text = self.failure.message
        elif self.task:
            text = f"{_STAGES.get(self.task.stage, '')} {self.task.reason}".strip()
        elif self.status in ("failed", "blocked"):
            error = state.read_json(self.folder.receipt).get("error")
            text = str(error.get("message")) if isinstance(error, dict) else ""
        elif self.listed and self.listed.summary.worktree_state in ("missing", "removed"):
            text = f"Its worktree is {self.listed.summary.worktree_state}."
        return text and self.masked(text)

    @property
    def actions(self) -> list[str]:
        """A task's environment, a judge's, a drill's and one with another ORCH_HOME have their own keepers."""
        if self.is_at_work:
            return ["cancel"]
        if not (self.listed and self.owned) or self.doing or self.status == "busy":
            return []
        owner = self.owned.owner
        if (owner.purpose, owner.home) != ("work", str(settings.home())) or Path(owner.path).is_relative_to(owner.home):
            return []
        can_start = self.status != "ready" and self.listed.summary.worktree_state == "present"
        can_stop = self.status != "stopped"
        return [name for name, is_possible in (("start", can_start), ("stop", can_stop)) if is_possible]

    @cached_property
    def evidence(self) -> Evidence:
        return evidence.latest(self.folder) or Evidence(self.folder, self.folder.path)

    def masked(self, text: str) -> str:
        return str(visible(text, self.evidence.mask))

    @contextmanager
    def opened(self) -> Iterator[Environment]:
        """Whatever goes wrong meanwhile is raised as a masked `OrchError`."""
        summary = self.listed.summary if self.listed else None
        place = Path(str(summary.worktree)) if summary and summary.worktree_state == "present" else self.git_dir
        with closing(Environment(self.folder.environment, folder=place)) as environment:
            if environment.handle.folder != self.folder:
                raise OrchError("not-found", f"The clone at {place} has been replaced by another.", "orch gc --dry-run")
            try:
                yield environment
            except Exception as error:
                environment.handle.learn_dotenv()
                raise masked(explained(error), environment.handle.mask) from None
