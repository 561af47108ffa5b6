"""The Engine's objects, as plain JSON. It knows nothing of environments."""

import io
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import IO, Any, Literal, TypeVar

from orchestrator.engine.connection import Connection
from orchestrator.engine.endpoint import Endpoint
from orchestrator.errors import OrchError
from orchestrator.records import Json

Kind = Literal["container", "network", "volume", "image"]
T = TypeVar("T")


class Engine:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.connection = Connection(endpoint)

    def _call(self, action: str, request: Callable[[Any], T]) -> T:
        with self.connection.translated(action):
            return request(self.connection.api)

    def _unless_missing(self, action: str, request: Callable[[Any], T]) -> T | None:
        from docker.errors import NotFound

        with self.connection.translated(action):
            try:
                return request(self.connection.api)
            except NotFound:
                return None

    @cached_property
    def info(self) -> Json:
        return dict(self._call("describe itself", lambda api: api.info()))

    @property
    def identity(self) -> str:
        """Tells engines apart. Before Engine 23, all daemons on one machine share an ID."""
        return f"{self.info['ID']} {self.info['DockerRootDir']}"

    def has_security_option(self, name: str) -> bool:
        return any(f"name={name}" in option for option in self.info.get("SecurityOptions") or [])

    def search(self, kind: Kind, **filters: Sequence[str]) -> list[Json]:
        """Stopped containers are included."""
        requests: dict[Kind, Callable[[Any], list[Json]]] = {
            "container": lambda api: api.containers(all=True, filters=filters),
            "network": lambda api: api.networks(filters=filters),
            "volume": lambda api: api.volumes(filters=filters)["Volumes"] or [],
            "image": lambda api: api.images(filters=filters),
        }
        return self._call(f"list {kind}s", requests[kind])

    def inspect(self, kind: Kind, reference: str) -> Json | None:
        return self._unless_missing(f"inspect {reference}", lambda api: getattr(api, f"inspect_{kind}")(reference))

    def existing(self, kind: Kind, reference: str) -> Json:
        """Inspects an object that was there a moment ago."""
        if found := self.inspect(kind, reference):
            return found
        raise OrchError("not-ready", f"The {kind} {reference[:64]} has been removed meanwhile.", "Run `orch up`.")

    def written_bytes(self, container: str) -> int:
        """The size of what a container has written outside its volumes. The engine walks its files to find out."""
        only = {"id": container}
        found = self._call("measure a container", lambda api: api.containers(all=True, size=True, filters=only))
        return sum(each.get("SizeRw") or 0 for each in found)

    def remove(self, kind: Kind, reference: str) -> None:
        """Only `destroy` calls this."""
        options = {"v": True, "force": True} if kind == "container" else {}
        self._unless_missing(f"remove {reference}", lambda api: getattr(api, f"remove_{kind}")(reference, **options))

    def create_container(self, name: str, body: Json) -> str:
        return str(self._call(f"create {name}", lambda api: api.create_container_from_config(body, name))["Id"])

    def create_network(self, name: str, subnet: str, labels: Mapping[str, str], *, sealed: bool) -> str:
        bridge = self.inspect("network", "bridge") or {}
        mtu = "com.docker.network.driver.mtu"  # Smaller than 1500 under Docker-in-Docker.
        options = {name: value for name, value in (bridge.get("Options") or {}).items() if name == mtu}
        if sealed:  # An internal network alone still reaches the host's own services, at the bridge's address.
            options["com.docker.network.bridge.inhibit_ipv4"] = "true"
        ipam = {"Driver": "default", "Config": [{"Subnet": subnet}]}
        made = self._call(
            f"create {name}",
            lambda api: api.create_network(
                name, "bridge", options, ipam, check_duplicate=True, internal=sealed, labels=dict(labels)
            ),
        )
        return str(made["Id"])

    def create_volume(self, name: str, labels: Mapping[str, str]) -> Json:
        """If the name is taken this succeeds, and returns the other volume's labels."""
        return dict(self._call(f"create {name}", lambda api: api.create_volume(name, labels=dict(labels))))

    def start(self, container: str) -> None:
        self._call("start a container", lambda api: api.start(container))

    def stop(self, container: str) -> None:
        """Waits for as long as the container's own stop timeout allows."""
        self._unless_missing("stop a container", lambda api: api.stop(container))

    def unpause(self, container: str) -> None:
        self._call("unpause a container", lambda api: api.unpause(container))

    def connect(self, container: str, network: str, aliases: Sequence[str] = ()) -> None:
        self._call(
            "attach a container",
            lambda api: api.connect_container_to_network(container, network, aliases=list(aliases) or None),
        )

    def disconnect(self, container: str, network: str) -> None:
        self._unless_missing(
            "detach a container", lambda api: api.disconnect_container_from_network(container, network, force=True)
        )

    def commit(self, container: str, reference: str, config: Json) -> str:
        """The tag appears only when the image is whole."""
        repository, _, tag = reference.rpartition(":")
        made = self._call(f"save {reference}", lambda api: api.commit(container, repository, tag, conf=config))
        return str(made["Id"])

    def put(self, container: str, folder: str, tar: IO[bytes]) -> None:
        """Unpacks a tar, with the owners that it names. The container need not be running."""
        self._call(f"copy files to {folder}", lambda api: api.put_archive(container, folder, tar))

    @contextmanager
    def get(self, container: str, path: str) -> Iterator[IO[bytes] | None]:
        """A tar of `path`, as a stream, or None if there is no such path."""
        with self.connection.translated(f"read {path}"):
            api: Any = self.connection.api
            url = api._url("/containers/{0}/archive", container)
            headers = {"Accept-Encoding": "identity"}
            with closing(api.get(url, params={"path": path}, headers=headers, stream=True)) as response:
                if response.status_code != 404:
                    api._raise_for_status(response)
                yield None if response.status_code == 404 else response.raw

    def has_path(self, container: str, path: str) -> bool:
        def ask(api: Any) -> bool:
            api._raise_for_status(api.head(api._url("/containers/{0}/archive", container), params={"path": path}))
            return True

        return bool(self._unless_missing(f"look for {path} in a mount", ask))

    def read_file(self, container: str, path: str) -> bytes | None:
        with self.get(container, path) as stream:
            if stream is None:
                return None
            with tarfile.open(fileobj=io.BytesIO(stream.read())) as tar:
                file = tar.extractfile(tar.getmembers()[0])
                return file.read() if file else None

    def logs(self, container: str, *, since: float = 0, tail: int | None = None) -> str:
        options = {"since": since or None, "tail": "all" if tail is None else tail}
        return bytes(self._call("read logs", lambda api: api.logs(container, **options))).decode(errors="replace")

    def follow_logs(self, container: str, *, since: float = 0, tail: int | None = None) -> Iterator[bytes]:
        """Ends when the container does."""
        options = {"since": since or None, "tail": "all" if tail is None else tail}
        with self.connection.translated("follow logs"):
            api: Any = self.connection.api
            yield from api.logs(container, stream=True, follow=True, **options)
