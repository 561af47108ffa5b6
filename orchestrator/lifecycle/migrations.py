"""The `migrations` check."""

from orchestrator import paths
from orchestrator.checks.target import Outcome
from orchestrator.errors import OrchError
from orchestrator.lifecycle import database, status
from orchestrator.lifecycle.job import Job


def check(job: Job) -> Outcome:
    contract, limit = job.plan.contract, job.run.limit
    if contract.migrate and not contract.migrate.status:
        limit("There is no `migrate.status`, so migrations were judged by orch's record alone.")
    if contract.migrate and not job.recipes.migrations:
        limit("No migration files were found, so an edit to an applied one would go unseen. Set `migrate.files`.")
    migrations = job.recipes.migrations
    record = database.Record.ask(job.access)
    if record.building:
        raise OrchError("not-ready", "The database's first build has not finished.", f"orch up {job.id}")
    if not job.plan.contract.migrate:
        return Outcome(True, "the contract has no migrate step")
    if altered := record.altered(migrations):
        raise OrchError(
            "not-ready",
            f"These migrations were edited or removed after they were applied: {paths.summary(altered)}.",
            f"Undo that, or start afresh: `orch checkpoint old -e {job.id}`, then `orch reset {job.id}`.",
        )
    if record.signature != job.recipes.migration_signature:
        added = paths.summary(sorted(migrations.keys() - record.migrations.keys())) or "the step's inputs have changed"
        raise OrchError("not-ready", f"There are migrations to apply: {added}.", f"orch up {job.id}")
    output = asked.result() if (asked := status.begin(job)) else None
    if output and output.exit_code:
        message = f"`migrate.status` exited with {output.exit_code}, so not all migrations are applied."
        raise OrchError("not-ready", message, f"orch psql {job.id} --read-only", output=output.text)
    return Outcome(
        True, f"{len(migrations)} migration files are applied", "\n".join([*migrations, output.text if output else ""])
    )
