"""What an environment owns, read from the engine's labels. The engine is the state."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from orchestrator.core import identity, records, settings
from orchestrator.core.roles import APP
from orchestrator.core.state import StateFolder
from orchestrator.runtime import labels
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.labels import Checkpoint, Dataset, Labels, Owner, ServiceFacts, Stored, Transaction
from orchestrator.runtime.states import Entry, Kind

S = TypeVar("S", bound=Stored)
KINDS: tuple[Kind, ...] = ("container", "network", "volume")


@dataclass(frozen=True)
class Resource:
    """A container, network or volume that belongs to an environment."""

    kind: Kind
    id: str
    name: str
    owner: Owner
    labels: Labels
    state: str = ""
    """For a container, the engine's word: `created`, `running`, `exited` and so on."""

    @classmethod
    def parse(cls, entry: Entry) -> "Resource | None":
        """None means that it is not orch's."""
        owner = Owner.read(entry.name, entry.labels)
        return cls(entry.kind, entry.id, entry.name, owner, entry.labels, entry.status) if owner else None

    @property
    def role(self) -> str:
        return self.labels[labels.ROLE]

    @property
    def running(self) -> bool:
        return self.state == "running"

    @property
    def is_code(self) -> bool:
        return bool(self.facts and self.facts.code)

    @property
    def mount_point(self) -> str | None:
        return self.labels.get(labels.MOUNT_POINT)

    @cached_property
    def facts(self) -> ServiceFacts | None:
        return ServiceFacts.read(self.labels)


@dataclass(frozen=True)
class Inventory:
    """All that one environment owns on an engine. It is empty when there is no such environment."""

    resources: tuple[Resource, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.resources)

    @property
    def owner(self) -> Owner:
        """Labels never change, so after a move it is the app's container, being the newest, that knows the paths."""
        return (self.get("container", APP) or self.resources[0]).owner

    def get(self, kind: Kind, role: str) -> Resource | None:
        return next((resource for resource in self.resources if (resource.kind, resource.role) == (kind, role)), None)

    def of(self, kind: Kind, prefix: str = "") -> list[Resource]:
        return [resource for resource in self.resources if resource.kind == kind and resource.role.startswith(prefix)]

    @property
    def services(self) -> dict[str, Resource]:
        """The app, the database and the sidecars, by role."""
        return {
            resource.role: resource for resource in self.of("container") if resource.facts and "." not in resource.role
        }

    @property
    def facts(self) -> dict[str, ServiceFacts]:
        return {role: resource.facts for role, resource in self.services.items() if resource.facts}

    def stored(self, kind: type[S]) -> list[S]:
        """The records of one kind, oldest first."""
        found = [
            records.read(kind, json.loads(volume.labels[labels.DATA]), f"The volume {volume.name}")
            for volume in self.of("volume", record_role(kind))
        ]
        return sorted(found, key=lambda each: each.time)

    @property
    def dataset(self) -> Dataset | None:
        """The one that the services run on, or are to."""
        return max(self.stored(Dataset), key=lambda each: each.number, default=None)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        on_trial = {each.id for each in self.stored(Transaction)}
        return [each for each in self.stored(Checkpoint) if each.id not in on_trial]


def record_role(kind: type[Stored], id: str = "") -> str:
    return f"{kind.__name__.lower()}.{id}"


def find(runtime: Runtime, kinds: tuple[Kind, ...] = KINDS, host: str | None = None, **owner: str) -> list[Inventory]:
    """The environments whose owner has the given values. This machine's `host` stands for all the keys it has had."""
    grouped: dict[tuple[str, str], list[Resource]] = defaultdict(list)
    for kind in kinds:
        for entry in runtime.search(kind, labels.select(**owner)):
            if "environment" in owner:
                records.require_version(entry.labels[labels.FORMAT], f"The {kind} {entry.name}")
            resource = Resource.parse(entry)
            if resource and all(getattr(resource.owner, name) == value for name, value in owner.items()):
                grouped[resource.owner.environment, resource.owner.repository].append(resource)
    found = [grouped[key] for key in sorted(grouped)]
    if host:
        keys = _host_keys(runtime, {each.owner for resources in found for each in resources})
        found = [[each for each in resources if each.owner.host in keys] for resources in found]
    return [Inventory(tuple(resources)) for resources in found if resources]


def with_lifetime(runtime: Runtime) -> list[Inventory]:
    """Anyone's environments that were given one."""
    grouped: dict[str, list[Resource]] = defaultdict(list)
    for entry in (each for kind in KINDS for each in runtime.search(kind, [labels.FORMAT, labels.EXPIRES])):
        if resource := Resource.parse(entry):
            grouped[resource.owner.name("")].append(resource)
    return [Inventory(tuple(resources)) for resources in grouped.values()]


def _host_keys(runtime: Runtime, owners: set[Owner]) -> set[str]:
    """Release 0.1.0 kept no list. An environment on record here, and on this very machine, tells one more."""
    known = identity.host_keys()
    for owner in owners:
        if owner.host not in known and owner.home == str(settings.home()) and runtime.loopback_is_ours:
            record = StateFolder(owner.environment, owner.repository).recall()
            here = (owner.worktree, runtime.url, runtime.info.identity)
            if (record.worktree, record.engine.get("url"), record.engine_identity) == here:
                identity.adopt_host_key(owner.host)
    return identity.host_keys()
