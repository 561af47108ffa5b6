"""All that a report says, whatever its format."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator.core import counts, locks, paths
from orchestrator.core.counts import Counts
from orchestrator.core.errors import OrchError
from orchestrator.core.judgement import FILE, Judgement, running_lock
from orchestrator.core.receipt import Failure, Receipt
from orchestrator.core.records import Json, require_version
from orchestrator.git.run import git
from orchestrator.report import changes, diff, passed, schema, timeline
from orchestrator.report.changes import Changes
from orchestrator.report.evidence import Evidence
from orchestrator.report.schema import Comparison
from orchestrator.report.timeline import Timeline

T = TypeVar("T")
Verdict = Literal["ready", "failed", "blocked", "unverified"]
_UNJUDGED = {"running": "The task is still running", "killed": "The task was killed before its verdict"}


@dataclass
class TestRun:
    counts: Counts
    command: str
    time: datetime | None = None


@dataclass
class Report:
    evidence: Evidence
    receipt: Receipt
    judgement: Judgement | None
    clone: Path | None
    with_edits: bool = False
    """The diff ends at the worktree's present files, and not at the last commit."""

    @cached_property
    def timeline(self) -> Timeline:
        return timeline.read(self.evidence)

    @cached_property
    def changes(self) -> Changes | None:
        task = self.judgement
        checkout = self.receipt.worktree
        if not (self.clone and checkout):
            return None
        unmasked = passed.learn(self.evidence)
        refused = task.candidate if task and task.status != "done" else None  # It is on no branch.
        found = changes.read(self.evidence, self.clone, checkout, task.base if task else None, refused)
        if not (found and found.base):
            return found
        found.withheld = self._why_no_text(unmasked)
        if found.withheld:
            found.commits = []
        read = partial(diff.read, evidence=self.evidence, with_text=not found.withheld)
        if worktree := self.with_edits and changes.worktree_of(self.clone, checkout):
            with diff.with_new_files(worktree) as on_files:
                found.files = read(on_files, [found.base])
        else:
            found.files = read(partial(git, self.clone), [found.base, found.tip])
        return found

    @cached_property
    def schema(self) -> Comparison:
        if self.judgement and self.judgement.schema_changes:
            return Comparison(self.judgement.schema_changes)
        return schema.compare(self.evidence, self.proof, self.clone, self.changes.base if self.changes else None)

    @cached_property
    def tests(self) -> TestRun | None:
        """A task's completion command. Otherwise the last command in the environment that counted tests."""
        if self.judgement:
            completion = self.judgement.completion
            return (
                TestRun(completion.tests, shlex.join(completion.command)) if completion and completion.tests else None
            )
        commands = [each.entry for each in reversed(self.timeline.moments) if each.entry.kind == "command"]
        for entry in commands:
            if found := counts.read(self.evidence.log(entry.evidence_id)):
                return TestRun(found, entry.name, entry.time)
        return None

    @property
    def verdict(self) -> Verdict:
        """That of the last run. `stop` and `down` overwrite the receipt's status, but not what the run found."""
        receipt = self.receipt
        if self.judgement and self.judgement.status in _UNJUDGED:
            return "unverified"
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
            return (_UNJUDGED | {"done": "The task is done"}).get(self.judgement.status, "The task is not done")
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
        found = list(_doubts(self.judgement)) if self.judgement else []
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
            "schema": self.schema,
            "tests": self.tests and self.tests.counts,
            "receipt": self.receipt,
            "folder": self.evidence.path,
        }

    def _why_no_text(self, unmasked: list[str]) -> str | None:
        task = self.judgement
        if task and not task.candidate and task.status not in _UNJUDGED:
            return "The diff is left out, since the task's work may hold a secret."
        if unmasked:
            names = ", ".join(f"`{name}`" for name in unmasked)
            return f"The diff is left out, since it could not be masked. Set {names} as for `orch up`."
        return None


def read(evidence: Evidence, folder: Path, *, with_edits: bool = False) -> Report:
    """`folder` is where the caller is, which finds a clone that has been moved."""
    receipt = _parsed(evidence, "receipt.json", Receipt)
    judgement = _parsed(evidence, FILE, Judgement) if evidence.file(FILE) else None
    if judgement and judgement.status == "running":
        lock = running_lock(evidence.owner.environment, evidence.owner.repository)
        if evidence.is_archive or not locks.is_held(lock):
            judgement.status = "killed"
            judgement.summary = "The same command resumes the task."
    return Report(evidence, receipt, judgement, changes.clone_of(evidence, folder), with_edits)


def _doubts(task: Judgement) -> Iterator[str]:
    named = {
        "The task edited files that can sway its verdict. Read {} first.": task.review,
        "An agent wrote to a protected branch: {}.": task.trespasses,
        "Someone changed the primary checkout while the agent ran: {}.": task.primary_changes,
        "It cannot be merged together with {}.": task.conflicts,
    }
    for sentence, names in named.items():
        if names:
            yield sentence.format(paths.summary([f"`{name}`" for name in names], 20))
    if task.base_completion and task.base_completion.exit_code == 0:
        yield "The completion command already passed on the base, so it may prove nothing new."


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
