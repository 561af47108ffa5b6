"""Between orch's specs and states and the Engine's JSON."""

import json
import math
from dataclasses import replace
from ipaddress import IPv4Interface, IPv4Network
from typing import TYPE_CHECKING, Any, cast

from orchestrator.core import shell
from orchestrator.core.records import Json, nanoseconds
from orchestrator.runtime.specs import ContainerSpec, Mount
from orchestrator.runtime.states import ContainerState, Entry, Image, Kind, Link

if TYPE_CHECKING:
    from orchestrator.contract.services import Database, Service

# The engine's default driver may be one that cannot be read back.
_LOG = {"Type": "json-file", "Config": {"max-size": "20m", "max-file": "2"}}
_BINDS = "orch.binds"
"""A label with the source of each bind, by its target, as it was asked for."""
_DESKTOP_PATHS = ("/host_mnt/", "/run/desktop/")
"""Docker Desktop reports a bind's source as its virtual machine has it. Under WSL, that is only a hash of the path."""


def request(spec: ContainerSpec, *, has_selinux: bool) -> Json:
    """The body that creates a container."""
    config: Json = {}
    host: Json = {"Init": spec.init, "LogConfig": _LOG, "ShmSize": spec.shm_bytes}
    if spec.original:
        config = {name: value for name, value in inspection(spec)["Config"].items() if name != "MacAddress"}
        host = dict(inspection(spec)["HostConfig"])
    elif spec.options:
        config = config_of(spec.options)
        host |= host_config_of(spec.options)
    config |= _given(StopSignal=spec.stop_signal, StopTimeout=spec.stop_seconds)
    config |= _given(Tty=spec.terminal, OpenStdin=spec.terminal)
    config |= {
        "Image": spec.image,
        "Entrypoint": spec.entrypoint,
        "Cmd": spec.command,
        "User": spec.user,
        "WorkingDir": spec.workdir,
        "Env": [f"{name}={value}" for name, value in spec.variables.items()],
        "Labels": {**config.get("Labels", {}), **spec.labels},
        "ExposedPorts": {f"{port}/tcp": {} for port in spec.ports},
    }
    # Docker Desktop's own labels describe the container that the spec was read from.
    config["Labels"] = {
        name: value for name, value in config["Labels"].items() if not name.startswith("desktop.docker.io/")
    }
    if binds := {mount.target: mount.source for mount in spec.mounts if mount.kind == "bind"}:
        config["Labels"][_BINDS] = json.dumps(binds)
    memory = dict.fromkeys(spec.in_memory, "mode=1777") | (host.get("Tmpfs") or {})
    mounted = {mount.target for mount in spec.mounts}
    host |= {
        "Tmpfs": {path: options for path, options in memory.items() if path not in mounted},
        "Mounts": list(map(_mount_request, spec.mounts)),
        "NetworkMode": spec.network,
        "PortBindings": {
            f"{port}/tcp": [{"HostIp": spec.address, "HostPort": str(number or "")}]
            for port, number in spec.ports.items()
        },
    }
    # SELinux denies a container the user's files. The other way out, relabelling them, would change the worktree.
    if has_selinux:
        host["SecurityOpt"] = sorted({*(host.get("SecurityOpt") or ()), "label=disable"})
    links = {}
    if spec.hosts and spec.network == "none":  # Those that share its loopback then reach it by name.
        host["ExtraHosts"] = [f"{name}:127.0.0.1" for name in spec.hosts]
    elif spec.hosts:
        links[spec.network] = {"NetworkID": spec.network_id, "Aliases": list(spec.hosts)}
    return config | {"HostConfig": host, "NetworkingConfig": {"EndpointsConfig": links}}


def config_of(options: "Service | Database") -> Json:
    """The `Config` entries for the contract's keys that are set."""
    return _given(
        Hostname=options.hostname,
        Labels=dict(options.labels),
        StopTimeout=options.stop_grace_period and math.ceil(options.stop_grace_period),
        StopSignal=getattr(options, "stop_signal", None),
        Tty=getattr(options, "tty", None),
        OpenStdin=getattr(options, "stdin_open", None),
    )


def host_config_of(options: "Service | Database") -> Json:
    """The `HostConfig` entries for the contract's keys that are set."""
    limits = {
        name: limit if isinstance(limit, dict) else {"soft": limit, "hard": limit}
        for name, limit in options.ulimits.items()
    }
    init = getattr(options, "init", None)
    return ({"Init": init} if isinstance(init, bool) else {}) | _given(
        Memory=options.mem_limit,
        NanoCpus=int((options.cpus or 0) * 1e9),
        ShmSize=options.shm_size,
        Tmpfs=dict(entry.partition(":")[::2] for entry in options.tmpfs),
        CapDrop=list(options.cap_drop),
        CapAdd=list(options.cap_add),
        SecurityOpt=list(options.security_opt),
        Sysctls=dict(options.sysctls),
        Ulimits=[{"Name": name, "Soft": limit["soft"], "Hard": limit["hard"]} for name, limit in limits.items()],
        PidsLimit=options.pids_limit,
        MemoryReservation=options.mem_reservation,
        Dns=list(options.dns),
        ExtraHosts=[f"{name}:{address}" for name, address in options.extra_hosts.items()],
        LogConfig=options.logging and {"Type": options.logging.driver, "Config": dict(options.logging.options)},
        ReadonlyRootfs=getattr(options, "read_only", None),
    )


def entry(kind: Kind, document: Json) -> Entry:
    """From an item of a list, or an inspection. A linked container has further names, each under its parent's."""
    name = document.get("Name") or min(document.get("Names") or [""], key=lambda name: name.count("/"))
    labels = document.get("Labels") or (document.get("Config") or {}).get("Labels") or {}
    state = document.get("State", "")
    status = state["Status"] if isinstance(state, dict) else state
    return Entry(kind, document.get("Id") or name, name.lstrip("/"), labels, status, document.get("ImageID", ""))


def container(document: Json) -> ContainerState:
    state = document["State"]
    network = document["NetworkSettings"]
    test, *words = (document["Config"].get("Healthcheck") or {}).get("Test") or ["NONE"]
    return ContainerState(
        id=document["Id"],
        name=document["Name"].lstrip("/"),
        spec=_spec(document),
        status=state["Status"],
        exit_code=state["ExitCode"],
        ran_out_of_memory=bool(state.get("OOMKilled")),
        pid=state["Pid"],
        created=nanoseconds(document["Created"]),
        started=max(nanoseconds(state["StartedAt"]), 0),
        started_at=state["StartedAt"],
        finished=max(nanoseconds(state["FinishedAt"]), 0),
        mounts=[_on_our_host(_real_mount(each), document) for each in document["Mounts"]],
        links={name: _link(each) for name, each in network["Networks"].items()},
        published={
            int(port.partition("/")[0]): [(each["HostIp"], int(each["HostPort"])) for each in bindings or ()]
            for port, bindings in (network["Ports"] or {}).items()
            if port.endswith("/tcp")
        },
        health_test=shell.argv(" ".join(words)) if test == "CMD-SHELL" else words,
        is_read_only=document["HostConfig"]["ReadonlyRootfs"],
    )


def image(document: Json) -> Image:
    """From API 1.52, empty keys are left out."""
    config = document.get("Config") or {}
    return Image(
        id=document["Id"],
        tags=document.get("RepoTags") or [],
        labels=config.get("Labels") or {},
        variables=_variables(config),
        volumes=[path.rstrip("/") for path in config.get("Volumes") or ()],
        entrypoint=config.get("Entrypoint") or [],
        command=config.get("Cmd") or [],
        platform=f"{document.get('Os', '')}/{document.get('Architecture', '')}",
        layers=document["RootFS"].get("Layers") or [],
        parent=document.get("Parent") or "",
        bytes=document["Size"],
    )


def subnets(network: Json) -> list[IPv4Network]:
    pools = [pool.get("Subnet", "") for pool in network["IPAM"].get("Config") or ()]
    return [IPv4Network(pool, strict=False) for pool in pools if "." in pool]


def inspection(spec: ContainerSpec) -> Json:
    """The document that a spec was read from."""
    return cast(Json, spec.original)


def _spec(document: Json) -> ContainerSpec:
    config = document["Config"]
    host = document["HostConfig"]
    bindings = {int(port.partition("/")[0]): each[0] for port, each in (host["PortBindings"] or {}).items() if each}
    return ContainerSpec(
        image=document["Image"],
        entrypoint=config.get("Entrypoint") or [""],
        command=config.get("Cmd"),
        user=config.get("User", ""),
        workdir=config.get("WorkingDir", ""),
        variables=_variables(config),
        labels=config.get("Labels") or {},
        mounts=[_on_our_host(_asked_mount(each), document) for each in host.get("Mounts") or ()],
        network=host["NetworkMode"],
        ports={port: int(each["HostPort"] or 0) for port, each in bindings.items()},
        address=next((each["HostIp"] for each in bindings.values()), ""),
        terminal=bool(config.get("Tty") and config.get("OpenStdin")),
        original=document,
    )


def _mount_request(mount: Mount) -> Json:
    """Unlike one of the older `Binds`, a bind fails where its source is missing, instead of making an empty folder."""
    options = {"VolumeOptions": {"NoCopy": not mount.from_image}} if mount.kind == "volume" else {}
    return {"Type": mount.kind, "Source": mount.source, "Target": mount.target, "ReadOnly": mount.read_only, **options}


def _asked_mount(asked: Json) -> Mount:
    from_image = not asked.get("VolumeOptions", {}).get("NoCopy")
    return Mount(asked.get("Source", ""), asked["Target"], asked["Type"], asked.get("ReadOnly", False), from_image)


def _real_mount(found: Json) -> Mount:
    return Mount(found.get("Name") or found.get("Source", ""), found["Destination"], found["Type"], not found["RW"])


def _on_our_host(mount: Mount, document: Json) -> Mount:
    if not mount.source.startswith(_DESKTOP_PATHS):
        return mount
    asked = json.loads((document["Config"].get("Labels") or {}).get(_BINDS) or "{}")
    return replace(mount, source=asked.get(mount.target, mount.source))


def _link(document: Json) -> Link:
    address = IPv4Interface((document["IPAddress"], document["IPPrefixLen"])) if document["IPAddress"] else None
    return Link(document["NetworkID"], address, document["Gateway"])


def _variables(config: Json) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in config.get("Env") or [])


def _given(**entries: Any) -> Json:
    return {key: value for key, value in entries.items() if value}
