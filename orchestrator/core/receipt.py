"""The versioned record of an environment: what ran, on which inputs, with what evidence."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.core.errors import Code
from orchestrator.core.records import Record, now
from orchestrator.version import __version__

PHASES = ("inspect", "install", "prepare-fixture", "start", "verify-user-path")
Mode = Literal["mount", "copy"]
Status = Literal["ready", "failed", "blocked", "stopped", "removed"]


@dataclass
class Network(Record):
    name: str
    id: str | None = None
    subnet: str | None = None


@dataclass
class Container(Record):
    name: str
    hosts: list[str]
    """Its names on the environment's network."""
    ports: dict[int, int]
    """Where each of its ports is published."""
    id: str | None = None
    image: str | None = None
    """The image that really ran, after the user's mapping."""


@dataclass
class ResourceMap(Record):
    """Every mutable thing that an environment owns. IDs are null for what does not exist yet."""

    network: Network
    containers: dict[str, Container]
    volumes: list[str]
    urls: dict[str, str]
    paths: dict[str, str]


@dataclass
class Checkout(Record):
    path: str
    branch: str | None = None
    commit: str | None = None
    mode: Mode | None = None
    dirty: bool | None = None
    """Whether the files that were checked differed from the commit."""


@dataclass
class Result(Record):
    """A phase or a check. `blocked` means that an earlier failure kept it from running."""

    name: str
    status: Literal["passed", "failed", "blocked"] = "blocked"
    seconds: float = 0
    evidence_id: str | None = None
    """Names the file `logs/<evidenceId>.log` beside the receipt."""
    summary: str = ""
    screenshots: list[str] = field(default_factory=list)
    """Paths from the receipt's folder."""


@dataclass
class Failure(Record):
    code: Code
    message: str
    repair: str
    """One safe next step."""
    phase: str | None = None
    output: str = ""
    """The last lines of what failed."""
    evidence_id: str | None = None
    log: str | None = None


@dataclass
class Target(Record):
    """One thing to remove, and what became of it."""

    kind: Literal["container", "network", "volume", "image", "path", "mount-point", "worktree"]
    name: str
    id: str
    owner: str
    action: Literal["remove", "keep"] = "remove"
    result: Literal["planned", "removed", "already-gone", "kept"] = "planned"
    reason: str | None = None
    pid: int | None = None
    started_at: str | None = None


@dataclass
class Cleanup(Record):
    command: str
    scope: Literal["task-only"] = "task-only"
    status: Literal["pending", "done", "incomplete"] = "pending"
    targets: list[Target] = field(default_factory=list)
    archive: str | None = None


@dataclass
class Receipt(Record):
    environment_id: str
    cleanup: Cleanup
    version: Literal[1] = 1
    orch_version: str = __version__
    name: str | None = None
    """The contract's name."""
    time: str = field(default_factory=now)
    status: Status = "failed"
    """`blocked` means that this machine lacks something, so the app was not judged."""
    user_path_ready: bool = False
    isolation: Literal["verified", "unenforced"] | None = None
    """`unenforced` means that a cluster lets strangers in, and that the settings accept it."""
    engine: str | None = None
    worktree: Checkout | None = None
    inputs: dict[str, str | dict[str, str] | None] = field(default_factory=dict)
    """Hashes of the contract, images, lockfile, migrations, seed and checks."""
    reused: dict[str, bool] = field(default_factory=dict)
    """For each cached step that this run needed, whether its result came from the cache."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each stage of the fixture that did not, why it ran and where it started."""
    phases: list[Result] = field(default_factory=list)
    checks: list[Result] = field(default_factory=list)
    resources: ResourceMap | None = None
    limits: list[str] = field(default_factory=list)
    """What was not checked."""
    notes: list[str] = field(default_factory=list)
    error: Failure | None = None

    @classmethod
    def blank(cls, environment_id: str) -> "Receipt":
        return cls(environment_id, Cleanup(f"orch down {environment_id}"))
