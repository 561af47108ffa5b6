"""What a runtime is asked to make."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from orchestrator.contract.services import Database, Service

IDLE = ("sleep", "2147483647")
"""The entrypoint of a container that is only there to run commands in."""


@dataclass(frozen=True)
class Mount:
    source: str
    """A volume's name, or for a bind a path on the runtime's host."""
    target: str
    kind: Literal["volume", "bind", "tmpfs"] = "volume"
    read_only: bool = False
    from_image: bool = False
    """An empty volume is first filled with what the image has there."""


@dataclass(frozen=True)
class ContainerSpec:
    image: str
    entrypoint: Sequence[str] | None = None
    command: Sequence[str] | None = None
    user: str = ""
    workdir: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    in_memory: Sequence[str] = ()
    """Folders that anyone may write to, and that keep nothing."""
    network: str = "none"
    """A network's name, `none`, `bridge` for one with only a route out, or `container:ID` to share that one's."""
    network_id: str = ""
    hosts: Sequence[str] = ()
    ports: Mapping[int, int] = field(default_factory=dict)
    """Where each is published. With 0 the runtime chooses."""
    address: str = "127.0.0.1"
    init: bool = False
    """Gives it an init, as a process that is PID 1 ignores SIGTERM."""
    terminal: bool = False
    """Its process has a terminal whose input stays open, for `join`."""
    shm_bytes: int = 0
    stop_signal: str = ""
    stop_seconds: int = 0
    secrets: Collection[str] = ()
    """Values that its command may hold."""
    options: "Service | Database | None" = None
    """The contract's limits and further options."""
    original: object = None
    """In a spec that was read from a container, whatever else the runtime needs to make it again."""


@dataclass(frozen=True)
class Stack:
    """A volume that shows others laid over each other. Without `top` it is read-only."""

    frozen: Sequence[str]
    top: str = ""
    work: str = ""
    """An empty volume, for the runtime's own use."""


@dataclass(frozen=True)
class BuildSpec:
    context: IO[bytes]
    """A tar."""
    dockerfile: str
    tag: str
    args: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None
    platform: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    no_cache: bool = False
    buildkit: bool = False
    """It cannot be built without BuildKit."""
    proxies: Mapping[str, str] = field(default_factory=dict)
    """Variables for its steps, which no builder records in the image unless the Dockerfile names them."""


class CommandOptions(TypedDict, total=False):
    variables: Mapping[str, str]
    user: str
    workdir: str
    timeout: float | None
    tag: str | None
    """Marks its processes, so that `end_commands` finds them."""
    stdin: bytes | int | None
    """The input, or a file descriptor to read it from."""
    tty: bool
