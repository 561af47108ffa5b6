"""What it means for one of the contract's services to have started."""

from collections.abc import Callable
from functools import partial

from orchestrator.core import shell
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.services import readiness, status
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.docker import commands
from orchestrator.runtime.inventory import APP, Resource
from orchestrator.runtime.provisioner import RUN_TAG

_ONCE_SECONDS = 900
"""A service that runs to its end is often a migration, and gets the time of one."""


def until_started(
    job: Job, service: ServicePlan, resource: Resource, review: Callable[[], None] = lambda: None
) -> None:
    """`review` is called each second and at the end, and may give up by raising."""
    engine, spec = job.engine, service.spec
    port = service.ports[0] if service.ports else None

    def each_second() -> None:
        review()
        if port and not spec.once:
            readiness.refuse_loopback(engine, resource, port)

    def has_succeeded() -> bool:
        state = engine.existing("container", resource.id)["State"]
        return not state["Running"] and state["ExitCode"] == 0

    def is_listening() -> bool:
        found = readiness.listeners(engine, resource)
        return found is None or (False, port) in found

    probes: list[Callable[[], bool]] = []
    if spec.once:
        probes.append(has_succeeded)
    elif service.role == APP and service.scheme == "http":
        status.begin(job)
        probes.append(readiness.http_probe(job.access, resource, spec.start_timeout))
    elif port:
        probes.append(is_listening)
    if not spec.once and (test := _health_test(job, service, resource)):
        probes.append(partial(_is_healthy, job, service, resource, test))
    seconds = _ONCE_SECONDS if spec.once and "start_timeout" not in spec.given else spec.start_timeout
    for probe in probes:
        readiness.wait(engine, resource, probe, seconds, pause=job.tasks.pause, each_second=each_second)
    review()


def _health_test(job: Job, service: ServicePlan, resource: Resource) -> list[str] | None:
    """The contract's health check, or the image's where another service waits for this one to be healthy."""
    if check := service.spec.healthcheck:
        return None if check.disable or not check.test else job.plan.real.command(check.test, service)
    waits = [each.spec.depends_on.get(service.role) for each in job.plan.services.values()]
    if not any(each and each.condition == "service_healthy" for each in waits):
        return None
    declared = job.engine.existing("container", resource.id)["Config"].get("Healthcheck") or {}
    kind, *rest = declared.get("Test") or ["NONE"]
    return shell.argv(" ".join(rest)) if kind == "CMD-SHELL" else rest


def _is_healthy(job: Job, service: ServicePlan, resource: Resource, test: list[str]) -> bool:
    timeout = service.spec.healthcheck.timeout if service.spec.healthcheck else 30
    variables = job.access.command_variables(resource.role)
    try:
        output = commands.capture(
            job.engine.connection, resource.id, test, variables=variables, timeout=timeout, tag=RUN_TAG
        )
    except OrchError as error:
        if error.code != "engine-failed":
            raise
        return False  # It has exited, which `wait` finds out.
    if output.exit_code:
        said = job.run.handle.mask(output.text).strip()
        job.run.progress("start")(f"{service.role} is not healthy yet: {said[-200:]}")
    return output.exit_code == 0
