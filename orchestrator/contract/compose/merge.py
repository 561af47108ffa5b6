"""Fills a contract's `app`, `services` and `database` from the project's Compose files."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.contract.compose import syntax
from orchestrator.contract.compose.database import DatabaseTranslation, is_postgres
from orchestrator.contract.compose.facts import ComposeFacts
from orchestrator.contract.compose.inference import infer
from orchestrator.contract.compose.project import Entries, Project
from orchestrator.contract.compose.service import MERGED, Translation, host_names, is_addressed
from orchestrator.contract.references import RESERVED
from orchestrator.contract.section import suggest
from orchestrator.core.errors import OrchError
from orchestrator.core.templates import REFERENCE

Refusals = dict[str, dict[str, str]]
"""By Compose service and key, why it cannot be used."""


def merge(document: Entries, root: Path) -> tuple[Entries, ComposeFacts]:
    """The document with its Compose files' services beneath its own. Its `compose` section is already valid."""
    section = document["compose"]
    sections = [_mapping(each) for each in (document.get("app"), *_mapping(document.get("services")).values())]
    pass_env = [str(name) for each in sections if isinstance(each.get("passEnv"), list) for name in each["passEnv"]]
    project = Project(root, section.get("files", []), section.get("profiles", []), pass_env, section.get("exclude", []))
    merged, refusals = translate(document, project)
    roles = _roles(project, section)
    if refusals:
        raise _refuse(refusals, roles)
    own, _ = _own_sections(document, roles)
    return merged, infer(project, roles, {name: _mapping(each) for name, each in own.items()})


def translate(document: Entries, project: Project) -> tuple[Entries, Refusals]:
    roles = _roles(project, document["compose"])
    own, added = _own_sections(document, roles)
    found = {
        name: (DatabaseTranslation if role == "db" else Translation)(project, name, _mapping(own[name]), roles)
        for name, role in roles.items()
    }
    _share_builds(found, own, document["compose"]["app"])
    awaited = {
        role
        for each in found.values()
        for role, dependency in each.result.get("depends_on", {}).items()
        if dependency["condition"] == "service_completed_successfully"
    }
    services: Entries = {}
    for name, role in roles.items():
        result = found[name].result
        result["aliases"] = [alias for alias in host_names(project, name) if alias not in (role, "app", "db")]
        if role != "db":
            result |= {"workspace": False, "passEnv": _references(result)}
            if role in awaited:
                result["once"] = True
        if clash := _clash(project, name, roles):
            found[name].refused["name"] = clash
        services[role] = _overlay(result, own[name], roles)
    merged = document | {_key(role): services.pop(role) for role in ("app", "db") if role in services}
    if isinstance(document.get("services") or {}, dict):  # Otherwise it is left for the model to report.
        merged["services"] = services | {name: _overlay({}, service, roles) for name, service in added.items()}
    return merged, {name: each.refused for name, each in found.items() if each.refused}


def _own_sections(document: Entries, roles: dict[str, str]) -> tuple[Entries, Entries]:
    """What the contract says of each Compose service, and the services that it adds."""
    added = dict(_mapping(document.get("services")))
    own = {name: added.pop(name, added.pop(role, None)) for name, role in roles.items() if role not in ("app", "db")}
    own |= {name: document.get(_key(role)) for name, role in roles.items() if role in ("app", "db")}
    return own, added


def _key(role: str) -> str:
    return "database" if role == "db" else role


def _mapping(value: object) -> Entries:
    return value if isinstance(value, dict) else {}


def _roles(project: Project, section: Entries) -> dict[str, str]:
    """The contract's name for each Compose service that runs."""
    for name in section.get("exclude", []):
        if name not in project.sources.services:
            raise _unknown("exclude", name, project.sources.services)
    running = {
        name: service
        for name, service in project.services.items()
        if name not in section.get("exclude", [])
        and service.get("deploy", {}).get("replicas", service.get("scale")) != 0
    }
    app = section["app"]
    database = section.get("database")
    if not database:
        servers = [name for name, service in running.items() if is_postgres(service) and name != app]
        if len(servers) > 1:
            message = f"The Compose project has several Postgres services: {', '.join(servers)}."
            raise OrchError("invalid-contract", message, "Name the app's own in `compose.database`.")
        database = servers[0] if servers else None
    if app == database:
        raise OrchError("invalid-contract", f"`{app}` cannot be both the app and its database.", "Edit `compose`.")
    for key, name in [("app", app), ("database", database)]:
        if name and name not in running and name in project.sources.services:
            message = f"`compose.{key}` is `{name}`, which is excluded or does not run by default."
            raise OrchError("invalid-contract", message, "Check `compose.exclude` and `compose.profiles`.")
        if name and name not in running:
            raise _unknown(key, name, running)
    roles = {name: "app" if name == app else "db" for name in (app, database) if name}
    for name in running:
        if name not in roles:
            role = re.sub(r"[^A-Za-z0-9_-]", "-", name).strip("-_")
            while role.lower() in RESERVED or role in roles.values() or (role != name and role in running):
                role = f"compose-{role}"
            roles[name] = role
    return roles


def _unknown(key: str, name: str, known: Iterable[str]) -> OrchError:
    message = f"`compose.{key}` names `{name}`, which is not a service of the Compose project."
    return OrchError("invalid-contract", message, suggest(name, sorted(known)))


def _clash(project: Project, name: str, roles: dict[str, str]) -> str | None:
    """`app` and `db` lead to those roles. Another service may lose such a name only if nothing calls it by that."""
    for host in {"app", "db"}.intersection(host_names(project, name)) - {roles[name]}:
        for other in roles.keys() - {name}:
            condition = project.services[other].get("depends_on", {}).get(host, {}).get("condition")
            if condition in ("service_started", "service_healthy") or is_addressed(project, host, [other]):
                return f"`{other}` reaches it as `{host}`, which in an environment is `compose.{_key(host)}`"
    return None


def _share_builds(found: dict[str, Translation], own: Entries, app: str) -> None:
    """A service that runs another's image gets that one's build, and follows the contract's changes to the app's."""
    services = found[app].project.services
    for name, each in found.items():
        if each.roles[name] == "db" or (name == app and "build" in services[app]):
            continue
        if {"image", "build"} & _mapping(own[name]).keys():
            continue
        for source in [app] if "build" in services[name] else services:
            if source != name and "build" in services[source] and _has_image_of(services[name], source, services):
                maker = found.get(source) or Translation(each.project, source, {}, {**each.roles, source: source})
                made = _overlay(maker.result, _mapping(own.get(source)), {})
                each.result = {key: value for key, value in each.result.items() if key not in ("image", "build")}
                each.result |= {key: made[key] for key in ("image", "build", "platform") if key in made}
                each.refused |= {key: reason for key, reason in maker.refused.items() if key == "build"}
                break


def _has_image_of(service: Entries, source: str, services: Entries) -> bool:
    if "build" in service:
        return bool(service["build"] == services[source]["build"])
    image = str(service.get("image", "")).removesuffix(":latest")
    if tag := services[source].get("image"):
        return bool(image == tag.removesuffix(":latest"))
    # Compose tags an unnamed build after the project's folder, which differs from one worktree to the next.
    return source in service.get("depends_on", {}) and bool(re.fullmatch(rf"[\w-]+[-_]{re.escape(source)}", image))


def _references(service: Entries) -> list[str]:
    texts = [service.get(key) for key in ("environment", "command", "entrypoint", "healthcheck")]
    return sorted(set(REFERENCE.findall(json.dumps(texts))) - {""})


def _overlay(base: Entries, own: object, roles: dict[str, str]) -> Any:
    """The contract's own keys over the Compose service's. What is malformed is left for the model to report."""
    if not isinstance(own, dict):
        return own if own is not None or not base else base
    replaced = {"image": "build", "build": "image"}
    result = {key: value for key, value in base.items() if not own.get(replaced.get(key))}
    forms = {"build": syntax.build, "environment": syntax.pairs, "depends_on": syntax.dependencies}
    for key, value in own.items():
        with suppress(ValueError):
            value = forms[key](value) if key in forms else value
        if key == "depends_on" and isinstance(value, dict):
            value = {name if name in ("app", "db") else roles.get(name, name): item for name, item in value.items()}
        if key in MERGED and isinstance(value, dict):
            value = _mapping(result.get(key)) | value
        elif key in ("aliases", "passEnv", "volumes", "tmpfs") and isinstance(value, list):
            value = value + [item for item in result.get(key, []) if item not in value]  # Secrets and the like stay.
        result[key] = value
    return result


def _refuse(refusals: Refusals, roles: dict[str, str]) -> OrchError:
    lines = [f"  {name}.{key}: {reason}" for name, keys in refusals.items() for key, reason in keys.items()]
    optional = [name for name in refusals if roles[name] not in ("app", "db")]
    change = "set the key in the contract, or `!reset` it in an override file added to `compose.files`"
    repair = f"Add {', '.join(optional)} to `compose.exclude`; for a service that the app needs, {change}."
    return OrchError(
        "invalid-contract",
        "\n".join(["The Compose project has keys that orch cannot use:", *lines]),
        repair if optional else f"The app and its database cannot go in `compose.exclude`: {change}.",
    )
