"""An environment's containers, networks and volumes while one command works on them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import IPv4Network
from itertools import islice

from orchestrator.core import concurrency
from orchestrator.core.cache import CachedImage
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.core.settings import Settings, settings_path
from orchestrator.plan.variables import EXEC_ROLE, Credentials
from orchestrator.runtime import destroy, labels, subnets
from orchestrator.runtime.docker import commands
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import (
    BUILDER,
    DATA_PREFIX,
    DATABASE,
    NETWORK,
    SCRATCH_PREFIX,
    SEALED,
    STEP_PREFIX,
    Inventory,
    Kind,
    Resource,
    variables_of,
)
from orchestrator.runtime.labels import Owner

RUN_TAG = "orch-run"
"""Marks the commands that a run starts in services, so that the next run can end those of a killed one."""
_SUBNET_TRIES = 64
_END_SESSIONS = """
DO $$ BEGIN
    WHILE (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE client_addr << '{subnet}') > 0 LOOP
        PERFORM pg_sleep(0.02), pg_stat_clear_snapshot();
    END LOOP;
END $$
"""


class Provisioner:
    """Makes things with the owner's labels, never adopts another's, and knows what there is."""

    def __init__(
        self, handle: Handle, owner: Owner, owned: Inventory, guard: Callable[[], None] = lambda: None
    ) -> None:
        """`guard` is called before anything is made, and raises if the command has been cancelled."""
        self.handle, self.engine, self.owner, self._guard = handle, handle.engine, owner, guard
        self._resources = {(resource.kind, resource.role): resource for resource in owned.resources}

    @property
    def inventory(self) -> Inventory:
        return Inventory(tuple(self._resources.copy().values()))

    def get(self, kind: Kind, role: str) -> Resource | None:
        return self._resources.get((kind, role))

    def remove(self, resources: Iterable[Resource | None], *, routine: bool = False) -> None:
        chosen = [resource for resource in resources if resource]
        destroy.remove(self.handle, chosen, routine=routine)
        for resource in chosen:
            self._resources.pop((resource.kind, resource.role), None)

    def stop(self, resources: Iterable[Resource | None]) -> None:
        self._change(resources, self.engine.stop, "exited")

    def start(self, resources: Iterable[Resource]) -> None:
        self._change(resources, self.engine.start, "running")

    def _change(self, resources: Iterable[Resource | None], action: Callable[[str], None], state: str) -> None:
        def change(resource: Resource) -> None:
            action(resource.id)
            if resource.state != "created" or state == "running":
                self.keep(replace(resource, state=state))

        concurrency.each(change, filter(None, resources))

    def container(self, role: str, body: Json) -> Resource:
        self._guard()
        name, wanted = self.owner.name(role), body.get("Labels", {}) | self.owner.labels(role)
        try:
            container = self.engine.create_container(name, body | {"Labels": wanted})
        except OrchError as error:
            if "is already in use" not in error.message or not (found := self.engine.inspect("container", name)):
                raise
            late = self._ours("container", found)  # A killed run's last request can land after our listing.
            if late.state != "created":
                raise
            self.remove([late], routine=True)
            return self.container(role, body)
        return self.keep(Resource("container", container, name, self.owner, wanted, "created"))

    def volume(self, role: str, mount_point: str | None = None) -> Resource:
        """One for a service. A data volume is the present dataset's."""
        if role.startswith(DATA_PREFIX) and (dataset := self.inventory.dataset):
            role = dataset.prefix + role.removeprefix(DATA_PREFIX)
        return self.labelled_volume(role, {labels.MOUNT_POINT: mount_point} if mount_point else {})

    def labelled_volume(self, role: str, more: Mapping[str, str] = {}, options: Mapping[str, str] = {}) -> Resource:
        if known := self.get("volume", role):
            return known
        self._guard()
        made = self.engine.create_volume(self.owner.name(role), {**more, **self.owner.labels(role)}, options)
        return self.keep(self._ours("volume", made))

    def recreate(self, inspection: Json) -> Resource:
        """Makes a service's container again from its inspection, with no need of the contract."""
        old = self._ours("container", inspection)
        config = {name: value for name, value in inspection["Config"].items() if name != "MacAddress"}
        links = {self.owner.name(NETWORK): {"Aliases": old.facts.hosts if old.facts else []}}
        body = {"Image": inspection["Image"], "HostConfig": inspection["HostConfig"]}
        return self.container(old.role, config | body | {"NetworkingConfig": {"EndpointsConfig": links}})

    def network(self, role: str, hosts: int) -> Resource:
        if known := self.get("network", role):
            return known
        self._guard()
        name, wanted = self.owner.name(role), self.owner.labels(role)
        for subnet in islice(self._subnets(name, hosts), _SUBNET_TRIES):
            try:
                network = self.engine.create_network(name, str(subnet), wanted, sealed=role == SEALED)
                return self.keep(Resource("network", network, name, self.owner, wanted))
            except OrchError as error:
                if "already exists" in error.message:
                    return self.keep(self._ours("network", self.engine.existing("network", name)))
                if "overlap" not in error.message:
                    raise
        raise OrchError(
            "engine-failed",
            "No subnet is free: orch's ranges are in use, or this host routes them elsewhere.",
            f"Run `orch gc`, or name another range under `subnets` in {settings_path()}.",
        )

    def _subnets(self, name: str, hosts: int) -> Iterator[IPv4Network]:
        """The engine's networks are listed only after a refusal, as that is slow when there are many."""
        ranges, routes = Settings.load().subnets, subnets.host_routes()
        yield from islice(subnets.candidates(name, ranges, hosts, routes), 1)
        used = subnets.in_use(self.engine.search("network"))
        yield from subnets.candidates(name, ranges, hosts, routes + used)

    def is_attached(self, inspection: Json) -> bool:
        network = self._resources["network", NETWORK]
        known = inspection["NetworkSettings"]["Networks"].get(network.name)
        return bool(known) and known["NetworkID"] in ("", network.id)

    def attach(self, resource: Resource, inspection: Json) -> None:
        """Puts a stopped container on the environment's network, after that was removed or the container taken off."""
        network = self._resources["network", NETWORK]
        if network.name in inspection["NetworkSettings"]["Networks"]:
            self.engine.disconnect(resource.id, network.name)
        self.engine.connect(resource.id, network.id, resource.facts.hosts if resource.facts else ())

    @contextmanager
    def reader(self, mounts: Sequence[Json], image: Json | None = None) -> Iterator[str]:
        """A container that is never started, through which to read and write volumes."""
        host = {"Mounts": list(mounts), "NetworkMode": "none"}
        body = {"Image": (image or self._empty_image())["Id"], "Cmd": ["none"], "HostConfig": host}
        resource = self.container(step_role("read"), body)
        try:
            yield resource.id
        finally:
            self.remove([resource], routine=True)

    def _empty_image(self) -> Json:
        from orchestrator.runtime.docker.images import import_image

        empty = CachedImage.named(self.engine, self.owner.repository, self.owner.git_dir, "empty", "1")
        changes = [f"LABEL {name}={_quoted(value)}" for name, value in empty.entry.labels().items()]
        return empty.obtain(lambda: import_image(self.engine.connection, bytes(10240), empty.tag, changes))[0]

    def leftovers(self) -> list[Resource]:
        """What is made for one command, and outlives it only if that fails or is killed."""
        from orchestrator.core import locks

        def is_left(resource: Resource) -> bool:
            if resource.role.startswith(SCRATCH_PREFIX):
                return not locks.is_held(self.owner.name(".".join(resource.role.split(".")[:2])))
            return resource.role.startswith((STEP_PREFIX, f"{BUILDER}.")) or resource.role in (BUILDER, SEALED)

        return list(filter(is_left, self.inventory.resources))

    def tidy(self, resources: Sequence[Resource]) -> None:
        """Removes leftovers, after taking the containers that stay off the sealed network."""
        if (builder := self.get("container", BUILDER)) and builder not in resources:
            resources = [resource for resource in resources if not resource.role.startswith(f"{BUILDER}.")]
        if sealed := next((resource for resource in resources if resource.role == SEALED), None):
            for resource in self.inventory.of("container"):
                found = resource not in resources and self.engine.inspect("container", resource.id)
                if found and sealed.name in found["NetworkSettings"]["Networks"]:
                    if resource.role == DATABASE and found["State"]["Status"] == "running":
                        self._end_sessions(found, found["NetworkSettings"]["Networks"][sealed.name])
                    self.engine.disconnect(resource.id, sealed.id if found["State"]["Running"] else sealed.name)
        self.remove(resources, routine=True)

    def _end_sessions(self, database: Json, link: Json) -> None:
        """A step's statement outlives its client, with its locks, and might yet commit."""
        subnet = IPv4Network(f"{link['IPAddress']}/{link['IPPrefixLen']}", strict=False)
        password = Credentials.of(variables_of(database)).password
        login = {"PGUSER": EXEC_ROLE, "PGDATABASE": "postgres", "PGPASSWORD": password}
        argv = ["psql", "-Xc", _END_SESSIONS.format(subnet=subnet)]
        commands.capture(self.engine.connection, database["Id"], argv, variables=login, timeout=30)

    def end_commands(self) -> None:
        def end(resource: Resource) -> None:
            if (found := self.engine.inspect("container", resource.id)) and found["State"]["Status"] == "running":
                commands.end(self.engine.connection, resource.id, RUN_TAG)

        concurrency.each(end, self.inventory.services.values())

    def keep(self, resource: Resource) -> Resource:
        self._resources[resource.kind, resource.role] = resource
        return resource

    def _ours(self, kind: Kind, document: Json) -> Resource:
        resource = Resource.parse(kind, document)
        if resource and resource.owner.name("") == self.owner.name(""):
            return resource
        raise OrchError(
            "ownership-conflict",
            f"A {kind} called {document['Name'].lstrip('/')} exists, and does not belong to this environment.",
            "Rename or remove it yourself, or choose another ID.",
        )


def step_role(name: str) -> str:
    return f"{STEP_PREFIX}{name}.{os.urandom(3).hex()}"


def volume_mount(volume: Resource | str, target: str, *, from_image: bool = False, read_only: bool = False) -> Json:
    """With `from_image`, the engine fills an empty volume with what the image has at `target`."""
    options: Mapping[str, object] = {"ReadOnly": read_only, "VolumeOptions": {"NoCopy": not from_image}}
    name = volume if isinstance(volume, str) else volume.name
    return {"Type": "volume", "Source": name, "Target": target, **options}


def bind_mount(source: object, target: str, *, read_only: bool = False) -> Json:
    """Unlike the older `Binds`, this fails where the source is missing, instead of making an empty folder."""
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": read_only}


def _quoted(value: str) -> str:
    return '"' + "".join(f"\\{each}" if each in '"\\$' else each for each in value) + '"'
