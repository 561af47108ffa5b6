"""`doctor`: looks at all that orch needs of this machine, and changes nothing."""

import os
import re
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from orchestrator.checks import browser
from orchestrator.contract.compose.project import compose_program
from orchestrator.contract.loader import load
from orchestrator.contract.locate import NAMES
from orchestrator.contract.model import Contract
from orchestrator.contract.services import Database, Service
from orchestrator.core import egress, settings
from orchestrator.core.egress import Egress
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.failures import explained
from orchestrator.core.paths import summary
from orchestrator.core.records import Record
from orchestrator.git.run import git
from orchestrator.git.worktree import Worktree
from orchestrator.plan import builds, dockerfile
from orchestrator.runtime import endpoints, subnets
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.docker import standins
from orchestrator.runtime.interface import Runtime
from orchestrator.upkeep import gc

OLDEST_GIT = (2, 34)
LOW_DISK = 5 * 10**9
FULL_DISK = 5 * 10**8
FEW_SUBNETS = 10
_PROXY_PORTS = {"http": 80, "https": 443}
_OF_AN_ENGINE = ("storage", "loopback", "engine-disk", "subnets")
_OF_A_CLUSTER = ("rights", "registry", "build-engine")
_HOSTS = 9
"""The addresses that the smallest environment asks for."""


@dataclass
class Finding(Record):
    name: str
    status: Literal["ok", "warning", "failed", "blocked"]
    """`failed` keeps `orch up` from working here. `blocked` means that another failure kept it from being checked."""
    message: str
    repair: str | None = None
    code: Code | None = None


@dataclass
class Diagnosis(Record):
    """The result of `doctor`."""

    status: Literal["ok", "warning", "failed"]
    checks: list[Finding] = field(default_factory=list)


def examine(folder: Path | None = None) -> Diagnosis:
    """Runs every check, whichever fail."""
    machine = _Machine(folder or Path.cwd())
    with closing(machine):
        findings = [_run("engine", machine.reach), *(_run(name, check) for name, check in machine.checks().items())]
    found = list(filter(None, findings))
    statuses = {finding.status for finding in found}
    if "failed" in statuses:
        return Diagnosis("failed", found)
    return Diagnosis("warning" if "warning" in statuses else "ok", found)


@dataclass(frozen=True)
class _Warning:
    message: str
    repair: str


class _Blocked(Exception):
    """Names the check that has to pass first."""


_Check = Callable[[], str | _Warning | None]
"""Says what is well, warns, raises `OrchError`, or gives None where it does not apply."""


def _run(name: str, check: _Check) -> Finding | None:
    try:
        outcome = check()
    except _Blocked as cause:
        return Finding(name, "blocked", f"It cannot be checked until `{cause}` is fixed.")
    except Exception as cause:
        error = explained(cause)
        return Finding(name, "failed", error.message, error.repair, error.code)
    if isinstance(outcome, _Warning):
        return Finding(name, "warning", outcome.message, outcome.repair)
    return Finding(name, "ok", outcome) if outcome else None


class _Machine:
    """Each check keeps what later ones need."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reached: Runtime | None = None
        self._contract: Contract | None = None
        self._settings: settings.Settings | None = None
        self._needs_compose = False

    def checks(self) -> dict[str, _Check]:
        """Those that follow `reach`."""
        every: dict[str, _Check] = {
            "rights": self._rights,
            "registry": lambda: f"{self._cluster.check_registry()} answers.",
            "build-engine": self._build_engine,
            "storage": self._storage,
            "loopback": self._loopback,
            "engine-disk": self._engine_disk,
            "git": self._git,
            "state": self._state,
            "settings": self._read_settings,
            "certificates": self._certificates,
            "proxy": self._proxy,
            "contract": self._read_contract,
            "compose": self._compose,
            "images": self._images,
            "browser": self._browser,
            "subnets": self._subnets,
            "leftovers": self._leftovers,
        }
        passed_over = _OF_AN_ENGINE if isinstance(self._reached, Cluster) else _OF_A_CLUSTER
        return {name: check for name, check in every.items() if name not in passed_over}

    def close(self) -> None:
        if self._reached:
            self._reached.close()

    @property
    def _engine(self) -> Runtime:
        if not self._reached:
            raise _Blocked("engine")
        return self._reached

    @property
    def _known(self) -> settings.Settings:
        if not self._settings:
            raise _Blocked("settings")
        return self._settings

    @cached_property
    def _root(self) -> Path:
        """Without a working git, which has a check of its own, the contract is looked for right here."""
        with suppress(OrchError):
            return Worktree.at(self._folder).path
        return self._folder

    def reach(self) -> str:
        with closing(endpoints.connect()) as runtime:
            version = runtime.info.version
        self._reached = runtime
        return f"Version {version} at {runtime.url}."

    @property
    def _cluster(self) -> Cluster:
        assert isinstance(self._reached, Cluster)
        return self._reached

    def _rights(self) -> str:
        if missing := self._cluster.missing_rights():
            message = f"In this namespace you may not {summary(missing, 6)}."
            raise OrchError(
                "engine-failed", message, "Ask for the Role in orch's compose-templates/kubernetes/role.yml."
            )
        return "You have all that orch needs in the namespace."

    def _build_engine(self) -> str | _Warning:
        url = self._cluster.build_engine.url
        if self._cluster.can_build:
            return f"{url} builds what the registry lacks."
        return _Warning(f"No engine answers at {url}, so only what the registry has can be used.", "Start Docker.")

    def _storage(self) -> str | _Warning:
        driver = self._engine.info.storage
        if self._engine.info.is_slow:
            return _Warning(
                f"The storage driver is {driver}, on which each install and build step takes seconds.",
                "Use overlay2. Under Docker-in-Docker, that takes a volume at /var/lib/docker.",
            )
        return f"The storage driver is {driver}."

    def _loopback(self) -> str | _Warning:
        if self._engine.loopback_is_ours:
            return "Published ports are on this machine's loopback."
        return _Warning(
            "Published ports are on the engine's loopback, not this machine's. orch's own commands use a tunnel.",
            "Reach an app with `orch open` or `orch run`.",
        )

    def _engine_disk(self) -> str | _Warning:
        engine = self._engine
        folder = Path(engine.info.root)
        if engine.loopback_is_ours and os.access(folder, os.F_OK):
            return _room(folder)
        return f"Not measured: the engine's {folder} cannot be seen from here."

    def _git(self) -> str:
        version = git(Path("/"), "--version").removeprefix("git version ")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
            raise OrchError("runtime-missing", f"git {version} is too old.", "Install git 2.34 or later.")
        Worktree.find(self._folder)  # Raises if git does not trust the folder.
        return f"Version {version}."

    def _state(self) -> str | _Warning:
        home = settings.home()
        nearest = next(each for each in (home, *home.parents) if os.access(each, os.F_OK))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            message = f"The state folder is {home}, but {nearest} is not a folder that you can write to."
            raise OrchError("usage", message, "Fix that path, or set ORCH_HOME to another.")
        room = _room(nearest)
        if isinstance(room, str) and any(each.stat().st_mode & 0o077 for each in home.glob("environments")):
            return _Warning(f"Other users can read the logs in {home}.", f"chmod 700 {home / 'environments'}")
        return room if nearest == home or isinstance(room, _Warning) else f"{home} will be made. {room}"

    def _read_settings(self) -> str | _Warning:
        known = settings.Settings.load()
        self._settings = known
        path = settings.settings_path()
        if not known.publish.startswith("127."):
            message = f"Ports are published on {known.publish}, where other environments and machines may reach them."
            return _Warning(message, f"Take `publish` out of {path}.")
        return f"{path} is valid." if path.exists() else f"The defaults apply, as there is no {path}."

    def _certificates(self) -> str | None:
        authorities = Egress.find(self._known, {}).authorities
        if not authorities:
            return None
        files = ", ".join(map(str, egress.bundles(self._known)))
        return f"Installs and builds trust the public roots, and {len(authorities)} more from {files}."

    def _proxy(self) -> str | _Warning | None:
        way = Egress.find(replace(self._known, certificates=""), self._engine.proxies(), self._engine.info.name_of_host)
        repair = f"Name an address that containers reach under `proxy` in {settings.settings_path()}."
        if way.unusable:
            message = f"Containers cannot reach {way.unusable[0]} on this machine's loopback, so they go without it."
            return _Warning(message, repair)
        shown = sorted(set(map(egress.without_login, way.addresses)))
        for address in shown:
            try:
                parts = urlsplit(address)
                host = "localhost" if parts.hostname == self._engine.info.name_of_host else parts.hostname
                socket.create_connection((host, parts.port or _PROXY_PORTS.get(parts.scheme, 1080)), 5).close()
            except (OSError, ValueError) as error:
                return _Warning(f"The proxy {address} does not answer: {error}", repair)
        return f"Installs and builds go through {', '.join(shown)}." if shown else None

    def _read_contract(self) -> str | _Warning:
        try:
            loaded = load(self._root)
        except OrchError as error:
            if error.code == "runtime-missing":
                self._needs_compose = True
                raise _Blocked("compose") from error
            if error.code == "not-found" and not any((self._root / name).exists() for name in NAMES):
                return _Warning(error.message, error.repair)
            raise
        self._contract = loaded.contract
        self._needs_compose = bool(loaded.contract.compose)
        return f"{loaded.path} is valid."

    def _compose(self) -> str | None:
        return f"{compose_program()[0]} runs Compose." if self._needs_compose else None

    def _images(self) -> str | _Warning:
        engine = self._engine
        mapping = self._known.images
        names = sorted(set(_image_names(self._contract, self._root) if self._contract else standins.DEFAULTS))
        real = {name: mapping.get(name, name) for name in names}
        stores = [engine, engine.build_engine] if isinstance(engine, Cluster) and engine.can_build else [engine]
        absent = [name for name in names if not any(store.image(real[name]) for store in stores)]
        if not absent:
            return ", ".join(name if real[name] == name else f"{name} (as {real[name]})" for name in names) + "."
        buildable = [name for name in absent if name in standins.recipes()]
        build = " ".join(["orch images build", *buildable])
        if lost := [real[name] for name in absent if real[name].startswith("localhost/")]:
            message = f"The engine lacks {summary(lost)}, which no registry has."
            raise OrchError("runtime-missing", message, build if buildable else "Build it, or name another image.")
        return _Warning(
            f"The engine lacks {summary([real[name] for name in absent])}, so `orch up` will need a registry.",
            f"Run `docker pull {real[absent[0]]}`" + (f"; with no registry, `{build}`." if buildable else "."),
        )

    def _browser(self) -> str | _Warning:
        try:
            return f"{browser.require()}"
        except OrchError as error:
            if self._contract and any(check.browser for check in self._contract.verify):
                raise
            return _Warning(f"{error.message} `orch screenshot` will not work.", error.repair)

    def _subnets(self) -> str | _Warning:
        used = subnets.host_routes() + self._engine.subnets()
        free = sum(1 for _ in subnets.candidates("", self._known.subnets, _HOSTS, used))
        repair = f"Run `orch gc`, or name another range under `subnets` in {settings.settings_path()}."
        if not free:
            raise OrchError("engine-failed", "No subnet is free: the ranges are in use, or routed elsewhere.", repair)
        return _Warning(f"Only {free} subnets are free.", repair) if free < FEW_SUBNETS else f"{free} are free."

    def _leftovers(self) -> str | _Warning:
        _ = self._engine
        items = gc.collect(dry_run=True).items
        kinds = ("environment", "state-folder", "leftovers", "drill", "engine")
        if left := [f"{item.name} ({item.reason})" for item in items if item.kind in kinds]:
            return _Warning(f"{summary(left, 3)}.", "orch gc --dry-run")
        return "None."


def _room(folder: Path) -> str | _Warning:
    free = shutil.disk_usage(folder).free
    message = f"{folder} has {free / 1e9:.1f} GB free."
    repair = "Run `orch gc`, or free some space there."
    if free < FULL_DISK:
        raise OrchError("disk-full", message, repair)
    return _Warning(message, repair) if free < LOW_DISK else message


def _image_names(contract: Contract, root: Path) -> Iterator[str]:
    services: list[Database | Service] = [contract.database, contract.app, *contract.services.values()]
    for service in services:
        if build := service.build:
            yield from dockerfile.base_images(builds.read_dockerfile(root.joinpath, build), build.args)
        elif service.image:
            yield service.image
