"""The runtime interface, as objects in one namespace."""

import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from ipaddress import IPv4Network
from typing import IO, TYPE_CHECKING, NoReturn, Unpack

from lightkube.operators import exists, not_in

from orchestrator.core import settings
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.output import Output
from orchestrator.core.records import Json
from orchestrator.core.roles import STORAGE
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.errors import Missing, Refusal
from orchestrator.runtime.interface import Runtime, Tunnel, Write
from orchestrator.runtime.kubernetes import (
    changes,
    claims,
    commands,
    files,
    manifests,
    networks,
    objects,
    pods,
    records,
    rights,
    volumes,
)
from orchestrator.runtime.kubernetes.api import Api
from orchestrator.runtime.kubernetes.containers import Containers, read
from orchestrator.runtime.kubernetes.endpoint import ClusterEndpoint
from orchestrator.runtime.kubernetes.files import Files, View
from orchestrator.runtime.kubernetes.images import Images, is_snapshot
from orchestrator.runtime.listening import Listener
from orchestrator.runtime.specs import BuildSpec, CommandOptions, ContainerSpec, Mount, Stack
from orchestrator.runtime.states import Change, ContainerState, Entry, Image, Kind, RuntimeInfo, Stat, Visit

if TYPE_CHECKING:
    from orchestrator.contract.services import Database, Service


class Namespace(Cluster):
    loopback_is_ours = False

    def __init__(
        self, endpoint: ClusterEndpoint, connect_engine: Callable[[], Runtime], has_engine: Callable[[], bool]
    ) -> None:
        endpoint = replace(endpoint, registry=endpoint.registry or settings.registry())
        self.url = endpoint.url
        self.address = asdict(endpoint)
        self._namespace = endpoint.namespace
        self._connect_engine = connect_engine
        self._has_engine = has_engine
        self._api = Api(endpoint)
        self._images = Images(
            settings.registry() or endpoint.registry, lambda: self.build_engine if self.can_build else None
        )
        self._claims = claims.Claims(self._api, self._images)
        self._volumes = volumes.Volumes(self._api, self._images, self._claims)
        self._files = Files(self._images, self._claims, self._volumes)
        self._containers = Containers(
            self._api, self._images, self._claims, self._volumes, lambda: time.time_ns() + self.clock_offset()
        )

    @cached_property
    def _greeting(self) -> tuple[str, int]:
        """Its version, and how far its clock is from ours. It tells whole seconds, so a nearer one counts as right."""
        asked = time.time()
        response = self._api.send("describe itself", "GET", "version")
        told = parsedate_to_datetime(response.headers["Date"]).timestamp()
        offset = 0 if asked - 1 <= told <= time.time() else told - time.time()
        return response.json()["gitVersion"], int(offset * 10**9)

    @property
    def info(self) -> RuntimeInfo:
        """No file there is the host's, so the project's code runs as root, as under a rootless engine."""
        return RuntimeInfo(
            identity=self.url,
            version=f"{self._greeting[0]} of Kubernetes",
            storage="claims",
            root="",
            is_rootless=False,
            shows_user_as_root=True,
            name_of_host=None,
            added_variables=(),
            seals_host=False,
        )

    def proxies(self) -> dict[str, str]:
        return {}

    def close(self) -> None:
        self._api.close()
        self._images.close()
        if "build_engine" in vars(self):
            self.build_engine.close()

    def unsupported(self, options: "Service | Database") -> list[str]:
        return manifests.unsupported(options)

    def missing_rights(self) -> list[str]:
        return rights.missing(self._api, self._namespace)

    # What there is

    def search(self, kind: Kind, labels: Sequence[str] = ()) -> list[Entry]:
        """The registry's own rules say how long images stay, so none is listed."""
        selector = objects.selector(kind, labels)
        found = []
        if kind == "container":
            self._claims.forget()
            self._volumes.forget()
            found = self._containers.search(selector)
        elif kind == "volume":
            found = self._volumes.search(labels)
        elif kind == "network":
            found = [objects.entry(kind, each) for each in self._api.all(networks.PLURAL, selector)]
        return [entry for entry in found if objects.has(entry.labels, labels)]

    def find(self, kind: Kind, reference: str) -> Entry | None:
        if kind == "container":
            return self._containers.entry(reference)
        if is_snapshot(reference):
            return self._volumes.snapshot(reference)
        found = read(self._api, _plural(kind, reference), kind, reference)
        return objects.entry(kind, found) if found else None

    def users(self, kind: Kind, references: Iterable[str]) -> list[Entry]:
        wanted = list(references)
        if kind == "network":
            return [_user(pod) for each in wanted if "/" in each for pod in self._members(each)]
        labels = next((found.labels for each in wanted if (found := self.find(kind, each))), {})
        if not objects.claim_name(labels):
            return []
        strangers = self._api.all("pods", {objects.KIND: not_in(["container", objects.PART])})
        holders = [pod for pod in strangers if objects.claim_name(labels) in pods.claims(pod)]
        return [*self._containers.with_volumes(labels, wanted), *map(_user, holders)]

    def remove(self, kind: Kind, id: str) -> None:
        plural = _plural(kind, id)
        removers: dict[str, Callable[[Json], None]] = {
            records.PLURAL: self._containers.remove,
            volumes.PLURAL: self._volumes.remove,
            claims.PLURAL: self._claims.remove,
            networks.PLURAL: partial(self._api.delete, networks.PLURAL),
        }
        if found := read(self._api, plural, kind, id):
            removers[plural](found)

    # Images

    @cached_property
    def build_engine(self) -> Runtime:
        return self._connect_engine()

    @cached_property
    def can_build(self) -> bool:
        with suppress(OrchError):
            return self._has_engine() and bool(self.build_engine.info)
        return False

    def check_registry(self) -> str:
        self._images.registry.manifest("any")
        return self._images.registry.name

    def image(self, reference: str) -> Image | None:
        found = self._images.find(reference)
        return found.image if found else None

    def pull(self, name: str, progress: Progress, platform: str | None = None) -> None:
        engine = self.build_engine
        if not self.can_build:
            message = f"The registry lacks {name}, and no engine at {engine.url} answers to fetch it."
            raise OrchError("engine-unreachable", message, "Start Docker, or run `orch up` once where there is one.")
        image = engine.image(name)
        if not image or not (platform or image.platform).startswith(image.platform):
            engine.pull(name, progress, platform)
            image = engine.image(name)
        if image:
            progress(f"Pushing {name}")
            self.publish_image(image, name)

    def publish_image(self, image: Image, name: str) -> None:
        self._images.publish(self.build_engine, image, name)

    def publish_snapshot(self, name: str, labels: Mapping[str, str], tar: IO[bytes], tools: str) -> None:
        self._images.publish_snapshot(name, labels, tar, tools)

    def build(self, spec: BuildSpec, progress: Progress) -> None:
        _refuse("build an image")

    def import_image(self, tar: bytes, tag: str, labels: Mapping[str, str]) -> None:
        _refuse("import an image")

    def save_image(self, container: str, tag: str, labels: Mapping[str, str]) -> None:
        _refuse("save the files of a container that has ended")

    def export_image(self, reference: str) -> Iterator[bytes]:
        _refuse("export an image")

    # Networks and volumes

    def create_network(self, name: str, subnet: IPv4Network, labels: Mapping[str, str], *, sealed: bool) -> str:
        document = networks.policy(name, labels, os.urandom(8).hex(), sealed=sealed)
        return objects.id_of(self._api.create(networks.PLURAL, document))

    def subnets(self, network: str | None = None) -> list[IPv4Network]:
        steps = [pod for pod in self._members(network) if networks.is_step(pod)] if network else []
        return [IPv4Network(address) for address in map(pods.address, steps) if address]

    def attach(self, container: str, network: str, hosts: Sequence[str] = ()) -> None:
        self._containers.attach(container, network, hosts)

    def detach(self, container: str, network: str) -> None:
        with suppress(Missing):
            self._containers.detach(container, network)

    def provide_storage(self, name: str, labels: Mapping[str, str], tools: str) -> Entry:
        return objects.entry("volume", self._claims.provide(name, labels, tools))

    def rest(self, storage: str) -> None:
        if claim := read(self._api, claims.PLURAL, "volume", storage):
            self._claims.rest(claim)

    def create_volume(self, name: str, labels: Mapping[str, str], stack: Stack | None = None) -> Entry:
        return self._volumes.create(name, labels)

    def fits_in_stack(self, frozen: Sequence[str]) -> bool:
        """A pod may mount no overlay."""
        return False

    def volume_path(self, name: str) -> str:
        return f"/{name}"

    def view(self, mounts: Sequence[Mount], image: str | None = None) -> str:
        view = View(mounts, image)
        self._files.fill_from_image(view)
        return view.id

    # Containers

    def create_container(self, name: str, spec: ContainerSpec) -> str:
        self._files.fill_from_image(View(spec.mounts, spec.image))
        return self._containers.create(name, spec)

    def container(self, reference: str) -> ContainerState | None:
        return self._containers.state(reference)

    def start(self, container: str) -> None:
        self._containers.start(container)

    def unpause(self, container: str) -> None:
        _refuse("unpause a container")

    def stop(self, container: str) -> None:
        self._containers.stop(container)

    def log_pieces(
        self, container: str, *, since: int = 0, tail: int | None = None, follow: bool = False
    ) -> Iterator[bytes]:
        """One that was stopped, or is lost, has none."""
        query: Json = {"container": commands.CONTAINER, "follow": follow}
        query |= {} if tail is None else {"tailLines": tail}
        query |= {"sinceTime": f"{datetime.fromtimestamp(since // 10**9, UTC):%FT%TZ}"} if since else {}
        if self.existing(container).status not in ("created", "lost"):
            with suppress(Missing):
                yield from self._api.logs(_pod(container), query)

    def execute(self, container: str, argv: Sequence[str], write: Write, **options: Unpack[CommandOptions]) -> Output:
        if view := View.of(container):
            return self._files.execute(view, argv, write, **options)
        return commands.execute(self._api, _pod(container), argv, write, **options)

    def join(self, container: str, stdin: int, write: Write) -> None:
        commands.join(self._api, _pod(container), stdin, write)

    def end_commands(self, container: str, tag: str) -> None:
        commands.end(self._api, _pod(container), tag)

    def tunnel(self, name: str, port: int, prefer: int, via: Callable[[], str], host: str) -> Tunnel:
        return Listener(partial(commands.forward, self._api, objects.name_of("container", name), port), prefer)

    # A container's files

    def put(self, container: str, folder: str, tar: IO[bytes]) -> None:
        """Outside its volumes it has files only while it runs, so it is started."""
        view = View.of(container) or self._view_of(self.existing(container))
        if View.of(container) or volumes.covering(view.mounts, folder):
            self._files.put(view, folder, tar)
            return
        self.start(container)
        with tempfile.TemporaryFile() as spool:
            shutil.copyfileobj(tar, spool)
            spool.seek(0)
            output = self.capture(container, ["sh", "-c", files.UNPACK, "sh", folder], stdin=spool.fileno())
        if output.exit_code:
            raise files.failure(f"copy files to {folder}", output.text.encode())

    def get(self, container: str, path: str) -> AbstractContextManager[IO[bytes] | None]:
        if view := View.of(container):
            return self._files.get(view, path)
        state = self.existing(container)
        if state.status == "running" and not files.is_in_one_volume(state.mounts, path):
            return files.packed(partial(self.execute, container), path)
        return self._files.get(self._view_of(state), path)

    def copy_volumes(self, source: Runtime, reader: str, writer: str, folder: str) -> None:
        origin = View.of(reader) if source.url == self.url else None
        target = View.of(writer)
        assert target
        for index, mount in enumerate(target.mounts):
            if not (origin and self._files.copy(origin.mounts[index], mount)):
                with source.get(reader, f"{mount.target}/.") as tar:
                    if tar:
                        self._files.put(target, mount.target, tar)

    def stat(self, container: str, path: str) -> Stat | None:
        with self.get(container, path) as stream:
            entry = next(iter(tarfile.TarFile(fileobj=stream)), None) if stream else None
        return Stat(int(entry.mtime * 10**9), entry.isdir()) if entry else None

    def changes(self, container: ContainerState) -> dict[str, Change]:
        return changes.since_start(self, container)

    def written_bytes(self, container: str) -> int:
        return 0

    def memory_bytes(self, container: str) -> int | None:
        return None

    # Who has reached into a container

    def clock_offset(self) -> int:
        return self._greeting[1]

    def bookmark(self, now: int) -> int:
        return 0

    def visits(self, container: ContainerState, bookmark: int, after: int, now: int) -> tuple[list[Visit], bool]:
        """Only the cluster's audit log knows."""
        return [], False

    def _members(self, network: str) -> list[Json]:
        found = read(self._api, networks.PLURAL, "network", network)
        return self._api.all("pods", {networks.member_label(found): exists()}) if found else []

    def _view_of(self, state: ContainerState) -> View:
        return View(state.mounts, state.spec.image)


def _plural(kind: Kind, reference: str) -> str:
    if kind == "volume":
        return claims.PLURAL if reference.endswith(f"-{STORAGE}") else volumes.PLURAL
    return networks.PLURAL if kind == "network" else records.PLURAL


def _pod(container: str) -> str:
    return container.rpartition("/")[2]


def _user(pod: Json) -> Entry:
    return objects.entry("container", pod, pods.status(pod))


def _refuse(action: str) -> NoReturn:
    raise Refusal(action, "Kubernetes has no way to")
