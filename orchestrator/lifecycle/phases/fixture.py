"""The third phase: a database with the right data. What is there is kept; what is missing comes from a snapshot."""

from dataclasses import replace

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data import database, datasets, layers, schema, server, snapshots, steps
from orchestrator.lifecycle.data.history import FILE, History
from orchestrator.lifecycle.data.steps import PHASE
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.phases import install, migrations, start
from orchestrator.lifecycle.volumes import mounts
from orchestrator.plan import services
from orchestrator.runtime.inventory import DATA_PREFIX, DATABASE, Resource
from orchestrator.runtime.labels import Dataset, Transaction


def prepare(job: Job) -> bool:
    """Returns whether a step has run on the environment's own files."""
    with job.run.phase(PHASE):
        if dataset := _usable_dataset(job):
            job.run.log(PHASE, f"The data is in {', '.join(dataset.layers)}.")
            if job.request.no_cache:
                snapshots.obtain(job)
            has_run = _catch_up(job, _serve(job, dataset))
        else:
            resource = _serve(job, _first_dataset(job))
            has_run = bool(snapshots.obtain(job).remaining) and _catch_up(job, resource)
        for transaction in job.provisioner.inventory.stored(Transaction):
            if transaction.verb == "build":
                datasets.commit(job.provisioner, transaction)
        return has_run


def _usable_dataset(job: Job) -> Dataset | None:
    dataset = job.provisioner.inventory.dataset
    is_in_use = dataset and server.serves(job.provisioner.get("container", DATABASE), dataset)
    if dataset and (is_in_use or layers.are_whole(job.provisioner, dataset.layers)):
        return dataset
    if job.run.handle.folder.recall().get("hasData"):
        job.run.note(f"The data of {job.id} has vanished from the engine. It is being built again from the fixture.")
    return None


def _first_dataset(job: Job) -> Dataset:
    """If only the database has vanished, the services keep their volumes."""
    provisioner, snapshot = job.provisioner, snapshots.obtain(job)
    vanished = provisioner.inventory.dataset
    prefix = vanished.prefix if vanished else DATA_PREFIX
    transaction = datasets.begin(provisioner, "build", adopts_volumes=bool(provisioner.inventory.of("volume", prefix)))
    return datasets.create(provisioner, transaction.id, snapshot.layers, prefix, is_fixture=True)


def _serve(job: Job, dataset: Dataset) -> Resource:
    """A container on this dataset that is as the contract says. One that has never started may lack its ports."""
    provisioner = job.provisioner
    resource = provisioner.get("container", DATABASE)
    if resource and server.serves(resource, dataset) and resource.state not in ("created", "dead"):
        if resource.facts and resource.facts.fingerprint == database.fingerprint(job):
            return resource
        _require_fit(job, History.read(job.engine, resource.id))
        job.run.note("The database's image, settings or port have changed. Its data goes on in a new container.")
    users = [each for each in provisioner.inventory.services.values() if each.facts and each.facts.code]
    provisioner.stop(users)
    server.stop(provisioner)
    provisioner.remove([resource])
    job.tasks.forget(start.concerns_services)
    return database.create(job, dataset)


def _require_fit(job: Job, history: History) -> None:
    major, credentials = database.major(job), job.plan.real.credentials
    if history.major and major and history.major != major:
        problem = f"is from Postgres {history.major}, and {job.plan.contract.database.image} is Postgres {major}"
    elif history.user and (history.user, history.name) != (credentials.user, credentials.name):
        problem = f"has the user {history.user} and the database {history.name}, which the contract no longer names"
    else:
        return
    raise OrchError(
        "start-failed",
        f"The data of {job.id} {problem}. It has been left as it is.",
        f"Undo the change, or start afresh with `orch reset {job.id}`, which keeps this data as `before-reset`.",
    )


def _catch_up(job: Job, resource: Resource) -> bool:
    """Runs the steps that this data has not been through, and notes what its schema should now be."""
    contract, recipes = job.plan.contract, job.recipes
    before = history = History.read(job.engine, resource.id)
    _require_fit(job, history)
    is_due = history.schema_key != steps.schema_key(job)
    is_empty = migrations.is_new(job) and history.schema_key == steps.schema_key(job, migrated=False)
    wanted = _schema_from_nothing(job) if is_due and not is_empty else None  # A broken migration fails there first.

    must_migrate = contract.migrate and (job.request.migrate or history.signature != recipes.migration_signature)
    if must_migrate:
        _migrate(job, history, works_from_nothing=not is_empty)
        history = replace(history, migrations=recipes.migrations, signature=recipes.migration_signature)
    if is_due:
        wanted = wanted or schema.of_cluster(job.engine, resource.id, job.plan.real.credentials)
        waived = migrations.waivers(job, history if history.schema_key else replace(history, schema=wanted))
        history = replace(history, schema_key=steps.schema_key(job), schema=wanted, waived=waived)
    if history != before:
        history.write(job.engine, resource.id)

    must_seed = contract.seed and history.seed is None
    if must_seed:
        _run_in_place(job, "seed", history)
        replace(history, seed=steps.seed_digest(job)).write(job.engine, resource.id)
    return bool(must_migrate or must_seed)


def _schema_from_nothing(job: Job) -> schema.Schema:
    """What a new environment has once it is migrated."""
    from orchestrator.lifecycle.data import scratch

    snapshot = snapshots.obtain(job)
    if "migrate" not in snapshot.remaining:
        return History.parse(layers.read_file(job.provisioner, snapshot.layers[:1], FILE)).schema
    with scratch.temporary(job) as other:
        other.build(until="migrate")
        return schema.of_cluster(job.engine, other.services[DATABASE].id, job.plan.real.credentials)


def _migrate(job: Job, history: History, *, works_from_nothing: bool) -> None:
    now = job.recipes.migrations
    if altered := [name for name, content in history.migrations.items() if now.get(name) != content]:
        job.run.note(f"These migrations were edited or removed after they were applied: {paths.summary(altered)}.")
    try:
        _run_in_place(job, "migrate", history)
    except OrchError as error:
        if error.code == "migration-failed" and works_from_nothing:
            error.message += " It works on a new database, so the cause is in this one's rows or history."
            error.repair = migrations.mend_or_reset(job)
        raise


def _run_in_place(job: Job, name: str, history: History) -> None:
    """Runs a step against the environment's own database, sidecars and files."""
    plan = job.plan
    steps.clear_builder(job)
    steps.admit(job, start.ready(job, DATABASE), plan.database_hosts)
    for role in services.backing(plan.services, with_database=True):
        steps.admit(job, start.ready(job, role), plan.services[role].hosts)
    bench = steps.open_bench(job, name, mounts=mounts.of(job, plan.app, install.image_of(job, plan.app)))
    steps.run(bench, name, plan.real, history.migrations)
    database.mirror_role_in(job.access)
