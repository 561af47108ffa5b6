"""The Engine's objects, as plain JSON. It knows nothing of environments."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import IO, Literal

from orchestrator.engine.connection import ANSWER_SECONDS, Connection
from orchestrator.engine.endpoint import Endpoint
from orchestrator.engine.failures import Missing, MountRefused, Refusal
from orchestrator.engine.frames import Frames
from orchestrator.errors import OrchError
from orchestrator.records import Json

Kind = Literal["container", "network", "volume", "image"]


class Engine:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.connection = Connection(endpoint)
        self._call = self.connection.call

    @cached_property
    def info(self) -> Json:
        return dict(self._call("describe itself", "GET", "/info"))

    @property
    def identity(self) -> str:
        """Tells engines apart. Before Engine 23, all daemons on one machine share an ID."""
        return f"{self.info['ID']} {self.info['DockerRootDir']}"

    def has_security_option(self, name: str) -> bool:
        return any(f"name={name}" in option for option in self.info.get("SecurityOptions") or [])

    def search(self, kind: Kind, **filters: Sequence[str]) -> list[Json]:
        """Stopped containers are included."""
        everything = True if kind == "container" else None
        found = self._call(f"list {kind}s", "GET", _document(kind, f"/{kind}s"), all=everything, filters=filters)
        return list((found["Volumes"] or ()) if kind == "volume" else found)

    def inspect(self, kind: Kind, reference: str) -> Json | None:
        with suppress(Missing):
            return dict(self._call(f"inspect {reference}", "GET", _document(kind, f"/{kind}s/{reference}")))
        return None

    def existing(self, kind: Kind, reference: str) -> Json:
        """Inspects an object that was there a moment ago."""
        if found := self.inspect(kind, reference):
            return found
        raise OrchError("not-ready", f"The {kind} {reference[:64]} has been removed meanwhile.", "Run `orch up`.")

    def written_bytes(self, container: str) -> int:
        """The size of what a container has written outside its volumes. The engine walks its files to find out."""
        only = {"id": [container]}
        found = self._call("measure a container", "GET", "/containers/json", all=True, size=True, filters=only)
        return sum(each.get("SizeRw") or 0 for each in found)

    def remove(self, kind: Kind, reference: str) -> None:
        """Only `destroy` calls this."""
        options = {"v": True, "force": True} if kind == "container" else {}
        with suppress(Missing):
            self._call(f"remove {reference}", "DELETE", f"/{kind}s/{reference}", **options)

    def create_container(self, name: str, body: Json) -> str:
        return str(self._call(f"create {name}", "POST", "/containers/create", body, name=name)["Id"])

    def create_network(self, name: str, subnet: str, labels: Mapping[str, str], *, sealed: bool) -> str:
        bridge = self.inspect("network", "bridge") or {}
        mtu = "com.docker.network.driver.mtu"  # Smaller than 1500 under Docker-in-Docker.
        options = {name: value for name, value in (bridge.get("Options") or {}).items() if name == mtu}
        if sealed:  # An internal network alone still reaches the host's own services, at the bridge's address.
            options["com.docker.network.bridge.inhibit_ipv4"] = "true"
        body: Json = {"Name": name, "Driver": "bridge", "Options": options, "Internal": sealed, "Labels": dict(labels)}
        body |= {"IPAM": {"Driver": "default", "Config": [{"Subnet": subnet}]}, "CheckDuplicate": True}
        return str(self._call(f"create {name}", "POST", "/networks/create", body)["Id"])

    def create_volume(self, name: str, labels: Mapping[str, str], options: Mapping[str, str] = {}) -> Json:
        """If the name is taken this succeeds, and returns the other volume's labels."""
        body = {"Name": name, "Labels": dict(labels), "Driver": "local", "DriverOpts": dict(options)}
        return dict(self._call(f"create {name}", "POST", "/volumes/create", body))

    def start(self, container: str) -> None:
        self._call("start a container", "POST", f"/containers/{container}/start")

    def stop(self, container: str) -> None:
        """Waits for as long as the container's own stop timeout allows."""
        with suppress(Missing):
            self._call("stop a container", "POST", f"/containers/{container}/stop")

    def unpause(self, container: str) -> None:
        self._call("unpause a container", "POST", f"/containers/{container}/unpause")

    def connect(self, container: str, network: str, aliases: Sequence[str] = ()) -> None:
        body = {"Container": container, "EndpointConfig": {"Aliases": list(aliases) or None}}
        self._call("attach a container", "POST", f"/networks/{network}/connect", body)

    def disconnect(self, container: str, network: str) -> None:
        body = {"Container": container, "Force": True}
        with suppress(Missing):
            self._call("detach a container", "POST", f"/networks/{network}/disconnect", body)

    def commit(self, container: str, reference: str, config: Json, *, pause: bool = True) -> str:
        """The tag appears only when the image is whole."""
        repo, _, tag = reference.rpartition(":")
        query = {"container": container, "repo": repo, "tag": tag, "pause": pause}
        return str(self._call(f"save {reference}", "POST", "/commit", config, **query)["Id"])

    def put(self, container: str, folder: str, tar: IO[bytes]) -> None:
        """Unpacks a tar, with the owners that it names. The container need not be running."""
        self._call(f"copy files to {folder}", "PUT", f"/containers/{container}/archive", tar, path=folder)

    @contextmanager
    def get(self, container: str, path: str) -> Iterator[IO[bytes] | None]:
        """A tar of `path`, as a stream, or None if there is no such path."""
        request = self.connection.open(f"read {path}", "GET", f"/containers/{container}/archive", query={"path": path})
        with ExitStack() as stack:
            stream = None
            with suppress(Missing):
                stream = stack.enter_context(request)
            yield stream

    def has_path(self, container: str, path: str) -> bool:
        action = f"look for {path} in a mount"
        try:
            self._call(action, "HEAD", f"/containers/{container}/archive", path=path)
        except Missing:
            return False
        except Refusal as error:  # The answer to HEAD gives no reason, and mounting is all that the engine did.
            raise MountRefused(action, error.explanation) from error
        return True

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
        """With `follow`, it ends when the container does."""
        frames = Frames(tty=self.existing("container", container)["Config"]["Tty"])
        path, timeout = f"/containers/{container}/logs", None if follow else ANSWER_SECONDS
        query = {"stdout": True, "stderr": True, "since": f"{since:.6f}", "tail": tail, "follow": follow}
        with self.connection.open("read logs", "GET", path, query=query, timeout=timeout) as response:
            while data := response.read1(1 << 16):
                yield from (piece for _, piece in frames.add(data))


def _document(kind: Kind, path: str) -> str:
    return f"{path}/json" if kind in ("container", "image") else path
