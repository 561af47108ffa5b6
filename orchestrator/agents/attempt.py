"""One attempt at a task whose worktree exists: dispatch, the agent, the judgement."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.agents import agent, fence, processes, watch
from orchestrator.agents.agent import Agent
from orchestrator.agents.assignment import Assignment
from orchestrator.agents.board import Tracker
from orchestrator.agents.cancelling import Cancellation
from orchestrator.agents.judge import AGAIN, Judge, changed_files, not_the_task
from orchestrator.agents.record import TaskRecord, pin_commit
from orchestrator.agents.waiting import up_in_turn
from orchestrator.api import Environment
from orchestrator.core import concurrency, paths, shell
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import explained, failure_of
from orchestrator.core.judgement import Judgement, NotDone, Status
from orchestrator.core.records import Json
from orchestrator.git import checkpoints
from orchestrator.git.adding import primary_of
from orchestrator.git.base import default_tips
from orchestrator.git.history import unfinished_operation
from orchestrator.git.refs import contains
from orchestrator.git.run import attempt, git
from orchestrator.git.scratch import ScratchIndex, tree_of
from orchestrator.git.worktree import Worktree

CHECKPOINT = "after-agent"
_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
_HEAD_START_SECONDS = 1
"""The base is tried while the agent works. One that fails at once, as on a wrong option, should not pay for that."""


@dataclass
class Attempt:
    assignment: Assignment
    worktree: Worktree
    environment: Environment
    record: TaskRecord
    judge: Judge
    judgement: Judgement
    tracker: Tracker
    cancellation: Cancellation
    stdin: int | None
    """The agent's input: a file descriptor, or None for this process's."""
    watch_primary: bool

    def run(self, deadline: float) -> str:
        """Returns the commit that passed, which is then on the task's branch, or raises."""
        with self._stage("dispatch"):
            self._dispatch()
        if self.record.done:  # Under other rules than these.
            with self._stage("judge"):
                self.judge.refuse_secrets(self.record.done)
                self.judge.describe(self.judgement, self.record.done)
                self.judge.judge(self.judgement)
            return self.record.done
        stopping: Future[None] | None = None
        try:
            with self._stage("agent"):
                candidate = self._work(min(self.assignment.timeout, max(deadline - time.monotonic(), 0)))
            stopping = concurrency.spawn(self._end_agent)
            self._accept(candidate)
            return candidate
        finally:
            if stopping:
                stopping.result()
            else:
                self._end_agent()

    def _accept(self, candidate: str) -> None:
        branch = self.judgement.branch
        head = git(self.worktree.path, "rev-parse", "HEAD")
        with self._stage("judge"):
            self._refuse_no_change(candidate)
            self.judge.judge(self.judgement)
        with self._stage("commit", f"{candidate} on {branch}"):
            git(self.worktree.path, "update-ref", "-m", "orch task", f"refs/heads/{branch}", candidate, head)
            git(self.worktree.path, "reset", "-q")

    @contextmanager
    def _stage(self, name: str, detail: str = "") -> Iterator[None]:
        """Tells the listener and the board of a stage, and keeps it in the environment's trace."""
        self.cancellation.check()
        handle = self.environment.handle
        result = "failed"
        began = time.monotonic()
        self.tracker.task.stage = name
        self.tracker.save()
        handle.emit("start", phase=name)
        try:
            yield
            result = "passed"
        except BaseException as error:
            detail = handle.mask(explained(error).message)
            raise
        finally:
            seconds = time.monotonic() - began
            ran = {"agent": self.judgement.agent, "judge": self.judgement.completion}.get(name)
            evidence_id = ran.evidence_id if ran else None
            handle.emit("done" if result == "passed" else "fail", result, name, seconds)
            handle.folder.trace("task", name, result, seconds=seconds, evidence_id=evidence_id, detail=detail)

    # Before the agent

    def _dispatch(self) -> None:
        """Lets the agent start only in a healthy environment, or in one that the task's own changes broke."""
        self._note_trespasses()
        self._refuse_trespasses()
        is_untouched = self._is_untouched(tree_of(self.worktree))
        try:
            with self.cancellation.reaching(self.environment.handle):
                up_in_turn(self.environment, self.cancellation)
        except OrchError as error:
            if error.code in ("ownership-conflict", "interrupted", "no-room"):
                raise
            if is_untouched:
                raise not_the_task("The task has changed nothing yet.", error) from error
            self._blame(error)
        if is_untouched:
            self.record.untouched = tree_of(self.worktree)
        # The hidden tests must have left the base's checkout before the agent can look around.
        if self.assignment.must_fail_first or self.assignment.hidden:
            self.judge.require_failing_base(self.judgement)
            self.judge.clear()

    def _is_untouched(self, tree: str) -> bool:
        return tree in (self.record.untouched, git(self.worktree.path, "rev-parse", f"{self.record.base}^{{tree}}"))

    def _blame(self, error: OrchError) -> None:
        self.judge.require_healthy_base()
        if self.judge.is_ready_at(self._snapshot()):
            repair = f"Run `orch repair {self.assignment.id}`; if its data is at fault, `orch checkpoint` and `reset`."
            raise not_the_task("The task's files work in a fresh environment.", error, repair) from error
        self.judgement.handed_over = failure_of(error)
        self.record.failure = describe(error)
        note = f"The base commit is healthy, so the task's own changes are at fault: {error.message}"
        self.environment.handle.emit("note", note)

    # The agent

    def _work(self, seconds: float) -> str:
        """Returns the candidate."""
        self.record.mark = os.urandom(12).hex()
        self.record.watched = self._branches()
        self.record.save(self.worktree, self.assignment.id)
        variables = self._variables(self.record.mark)
        argv = shell.argv(self.assignment.run)
        worker = self._agent(seconds, self.assignment.idle_timeout)
        primary = primary_of(self.worktree) if self.watch_primary else None
        before = watch.files(primary) if primary else {}
        try:
            worker.run(argv, variables, self.stdin)
        finally:
            self.environment.handle.learn_dotenv()
            self.judgement.agent = self.judge.save_execution("agent", argv, worker.output, worker.seconds)
            self._note_trespasses()
        if primary:
            self.judgement.primary_changes = sorted(name for name, _ in watch.files(primary).items() - before.items())
        candidate = self._snapshot()
        self._follow_main(candidate)
        self._keep(candidate)
        checkpoints.save(self.worktree, self.assignment.id, CHECKPOINT)
        self._refuse_trespasses()
        self._check_agent(worker)
        return self._through_hooks(candidate, variables)

    def _agent(self, seconds: float, idle_seconds: float | None) -> Agent:
        def tick(elapsed: float) -> None:
            self.cancellation.check()
            if elapsed > _HEAD_START_SECONDS:
                self.judge.begin_baseline()

        progress = partial(self.environment.handle.emit, "progress", phase="agent")
        return Agent(self.worktree, seconds, idle_seconds, progress, tick)

    def _variables(self, mark: str) -> dict[str, str]:
        own = {"ORCH_ENVIRONMENT_ID": self.assignment.id}
        try:
            own |= self.environment.variables()
        except OrchError:
            if not self.judgement.handed_over:  # That failure may have come before there was an app.
                raise
        own |= {"PWD": str(self.worktree.path), "ORCH_TASK_FAILURE": self.record.failure, processes.MARK_VARIABLE: mark}
        folder = self.tracker.task.folder / "fence"
        return fence.build(folder, self.worktree, self.assignment.id, self._patterns, agent.environment(own))

    def _check_agent(self, worker: Agent) -> None:
        branch = self.judgement.branch
        if self.worktree.branch() != branch or unfinished_operation(self.worktree.git_dir):
            raise NotDone(
                "ownership-conflict",
                f"The agent left {self.worktree.path} off {branch}, or in the middle of a merge or rebase.",
                f"Run `git status` there, get back to {branch}, then run the same command again.",
            )
        status: Status
        code = worker.output.exit_code
        if worker.is_idle:
            status, message = (
                "idle",
                f"was ended after {worker.idle_timeout:g} s with no output and no change to a file",
            )
        elif worker.output.timed_out:
            status, message = "timed-out", f"was ended after its {worker.timeout:.4g} s"
        elif code - 128 in list(signal.Signals):
            status, message = "agent-killed", f"was killed by {signal.Signals(code - 128).name}"
        elif code:
            status, message = "agent-failed", f"exited with {code}"
        else:
            return
        error = NotDone(status, f"The agent {message}.", AGAIN, output=worker.output.text)
        error.evidence_id = self.judgement.agent.evidence_id if self.judgement.agent else None
        raise error

    def _end_agent(self) -> None:
        end_agent(self.environment, self.record)
        self.record.save(self.worktree, self.assignment.id)

    # Protected branches

    @property
    def _patterns(self) -> list[str]:
        return self.judge.rules.loaded.contract.protected_branches

    def _branches(self) -> Json:
        return watch.branches(self.worktree, self._patterns, fence.committer(self.assignment.id))

    def _note_trespasses(self) -> None:
        """Those of a killed attempt are found by the next."""
        if self.record.watched is not None:
            self.record.trespasses += map(asdict, watch.trespasses(self.record.watched, self._branches()))
            self.record.watched = None
            self.record.save(self.worktree, self.assignment.id)

    def _refuse_trespasses(self) -> None:
        trespasses = [watch.Trespass(**each) for each in self.record.trespasses]
        if standing := [str(each) for each in trespasses if each.stands(self.worktree)]:
            message = f"The agent got round git's guard: {paths.summary(standing)}."
            raise NotDone("protected-write", message, "Look at that and undo it. Until then the task cannot go on.")

    # The candidate

    def _snapshot(self) -> str:
        root = self.worktree.path
        commit = checkpoints.snapshot_commit(self.worktree, self.assignment.message or f"Task {self.assignment.id}")
        return commit if git(root, "diff-tree", "--name-only", "HEAD", commit) else git(root, "rev-parse", "HEAD")

    def _keep(self, candidate: str) -> None:
        """No ref of orch's ever leads to a secret. Such work stays in the worktree alone."""
        self.judge.refuse_secrets(candidate)
        pin_commit(self.worktree, self.assignment.id, "candidate", candidate)
        self.judge.describe(self.judgement, candidate)

    def _follow_main(self, candidate: str) -> None:
        """Once the agent has merged or rebased on a newer main, that is the base: its changes are not the task's."""
        root = self.worktree.path
        fork = attempt(root, "merge-base", candidate, self.record.base, *default_tips(self.worktree)).stdout.strip()
        if fork in ("", self.record.base) or not contains(self.worktree, fork, self.record.base):
            return
        committers = git(root, "log", "--no-show-signature", "--format=%cn", f"{self.record.base}..{fork}", "--")
        if fence.committer(self.assignment.id) not in committers.splitlines():
            self.environment.handle.emit("note", f"The task has caught up with {fork[:12]}, which is now its base.")
            self.judge.read_rules(fork)
            self.record.base = fork
            pin_commit(self.worktree, self.assignment.id, "base", fork)

    def _refuse_no_change(self, candidate: str) -> None:
        changed = set(self.judgement.changed)
        if self._is_untouched(git(self.worktree.path, "rev-parse", f"{candidate}^{{tree}}")):
            raise NotDone("no-change", "The agent reported success, but changed no file that git would keep.", AGAIN)
        for tip in set(default_tips(self.worktree)) - {self.record.base}:
            is_on_main = changed.isdisjoint(changed_files(self.worktree, tip, candidate))
            if is_on_main and contains(self.worktree, tip, self.record.base):  # Otherwise it is a backport.
                raise NotDone("no-change", "All that the task changed is on the default branch already.", AGAIN)

    def _through_hooks(self, candidate: str, variables: dict[str, str]) -> str:
        """Makes orch's commit again with `git commit`, if the repository has hooks for that. They may change it."""
        root = self.worktree.path
        head = git(root, "rev-parse", "HEAD")
        hooks = root / git(root, "rev-parse", "--git-path", "hooks")
        if candidate == head or not any(os.access(hooks / name, os.X_OK) for name in _COMMIT_HOOKS):
            return candidate
        argv = ["git", "commit", "--quiet", "--no-gpg-sign", "--reuse-message", candidate]
        email = git(root, "log", "-1", "--no-show-signature", "--format=%ce", candidate, "--")
        with TemporaryDirectory(prefix="orch-index-") as folder:
            index = ScratchIndex(self.worktree, Path(folder, "index"))
            index.git("read-tree", candidate)
            own = variables | {"GIT_INDEX_FILE": str(index.file), "GIT_COMMITTER_EMAIL": email}
            try:
                timeout = self.judge.rules.loaded.contract.task.timeout
                output = self._agent(timeout, None).run(argv, own, subprocess.DEVNULL)
                made = git(root, "rev-parse", "HEAD")
            finally:  # The branch gets it only once it has passed.
                git(root, *checkpoints.NO_HOOKS, "update-ref", f"refs/heads/{self.judgement.branch}", head)
        if output.exit_code:
            raise NotDone("hook-refused", "The repository's commit hooks refused the work.", AGAIN, output=output.text)
        self._keep(made)
        return made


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
