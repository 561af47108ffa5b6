"""The one exception that orch raises on purpose, and its stable codes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from orchestrator.core.receipt import Receipt
    from orchestrator.core.records import Record

Code = Literal[
    "internal",
    "usage",
    "invalid-id",
    "invalid-contract",
    "not-found",
    "engine-unreachable",
    "ownership-conflict",
    "unsafe-target",
    "protected-branch",
    "unsaved-work",
    "disk-full",
    "engine-failed",
    "git-failed",
    "runtime-missing",
    "lockfile-mismatch",
    "install-failed",
    "download-failed",
    "migration-failed",
    "seed-failed",
    "start-failed",
    "browser-missing",
    "not-ready",
    "isolation-failed",
    "cleanup-incomplete",
    "restore-failed",
    "task-failed",
    "interrupted",
]

EXIT_CODES: dict[Code, int] = {
    "internal": 1,
    "usage": 2,
    "invalid-id": 2,
    "invalid-contract": 2,
    "not-found": 2,
    "engine-unreachable": 3,
    "ownership-conflict": 4,
    "unsafe-target": 4,
    "protected-branch": 4,
    "unsaved-work": 4,
    "disk-full": 5,
    "engine-failed": 6,
    "git-failed": 7,
    "runtime-missing": 10,
    "lockfile-mismatch": 11,
    "install-failed": 12,
    "download-failed": 12,
    "migration-failed": 13,
    "seed-failed": 14,
    "start-failed": 15,
    "browser-missing": 16,
    "not-ready": 17,
    "isolation-failed": 17,
    "cleanup-incomplete": 18,
    "restore-failed": 19,
    "task-failed": 20,
    "interrupted": 130,
}


class OrchError(Exception):
    """A failure with a stable code, a message that names the cause and one safe next step."""

    def __init__(self, code: Code, message: str, repair: str, *, output: str = "") -> None:
        super().__init__(message)
        self.code: Code = code
        self.message = message
        self.repair = repair
        self.output = output
        """What the failed command or container printed."""
        self.phase: str | None = None
        self.evidence_id: str | None = None
        self.receipt: Receipt | None = None
        """The receipt of the run that failed, once there is one."""
        self.partial: Record | None = None
        """For a command that has no receipt, its result as far as it got."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.code]
