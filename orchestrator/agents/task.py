"""A task's whole life, from its worktree to a judged commit on its branch."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator import worktrees
from orchestrator.agents import board
from orchestrator.agents.assignment import Assignment
from orchestrator.agents.attempt import Attempt, describe, end_agent
from orchestrator.agents.cancelling import Cancellation
from orchestrator.agents.judge import Baselines, Judge, findings
from orchestrator.agents.record import TaskRecord, pin_commit
from orchestrator.agents.watch import Trespass
from orchestrator.api import Environment
from orchestrator.core import identity, locks, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener
from orchestrator.core.failures import explained, masked
from orchestrator.core.judgement import FILE, Judgement, NotDone, Status
from orchestrator.core.state import StateFolder
from orchestrator.git import adding
from orchestrator.git.base import commit_of
from orchestrator.git.run import git
from orchestrator.git.worktree import Worktree

_FOR_A_PERSON: tuple[Status, ...] = ("protected-write", "ownership-conflict", "passed-on-base", "cancelled")
"""Of the failures that are the task's own, those that are not handed back to its agent."""


@dataclass(frozen=True)
class Batch:
    """What the tasks of one command share."""

    origin: Worktree
    stdin: int | None
    watch_primary: bool
    starting_point: Callable[[str | None], str]
    is_interrupted: Callable[[], bool]
    turn: Callable[[Assignment, Cancellation], AbstractContextManager[str | None]]
    listener: Listener
    baselines: Baselines = field(default_factory=dict)


class Task:
    def __init__(self, assignment: Assignment, batch: Batch) -> None:
        self.id = assignment.id
        self.assignment = assignment
        self.batch = batch
        self.origin = batch.origin
        self.judgement = Judgement(self.id, adding.branch_for(self.id))
        self.folder = StateFolder(self.id, self.origin.repository)
        entry = board.TaskState(self.id, self.origin.repository, str(self.origin.common_dir), self.judgement.branch)
        entry.attempts = assignment.attempts
        entry.reason = f"It waits for {assignment.after or 'a free slot'}."
        self.tracker = board.Tracker(entry)
        self.cancellation = Cancellation(lambda: batch.is_interrupted() or self.tracker.is_cancelled)

    def run(self) -> Judgement:
        """Raises nothing: a failure is in the judgement."""
        with locks.if_free(f"task {self.origin.repository} {self.id}") as is_free:
            if not is_free:
                self._fail(OrchError("ownership-conflict", f"The task {self.id} is running already.", "orch tasks"))
                return self.judgement
            with self.tracker.listed():
                try:
                    with self.batch.turn(self.assignment, self.cancellation) as start:
                        self._run(start or self.assignment.base)
                except (Exception, KeyboardInterrupt) as error:
                    self._fail(explained(error))
                self.tracker.end(self.judgement)
        return self.judgement

    def _run(self, start: str | None) -> None:
        self.tracker.start()
        worktrees.refuse_if_in_use(self.origin, self.id)
        record = TaskRecord.load(self.origin, self.id)
        if record and record.mark:  # The last attempt was killed.
            with closing(Environment(self.id, folder=self.origin.path)) as environment:
                end_agent(environment, record)
            record.save(self.origin, self.id)
        record = self._next_record(record, start)
        criteria = self.assignment.model_copy(update={"verify": record.verify})
        with closing(
            Judge(self.origin, self.folder, criteria, self.batch.baselines, self._hear, self.cancellation)
        ) as judge:
            if record.done and record.rules == judge.digest:
                self._note("This task was done before, so the agent is not run again.")
                self._succeed(record, record.done, "")
            else:
                is_the_users = bool(record.done and adding.existing(self.origin, self.id))
                self._attempt_until_done(record, judge)
                if is_the_users and record.done:
                    (self.folder.path / FILE).unlink()
            self._clean_up()  # The judge's environments are going meanwhile.
        saved = Path(self.judgement.archive or self.folder.path, FILE)
        if self.judgement.receipt and saved.exists():
            state.write_json(saved, self.judgement.to_json())

    def _next_record(self, record: TaskRecord | None, start: str | None) -> TaskRecord:
        """The base is chosen once. Another command on a branch that was done is a new task, from its tip."""
        tip = commit_of(self.origin, f"refs/heads/{self.judgement.branch}")
        verify = self.assignment.verify
        if not (record and tip):
            base = self.batch.starting_point(start)
            return TaskRecord(git(self.origin.path, "merge-base", base, tip) if tip else base, verify)
        if record.done and (record.done != tip or record.request != self._request(record)):
            return TaskRecord(tip, verify)
        if start and not record.done and self.batch.starting_point(start) != record.base:
            self._note(f"This task began at {record.base[:12]}, which stays its base.")
        return replace(record, verify=verify or record.verify)

    def _request(self, record: TaskRecord) -> str:
        return identity.digest(self.assignment.run, record.verify)

    def _attempt_until_done(self, record: TaskRecord, judge: Judge) -> None:
        assignment = self.assignment
        self.judgement.base = record.base
        pin_commit(self.origin, self.id, "base", record.base)
        judge.read_rules(record.base)
        if not judge.rules.verify:
            raise OrchError(
                "usage",
                "There is no completion command, so nothing could show that the task is done.",
                f"Add `--verify COMMAND`, or commit `task: {{verify: COMMAND}}` to {judge.rules.loaded.path.name}.",
            )
        if not record.done:
            record.save(self.origin, self.id)
        worktree = adding.add(self.origin, self.id, lambda: record.base, self._note)
        deadline = time.monotonic() + (assignment.total_timeout or float("inf"))
        for number in range(1, assignment.attempts + 1):
            self._attempt(number, worktree, record, judge, deadline)
            error = self.judgement.error
            if not error or error.code != "task-failed" or self.judgement.status in _FOR_A_PERSON:
                return
            if number < assignment.attempts and time.monotonic() >= deadline:
                self._note(f"The task's total time is up after {number} of {assignment.attempts} attempts.")
                return
            with suppress(OSError):  # A prompt that comes from a file is read again.
                os.lseek(0, 0, os.SEEK_SET)

    def _attempt(self, number: int, worktree: Worktree, record: TaskRecord, judge: Judge, deadline: float) -> None:
        if number > 1:
            self._note(f"Attempt {number} of {self.assignment.attempts}, after this: {self.judgement.summary}")
        self.tracker.task.reason = self.judgement.summary
        self.tracker.task.attempt = number
        self.tracker.task.base = record.base
        judgement = Judgement(self.id, self.judgement.branch, status="running", summary="There is no verdict yet.")
        judgement.worktree = str(worktree.path)
        judgement.base = record.base
        judgement.attempts = number
        self.judgement = judgement
        self._save_judgement(record)
        with closing(
            Environment(self.id, folder=worktree.path, listener=self._hear, contract=judge.contract_of(worktree))
        ) as environment:
            environment.handle.mask = judge.mask
            attempt = Attempt(
                self.assignment, worktree, environment, record, judge, judgement, self.tracker, self.cancellation,
                self.batch.stdin, self.batch.watch_primary,
            )  # fmt: skip
            try:
                candidate = attempt.run(deadline)
            except (Exception, KeyboardInterrupt) as cause:
                error = self._fail(masked(explained(cause), judge.mask), self.folder)
                if error.code == "task-failed" and judgement.status != "cancelled":
                    record.failure = describe(error)
                    record.done = None
            else:
                record.done = candidate
                record.request = self._request(record)
                record.rules = judge.digest
                self._succeed(record, candidate, findings(judgement))
        evidence_id = judgement.error.evidence_id if judgement.error else None
        self.folder.trace("task", "judgement", judgement.status, evidence_id=evidence_id, detail=judgement.summary)
        self._save_judgement(record)
        if judgement.status == "done" or not record.done:
            record.save(self.origin, self.id)

    def _save_judgement(self, record: TaskRecord) -> None:
        self.judgement.trespasses = [str(Trespass(**each)) for each in record.trespasses]
        self.folder.create()
        state.write_json(self.folder.path / FILE, self.judgement.to_json())

    def _clean_up(self) -> None:
        judgement = self.judgement
        # Without a judgement, an environment of this ID is one that the user has made since, to look at the work.
        if judgement.status != "done" or not (self.folder.path / FILE).exists():
            return
        with closing(Environment(self.id, folder=self.origin.path, listener=self._hear)) as environment:
            try:
                judgement.archive = environment.down(worktree=True).archive
            except OrchError as error:
                verdict = f"The work passed and is on {judgement.branch}, but its worktree or environment stays."
                repair = f"Run `orch down {self.id} --worktree` once that is settled."
                raise NotDone.because("cleanup-incomplete", verdict, error, repair) from error
        judgement.worktree = None

    def _succeed(self, record: TaskRecord, candidate: str, more: str) -> None:
        judgement = self.judgement
        judgement.status = "done"
        judgement.base = record.base
        judgement.candidate = candidate
        judgement.trespasses = [str(Trespass(**each)) for each in record.trespasses]
        judgement.summary = f"{candidate[:12]} passed in a fresh environment, and is on {judgement.branch}.{more}"

    def _fail(self, error: OrchError, folder: StateFolder | None = None) -> OrchError:
        if error.code == "interrupted" and self.tracker.is_cancelled:
            error = NotDone("cancelled", "The task was cancelled.", "Run the same command again to resume it.")
        self.judgement.fail(error, folder)
        return error

    def _note(self, text: str) -> None:
        self._hear(Event("note", text, environment=self.id))

    def _hear(self, event: Event) -> None:
        self.tracker.hear(event)
        self.batch.listener(event)
