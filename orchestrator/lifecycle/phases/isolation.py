"""The isolation check. Everything is read back from the runtime and the database; nothing is assumed."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import chain
from pathlib import PurePosixPath

from orchestrator.checks.target import Outcome
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP, DATABASE, NETWORK, WORKSPACE
from orchestrator.lifecycle.data import connections
from orchestrator.lifecycle.probe import reached_by_stranger
from orchestrator.lifecycle.run import Run
from orchestrator.plan.plan import Plan
from orchestrator.runtime import labels
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.inventory import Inventory, Resource
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.states import ContainerState


def begin_probe(run: Run, provisioner: Provisioner, states: Mapping[str, ContainerState]) -> Future[list[str]] | None:
    """On a cluster. It is mostly a wait, so it runs beside the other checks."""
    if isinstance(cluster := run.runtime, Cluster) and DATABASE in states and states[DATABASE].status == "running":
        return run.background.spawn(lambda: reached_by_stranger(cluster, provisioner.owner, states))
    return None


def check(run: Run, plan: Plan, provisioner: Provisioner, probe: Future[list[str]] | None) -> Outcome:
    owned = provisioner.inventory
    states = {role: run.runtime.existing(container.id) for role, container in owned.services.items()}
    problems = [problem for role, state in states.items() for problem in _container(run, plan, owned, role, state)]
    problems += _neighbours(run, plan, owned)
    if problems:
        raise OrchError(
            "isolation-failed",
            f"The environment is not isolated: {'; '.join(problems)}.",
            f"Undo that change to the engine's objects, then run `orch health {run.id}`.",
        )
    found = ((role, _connection(run, states[role], states[DATABASE].id)) for role in plan.serving)
    user, connection = next((pair for pair in found if pair[1]), (APP, None))
    if not connection:
        raise OrchError(
            "isolation-failed",
            "The app has not connected to this environment's database since it started. Is its data elsewhere?",
            "Make the app read DATABASE_URL or the PG variables, and have a check open a page that needs the database.",
        )
    if user != APP:
        run.limit(f"{user} has used the database. The app has not connected to it itself.")
    if not all(step.network for step in plan.steps.values()) and not run.runtime.info.seals_host:
        run.limit("On this engine `migrate` and `seed` are not sealed from its host: they can reach the servers there.")
    evidence = [f"{role}: networks {list(state.links)}, ports {state.published}" for role, state in states.items()]
    evidence.append(connection)
    reached = probe.result() if probe else None
    if reached:
        run.receipt.isolation = "unenforced"
        run.limit("The cluster does not enforce network policies, so other pods can reach it and steps are not sealed.")
        evidence.append(f"A stranger reached {', '.join(reached)}.")
        return Outcome(True, "the app uses its own database, but other pods can reach it", "\n".join(evidence))
    run.receipt.isolation = "verified"
    evidence += [] if reached is None else ["A pod that is not on its network reached none of its services."]
    return Outcome(True, "nothing is shared, and the app uses its own database", "\n".join(evidence))


def _container(run: Run, plan: Plan, owned: Inventory, role: str, state: ContainerState) -> Iterator[str]:
    network = owned.get("network", NETWORK)
    if others := [name for name, link in state.links.items() if not network or link.network_id != network.id]:
        yield f"{role} is also on the network {', '.join(others)}"
    bindings = chain.from_iterable(state.published.values())
    if wide := [f"{address}:{port}" for address, port in bindings if address != plan.settings.publish]:
        yield f"{role} is published on {', '.join(wide)}"

    own = {volume.name for volume in owned.of("volume")}
    frozen = owned.dataset.layers if owned.dataset else []
    for mount in state.volumes:
        if mount.source not in own and not (mount.source in frozen and mount.read_only):
            yield f"{role} has the volume {mount.source}, which is not the environment's"
    copy = owned.get("volume", WORKSPACE)
    for mount in state.spec.mounts:
        source = PurePosixPath(mount.source)
        is_own = source.is_relative_to(plan.worktree.path) or (copy and copy.name in source.parts)
        if mount.kind == "bind" and not mount.read_only and not is_own:
            yield f"{role} can write to {source}, outside the worktree"

    image = run.runtime.image(state.spec.image)
    declared = {*owned.facts[role].variables, *(image.variables if image else ()), "PATH"}
    unknown = state.spec.variables.keys() - declared
    if undeclared := sorted(name for name in unknown if name not in run.runtime.info.added_variables):
        yield f"{role} has variables that the contract does not declare: {', '.join(undeclared)}"


def _neighbours(run: Run, plan: Plan, owned: Inventory) -> Iterator[str]:
    """Others that use what is ours. A stranger on the network is the user's own doing, and is only reported."""
    ours = {resource.id for resource in owned.resources}
    name = owned.owner.name("")
    network = owned.get("network", NETWORK)
    for user in run.runtime.users("network", [network.id] if network else []):
        other = Resource.parse(user)
        if user.status == "running" and not other:
            run.limit(f"{user.name}, which is not orch's, is attached to the environment's network.")
        elif user.status == "running" and other and other.owner.name("") != name:
            yield f"{other.name} is on this environment's network"
    for user in run.runtime.users("volume", (volume.name for volume in owned.of("volume"))):
        if user.id not in ours and not user.name.startswith(f"{name}-"):
            yield f"{user.name} has one of this environment's volumes"
    if plan.mode == "mount":
        for other in map(Resource.parse, run.runtime.search("container", labels.select(worktree=plan.worktree.key))):
            if other and other.owner.environment != run.id and other.facts and other.facts.mode == "mount":
                yield f"{other.owner.environment} has the same worktree mounted"


def _connection(run: Run, app: ContainerState, database: str) -> str | None:
    """The proof that a service's own processes have connected since they started."""

    def still_open() -> Iterator[str]:
        """The log may have been rotated since a pool opened its connections."""
        query = """select usename, application_name, backend_start from pg_stat_activity
                   where host(client_addr) = any(%s) and backend_start >= to_timestamp(%s)"""
        for user, client, began in run.access.query(query, (app.addresses, app.started / 10**9)):
            if connections.is_services_own(user, client):
                yield f"open since {began}: {user} from {app.addresses[0]}"

    logged = partial(connections.logged, run.runtime, database, app, app.started)
    return next(chain(logged(500), still_open(), logged(None)), None)
