"""The contract's `migrate.status` command. It is slow to start, so it runs while other things are waited for."""

from concurrent.futures import Future

from orchestrator.engine import commands
from orchestrator.inventory import APP
from orchestrator.lifecycle.job import Job
from orchestrator.objects import RUN_TAG
from orchestrator.output import Output
from orchestrator.shell import with_pipefail


def begin(job: Job) -> Future[Output] | None:
    """Runs it, once for each start of the app. The database must be up."""
    migrate, app = job.plan.contract.migrate, job.objects.get("container", APP)
    if not (migrate and migrate.status and app and (found := job.engine.inspect("container", app.id))):
        return None
    argv = with_pipefail(job.plan.real.command(migrate.status, job.plan.app))

    def ask() -> Output:
        variables = job.access.command_variables(APP)
        timeout = min(migrate.timeout, 120)
        return commands.capture(job.engine.connection, app.id, argv, variables=variables, timeout=timeout, tag=RUN_TAG)

    return job.tasks.once(("status", found["State"]["StartedAt"]), ask)
