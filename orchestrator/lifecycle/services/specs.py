"""The containers that the contract asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.contract.services import Database, Service
from orchestrator.contract.values import Command
from orchestrator.core import shell
from orchestrator.core.roles import DATABASE, NETWORK
from orchestrator.lifecycle.data import server, sql
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.plan import Plan
from orchestrator.plan.services import ServicePlan
from orchestrator.plan.variables import DATABASE_PORT
from orchestrator.runtime.labels import ServiceFacts
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import ContainerSpec, Mount
from orchestrator.runtime.states import Image

SHM_BYTES = 512 << 20
"""The engine's 64 MB breaks parallel queries."""
_STOP_SECONDS = 3
# The isolation check reads the connection log.
_REQUIRED = {"listen_addresses": "*", "port": str(DATABASE_PORT), "log_connections": "on", "lc_messages": "C"} | {
    "log_line_prefix": "%m [%p] %h ",
    "log_destination": "stderr",
    "logging_collector": "off",
}


def service(
    keys: CacheKeys, provisioner: Provisioner, service: ServicePlan, image: str, mounts: Sequence[Mount]
) -> ContainerSpec:
    def arguments(command: Command | None) -> list[str] | None:
        found = None if command is None else plan.real.command(command, service)
        return shell.with_exec(found) if found and isinstance(command, str) else found

    plan = keys.plan
    declared = service.spec
    variables = plan.real.variables(service)
    passed = set(plan.secrets.values()) - {""}  # Other secrets can be told from their names and values.
    facts = ServiceFacts(
        keys.fingerprint(service),
        ports=[[port, host] for port, host in plan.ports[service.role].items()],
        address=plan.settings.publish,
        hosts=service.hosts,
        url=plan.urls().get(service.role),
        variables=sorted(variables),
        secrets=sorted(name for name, value in variables.items() if value in passed or name in declared.pass_env),
        mode=plan.mode if service.binds else None,
        protected=plan.contract.protected_branches,
        once=declared.once or service.conduct.may_finish,
        code=service.is_code,
    )
    return replace(
        _networked(provisioner, image, facts, declared, variables),
        entrypoint=arguments(declared.entrypoint),
        command=arguments(declared.command),
        user=service.user(provisioner.user),
        workdir=service.workdir,
        mounts=mounts,
        secrets={plan.real.credentials.password, *passed, *plan.file_secrets},
        stop_seconds=0 if declared.stop_grace_period else _STOP_SECONDS,
    )


def database(keys: CacheKeys, provisioner: Provisioner, image: Image, mounts: Sequence[Mount]) -> ContainerSpec:
    plan = keys.plan
    variables = plan.database_variables(plan.real) | {"ORCH_SETUP": sql.set_passwords(plan.real.credentials)}
    hidden = {plan.random_password, *plan.secrets.values()}
    facts = ServiceFacts(
        keys.database_fingerprint,
        ports=[[DATABASE_PORT, plan.ports[DATABASE][DATABASE_PORT]]],
        address=plan.settings.publish,
        hosts=plan.database_hosts,
        variables=sorted(variables),
        secrets=[name for name, value in variables.items() if value in hidden],
    )
    # After a crash Postgres would otherwise open every file, and each be copied to the top layer.
    recovery = {"recovery_init_sync_method": "syncfs"} if major(image).isdigit() and int(major(image)) >= 14 else {}
    return replace(
        _networked(provisioner, image.id, facts, plan.contract.database, variables),
        entrypoint=server.entrypoint(plan.database_arguments(_REQUIRED | recovery, image.command)),
        user="postgres",
        mounts=mounts,
        in_memory=image.volumes,  # Or the engine would make unlabelled ones.
        shm_bytes=SHM_BYTES,
        stop_signal="SIGINT",
        stop_seconds=60,
    )


def usual_data_folder(plan: Plan, image: Image) -> str:
    """Where the project's init scripts, if it has any, expect the cluster to be."""
    declared = plan.contract.database
    folder = declared.environment.get("PGDATA") or plan.loaded.compose.data_folder or image.variables.get("PGDATA", "")
    return folder.rstrip("/") if declared.init or declared.build else ""


def major(image: Image) -> str:
    return image.variables.get("PG_MAJOR", "")


def _networked(
    provisioner: Provisioner, image: str, facts: ServiceFacts, options: Service | Database, variables: Mapping[str, str]
) -> ContainerSpec:
    network = provisioner.get("network", NETWORK)  # The engine that builds for a cluster has none.
    return ContainerSpec(
        image,
        variables=variables,
        labels=facts.labels(),
        network=network.name if network else "none",
        network_id=network.id if network else "",
        hosts=facts.hosts,
        ports={pair[0]: pair[1] for pair in facts.ports},
        address=facts.address,
        init=True,
        options=options,
    )
