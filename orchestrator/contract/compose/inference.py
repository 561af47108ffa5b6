"""Works out a Compose project's facts."""

from collections.abc import Mapping

from orchestrator.contract.compose.facts import ComposeFacts, Conduct
from orchestrator.contract.compose.project import Entries, Project, literal
from orchestrator.contract.compose.service import OWN_VARIABLE, host_names, is_addressed, plain_variables
from orchestrator.contract.compose.syntax import host_of

_LOGIN = ("PGUSER", "PGPASSWORD", "PGDATABASE")


def infer(project: Project, roles: Mapping[str, str], own: Mapping[str, Entries]) -> ComposeFacts:
    """`own` has the contract's keys for each service, which replace the Compose file's."""
    services = {}
    env_files: set[str] = set()
    data_folder = ""
    for name, role in roles.items():
        service = {key: value for key, value in project.services[name].items() if value is not None}
        if "env_file" in own[name]:
            service.pop("env_file", None)
        if role == "db":
            data_folder = literal(project.environment(service).get("PGDATA", ""))
            continue
        env_files.update(project.env_files(service))
        variables = _from_env_files(project, service, roles) | _port(project, service, role, own[name])
        policy = _restart_policy(service)
        may_finish = role != "app" and _may_finish(project, name, roles, service | own[name], policy)
        services[role] = Conduct(variables, may_finish, restarts=policy not in ("", "no", "none"))
    return ComposeFacts(services, frozenset(env_files), data_folder)


def _from_env_files(project: Project, service: Entries, roles: Mapping[str, str]) -> dict[str, str | None]:
    """Compose has already expanded what it would, and a login to the project's own database is meant."""
    given = project.environment(service)
    plain = plain_variables(project, service)
    variables: dict[str, str | None] = {
        name: given.get(name)
        for name, value in plain.items()
        if ("${" in value or name not in given) and not OWN_VARIABLE.fullmatch(name)
    }
    host = host_of("PGHOST", given.get("PGHOST", ""))
    if any(host in host_names(project, name) for name in roles):
        variables |= {name: given[name] for name in _LOGIN if given.get(name)}
    return variables


def _port(project: Project, service: Entries, role: str, own: Entries) -> dict[str, str | None]:
    """An env file's `PORT` stands unless orch chooses the port. A service with no port does not get the app's."""
    if {"port", "ports"} & own.keys() or (role == "app" and not {"ports", "expose"} & service.keys()):
        return {}
    port = project.environment(service).get("PORT") or None
    return {"PORT": port} if port or not (role == "app" or "ports" in service) else {}


def _restart_policy(service: Entries) -> str:
    deployed = service.get("deploy", {}).get("restart_policy", {}).get("condition")
    return str(deployed or service.get("restart", "")).partition(":")[0]


def _may_finish(project: Project, name: str, roles: Mapping[str, str], service: Entries, policy: str) -> bool:
    """A server never may. With no policy, neither may what could be a worker, or what another service needs."""
    is_server = any(map(service.get, ("port", "ports", "expose", "healthcheck")))
    if is_server or not (service.get("command") or service.get("entrypoint")):
        return False
    if any(is_addressed(project, host, roles.keys() - {name}) for host in host_names(project, name)):
        return False
    if policy:
        return policy in ("no", "none", "on-failure")
    app = next(project.services[each] for each, role in roles.items() if role == "app")
    is_needed = any(name in project.services[other].get("depends_on", {}) for other in roles)
    return not (is_needed or "build" in service or service.get("image") == app.get("image"))
