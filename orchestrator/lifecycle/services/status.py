"""The contract's `migrate.status` command. It is slow to start, so it runs while other things are waited for."""

from concurrent.futures import Future
from dataclasses import dataclass

from orchestrator.core.concurrency import Once
from orchestrator.core.output import Output
from orchestrator.core.roles import APP
from orchestrator.core.shell import with_pipefail
from orchestrator.lifecycle.run import Run
from orchestrator.plan.plan import Plan
from orchestrator.runtime.provisioner import Provisioner


@dataclass
class MigrationStatus:
    run: Run
    plan: Plan
    provisioner: Provisioner

    def __post_init__(self) -> None:
        self._asked = Once(self.run.background, self._ask)
        self.is_answered = False
        """`migrate` has just run on top of this new database's snapshot."""

    def begin(self) -> Future[Output] | None:
        """Runs it, once for each start of the app. The database must be up."""
        migrate = self.plan.contract.migrate
        app = self.provisioner.state(APP) if migrate and migrate.status and not self.is_answered else None
        return self._asked.start(app.started) if app else None

    def _ask(self, _started: int) -> Output:
        migrate = self.plan.contract.migrate
        assert migrate and migrate.status
        argv = with_pipefail(self.plan.real.command(migrate.status, self.plan.app))
        return self.run.access.run(APP, argv, {}, min(migrate.timeout, 120))
