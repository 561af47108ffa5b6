"""The environment's Postgres, as the contract asks for it."""

from collections.abc import Mapping, Sequence

from orchestrator.core.identity import digest
from orchestrator.core.records import Json
from orchestrator.lifecycle.data import datasets, server
from orchestrator.lifecycle.data.server import PGDATA
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.services import specs
from orchestrator.plan.scope import Scope
from orchestrator.plan.variables import DATABASE_PORT, EXEC_ROLE, READ_ROLE
from orchestrator.runtime import inventory, labels
from orchestrator.runtime.access import Access
from orchestrator.runtime.inventory import DATABASE, Resource
from orchestrator.runtime.labels import Dataset, ServiceFacts

SHM_BYTES = 512 << 20
"""The engine's 64 MB breaks parallel queries."""

# The isolation check reads the connection log.
_REQUIRED = {"listen_addresses": "*", "port": str(DATABASE_PORT), "log_connections": "on", "lc_messages": "C"} | {
    "log_line_prefix": "%m [%p] %h ",
    "log_destination": "stderr",
    "logging_collector": "off",
}


def major(job: Job) -> str:
    return inventory.variables_of(job.recipes.database_image).get("PG_MAJOR", "")


def variables(job: Job, scope: Scope) -> dict[str, str]:
    declared = {name: scope.expand(value) for name, value in job.plan.contract.database.environment.items()}
    return declared | scope.credentials.for_image() | {"PGDATA": PGDATA}


def arguments(job: Job, required: Mapping[str, str]) -> list[str]:
    """The contract's settings, beneath those that orch depends on."""
    settings = job.plan.contract.database.settings | dict(required)
    return [part for name, value in settings.items() for part in ("-c", f"{name}={value}")]


def unused_volumes(image: Json) -> dict[str, str]:
    """Memory in place of the image's volumes, for which the engine would make unlabelled ones."""
    return dict.fromkeys(image["Config"].get("Volumes") or (), "mode=1777")


def fingerprint(job: Job) -> str:
    plan = job.plan
    declared = plan.contract.database.dump(only="changed", without={"init", "image"})
    where = [plan.ports[DATABASE], plan.settings.publish]
    return digest(job.recipes.database_image["Id"], declared, variables(job, plan.real), where)


def create(job: Job, dataset: Dataset) -> Resource:
    wanted = body(job, datasets.mounts(job.provisioner, dataset, job.recipes.database_image))
    wanted["Labels"][labels.SERVES] = dataset.id
    return job.provisioner.container(DATABASE, wanted)


def body(job: Job, mounts: Sequence[Json]) -> Json:
    plan, declared = job.plan, job.plan.contract.database
    credentials = plan.real.credentials
    password = literal(credentials.password)
    setup = " ".join(
        f"ALTER ROLE {identifier(each)} PASSWORD {password};" for each in (credentials.user, EXEC_ROLE, READ_ROLE)
    )
    environment = variables(job, plan.real) | {"ORCH_SETUP": setup}
    hidden = {plan.random_password, *plan.secrets.values()}
    facts = ServiceFacts(
        fingerprint(job),
        ports=[[DATABASE_PORT, plan.ports[DATABASE][DATABASE_PORT]]],
        address=plan.settings.publish,
        hosts=plan.database_hosts,
        variables=sorted(environment),
        secrets=[name for name, value in environment.items() if value in hidden],
    )
    # After a crash Postgres would otherwise open every file, and each be copied to the top layer.
    recovery = {"recovery_init_sync_method": "syncfs"} if major(job).isdigit() and int(major(job)) >= 14 else {}
    result = specs.networked(job, facts, declared, environment)
    host = result["HostConfig"]
    taken = {mount["Target"] for mount in mounts}
    memory = unused_volumes(job.recipes.database_image) | host.get("Tmpfs", {})
    host["Tmpfs"] = {path: options for path, options in memory.items() if path not in taken}
    host |= {"Mounts": list(mounts), "ShmSize": declared.shm_size or SHM_BYTES}
    host["ReadonlyRootfs"] = False  # It notes in /tmp that the password is set.
    return result | {
        "Image": job.recipes.database_image["Id"],
        "User": "postgres",
        "Entrypoint": server.entrypoint(arguments(job, _REQUIRED | recovery)),
        "StopSignal": "SIGINT",
        "StopTimeout": 60,
    }


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n") + "'"


def mirror_role(user: str) -> str:
    """SQL that gives the commands' role whatever settings a migration has given the app's, such as a search path."""
    return f"""
        DELETE FROM pg_db_role_setting WHERE setrole = '{EXEC_ROLE}'::regrole;
        INSERT INTO pg_db_role_setting SELECT setdatabase, '{EXEC_ROLE}'::regrole, setconfig FROM pg_db_role_setting
            WHERE setrole = (SELECT oid FROM pg_roles WHERE rolname = {literal(user)});
        ALTER ROLE {EXEC_ROLE} SET role = {literal(user)};
    """


def mirror_role_in(access: Access) -> None:
    with access.connect() as connection:
        connection.execute(mirror_role(access.credentials.user).encode())
