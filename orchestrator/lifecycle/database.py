"""The environment's Postgres: its container, and the record that lives with its data.

The data lies in the container's own layer, outside the image's volumes. So a snapshot is an ordinary image, and the
engine copies a table's file only when Postgres opens it.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from orchestrator import inventory
from orchestrator.access import Access
from orchestrator.engine.client import Engine
from orchestrator.errors import OrchError
from orchestrator.identity import digest
from orchestrator.inventory import DATABASE, Thing
from orchestrator.labels import ServiceFacts
from orchestrator.lifecycle import bodies
from orchestrator.lifecycle.checkpoints import DATABASE_FOLDER
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.scope import Scope
from orchestrator.packing import tar_of
from orchestrator.records import Json
from orchestrator.variables import DATABASE_PORT, EXEC_ROLE, READ_ROLE

PGDATA = f"{DATABASE_FOLDER}/data"
RECORD = f"{DATABASE_FOLDER}/record.json"
SHM_BYTES = 512 << 20
"""The engine's 64 MB breaks parallel queries."""
# The isolation check reads the connection log.
_REQUIRED = {"listen_addresses": "*", "port": str(DATABASE_PORT), "log_connections": "on", "lc_messages": "C"} | {
    "log_line_prefix": "%m [%p] %h ",
    "log_destination": "stderr",
    "logging_collector": "off",
}
# A snapshot has a placeholder for a password. The real one is set before the server first listens.
# That is done in the app's database, if it is still there, since the engine has to copy that one's catalog anyway.
_START = """
rm -f "$PGDATA/postmaster.pid"
set_in() {
    printf '%s\\n' "$ORCH_SETUP" |
        postgres --single -F -j -B 128 -c exit_on_error=on -c log_checkpoints=off -- "$1" >/dev/null
}
if [ ! -e /tmp/orch-password-set ]; then
    set_in "$POSTGRES_DB" || set_in postgres || exit
    : >/tmp/orch-password-set
fi
exec postgres "$@"
"""


@dataclass(frozen=True)
class Record:
    """The steps that the data has been through. It is a stored format, which checkpoints carry along."""

    version: int = 1
    major: str = ""
    user: str = ""
    name: str = ""
    migrations: dict[str, str] = field(default_factory=dict)
    signature: str = ""
    seed: str | None = None
    building: bool = False
    """The first build has not finished, so there is nothing to keep."""

    @classmethod
    def read(cls, engine: Engine, container: str) -> "Record":
        return cls._parse(engine.read_file(container, RECORD))

    @classmethod
    def ask(cls, access: Access) -> "Record":
        """A server that is running reads it sooner than the engine does."""
        ((content,),) = access.query("select pg_read_binary_file(%s, 0, 1 << 28, true)", [RECORD])
        return cls._parse(content)

    @classmethod
    def _parse(cls, content: bytes | None) -> "Record":
        """If it has been lost or damaged the data still counts, with nothing known of it."""
        try:
            return cls(**json.loads(content or "{}"))
        except (ValueError, TypeError):
            return cls()

    @classmethod
    def after(cls, job: Job, stage: str, *, building: bool = False) -> "Record":
        """The record of data that has been through the steps up to `stage`."""
        recipes, credentials = job.recipes, job.plan.real.credentials
        migrated = stage != "cluster"
        return cls(
            major=major(job),
            user=credentials.user,
            name=credentials.name,
            migrations=recipes.migrations if migrated else {},
            signature=recipes.migration_signature if migrated else "",
            seed=seed_digest(job) if stage == "seed" else None,
            building=building,
        )

    def encoded(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    def write(self, engine: Engine, container: str) -> None:
        with tar_of({RECORD: self.encoded()}) as tar:
            engine.put(container, "/", tar)

    def altered(self, migrations: Mapping[str, str]) -> list[str]:
        """The applied migrations that have since been edited or removed."""
        return [name for name, content in self.migrations.items() if migrations.get(name) != content]

    def require_fit(self, job: Job) -> None:
        now, credentials = major(job), job.plan.real.credentials
        if self.major and now and self.major != now:
            problem = f"is from Postgres {self.major}, and {job.plan.contract.database.image} is Postgres {now}"
        elif self.user and (self.user, self.name) != (credentials.user, credentials.name):
            problem = f"has the user {self.user} and the database {self.name}, which the contract no longer names"
        else:
            return
        raise OrchError(
            "start-failed",
            f"The data of {job.id} {problem}. It has been left as it is.",
            f"Undo the change, or start afresh: `orch checkpoint old -e {job.id}`, then `orch reset {job.id}`.",
        )


def seed_digest(job: Job) -> str | None:
    seed = job.run.receipt.inputs["seed"]
    return seed if isinstance(seed, str) else None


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


def create(job: Job, image: Json, *, role: str = DATABASE, published: int | None = None) -> Thing:
    """Another `role` makes a second server, which is reached by that role's last part."""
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
        ports=[[DATABASE_PORT, published or plan.ports[DATABASE][DATABASE_PORT]]],
        address=plan.settings.publish,
        hosts=plan.database_hosts if role == DATABASE else [role.replace(".", "-")],
        variables=sorted(environment),
        secrets=[name for name, value in environment.items() if value in hidden],
    )
    # After a crash Postgres would otherwise open every file, and the engine copy each one.
    recovery = {"recovery_init_sync_method": "syncfs"} if major(job).isdigit() and int(major(job)) >= 14 else {}
    body = bodies.networked(job, facts, declared, environment)
    host = body["HostConfig"]
    host |= {"Tmpfs": unused_volumes(image) | host.get("Tmpfs", {}), "ShmSize": declared.shm_size or SHM_BYTES}
    host["ReadonlyRootfs"] = False  # The data is in the container's own layer.
    command = ["sh", "-c", _START, "postgres", *arguments(job, _REQUIRED | recovery)]
    stopping = {"StopSignal": "SIGINT", "StopTimeout": 60}
    return job.objects.container(
        role, body | stopping | {"Image": image["Id"], "User": "postgres", "Entrypoint": command}
    )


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
