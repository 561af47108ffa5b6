"""`orch task`: a task's whole life, from its worktree to a judged commit on its branch."""

import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator import worktrees
from orchestrator.agents import memory
from orchestrator.agents.assignment import Assignment
from orchestrator.agents.attempt import Attempt, Options, describe, end_agent
from orchestrator.agents.journal import Journal
from orchestrator.agents.judge import Judge
from orchestrator.agents.judgement import FILE, Judgement, NotDone, status_of
from orchestrator.agents.memory import Memory
from orchestrator.agents.rules import Rules
from orchestrator.api import Environment
from orchestrator.core import concurrency, identity, locks, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.failures import explained, failure_of, masked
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
    here, shared = Worktree.at(Path(folder or Path.cwd())), concurrency.Background()
    origin = adding.primary_of(here) or here  # The caller's own worktree may be one that is about to go.
    options = Options(None if len(assignments) == 1 else subprocess.DEVNULL, watch_primary)

    def starting_point(ref: str | None) -> str:
        return shared.once(ref, lambda: resolve_base(here, ref, lambda text: listener(Event("note", text)))).result()

    everyone = [_Task(each, options, origin, starting_point, shared.pause, listener) for each in assignments]
    if len(everyone) == 1:
        return [everyone[0].run()]
    slots = threading.Semaphore(jobs)

    def in_turn(task: _Task) -> Judgement:
        with slots:
            return task.run()

    futures = [concurrency.spawn(partial(in_turn, each)) for each in everyone]
    try:
        wait(futures)
    except BaseException:  # Only this thread hears of Ctrl-C.
        shared.cancel()
        wait(futures, _WIND_DOWN_SECONDS)
        raise
    return [future.result() for future in futures]


class _Task:
    def __init__(
        self,
        assignment: Assignment,
        options: Options,
        origin: Worktree,
        starting_point: Callable[[str | None], str],
        pause: Callable[[], None],
        listener: Listener,
    ) -> None:
        self.id, self.assignment, self.options, self.origin = assignment.id, assignment, options, origin
        self.starting_point, self.pause, self.listener = starting_point, pause, listener
        self.judgement = Judgement(self.id, adding.branch_for(self.id))
        self.folder = StateFolder(self.id, origin.repository)
        self.judge = Judge(origin, self.folder, self._hear_judge)
        self.request = identity.digest(assignment.run, assignment.verify)

    def run(self) -> Judgement:
        try:
            self.pause()
            with locks.held(f"task {self.origin.repository} {self.id}", self._refuse_second_run):
                self._run()
        except (Exception, KeyboardInterrupt) as error:
            self._fail(explained(error))
        return self.judgement

    def _run(self) -> None:
        worktrees.refuse_if_in_use(self.origin, self.id)
        known = Memory.recall(self.origin, self.id)
        if known and known.mark:  # The last attempt was killed.
            with closing(Environment(self.id, folder=self.origin.path)) as environment:
                end_agent(environment, known)
            known.save(self.origin, self.id)
        self.judge.clear()
        tip = commit_of(self.origin, f"refs/heads/{self.judgement.branch}")
        if known and tip and (known.done, known.request) == (tip, self.request):
            self._note("This task was done before, so the agent is not run again.")
            self._succeed(known.base, tip)
        else:
            self._attempt(self._memory(known, tip))
        self._clean_up()

    def _memory(self, known: Memory | None, tip: str | None) -> Memory:
        """The base is chosen once. A branch that was done starts a new task from its tip."""
        if known and tip and not known.done:
            if self.assignment.base and self.starting_point(self.assignment.base) != known.base:
                self._note(f"This task began at {known.base[:12]}, which stays its base.")
            return replace(known, verify=self.assignment.verify or known.verify)
        if known and tip:
            return Memory(tip, self.assignment.verify)
        base = self.starting_point(self.assignment.base)
        return Memory(git(self.origin.path, "merge-base", base, tip) if tip else base, self.assignment.verify)

    def _attempt(self, known: Memory) -> None:
        judgement = self.judgement
        judgement.base = known.base
        memory.keep(self.origin, self.id, "base", known.base)
        with self.judge.checkout(known.base) as checkout:
            rules = Rules.read(checkout, self.assignment, known.verify)
        known.save(self.origin, self.id)
        worktree = adding.add(self.origin, self.id, lambda: known.base, self._note)
        judgement.worktree = str(worktree.path)
        environment = Environment(self.id, folder=worktree.path, listener=self.listener, contract=rules.loaded)
        journal = Journal(environment.handle, self.pause)
        attempt = Attempt(
            self.assignment, self.options, worktree, environment, known, rules, self.judge, journal, judgement
        )
        with closing(environment):
            try:
                attempt.run()
            except (Exception, KeyboardInterrupt) as cause:
                error = masked(explained(cause), environment.handle.mask)
                self._fail(error, self.folder)
                known.failure = describe(error) if error.code == "task-failed" else known.failure
            else:
                assert judgement.candidate
                known.done, known.request = judgement.candidate, self.request
                self._succeed(known.base, judgement.candidate)
            journal.conclude(judgement)
            known.save(self.origin, self.id)

    def _clean_up(self) -> None:
        judgement = self.judgement
        # Without a judgement, an environment of this ID is one that the user has made since, to look at the work.
        if judgement.status != "done" or not (self.folder.path / FILE).exists():
            return
        with closing(Environment(self.id, folder=self.origin.path, listener=self.listener)) as environment:
            try:
                judgement.archive = environment.down(worktree=True).archive
            except OrchError as error:
                verdict = f"The work passed and is on {judgement.branch}, but its worktree or environment stays."
                repair = f"Run `orch down {self.id} --worktree` once that is settled."
                raise NotDone.because("cleanup-incomplete", verdict, error, repair) from error
        judgement.worktree = None
        if judgement.archive and judgement.receipt:
            state.write_json(Path(judgement.archive, FILE), judgement.to_json())

    def _succeed(self, base: str, candidate: str) -> None:
        judgement = self.judgement
        judgement.status, judgement.base, judgement.candidate = "done", base, candidate
        judgement.summary = f"{candidate[:12]} passed in a fresh environment, and is on {judgement.branch}."

    def _fail(self, error: OrchError, folder: StateFolder | None = None) -> None:
        judgement = self.judgement
        judgement.status, judgement.summary, judgement.error = (
            status_of(error),
            error.message,
            failure_of(error, folder),
        )

    def _refuse_second_run(self) -> None:
        raise OrchError("ownership-conflict", f"The task {self.id} is running already.", "Wait for it to end.")

    def _note(self, text: str) -> None:
        self.listener(Event("note", text, environment=self.id))

    def _hear_judge(self, event: Event) -> None:
        """Its phases are shown as the progress of one stage, or they would be taken for the task's own."""
        if event.kind in ("check", "fail"):
            text = event.message if event.kind == "check" else f"{event.phase} {event.message}"
            self.listener(Event("progress", text, "judge", self.id, event.seconds))
