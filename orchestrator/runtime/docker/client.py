"""The Engine's objects, as plain JSON. It knows nothing of environments."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import IO, Literal, cast

from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.runtime.docker.connection import Connection, pieces
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.failures import Missing, MountRefused, Refusal
from orchestrator.runtime.docker.frames import Frames

Kind = Literal["container", "network", "volume", "image"]
ARCHIVE = "/containers/{0}/archive"


class Engine:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.connection = Connection(endpoint)
        self._api = self.connection.api

    @cached_property
    def info(self) -> Json:
        with self._api("describe itself") as api:
            return dict(api.info())

    @property
    def identity(self) -> str:
        """Tells engines apart. Before Engine 23, all daemons on one machine share an ID."""
        return f"{self.info['ID']} {self.info['DockerRootDir']}"

    def has_security_option(self, name: str) -> bool:
        return any(f"name={name}" in option for option in self.info.get("SecurityOptions") or [])

    def search(self, kind: Kind, **filters: Sequence[str]) -> list[Json]:
        """Stopped containers are included."""
        options: Json = {"all": True} if kind == "container" else {}
        options["filters"] = {name: list(values) for name, values in filters.items()}
        with self._api(f"list {kind}s") as api:
            found = getattr(api, f"{kind}s")(**options)
        return list((found["Volumes"] or ()) if kind == "volume" else found)

    def inspect(self, kind: Kind, reference: str) -> Json | None:
        with suppress(Missing), self._api(f"inspect {reference}") as api:
            return dict(getattr(api, f"inspect_{kind}")(reference))
        return None

    def existing(self, kind: Kind, reference: str) -> Json:
        """Inspects an object that was there a moment ago."""
        if found := self.inspect(kind, reference):
            return found
        raise OrchError("not-ready", f"The {kind} {reference[:64]} has been removed meanwhile.", "Run `orch up`.")

    def written_bytes(self, container: str) -> int:
        """The size of what a container has written outside its volumes. The engine walks its files to find out."""
        with self._api("measure a container") as api:
            found = api.containers(all=True, size=True, filters={"id": container})
        return sum(each.get("SizeRw") or 0 for each in found)

    def remove(self, kind: Kind, reference: str) -> None:
        """Only `destroy` calls this."""
        options = {"v": True, "force": True} if kind == "container" else {}
        with suppress(Missing), self._api(f"remove {reference}") as api:
            getattr(api, f"remove_{kind}")(reference, **options)

    def create_container(self, name: str, body: Json) -> str:
        with self._api(f"create {name}") as api:
            return str(api.create_container_from_config(body, name)["Id"])  # type: ignore[no-untyped-call]

    def create_network(self, name: str, subnet: str, labels: Mapping[str, str], *, sealed: bool) -> str:
        bridge = self.inspect("network", "bridge") or {}
        mtu = "com.docker.network.driver.mtu"  # Smaller than 1500 under Docker-in-Docker.
        options = {name: value for name, value in (bridge.get("Options") or {}).items() if name == mtu}
        if sealed:  # An internal network alone still reaches the host's own services, at the bridge's address.
            options["com.docker.network.bridge.inhibit_ipv4"] = "true"
        given: Json = {"labels": dict(labels), "ipam": {"Driver": "default", "Config": [{"Subnet": subnet}]}}
        with self._api(f"create {name}") as api:
            return api.create_network(name, "bridge", options, check_duplicate=True, internal=sealed, **given)["Id"]

    def create_volume(self, name: str, labels: Mapping[str, str], options: Mapping[str, str] = {}) -> Json:
        """If the name is taken this succeeds, and returns the other volume's labels."""
        with self._api(f"create {name}") as api:
            return dict(api.create_volume(name, "local", dict(options), dict(labels)))

    def start(self, container: str) -> None:
        with self._api("start a container") as api:
            api.start(container)

    def stop(self, container: str) -> None:
        """Waits for as long as the container's own stop timeout allows."""
        with suppress(Missing), self._api("stop a container") as api:
            api.stop(container)

    def unpause(self, container: str) -> None:
        with self._api("unpause a container") as api:
            api.unpause(container)

    def connect(self, container: str, network: str, aliases: Sequence[str] = ()) -> None:
        with self._api("attach a container") as api:
            api.connect_container_to_network(container, network, aliases=list(aliases))

    def disconnect(self, container: str, network: str) -> None:
        with suppress(Missing), self._api("detach a container") as api:
            api.disconnect_container_from_network(container, network, force=True)

    def commit(self, container: str, reference: str, config: Json, *, pause: bool = True) -> str:
        """The tag appears only when the image is whole."""
        repository, _, tag = reference.rpartition(":")
        with self._api(f"save {reference}") as api:
            return str(api.commit(container, repository, tag, pause=pause, conf=config)["Id"])

    def put(self, container: str, folder: str, tar: IO[bytes]) -> None:
        """Unpacks a tar of any length, with the owners that it names. The container need not be running."""
        with self._api(f"copy files to {folder}") as api:
            api.put_archive(container, folder, pieces(tar))

    @contextmanager
    def get(self, container: str, path: str) -> Iterator[IO[bytes] | None]:
        """A tar of `path`, as a stream, or None if there is no such path."""
        response = None
        with suppress(Missing), self._api(f"read {path}") as api:
            response = api.ask("GET", ARCHIVE, container, params={"path": path}, stream=True)
        with self.connection.translated(f"read {path}"), nullcontext() if response is None else response:
            yield None if response is None else cast(IO[bytes], response.raw)

    def has_path(self, container: str, path: str) -> bool:
        action = f"look for {path} in a mount"
        try:
            with self._api(action) as api:
                return api.ask("HEAD", ARCHIVE, container, params={"path": path}).ok
        except Missing:
            return False
        except Refusal as error:  # The answer to HEAD gives no reason, and mounting is all that the engine did.
            raise MountRefused(action, error.explanation) from error

    def read_file(self, container: str, path: str) -> bytes | None:
        import tarfile

        with self.get(container, path) as stream:
            if stream is None:
                return None
            with tarfile.open(fileobj=io.BytesIO(stream.read())) as tar:
                file = tar.extractfile(tar.getmembers()[0])
                return file.read() if file else None

    def logs(self, container: str, *, since: float = 0, tail: int | None = None) -> str:
        return b"".join(self.log_pieces(container, since=since, tail=tail)).decode(errors="replace")

    def log_pieces(
        self, container: str, *, since: float = 0, tail: int | None = None, follow: bool = False
    ) -> Iterator[bytes]:
        """With `follow`, it ends when the container does. docker-py's `logs` takes a lost connection for that end."""
        frames = Frames(tty=self.existing("container", container)["Config"]["Tty"])
        query = {"stdout": True, "stderr": True, "since": f"{since:.6f}", "tail": tail, "follow": follow}
        with self._api("read logs") as api:
            options = {"params": query, "stream": True, "timeout": None if follow else api.timeout}
            with api.ask("GET", "/containers/{0}/logs", container, **options) as response:
                for data in response.iter_content(None):
                    yield from (piece for _, piece in frames.add(data))
