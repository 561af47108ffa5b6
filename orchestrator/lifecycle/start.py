"""The fourth phase: each service is there, up to date and answering. What already is, is left alone."""

import re
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from orchestrator import members, paths
from orchestrator.errors import OrchError
from orchestrator.git import view
from orchestrator.inventory import APP, DATABASE, Thing
from orchestrator.lifecycle import awaiting, bodies, drift, freshness, install, mounts, readiness, workspace
from orchestrator.lifecycle.job import Job, PortTaken
from orchestrator.lifecycle.workbench import crlf_hint
from orchestrator.members import Member
from orchestrator.records import Json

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
    thing: Thing
    is_early: bool = False
    """It was started side by side with the database."""


@contextmanager
def starting(job: Job) -> Iterator[None]:
    """The block runs once the engine has been given its work."""
    with job.run.phase(PHASE):
        objects, plan = job.objects, job.plan
        for role, thing in objects.holding.services.items():
            if role not in (DATABASE, *plan.members):
                drift.retire(job, thing)
        _stop_code_before_sidecars(job)
        left = objects.leftovers()
        tidying = job.tasks.once("tidy", lambda: objects.tidy(left))
        if plan.mode == "mount":
            job.tasks.once("git view", lambda: view.refresh(plan.worktree))
        services = [_once(job, "ready", role, _await) for role in (DATABASE, *plan.members)]
        _once(job, "container", APP, _container).result()
        yield
        job.tasks.wait_for([*services, tidying])
        job.run.site.folder.remember(hasData=True)
        mounts.drop_unused(job)


def ready(job: Job, role: str) -> Thing:
    """Brings one service up, after those that it depends on."""
    return _once(job, "ready", role, _await).result()


def concerns_services(key: Hashable) -> bool:
    """Whether a finished task with this key is void once containers have been removed or stopped."""
    return isinstance(key, tuple) and key[0] in ("ready", "launch", "container")


def _stop_code_before_sidecars(job: Job) -> None:
    """The project's code must not see a sidecar vanish under it. It starts again once the new one is up."""
    live = {role: thing for role, thing in job.objects.holding.services.items() if role in job.plan.live}
    known = {role: member for role, member in job.plan.members.items() if role in live}
    sidecars = [
        (member, job.engine.inspect("container", live[role].id)) for role, member in known.items() if not member.is_code
    ]
    if any(found and not _may_stay(job, member, found) for member, found in sidecars):
        job.objects.stop(live[role] for role, member in known.items() if member.is_code)


def _once(job: Job, what: str, role: str, work: Callable[[Job, str], T]) -> Future[T]:
    return job.tasks.once((what, role), partial(work, job, role))


def _launch(job: Job, role: str) -> _Launch:
    """Has the container running, unless it is one that has already run to its end."""
    if role == DATABASE:
        thing = job.access.service(DATABASE)
        _start(job, thing, afresh=False)
        return _Launch(thing)
    member = job.plan.members[role]
    thing, found = _once(job, "container", role, _container).result()
    state = found["State"]
    is_stale = role in job.request.restart or bool(freshness.changed(job, member, thing.id))
    if member.spec.once and state["Status"] == "exited" and state["ExitCode"] == 0 and not is_stale:
        return _Launch(thing)
    if member.binds and job.plan.mode == "copy":
        workspace.copy(job)
    is_early = _await_dependencies(job, member)
    _start(job, thing, afresh=is_stale, member=member)
    return _Launch(thing, is_early)


def _container(job: Job, role: str) -> tuple[Thing, Json]:
    """One that has never started is made again too: after a failed start, Engine 20.10 may run it without ports."""
    member, thing = job.plan.members[role], job.objects.get("container", role)
    found = job.engine.inspect("container", thing.id) if thing else None
    if thing and found and found["State"]["Status"] not in ("created", "dead") and _may_stay(job, member, found):
        return thing, found
    image = install.image_of(job, member)
    if thing:
        drift.retire(job, thing)
    thing = job.objects.container(member.role, bodies.service(job, member, image, mounts.of(job, member, image)))
    freshness.note_creation(job, member, thing.id)
    return thing, job.engine.existing("container", thing.id)


def _may_stay(job: Job, member: Member, found: Json) -> bool:
    if not install.is_up_to_date(job, member) or freshness.changed_in_image(job, member, found["Id"]):
        return False
    if changed := drift.by_hand(job, member.role, found):
        job.run.note(f"{member.role} gets a new container, as these were changed in it: {paths.summary(changed)}.")
    return not changed


def _await_dependencies(job: Job, member: Member) -> bool:
    """Returns whether the member goes ahead of the database. Only the app does, and only ahead of a new one."""
    for role, dependency in member.spec.depends_on.items():
        is_enough = dependency.condition == "service_started" and role != DATABASE
        _once(job, *(("launch", role, _launch) if is_enough else ("ready", role, _await))).result()
    if not member.is_code:
        return False
    job.tasks.wait_for(
        [_once(job, "ready", role, _await) for role in members.backing(job.plan.members, with_database=False)]
    )
    database = _once(job, "ready", DATABASE, _await)
    if member.role == APP and not database.done() and job.access.service(DATABASE).state == "created":
        return True
    database.result()
    return False


def _start(job: Job, thing: Thing, *, afresh: bool, member: Member | None = None) -> None:
    engine = job.engine
    found = engine.existing("container", thing.id)
    if found["State"]["Paused"]:
        engine.unpause(thing.id)
    is_detached = not job.objects.is_attached(found)
    if found["State"]["Running"]:
        if not (afresh or is_detached or (thing.role == DATABASE and DATABASE in job.request.restart)):
            return
        engine.stop(thing.id)
    if is_detached:
        job.objects.attach(thing, found)
    for path in map(job.plan.path, freshness.mounted_paths(job, member) if member else ()):
        if not path.exists():  # The engine would refuse, or make it as root.
            path.mkdir(parents=True)
    job.tasks.pause()
    try:
        engine.start(thing.id)
    except OrchError as error:
        ports = {host for host in job.plan.ports[thing.role].values() if f":{host}" in error.message}
        if ports and PORT_TAKEN.search(error.message):
            job.run.taken_ports |= ports
            raise PortTaken from error
        if error.code != "engine-failed":
            raise
        repair = f"Fix the service in the contract, then run `orch up {job.id}`."
        raise OrchError("start-failed", f"{thing.role}: {error.message}", repair) from error
    job.run.log(PHASE, f"started {thing.name} ({thing.id})")
    if member:
        freshness.note_start(job, member, thing.id)


def _await(job: Job, role: str) -> Thing:
    launch = _once(job, "launch", role, _launch).result()
    thing = launch.thing
    job.run.progress(PHASE)(f"Waiting for {role}")
    if role == DATABASE:
        probe = readiness.database_probe(job.access)
        readiness.wait(job.engine, thing, probe, readiness.DATABASE_SECONDS, pause=job.tasks.pause)
        return thing
    member = job.plan.members[role]
    if launch.is_early:
        ready(job, DATABASE)
        try:
            awaiting.until_started(job, member, thing, lambda: _refuse_early_failure(job, thing))
            return thing
        except readiness.Exited:
            job.run.log(PHASE, f"{role} may have been too early for the database, and is started again.")
            _start(job, thing, afresh=True, member=member)
    try:
        awaiting.until_started(job, member, thing)
    except readiness.Exited as error:
        error.message += crlf_hint(job, member.spec.command, error.output)
        raise
    return thing


def _refuse_early_failure(job: Job, thing: Thing) -> None:
    """An app that found no database may live on, broken. That counts as an exit."""
    if _DATABASE_WAS_NOT_UP.search(job.engine.logs(thing.id, tail=400)):
        raise readiness.Exited("start-failed", "", "")
