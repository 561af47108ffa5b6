"""An environment's containers, networks and volumes while one command works on them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import IPv4Network
from itertools import islice

from orchestrator import destroy, labels, subnets, tasks
from orchestrator.cache import CachedImage
from orchestrator.engine import commands
from orchestrator.errors import OrchError
from orchestrator.inventory import (
    BUILDER,
    DATA_PREFIX,
    DATABASE,
    NETWORK,
    SCRATCH_PREFIX,
    SEALED,
    STEP_PREFIX,
    Holding,
    Kind,
    Thing,
    variables_of,
)
from orchestrator.labels import Owner
from orchestrator.records import Json
from orchestrator.settings import Settings, settings_path
from orchestrator.site import Site
from orchestrator.variables import EXEC_ROLE, Credentials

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


class Objects:
    """Makes things with the owner's labels, never adopts another's, and knows what there is."""

    def __init__(self, site: Site, owner: Owner, holding: Holding, guard: Callable[[], None] = lambda: None) -> None:
        """`guard` is called before anything is made, and raises if the command has been cancelled."""
        self.site, self.engine, self.owner, self._guard = site, site.engine, owner, guard
        self._things = {(thing.kind, thing.role): thing for thing in holding.things}

    @property
    def holding(self) -> Holding:
        return Holding(tuple(self._things.copy().values()))

    def get(self, kind: Kind, role: str) -> Thing | None:
        return self._things.get((kind, role))

    def remove(self, things: Iterable[Thing | None], *, routine: bool = False) -> None:
        chosen = [thing for thing in things if thing]
        destroy.remove(self.site, chosen, routine=routine)
        for thing in chosen:
            self._things.pop((thing.kind, thing.role), None)

    def stop(self, things: Iterable[Thing | None]) -> None:
        self._change(things, self.engine.stop, "exited")

    def start(self, things: Iterable[Thing]) -> None:
        self._change(things, self.engine.start, "running")

    def _change(self, things: Iterable[Thing | None], action: Callable[[str], None], state: str) -> None:
        def change(thing: Thing) -> None:
            action(thing.id)
            if thing.state != "created" or state == "running":
                self.keep(replace(thing, state=state))

        tasks.each(change, filter(None, things))

    def container(self, role: str, body: Json) -> Thing:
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
        return self.keep(Thing("container", container, name, self.owner, wanted, "created"))

    def volume(self, role: str, mount_point: str | None = None) -> Thing:
        """One for a service. A data volume is the present dataset's."""
        if role.startswith(DATA_PREFIX) and (dataset := self.holding.dataset):
            role = dataset.prefix + role.removeprefix(DATA_PREFIX)
        return self.labelled_volume(role, {labels.MOUNT_POINT: mount_point} if mount_point else {})

    def labelled_volume(self, role: str, more: Mapping[str, str] = {}, options: Mapping[str, str] = {}) -> Thing:
        if known := self.get("volume", role):
            return known
        self._guard()
        made = self.engine.create_volume(self.owner.name(role), {**more, **self.owner.labels(role)}, options)
        return self.keep(self._ours("volume", made))

    def recreate(self, inspection: Json) -> Thing:
        """Makes a service's container again from its inspection, with no need of the contract."""
        old = self._ours("container", inspection)
        config = {name: value for name, value in inspection["Config"].items() if name != "MacAddress"}
        links = {self.owner.name(NETWORK): {"Aliases": old.facts.hosts if old.facts else []}}
        body = {"Image": inspection["Image"], "HostConfig": inspection["HostConfig"]}
        return self.container(old.role, config | body | {"NetworkingConfig": {"EndpointsConfig": links}})

    def network(self, role: str, hosts: int) -> Thing:
        if known := self.get("network", role):
            return known
        self._guard()
        name, wanted = self.owner.name(role), self.owner.labels(role)
        for subnet in islice(self._subnets(name, hosts), _SUBNET_TRIES):
            try:
                network = self.engine.create_network(name, str(subnet), wanted, sealed=role == SEALED)
                return self.keep(Thing("network", network, name, self.owner, wanted))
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
        network = self._things["network", NETWORK]
        known = inspection["NetworkSettings"]["Networks"].get(network.name)
        return bool(known) and known["NetworkID"] in ("", network.id)

    def attach(self, thing: Thing, inspection: Json) -> None:
        """Puts a stopped container on the environment's network, after that was removed or the container taken off."""
        network = self._things["network", NETWORK]
        if network.name in inspection["NetworkSettings"]["Networks"]:
            self.engine.disconnect(thing.id, network.name)
        self.engine.connect(thing.id, network.id, thing.facts.hosts if thing.facts else ())

    @contextmanager
    def reader(self, mounts: Sequence[Json], image: Json | None = None) -> Iterator[str]:
        """A container that is never started, through which to read and write volumes."""
        host = {"Mounts": list(mounts), "NetworkMode": "none"}
        body = {"Image": (image or self._empty_image())["Id"], "Cmd": ["none"], "HostConfig": host}
        thing = self.container(step_role("read"), body)
        try:
            yield thing.id
        finally:
            self.remove([thing], routine=True)

    def _empty_image(self) -> Json:
        from orchestrator.engine.images import import_image

        empty = CachedImage.named(self.engine, self.owner.repository, self.owner.git_dir, "empty", "1")
        changes = [f"LABEL {name}={_quoted(value)}" for name, value in empty.entry.labels().items()]
        return empty.obtain(lambda: import_image(self.engine.connection, bytes(10240), empty.tag, changes))[0]

    def leftovers(self) -> list[Thing]:
        """What is made for one command, and outlives it only if that fails or is killed."""
        from orchestrator import locks

        def is_left(thing: Thing) -> bool:
            if thing.role.startswith(SCRATCH_PREFIX):
                return not locks.is_held(self.owner.name(".".join(thing.role.split(".")[:2])))
            return thing.role.startswith((STEP_PREFIX, f"{BUILDER}.")) or thing.role in (BUILDER, SEALED)

        return list(filter(is_left, self.holding.things))

    def tidy(self, things: Sequence[Thing]) -> None:
        """Removes leftovers, after taking the containers that stay off the sealed network."""
        if (builder := self.get("container", BUILDER)) and builder not in things:
            things = [thing for thing in things if not thing.role.startswith(f"{BUILDER}.")]
        if sealed := next((thing for thing in things if thing.role == SEALED), None):
            for thing in self.holding.of("container"):
                found = thing not in things and self.engine.inspect("container", thing.id)
                if found and sealed.name in found["NetworkSettings"]["Networks"]:
                    if thing.role == DATABASE and found["State"]["Status"] == "running":
                        self._end_sessions(found, found["NetworkSettings"]["Networks"][sealed.name])
                    self.engine.disconnect(thing.id, sealed.id if found["State"]["Running"] else sealed.name)
        self.remove(things, routine=True)

    def _end_sessions(self, database: Json, link: Json) -> None:
        """A step's statement outlives its client, with its locks, and might yet commit."""
        subnet = IPv4Network(f"{link['IPAddress']}/{link['IPPrefixLen']}", strict=False)
        password = Credentials.of(variables_of(database)).password
        login = {"PGUSER": EXEC_ROLE, "PGDATABASE": "postgres", "PGPASSWORD": password}
        argv = ["psql", "-Xc", _END_SESSIONS.format(subnet=subnet)]
        commands.capture(self.engine.connection, database["Id"], argv, variables=login, timeout=30)

    def end_commands(self) -> None:
        def end(thing: Thing) -> None:
            if (found := self.engine.inspect("container", thing.id)) and found["State"]["Status"] == "running":
                commands.end(self.engine.connection, thing.id, RUN_TAG)

        tasks.each(end, self.holding.services.values())

    def keep(self, thing: Thing) -> Thing:
        self._things[thing.kind, thing.role] = thing
        return thing

    def _ours(self, kind: Kind, document: Json) -> Thing:
        thing = Thing.parse(kind, document)
        if thing and thing.owner.name("") == self.owner.name(""):
            return thing
        raise OrchError(
            "ownership-conflict",
            f"A {kind} called {document['Name'].lstrip('/')} exists, and does not belong to this environment.",
            "Rename or remove it yourself, or choose another ID.",
        )


def step_role(name: str) -> str:
    return f"{STEP_PREFIX}{name}.{os.urandom(3).hex()}"


def volume_mount(volume: Thing | str, target: str, *, from_image: bool = False, read_only: bool = False) -> Json:
    """With `from_image`, the engine fills an empty volume with what the image has at `target`."""
    options: Mapping[str, object] = {"ReadOnly": read_only, "VolumeOptions": {"NoCopy": not from_image}}
    name = volume if isinstance(volume, str) else volume.name
    return {"Type": "volume", "Source": name, "Target": target, **options}


def bind_mount(source: object, target: str, *, read_only: bool = False) -> Json:
    """Unlike the older `Binds`, this fails where the source is missing, instead of making an empty folder."""
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": read_only}


def _quoted(value: str) -> str:
    return '"' + "".join(f"\\{each}" if each in '"\\$' else each for each in value) + '"'
