"""What an environment owns, read from the engine's labels. The engine is the state."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, TypeVar

from orchestrator.core import records
from orchestrator.core.records import Json
from orchestrator.runtime import labels
from orchestrator.runtime.docker.client import Engine
from orchestrator.runtime.labels import Checkpoint, Dataset, Labels, Owner, ServiceFacts, Stored, Transaction

Kind = Literal["container", "network", "volume"]
S = TypeVar("S", bound=Stored)

KINDS: tuple[Kind, ...] = ("container", "network", "volume")

APP = "app"
DATABASE = "db"
BUILDER = "builder"
"""The Postgres in which snapshots are built."""
NETWORK = ""
SEALED = "sealed"
"""The network without a route out, on which fixture steps run."""
WORKSPACE = "workspace"
"""The volume that holds a copy of the worktree."""
DATA_PREFIX = "data."
"""Volumes whose content belongs with the database's. A role with a dot in it cannot be a service's.

The first dataset's have this very prefix, and each later one's another that stands in for it.
"""
STEP_PREFIX = "step."
SCRATCH_PREFIX = "scratch."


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
    def parse(cls, kind: Kind, document: Json) -> "Resource | None":
        """Reads a list's entry or an inspection. None means that it is not orch's."""
        name = name_of(document)
        found = labels_of(document)
        if not (owner := Owner.read(name, found)):
            return None
        state = document.get("State", "")
        status = state["Status"] if isinstance(state, dict) else state
        return cls(kind, document.get("Id", name), name, owner, found, status)

    @property
    def role(self) -> str:
        return self.labels[labels.ROLE]

    @property
    def running(self) -> bool:
        return self.state == "running"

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


def find(engine: Engine, kinds: tuple[Kind, ...] = KINDS, **owner: str) -> list[Inventory]:
    """The environments whose owner has the given values."""
    grouped: dict[tuple[str, str], list[Resource]] = defaultdict(list)
    for kind in kinds:
        for document in engine.search(kind, label=labels.select(**owner)):
            if "environment" in owner:
                records.require_version(labels_of(document)[labels.FORMAT], f"The {kind} {name_of(document)}")
            resource = Resource.parse(kind, document)
            if resource and all(getattr(resource.owner, name) == value for name, value in owner.items()):
                grouped[resource.owner.environment, resource.owner.repository].append(resource)
    return [Inventory(tuple(grouped[key])) for key in sorted(grouped)]


def name_of(document: Json) -> str:
    """A linked container has further names, each under its parent's."""
    return str(document.get("Name") or min(document.get("Names") or [""], key=lambda name: name.count("/"))).lstrip("/")


def labels_of(document: Json) -> Labels:
    return document.get("Labels") or document.get("Config", {}).get("Labels") or {}


def variables_of(inspection: Json) -> dict[str, str]:
    """The environment of a container or an image."""
    return dict(entry.partition("=")[::2] for entry in inspection["Config"].get("Env") or [])


def started_at(inspection: Json) -> float:
    """When a container last started, by the engine's clock."""
    return max(datetime.fromisoformat(inspection["State"]["StartedAt"]).timestamp(), 0)
