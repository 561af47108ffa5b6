"""What orch asks of a runtime that is spread over machines and shared between people.

It differs from an engine in these ways. It builds nothing, and sees none of this machine's files. A container that
stops loses the files outside its volumes, and has another address when it starts again. A command runs as its
container's user. And its networks may be asked to keep strangers out, and yet not do so.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING

from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.specs import Mount
from orchestrator.runtime.states import Entry, Image

if TYPE_CHECKING:
    from orchestrator.contract.services import Database, Service

SNAPSHOT_FOLDER = "/orch-snapshot"


class Cluster(Runtime):
    poll_seconds = 0.1

    @property
    @abstractmethod
    def build_engine(self) -> Runtime:
        """Where its images and snapshots are built. That need not answer."""

    @property
    @abstractmethod
    def can_build(self) -> bool:
        """Whether that answers."""

    @abstractmethod
    def publish_image(self, image: Image, name: str) -> None:
        """Takes over one of the build engine's."""

    @abstractmethod
    def publish_snapshot(self, name: str, labels: Mapping[str, str], tar: IO[bytes], tools: str) -> None:
        """Makes a frozen volume from a tar of `SNAPSHOT_FOLDER`. `tools` is an image with a shell."""

    @abstractmethod
    def unsupported(self, options: "Service | Database") -> list[str]:
        """The keys that are set, and that it cannot honour."""

    @abstractmethod
    def missing_rights(self) -> list[str]:
        """What orch has to do there, and this user may not."""

    @abstractmethod
    def check_registry(self) -> str:
        """Raises unless it answers. Returns its name."""

    @abstractmethod
    def provide_storage(self, name: str, labels: Mapping[str, str], tools: str) -> Entry:
        """Makes the volume that holds all other volumes with the same owner, or gets it off a node that is lost.

        If the name is taken this returns the other volume, and leaves it alone.
        """

    @abstractmethod
    def rest(self, storage: str) -> None:
        """Ends what runs only to give access to it. The next use starts that again."""

    @abstractmethod
    def view(self, mounts: Sequence[Mount], image: str | None = None) -> str:
        """Stands for a container with these volumes, to read, write and run commands in. It needs no removing.

        A command there is on no environment's network, has a shell, and sees the volume that it works in.
        """
