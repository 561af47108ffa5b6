"""Throwaway copies of the sidecars, for work that must not write to the environment's own."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from orchestrator import members
from orchestrator.inventory import DATABASE, Thing
from orchestrator.lifecycle import awaiting, bodies, install, mounts
from orchestrator.lifecycle.job import Job
from orchestrator.members import Member
from orchestrator.records import Json


def wanted(job: Job, *, with_database: bool) -> list[Member]:
    """The sidecars that can start before any of the project's code, each after those that it depends on."""
    roles = members.backing(job.plan.members, with_database=with_database)
    graph = {role: job.plan.members[role].spec.depends_on.keys() - {DATABASE} for role in roles}
    return [job.plan.members[role] for role in TopologicalSorter(graph).static_order()]


def start(job: Job, member: Member, role: str, network: Thing, *, published: bool = False) -> Thing:
    """It has none of the environment's data volumes."""
    body = bodies.service(job, member, install.image_of(job, member), list(mounts.binds(job, member)))
    thing = launch(job, role, body, network, member.hosts, published=published)
    awaiting.until_started(job, member, thing)
    return thing


def launch(job: Job, role: str, body: Json, network: Thing, hosts: Sequence[str], *, published: bool) -> Thing:
    """Starts a service's container on another network. If its ports are published, the engine chooses where."""
    bindings = body["HostConfig"]["PortBindings"] or {}
    free = {port: [each | {"HostPort": ""} for each in listed] for port, listed in bindings.items()}
    host = body["HostConfig"] | {"NetworkMode": network.name, "PortBindings": free if published else {}}
    links = {"EndpointsConfig": {network.name: {"Aliases": list(hosts)}}}
    thing = job.objects.container(role, body | {"HostConfig": host, "NetworkingConfig": links})
    job.engine.start(thing.id)
    return thing
