"""Makes an environment's containers, networks and volumes, and knows what it has, while one command works on it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import IPv4Network
from itertools import islice

from orchestrator.core import concurrency, locks
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import (
    BUILDER,
    DATA_PREFIX,
    DATABASE,
    NETWORK,
    SCRATCH_PREFIX,
    SEALED,
    STEP_PREFIX,
    STORAGE,
)
from orchestrator.core.settings import Settings, settings_path
from orchestrator.plan.variables import EXEC_ROLE, Credentials
from orchestrator.runtime import destroy, labels, own_files, subnets
from orchestrator.runtime.access import RUN_TAG
from orchestrator.runtime.cached_images import CachedImage
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.errors import NameInUse, SubnetOverlap
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Inventory, Resource
from orchestrator.runtime.labels import CacheEntry, Owner, ServiceFacts
from orchestrator.runtime.specs import ContainerSpec, Mount, Stack
from orchestrator.runtime.states import ContainerState, Entry, Kind

_SUBNET_TRIES = 64
_END_SESSIONS = """
DO $$ BEGIN
    WHILE (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
            WHERE client_addr <<= ANY ('{{{subnets}}}')) > 0 LOOP
        PERFORM pg_sleep(0.02), pg_stat_clear_snapshot();
    END LOOP;
END $$
"""


class Provisioner:
    """All that it makes has the owner's labels. It never adopts another's."""

    def __init__(
        self, handle: Handle, owner: Owner, owned: Inventory, guard: Callable[[], None] = lambda: None
    ) -> None:
        """`guard` is called before anything is made, and raises if the command has been cancelled."""
        self.handle = handle
        self.runtime = handle.runtime
        self.owner = owner
        self._guard = guard
        self._resources = {(resource.kind, resource.role): resource for resource in owned.resources}

    @classmethod
    def of(cls, handle: Handle, owned: Inventory | None = None) -> "Provisioner":
        """For an environment that exists."""
        owned = owned or handle.existing()
        return cls(handle, owned.owner, owned)

    @property
    def inventory(self) -> Inventory:
        return Inventory(tuple(self._resources.copy().values()))

    @property
    def user(self) -> tuple[int, int]:
        """Who, in a container, owns the files of the host's user."""
        return (0, 0) if os.getuid() == 0 or self.runtime.info.shows_user_as_root else (os.getuid(), os.getgid())

    def get(self, kind: Kind, role: str) -> Resource | None:
        return self._resources.get((kind, role))

    def state(self, role: str) -> ContainerState | None:
        """How a container is now."""
        container = self.get("container", role)
        return self.runtime.container(container.id) if container else None

    def states(self) -> dict[str, ContainerState]:
        """Those of the services that are still there, by role."""
        found = {role: self.state(role) for role in self.inventory.services}
        return {role: state for role, state in found.items() if state}

    def cache_entry(self, kind: str, key: str) -> CacheEntry:
        return CacheEntry.named(self.owner.repository, self.owner.git_dir, kind, key)

    def container(self, role: str, spec: ContainerSpec) -> Resource:
        self._guard()
        name = self.owner.name(role)
        wanted = {**spec.labels, **self.owner.labels(role)}
        try:
            id = self.runtime.create_container(name, replace(spec, labels=wanted))
        except NameInUse:
            found = self.runtime.find("container", name)
            late = self._ours(found) if found else None  # A killed run's last request can land after our listing.
            if not late or late.state != "created":
                raise
            self.remove([late], routine=True)
            return self.container(role, spec)
        return self._keep(Resource("container", id, name, self.owner, wanted, "created"))

    def recreate(self, spec: ContainerSpec) -> Resource:
        """Makes a service's container again from the spec that it had, with no need of the contract."""
        facts = ServiceFacts.read(spec.labels)
        return self.container(spec.labels[labels.ROLE], replace(spec, hosts=facts.hosts if facts else ()))

    def service_volume(self, role: str, mount_point: str | None = None) -> Resource:
        """A data volume is the present dataset's."""
        dataset = self.inventory.dataset
        if dataset and role.startswith(DATA_PREFIX):
            role = dataset.prefix + role.removeprefix(DATA_PREFIX)
        return self.volume(role, {labels.MOUNT_POINT: mount_point} if mount_point else {})

    def volume(self, role: str, more: Mapping[str, str] = {}, stack: Stack | None = None) -> Resource:
        if known := self.get("volume", role):
            return known
        self._guard()
        made = self.runtime.create_volume(self.owner.name(role), {**more, **self.owner.labels(role)}, stack)
        return self._keep(self._ours(made))

    def network(self, role: str, hosts: int) -> Resource:
        if known := self.get("network", role):
            return known
        self._guard()
        name = self.owner.name(role)
        wanted = self.owner.labels(role)
        for subnet in islice(self._subnets(name, hosts), _SUBNET_TRIES):
            try:
                id = self.runtime.create_network(name, subnet, wanted, sealed=role == SEALED)
                return self._keep(Resource("network", id, name, self.owner, wanted))
            except NameInUse:
                if found := self.runtime.find("network", name):
                    return self._keep(self._ours(found))
            except SubnetOverlap:
                continue
        raise OrchError(
            "engine-failed",
            "No subnet is free: orch's ranges are in use, or this host routes them elsewhere.",
            f"Run `orch gc`, or name another range under `subnets` in {settings_path()}.",
        )

    def storage(self, cluster: Cluster, tools: str) -> None:
        """Comes before any other volume."""
        self._guard()
        self._keep(self._ours(cluster.provide_storage(self.owner.name(STORAGE), self.owner.labels(STORAGE), tools)))

    def is_attached(self, state: ContainerState) -> bool:
        network = self._resources["network", NETWORK]
        return network.name in state.links and state.links[network.name].network_id in ("", network.id)

    def attach(self, container: Resource, state: ContainerState) -> None:
        """Puts a stopped container on the environment's network, after that was removed or the container taken off."""
        network = self._resources["network", NETWORK]
        if network.name in state.links:
            self.runtime.detach(container.id, network.name)
        self.runtime.attach(container.id, network.id, container.facts.hosts if container.facts else ())

    @contextmanager
    def reader(self, mounts: Sequence[Mount], image: str | None = None) -> Iterator[str]:
        """A container that is never started, through which to read and write volumes."""
        if isinstance(self.runtime, Cluster):
            yield self.runtime.view(mounts, image)
            return
        spec = ContainerSpec(image or self._empty_image(), command=["none"], mounts=mounts)
        container = self.container(step_role("read"), spec)
        try:
            yield container.id
        finally:
            self.remove([container], routine=True)

    def start(self, containers: Iterable[Resource]) -> None:
        def start(container: Resource) -> None:
            self.runtime.start(container.id)
            self._keep(replace(container, state="running"))

        concurrency.each(start, containers)

    def stop(self, containers: Iterable[Resource | None]) -> None:
        def stop(container: Resource) -> None:
            self.end_process(container)
            if container.state != "created":
                self._keep(replace(container, state="exited"))

        concurrency.each(stop, filter(None, containers))

    def end_process(self, container: Resource) -> None:
        """Where that would lose the files outside its volumes, they are saved first."""
        is_at_risk = isinstance(self.runtime, Cluster) and container.role != DATABASE and "." not in container.role
        state = self.runtime.container(container.id) if is_at_risk else None
        if state and (saved := own_files.save(self.handle, container.role, state)):
            self.handle.emit("note", saved)
        self.runtime.stop(container.id)

    def remove(self, resources: Iterable[Resource | None], *, routine: bool = False) -> None:
        chosen = [resource for resource in resources if resource]
        destroy.remove(self.handle, chosen, routine=routine)
        for resource in chosen:
            self._resources.pop((resource.kind, resource.role), None)

    def leftovers(self) -> list[Resource]:
        """What is made for one command, and outlives it only if that fails or is killed."""

        def is_left(resource: Resource) -> bool:
            if resource.role.startswith(SCRATCH_PREFIX):
                return not locks.is_held(self.owner.name(".".join(resource.role.split(".")[:2])))
            return resource.role.startswith((STEP_PREFIX, f"{BUILDER}.")) or resource.role in (BUILDER, SEALED)

        return list(filter(is_left, self.inventory.resources))

    def tidy(self, leftovers: Sequence[Resource] | None = None) -> None:
        """Removes some or all leftovers, after taking the containers that stay off the sealed network."""
        leftovers = self.leftovers() if leftovers is None else leftovers
        sealed = self.get("network", SEALED)
        for container in self.inventory.of("container") if sealed in leftovers else ():
            state = None if container in leftovers else self.runtime.container(container.id)
            if state and sealed and sealed.name in state.links:
                if container.role == DATABASE and state.status == "running":
                    self._end_sessions(state, self.runtime.subnets(sealed.id))
                self.runtime.detach(container.id, sealed.id if state.is_alive else sealed.name)
        self.remove(leftovers, routine=True)

    def end_commands(self) -> None:
        running = [state.id for state in self.states().values() if state.status == "running"]
        concurrency.each(lambda id: self.runtime.end_commands(id, RUN_TAG), running)

    def _end_sessions(self, database: ContainerState, subnets: Sequence[IPv4Network]) -> None:
        """A step's statement outlives its client, with its locks, and might yet commit."""
        password = Credentials.of(database.spec.variables).password
        login = {"PGUSER": EXEC_ROLE, "PGDATABASE": "postgres", "PGPASSWORD": password}
        argv = ["psql", "-Xc", _END_SESSIONS.format(subnets=",".join(map(str, subnets)))]
        self.runtime.capture(database.id, argv, variables=login, timeout=30)

    def _subnets(self, name: str, hosts: int) -> Iterator[IPv4Network]:
        """The engine's networks are listed only after a refusal, as that is slow when there are many."""
        ranges = Settings.load().subnets
        routes = subnets.host_routes()
        yield from islice(subnets.candidates(name, ranges, hosts, routes), 1)
        yield from subnets.candidates(name, ranges, hosts, routes + self.runtime.subnets())

    def _empty_image(self) -> str:
        empty = CachedImage(self.runtime, self.cache_entry("empty", "1"))
        return empty.obtain(lambda: empty.save_files({}))[0].id

    def _keep(self, resource: Resource) -> Resource:
        self._resources[resource.kind, resource.role] = resource
        return resource

    def _ours(self, entry: Entry) -> Resource:
        resource = Resource.parse(entry)
        if resource:
            refuse_other_machine(self.runtime, resource.owner, self.owner.repository)
        if resource and resource.owner.name("") == self.owner.name(""):
            return resource
        raise OrchError(
            "ownership-conflict",
            f"A {entry.kind} called {entry.name} exists, and does not belong to this environment.",
            "Rename or remove it yourself, or choose another ID.",
        )


def refuse_other_machine(runtime: Runtime, owner: Owner, repository: str) -> None:
    """No lock reaches from one machine to another. So on a cluster an ID is theirs who first claimed it."""
    if isinstance(runtime, Cluster) and not (owner.repository == repository and labels.is_ours(owner.host, owner.home)):
        raise OrchError(
            "ownership-conflict",
            f"The ID {owner.environment} is in use at {runtime.url}, by another clone or machine ({owner.path}).",
            "Choose another ID.",
        )


def step_role(name: str) -> str:
    return f"{STEP_PREFIX}{name}.{os.urandom(3).hex()}"
