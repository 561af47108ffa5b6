"""The fourth phase: each service is there, up to date and answering. What already is, is left alone."""

import re
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.git import view
from orchestrator.lifecycle.job import Job, PortTaken
from orchestrator.lifecycle.phases import install
from orchestrator.lifecycle.services import awaiting, drift, freshness, readiness, specs
from orchestrator.lifecycle.step_container import crlf_hint
from orchestrator.lifecycle.volumes import mounts, workspace
from orchestrator.plan import services
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.inventory import APP, DATABASE, Resource

T = TypeVar("T")
PHASE = "start"
PORT_TAKEN = re.compile("already allocated|address already in use|ports are not available", re.IGNORECASE)
_DATABASE_WAS_NOT_UP = re.compile(
    "refused|starting up|could not translate|not known|name resolution|no such host|ENOTFOUND|EAI_AGAIN|reach database"
    "|failed to resolve|UnknownHost|no route to host",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Launch:
    resource: Resource
    is_early: bool = False
    """It was started side by side with the database."""


@contextmanager
def starting(job: Job) -> Iterator[None]:
    """The block runs once the engine has been given its work."""
    with job.run.phase(PHASE):
        provisioner, plan = job.provisioner, job.plan
        for role, resource in provisioner.inventory.services.items():
            if role not in (DATABASE, *plan.services):
                drift.retire(job, resource)
        _stop_code_before_sidecars(job)
        left = provisioner.leftovers()
        tidying = job.tasks.once("tidy", lambda: provisioner.tidy(left))
        if plan.mode == "mount":
            job.tasks.once("git view", lambda: view.refresh(plan.worktree))
        services = [_once(job, "ready", role, _await) for role in (DATABASE, *plan.services)]
        _once(job, "container", APP, _container).result()
        yield
        job.tasks.wait_for([*services, tidying])
        job.run.handle.folder.remember(hasData=True)
        mounts.drop_unused(job)


def ready(job: Job, role: str) -> Resource:
    """Brings one service up, after those that it depends on."""
    return _once(job, "ready", role, _await).result()


def concerns_services(key: Hashable) -> bool:
    """Whether a finished task with this key is void once containers have been removed or stopped."""
    return isinstance(key, tuple) and key[0] in ("ready", "launch", "container")


def _stop_code_before_sidecars(job: Job) -> None:
    """The project's code must not see a sidecar vanish under it. It starts again once the new one is up."""
    live = {role: resource for role, resource in job.provisioner.inventory.services.items() if role in job.plan.live}
    known = {role: service for role, service in job.plan.services.items() if role in live}
    sidecars = [
        (service, job.engine.inspect("container", live[role].id))
        for role, service in known.items()
        if not service.is_code
    ]
    if any(found and not _may_stay(job, service, found) for service, found in sidecars):
        job.provisioner.stop(live[role] for role, service in known.items() if service.is_code)


def _once(job: Job, what: str, role: str, work: Callable[[Job, str], T]) -> Future[T]:
    return job.tasks.once((what, role), partial(work, job, role))


def _launch(job: Job, role: str) -> _Launch:
    """Has the container running, unless it is one that has already run to its end."""
    if role == DATABASE:
        resource = job.access.service(DATABASE)
        _start(job, resource, afresh=False)
        return _Launch(resource)
    service = job.plan.services[role]
    resource, found = _once(job, "container", role, _container).result()
    state = found["State"]
    is_stale = role in job.request.restart or bool(freshness.changed(job, service, resource.id))
    if service.spec.once and state["Status"] == "exited" and state["ExitCode"] == 0 and not is_stale:
        return _Launch(resource)
    if service.binds and job.plan.mode == "copy":
        workspace.copy(job)
    is_early = _await_dependencies(job, service)
    _start(job, resource, afresh=is_stale, service=service)
    return _Launch(resource, is_early)


def _container(job: Job, role: str) -> tuple[Resource, Json]:
    """One that has never started is made again too: after a failed start, Engine 20.10 may run it without ports."""
    service, resource = job.plan.services[role], job.provisioner.get("container", role)
    found = job.engine.inspect("container", resource.id) if resource else None
    if resource and found and found["State"]["Status"] not in ("created", "dead") and _may_stay(job, service, found):
        return resource, found
    image = install.image_of(job, service)
    if resource:
        drift.retire(job, resource)
    resource = job.provisioner.container(
        service.role, specs.service(job, service, image, mounts.of(job, service, image))
    )
    freshness.note_creation(job, service, resource.id)
    return resource, job.engine.existing("container", resource.id)


def _may_stay(job: Job, service: ServicePlan, found: Json) -> bool:
    if not install.is_up_to_date(job, service) or freshness.changed_in_image(job, service, found["Id"]):
        return False
    if changed := drift.by_hand(job, service.role, found):
        job.run.note(f"{service.role} gets a new container, as these were changed in it: {paths.summary(changed)}.")
    return not changed


def _await_dependencies(job: Job, service: ServicePlan) -> bool:
    """Returns whether the member goes ahead of the database. Only the app does, and only ahead of a new one."""
    for role, dependency in service.spec.depends_on.items():
        is_enough = dependency.condition == "service_started" and role != DATABASE
        _once(job, *(("launch", role, _launch) if is_enough else ("ready", role, _await))).result()
    if not service.is_code:
        return False
    job.tasks.wait_for(
        [_once(job, "ready", role, _await) for role in services.backing(job.plan.services, with_database=False)]
    )
    database = _once(job, "ready", DATABASE, _await)
    if service.role == APP and not database.done() and job.access.service(DATABASE).state == "created":
        return True
    database.result()
    return False


def _start(job: Job, resource: Resource, *, afresh: bool, service: ServicePlan | None = None) -> None:
    engine = job.engine
    found = engine.existing("container", resource.id)
    if found["State"]["Paused"]:
        engine.unpause(resource.id)
    is_detached = not job.provisioner.is_attached(found)
    if found["State"]["Running"]:
        if not (afresh or is_detached or (resource.role == DATABASE and DATABASE in job.request.restart)):
            return
        engine.stop(resource.id)
    if is_detached:
        job.provisioner.attach(resource, found)
    for path in map(job.plan.path, freshness.mounted_paths(job, service) if service else ()):
        if not path.exists():  # The engine would refuse, or make it as root.
            path.mkdir(parents=True)
    job.tasks.pause()
    try:
        engine.start(resource.id)
    except OrchError as error:
        ports = {host for host in job.plan.ports[resource.role].values() if f":{host}" in error.message}
        if ports and PORT_TAKEN.search(error.message):
            job.run.taken_ports |= ports
            raise PortTaken from error
        if error.code != "engine-failed":
            raise
        repair = f"Fix the service in the contract, then run `orch up {job.id}`."
        raise OrchError("start-failed", f"{resource.role}: {error.message}", repair) from error
    job.run.log(PHASE, f"started {resource.name} ({resource.id})")
    if service:
        freshness.note_start(job, service, resource.id)


def _await(job: Job, role: str) -> Resource:
    launch = _once(job, "launch", role, _launch).result()
    resource = launch.resource
    job.run.progress(PHASE)(f"Waiting for {role}")
    if role == DATABASE:
        probe = readiness.database_probe(job.access)
        readiness.wait(job.engine, resource, probe, readiness.DATABASE_SECONDS, pause=job.tasks.pause)
        return resource
    service = job.plan.services[role]
    if launch.is_early:
        ready(job, DATABASE)
        try:
            awaiting.until_started(job, service, resource, lambda: _refuse_early_failure(job, resource))
            return resource
        except readiness.Exited:
            job.run.log(PHASE, f"{role} may have been too early for the database, and is started again.")
            _start(job, resource, afresh=True, service=service)
    try:
        awaiting.until_started(job, service, resource)
    except readiness.Exited as error:
        error.message += crlf_hint(job, service.spec.command, error.output)
        raise
    return resource


def _refuse_early_failure(job: Job, resource: Resource) -> None:
    """An app that found no database may live on, broken. That counts as an exit."""
    if _DATABASE_WAS_NOT_UP.search(job.engine.logs(resource.id, tail=400)):
        raise readiness.Exited("start-failed", "", "")
