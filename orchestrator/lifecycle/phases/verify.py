"""The last phase: the built-in checks, the contract's, then isolation. After a failure the rest are blocked."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Outcome, Target
from orchestrator.core import concurrency, paths
from orchestrator.core.errors import OrchError
from orchestrator.core.output import Output
from orchestrator.core.receipt import Result
from orchestrator.core.records import Json
from orchestrator.lifecycle.data import database
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.phases import isolation, migrations
from orchestrator.lifecycle.services import drift, freshness, readiness, specs
from orchestrator.lifecycle.volumes import mounts, workspace
from orchestrator.plan import selections
from orchestrator.runtime.access import Access
from orchestrator.runtime.docker import commands, history
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import APP, DATABASE, NETWORK
from orchestrator.runtime.provisioner import RUN_TAG

PHASE = "verify-user-path"
_WORKER_SECONDS = 2
"""How long a service must have lived, where nothing else shows that it has started."""


def checker(job: Job) -> Checker:
    """Runs checks against this environment. Making one touches nothing, so it can warm up while services start."""
    return Checker(target_of(job.run.handle, job.access, job.plan.resource_map().urls, job.plan.real.known()))


def target_of(handle: Handle, access: Access, urls: Mapping[str, str], known: Mapping[str, str]) -> Target:
    def execute(role: str, argv: Sequence[str], variables: Mapping[str, str], timeout: float) -> Output:
        container, merged = access.service(role).id, {**access.command_variables(role), **variables}
        return commands.capture(
            handle.engine.connection, container, argv, variables=merged, timeout=timeout, tag=RUN_TAG
        )

    folder = handle.folder.path
    return Target(
        urls,
        access.address,
        access.connect,
        execute,
        known,
        folder / "browser",
        folder / "screenshots",
        mask=handle.mask,
    )


def verify(job: Job, checks: Checker) -> None:
    with job.run.phase(PHASE):
        inspections = _inspect(job)
        _describe_resources(job, inspections)
        _state_limits(job)
        work: list[Callable[[], Outcome]] = [
            partial(_process, job, inspections),
            partial(_database, job),
            partial(migrations.check, job),
            partial(_source, job, inspections),
            *(partial(checks.run, check) for check in job.plan.contract.verify),
            partial(isolation.check, job),
        ]
        results = {result.name: result for result in job.run.receipt.checks}
        try:
            for result, check in zip(job.run.receipt.checks, work, strict=True):
                _judge(job, result, check)
        finally:
            if results["source"].status == "passed":
                _note_checked(job, inspections)
        _outlast_workers(job, inspections)
        afterwards = _inspect(job)
        if not all(_is_as_it_should_be(job, role, afterwards) for role in inspections):
            _judge(job, results["process"], partial(_process, job, afterwards))


def _inspect(job: Job) -> dict[str, Json]:
    services = job.provisioner.inventory.services
    roles = [role for role in (DATABASE, *job.plan.services) if role in services]
    found = {role: job.engine.inspect("container", services[role].id) for role in roles}
    return {role: each for role, each in found.items() if each}


def _note_checked(job: Job, inspections: Mapping[str, Json]) -> None:
    for service in job.plan.services.values():
        freshness.note_checked(job, service)
    drift.note_checked(job, {role: inspections[role] for role in job.plan.services})


def _outlast_workers(job: Job, inspections: Mapping[str, Json]) -> None:
    for role, service in job.plan.services.items():
        if not (service.ports or service.spec.once or service.spec.healthcheck):
            age = drift.clock(job).now() - history.nanoseconds(inspections[role]["State"]["StartedAt"])
            job.tasks.pause(max(_WORKER_SECONDS - age / 10**9, 0))


def _judge(job: Job, result: Result, check: Callable[[], Outcome]) -> None:
    """A check fails by its outcome, or by raising an error that knows a better repair."""
    handle, began, error = job.run.handle, time.monotonic(), None
    try:
        outcome = check()
    except OrchError as raised:
        error, outcome = raised, Outcome(False, raised.message, raised.output)
    if not outcome.passed and not error:
        app = job.provisioner.get("container", APP)
        logs = readiness.recent_logs(job.engine, app).splitlines()[-8:] if app else []
        repair = f"Read the log and `orch logs {job.id}`, fix the cause, then run `orch up {job.id}`."
        shown = "\n".join([outcome.evidence.rstrip(), *(["", "The app's last lines:", *logs] if logs else [])])
        error = OrchError("not-ready", f"The check {result.name} failed: {outcome.summary}", repair, output=shown)
    result.seconds = round(time.monotonic() - began, 3)
    result.status = "passed" if not error else "blocked" if error.code == "browser-missing" else "failed"
    result.summary = handle.mask(outcome.summary)
    result.screenshots = [path.relative_to(handle.folder.path).as_posix() for path in outcome.screenshots]
    evidence = handle.mask(
        f"{result.name}: {result.status}\n{outcome.summary}\n\n{error.output if error else outcome.evidence}"
    )
    result.evidence_id = handle.folder.save_evidence(result.name, evidence)
    handle.folder.trace(
        "check",
        result.name,
        result.status,
        seconds=result.seconds,
        evidence_id=result.evidence_id,
        detail=result.summary,
        screenshots=result.screenshots,
    )
    handle.emit("check", f"{result.name}: {result.status}", PHASE, result.seconds)
    if error:
        error.evidence_id = result.evidence_id
        raise error


def _process(job: Job, inspections: Mapping[str, Json]) -> Outcome:
    seen = []
    for role in (DATABASE, *job.plan.services):
        state = inspections[role]["State"] if role in inspections else {"Status": "missing"}
        if not _is_as_it_should_be(job, role, inspections):
            resource = job.provisioner.get("container", role)
            code = f" (exit code {state['ExitCode']})" if state["Status"] == "exited" else ""
            output = readiness.recent_logs(job.engine, resource) if resource and role in inspections else ""
            raise OrchError("not-ready", f"{role} is {state['Status']}{code}.", f"orch repair {job.id}", output=output)
        seen.append(f"{role}: {state['Status']}, PID {state['Pid']}, started {state['StartedAt']}")
    return Outcome(True, f"{len(seen)} containers are as they should be", "\n".join(seen))


def _is_as_it_should_be(job: Job, role: str, inspections: Mapping[str, Json]) -> bool:
    if role not in inspections:
        return False
    state = inspections[role]["State"]
    has_finished = role != DATABASE and job.plan.services[role].spec.once and state["ExitCode"] == 0
    return bool(state["Status"] == ("exited" if has_finished else "running"))


def _database(job: Job) -> Outcome:
    import psycopg

    try:
        (row,) = job.access.query(readiness.GREETING)
    except psycopg.Error as error:
        raise OrchError(
            "not-ready", "The database does not answer.", f"orch repair {job.id}", output=str(error)
        ) from None
    return Outcome(True, "a query over TCP as the app's role was answered", str(row))


def _source(job: Job, inspections: Mapping[str, Json]) -> Outcome:
    """A PASS is about the code that is there now."""
    facts, plan = job.provisioner.inventory.facts, job.plan
    problems = [f"{role} is no longer in the contract" for role in facts.keys() - {DATABASE, *plan.services}]
    problems += filter(None, concurrency.each(lambda role: _staleness(job, role, inspections[role]), plan.services))
    problems += [f"{folder} has been changed since the service started" for folder in mounts.altered(job)]
    if facts[DATABASE].fingerprint != database.fingerprint(job):
        problems.append("the database's image or settings have changed since it was made")
    if (
        not problems
        and plan.mode == "copy"
        and any(each.mode for each in facts.values())
        and not workspace.is_current(job)
    ):
        problems.append("the worktree has changed since it was copied")
    if problems:
        raise OrchError("not-ready", f"The environment is out of date: {'; '.join(problems)}.", f"orch up {job.id}")
    return Outcome(True, "the services run the present source", f"source {selections.watched(plan, plan.app).digest}")


def _staleness(job: Job, role: str, inspection: Json) -> str | None:
    service = job.plan.services[role]
    if changed := freshness.changed(job, service, inspection["Id"]):
        return f"{role} started before these changed: {paths.summary(changed)}"
    if changed := freshness.changed_in_image(job, service, inspection["Id"]):
        return f"the image of {role} was built before these changed: {paths.summary(changed)}"
    if job.provisioner.inventory.facts[role].fingerprint != specs.fingerprint(job, service):
        return f"the image, settings or variables of {role} have changed since it was made"
    if changed := drift.by_hand(job, role, inspection):
        return f"these were changed inside {role}, and a new container would differ: {paths.summary(changed)}"
    return None


def _describe_resources(job: Job, inspections: Mapping[str, Json]) -> None:
    """Fills in the resource map with what the engine has."""
    resources, plan = job.run.receipt.resources, job.plan
    assert resources
    if (network := job.provisioner.get("network", NETWORK)) and (found := job.engine.inspect("network", network.id)):
        resources.network.id, resources.network.subnet = network.id, found["IPAM"]["Config"][0]["Subnet"]
    resources.volumes = sorted(each.name for each in job.provisioner.inventory.of("volume"))
    for role, container in resources.containers.items():
        service = plan.services.get(role)
        name = plan.contract.database.image if not service else None if service.spec.build else service.spec.image
        container.id = inspections[role]["Id"] if role in inspections else None
        container.image = plan.settings.images.get(name, name) if name else inspections.get(role, {}).get("Image")


def _state_limits(job: Job) -> None:
    contract, limit = job.plan.contract, job.run.limit
    if not any(check.browser for check in contract.verify):
        limit("No check uses a browser, so scripts and layout were not exercised.")
    for role, service in job.plan.services.items():
        if service.spec.reload:
            limit(f"{role} says `reload: true`, and is trusted to have picked up edits to its code, pages and assets.")
    for name, step in (("migrate", contract.migrate), ("seed", contract.seed)):
        if step and step.network:
            limit(f"`{name}` has a route out, and what it reached was not checked.")
    if job.plan.settings.publish != "127.0.0.1":
        limit(f"Ports are published on {job.plan.settings.publish}, as the settings say, not on loopback alone.")
    if not job.engine.connection.loopback_is_ours:
        limit(f"The URLs are on the engine's loopback, not this machine's. `orch open {job.id}` holds a tunnel.")
