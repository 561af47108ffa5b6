"""A second Postgres in the fixture's state, with sidecars of its own, on a network that has no way to the first.

A test suite runs there without costing the developer's data, and `up` sees there what the migrations make from nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from orchestrator.core import locks
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATA_PREFIX, DATABASE, SCRATCH_PREFIX
from orchestrator.lifecycle.data import datasets, layers, sql
from orchestrator.lifecycle.data.snapshots import Snapshot
from orchestrator.lifecycle.data.steps import SPARE, Steps
from orchestrator.lifecycle.services import readiness, specs
from orchestrator.runtime import labels
from orchestrator.runtime.access import Access
from orchestrator.runtime.inventory import Inventory, Resource
from orchestrator.runtime.specs import IDLE


class Scratch:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._provisioner = steps.provisioner
        self._runtime = steps.provisioner.runtime
        self.role = SCRATCH_PREFIX + datasets.new_id()
        self.services: dict[str, Resource] = {}
        """Each by the role that it stands in for."""
        self.access = Access(self._runtime, lambda: Inventory(tuple(self.services.values())))

    def build(self, snapshot: Snapshot, remaining: Sequence[str]) -> None:
        steps = self._steps
        top = self._provisioner.volume(f"{self.role}.top-layer")
        _, mounts = layers.temporary(self._provisioner, top.name, snapshot.layers, f"{self.role}.")
        spec = specs.database(steps.keys, self._provisioner, steps.images.database, mounts)
        self._add(DATABASE, steps.launch(f"{self.role}.{DATABASE}", spec, self._network(), published=True))
        readiness.await_database(self._runtime, self.services[DATABASE], self.access)
        for role in steps.spares(with_database=True):
            self._add(role, steps.start_spare(role, f"{self.role}.{SPARE}{role}", self._network(), published=True))
        if remaining:
            self._run_steps(remaining)

    def add_twin(self, service: Resource) -> None:
        """An idle container with a service's files and variables, and copies of its data volumes, for a command."""
        if service.role in self.services:
            return
        spec = self._runtime.existing(service.id).spec
        dataset = self._provisioner.inventory.dataset
        data = {
            volume.name
            for volume in self._provisioner.inventory.of("volume", dataset.prefix if dataset else DATA_PREFIX)
        }
        used = sorted(data & {mount.source for mount in spec.mounts})
        copies = {name: self._provisioner.volume(f"{self.role}.copy-{index}").name for index, name in enumerate(used)}
        layers.copy(self._provisioner, self._provisioner, copies)
        mounts = [replace(mount, source=copies.get(mount.source, mount.source)) for mount in spec.mounts]
        spec = replace(
            spec, entrypoint=IDLE, command=None, mounts=mounts, hosts=service.facts.hosts if service.facts else ()
        )
        self._add(service.role, self._steps.launch(f"{self.role}.twin", spec, self._network(), published=False))

    def _run_steps(self, names: Sequence[str]) -> None:
        steps = self._steps
        steps.clear()
        for container in self.services.values():
            if container.facts and not container.facts.once:
                steps.admit(container)
        for name in names:
            with steps.freeze(name) as files:
                steps.execute(steps.open_frozen(name, files), name, steps.keys.plan.real)
        steps.clear()
        sql.mirror_role_in(self.access)

    def _add(self, role: str, container: Resource) -> None:
        """Lets `access` take it for that service of an environment of its own, at the ports that it was given."""
        assert container.facts
        state = self._runtime.existing(container.id)
        published = {port: bindings[0][1] for port, bindings in state.published.items() if bindings}
        ports = [[port, published.get(port, 0)] for port, _ in container.facts.ports if port in state.spec.ports]
        relabelled = {**container.labels, **replace(container.facts, ports=ports).labels(), labels.ROLE: role}
        owner = replace(container.owner, instance=self.role)
        self.services[role] = replace(container, owner=owner, labels=relabelled, state="running")

    def _network(self) -> Resource:
        return self._provisioner.network(f"{self.role}.network", len(self._steps.keys.plan.services) + 2)


@contextmanager
def temporary(steps: Steps) -> Iterator[Scratch]:
    """The lock on its name tells other commands that it is in use. If this process dies, the next one removes it."""
    scratch = Scratch(steps)
    provisioner = steps.provisioner
    with locks.held(provisioner.owner.name(scratch.role)):
        try:
            with closing(scratch.access):
                yield scratch
        finally:
            with suppress(OrchError):
                made = [each for each in provisioner.inventory.resources if each.role.startswith(scratch.role)]
                provisioner.remove(made, routine=True)
