"""Finds settings that would lead a service to a Postgres other than its own."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from orchestrator.core import dotenv
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP
from orchestrator.plan.plan import Plan
from orchestrator.plan.services import ServicePlan

_URL = re.compile(
    r"""(?i)\b(?:postgres(?:ql)?|postgis|psql|pgsql|pg|ecto)(?:\+\w+)?:(?://(?:[^/\s]*@)?([^/?\s"';]*))?(?=([^\s"']*))"""
)
_PAIR = re.compile(r"""(?i)(?:^|[\s?&;:"'])(?:pg)?(?:host|hostaddr|server|servername)\s*=\s*['"]?([^\s&;'"]+)""")
_POSTGRES_PAIRS = re.compile(
    r"(?i)\b(dbname|hostaddr|sslmode)\s*=|\bport\s*=\s*'?5432\b|(?<![\w-])host\s*=.*\b(database|user|username)\s*="
)
_HOST_VARIABLE = re.compile(
    r"(?i)(\w+_)?(PG|POSTGRES(QL)?|DB|DATABASE)_?((READ|WRITE|REPLICA|PRIMARY)_)?(HOSTS?|HOSTNAME|HOSTADDR|SERVER|ADDR)"
)
_OTHER_KIND = re.compile(r"(?i)mysql|maria|mongo|redis|influx|dynamo|couch|mssql|sqlsrv|oracle|clickhouse|vector|graph")
_IN_CONTAINER = re.compile(r"localhost|127\.[\d.]+|::1|0\.0\.0\.0|/.*")


def refuse_other_databases(plan: Plan) -> None:
    """Judges what each container is given, then what it may load. Dotenv loaders leave a variable that is set alone."""
    for service in plan.services.values():
        given = plan.real.variables(service)
        for name, value in given.items():
            _judge(plan, service, name, value, _origin(plan, service, name), may_be_local=not service.is_code)
        for file in _loadable(plan, service):
            loaded = dotenv.as_loaded(plan.worktree.path / file, given)
            for name in loaded.keys() - given.keys():
                _judge(plan, service, name, loaded[name], f"{file}, which {service.role} may load,")


def refuse_in_image(plan: Plan, service: ServicePlan, in_image: Mapping[str, str]) -> None:
    """Judges the image's own `ENV`, as far as the container keeps it."""
    for name in sorted(in_image.keys() - plan.real.variables(service).keys()):
        _judge(plan, service, name, in_image[name], f"The image of {service.role}", may_be_local=True)


def hosts_in(name: str, value: str) -> Iterator[str]:
    """The Postgres hosts that a variable names: in URLs and their queries, in key=value strings, or by itself."""
    urls = _URL.findall(value)
    lists = [authority for authority, _ in urls]
    lists += [each for _, rest in urls for each in _PAIR.findall(rest)]
    if not _OTHER_KIND.search(f"{name} {value.partition(':')[0] if ':' in value else ''}"):
        if "://" not in value and _POSTGRES_PAIRS.search(value):
            lists += _PAIR.findall(value)
        elif not urls and _HOST_VARIABLE.fullmatch(name):
            lists.append(value)
    for address in (each.strip() for hosts in lists for each in unquote(hosts).split(",")):
        with_port = re.fullmatch(r"\[(.*)\](?::.*)?|([^:]*):[^:]*", address)
        host = (with_port[1] or with_port[2]) if with_port else address
        if host and not re.search(r"[${<]", host):
            yield host.lower()


def _judge(plan: Plan, service: ServicePlan, name: str, value: str, origin: str, *, may_be_local: bool = False) -> None:
    """`may_be_local` allows loopback and sockets, for variables that `orch run` never takes to the host."""
    own = {host.lower() for each in plan.services.values() for host in (*each.hosts, *plan.database_hosts)}
    for host in hosts_in(name, value):
        if host not in own and not (may_be_local and _IN_CONTAINER.fullmatch(host)):
            inside = "${PGHOST}" if _HOST_VARIABLE.fullmatch(name) else "${DATABASE_URL}"
            section = APP if service.role == APP else f"services.{service.role}"
            raise OrchError(
                "isolation-failed",
                f"{origin} sets {name} to a Postgres at {host}, which is not this environment's.",
                f'Override it in the contract, under `{section}`: `environment: {{{name}: "{inside}"}}`.',
            )


def _origin(plan: Plan, service: ServicePlan, name: str) -> str:
    if name in service.spec.environment:
        return f"The `environment` of {service.role}"
    if name in service.spec.pass_env and name in plan.secrets:
        return "Your shell, through `passEnv`,"
    return next((file for file in reversed(service.spec.env_file) if name in plan.env_files[file]), "orch")


def _loadable(plan: Plan, service: ServicePlan) -> Iterator[str]:
    """The dotenv files that are in a service's sight. An example counts only if its command names it."""
    command = f"{service.spec.entrypoint} {service.spec.command}"
    for file in plan.dotenv_files if service.is_code else ():
        is_there = plan.mode == "mount" or file in plan.copied.manifest
        is_in_sight = service.role == APP or any(
            bind.source == "." or f"{file}/".startswith(f"{bind.source}/") for bind in service.binds
        )
        if is_there and is_in_sight and (not dotenv.is_example(file) or file.rpartition("/")[2] in command):
            yield file
