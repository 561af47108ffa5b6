"""The `migrations` check: the database has the schema that a new one would, judged by what is in its catalog."""

from dataclasses import replace

from orchestrator.checks.target import Outcome
from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data import schema, steps
from orchestrator.lifecycle.data.history import UNKNOWN, History
from orchestrator.lifecycle.job import Job, SchemaBehind
from orchestrator.lifecycle.services import status
from orchestrator.lifecycle.step_container import shown
from orchestrator.runtime.inventory import DATABASE

_EXTRA = "(extra)"


def check(job: Job) -> Outcome:
    history = History.ask(job.access)
    _require_current(job, history)
    _tell_of_rows(job, history)
    compared = _compare(job, history)
    if not job.plan.contract.migrate:
        return Outcome(True, "the contract has no migrate step")
    asked = status.begin(job)
    output = asked.result() if asked else None
    if output and output.exit_code:
        message = f"`migrate.status` exited with {output.exit_code}, so not all migrations are applied."
        raise SchemaBehind("not-ready", message, f"orch psql {job.id} --read-only", output=output.text)
    files = job.recipes.migrations
    summary = f"{len(files)} migration files are applied"
    if compared:
        summary += f", and the database has the {compared} objects that they make from nothing"
    return Outcome(True, summary, "\n".join([*files, output.text if output else ""]))


def is_new(job: Job) -> bool:
    """Whether this very run has made the data from the fixture, so that no one can have touched it."""
    dataset = job.provisioner.inventory.dataset
    return bool(dataset and dataset.is_fixture and dataset.time >= job.run.receipt.time)


def waivers(job: Job, history: History) -> schema.Schema:
    """With no `migrate` step the services do the migrating, and only an edit to the init scripts can be judged."""
    if history.waived is not None:
        return history.waived
    return {} if job.plan.contract.migrate else history.schema


def mend_or_reset(job: Job) -> str:
    return (
        f"Mend it by hand with `orch psql {job.id}`, or start afresh with `orch reset {job.id}`, "
        "which keeps this data as `before-reset`."
    )


def _require_current(job: Job, history: History) -> None:
    contract, files = job.plan.contract, job.recipes.migrations
    if contract.migrate and history.signature != job.recipes.migration_signature:
        names = sorted({name for name, _ in files.items() ^ history.migrations.items()})
        problem = f"There are migrations to apply: {paths.summary(names) or 'what the step runs on has changed'}."
    elif history.schema_key and history.schema_key != steps.schema_key(job):
        problem = "What makes the schema has changed: the database's init scripts or settings, or `migrate.inputs`."
    elif contract.seed and history.seed is None:
        problem = "The seed has not run on this data."
    else:
        return
    raise OrchError("not-ready", problem, f"orch up {job.id}")


def _tell_of_rows(job: Job, history: History) -> None:
    """The rows may differ from a new environment's, but never in silence."""
    seed = job.plan.contract.seed
    again = f"`orch reset {job.id}` makes the data anew."
    if history.seed not in (steps.seed_digest(job), UNKNOWN):
        what = f"The seed (`{shown(seed.run)}`), or one of its inputs, has changed" if seed else "The seed has gone"
        job.run.note(f"{what} since it made this data. {again}")
    if history.init not in (job.recipes.init_scripts.digest, None):
        job.run.note(f"The database's init scripts have changed since they made this data. {again}")
    job.run.receipt.inputs["seed"] = history.seed


def _compare(job: Job, history: History) -> int:
    """Returns how many objects were looked for."""
    if not history.schema_key:
        job.run.limit(f"The schema was not compared with a new environment's. `orch up {job.id}` does that.")
        return 0
    waived = waivers(job, history)
    wanted = {name: definition for name, definition in history.schema.items() if waived.get(name) != definition}
    if not wanted:
        return 0
    live, container = schema.of_app_database(job.access), job.access.service(DATABASE).id
    others = [name for name in schema.other_databases(live) if name in schema.other_databases(history.schema)]
    live |= schema.of_other_databases(job.engine, container, job.plan.real.credentials, others)
    wrong = schema.faults(live, wanted)
    extra = [name for name in schema.in_order(live.keys() - history.schema.keys()) if name not in waived]
    if is_new(job) and (wrong or extra):  # It is the seed's or the services' doing, as in any new environment.
        waived = waived | {name: wanted[name] for name in wrong} | dict.fromkeys(extra, _EXTRA)
        replace(history, waived=waived).write(job.engine, container)
    elif wrong:
        message = f"The database's schema is not a new environment's: {paths.summary(list(wrong.values()))}."
        raise SchemaBehind("not-ready", message, mend_or_reset(job), output="\n".join(wrong.values()))
    elif extra and job.plan.contract.migrate:
        job.run.note(f"The database has more than its migrations make: {paths.summary(extra, 3)}.")
    return len(wanted)
