"""The contract's services with their defaults worked out: what each mounts, publishes and waits for. Pure."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from orchestrator.contract.compose.facts import ComposeFacts, Conduct
from orchestrator.contract.compose.syntax import host_of
from orchestrator.contract.model import Contract
from orchestrator.contract.services import Service
from orchestrator.core import paths
from orchestrator.core.identity import digest
from orchestrator.core.roles import APP, DATA_PREFIX, DATABASE

WORKSPACE_PATH = "/workspace"
_INHERITED = ("image", "build", "entrypoint", "workspace", "working_dir", "user", "volumes", "watch", "platform")
_DEPENDENCY_FOLDER = re.compile(
    r"/(?:node_modules|bower_components|\.?venv|(?:site|dist)-packages|__pypackages__|vendor|(?:vendor|local)/bundle)/?$"
)
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "GEM_HOME", "GEM_PATH", "BUNDLE_PATH", "VIRTUAL_ENV")
_WELL_KNOWN = {
    "redis": ("redis", 6379),
    "valkey": ("redis", 6379),
    "memcached": ("memcached", 11211),
    "rabbitmq": ("amqp", 5672),
    "mongo": ("mongodb", 27017),
    "nats": ("nats", 4222),
}
_SCHEMES = {port: scheme for scheme, port in _WELL_KNOWN.values()} | {25: "smtp", 1025: "smtp", 3306: "mysql"}


@dataclass(frozen=True)
class Bind:
    source: str
    """A path in the worktree."""
    target: str
    read_only: bool = False


@dataclass(frozen=True)
class ServicePlan:
    role: str
    spec: Service
    has_app_image: bool
    is_code: bool
    """It runs the project's code, so it gets orch's variables. The others are sidecars."""
    ports: list[int]
    """The main one is first."""
    scheme: str
    workdir: str
    binds: list[Bind]
    data: dict[str, str]
    """The roles of its data volumes, by where they are mounted."""
    dependencies: dict[str, str]
    """Its volumes of installed packages, which are no data: what each is shared by, by where it is mounted."""
    outputs: list[str]
    """Folders beneath a bind that keep what the image has there, and hide what the host has."""
    conduct: Conduct

    @property
    def image_owner(self) -> str:
        """The role that its image is named after."""
        return APP if self.has_app_image else self.role

    @property
    def hosts(self) -> list[str]:
        return [self.role, *self.spec.aliases]

    @property
    def has_source(self) -> bool:
        """Whether it has the project's files, and not merely the app's image."""
        return self.is_code and bool(self.binds or self.spec.build)

    @property
    def runs_as_host_user(self) -> bool:
        return self.is_code and not self.spec.user and any(not bind.read_only for bind in self.binds)

    @property
    def places(self) -> list[tuple[str, str]]:
        """Pairs of a path in the worktree and where it is in the container."""
        return [(bind.source, bind.target) for bind in self.binds]

    def user(self, host_user: tuple[int, int]) -> str:
        return "{}:{}".format(*host_user) if self.runs_as_host_user else self.spec.user or ""

    def in_worktree(self, target: str) -> str | None:
        """The worktree's path that a bind shows at `target`, other than the bind's own root."""
        for bind in sorted(self.binds, key=lambda bind: -len(bind.target)):
            if rest := paths.beneath(target, bind.target):
                return posixpath.normpath(posixpath.join(bind.source, rest))
        return None


def resolve(contract: Contract, compose: ComposeFacts, holds_source: Callable[[str], bool]) -> dict[str, ServicePlan]:
    """`holds_source` tells a path with files of the project from one that a sidecar keeps its data in."""
    found = [
        _service(role, spec, contract, compose.services.get(role, Conduct()), holds_source)
        for role, spec in {APP: contract.app, **contract.services}.items()
    ]
    return {service.role: _with_dependencies(service, found, contract) for service in found}


def sharing(services: Iterable[ServicePlan], role: str) -> list[tuple[ServicePlan, str]]:
    """The services that mount a data volume, and where. Those of the project's code come first."""
    found = [(service, target) for service in services for target, each in service.data.items() if each == role]
    return sorted(found, key=lambda pair: not pair[0].is_code)


def is_dependency_folder(service: ServicePlan, target: str) -> bool:
    return service.is_code and bool(_DEPENDENCY_FOLDER.search(target))


def backing(services: Mapping[str, ServicePlan], *, with_database: bool) -> list[str]:
    """The sidecars that can start before any of the project's code does."""

    def can_start(role: str) -> bool:
        if role == DATABASE:
            return with_database
        return not services[role].is_code and all(map(can_start, services[role].spec.depends_on))

    return list(filter(can_start, services))


def serving(services: Mapping[str, ServicePlan], variables: Callable[[ServicePlan], Mapping[str, str]]) -> list[str]:
    """The services that may use the database on a user's behalf, the app first.

    They are the project's servers, and what those depend on or address, such as an API or a pooler. One that runs once
    does not count, nor does a worker that nothing calls: the app may be on SQLite all the same.
    """
    lasting = {role: each for role, each in services.items() if not (each.spec.once or each.conduct.may_finish)}
    found = [APP, *(role for role, each in lasting.items() if role != APP and each.is_code and each.ports)]
    for role in found:
        service = services[role]
        hosts = {host_of(name, value) for name, value in variables(service).items()}
        called = [name for name, each in lasting.items() if name in service.spec.depends_on or hosts & {*each.hosts}]
        found += [name for name in called if name not in found]
    return found


def data_role(*name: str) -> str:
    """The role of a named volume, or of the one that a service has at a path."""
    return DATA_PREFIX + (name[0] if len(name) == 1 else f"{name[0]}.{digest(*name)[:8]}")


def _service(
    role: str, spec: Service, contract: Contract, conduct: Conduct, holds_source: Callable[[str], bool]
) -> ServicePlan:
    app = contract.app
    is_worker = role != APP and not (spec.image or spec.build)
    if is_worker:
        spec = _as_worker(spec, app)
    if conduct.variables:
        spec = spec.model_copy(update={"environment": {**conduct.variables, **spec.environment}})
    has_workspace = role == APP or is_worker if spec.workspace is None else spec.workspace
    has_app_image = (spec.image, spec.build) == (app.image, app.build)
    is_code = has_app_image or has_workspace or spec.build is not None

    workdir = spec.working_dir or ""
    binds = []
    data = {}
    anonymous = []
    if has_workspace:
        workdir = posixpath.normpath(posixpath.join(WORKSPACE_PATH, workdir))
        root = workdir if paths.beneath(workdir, WORKSPACE_PATH) is None else WORKSPACE_PATH
        binds = [Bind(".", root)] if all(volume.target != root for volume in spec.volumes) else []
    for volume in spec.volumes:
        if volume.type == "bind" and volume.source and (is_code or volume.read_only or holds_source(volume.source)):
            binds.append(Bind(volume.source, volume.target, volume.read_only))
        elif volume.type == "volume" and volume.source:
            data[volume.target] = data_role(volume.source)
        elif volume.type != "tmpfs":
            anonymous.append(volume.target)
    outputs = [target for target in anonymous if any(paths.beneath(target, bind.target) for bind in binds)]
    data |= {target: data_role(role, target) for target in anonymous if target not in outputs}
    if has_app_image and contract.install:
        outputs += [each for each in _places(contract.install.outputs, binds) if each not in (*outputs, *data)]

    port = spec.port or _default_port(role, spec)
    ports = [port, *spec.ports] if port else []
    scheme = spec.scheme or _SCHEMES.get(port or 0, "http")
    # A stock image that works in a folder of the project, such as `node` in ./api, runs the project's code too.
    is_code |= any(not bind.read_only and paths.beneath(workdir, bind.target) is not None for bind in binds)
    service = ServicePlan(role, spec, has_app_image, is_code, ports, scheme, workdir, binds, data, {}, outputs, conduct)
    beneath = {target: data_role(service.image_owner, service.in_worktree(target) or target) for target in outputs}
    return replace(service, data=data | beneath)


def _with_dependencies(service: ServicePlan, everyone: list[ServicePlan], contract: Contract) -> ServicePlan:
    """Tells dependencies from data. A volume that several images share is data, as no one image fills it."""
    installed = list(_places(contract.install.outputs, service.binds)) if contract.install else []
    image = (service.spec.image, service.spec.build)
    dependencies = {}
    for target, role in service.data.items():
        users = sharing(everyone, role)
        has_one_image = all((each.spec.image, each.spec.build) == image for each, _ in users)
        has_packages = any(
            is_dependency_folder(each, folder) or (folder in installed and _is_searched(each, folder))
            for each, folder in users
        )
        if has_one_image and has_packages:
            dependencies[target] = role
    data = {target: role for target, role in service.data.items() if target not in dependencies}
    return replace(service, data=data, dependencies=dependencies)


def _is_searched(service: ServicePlan, folder: str) -> bool:
    """Whether the service's variables have it load code from there."""
    entries = ":".join(service.spec.environment.get(name) or "" for name in _SEARCH_PATHS).split(":")
    places = [posixpath.normpath(posixpath.join(service.workdir, entry)) for entry in entries]
    return any(paths.beneath(place, folder) is not None for place in places)


def _as_worker(spec: Service, app: Service) -> Service:
    inherited = {name: getattr(app, name) for name in _INHERITED if name not in spec.given}
    added = {
        "env_file": app.env_file + spec.env_file,
        "environment": app.environment | spec.environment,
        "pass_env": app.pass_env + spec.pass_env,
    }
    return spec.model_copy(update=inherited | added)


def _places(names: list[str], binds: list[Bind]) -> Iterator[str]:
    for name in names:
        for bind in binds:
            if rest := paths.beneath(name, bind.source):
                yield posixpath.join(bind.target, rest)


def _default_port(role: str, spec: Service) -> int | None:
    if role == APP:
        return 8000
    program = (spec.image or "").rpartition("/")[2].partition(":")[0]
    return _WELL_KNOWN[program][1] if program in _WELL_KNOWN and not (spec.command or spec.entrypoint) else None
