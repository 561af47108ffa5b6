"""Runs `migrate` and `seed`, on a network that leads to this environment's services and nowhere else."""

import posixpath
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import IO

from orchestrator.contract.steps import FixtureStep
from orchestrator.core import paths
from orchestrator.core.identity import digest
from orchestrator.core.records import Json
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.phases import install
from orchestrator.lifecycle.step_container import NOT_FOUND, StepContainer, crlf_hint, failed
from orchestrator.plan.scope import Scope
from orchestrator.runtime.inventory import BUILDER, SEALED, STEP_PREFIX, Resource

PHASE = "prepare-fixture"
SPARE = "spare-"


def declared(job: Job) -> dict[str, FixtureStep]:
    steps = {"migrate": job.plan.contract.migrate, "seed": job.plan.contract.seed}
    return {name: step for name, step in steps.items() if step}


def seed_digest(job: Job) -> str | None:
    seed = job.recipes.hashes()["seed"]
    return seed if isinstance(seed, str) else None


def schema_key(job: Job, *, migrated: bool = True) -> str:
    """Changes when a new environment may get another schema. Other code counts if `migrate.inputs` names it."""
    migrate, recipes = job.plan.contract.migrate, job.recipes
    if not (migrate and migrated):
        return recipes.cluster_key
    named = None if migrate.inputs is None else recipes.inputs(migrate).digest
    return digest(recipes.cluster_key, recipes.migration_signature, named)


def sealed_network(job: Job) -> Resource:
    return job.tasks.once(SEALED, lambda: job.provisioner.network(SEALED, len(job.plan.services) + 6)).result()


def clear_builder(job: Job) -> None:
    """Removes a snapshot's server and sidecars, which answer to the same host names as the environment's."""
    job.provisioner.remove(
        (resource for resource in job.provisioner.leftovers() if _serves_builder(resource)), routine=True
    )


def clear(job: Job) -> None:
    """Removes the sealed network, and all that was made to run on it."""
    benches = tuple(f"{STEP_PREFIX}{name}." for name in declared(job))
    left = job.provisioner.leftovers()
    sealed = [each for each in left if each.role == SEALED or each.role.startswith(benches) or _serves_builder(each)]
    job.provisioner.tidy(sealed)
    job.tasks.forget(_concerns_sealed_network)


def _serves_builder(resource: Resource) -> bool:
    return resource.role.partition(".")[0] == BUILDER or resource.role.startswith(STEP_PREFIX + SPARE)


def _concerns_sealed_network(key: Hashable) -> bool:
    return key == SEALED or (isinstance(key, tuple) and key[0] == SEALED)


def admit(job: Job, resource: Resource, hosts: Sequence[str]) -> None:
    """Lets steps reach a container by these names, until the run tidies up."""
    job.tasks.once(
        (SEALED, resource.id), lambda: job.engine.connect(resource.id, sealed_network(job).id, hosts)
    ).result()


def open_bench(job: Job, name: str, *, mounts: Sequence[Json] = (), files: IO[bytes] | None = None) -> StepContainer:
    network = sealed_network(job).name  # Before the image, which may still be building.
    image = install.image_of(job, job.plan.app)
    bench = StepContainer.open(job, name, image, network=network, mounts=mounts, files=files)
    if files and (folders := list(job.plan.app.data)):  # In place of the volumes, which keep the image's owners.
        bench.ask(["mkdir", "-p", *folders])
    if declared(job)[name].network:
        job.engine.connect(bench.resource.id, "bridge")
    return bench


def freeze(job: Job, step: FixtureStep) -> IO[bytes]:
    app, inputs = job.plan.app, job.recipes.inputs(step).manifest
    folders = [bind.target for bind in app.binds if bind.source not in inputs]
    folders += app.data if app.runs_as_host_user else []
    folders += [app.workdir] if app.binds else []
    return job.plan.source.freeze(inputs, [(bind.source, bind.target) for bind in app.binds], job.user, folders=folders)


def run(bench: StepContainer, name: str, scope: Scope, applied: Mapping[str, str] = {}) -> None:
    job = bench.job
    step = declared(job)[name]
    variables = _proxies(job) if step.network else {}
    output = bench.step(PHASE, step.run, scope, step.timeout, variables=variables)
    if not output.exit_code:
        return
    about = crlf_hint(job, step.run, output.text)
    if step.inputs and scope is job.plan.cached and (output.exit_code in NOT_FOUND or _misses_file(output.text)):
        about += f" It sees only its `inputs`: {paths.summary(step.inputs)}."
    look = f"Look without changing anything: `orch psql {job.id} --read-only`."
    if name == "seed":
        raise failed("seed-failed", step.run, output, f"{look} Fix the seed, then run `orch up {job.id}`.", about)
    pending = [each for each in job.recipes.migrations if each not in applied]
    culprit = _last_named(pending, output.text)
    if culprit:
        about = f" The migration that failed is {culprit}.{about}"
    elif pending:
        about = f" The migrations to apply were {paths.summary(pending)}.{about}"
    raise failed("migration-failed", step.run, output, f"{look} Fix the migration, then run `orch up {job.id}`.", about)


def _proxies(job: Job) -> dict[str, str]:
    """The engine's proxies, for all but the environment's own services."""
    if not (proxies := job.engine.connection.proxies()):
        return {}
    hosts = [*job.plan.database_hosts, *(host for service in job.plan.services.values() for host in service.hosts)]
    direct = ",".join(filter(None, [proxies.get("no_proxy"), *hosts]))
    return proxies | {"no_proxy": direct, "NO_PROXY": direct}


def _last_named(names: Iterable[str], output: str) -> str | None:
    """Migration tools name each migration as they begin it, so the last one named is the one that failed."""
    position, name = max(((_position(name, output), name) for name in names), default=(-1, ""))
    return name if position >= 0 else None


def _position(name: str, output: str) -> int:
    folder, file = posixpath.split(name)
    stem = file.partition(".")[0]
    stem = posixpath.basename(folder) if stem in ("migration", "up") else stem
    version = stem.partition("_")[0]
    return max(output.rfind(stem), output.rfind(version) if len(version) >= 8 else -1)


def _misses_file(output: str) -> bool:
    return any(sign in output.lower() for sign in ("no such file", "no module named", "cannot find module"))
