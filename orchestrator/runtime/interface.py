"""What orch asks of the place where environments run. It knows nothing of environments, and checks no ownership."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from ipaddress import IPv4Network
from typing import IO, Protocol, Unpack

from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress, ignore
from orchestrator.core.output import Output
from orchestrator.core.records import Json
from orchestrator.core.transcript import Transcript
from orchestrator.runtime.specs import BuildSpec, CommandOptions, ContainerSpec, Stack
from orchestrator.runtime.states import Change, ContainerState, Entry, Image, Kind, RuntimeInfo, Stat, Visit

Write = Callable[[int, bytes], None]
"""Takes 1 or 2, for standard output or error, and a piece of it."""


class Tunnel(Protocol):
    port: int

    def close(self) -> None: ...


class Runtime(ABC):
    """Any number of threads may use one. A refusal is one of `runtime.errors`."""

    url: str
    address: Json
    """All that it takes to reach it again, for a record."""
    poll_seconds = 0.004
    """The least time between two questions about a service that is starting."""

    @property
    @abstractmethod
    def info(self) -> RuntimeInfo: ...

    @property
    @abstractmethod
    def loopback_is_ours(self) -> bool:
        """Whether a port that is published on its 127.0.0.1 can be reached on ours."""

    @abstractmethod
    def proxies(self) -> dict[str, str]:
        """The proxy variables that it is set up to give to containers."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of all sockets and processes. A later use opens new ones."""

    # What there is

    @abstractmethod
    def search(self, kind: Kind, labels: Sequence[str] = ()) -> list[Entry]:
        """All that have each `name` or `name=value`."""

    @abstractmethod
    def find(self, kind: Kind, reference: str) -> Entry | None: ...

    @abstractmethod
    def users(self, kind: Kind, references: Iterable[str]) -> list[Entry]:
        """The containers that have any of these volumes or networks."""

    @abstractmethod
    def remove(self, kind: Kind, id: str) -> None:
        """Only `destroy` calls this."""

    # Images

    @abstractmethod
    def image(self, reference: str) -> Image | None: ...

    @abstractmethod
    def pull(self, name: str, progress: Progress, platform: str | None = None) -> None: ...

    @abstractmethod
    def build(self, spec: BuildSpec, progress: Progress) -> None: ...

    @abstractmethod
    def import_image(self, tar: bytes, tag: str, labels: Mapping[str, str]) -> None:
        """Makes an image of nothing but these files."""

    @abstractmethod
    def save_image(self, container: str, tag: str, labels: Mapping[str, str]) -> None:
        """Makes an image of a container's files, with the command of its own image."""

    @abstractmethod
    def export_image(self, reference: str) -> Iterator[bytes]:
        """A tar, as `docker save` writes it."""

    # Networks and volumes

    @abstractmethod
    def create_network(self, name: str, subnet: IPv4Network, labels: Mapping[str, str], *, sealed: bool) -> str:
        """Returns its ID. From a sealed one there is no route out, nor to the host."""

    @abstractmethod
    def subnets(self, network: str | None = None) -> list[IPv4Network]:
        """The addresses of one network, or of all. Where networks are not cut from ranges, those of its steps."""

    @abstractmethod
    def attach(self, container: str, network: str, hosts: Sequence[str] = ()) -> None: ...

    @abstractmethod
    def detach(self, container: str, network: str) -> None: ...

    @abstractmethod
    def create_volume(self, name: str, labels: Mapping[str, str], stack: Stack | None = None) -> Entry:
        """If the name is taken this succeeds, and returns the other volume."""

    @abstractmethod
    def fits_in_stack(self, frozen: Sequence[str]) -> bool: ...

    @abstractmethod
    def volume_path(self, name: str) -> str:
        """Where it is on the runtime's host, for a bind of a part of it."""

    # Containers

    @abstractmethod
    def create_container(self, name: str, spec: ContainerSpec) -> str:
        """Returns its ID."""

    @abstractmethod
    def container(self, reference: str) -> ContainerState | None: ...

    @abstractmethod
    def start(self, container: str) -> None: ...

    @abstractmethod
    def unpause(self, container: str) -> None: ...

    @abstractmethod
    def stop(self, container: str) -> None:
        """Waits for as long as its spec allows."""

    @abstractmethod
    def log_pieces(
        self, container: str, *, since: int = 0, tail: int | None = None, follow: bool = False
    ) -> Iterator[bytes]:
        """With `follow`, it ends when the container does."""

    @abstractmethod
    def execute(self, container: str, argv: Sequence[str], write: Write, **options: Unpack[CommandOptions]) -> Output:
        """After a timeout or any exception, the command and its descendants have been ended."""

    @abstractmethod
    def join(self, container: str, stdin: int, write: Write) -> None:
        """Shares the `terminal` of its own process, until Ctrl-C or the end of the input. The process goes on."""

    @abstractmethod
    def end_commands(self, container: str, tag: str) -> None:
        """Ends those that carry `tag`, whoever runs them."""

    @abstractmethod
    def tunnel(self, name: str, port: int, prefer: int, via: Callable[[], str], host: str) -> Tunnel:
        """Listens on our 127.0.0.1, for a port of whichever container has that name. `via()` knows it as `host`."""

    # A container's files. It need not be running.

    @abstractmethod
    def put(self, container: str, folder: str, tar: IO[bytes]) -> None:
        """Unpacks a tar of any length, with the owners that it names."""

    @abstractmethod
    def get(self, container: str, path: str) -> AbstractContextManager[IO[bytes] | None]:
        """A tar of `path`, as a stream, or None if there is no such path."""

    @abstractmethod
    def stat(self, container: str, path: str) -> Stat | None: ...

    @abstractmethod
    def changes(self, container: ContainerState) -> dict[str, Change]:
        """The paths that differ from its image, less mounts and the folders above them. It may take seconds."""

    @abstractmethod
    def written_bytes(self, container: str) -> int: ...

    @abstractmethod
    def memory_bytes(self, container: str) -> int | None:
        """What it uses, less the page cache that could be dropped. None if it is not running, or is not measured."""

    # Who has reached into a container

    @abstractmethod
    def clock_offset(self) -> int:
        """What to add to this machine's time to get one that is never ahead of the runtime's."""

    @abstractmethod
    def bookmark(self, now: int) -> int:
        """The present place in its record of events."""

    @abstractmethod
    def visits(self, container: ContainerState, bookmark: int, after: int, now: int) -> tuple[list[Visit], bool]:
        """Those since the bookmark, and whether that is sure to be all. A forgotten start counts as `after`."""

    def existing(self, container: str) -> ContainerState:
        """A container that was there a moment ago."""
        if found := self.container(container):
            return found
        raise OrchError("not-ready", f"The container {container[:64]} has been removed meanwhile.", "Run `orch up`.")

    def logs(self, container: str, *, since: int = 0, tail: int | None = None) -> str:
        return b"".join(self.log_pieces(container, since=since, tail=tail)).decode(errors="replace")

    def capture(
        self, container: str, argv: Sequence[str], progress: Progress = ignore, **options: Unpack[CommandOptions]
    ) -> Output:
        """Returns the first and the last mebibyte of the output, and passes its lines to `progress`."""
        transcript = Transcript(progress)
        output = self.execute(container, argv, transcript.write, **options)
        return replace(output, text=transcript.finish())

    def capture_whole(
        self, container: str, argv: Sequence[str], **options: Unpack[CommandOptions]
    ) -> tuple[Output, str]:
        """For a program to read: all of the standard output. The result's text is the standard error."""
        streams = {1: bytearray(), 2: bytearray()}
        output = self.execute(container, argv, lambda stream, piece: streams[stream].extend(piece), **options)
        return replace(output, text=streams[2].decode(errors="replace")), streams[1].decode(errors="replace")

    def copy_volumes(self, source: "Runtime", reader: str, writer: str, folder: str) -> None:
        """Copies the volumes that one container has directly in a folder to the empty ones that another has there."""
        with source.get(reader, folder) as tar:
            assert tar
            self.put(writer, "/", tar)

    def read_file(self, container: str, path: str) -> bytes | None:
        import tarfile

        with self.get(container, path) as stream:
            if stream is None:
                return None
            with tarfile.open(fileobj=io.BytesIO(stream.read())) as tar:
                file = tar.extractfile(tar.getmembers()[0])
                return file.read() if file else None
