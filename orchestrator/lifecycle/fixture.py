"""The third phase: a database with the right data. What is there is kept; what is missing comes from a snapshot."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator import members
from orchestrator.errors import OrchError
from orchestrator.inventory import BUILDER, DATA_PREFIX, DATABASE, Thing
from orchestrator.lifecycle import checkpoints, database, install, mounts, snapshots, start, steps
from orchestrator.lifecycle.checkpoints import Checkpoint
from orchestrator.lifecycle.database import Record
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.steps import PHASE, MigrationFailed


def prepare(job: Job) -> bool:
    """Returns whether a step has run on the environment's own files."""
    with job.run.phase(PHASE):
        record = _adopt(job)
        if record is None:
            return _build(job)
        if job.request.no_cache:
            snapshots.obtain(job)
        if record.seed != database.seed_digest(job):
            job.run.limit("The seed's inputs have changed since this data was seeded. `orch reset` seeds again.")
        is_pending = job.plan.contract.migrate and record.signature != job.recipes.migration_signature
        if not is_pending or record.altered(job.recipes.migrations):  # `verify` reports that, with the app running.
            job.run.log(PHASE, "The data was kept.")
            return False
        _migrate_in_place(job, record)
        return True


def discard(job: Job, *, with_volumes: bool) -> None:
    """Removes the database, and stops whatever was using it. The sidecars' data may go along."""
    objects = job.objects
    volumes = objects.holding.of("volume", DATA_PREFIX) if with_volumes else []
    doomed, stopped = [objects.get("container", DATABASE)], []
    for role, thing in objects.holding.services.items():
        if role == DATABASE:
            continue
        member = job.plan.members.get(role)
        if not member or member.spec.once or (with_volumes and (not member.is_code or _has_data(job, thing))):
            doomed.append(thing)
        elif member.is_code:
            stopped.append(thing)
    stopping = job.tasks.once(object(), lambda: objects.stop(stopped))
    objects.remove([*doomed, *volumes])
    stopping.result()
    job.tasks.forget(start.concerns_services)


def _has_data(job: Job, thing: Thing) -> bool:
    names = {volume.name for volume in job.objects.holding.of("volume", DATA_PREFIX)}
    return bool(names) and any(
        each.get("Name") in names for each in job.engine.existing("container", thing.id)["Mounts"]
    )


def _adopt(job: Job) -> Record | None:
    """The record of the data that this environment goes on with, or None if it has none."""
    folder = job.run.site.folder
    if incoming := checkpoints.incoming(folder):
        return _load(job, incoming)
    thing = job.objects.get("container", DATABASE)
    has_run = thing and thing.state != "created"
    record = Record.read(job.engine, thing.id) if thing and has_run else None
    if not thing or record is None or record.building:
        if had_data := folder.recall().get("hasData"):
            job.run.note(
                f"The data of {job.id} has vanished from the engine. It is being built again from the fixture."
            )
        discard(job, with_volumes=record is not None and not had_data)
        return None
    record.require_fit(job)
    if thing.facts and thing.facts.fingerprint == database.fingerprint(job):
        return record
    job.run.note("The database's image, settings or port have changed. Its data is carried over to a new container.")
    job.objects.stop([thing])
    carried = checkpoints.save(job.objects, folder, checkpoints.PASSING, with_volumes=False)
    checkpoints.expect(folder, [carried])
    return _load(job, [carried])


def _load(job: Job, candidates: Sequence[Checkpoint]) -> Record:
    """Loads the first checkpoint that works. Until one has, each `up` starts here, so a kill loses nothing."""
    site, (checkpoint, *fallbacks) = job.run.site, candidates
    try:
        checkpoint.verify()
        discard(job, with_volumes=checkpoint.has_volumes)
        thing = database.create(job, job.recipes.database_image)
        checkpoint.load(job.objects, thing)
        record = Record.read(job.engine, thing.id)
        record.require_fit(job)
        start.ready(job, DATABASE)
    except OrchError as error:
        if not fallbacks:
            raise
        job.run.note(f"The checkpoint {checkpoint.name} could not be loaded: {error.message}")
        job.run.log(PHASE, error.output)
        checkpoints.expect(site.folder, fallbacks)
        return _load(job, fallbacks)
    checkpoints.arrived(site, checkpoint)
    job.run.log(PHASE, f"The data was loaded from {checkpoint.path}.")
    return record


def _build(job: Job) -> bool:
    snapshot = snapshots.obtain(job)
    thing = database.create(job, snapshot.image)
    if not snapshot.remaining:
        return False
    Record.after(job, snapshot.stage, building=True).write(job.engine, thing.id)
    _run_in_place(job, snapshot.remaining, Record())
    Record.after(job, snapshot.remaining[-1]).write(job.engine, thing.id)
    return True


def _migrate_in_place(job: Job, record: Record) -> None:
    migrations, container = job.recipes.migrations, job.access.service(DATABASE).id
    try:
        _run_in_place(job, ["migrate"], record)
    except MigrationFailed as error:
        applied = record.migrations | {name: migrations[name] for name in error.applied_before}
        replace(record, migrations=applied).write(job.engine, container)
        raise
    replace(record, migrations=migrations, signature=job.recipes.migration_signature).write(job.engine, container)


def _run_in_place(job: Job, names: Sequence[str], record: Record) -> None:
    """Runs steps against the environment's own database, sidecars and files."""
    plan = job.plan
    job.objects.remove([job.objects.get("container", BUILDER)], routine=True)  # It answers to the database's names.
    steps.admit(job, start.ready(job, DATABASE), plan.database_hosts)
    for role in members.backing(plan.members, with_database=True):
        steps.admit(job, start.ready(job, role), plan.members[role].hosts)
    for name in names:
        bench = steps.open_bench(job, name, mounts=mounts.of(job, plan.app, install.image_of(job, plan.app)))
        steps.run(bench, name, plan.real, record.migrations)
    with job.access.connect() as connection:
        connection.execute(database.mirror_role(plan.real.credentials.user).encode())
