"""One attempt at a task whose worktree exists: dispatch, the agent, the judgement."""

import os
import signal
import time
from dataclasses import dataclass

from orchestrator.agents import launching, memory, processes, watch
from orchestrator.agents.assignment import Assignment
from orchestrator.agents.journal import Journal, Stage
from orchestrator.agents.judge import Judge
from orchestrator.agents.judgement import Judgement, NotDone
from orchestrator.agents.memory import Memory
from orchestrator.agents.rules import Rules
from orchestrator.api import Environment
from orchestrator.core import paths, shell
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import failure_of
from orchestrator.core.output import Output
from orchestrator.core.records import Json
from orchestrator.core.transcript import Transcript
from orchestrator.git import checkpoints
from orchestrator.git.history import unfinished_operation
from orchestrator.git.run import LOCAL_VARIABLES, entries, git
from orchestrator.git.scratch import plain_index
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import running

AGAIN = "Run the same command again; the agent goes on from its work, and finds this in $ORCH_TASK_FAILURE."
CHECKPOINT = "after-agent"


@dataclass(frozen=True)
class Options:
    stdin: int | None
    """The agent's input: a file descriptor, or None for this process's."""
    watch_primary: bool


@dataclass
class Attempt:
    assignment: Assignment
    options: Options
    worktree: Worktree
    environment: Environment
    memory: Memory
    rules: Rules
    judge: Judge
    journal: Journal
    judgement: Judgement

    def run(self) -> None:
        """Returns with the work committed on the task's branch, or raises."""
        with self.journal.stage("dispatch"):
            self._dispatch()
        with self.journal.stage("agent") as stage:
            output = self._run_agent(stage)
            head, candidate = self._collect()
            self._check_agent(output)
        with self.journal.stage("judge") as stage:
            self._judge(candidate, stage)
        with self.journal.stage("commit") as stage:
            git(self.worktree.path, "update-ref", "-m", "orch task", f"refs/heads/{self._branch}", candidate, head)
            git(self.worktree.path, "reset", "-q")
            stage.detail = f"{candidate} on {self._branch}"

    @property
    def _branch(self) -> str:
        return self.judgement.branch

    def _remember(self) -> None:
        self.memory.save(self.worktree, self.assignment.id)

    def _tree(self) -> str:
        with plain_index(self.worktree) as index:
            return index.add_everything()

    def _is_untouched(self, tree: str) -> bool:
        return tree in (self.memory.untouched, git(self.worktree.path, "rev-parse", f"{self.memory.base}^{{tree}}"))

    def _dispatch(self) -> None:
        """Lets the agent start only in a healthy environment, or in one that the task's own changes broke."""
        is_untouched = self._is_untouched(self._tree())
        try:
            self.environment.up()
        except OrchError as error:
            if error.code in ("ownership-conflict", "interrupted"):
                raise
            if is_untouched:
                raise _not_the_task("The task has changed nothing yet.", error) from error
            self._blame(error)
        if is_untouched:
            self.memory.untouched = self._tree()

    def _blame(self, error: OrchError) -> None:
        self._require_healthy_base()
        with self.judge.checkout(self._candidate()) as checkout:
            trial = self.judge.try_out(checkout, self.rules, to_completion=False)
        if not trial.failure:
            repair = f"Run `orch repair {self.assignment.id}`; if its data is at fault, `orch checkpoint` and `reset`."
            raise _not_the_task("The task's files work in a fresh environment.", error, repair) from error
        self.judgement.handed_over, self.memory.failure = failure_of(error), describe(error)
        self.environment.handle.emit(
            "note", f"The base commit is healthy, so the task's own changes are at fault: {error.message}"
        )

    def _require_healthy_base(self) -> None:
        with self.judge.checkout(self.memory.base) as checkout:
            failure = self.judge.try_out(checkout, self.rules, to_completion=False).failure
        if failure:
            raise _not_the_task(
                "The base commit fails too.", failure, "Run `orch doctor`, and `orch up` on that commit."
            )

    def _run_agent(self, stage: Stage) -> Output:
        handle, argv, began = self.environment.handle, shell.argv(self.assignment.run), time.monotonic()
        handle.mask.learn(os.environ)
        self.memory.mark, self.memory.watched = os.urandom(12).hex(), self.memory.watched or self._look()
        self._remember()
        transcript = Transcript(lambda line: handle.emit("progress", line, "agent"))
        output = Output(128 + signal.SIGINT)
        try:
            output = launching.launch(
                argv,
                self.worktree.path,
                self._variables(self.memory.mark),
                timeout=self.assignment.timeout,
                stdin=self.options.stdin,
                write=transcript.write,
                pause=self.journal.pause,
            )
        finally:
            handle.learn_dotenv()
            text = transcript.finish()
            self.judgement.agent = self.journal.ran("agent", argv, output.exit_code, time.monotonic() - began, text)
            stage.evidence_id = self.judgement.agent.evidence_id
            end_agent(self.environment, self.memory)
            if self._look() == self.memory.watched:  # Otherwise it is reported, if need be by the next attempt.
                self.memory.watched = None
            self._remember()
        return Output(output.exit_code, text, output.timed_out)

    def _variables(self, mark: str) -> dict[str, str]:
        own = {"ORCH_ENVIRONMENT_ID": self.assignment.id}
        try:
            own |= self.environment.variables()
        except OrchError:
            if not self.judgement.handed_over:  # That failure may have come before there was an app.
                raise
        own |= {"PWD": str(self.worktree.path), "ORCH_TASK_FAILURE": self.memory.failure, processes.MARK_VARIABLE: mark}
        return {name: value for name, value in running.host_environment(own).items() if name not in LOCAL_VARIABLES}

    def _look(self) -> Json:
        patterns = self.rules.loaded.contract.protected_branches
        return watch.look(self.worktree, patterns, at_primary=self.options.watch_primary)

    def _collect(self) -> tuple[str, str]:
        """Saves the agent's work, whatever becomes of it. Returns HEAD and the candidate."""
        checkpoints.save(self.worktree, self.assignment.id, CHECKPOINT)
        head, candidate = git(self.worktree.path, "rev-parse", "HEAD"), self._candidate()
        changed = entries(self.worktree.path, "diff-tree", "-r", "-z", "--name-only", self.memory.base, candidate)
        self.judgement.candidate, self.judgement.changed = candidate, changed
        self.judgement.review = self.rules.to_review(changed)
        return head, candidate

    def _candidate(self) -> str:
        root = self.worktree.path
        commit = checkpoints.snapshot_commit(self.worktree, self.assignment.message or f"Task {self.assignment.id}")
        if not git(root, "diff-tree", "--name-only", "HEAD", commit):
            commit = git(root, "rev-parse", "HEAD")
        memory.keep(self.worktree, self.assignment.id, "candidate", commit)
        return commit

    def _check_agent(self, output: Output) -> None:
        before, self.memory.watched = self.memory.watched, None
        if before is not None and (written := watch.differences(before, self._look())):
            raise NotDone(
                "protected-write",
                f"While the agent ran, this changed: {paths.summary(written)}.",
                "Look at that, and undo it if it was the agent's. If it was your own work, add --ignore-primary.",
            )
        if self.worktree.branch() != self._branch or unfinished_operation(self.worktree.git_dir):
            raise NotDone(
                "ownership-conflict",
                f"The agent left {self.worktree.path} off {self._branch}, or in the middle of a merge or rebase.",
                f"Run `git status` there, get back to {self._branch}, then run the same command again.",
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

    def _judge(self, candidate: str, stage: Stage) -> None:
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
        output, argv = trial.completion, shell.argv(self.rules.verify)
        self.judgement.completion = self.journal.ran("completion", argv, output.exit_code, trial.seconds, output.text)
        stage.evidence_id = self.judgement.completion.evidence_id
        if output.exit_code:
            result = "ran out of time" if output.timed_out else f"exited with {output.exit_code}"
            raise NotDone("completion-failed", f"The completion command {result}.", AGAIN, output=output.text)


def end_agent(environment: Environment, memory: Memory) -> None:
    """Ends what is left of the last agent. In the containers, only a stop is sure to reach all that it started."""
    if mark := memory.mark:
        processes.end(lambda: processes.marked(mark))
        if environment.handle.inventory():
            environment.stop()
        memory.mark = None


def describe(error: OrchError) -> str:
    """For the agent. A variable cannot hold a NUL."""
    return f"{error.message}\n{failure_of(error).output}".strip().replace("\0", "")


def _not_the_task(reason: str, cause: OrchError, repair: str | None = None) -> NotDone:
    verdict = f"The environment is at fault, not the task's changes. {reason}"
    return NotDone.because("environment-unhealthy", verdict, cause, repair)
