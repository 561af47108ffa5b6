"""What it means for one of the contract's services to have started."""

import time
from collections.abc import Callable

from orchestrator.core.roles import APP
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services import readiness
from orchestrator.plan.plan import Plan
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.errors import Refusal
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.states import ContainerState

_LOAD_SECONDS = 2.5
"""Most have loaded by then. To ask where one listens takes a command, which would slow it."""
_ONCE_SECONDS = 900
"""A service that runs to its end is often a migration, and gets the time of one."""


def until_started(
    run: Run, plan: Plan, service: ServicePlan, container: Resource, review: Callable[[], None] = lambda: None
) -> None:
    """`review` is called each second and at the end, and may give up by raising."""
    runtime = run.runtime
    spec = service.spec
    port = service.ports[0] if service.ports else None
    test = None if spec.once else _health_test(run, plan, service, container)

    began = time.monotonic()

    def each_second() -> None:
        review()
        if port and not spec.once and time.monotonic() - began > min(_LOAD_SECONDS, spec.start_timeout / 3):
            readiness.refuse_loopback(runtime, container, port)

    def is_listening() -> bool:
        found = readiness.listeners(runtime, container)
        return found is None or (False, port) in found

    probes: list[Callable[[], bool]] = []
    if spec.once:
        probes.append(lambda: runtime.existing(container.id).has_succeeded)
    elif service.role == APP and service.scheme == "http":
        probes.append(readiness.http_probe(run.access, container, spec.start_timeout))
    elif port:
        probes.append(is_listening)
    if test:
        probes.append(lambda: _is_healthy(run, service, container, test))
    seconds = _ONCE_SECONDS if spec.once and "start_timeout" not in spec.given else spec.start_timeout
    for probe in probes:
        readiness.wait(runtime, container, probe, seconds, pause=run.background.pause, each_second=each_second)
    review()


def is_in_order(service: ServicePlan, state: ContainerState) -> bool:
    """A service that may finish must do so in its time to start. One that ends later was a worker, and has stopped."""
    if service.spec.once:
        return state.has_succeeded
    is_in_time = state.finished - state.started <= service.spec.start_timeout * 10**9
    return state.status == "running" or (service.conduct.may_finish and state.has_succeeded and is_in_time)


def _health_test(run: Run, plan: Plan, service: ServicePlan, container: Resource) -> list[str] | None:
    """The contract's health check, or the image's where another service waits for this one to be healthy."""
    if check := service.spec.healthcheck:
        return None if check.disable or not check.test else plan.real.command(check.test, service)
    waits = [each.spec.depends_on.get(service.role) for each in plan.services.values()]
    is_awaited = any(each and each.condition == "service_healthy" for each in waits)
    return run.runtime.existing(container.id).health_test if is_awaited else None


def _is_healthy(run: Run, service: ServicePlan, container: Resource, test: list[str]) -> bool:
    timeout = service.spec.healthcheck.timeout if service.spec.healthcheck else 30
    try:
        output = run.access.run(container.role, test, {}, timeout)
    except Refusal:
        return False  # It has exited, which `wait` finds out.
    if output.exit_code:
        said = run.handle.mask(output.text).strip()
        run.progress("start")(f"{service.role} is not healthy yet: {said[-200:]}")
    return output.exit_code == 0
