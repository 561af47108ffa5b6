"""Every label that orch writes. Labels are the only proof of ownership, and a stored format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Literal

from orchestrator.core import cache, records, settings
from orchestrator.core.identity import host_key, host_keys
from orchestrator.core.roles import object_name

FORMAT = "orch.format"
VERSION = "1"
ROLE = "orch.role"
EXPIRES = "orch.expires"
SERVICE = "orch.service"
MOUNT_POINT = "orch.mount-point"
"""On a volume: the folder that was made in the worktree to mount it on."""
DATA = "orch.data"
"""On a volume: the `Dataset`, `Checkpoint` or `Transaction` that it stands for."""
SERVES = "orch.serves"
"""On the database's container: the ID of its dataset."""
LAYERS = "orch.cache.layers"
"""On the volume that stands for a snapshot: the names of its layers, the top one first."""
INSTALLED = "orch.cache.installed"
"""On the image of an install: what it has, if another install may start from it."""

Labels = Mapping[str, str]
Verb = Literal["build", "reset", "restore", "import", "seed", "checkpoint", "fork", "upgrade"]


def _key(name: str, prefix: str = "orch.") -> str:
    return prefix + name.replace("_", "-")


def select(**values: str) -> list[str]:
    """The engine's filter for objects whose owner has these values. It is never empty, which would match all."""
    return [FORMAT, *(f"{_key(name)}={value}" for name, value in values.items())]


@dataclass(frozen=True)
class Owner:
    """The environment that a container, network or volume belongs to."""

    environment: str
    repository: str
    instance: str
    """Random, so that a later environment with the same ID is a different owner."""
    worktree: str
    path: str
    git_dir: str
    host: str
    home: str
    created: str
    purpose: str
    """`work`, or `aside` for one that runs on a copy beside the worktree's own environment."""
    expires: str = ""
    """When anyone's `gc` may take it, if it was given a lifetime."""

    def name(self, role: str) -> str:
        return object_name(self.environment, self.repository, role)

    def labels(self, role: str) -> dict[str, str]:
        return {FORMAT: VERSION, ROLE: role, **{_key(name): value for name, value in asdict(self).items() if value}}

    @classmethod
    def read(cls, name: str, labels: Labels | None) -> "Owner | None":
        """The owner of an object that has every label, and the name that they imply.

        Labels alone are not enough: a container started from a `docker commit` of ours inherits them all.
        """
        labels = labels or {}
        values = {each.name: labels.get(_key(each.name), "") for each in fields(cls)}
        is_whole = all(value for name, value in values.items() if name != "expires")
        if labels.get(FORMAT) != VERSION or ROLE not in labels or not is_whole:
            return None
        owner = cls(**values)
        return owner if name == owner.name(labels[ROLE]) else None


def disowned() -> dict[str, str]:
    """Overrides for `commit`, which copies a container's labels into the image and can only blank them."""
    return dict.fromkeys([FORMAT, ROLE, *(_key(each.name) for each in fields(Owner))], "")


@dataclass(frozen=True)
class ServiceFacts:
    """What the daily commands need to know of a service, so that they never read the contract."""

    fingerprint: str
    """The hash of all that the container was created from."""
    ports: list[list[int]] = field(default_factory=list)
    """Pairs of a port and where it is published. The main port is first."""
    address: str = "127.0.0.1"
    hosts: list[str] = field(default_factory=list)
    url: str | None = None
    variables: list[str] = field(default_factory=list)
    """The names of the variables that orch set."""
    secrets: list[str] = field(default_factory=list)
    """The names of those to mask."""
    mode: str | None = None
    """`mount` or `copy`, if it has the worktree's files."""
    protected: list[str] = field(default_factory=list)
    """The contract's `protectedBranches`."""
    once: bool = False
    code: bool = False
    """It runs the project's code."""

    @property
    def web_url(self) -> str | None:
        return self.url if self.url and self.url.startswith("http:") else None

    def labels(self) -> dict[str, str]:
        return {SERVICE: json.dumps(asdict(self), separators=(",", ":"))}

    @classmethod
    def read(cls, labels: Labels) -> "ServiceFacts | None":
        if not labels.get(SERVICE):
            return None
        return records.read(cls, json.loads(labels[SERVICE]), "A service's label")


@dataclass(frozen=True, kw_only=True)
class Stored:
    """A record that is kept in a volume's label, and so lasts exactly as long as the data that it describes."""

    id: str
    time: str = field(default_factory=records.now)
    version: int = 1

    def labels(self) -> dict[str, str]:
        return {DATA: json.dumps(asdict(self), separators=(",", ":"))}


@dataclass(frozen=True, kw_only=True)
class Dataset(Stored):
    """A database cluster with the services' volumes that go with it. The services run on the highest `number`."""

    number: int
    layers: list[str]
    """The volumes that make up the cluster. The first is written to, and the others are frozen."""
    prefix: str
    """How the roles of the services' volumes begin."""
    is_fixture: bool = False
    """It began as a snapshot, not as someone's data."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Stored):
    """A frozen dataset, and the worktree's files of that moment."""

    name: str
    layers: list[str]
    prefix: str
    number: int | None = None
    """Counts those of one name that orch has made by itself."""
    commit: str | None = None
    large_files: str | None = None
    """The role of the volume with the untracked files that are too large for git."""
    bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class Transaction(Stored):
    """While it exists, the dataset and the checkpoint with its ID are on trial. Removing it commits both at once."""

    verb: Verb
    adopts_volumes: bool = False
    """The services' volumes were there before, and stay if it fails."""
    commit: str | None = None
    """The files that it puts in the worktree."""


@dataclass(frozen=True)
class Decoy:
    """The label of the look-alike container that a drill plants. It makes it no environment's."""

    drill: str
    """Random, and known only from that drill's own record."""

    def labels(self) -> dict[str, str]:
        return {"orch.decoy": self.drill}

    def select(self) -> list[str]:
        return [f"orch.decoy={self.drill}"]


@dataclass(frozen=True)
class CacheEntry:
    """The labels of a cached image or snapshot. They say who may collect it, and make no container anyone's."""

    kind: str
    key: str
    repository: str
    git_dir: str
    host: str
    home: str

    def labels(self) -> dict[str, str]:
        return {_key(name, "orch.cache."): value for name, value in asdict(self).items()}

    @classmethod
    def read(cls, labels: Labels | None) -> "CacheEntry | None":
        values = {each.name: (labels or {}).get(_key(each.name, "orch.cache."), "") for each in fields(cls)}
        return cls(**values) if all(values.values()) else None

    @classmethod
    def named(cls, repository: str, git_dir: str, kind: str, key: str) -> "CacheEntry":
        return cls(kind, key, repository, git_dir, **ours())

    @staticmethod
    def select() -> list[str]:
        """The engine's filter for those of this `ORCH_HOME`. Some may be another machine's: see `is_ours`."""
        return [f"orch.cache.home={settings.home()}"]

    @property
    def is_ours(self) -> bool:
        return is_ours(self.host, self.home)

    @property
    def use_mark(self) -> Path:
        """A file whose time says when it was last needed."""
        return cache.folder("used") / f"{self.repository}-{self.kind}-{self.key[:32]}"

    @property
    def last_use(self) -> float:
        return self.use_mark.stat().st_mtime if self.use_mark.exists() else 0

    def is_on(self, labels: Labels) -> bool:
        """Whether these are the labels of the same thing, whoever made it."""
        other = self.read(labels)
        return other is not None and (other.kind, other.key) == (self.kind, self.key)


def ours() -> dict[str, str]:
    return {"host": host_key(), "home": str(settings.home())}


def is_ours(host: str, home: str) -> bool:
    """Whether it may be judged here: the paths in any other labels are not this user's to look at."""
    return home == str(settings.home()) and host in host_keys()
