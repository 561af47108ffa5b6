"""Tries a commit in a checkout and an environment of its own, which no agent has touched."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.agents.rules import Rules
from orchestrator.api import Environment
from orchestrator.core import identity, locks, shell, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Listener, ignore
from orchestrator.core.output import Output
from orchestrator.core.receipt import Receipt, Target
from orchestrator.core.state import StateFolder
from orchestrator.git import adding, filling
from orchestrator.git.base import repository_lock
from orchestrator.git.checkpoints import NO_HOOKS
from orchestrator.git.includes import copy_included
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.down import Teardown
from orchestrator.lifecycle.health import without_receipt
from orchestrator.lifecycle.request import Request
from orchestrator.runtime import destroy


@dataclass
class Trial:
    receipt: Receipt | None = None
    failure: OrchError | None = None
    """Why the environment did not become ready."""
    completion: Output | None = None
    seconds: float = 0
    """How long the completion command took."""


@dataclass(frozen=True)
class Judge:
    """Its names follow from the task's, so that the next attempt finds what a killed one left."""

    origin: Worktree
    folder: StateFolder
    """The task's."""
    listener: Listener

    @property
    def id(self) -> str:
        return f"judge-{identity.slug(self.folder.environment, 34)}-{identity.digest(self.folder.environment)[:6]}"

    @property
    def path(self) -> Path:
        return state.root("judges").resolve() / self.folder.path.name

    @contextmanager
    def checkout(self, commit: str) -> Iterator[Worktree]:
        """The commit as a new worktree would have it. Ignored files come from the primary checkout."""
        source = adding.primary_of(self.origin) or self.origin
        try:
            with locks.held(repository_lock(self.origin)):
                adding.discard_stumps(self.origin, self.path)
                options = ("-q", "--force", "--detach", "--no-checkout")
                git(self.origin.path, *NO_HOOKS, "worktree", "add", *options, "--", str(self.path), commit)
            worktree = Worktree.at(self.path)
            filling.check_out(worktree)
            copy_included(source, worktree)
            filling.init_submodules(worktree, source, ignore)
            filling.run_post_checkout(worktree, ignore)
            yield worktree
        finally:
            self._remove_checkout()

    def try_out(self, checkout: Worktree, rules: Rules, *, to_completion: bool) -> Trial:
        """The environment is gone afterwards, and its evidence is in the task's folder."""
        trial = Trial()
        with closing(Environment(self.id, folder=checkout.path, listener=self.listener, contract=rules.loaded)) as own:
            try:
                trial.receipt = own.up()
                if to_completion:
                    began = time.monotonic()
                    trial.completion = _complete(own, checkout, rules)
                    trial.seconds = time.monotonic() - began
            except OrchError as error:
                if error.code == "interrupted" or trial.receipt:
                    raise
                trial.receipt = error.receipt
                trial.failure = error
            finally:
                teardown = _take_down(own)
        if teardown and teardown.archive and trial.receipt:
            trial.receipt.cleanup = replace(trial.receipt.cleanup, status="done", targets=teardown.targets)
            self._adopt_evidence(Path(teardown.archive), trial.receipt)
        return trial

    def failure_at(self, commit: str, rules: Rules) -> OrchError | None:
        """Why a fresh environment at the commit does not become ready."""
        with self.checkout(commit) as checkout:
            return self.try_out(checkout, rules, to_completion=False).failure

    def clear(self) -> None:
        """Removes what a killed attempt left."""
        with closing(Environment(self.id, folder=self.origin.path)) as own:
            _take_down(own)
        self._remove_checkout()

    def _remove_checkout(self) -> None:
        with locks.held(repository_lock(self.origin)):
            adding.discard_stumps(self.origin, self.path)
        if worktree := adding.listed_at(self.origin, self.path):
            # Nobody works here: all that differs from the commit was written by its own steps and tests.
            for command in (("reset", "-q", "--hard", "--recurse-submodules"), ("clean", "-qffdx")):
                attempt(self.path, f"--git-dir={worktree.git_dir}", "--work-tree=.", *NO_HOOKS, *command)
            target = Target("worktree", str(self.path), worktree.key, self.id)
            destroy.remove_worktree(target, worktree)
            destroy.require_complete([target], f"git worktree remove --force {self.path}")

    def _adopt_evidence(self, archive: Path, receipt: Receipt) -> None:
        self.folder.create()
        for log in archive.glob("logs/*.log"):
            shutil.copyfile(log, self.folder.log_path(log.stem))
        prefix = f"screenshots/judge-{state.stamp()}-"
        for check in receipt.checks:
            copies = {name: prefix + Path(name).name for name in check.screenshots}
            for name, copy in copies.items():
                shutil.copyfile(archive / name, self.folder.path / copy)
            check.screenshots = list(copies.values())
        if receipt.error and receipt.error.evidence_id:
            receipt.error.log = str(self.folder.log_path(receipt.error.evidence_id))


def _complete(environment: Environment, checkout: Worktree, rules: Rules) -> Output:
    with without_receipt(environment.handle, checkout, Request(rules.loaded)) as parts:
        argv = shell.with_pipefail(parts.plan.real.command(rules.verify, parts.plan.app))
    return environment.exec(argv, timeout=rules.loaded.contract.task.timeout)


def _take_down(environment: Environment) -> Teardown | None:
    handle = environment.handle
    handle.listener = ignore
    return environment.down() if handle.inventory() or handle.folder.path.exists() else None
