"""All that a report says, whatever its format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator.core.errors import OrchError
from orchestrator.core.judgement import FILE, Judgement
from orchestrator.core.receipt import Failure, Receipt
from orchestrator.core.records import Json, require_version
from orchestrator.report import changes, timeline
from orchestrator.report.changes import Changes
from orchestrator.report.evidence import Evidence
from orchestrator.report.timeline import Timeline

T = TypeVar("T")
Verdict = Literal["ready", "failed", "blocked", "unverified"]


@dataclass
class Report:
    evidence: Evidence
    receipt: Receipt
    judgement: Judgement | None
    timeline: Timeline
    changes: Changes | None

    @property
    def verdict(self) -> Verdict:
        """That of the last run. `stop` and `down` overwrite the receipt's status, but not what the run found."""
        receipt = self.receipt
        if receipt.error:
            found = [each.entry.result for each in self.timeline.moments if each.entry.kind == "receipt"]
            return "blocked" if "blocked" in (receipt.status, *found[-1:]) else "failed"
        return "ready" if receipt.checks and all(each.status == "passed" for each in receipt.checks) else "unverified"

    @property
    def has_passed(self) -> bool:
        return self.judgement.status == "done" if self.judgement else self.verdict == "ready"

    @property
    def headline(self) -> str:
        if self.judgement:
            return "The task is done" if self.has_passed else "The task is not done"
        return {
            "ready": "The user path works",
            "failed": "The user path is not ready",
            "blocked": "The app could not be judged on this machine",
            "unverified": "Nothing was verified",
        }[self.verdict]

    @property
    def proof(self) -> Receipt:
        """The receipt whose checks count: the judge's, where there is one."""
        return (self.judgement and self.judgement.receipt) or self.receipt

    @property
    def failure(self) -> Failure | None:
        return (self.judgement and self.judgement.error) or self.proof.error

    @property
    def commit(self) -> str | None:
        """The one that was checked."""
        if self.judgement and self.judgement.receipt:
            return self.judgement.candidate
        return self.receipt.worktree.commit if self.receipt.worktree else None

    @property
    def warnings(self) -> list[str]:
        """What a reviewer should know before trusting the verdict."""
        found = []
        if self.judgement and self.judgement.review:
            names = ", ".join(f"`{name}`" for name in self.judgement.review[:20])
            rest = self.judgement.review[20:]
            more = f" and {len(rest)} more" if rest else ""
            found.append(f"The task edited files that can sway its verdict. Read {names}{more} first.")
        if self.judgement and self.judgement.receipt and self.receipt.error:
            found.append(f"The task's own environment was not ready: {self.receipt.error.message}")
        if self.changes and self.commit and self.changes.tip != self.commit:
            found.append(f"The checks ran at `{self.commit[:8]}`, but the changes end at `{self.changes.tip[:8]}`.")
        if not self.judgement and self.receipt.worktree and self.receipt.worktree.dirty:
            found.append("The checks ran on edits that were not committed.")
        if self.changes and self.changes.uncommitted:
            found.append(f"The worktree has uncommitted changes ({self.changes.uncommitted}), which are not listed.")
        if self.evidence.facts.get("busy") and not self.receipt.error:
            found.append("A later run began and has not finished, so this verdict may be out of date.")
        if self.receipt.cleanup.status == "incomplete":
            found.append("The clean-up is incomplete.")
        return found

    def overview(self) -> Json:
        """The result of `orch report --json`."""
        return {
            "version": 1,
            "environmentId": self.evidence.owner.environment,
            "passed": self.has_passed,
            "verdict": self.verdict,
            "task": self.judgement and self.judgement.status,
            "warnings": self.warnings,
            "changes": self.changes,
            "receipt": self.receipt,
            "folder": self.evidence.path,
        }


def read(evidence: Evidence, folder: Path) -> Report:
    """`folder` is where the caller is, which finds a clone that has been moved."""
    receipt = _parsed(evidence, "receipt.json", Receipt)
    judgement = _parsed(evidence, FILE, Judgement) if evidence.file(FILE) else None
    base = judgement.base if judgement else None
    refused = judgement.candidate if judgement and judgement.status != "done" else None  # It is on no branch.
    changed = changes.read(evidence, receipt.worktree, folder, base, refused) if receipt.worktree else None
    return Report(evidence, receipt, judgement, timeline.read(evidence), changed)


def _parsed(evidence: Evidence, name: str, kind: type[T]) -> T:
    document = evidence.document(name)
    require_version(document.get("version", 1), str(evidence.path / name))
    try:
        return TypeAdapter(kind).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        repair = "Run the command that wrote it again: `orch up`, or `orch task` for a judgement."
        raise OrchError("usage", f"{evidence.path / name} is damaged ({reason}).", repair) from None
