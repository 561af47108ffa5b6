"""Runs steps in the environment itself: those that a new dataset's snapshot lacks, and those that live data needs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.core.concurrency import Once
from orchestrator.core.roles import DATABASE
from orchestrator.git.source import SourceMoved
from orchestrator.lifecycle.data import schema, sql
from orchestrator.lifecycle.data.early_start import EarlyStart
from orchestrator.lifecycle.data.history import History
from orchestrator.lifecycle.data.snapshots import Snapshot, Snapshots
from orchestrator.lifecycle.data.steps import Steps
from orchestrator.lifecycle.services.services import Services
from orchestrator.runtime.inventory import Resource


@dataclass
class Completion:
    snapshots: Snapshots
    steps: Steps
    services: Services

    def __post_init__(self) -> None:
        self._keys = self.steps.keys
        self._runtime = self.steps.run.runtime
        self.early_start = EarlyStart(self.services)
        self._has_raced = False
        self._opened = Once(self.steps.run.background, self.steps.open)

    def complete(self, container: Resource, snapshot: Snapshot) -> None:
        """Also has the cluster's record name the present files. Ask `is_sound` afterwards, even after a failure."""
        is_on_top = "migrate" in snapshot.remaining and not snapshot.is_exact
        self.services.status.is_answered = is_on_top or bool(snapshot.rehearsal)
        if snapshot.remaining:
            self._open(snapshot.remaining[0])
        else:
            self.early_start.now()
            if snapshot.is_exact:
                return
        self.services.ready(DATABASE)
        history = History.ask(self.steps.run.access)
        if "migrate" in snapshot.remaining:
            self.migrate(history, following=snapshot.remaining[1:])
            made = schema.of_cluster(self._runtime, container.id, self._keys.plan.real.credentials)
            history = replace(history, schema=made)
        if self._keys.plan.contract.migrate:
            history = history.migrated(self._keys)
        if "seed" in snapshot.remaining:
            self.seed(container, history, snapshot.seed_seconds)
        else:
            replace(history, seed=self._keys.seed_digest).write(self._runtime, container.id)

    def is_sound(self, snapshot: Snapshot) -> bool:
        """The seed may have run in the hope that `migrate` had nothing to do, and that the app would keep away."""
        with suppress(SourceMoved):
            return (not snapshot.rehearsal or snapshot.rehearsal.result()) and not self._has_raced
        return False

    def migrate(self, history: History, following: Sequence[str] = ()) -> None:
        """The containers of the `following` steps are opened meanwhile."""
        step = self._open("migrate")
        for name in following:
            self._opened.start(name)
        self._execute(step, "migrate", history)

    def seed(self, container: Resource, history: History, usual_seconds: float | None = None) -> None:
        step = self._open("seed")
        if usual_seconds:
            self.early_start.begin(usual_seconds)
        try:
            self._execute(step, "seed", history)
        finally:
            self._has_raced = not self.early_start.end()
        if usual_seconds and not self._has_raced:
            self.early_start.now()
        history.seeded(self._keys, self.snapshots.likely_read_by_seed()).write(self._runtime, container.id)

    def _open(self, name: str) -> Resource:
        """A step's container that reaches the environment's own database and sidecars, and has its files."""
        self.steps.clear_builder()
        opening = self._opened.start(name)
        database, _ = self.services.launched(DATABASE)
        self.steps.admit(database)  # While its server starts.
        for role in (DATABASE, *self.steps.spares(with_database=True)):
            self.steps.admit(self.services.ready(role))
        return opening.result()

    def _execute(self, step: Resource, name: str, history: History) -> None:
        self.steps.execute(step, name, self._keys.plan.real, history.migrations)
        sql.mirror_role_in(self.steps.run.access)
