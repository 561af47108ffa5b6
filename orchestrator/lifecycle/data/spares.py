"""Throwaway copies of the sidecars, for work that must not write to the environment's own."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from orchestrator.core.records import Json
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.phases import install
from orchestrator.lifecycle.services import awaiting, specs
from orchestrator.lifecycle.volumes import mounts
from orchestrator.plan import services
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.inventory import DATABASE, Resource


def wanted(job: Job, *, with_database: bool) -> list[ServicePlan]:
    """The sidecars that can start before any of the project's code, each after those that it depends on."""
    roles = services.backing(job.plan.services, with_database=with_database)
    graph = {role: job.plan.services[role].spec.depends_on.keys() - {DATABASE} for role in roles}
    return [job.plan.services[role] for role in TopologicalSorter(graph).static_order()]


def start(job: Job, service: ServicePlan, role: str, network: Resource, *, published: bool = False) -> Resource:
    """It has none of the environment's data volumes."""
    body = specs.service(job, service, install.image_of(job, service), list(mounts.binds(job, service)))
    resource = launch(job, role, body, network, service.hosts, published=published)
    awaiting.until_started(job, service, resource)
    return resource


def launch(job: Job, role: str, body: Json, network: Resource, hosts: Sequence[str], *, published: bool) -> Resource:
    """Starts a service's container on another network. If its ports are published, the engine chooses where."""
    bindings = body["HostConfig"]["PortBindings"] or {}
    free = {port: [each | {"HostPort": ""} for each in listed] for port, listed in bindings.items()}
    host = body["HostConfig"] | {"NetworkMode": network.name, "PortBindings": free if published else {}}
    links = {"EndpointsConfig": {network.name: {"Aliases": list(hosts)}}}
    resource = job.provisioner.container(role, body | {"HostConfig": host, "NetworkingConfig": links})
    job.engine.start(resource.id)
    return resource
