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
    "no-room",
    "interrupted",
]

_BY_EXIT_CODE: dict[int, list[Code]] = {
    1: ["internal"],
    2: ["usage", "invalid-id", "invalid-contract", "not-found"],
    3: ["engine-unreachable"],
    4: ["ownership-conflict", "unsafe-target", "protected-branch", "unsaved-work"],
    5: ["disk-full"],
    6: ["engine-failed"],
    7: ["git-failed"],
    10: ["runtime-missing"],
    11: ["lockfile-mismatch"],
    12: ["install-failed", "download-failed"],
    13: ["migration-failed"],
    14: ["seed-failed"],
    15: ["start-failed"],
    16: ["browser-missing"],
    17: ["not-ready", "isolation-failed"],
    18: ["cleanup-incomplete"],
    19: ["restore-failed"],
    20: ["task-failed"],
    21: ["no-room"],
    130: ["interrupted"],
}
EXIT_CODES = {code: number for number, codes in _BY_EXIT_CODE.items() for code in codes}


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
