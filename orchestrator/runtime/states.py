"""What a runtime tells of itself and of what it has. Times are nanoseconds on its own clock."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Interface
from typing import Literal, NamedTuple

from orchestrator.runtime.specs import ContainerSpec, Mount

Kind = Literal["container", "network", "volume", "image"]
Change = Literal["modified", "added", "deleted"]


@dataclass(frozen=True)
class RuntimeInfo:
    identity: str
    """Tells it from another that later answers at the same address."""
    version: str
    storage: str
    root: str
    is_rootless: bool
    shows_user_as_root: bool
    """In a container, the files of the host's user are root's."""
    name_of_host: str | None
    """The name by which containers reach this machine's loopback, where there is one."""
    added_variables: Collection[str]
    """Those that it gives to every container by itself."""
    seals_host: bool
    """Whether a sealed network is cut off from the runtime's own host too."""

    @property
    def is_slow(self) -> bool:
        """Whether it reads every file of a container to find out what that has changed."""
        return self.storage in ("vfs", "fuse-overlayfs")


@dataclass(frozen=True)
class Entry:
    """Anything that a runtime has, whoever owns it."""

    kind: Kind
    id: str
    name: str
    labels: Mapping[str, str]
    status: str = ""
    """Of a container: `created`, `running`, `paused`, `restarting`, `exited`, `dead`, or `lost` with its node."""
    image: str = ""


@dataclass(frozen=True)
class Link:
    """A container's place on a network. It has no address while it is stopped."""

    network_id: str
    address: IPv4Interface | None
    gateway: str


@dataclass(frozen=True)
class ContainerState:
    id: str
    name: str
    spec: ContainerSpec
    status: str
    exit_code: int
    ran_out_of_memory: bool
    pid: int
    created: int
    started: int
    started_at: str
    finished: int
    mounts: list[Mount]
    """All that it really has, which may be more than its spec asked for."""
    links: dict[str, Link]
    """By the network's name."""
    published: dict[int, list[tuple[str, int]]]
    health_test: list[str] | None
    is_read_only: bool

    @property
    def is_alive(self) -> bool:
        return self.status in ("running", "paused", "restarting")

    @property
    def has_succeeded(self) -> bool:
        return self.status == "exited" and self.exit_code == 0

    @property
    def process(self) -> tuple[int, str] | None:
        """A PID alone can be reused; with its start time it names one process."""
        return (self.pid, self.started_at) if self.pid else None

    @property
    def addresses(self) -> list[str]:
        return [str(link.address.ip) for link in self.links.values() if link.address]

    @property
    def volumes(self) -> list[Mount]:
        return [mount for mount in self.mounts if mount.kind == "volume"]


@dataclass(frozen=True)
class Image:
    id: str
    tags: list[str]
    labels: Mapping[str, str]
    variables: dict[str, str]
    volumes: list[str]
    entrypoint: list[str]
    command: list[str]
    platform: str
    layers: list[str]
    parent: str
    """Only commits and the classic builder record one."""
    bytes: int


class Visit(NamedTuple):
    """A command that was run in a container, or a copy into it."""

    began: int
    ended: int


class Stat(NamedTuple):
    changed: int
    is_folder: bool
