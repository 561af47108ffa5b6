"""One Compose service in the contract's terms."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from orchestrator.contract.compose import mounts, syntax
from orchestrator.contract.compose.mounts import only
from orchestrator.contract.compose.options import Options, ServiceOptions
from orchestrator.contract.compose.project import Entries, Project, literal
from orchestrator.contract.compose.syntax import host_of
from orchestrator.core import dotenv

MERGED = ("build", "environment", "depends_on", "settings", "init")
"""The mappings that the contract adds to. Any other key of its own replaces the Compose file's."""

DEBUG_PORTS = (1234, 2345, 5005, 5678, 9003, 9229, 24678, 35729, 40000)

_NOT_ISOLATED = (
    "privileged network_mode pid ipc uts userns_mode cgroup cgroup_parent devices device_cgroup_rules gpus "
    "external_links use_api_socket"
)
_FOR_SWARM = ("labels", "placement", "endpoint_mode", "update_config", "rollback_config")
"""Under `deploy`. Compose, too, does nothing with them."""
_RESOURCES = {
    "limits": {"memory": "mem_limit", "cpus": "cpus", "pids": "pids_limit"},
    "reservations": {"memory": "mem_reservation", "cpus": ""},  # Compose itself reserves no CPUs.
}
OWN_VARIABLE = re.compile(r"DATABASE_URL|PG(HOST|PORT|USER|PASSWORD|DATABASE|SSLMODE)|PORT|APP_URL")


def host_names(project: Project, name: str) -> list[str]:
    """Every name that the service answers to under Compose."""
    service = project.services[name]
    names = [name, service.get("container_name"), service.get("hostname")]
    names += [alias for network in service.get("networks", {}).values() for alias in (network or {}).get("aliases", [])]
    links = [link.partition(":") for other in project.services.values() for link in other.get("links", [])]
    return list(dict.fromkeys(filter(None, names + [alias for target, _, alias in links if target == name])))


def is_addressed(project: Project, host: str, by: Iterable[str]) -> bool:
    """Whether a variable of one of those services points at the host."""
    for name in by:
        service = project.services[name]
        variables = service.get("environment", {})
        with suppress(ValueError):  # A bad `env_file` is reported with its own service.
            variables = project.environment(service)
        if any(host_of(variable, value or "") == host for variable, value in variables.items()):
            return True
    return False


def plain_variables(project: Project, service: Entries) -> dict[str, str]:
    """The service's env files as orch reads them."""
    files = [dotenv.read(project.root / file, strict=False) for file in project.env_files(service)]
    return {name: value for file in files for name, value in file.items()}


class Translation:
    """`result` is the service as a contract would have it, and `refused` the reason for each key that it cannot."""

    options: type[Options] = ServiceOptions

    def __init__(self, project: Project, name: str, own: Entries, roles: Mapping[str, str]) -> None:
        self.project = project
        self.roles = roles
        self._is_app = roles[name] == "app"
        self.service = {
            key: value
            for key, value in project.services[name].items()
            if value is not None and not key.startswith("x-") and (key not in own or key in MERGED)
        }
        if "image" in own:
            self.service.pop("build", None)
        self.result: Entries = {}
        self.refused: dict[str, str] = {}
        self.translate()

    def translate(self) -> None:
        for key, value in self.service.items():
            try:
                if not self._is_scoped_away(key, value):
                    self._translate_key(key, value)
            except ValueError as error:
                self.refused[key] = str(error)

    def _is_scoped_away(self, key: str, value: Any) -> bool:
        """Whether the key asks for nothing that an environment's own network and life cycle do not give."""
        match key, value:
            case "container_name" | "links" | "profiles" | "restart" | "attach" | "label_file", _:
                return True
            case "networks", _:
                for name, attachment in value.items():
                    only(attachment or {}, "aliases", "priority", "gw_priority")
                    declared = self.project.model.get("networks", {}).get(name) or {}
                    if declared.get("driver", "bridge") not in ("bridge", "overlay") or declared.get("name") == "host":
                        raise ValueError(f"`{name}` is the host's network or a part of it, so it cannot be isolated")
                return True
            case ("network_mode", "bridge" | "default") | ("ipc" | "cgroup", "private") | ("privileged", False):
                return True
            case ("scale", 1) | ("pull_policy", "missing" | "if_not_present" | "build"):
                return True
        return False

    def _translate_key(self, key: str, value: Any) -> None:
        match key:
            case "image":
                if "build" not in self.service:  # Otherwise it is only a tag, which worktrees would overwrite.
                    self.result[key] = literal(value)
            case "build":
                self.result[key] = self._build(value)
            case "command" | "entrypoint":
                if value or key == "entrypoint":
                    self.result[key] = value or [""]  # The engine's way to clear the image's entrypoint.
            case "environment" | "env_file":
                self.result[key] = self._environment() if key == "environment" else self._env_files()
            case "ports":
                ports = sorted(syntax.ports(value), key=DEBUG_PORTS.__contains__)
                self.result[key] = ports
                if ports and ports[0] in DEBUG_PORTS and not self._is_app:
                    self.result["port"] = None  # Nothing listens there until someone debugs.
            case "expose":
                if self._is_app and "ports" not in self.service:
                    self.result["ports"] = syntax.ports([port for port in value if "udp" not in str(port)][:1])
            case "volumes":
                for entry in value:
                    if entry.get("tmpfs"):
                        self._add("tmpfs", [mounts.tmpfs(entry)])
                    else:
                        self._add("volumes", [mounts.volume(self.project, entry)])
            case "secrets" | "configs":
                self._add("volumes", [mounts.granted(self.project, key, entry) for entry in value])
            case "develop":
                self._add("volumes", mounts.synced(self.project, self.service))
            case "tmpfs":
                self._add(key, literal(syntax.listed(value)))
            case "healthcheck":
                if "test" in value or value.get("disable"):
                    self.result[key] = {name: item for name, item in value.items() if item != "0s"}
            case "depends_on":
                self.result[key] = {
                    self.roles[name]: {"condition": dependency["condition"]}
                    for name, dependency in value.items()
                    if name in self.roles
                }
            case "deploy":
                self._deploy(value)
            case "user":
                if value.strip(":"):  # `${UID}:${GID}` with neither set means the host's user, which is the default.
                    self.result[key] = literal(value)
            case "working_dir":
                self.result[key] = literal(value)
            case _:
                self._option(key, literal(value))

    def _option(self, key: str, value: Any) -> None:
        if key not in self.options.model_fields:
            raise ValueError("it cannot be isolated" if key in _NOT_ISOLATED.split() else "orch does not honour it")
        if key == "labels":  # Like a fixed host port: the user's own proxy would route to this copy too.
            value = {name: text for name, text in value.items() if not name.startswith("traefik.")}
        if key == "stop_grace_period" and value == "0s":
            value = "1ms"
        self.options.read({key: value})
        self.result[key] = value

    def _add(self, key: str, entries: list[Any]) -> None:
        if entries:
            self.result.setdefault(key, []).extend(entries)

    def _build(self, build: Entries) -> Entries:
        only(build, "context", "dockerfile", "args", "target", "tags", "cache_from")
        if not build["context"].startswith("/"):
            raise ValueError("its context is not a folder of the worktree")
        context = self.project.path(build["context"])
        dockerfile = self.project.path(posixpath.join(build["context"], build.get("dockerfile", "Dockerfile")))
        args = {name: value for name, value in build.get("args", {}).items() if value is not None}
        literal(args)  # Refuses a secret, which the image would keep.
        return {
            "context": context,
            "dockerfile": posixpath.relpath(f"/{dockerfile}", f"/{context}"),
            "args": args,
            "target": literal(build.get("target")),
        }

    def _deploy(self, deploy: Entries) -> None:
        only(deploy, "resources", "replicas", "restart_policy", "mode", *_FOR_SWARM)
        if deploy.get("replicas", 1) != 1:
            raise ValueError("orch runs one container for each service, so it does not honour `replicas`")
        for part, keys in _RESOURCES.items():
            given = deploy.get("resources", {}).get(part, {})
            only(given, *keys)
            self.result |= {key: given[name] for name, key in keys.items() if key and name in given}

    def _env_files(self) -> list[str]:
        """The files stay files, so their secrets stay out of the model. Only what would change in meaning is lifted:
        a value that Compose expands, and an address that one of orch's own variables would replace."""
        plain = plain_variables(self.project, self.service)
        lifted = {
            name: value
            for name, value in self.project.environment(self.service).items()
            if (name.endswith("_URL") and self._is_service(name, value))
            or (value != plain.get(name, "").replace("$", "$$") and not OWN_VARIABLE.fullmatch(name))
        }
        self.result["environment"] = lifted | self._environment()
        return self.project.env_files(self.service)

    def _environment(self) -> dict[str, str]:
        declared = {
            name: value
            for name, value in self.service.get("environment", {}).items()
            if value is not None and not self._is_overridden(name, value)
        }
        return {**self.result.get("environment", {}), **declared}

    def _is_overridden(self, name: str, value: str) -> bool:
        """Whether orch's own variable is the better one: this one is blank, or names a database outside."""
        if not OWN_VARIABLE.fullmatch(name):
            return False
        outside = name == "PGHOST" or (name == "DATABASE_URL" and value.startswith("postg"))
        return not value or (outside and not self._is_service(name, value))

    def _is_service(self, name: str, value: str) -> bool:
        host = host_of(name, value)
        return any(host in host_names(self.project, other) for other in self.roles)
