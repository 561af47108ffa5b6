"""The isolation check. Everything is read back from the engine and the database; nothing is assumed."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import PurePosixPath

from orchestrator.checks.target import Outcome
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.lifecycle.job import Job
from orchestrator.plan.variables import CLIENT_NAME, EXEC_ROLE, READ_ROLE
from orchestrator.runtime import inventory, labels
from orchestrator.runtime.inventory import APP, DATABASE, NETWORK, WORKSPACE, Resource

_AUTHORIZED = re.compile(r"\] (\S+) LOG: +connection authorized: user=(.*?) database=(\S*)(?: application_name=(.*))?")


def check(job: Job) -> Outcome:
    services = job.provisioner.inventory.services
    inspections = {role: job.engine.existing("container", resource.id) for role, resource in services.items()}
    problems = [problem for role, found in inspections.items() for problem in _container(job, services[role], found)]
    problems += _neighbours(job)
    if problems:
        raise OrchError(
            "isolation-failed",
            f"The environment is not isolated: {'; '.join(problems)}.",
            f"Undo that change to the engine's objects, then run `orch health {job.id}`.",
        )
    if not (connection := _app_connection(job, inspections[APP], services[DATABASE])):
        raise OrchError(
            "isolation-failed",
            "The app has not connected to this environment's database since it started. Is its data elsewhere?",
            "Make the app read DATABASE_URL or the PG variables, and have a check open a page that needs the database.",
        )
    evidence = [
        f"{role}: networks {list(found['NetworkSettings']['Networks'])}, ports {found['NetworkSettings']['Ports']}"
        for role, found in inspections.items()
    ]
    return Outcome(True, "nothing is shared, and the app uses its own database", "\n".join([*evidence, connection]))


def _container(job: Job, resource: Resource, found: Json) -> Iterator[str]:
    role, network = resource.role, job.provisioner.get("network", NETWORK)
    attached = found["NetworkSettings"]["Networks"]
    if others := [name for name, each in attached.items() if not network or each["NetworkID"] != network.id]:
        yield f"{role} is also on the network {', '.join(others)}"
    bindings = [each for listed in (found["NetworkSettings"]["Ports"] or {}).values() for each in listed or ()]
    if wide := [
        f"{each['HostIp']}:{each['HostPort']}" for each in bindings if each["HostIp"] != job.plan.settings.publish
    ]:
        yield f"{role} is published on {', '.join(wide)}"

    volumes = {each.name for each in job.provisioner.inventory.of("volume")}
    dataset = job.provisioner.inventory.dataset
    for mount in found["Mounts"]:
        is_frozen = dataset and mount.get("Name") in dataset.layers and not mount["RW"]
        if mount["Type"] == "volume" and mount["Name"] not in volumes and not is_frozen:
            yield f"{role} has the volume {mount['Name']}, which is not the environment's"
    copy = job.provisioner.get("volume", WORKSPACE)
    for mount in found["HostConfig"].get("Mounts") or ():  # Docker Desktop reports other paths under `Mounts`.
        source = PurePosixPath(mount.get("Source", ""))
        is_own = source.is_relative_to(job.plan.worktree.path) or (copy and copy.name in source.parts)
        if mount["Type"] == "bind" and not mount.get("ReadOnly") and not is_own:
            yield f"{role} can write to {source}, outside the worktree"

    image = job.engine.inspect("image", found["Image"]) or {"Config": {}}
    declared = {*(resource.facts.variables if resource.facts else ()), *inventory.variables_of(image), "PATH"}
    if undeclared := sorted(inventory.variables_of(found).keys() - declared):
        yield f"{role} has variables that the contract does not declare: {', '.join(undeclared)}"


def _neighbours(job: Job) -> Iterator[str]:
    """Others that use what is ours. A stranger on the network is the user's own doing, and is only reported."""
    engine, owned = job.engine, job.provisioner.inventory
    network = owned.get("network", NETWORK)
    ours = {resource.id for resource in owned.resources}
    for container, facts in (engine.existing("network", network.id)["Containers"] or {}).items() if network else ():
        if container not in ours and (found := engine.inspect("container", container)):
            other = Resource.parse("container", found)
            if not other:
                job.run.limit(f"{facts['Name']}, which is not orch's, is attached to the environment's network.")
            elif other.owner.name("") != job.plan.owner.name(""):
                yield f"{other.name} is on this environment's network"
    names = [each.name for each in owned.of("volume")]
    for user in engine.search("container", volume=names) if names else ():
        if user["Id"] not in ours and not inventory.name_of(user).startswith(job.plan.owner.name("") + "-"):
            yield f"{inventory.name_of(user)} has one of this environment's volumes"
    if job.plan.mode == "mount":
        for document in engine.search("container", label=labels.select(worktree=job.plan.owner.worktree)):
            other = Resource.parse("container", document)
            if other and other.owner.environment != job.id and other.facts and other.facts.mode == "mount":
                yield f"{other.owner.environment} has the same worktree mounted"


def _app_connection(job: Job, app: Json, database: Resource) -> str | None:
    """The proof that the app's own processes have connected since they started. Commands come as another role."""
    addresses = [each["IPAddress"] for each in app["NetworkSettings"]["Networks"].values()]
    since, name = inventory.started_at(app), job.plan.real.credentials.name

    def logged(tail: int | None) -> Iterator[str]:
        for line in job.engine.logs(database.id, since=since, tail=tail).splitlines():
            found = _AUTHORIZED.search(line)
            if found and found[1] in addresses and found[3] == name and _is_app(found[2], found[4]):
                yield line

    def still_open() -> Iterator[str]:
        """The log may have been rotated since a pool opened its connections."""
        query = """select usename, application_name, backend_start from pg_stat_activity
                   where host(client_addr) = any(%s) and datname = %s and backend_start >= to_timestamp(%s)"""
        for user, client, began in job.access.query(query, (addresses, name, since)):
            if _is_app(user, client):
                yield f"open since {began}: {user} from {addresses[0]}"

    return next(chain(logged(500), still_open(), logged(None)), None)


def _is_app(user: str, client: str | None) -> bool:
    return user not in (EXEC_ROLE, READ_ROLE) and client != CLIENT_NAME
