"""The runtime interface, as requests to a Docker engine."""

import base64
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from ipaddress import IPv4Network
from typing import IO, Unpack, cast

from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.output import Output
from orchestrator.core.records import Json, nanoseconds
from orchestrator.runtime.docker import (
    attaching,
    buildkit,
    commands,
    documents,
    events,
    images,
    podman,
    podman_archives,
)
from orchestrator.runtime.docker.connection import Connection, pieces
from orchestrator.runtime.docker.endpoint import Endpoint, docker_config
from orchestrator.runtime.docker.frames import Frames
from orchestrator.runtime.docker.loopback import shares_loopback
from orchestrator.runtime.errors import Missing, MountRefused, Refusal
from orchestrator.runtime.interface import Runtime, Tunnel, Write
from orchestrator.runtime.specs import BuildSpec, CommandOptions, ContainerSpec, Stack
from orchestrator.runtime.states import Change, ContainerState, Entry, Image, Kind, RuntimeInfo, Stat, Visit

_ARCHIVE = "/containers/{0}/archive"
_CHANGES: tuple[Change, ...] = ("modified", "added", "deleted")
_INITS = ("/sbin/docker-init", "/usr/sbin/docker-init", "/run/podman-init")
_PROXY_KINDS = ("http", "https", "ftp", "no", "all")
_GO_FOLDER_MODE = 1 << 31
_RECENT_NS = 10**9
"""The engine takes a while to send all its events, and after a start the last one is this recent."""
_LONGEST_LOWERDIR = 3500
"""A mount's options must fit in one page, along with the top layer's path and the work folder's."""


class Engine(Runtime):
    def __init__(self, endpoint: Endpoint) -> None:
        self.url = endpoint.url
        self.address = asdict(endpoint)
        self.connection = Connection(endpoint)
        self._api = self.connection.api

    @cached_property
    def _info(self) -> Json:
        with self._api("describe itself") as api:
            return dict(api.info())

    @property
    def info(self) -> RuntimeInfo:
        """Before Engine 23, all daemons on one machine share an ID. Podman 5.8 makes one up for each answer."""
        info = self._info
        is_podman = self.connection.is_podman
        is_rootless = self._has_security_option("rootless")
        is_desktop = info.get("OperatingSystem") == "Docker Desktop"
        # Its file sharing on Linux maps the user to root. Under WSL, whose kernel it runs on, owners are kept.
        is_linux_desktop = is_desktop and sys.platform == "linux" and "microsoft" not in info["KernelVersion"].lower()
        return RuntimeInfo(
            identity=f"{info['Name' if is_podman else 'ID']} {info['DockerRootDir']}",
            version=f"{info['ServerVersion']}{' of Podman' if is_podman else ''} (API {self.connection.greet()})",
            storage=info["Driver"],
            root=info["DockerRootDir"],
            is_rootless=is_rootless,
            shows_user_as_root=is_rootless or is_linux_desktop,
            name_of_host="host.docker.internal" if is_desktop else None,
            added_variables=podman.ADDED_VARIABLES if is_podman else (),
            seals_host=not is_podman,  # Its name server listens at the bridge's address, so it keeps that.
        )

    @cached_property
    def loopback_is_ours(self) -> bool:
        if self.connection.endpoint.scheme != "unix":
            return False
        with self._api("connect"), self.connection.dial() as link:  # Waits for an engine that is still starting.
            return shares_loopback(link)

    def proxies(self) -> dict[str, str]:
        engines = docker_config().get("proxies") or {}
        chosen = engines.get(self.url) or engines.get("default") or {}
        found = {f"{kind}_proxy": str(value) for kind in _PROXY_KINDS if (value := chosen.get(f"{kind}Proxy"))}
        return found | {name.upper(): value for name, value in found.items()}

    def close(self) -> None:
        self.connection.close()

    def search(self, kind: Kind, labels: Sequence[str] = ()) -> list[Entry]:
        return [documents.entry(kind, each) for each in self._list(kind, {"label": list(labels)})]

    def find(self, kind: Kind, reference: str) -> Entry | None:
        found = self._inspect(kind, reference)
        return documents.entry(kind, found) if found else None

    def users(self, kind: Kind, references: Iterable[str]) -> list[Entry]:
        wanted = sorted(references)
        found = self._list("container", {kind: wanted}) if wanted else []  # With none, the filter would match all.
        return [documents.entry("container", each) for each in found]

    def remove(self, kind: Kind, id: str) -> None:
        if kind == "container" and self.connection.is_podman:  # It would first wait 10 s for it to stop.
            with suppress(Refusal), self._api(f"kill {id}") as api:
                api.kill(id)
        options = {"v": True, "force": True} if kind == "container" else {}
        with suppress(Missing), self._api(f"remove {id}") as api:
            getattr(api, f"remove_{kind}")(id, **options)

    def image(self, reference: str) -> Image | None:
        found = self._inspect("image", reference)
        return documents.image(found) if found else None

    def pull(self, name: str, progress: Progress, platform: str | None = None) -> None:
        images.pull(self.connection, name, progress, platform)

    def build(self, spec: BuildSpec, progress: Progress) -> None:
        """Podman has no BuildKit, and a builder of its own that reads the same files."""
        use_buildkit = not self.connection.is_podman and (spec.buildkit or buildkit.is_available())
        images.build(self.connection, replace(spec, buildkit=use_buildkit), progress)

    def import_image(self, tar: bytes, tag: str, labels: Mapping[str, str]) -> None:
        images.import_labelled(self.connection, tar, tag, labels)

    def save_image(self, container: str, tag: str, labels: Mapping[str, str]) -> None:
        state = self.existing(container)
        repository, _, version = tag.rpartition(":")
        parent = (self._inspect("image", state.spec.image) or {}).get("Config") or {}
        with self._api(f"save {tag}") as api:
            config = {name: parent.get(name) or [] for name in ("Entrypoint", "Cmd")} | {"Labels": dict(labels)}
            api.commit(container, repository, version, pause=state.is_alive, conf=config)

    def export_image(self, reference: str) -> Iterator[bytes]:
        with self._api(f"export {reference}") as api:
            yield from api.get_image(reference)

    def create_network(self, name: str, subnet: IPv4Network, labels: Mapping[str, str], *, sealed: bool) -> str:
        bridge = self._inspect("network", "bridge") or {}
        mtu = "com.docker.network.driver.mtu"  # Smaller than 1500 under Docker-in-Docker.
        options = {name: value for name, value in (bridge.get("Options") or {}).items() if name == mtu}
        if sealed:  # An internal network alone still reaches the host's own services, at the bridge's address.
            options["com.docker.network.bridge.inhibit_ipv4"] = "true"
        given: Json = {"labels": dict(labels), "ipam": {"Driver": "default", "Config": [{"Subnet": str(subnet)}]}}
        with self._api(f"create {name}") as api:
            return api.create_network(name, "bridge", options, check_duplicate=True, internal=sealed, **given)["Id"]

    def subnets(self, network: str | None = None) -> list[IPv4Network]:
        found = [self._inspect("network", network)] if network else self._list("network", {})
        return [subnet for each in found if each for subnet in documents.subnets(each)]

    def attach(self, container: str, network: str, hosts: Sequence[str] = ()) -> None:
        with self._api("attach a container") as api:
            api.connect_container_to_network(container, network, aliases=list(hosts))

    def detach(self, container: str, network: str) -> None:
        with suppress(Missing), self._api("detach a container") as api:
            api.disconnect_container_from_network(container, network, force=True)

    def create_volume(self, name: str, labels: Mapping[str, str], stack: Stack | None = None) -> Entry:
        options = {}
        if stack:  # An index would tie a layer to the stack that made it.
            overlay = f"index=off,{self._lowerdir(stack.frozen)}"
            if stack.top:
                overlay += f",upperdir={self.volume_path(stack.top)},workdir={self.volume_path(stack.work)}"
            options = {"type": "overlay", "device": "overlay", "o": overlay}
        with self._api(f"create {name}") as api:
            return documents.entry("volume", api.create_volume(name, "local", options, dict(labels)))

    def fits_in_stack(self, frozen: Sequence[str]) -> bool:
        return len(self._lowerdir(frozen)) <= _LONGEST_LOWERDIR

    def volume_path(self, name: str) -> str:
        with self._api(f"inspect {name}") as api:
            return str(api.inspect_volume(name)["Mountpoint"])

    def create_container(self, name: str, spec: ContainerSpec) -> str:
        has_selinux = any(mount.kind == "bind" for mount in spec.mounts) and self._has_security_option("selinux")
        body = documents.request(spec, has_selinux=has_selinux)
        body |= podman.WITHOUT_PROXIES if self.connection.is_podman else {}
        with self._api(f"create {name}") as api:
            return str(api.create_container_from_config(body, name)["Id"])  # type: ignore[no-untyped-call]

    def container(self, reference: str) -> ContainerState | None:
        found = self._inspect("container", reference)
        if not found:
            return None
        return documents.container(podman.as_docker(found) if self.connection.is_podman else found)

    def start(self, container: str) -> None:
        with self._api("start a container") as api:
            api.start(container)

    def unpause(self, container: str) -> None:
        with self._api("unpause a container") as api:
            api.unpause(container)

    def stop(self, container: str) -> None:
        with suppress(Missing), self._api("stop a container") as api:
            api.stop(container)

    def log_pieces(
        self, container: str, *, since: int = 0, tail: int | None = None, follow: bool = False
    ) -> Iterator[bytes]:
        """docker-py's `logs` takes a lost connection for the container's end."""
        frames = Frames(tty=documents.inspection(self.existing(container).spec)["Config"]["Tty"])
        query = {"stdout": True, "stderr": True, "since": events.timestamp(since), "tail": tail, "follow": follow}
        with self._api("read logs") as api:
            options = {"params": query, "stream": True, "timeout": None if follow else api.timeout}
            with api.ask("GET", "/containers/{0}/logs", container, **options) as response:
                for data in response.iter_content(None):
                    yield from (piece for _, piece in frames.add(data))

    def execute(self, container: str, argv: Sequence[str], write: Write, **options: Unpack[CommandOptions]) -> Output:
        return commands.execute(self.connection, container, argv, write=write, **options)

    def join(self, container: str, stdin: int, write: Write) -> None:
        attaching.join(self.connection, container, stdin, write)

    def end_commands(self, container: str, tag: str) -> None:
        commands.end(self.connection, container, tag)

    def tunnel(self, name: str, port: int, prefer: int, via: Callable[[], str], host: str) -> Tunnel:
        from orchestrator.runtime.docker import tunnel

        return tunnel.Tunnel(self.connection, via, host, port, prefer)

    def put(self, container: str, folder: str, tar: IO[bytes]) -> None:
        if mounts := self._hidden_mounts(container, folder):
            podman_archives.scatter(partial(self._put, container), folder, mounts, tar)
        else:
            self._put(container, folder, tar)

    def get(self, container: str, path: str) -> AbstractContextManager[IO[bytes] | None]:
        if self._hidden_mounts(container, path):  # It also gives every file that it packs one owner.
            message = "Podman cannot copy one volume to another with the files' owners, which this command needs."
            raise OrchError("engine-failed", message, "Use a Docker engine for it.")
        return self._get(container, path)

    def _hidden_mounts(self, container: str, path: str) -> list[str]:
        state = self.container(container) if self.connection.is_podman else None
        return podman_archives.hidden_mounts(state, path) if state else []

    def _put(self, container: str, folder: str, tar: IO[bytes]) -> None:
        with self._api(f"copy files to {folder}") as api:
            # Unless it is told, Podman gives every file to the container's user.
            api.ask("PUT", _ARCHIVE, container, params={"path": folder, "copyUIDGID": "false"}, data=pieces(tar))

    @contextmanager
    def _get(self, container: str, path: str) -> Iterator[IO[bytes] | None]:
        response = None
        with suppress(Missing), self._api(f"read {path}") as api:
            response = api.ask("GET", _ARCHIVE, container, params={"path": path}, stream=True)
        with self.connection.translated(f"read {path}"), nullcontext() if response is None else response:
            yield None if response is None else cast(IO[bytes], response.raw)

    def stat(self, container: str, path: str) -> Stat | None:
        action = f"look for {path} in a mount"
        try:
            with self._api(action) as api:
                response = api.ask("HEAD", _ARCHIVE, container, params={"path": path})
        except Missing:
            return None
        except Refusal as error:  # The answer to HEAD gives no reason, and mounting is all that the engine did.
            raise MountRefused(action, error.explanation) from error
        facts = json.loads(base64.b64decode(response.headers["X-Docker-Container-Path-Stat"]))
        return Stat(nanoseconds(facts["mtime"]), bool(facts["mode"] & _GO_FOLDER_MODE))

    def changes(self, container: ContainerState) -> dict[str, Change]:
        with self._api("list a container's changes") as api:
            changed = {each["Path"]: _CHANGES[each["Kind"]] for each in api.diff(container.id) or ()}
        in_memory = documents.inspection(container.spec)["HostConfig"].get("Tmpfs") or ()
        mounts = [*_INITS, *(each.target for each in container.mounts), *in_memory]
        return {path: kind for path, kind in changed.items() if not any(_are_nested(path, each) for each in mounts)}

    def written_bytes(self, container: str) -> int:
        with self._api("measure a container") as api:
            found = api.containers(all=True, size=True, filters={"id": container})
        return sum(each.get("SizeRw") or 0 for each in found)

    def memory_bytes(self, container: str) -> int | None:
        """As `docker stats` has it. Without `one_shot` the engine waits for a second sample."""
        memory: Json = {}
        with suppress(Missing), self._api("measure a container") as api:
            memory = cast(Json, api.stats(container, stream=False, one_shot=True)).get("memory_stats") or {}
        parts = memory.get("stats") or {}
        idle = parts.get("total_inactive_file", parts.get("inactive_file", 0))  # Under cgroup v1, and v2.
        return max(int(memory["usage"] - idle), 0) if memory.get("usage") else None

    def clock_offset(self) -> int:
        with self._api("tell the time") as api:
            return nanoseconds(api.info()["SystemTime"]) - time.time_ns()

    def bookmark(self, now: int) -> int:
        found = events.read(self.connection, now - _RECENT_NS, now) or events.read(self.connection, 0, now)
        return max((each["timeNano"] for each in found), default=0)

    def visits(self, container: ContainerState, bookmark: int, after: int, now: int) -> tuple[list[Visit], bool]:
        found = events.read(self.connection, bookmark, now)
        is_whole = any(each["timeNano"] == bookmark for each in found)
        return events.visits(found, documents.inspection(container.spec), after, now), is_whole

    def _list(self, kind: Kind, filters: Json) -> list[Json]:
        everything = {"all": True} if kind == "container" else {}
        with self._api(f"list {kind}s") as api:
            found = getattr(api, f"{kind}s")(filters=filters, **everything)
        return list((found["Volumes"] or ()) if kind == "volume" else found)

    def _inspect(self, kind: Kind, reference: str) -> Json | None:
        with suppress(Missing), self._api(f"inspect {reference}") as api:
            return dict(getattr(api, f"inspect_{kind}")(reference))
        return None

    def _has_security_option(self, name: str) -> bool:
        return any(f"name={name}" in option for option in self._info.get("SecurityOptions") or [])

    def _lowerdir(self, volumes: Sequence[str]) -> str:
        paths = map(self.volume_path, volumes)
        return podman.lowerdir(paths) if self.connection.is_podman else f"lowerdir={':'.join(paths)}"


def _are_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
