"""A second Postgres in the fixture's state, with sidecars of its own, on a network that has no way to the first.

A test suite runs there without costing the developer's data, and `up` sees there what the migrations make from nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from orchestrator.core import locks
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data import database, datasets, layers, snapshots, spares, steps
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.services import readiness
from orchestrator.lifecycle.step_container import IDLE
from orchestrator.runtime import labels
from orchestrator.runtime.access import Access
from orchestrator.runtime.inventory import DATABASE, SCRATCH_PREFIX, Inventory, Resource


@dataclass
class Scratch:
    job: Job
    id: str
    services: dict[str, Resource] = field(default_factory=dict)
    """Each by the role that it stands in for."""

    def __post_init__(self) -> None:
        self.access = Access(self.job.engine, lambda: Inventory(tuple(self.services.values())))

    def build(self, *, until: str = "seed") -> None:
        """The steps that have no snapshot are run, up to and with `until`."""
        job = self.job
        snapshot = snapshots.obtain(job)
        top = job.provisioner.labelled_volume(self._role("top-layer"))
        _, mounts = layers.temporary(job.provisioner, top.name, snapshot.layers, self._role(""))
        body, hosts = database.body(job, mounts), job.plan.database_hosts
        self._add(DATABASE, spares.launch(job, self._role(DATABASE), body, self._network(), hosts, published=True))
        probe = readiness.database_probe(self.access)
        readiness.wait(job.engine, self.services[DATABASE], probe, readiness.DATABASE_SECONDS)
        for service in spares.wanted(job, with_database=True):
            role = self._role(f"spare-{service.role}")
            self._add(service.role, spares.start(job, service, role, self._network(), published=True))
        self._run_steps([name for name in snapshot.remaining if until == "seed" or name == until])

    def add_twin(self, service: Resource) -> None:
        """An idle container with a service's files and variables, for a command. A spare needs none."""
        if service.role not in self.services:
            found = self.job.engine.existing("container", service.id)
            body = {name: found["Config"][name] for name in ("Env", "User", "WorkingDir", "Labels")}
            body |= IDLE | {"Image": found["Image"], "HostConfig": found["HostConfig"]}
            hosts = service.facts.hosts if service.facts else []
            role = self._role(f"twin-{service.role}")
            self._add(service.role, spares.launch(self.job, role, body, self._network(), hosts, published=False))

    def _run_steps(self, names: Sequence[str]) -> None:
        job = self.job
        if not names:
            return
        steps.clear(job)
        for resource in self.services.values():
            if resource.facts and not resource.facts.once:
                steps.admit(job, resource, resource.facts.hosts)
        for name in names:
            with steps.freeze(job, steps.declared(job)[name]) as files:
                steps.run(steps.open_bench(job, name, files=files), name, job.plan.real)
        steps.clear(job)
        database.mirror_role_in(self.access)

    def _add(self, role: str, resource: Resource) -> None:
        """Lets `access` take it for that service of an environment of its own, at the ports that it was given."""
        assert resource.facts
        bound = self.job.engine.existing("container", resource.id)["NetworkSettings"]["Ports"] or {}
        ports = [[int(port.partition("/")[0]), int(each[0]["HostPort"])] for port, each in bound.items() if each]
        order = [port for port, _ in resource.facts.ports]
        facts = replace(resource.facts, ports=sorted(ports, key=lambda pair: order.index(pair[0])))
        relabelled = {**resource.labels, **facts.labels(), labels.ROLE: role}
        self.services[role] = replace(
            resource, owner=replace(resource.owner, instance=self.id), labels=relabelled, state="running"
        )

    def _network(self) -> Resource:
        return self.job.provisioner.network(self._role("network"), len(self.job.plan.services) + 2)

    def _role(self, part: str) -> str:
        return f"{SCRATCH_PREFIX}{self.id}.{part}"


@contextmanager
def temporary(job: Job) -> Iterator[Scratch]:
    """The lock on its name tells other commands that it is in use. If this process dies, the next one removes it."""
    scratch = Scratch(job, datasets.new_id())
    role = SCRATCH_PREFIX + scratch.id
    with locks.held(job.plan.owner.name(role)):
        try:
            with closing(scratch.access):
                yield scratch
        finally:
            with suppress(OrchError):
                resources = [
                    resource for resource in job.provisioner.inventory.resources if resource.role.startswith(role)
                ]
                job.provisioner.remove(resources, routine=True)
