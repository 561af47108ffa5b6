"""How an attempt at a task ended, and the evidence for that."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from orchestrator.core.counts import Counts
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import failure_of
from orchestrator.core.receipt import Failure, Receipt
from orchestrator.core.records import Record
from orchestrator.core.state import StateFolder

FILE = "judgement.json"

Status = Literal[
    "running",
    "done",
    "no-change",
    "user-path-broken",
    "completion-failed",
    "tests-skipped",
    "passed-on-base",
    "contract-changed",
    "contract-invalid",
    "migration-edited",
    "upgrade-failed",
    "secret-committed",
    "hook-refused",
    "conflict",
    "protected-write",
    "timed-out",
    "idle",
    "agent-killed",
    "agent-failed",
    "environment-unhealthy",
    "ownership-conflict",
    "cleanup-incomplete",
    "blocked",
    "cancelled",
    "killed",
    "interrupted",
    "error",
]
_STATUSES: dict[str, Status] = {status: status for status in get_args(Status)}
_STATUSES |= dict.fromkeys(("engine-unreachable", "engine-failed", "disk-full"), "environment-unhealthy")


@dataclass
class Execution(Record):
    """The agent's command, or the completion command."""

    command: list[str]
    exit_code: int
    seconds: float
    evidence_id: str
    tests: Counts | None = None
    """Null unless the output has a test runner's summary."""


@dataclass
class SchemaChange(Record):
    name: str
    before: str | None
    after: str | None


@dataclass
class Judgement(Record):
    environment_id: str
    branch: str
    version: Literal[1] = 1
    status: Status = "error"
    summary: str = ""
    worktree: str | None = None
    """Null once it has been removed."""
    base: str | None = None
    candidate: str | None = None
    """The commit of the agent's work. Only a task that is done has it on its branch."""
    changed: list[str] = field(default_factory=list)
    review: list[str] = field(default_factory=list)
    """The changed files that may have swayed the verdict, such as tests."""
    handed_over: Failure | None = None
    """The failure that the task's earlier changes caused, if the agent was started to fix one."""
    agent: Execution | None = None
    completion: Execution | None = None
    base_completion: Execution | None = None
    """The completion command on the base commit."""
    schema_changes: list[SchemaChange] = field(default_factory=list)
    upgraded: bool = False
    """The base's seeded database was migrated to the candidate and checked. That is done if a migration changed."""
    attempts: int = 0
    trespasses: list[str] = field(default_factory=list)
    """The writes to protected branches that the agent got through, in any attempt."""
    primary_changes: list[str] = field(default_factory=list)
    """The files of the primary checkout that anyone wrote while the agent ran."""
    conflicts: list[str] = field(default_factory=list)
    """For `orch judge`, the other refs that this one cannot be merged with."""
    receipt: Receipt | None = None
    """That of the fresh environment in which the candidate was judged."""
    error: Failure | None = None
    archive: str | None = None

    def fail(self, error: OrchError, folder: StateFolder | None = None) -> None:
        self.status = error.status if isinstance(error, NotDone) else _STATUSES.get(error.code, "error")
        self.summary = error.message
        self.error = failure_of(error, folder)


def running_lock(task_id: str, repository: str) -> str:
    """Held while a task is queued or runs. Without it, a judgement that says `running` is a killed task's."""
    return f"running task {repository} {task_id}"


class NotDone(OrchError):
    """Ends an attempt with a status."""

    def __init__(self, status: Status, message: str, repair: str, *, output: str = "") -> None:
        super().__init__("task-failed", message, repair, output=output)
        self.status = status

    @classmethod
    def because(cls, status: Status, verdict: str, cause: OrchError, repair: str | None = None) -> "NotDone":
        """For a failure that is not the agent's, which keeps its own code."""
        error = cls(status, f"{verdict} {cause.message}", repair or cause.repair, output=cause.output)
        error.code = cause.code
        error.phase = cause.phase
        return error
