"""What the engine is asked for when a service's container is made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from orchestrator.contract.services import Database, Service
from orchestrator.core.identity import digest
from orchestrator.core.records import Json
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.inventory import NETWORK
from orchestrator.runtime.labels import ServiceFacts

if TYPE_CHECKING:
    from orchestrator.lifecycle.job import Job

STOP_SECONDS = 3


def fingerprint(job: Job, service: ServicePlan) -> str:
    """Changes exactly when the container has to be made again."""
    plan = job.plan
    files = [plan.mode, plan.owner.path, plan.contract.protected_branches] if service.binds else None
    return digest(
        service.spec.dump(only="changed", without={"start_timeout", "watch", "healthcheck"}),
        job.recipes.image_key(service, lasting=service.spec.reload),
        plan.real.variables(service),
        [plan.real.command(command, service) for command in (service.spec.entrypoint, service.spec.command) if command],
        [plan.ports[service.role], plan.settings.publish, files, service.data, service.outputs],
        *filter(None, [service.dependencies]),
    )


def service(job: Job, service: ServicePlan, image: Json, attached: Sequence[Json]) -> Json:
    plan, spec, scope = job.plan, service.spec, job.plan.real
    variables = scope.variables(service)
    facts = ServiceFacts(
        fingerprint(job, service),
        ports=[[port, host] for port, host in plan.ports[service.role].items()],
        address=plan.settings.publish,
        hosts=service.hosts,
        url=plan.urls().get(service.role),
        variables=sorted(variables),
        secrets=sorted({*scope.secret_variables(service), *(name for name in spec.pass_env if name in variables)}),
        mode=plan.mode if service.binds else None,
        protected=plan.contract.protected_branches,
        once=spec.once,
        code=service.is_code,
    )
    given = {"Entrypoint": spec.entrypoint, "Cmd": spec.command}
    body: Json = networked(job, facts, spec, variables) | {
        "Image": image["Id"],
        "User": user(job, service),
        "WorkingDir": service.workdir,
    }
    body["HostConfig"]["Mounts"] = list(attached)
    body["HostConfig"]["SecurityOpt"] = [*spec.security_opt, *security_options(job, attached)]
    return body | {key: scope.command(command, service) for key, command in given.items() if command is not None}


def networked(job: Job, facts: ServiceFacts, spec: Service | Database, variables: Mapping[str, str]) -> Json:
    """What all services have in common, the database among them."""
    network = job.provisioner.get("network", NETWORK)
    assert network
    host = {
        "Init": True,  # A process that is PID 1 ignores SIGTERM.
        "NetworkMode": network.name,
        "PortBindings": {
            f"{port}/tcp": [{"HostIp": facts.address, "HostPort": str(host)}] for port, host in facts.ports
        },
        # The engine's default driver may be one that cannot be read back.
        "LogConfig": {"Type": "json-file", "Config": {"max-size": "20m", "max-file": "2"}},
        "Memory": spec.mem_limit or 0,
        "NanoCpus": int((spec.cpus or 0) * 1e9),
        "ShmSize": spec.shm_size or 0,
    }
    return {
        "StopTimeout": STOP_SECONDS,
        **spec.engine_config(),
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "Labels": spec.labels | facts.labels(),
        "ExposedPorts": {f"{port}/tcp": {} for port, _ in facts.ports},
        "NetworkingConfig": {"EndpointsConfig": {network.name: {"NetworkID": network.id, "Aliases": facts.hosts}}},
        "HostConfig": host | spec.engine_host_config(),
    }


def user(job: Job, service: ServicePlan) -> str:
    return "{}:{}".format(*job.user) if service.runs_as_host_user else service.spec.user or ""


def security_options(job: Job, attached: Sequence[Json]) -> list[str]:
    """SELinux denies a container the user's files. The other way out, relabelling them, would change the worktree."""
    needed = any(mount["Type"] == "bind" for mount in attached) and job.engine.has_security_option("selinux")
    return ["label=disable"] if needed else []
