"""A second Postgres in the fixture's state, with sidecars of its own, on a network that has no way to the first.

A test suite runs there without costing the developer's data, and `up` sees there what the migrations make from nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from orchestrator import labels, locks
from orchestrator.access import Access
from orchestrator.errors import OrchError
from orchestrator.inventory import DATABASE, SCRATCH_PREFIX, Holding, Thing
from orchestrator.lifecycle import database, readiness, steps
from orchestrator.lifecycle.data import datasets, layers, snapshots, spares
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.workbench import IDLE


@dataclass
class Scratch:
    job: Job
    id: str
    services: dict[str, Thing] = field(default_factory=dict)
    """Each by the role that it stands in for."""

    def __post_init__(self) -> None:
        self.access = Access(self.job.engine, lambda: Holding(tuple(self.services.values())))

    def build(self, *, until: str = "seed") -> None:
        """The steps that have no snapshot are run, up to and with `until`."""
        job = self.job
        snapshot = snapshots.obtain(job)
        top = job.objects.labelled_volume(self._role("top-layer"))
        _, mounts = layers.temporary(job.objects, top.name, snapshot.layers, self._role(""))
        body, hosts = database.body(job, mounts), job.plan.database_hosts
        self._add(DATABASE, spares.launch(job, self._role(DATABASE), body, self._network(), hosts, published=True))
        probe = readiness.database_probe(self.access)
        readiness.wait(job.engine, self.services[DATABASE], probe, readiness.DATABASE_SECONDS)
        for member in spares.wanted(job, with_database=True):
            role = self._role(f"spare-{member.role}")
            self._add(member.role, spares.start(job, member, role, self._network(), published=True))
        self._run_steps([name for name in snapshot.remaining if until == "seed" or name == until])

    def add_twin(self, service: Thing) -> None:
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
        for thing in self.services.values():
            if thing.facts and not thing.facts.once:
                steps.admit(job, thing, thing.facts.hosts)
        for name in names:
            with steps.freeze(job, steps.declared(job)[name]) as files:
                steps.run(steps.open_bench(job, name, files=files), name, job.plan.real)
        steps.clear(job)
        database.mirror_role_in(self.access)

    def _add(self, role: str, thing: Thing) -> None:
        """Lets `access` take it for that service of an environment of its own, at the ports that it was given."""
        assert thing.facts
        bound = self.job.engine.existing("container", thing.id)["NetworkSettings"]["Ports"] or {}
        ports = [[int(port.partition("/")[0]), int(each[0]["HostPort"])] for port, each in bound.items() if each]
        order = [port for port, _ in thing.facts.ports]
        facts = replace(thing.facts, ports=sorted(ports, key=lambda pair: order.index(pair[0])))
        relabelled = {**thing.labels, **facts.labels(), labels.ROLE: role}
        self.services[role] = replace(
            thing, owner=replace(thing.owner, instance=self.id), labels=relabelled, state="running"
        )

    def _network(self) -> Thing:
        return self.job.objects.network(self._role("network"), len(self.job.plan.members) + 2)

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
                things = [thing for thing in job.objects.holding.things if thing.role.startswith(role)]
                job.objects.remove(things, routine=True)
