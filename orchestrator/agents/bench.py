"""A scratch checkout and an environment of its own, where a commit is tried that no agent can touch."""

import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.agents.cancelling import Cancellation
from orchestrator.agents.rules import Rules
from orchestrator.agents.waiting import up_in_turn
from orchestrator.api import Environment
from orchestrator.contract.loader import Loaded
from orchestrator.core import concurrency, identity, locks, shell, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.output import Output
from orchestrator.core.receipt import Receipt, Target
from orchestrator.core.roles import APP
from orchestrator.core.state import StateFolder
from orchestrator.git import adding, filling
from orchestrator.git.base import repository_lock
from orchestrator.git.checkpoints import NO_HOOKS
from orchestrator.git.includes import copy_included
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import schema
from orchestrator.lifecycle.health import without_receipt
from orchestrator.lifecycle.request import Request
from orchestrator.runtime import destroy

_TAG = "completion"


@dataclass
class Trial:
    receipt: Receipt | None = None
    failure: OrchError | None = None
    """Why the environment did not become ready."""
    migrations: dict[str, str] = field(default_factory=dict)
    """The hash of each migration file."""
    schema: dict[str, str] = field(default_factory=dict)
    completion: Output | None = None
    seconds: float = 0
    """How long the completion command took."""


class Bench:
    """Its names follow from the task's, so that the next attempt finds what a killed one left."""

    def __init__(
        self, role: str, origin: Worktree, folder: StateFolder, listener: Listener, cancellation: Cancellation
    ) -> None:
        """`folder` is the task's."""
        self._role = role
        self._origin = origin
        self._folder = folder
        self._listener = listener
        self._cancellation = cancellation
        self._id = f"{role}-{identity.slug(folder.environment, 34)}-{identity.digest(folder.path.name)[:6]}"
        self._path = state.root("judges" if role == "judge" else "bases").resolve() / folder.path.name
        self._receipt: Receipt | None = None
        self._removal: Future[None] | None = None
        self._unused: str | None = None
        """The commit of a checkout that has only been read."""

    def prepare(self, commit: str) -> Worktree:
        """The commit as a new worktree would have it. Ignored files come from the primary checkout."""
        if self._unused == commit:
            return Worktree.at(self._path)
        self.clear()
        self._removal = None
        origin = self._origin
        source = adding.primary_of(origin) or origin
        with locks.held(repository_lock(origin)):
            adding.discard_stumps(origin, self._path)
            options = ("-q", "--force", "--detach", "--no-checkout")
            git(origin.path, *NO_HOOKS, "worktree", "add", *options, "--", str(self._path), commit)
        worktree = Worktree.at(self._path)
        filling.check_out(worktree)
        copy_included(source, worktree)
        filling.init_submodules(worktree, source, ignore)
        filling.run_post_checkout(worktree, ignore)
        self._unused = commit
        return worktree

    @contextmanager
    def checkout(self, commit: str) -> Iterator[Worktree]:
        """To run things in. It is removed afterwards with its environment, in the background."""
        try:
            yield self.prepare(commit)
        finally:
            self._unused = None
            self._removal = concurrency.spawn(self._remove)

    def switch(self, checkout: Worktree, commit: str) -> None:
        """The files change under the environment, as in a deployment."""
        git(checkout.path, *NO_HOOKS, "checkout", "-q", "--force", "--detach", "--recurse-submodules", commit)

    def bring_up(self, contracts: Sequence[Loaded]) -> Trial:
        """Under each contract in turn, until one fails."""
        trial = Trial()
        try:
            for loaded in contracts:
                with self._environment(loaded) as environment:
                    trial.receipt = up_in_turn(environment, self._cancellation, self._make_room)
        except OrchError as error:
            if error.code in ("interrupted", "no-room"):
                raise
            trial.receipt = error.receipt
            trial.failure = error
        self._receipt = trial.receipt
        return trial

    def try_out(self, checkout: Worktree, contracts: Sequence[Loaded], rules: Rules) -> Trial:
        rules.hidden.put_in(checkout)
        trial = self.bring_up(contracts)
        if trial.failure:
            return trial
        with self._environment(contracts[-1]) as environment:
            handle = environment.handle
            with without_receipt(handle, checkout, Request(contracts[-1])) as parts:
                trial.migrations = parts.steps.keys.migrations
                trial.schema = schema.of_app_database(parts.run.access)
                container = parts.run.access.service(APP).id
                plan = parts.plan
            if rules.verify:
                handle.interrupt = lambda: handle.runtime.end_commands(container, _TAG)
                argv = shell.with_pipefail(plan.real.command(rules.verify, plan.app))
                began = time.monotonic()
                trial.completion = environment.exec(argv, timeout=rules.loaded.contract.task.timeout, tag=_TAG)
                trial.seconds = time.monotonic() - began
        return trial

    def hand_over_evidence(self, receipt: Receipt) -> None:
        """Copies what a receipt of this bench cites to the task's folder."""
        own = StateFolder(self._id, self._folder.repository).path
        self._folder.create()
        for log in own.glob("logs/*.log"):
            shutil.copyfile(log, self._folder.log_path(log.stem))
        prefix = f"screenshots/judge-{state.stamp()}-"
        for check in receipt.checks:
            copies = {name: prefix + Path(name).name for name in check.screenshots}
            for name, copy in copies.items():
                shutil.copyfile(own / name, self._folder.path / copy)
            check.screenshots = list(copies.values())
        if receipt.error and receipt.error.evidence_id:
            receipt.error.log = str(self._folder.log_path(receipt.error.evidence_id))

    def clear(self) -> None:
        """Waits until nothing of it is left, a killed run's included."""
        self._unused = None
        if self._removal:
            self._removal.result()
        elif self._path.exists() or adding.listed_at(self._origin, self._path):
            self._remove()

    @contextmanager
    def _environment(self, loaded: Loaded) -> Iterator[Environment]:
        environment = Environment(self._id, folder=self._path, listener=self._relay, contract=loaded)
        with closing(environment), self._cancellation.reaching(environment.handle):
            yield environment

    def _make_room(self) -> None:
        """Tasks that wait for their judges would otherwise hold all that those are waiting for."""
        if self._role == "judge" and self._folder.recall().has_data:
            with closing(Environment(self._folder.environment, folder=self._origin.path)) as environment:
                environment.stop()

    def _relay(self, event: Event) -> None:
        """Its phases are shown as the progress of one stage, or they would be taken for the task's own."""
        if self._role == "judge" and event.kind in ("check", "fail"):
            text = event.message if event.kind == "check" else f"{event.phase} {event.message}"
            self._listener(Event("progress", text, "judge", self._folder.environment, event.seconds))

    def _remove(self) -> None:
        """The checkout goes last, so while anything is left, that is."""
        origin = self._origin
        with closing(Environment(self._id, folder=origin.path)) as environment:
            if environment.handle.folder.path.exists() or environment.handle.inventory():
                targets = environment.down().targets
                if self._receipt:
                    self._receipt.cleanup = replace(self._receipt.cleanup, status="done", targets=targets)
        with locks.held(repository_lock(origin)):
            adding.discard_stumps(origin, self._path)
        if worktree := adding.listed_at(origin, self._path):
            # Nobody works here: its commit is a scratch one, and all that differs from that is its steps' and tests'.
            held = f"refs/orch/benches/{self._id}"
            for command in (("reset", "-q", "--hard", "--recurse-submodules"), ("clean", "-qffdx")):
                attempt(self._path, f"--git-dir={worktree.git_dir}", "--work-tree=.", *NO_HOOKS, *command)
            attempt(worktree.git_dir, "--git-dir=.", *NO_HOOKS, "update-ref", held, "HEAD")
            target = Target("worktree", str(self._path), worktree.key, self._id)
            destroy.remove_worktree(target, worktree)
            attempt(origin.path, *NO_HOOKS, "update-ref", "-d", held)
            destroy.require_complete([target], f"git worktree remove --force {self._path}")
