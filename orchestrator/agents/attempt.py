"""One attempt at a task whose worktree exists: dispatch, the agent, the judgement."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.agents import launching, processes, watch
from orchestrator.agents.assignment import Assignment
from orchestrator.agents.judge import Judge
from orchestrator.agents.record import TaskRecord, pin_commit
from orchestrator.agents.rules import Rules
from orchestrator.api import Environment
from orchestrator.core import paths, shell
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Listener
from orchestrator.core.failures import explained, failure_of
from orchestrator.core.judgement import Execution, Judgement, NotDone
from orchestrator.core.output import Output
from orchestrator.core.records import Json
from orchestrator.core.transcript import Transcript
from orchestrator.git import checkpoints
from orchestrator.git.history import unfinished_operation
from orchestrator.git.run import LOCAL_VARIABLES, entries, git
from orchestrator.git.scratch import tree_of
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import running

AGAIN = "Run the same command again; the agent goes on from its work, and finds this in $ORCH_TASK_FAILURE."
CHECKPOINT = "after-agent"


@dataclass(frozen=True)
class Batch:
    """What the tasks of one command share."""

    stdin: int | None
    """The agent's input: a file descriptor, or None for this process's."""
    watch_primary: bool
    starting_point: Callable[[str | None], str]
    check_cancelled: Callable[[], None]
    """Raises once the command has been interrupted."""
    listener: Listener


@dataclass
class Attempt:
    assignment: Assignment
    batch: Batch
    worktree: Worktree
    environment: Environment
    record: TaskRecord
    rules: Rules
    judge: Judge
    judgement: Judgement
    evidence_id: str | None = None
    """That of the command which the present stage has run."""

    def run(self) -> str:
        """Returns the commit that passed, which is then on the task's branch, or raises."""
        branch = self.judgement.branch
        with self._stage("dispatch"):
            self._dispatch()
        with self._stage("agent"):
            output = self._run_agent()
            head, candidate = self._collect()
            self._check_agent(output)
        with self._stage("judge"):
            self._judge(candidate)
        with self._stage("commit", f"{candidate} on {branch}"):
            git(self.worktree.path, "update-ref", "-m", "orch task", f"refs/heads/{branch}", candidate, head)
            git(self.worktree.path, "reset", "-q")
        return candidate

    @contextmanager
    def _stage(self, name: str, detail: str = "") -> Iterator[None]:
        """Tells the listener of a stage, and keeps it in the environment's trace."""
        self.batch.check_cancelled()
        handle = self.environment.handle
        self.evidence_id = None
        result = "failed"
        began = time.monotonic()
        handle.emit("start", phase=name)
        try:
            yield
            result = "passed"
        except BaseException as error:
            detail = handle.mask(explained(error).message)
            if isinstance(error, OrchError):
                error.evidence_id = self.evidence_id or error.evidence_id
            raise
        finally:
            seconds = time.monotonic() - began
            handle.emit("done" if result == "passed" else "fail", result, name, seconds)
            handle.folder.trace("task", name, result, seconds=seconds, evidence_id=self.evidence_id, detail=detail)

    def _save_execution(self, name: str, argv: Sequence[str], output: Output, seconds: float) -> Execution:
        handle = self.environment.handle
        self.evidence_id = handle.folder.save_evidence(name, handle.mask(output.text))
        return Execution([handle.mask(word) for word in argv], output.exit_code, round(seconds, 3), self.evidence_id)

    def _is_untouched(self, tree: str) -> bool:
        return tree in (self.record.untouched, git(self.worktree.path, "rev-parse", f"{self.record.base}^{{tree}}"))

    def _dispatch(self) -> None:
        """Lets the agent start only in a healthy environment, or in one that the task's own changes broke."""
        is_untouched = self._is_untouched(tree_of(self.worktree))
        try:
            self.environment.up()
        except OrchError as error:
            if error.code in ("ownership-conflict", "interrupted"):
                raise
            if is_untouched:
                raise _not_the_task("The task has changed nothing yet.", error) from error
            self._blame(error)
        if is_untouched:
            self.record.untouched = tree_of(self.worktree)

    def _blame(self, error: OrchError) -> None:
        self._require_healthy_base()
        if not self.judge.failure_at(self._candidate(), self.rules):
            repair = f"Run `orch repair {self.assignment.id}`; if its data is at fault, `orch checkpoint` and `reset`."
            raise _not_the_task("The task's files work in a fresh environment.", error, repair) from error
        self.judgement.handed_over = failure_of(error)
        self.record.failure = describe(error)
        note = f"The base commit is healthy, so the task's own changes are at fault: {error.message}"
        self.environment.handle.emit("note", note)

    def _require_healthy_base(self) -> None:
        if failure := self.judge.failure_at(self.record.base, self.rules):
            repair = "Run `orch doctor`, and `orch up` on that commit."
            raise _not_the_task("The base commit fails too.", failure, repair)

    def _run_agent(self) -> Output:
        handle = self.environment.handle
        argv = shell.argv(self.assignment.run)
        began = time.monotonic()
        handle.mask.learn(os.environ)
        self.record.mark = os.urandom(12).hex()
        self.record.watched = self.record.watched or self._observe()
        self.record.save(self.worktree, self.assignment.id)
        transcript = Transcript(lambda line: handle.emit("progress", line, "agent"))
        output = Output(128 + signal.SIGINT)
        try:
            output = launching.launch(
                argv,
                self.worktree.path,
                self._variables(self.record.mark),
                timeout=self.assignment.timeout,
                stdin=self.batch.stdin,
                write=transcript.write,
                check_cancelled=self.batch.check_cancelled,
            )
        finally:
            handle.learn_dotenv()
            output = Output(output.exit_code, transcript.finish(), output.timed_out)
            self.judgement.agent = self._save_execution("agent", argv, output, time.monotonic() - began)
            end_agent(self.environment, self.record)
            if self._observe() == self.record.watched:  # Otherwise it is reported, if need be by the next attempt.
                self.record.watched = None
            self.record.save(self.worktree, self.assignment.id)
        return output

    def _variables(self, mark: str) -> dict[str, str]:
        own = {"ORCH_ENVIRONMENT_ID": self.assignment.id}
        try:
            own |= self.environment.variables()
        except OrchError:
            if not self.judgement.handed_over:  # That failure may have come before there was an app.
                raise
        own |= {"PWD": str(self.worktree.path), "ORCH_TASK_FAILURE": self.record.failure, processes.MARK_VARIABLE: mark}
        return {name: value for name, value in running.host_environment(own).items() if name not in LOCAL_VARIABLES}

    def _observe(self) -> Json:
        patterns = self.rules.loaded.contract.protected_branches
        return watch.observe(self.worktree, patterns, at_primary=self.batch.watch_primary)

    def _collect(self) -> tuple[str, str]:
        """Saves the agent's work, whatever becomes of it. Returns HEAD and the candidate."""
        checkpoints.save(self.worktree, self.assignment.id, CHECKPOINT)
        head = git(self.worktree.path, "rev-parse", "HEAD")
        candidate = self._candidate()
        changed = entries(self.worktree.path, "diff-tree", "-r", "-z", "--name-only", self.record.base, candidate)
        self.judgement.candidate = candidate
        self.judgement.changed = changed
        self.judgement.review = self.rules.to_review(changed)
        return head, candidate

    def _candidate(self) -> str:
        root = self.worktree.path
        commit = checkpoints.snapshot_commit(self.worktree, self.assignment.message or f"Task {self.assignment.id}")
        if not git(root, "diff-tree", "--name-only", "HEAD", commit):
            commit = git(root, "rev-parse", "HEAD")
        pin_commit(self.worktree, self.assignment.id, "candidate", commit)
        return commit

    def _check_agent(self, output: Output) -> None:
        written = [] if self.record.watched is None else watch.differences(self.record.watched, self._observe())
        self.record.watched = None
        if written:
            raise NotDone(
                "protected-write",
                f"While the agent ran, this changed: {paths.summary(written)}.",
                "Look at that, and undo it if it was the agent's. If it was your own work, add --ignore-primary.",
            )
        branch = self.judgement.branch
        if self.worktree.branch() != branch or unfinished_operation(self.worktree.git_dir):
            raise NotDone(
                "ownership-conflict",
                f"The agent left {self.worktree.path} off {branch}, or in the middle of a merge or rebase.",
                f"Run `git status` there, get back to {branch}, then run the same command again.",
            )
        code = output.exit_code
        if output.timed_out:
            message = f"The agent was ended after its {self.assignment.timeout:g} s."
            raise NotDone("timed-out", message, AGAIN, output=output.text)
        if code - 128 in list(signal.Signals):
            message = f"The agent was killed by {signal.Signals(code - 128).name}."
            raise NotDone("agent-killed", message, AGAIN, output=output.text)
        if code:
            raise NotDone("agent-failed", f"The agent exited with {code}.", AGAIN, output=output.text)

    def _judge(self, candidate: str) -> None:
        if self._is_untouched(git(self.worktree.path, "rev-parse", f"{candidate}^{{tree}}")):
            raise NotDone("no-change", "The agent reported success, but changed no file that git would keep.", AGAIN)
        with self.judge.checkout(candidate) as checkout:
            if broken := self.rules.broken_by(self.judgement.changed, checkout):
                raise NotDone(
                    "contract-changed",
                    f"The task changed what it is judged by: {paths.summary(broken)}.",
                    "Put that back as the base commit has it, or allow it with `--may-edit PATH`; then run this again.",
                )
            trial = self.judge.try_out(checkout, self.rules, to_completion=True)
        self.judgement.receipt = trial.receipt
        if failure := trial.failure:
            self._require_healthy_base()
            message = f"The base commit is healthy, and with the task's changes it is not: {failure.message}"
            raise NotDone("user-path-broken", message, AGAIN, output=failure.output)
        assert trial.completion
        output = trial.completion
        argv = shell.argv(self.rules.verify)
        self.judgement.completion = self._save_execution("completion", argv, output, trial.seconds)
        if output.exit_code:
            result = "ran out of time" if output.timed_out else f"exited with {output.exit_code}"
            raise NotDone("completion-failed", f"The completion command {result}.", AGAIN, output=output.text)


def end_agent(environment: Environment, record: TaskRecord) -> None:
    """Ends what is left of the last agent. In the containers, only a stop is sure to reach all that it started."""
    if record.mark:
        processes.end(record.mark)
        if environment.handle.inventory():
            environment.stop()
        record.mark = None


def describe(error: OrchError) -> str:
    """For the agent. A variable cannot hold a NUL."""
    return f"{error.message}\n{failure_of(error).output}".strip().replace("\0", "")


def _not_the_task(reason: str, cause: OrchError, repair: str | None = None) -> NotDone:
    verdict = f"The environment is at fault, not the task's changes. {reason}"
    return NotDone.because("environment-unhealthy", verdict, cause, repair)
