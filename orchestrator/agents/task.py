"""`orch task`: a task's whole life, from its worktree to a judged commit on its branch."""

import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator import worktrees
from orchestrator.agents.assignment import Assignment
from orchestrator.agents.attempt import Attempt, Batch, describe, end_agent
from orchestrator.agents.judge import Judge
from orchestrator.agents.record import TaskRecord, pin_commit
from orchestrator.agents.rules import Rules
from orchestrator.api import Environment
from orchestrator.core import concurrency, identity, locks, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.failures import explained, masked
from orchestrator.core.judgement import FILE, Judgement, NotDone
from orchestrator.core.state import StateFolder
from orchestrator.git import adding
from orchestrator.git.base import commit_of, resolve_base
from orchestrator.git.run import git
from orchestrator.git.worktree import Worktree

_WIND_DOWN_SECONDS = 30


def run_tasks(
    assignments: Sequence[Assignment],
    *,
    folder: Path | str | None = None,
    jobs: int = 1,
    watch_primary: bool = True,
    listener: Listener = ignore,
) -> list[Judgement]:
    """Runs or resumes each task, `jobs` at a time. One that fails stops no other, and raises nothing."""
    here = Worktree.at(Path(folder or Path.cwd()))
    origin = adding.primary_of(here) or here  # The caller's own worktree may be one that is about to go.
    shared = concurrency.Background()
    resolve = partial(resolve_base, here, note=lambda text: listener(Event("note", text)))
    stdin = None if len(assignments) == 1 else subprocess.DEVNULL
    batch = Batch(stdin, watch_primary, concurrency.Once(shared, resolve), shared.pause, listener)
    tasks = [_Task(each, origin, batch) for each in assignments]
    slots = threading.Semaphore(jobs)
    if len(tasks) == 1:
        return [tasks[0].run(slots)]
    futures = [concurrency.spawn(partial(each.run, slots)) for each in tasks]
    try:
        wait(futures)
    except BaseException:  # Only this thread hears of Ctrl-C.
        shared.cancel()
        wait(futures, _WIND_DOWN_SECONDS)
        raise
    return [future.result() for future in futures]


class _Task:
    def __init__(self, assignment: Assignment, origin: Worktree, batch: Batch) -> None:
        self.id = assignment.id
        self.assignment = assignment
        self.origin = origin
        self.batch = batch
        self.judgement = Judgement(self.id, adding.branch_for(self.id))
        self.folder = StateFolder(self.id, origin.repository)
        self.judge = Judge(origin, self.folder, self._relay_judge)
        self.request = identity.digest(assignment.run, assignment.verify)

    def run(self, slots: threading.Semaphore) -> Judgement:
        try:
            with slots, locks.if_free(f"task {self.origin.repository} {self.id}") as is_free:
                self.batch.check_cancelled()
                if not is_free:
                    raise OrchError(
                        "ownership-conflict", f"The task {self.id} is running already.", "Wait for it to end."
                    )
                self._run()
        except (Exception, KeyboardInterrupt) as error:
            self.judgement.fail(explained(error))
        return self.judgement

    def _run(self) -> None:
        worktrees.refuse_if_in_use(self.origin, self.id)
        record = TaskRecord.load(self.origin, self.id)
        if record and record.mark:  # The last attempt was killed.
            with closing(Environment(self.id, folder=self.origin.path)) as environment:
                end_agent(environment, record)
            record.save(self.origin, self.id)
        self.judge.clear()
        tip = commit_of(self.origin, f"refs/heads/{self.judgement.branch}")
        if record and tip and record.done == tip and record.request == self.request:
            self._note("This task was done before, so the agent is not run again.")
            self.judgement.base = record.base
            self._succeed(tip)
        else:
            self._attempt(self._next_record(record, tip))
        self._clean_up()

    def _next_record(self, record: TaskRecord | None, tip: str | None) -> TaskRecord:
        """The base is chosen once. A branch that was done starts a new task from its tip."""
        if record and tip and record.done:
            return TaskRecord(tip, self.assignment.verify)
        if record and tip:
            if self.assignment.base and self.batch.starting_point(self.assignment.base) != record.base:
                self._note(f"This task began at {record.base[:12]}, which stays its base.")
            return replace(record, verify=self.assignment.verify or record.verify)
        base = self.batch.starting_point(self.assignment.base)
        return TaskRecord(git(self.origin.path, "merge-base", base, tip) if tip else base, self.assignment.verify)

    def _attempt(self, record: TaskRecord) -> None:
        self.judgement.base = record.base
        pin_commit(self.origin, self.id, "base", record.base)
        with self.judge.checkout(record.base) as checkout:
            rules = Rules.read(checkout, self.assignment, record.verify)
        record.save(self.origin, self.id)
        worktree = adding.add(self.origin, self.id, lambda: record.base, self._note)
        self.judgement.worktree = str(worktree.path)
        environment = Environment(self.id, folder=worktree.path, listener=self.batch.listener, contract=rules.loaded)
        attempt = Attempt(self.assignment, self.batch, worktree, environment, record, rules, self.judge, self.judgement)
        with closing(environment):
            try:
                candidate = attempt.run()
            except (Exception, KeyboardInterrupt) as cause:
                error = masked(explained(cause), environment.handle.mask)
                self.judgement.fail(error, self.folder)
                if error.code == "task-failed":
                    record.failure = describe(error)
            else:
                record.done = candidate
                record.request = self.request
                self._succeed(candidate)
            judgement = self.judgement
            evidence_id = judgement.error.evidence_id if judgement.error else None
            self.folder.trace("task", "judgement", judgement.status, evidence_id=evidence_id, detail=judgement.summary)
            state.write_json(self.folder.path / FILE, judgement.to_json())
            record.save(self.origin, self.id)

    def _clean_up(self) -> None:
        judgement = self.judgement
        # Without a judgement, an environment of this ID is one that the user has made since, to look at the work.
        if judgement.status != "done" or not (self.folder.path / FILE).exists():
            return
        with closing(Environment(self.id, folder=self.origin.path, listener=self.batch.listener)) as environment:
            try:
                judgement.archive = environment.down(worktree=True).archive
            except OrchError as error:
                verdict = f"The work passed and is on {judgement.branch}, but its worktree or environment stays."
                repair = f"Run `orch down {self.id} --worktree` once that is settled."
                raise NotDone.because("cleanup-incomplete", verdict, error, repair) from error
        judgement.worktree = None
        if judgement.archive and judgement.receipt:
            state.write_json(Path(judgement.archive, FILE), judgement.to_json())

    def _succeed(self, candidate: str) -> None:
        self.judgement.status = "done"
        self.judgement.candidate = candidate
        self.judgement.summary = f"{candidate[:12]} passed in a fresh environment, and is on {self.judgement.branch}."

    def _note(self, text: str) -> None:
        self.batch.listener(Event("note", text, environment=self.id))

    def _relay_judge(self, event: Event) -> None:
        """Its phases are shown as the progress of one stage, or they would be taken for the task's own."""
        if event.kind in ("check", "fail"):
            text = event.message if event.kind == "check" else f"{event.phase} {event.message}"
            self.batch.listener(Event("progress", text, "judge", self.id, event.seconds))
