"""The contract's `migrate.status` command. It is slow to start, so it runs while other things are waited for."""

from concurrent.futures import Future

from orchestrator.core.output import Output
from orchestrator.core.shell import with_pipefail
from orchestrator.lifecycle.job import Job
from orchestrator.runtime.docker import commands
from orchestrator.runtime.inventory import APP
from orchestrator.runtime.provisioner import RUN_TAG


def begin(job: Job) -> Future[Output] | None:
    """Runs it, once for each start of the app. The database must be up."""
    migrate, app = job.plan.contract.migrate, job.provisioner.get("container", APP)
    if not (migrate and migrate.status and app and (found := job.engine.inspect("container", app.id))):
        return None
    argv = with_pipefail(job.plan.real.command(migrate.status, job.plan.app))

    def ask() -> Output:
        variables = job.access.command_variables(APP)
        timeout = min(migrate.timeout, 120)
        return commands.capture(job.engine.connection, app.id, argv, variables=variables, timeout=timeout, tag=RUN_TAG)

    return job.tasks.once(("status", found["State"]["StartedAt"]), ask)
