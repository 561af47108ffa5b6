"""Everything that one run decides before it acts. A plan is a value: it changes nothing and calls no engine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from orchestrator.contract.checks import BUILT_IN
from orchestrator.contract.compose.syntax import server_settings
from orchestrator.contract.loader import Loaded
from orchestrator.contract.model import Contract
from orchestrator.contract.steps import FixtureStep
from orchestrator.core import dotenv, secrets
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Container, Mode, Network, ResourceMap
from orchestrator.core.roles import APP, DATABASE, WORKSPACE, object_name
from orchestrator.core.secrets import PLACEHOLDER
from orchestrator.core.settings import Settings
from orchestrator.core.state import SUBFOLDERS, StateFolder
from orchestrator.git.source import Selection, Source
from orchestrator.git.worktree import Worktree
from orchestrator.plan import resource_map, services, variables
from orchestrator.plan.scope import Scope
from orchestrator.plan.services import ServicePlan
from orchestrator.plan.variables import APP_DATABASE, DATABASE_PORT, PGDATA, Credentials, Published

_FOR_CLIENTS = ("PGHOST", "PGHOSTADDR", "PGSERVICE", "PGSSLMODE")
"""From an env file that the app shares. They would lead `psql` in the database's container away from its socket."""
_DATABASE_URL = re.compile(r"[\w+:]+://(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+)?/(?P<name>[^?#]+)")
_DATABASE_SETTING = re.compile(r"(?:^|_)(?:DB|DATABASE|PG|POSTGRES|SQL)")


@dataclass(frozen=True)
class Plan:
    folder: StateFolder
    worktree: Worktree
    loaded: Loaded
    source: Source
    settings: Settings
    mode: Mode
    live: Mapping[str, Published]
    """The services that were there when the run began."""
    taken_ports: frozenset[int]
    random_password: str
    secrets: Mapping[str, str]
    """The values of the `passEnv` variables that are set."""

    @property
    def contract(self) -> Contract:
        return self.loaded.contract

    @cached_property
    def services(self) -> dict[str, ServicePlan]:
        def holds_source(path: str) -> bool:
            return bool(self.source.select([path]).manifest)

        return services.resolve(self.contract, self.loaded.compose, holds_source)

    @property
    def app(self) -> ServicePlan:
        return self.services[APP]

    @property
    def database_hosts(self) -> list[str]:
        return [DATABASE, *self.contract.database.aliases]

    @property
    def has_install(self) -> bool:
        return bool(self.contract.install or self.contract.downloads)

    @property
    def steps(self) -> dict[str, FixtureStep]:
        declared = {"migrate": self.contract.migrate, "seed": self.contract.seed}
        return {name: step for name, step in declared.items() if step}

    @cached_property
    def serving(self) -> list[str]:
        """The services that may use the database on a user's behalf. orch's own variables address every service."""

        def declared(service: ServicePlan) -> dict[str, str]:
            given = self.real.variables(service)
            return {
                name: given[name] for name in given if name not in self.real.own or name in service.spec.environment
            }

        return services.serving(self.services, declared)

    @cached_property
    def app_database(self) -> str:
        """The database that the app is told to use. An init script, or the app itself, may have made it."""
        callers = [self.services[role] for role in self.serving if role in (APP, *self.app.spec.depends_on)]
        for service in callers:
            given = self.real.variables(service)
            url = _DATABASE_URL.match(given.get("DATABASE_URL", ""))
            if "DATABASE_URL" in service.spec.environment and url and url["host"] in self.database_hosts:
                return unquote(url["name"])
            if "PGDATABASE" in service.spec.environment and given.get("PGDATABASE"):
                return given["PGDATABASE"]
        return self.real.credentials.name

    def database_variables(self, scope: Scope) -> dict[str, str]:
        environment = self.contract.database.environment
        result = {name: scope.expand(value) for name, value in environment.items() if name not in _FOR_CLIENTS}
        login = scope.credentials
        if self.app_database != self.real.credentials.name:
            result[APP_DATABASE] = self.app_database
        result |= {"POSTGRES_USER": login.user, "POSTGRES_PASSWORD": login.password, "POSTGRES_DB": login.name}
        return result | {"PGDATA": PGDATA}

    def database_arguments(self, required: Mapping[str, str], image_command: Sequence[str] = ()) -> list[str]:
        """The settings in the image's own command, beneath the contract's, beneath those that orch depends on."""
        declared = self.contract.database
        try:
            settings = server_settings(list(image_command))
        except ValueError as error:
            if "settings" not in declared.given:
                message = f"The command of {declared.image} cannot be used: {error}."
                repair = "Give the settings that it needs under `database.settings`, or `settings: {}` for none."
                raise OrchError("invalid-contract", message, repair) from None
            settings = {}
        settings |= declared.settings | dict(required)
        return [part for name, value in settings.items() for part in ("-c", f"{name}={value}")]

    @cached_property
    def ports(self) -> resource_map.Ports:
        wanted = {role: service.ports for role, service in self.services.items()} | {DATABASE: [DATABASE_PORT]}
        return resource_map.choose_ports(self._name(), wanted, self.live, self.taken_ports)

    def urls(self, *, placeholders: bool = False) -> dict[str, str]:
        name = PLACEHOLDER if placeholders else self.folder.environment
        return {
            role: resource_map.url(name, role, service.scheme, port, port if placeholders else self.ports[role][port])
            for role, service in self.services.items()
            for port in service.ports[:1]
        }

    def resource_map(self) -> ResourceMap:
        hosts = {role: service.hosts for role, service in self.services.items()} | {DATABASE: self.database_hosts}
        volumes = {role for service in self.services.values() for role in service.data.values()}
        volumes |= {WORKSPACE} if self.mode == "copy" else set()
        return ResourceMap(
            network=Network(self._name()),
            containers={role: Container(self._name(role), names, self.ports[role]) for role, names in hosts.items()},
            volumes=sorted(map(self._name, volumes)),
            urls={role: each for role, each in self.urls().items() if each.startswith("http:")},
            paths={"state": str(self.folder.path)} | {each: str(self.folder.path / each) for each in SUBFOLDERS},
        )

    def _name(self, role: str = "") -> str:
        return object_name(self.folder.environment, self.folder.repository, role)

    @cached_property
    def real(self) -> Scope:
        """What this environment's containers see."""
        return self._scope(self.folder.environment, self.random_password, self.secrets, self.urls())

    @cached_property
    def cached(self) -> Scope:
        """What a cached step sees. A database password that the project declares stays: its settings may repeat it."""
        placeholders = dict.fromkeys(self.secrets, PLACEHOLDER)
        scope = self._scope(PLACEHOLDER, PLACEHOLDER, placeholders, self.urls(placeholders=True))
        declared = {scope.credentials.password}
        if self.contract.database.init:  # The scripts may make roles of their own.
            given = self.real.variables(self.app)
            declared |= secrets.among({name: given[name] for name in filter(_DATABASE_SETTING.search, given)})
        return replace(
            scope, withheld=frozenset(each for each in self.file_secrets if not declared & {each, unquote(each)})
        )

    @cached_property
    def secret_files(self) -> dict[str, set[str]]:
        """The env files and dotenv files that hold secrets, with those secrets."""
        unnamed = [name for name in self.dotenv_files if not dotenv.is_example(name)]
        files = {name: dict(dotenv.entries(self.worktree.path / name)) for name in unnamed} | self.env_files
        return {name: found for name, file in files.items() if (found := secrets.among(file))}

    @cached_property
    def file_secrets(self) -> set[str]:
        """As they are written, and as the app gets them once Compose has expanded a `$`."""
        from_files = {name for file in self.app.spec.env_file for name in self.env_files[file]}
        expanded = {name: value for name, value in self.real.variables(self.app).items() if name in from_files}
        return secrets.among(expanded).union(*self.secret_files.values()) - {self.random_password}

    @cached_property
    def withheld(self) -> list[str]:
        """The app's variables whose secrets a cached step does not get."""
        real = self.real.variables(self.app)
        without = replace(self.real, withheld=self.cached.withheld).variables(self.app)
        passed = secrets.among(self.secrets, declared=self.secrets)
        given = {
            name for name, value in real.items() if name not in self.real.own and any(each in value for each in passed)
        }
        return sorted(given | {name for name in real if real[name] != without[name]})

    def _scope(self, environment: str, password: str, values: Mapping[str, str], urls: Mapping[str, str]) -> Scope:
        passed = dict.fromkeys(passed_names(self.contract), "") | dict(values)
        declared = self.contract.database
        password = Scope.expand_in(declared.password or "", passed) or password
        credentials = Credentials(
            Scope.expand_in(declared.user, passed), password, Scope.expand_in(declared.name, passed)
        )
        others = [each for each in self.services.values() if each.ports and each.role != APP and not each.has_source]
        inside = {each.role: f"{each.scheme}://{each.role}:{each.ports[0]}" for each in others}
        own = variables.own(environment, credentials, {**urls, **inside}, self.app.ports[0])
        public = {variables.name_of(role, "PUBLIC_URL"): url for role, url in urls.items() if url.startswith("http:")}
        if clash := sorted(own.keys() & passed.keys()):
            raise OrchError(
                "invalid-contract",
                f"`passEnv` names {clash[0]}, which orch sets itself. The host's value leads elsewhere.",
                f"Take {clash[0]} out of `passEnv`.",
            )
        return Scope(own, passed, values, credentials, self.env_files, public)

    @cached_property
    def env_files(self) -> dict[str, dict[str, str]]:
        names = {name for service in self.services.values() for name in service.spec.env_file}
        accepted = self.loaded.compose.env_files
        return {name: dotenv.read(self.path(name), strict=name not in accepted) for name in sorted(names)}

    def path(self, relative: str) -> Path:
        """A path that the contract names, which no link may lead out of the worktree."""
        resolved = (self.worktree.path / relative).resolve()
        if not resolved.is_relative_to(self.worktree.path):
            raise OrchError(
                "unsafe-target",
                f"{relative} leads to {resolved}, outside the worktree.",
                "Put a copy there instead of the link. `.worktreeinclude` copies it to new worktrees.",
            )
        return resolved

    @cached_property
    def dotenv_files(self) -> list[str]:
        """Those that the app may load by itself, from the root or from where it works."""
        folders = {".", *(each.in_worktree(each.workdir) or "." for each in self.services.values() if each.is_code)}
        folders |= {bind.source for each in self.services.values() if each.is_code for bind in each.binds}
        return dotenv.find(self.worktree.path, folders)

    @cached_property
    def copied(self) -> Selection:
        """What a copy of the worktree holds: the files that a new worktree would have, and those that are mounted."""
        mounted = [bind.source for service in self.services.values() for bind in service.binds]
        return self.source.select(also=[*self.source.included, *mounted])


def passed_names(contract: Contract) -> list[str]:
    return sorted({name for spec in (contract.app, *contract.services.values()) for name in spec.pass_env})


def check_names(contract: Contract) -> list[str]:
    """In the order that they run: isolation comes last, once the app has been used."""
    return [*BUILT_IN[:-1], *(check.name for check in contract.verify), BUILT_IN[-1]]
