"""The `migrations` check: the database has the schema that a new one would, judged by what is in its catalog."""

from dataclasses import replace

from orchestrator.checks.target import Outcome
from orchestrator.contract.model import Contract
from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE
from orchestrator.lifecycle.data import catalogs, schema
from orchestrator.lifecycle.data.history import History
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services.status import MigrationStatus
from orchestrator.lifecycle.step_runner import shown
from orchestrator.plan.keys import CacheKeys
from orchestrator.runtime.provisioner import Provisioner

_EXTRA = "(extra)"


class SchemaBehind(OrchError):
    """The database lacks something that its migrations make. Someone may have rolled one back by hand."""


def check(run: Run, keys: CacheKeys, provisioner: Provisioner, status: MigrationStatus) -> Outcome:
    migrate = keys.plan.contract.migrate
    history = History.ask(run.access)
    _require_current(run, keys, history)
    if migrate and history.schema_key:
        files = [*keys.migrations, *keys.init_scripts.manifest]
        catalogs.keep(history.schema, files, run.folder.repository, run.receipt, run.handle.mask)
    _tell_of_rows(run, keys, history)
    compared = _compare(run, keys, history, is_untouched=is_new(run, provisioner))
    if not migrate:
        _follow_own_migrations(run, keys)
        return Outcome(True, "the contract has no migrate step")
    if not migrate.status:
        run.limit("There is no `migrate.status`, so a migration that changes only rows was judged by orch's record.")
    if not keys.migrations:
        run.limit("No migration files were found, so any edit runs `migrate` again. Set `migrate.files`.")
    asked = status.begin()
    output = asked.result() if asked else None
    if output and output.exit_code:
        message = f"`migrate.status` exited with {output.exit_code}, so not all migrations are applied."
        raise SchemaBehind("not-ready", message, f"orch psql {run.id} --read-only", output=output.text)
    summary = f"{len(keys.migrations)} migration files are applied"
    if compared:
        summary += f", and the database has the {compared} objects that they make from nothing"
    return Outcome(True, summary, "\n".join([*keys.migrations, output.text if output else ""]))


def is_new(run: Run, provisioner: Provisioner) -> bool:
    """Whether this very run has made the data from the fixture, so that no one can have touched it."""
    dataset = provisioner.inventory.dataset
    return bool(dataset and dataset.is_fixture and dataset.time >= run.receipt.time)


def waivers(contract: Contract, history: History) -> schema.Schema:
    """With no `migrate` step the services do the migrating, and only an edit to the init scripts can be judged."""
    if history.waived is not None:
        return history.waived
    return {} if contract.migrate else history.schema


def mend_or_reset(environment: str) -> str:
    return f"Mend it by hand with `orch psql {environment}`, or {start_afresh(environment)}"


def start_afresh(environment: str) -> str:
    return f"start afresh with `orch reset {environment}`, which keeps this data as `before-reset`."


def _require_current(run: Run, keys: CacheKeys, history: History) -> None:
    contract = keys.plan.contract
    if contract.migrate and history.signature != keys.migration_signature:
        names = sorted({name for name, _ in keys.migrations.items() ^ history.migrations.items()})
        problem = f"There are migrations to apply: {paths.summary(names) or 'what the step runs on has changed'}."
    elif history.schema_key and not history.has_present_schema(keys):
        problem = "The code that makes the schema, or the database's init scripts or settings have changed."
    elif contract.seed and history.seed is None:
        problem = "The seed has not run on this data."
    else:
        return
    raise OrchError("not-ready", problem, f"orch up {run.id}")


def _tell_of_rows(run: Run, keys: CacheKeys, history: History) -> None:
    """The rows may differ from a new environment's, but never in silence."""
    seed = keys.plan.contract.seed
    again = f"`orch reset {run.id}` makes the data anew."
    if not history.has_present_seed(keys):
        what = f"The seed (`{shown(seed.run)}`), or one of its inputs, has changed" if seed else "The seed has gone"
        run.note(f"{what} since it made this data. {again}")
    if history.init not in (keys.origin_digest, None):
        origin = "dump or init scripts" if keys.dump else "init scripts"
        run.note(f"The database's {origin} have changed since they made this data. {again}")
    run.receipt.inputs["seed"] = history.seed


def _compare(run: Run, keys: CacheKeys, history: History, *, is_untouched: bool) -> int:
    """Returns how many objects were looked for."""
    if not history.schema_key:
        run.limit(f"The schema was not compared with a new environment's. `orch up {run.id}` does that.")
        return 0
    waived = waivers(keys.plan.contract, history)
    wanted = {name: definition for name, definition in history.schema.items() if waived.get(name) != definition}
    if not wanted:
        return 0
    container = run.access.service(DATABASE).id
    live = schema.of_app_database(run.access)
    others = [name for name in schema.other_databases(live) if name in schema.other_databases(history.schema)]
    live |= schema.of_other_databases(run.runtime, container, keys.plan.real.credentials, others)
    wrong = schema.faults(live, wanted)
    extra = [name for name in schema.in_order(live.keys() - history.schema.keys()) if name not in waived]
    if is_untouched and (wrong or extra):  # It is the seed's or the services' doing, as in any new environment.
        waived = waived | {name: wanted[name] for name in wrong} | dict.fromkeys(extra, _EXTRA)
        replace(history, waived=waived).write(run.runtime, container)
    elif wrong:
        message = f"The database's schema is not a new environment's: {paths.summary(list(wrong.values()))}."
        raise SchemaBehind("not-ready", message, mend_or_reset(run.id), output="\n".join(wrong.values()))
    elif extra and keys.plan.contract.migrate:
        run.note(f"The database has more than its migrations make: {paths.summary(extra, 3)}.")
    return len(wanted)


def _follow_own_migrations(run: Run, keys: CacheKeys) -> None:
    """Services that migrate as they start will not apply an edit to a migration that they have started with."""
    history = History.ask(run.access)
    edited = [name for name, content in keys.migrations.items() if history.migrations.get(name, content) != content]
    if edited:
        raise OrchError(
            "not-ready",
            f"These migrations were edited after the services had started with them: {paths.summary(edited)}.",
            f"Add a `migrate` step, so that the schema itself is judged, or run `orch reset {run.id}`.",
        )
    has_started_services = any(phase.name == "start" for phase in run.receipt.phases)
    if has_started_services and keys.migrations.keys() - history.migrations.keys():
        known = history.migrations | keys.migrations
        replace(history, migrations=known).write(run.runtime, run.access.service(DATABASE).id)
