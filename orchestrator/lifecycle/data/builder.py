"""Builds snapshots: the Postgres whose top layer is frozen, and the benches on which the steps run against it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import IO

from orchestrator.core import cache, paths
from orchestrator.lifecycle.data import database, layers, schema, spares, steps
from orchestrator.lifecycle.data.history import History
from orchestrator.lifecycle.data.server import script
from orchestrator.lifecycle.data.snapshots import CachedStage
from orchestrator.lifecycle.data.steps import PHASE
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.step_container import IDLE, StepContainer
from orchestrator.plan.variables import EXEC_ROLE, PLACEHOLDER, READ_ROLE
from orchestrator.runtime.docker import commands
from orchestrator.runtime.inventory import BUILDER, STEP_PREFIX, Resource
from orchestrator.runtime.provisioner import step_role

_UNSAFE_BUT_QUICK = dict.fromkeys(("fsync", "synchronous_commit", "full_page_writes", "autovacuum"), "off") | {
    "max_wal_size": "4GB",
    "listen_addresses": "*",
}
# The entrypoint's temporary server has no TCP port, so only the real one answers.
_SERVE = """
"$@" >/tmp/orch-server.log 2>&1 </dev/null &
until pg_isready -q -h 127.0.0.1 -U "$POSTGRES_USER" -d postgres; do
    kill -0 $! 2>/dev/null || { cat /tmp/orch-server.log; exit 1; }
    sleep 0.02
done
"""
# The WAL is dropped. So are the statistics, which would set autovacuum to copy every large table in each environment.
_FINISH = """
set -e
PGPASSWORD=$POSTGRES_PASSWORD psql -Xq -v ON_ERROR_STOP=1 -U "$POSTGRES_USER" -d "$POSTGRES_DB" >/dev/null
server=$(head -n 1 "$PGDATA/postmaster.pid")
kill -INT "$server"
while kill -0 "$server" 2>/dev/null; do sleep 0.01; done
gather
[ -n "$(ls "$PGDATA/pg_replslot")" ] || pg_resetwal --wal-segsize=4 "$PGDATA" >/dev/null
rm -f "$PGDATA"/pg_stat/*
sync -f "$PGDATA"
cd "$PGDATA"
[ -z "$1" ] || find -L base pg_tblspc -type f -newer postmaster.opts -exec grep -lF -e "$1" {} + || :
"""
_ROLES = f"""
CREATE ROLE {EXEC_ROLE} LOGIN SUPERUSER;
CREATE ROLE {READ_ROLE} LOGIN BYPASSRLS;
ALTER ROLE {READ_ROLE} SET default_transaction_read_only = on;
SELECT 'GRANT pg_read_all_data TO {READ_ROLE}' FROM pg_roles WHERE rolname = 'pg_read_all_data' \\gexec
"""
_ANALYZE = """
SELECT 'ANALYZE ' || oid::regclass FROM pg_class
    WHERE relkind IN ('r', 'm') AND oid >= 16384 AND pg_relation_size(oid) > 65536 \\gexec
"""
_LIST_FILES = 'list() { find "$@" ! -type d ! -name "*.pyc" 2>/dev/null | sort; }; '


class Builder:
    """Each stage has a server of its own, on a new layer above those of the stage before."""

    def __init__(self, job: Job, inputs: Mapping[str, IO[bytes]]) -> None:
        """`inputs` has a tar for each step."""
        self._job, self._inputs = job, inputs
        self._variables = database.variables(job, job.plan.cached)
        self._openings: dict[str, Future[StepContainer]] = {}
        self._removals: list[Future[None]] = []

    def build(self, stage: str, cached: CachedStage, frozen: Sequence[str], following: str | None) -> str | None:
        """Returns the reason, if the result turns out to be one environment's only.

        The bench of the `following` step is opened meanwhile.
        """
        job, step = self._job, steps.declared(self._job).get(stage)
        job.run.progress(PHASE)(f"Building the {stage} snapshot")
        opening = self._opening(stage) if step else None
        stack, server = self._open_server(cached.new_layer(), frozen)
        if step:
            self._serve_step(server)
        else:
            self._initialise(server)
        bench = opening.result() if opening else None
        if following:
            self._opening(following)
        elif bench:  # One core is free during the last step.
            self._clear_away([each for each in job.provisioner.inventory.of("container") if _is_spent(each, stage)])
        written = self._run_step(stage, bench) if bench else None
        self._history(stage, server).write(job.engine, server.resource.id)
        sql = (_ANALYZE if step else _ROLES) + database.mirror_role(job.plan.cached.credentials.user)
        has_placeholder = self._stop(server, sql, PLACEHOLDER if step and not step.snapshot else "")
        names = written.result() if written else []
        if bench and not following:
            self._clear_away([bench.resource])
        self._close_server()
        if has_placeholder or names:
            stored = "it stored a value that differs between environments"
            reason = stored if has_placeholder else f"it wrote {paths.summary(names, 3)}"
            cache.keep_verdict(cached.entry.key, reason)
            cached.discard(stack[0])
            return reason
        cached.publish(stack)
        return None

    def finish(self) -> None:
        """Waits for what is under way. A bench that was never needed goes with the run's other leftovers."""
        wait(self._openings.values())
        self._job.tasks.wait_for(self._removals)

    def _opening(self, stage: str) -> Future[StepContainer]:
        def open_bench() -> StepContainer:
            bench = steps.open_bench(self._job, stage, files=self._inputs[stage])
            if watched := _watched(self._job, stage):
                bench.ask(["sh", "-c", _LIST_FILES + 'list "$@" >/tmp/orch-files; sleep 0.02', "sh", *watched])
            return bench

        self._openings[stage] = self._job.tasks.once(("bench", stage), open_bench)
        return self._openings[stage]

    def _open_server(self, top: str, frozen: Sequence[str]) -> tuple[list[str], StepContainer]:
        """The cluster is made with no network. A step's server is on the sealed one, under the database's names."""
        job, image = self._job, self._job.recipes.database_image
        self._close_server()
        stack, mounts = layers.temporary(job.provisioner, top, frozen, f"{BUILDER}.")
        network = steps.sealed_network(job).name if frozen else "none"
        host = {"Init": True, "ShmSize": database.SHM_BYTES, "Tmpfs": database.unused_volumes(image)}
        body = IDLE | {
            "Image": image["Id"],
            "HostConfig": host | {"NetworkMode": network, "Mounts": mounts},
            "NetworkingConfig": {"EndpointsConfig": {network: {"Aliases": job.plan.database_hosts}} if frozen else {}},
        }
        job.run.handle.folder.remember(builderDatabase=job.plan.cached.credentials.name)
        resource = job.provisioner.container(BUILDER, body)
        job.engine.start(resource.id)
        return stack, StepContainer(job, resource)

    def _close_server(self) -> None:
        provisioner = self._job.provisioner
        provisioner.remove(
            [provisioner.get("container", BUILDER), *provisioner.inventory.of("volume", f"{BUILDER}.")], routine=True
        )

    def _history(self, stage: str, server: StepContainer) -> History:
        job, recipes, credentials = self._job, self._job.recipes, self._job.plan.cached.credentials
        if stage == "seed":
            return replace(History.read(job.engine, server.resource.id), seed=steps.seed_digest(job))
        real, migrated = job.plan.real.credentials, stage == "migrate"
        return History(
            major=database.major(job),
            user=real.user,
            name=real.name,
            init=recipes.init_scripts.digest,
            migrations=recipes.migrations if migrated else {},
            signature=recipes.migration_signature if migrated else "",
            schema_key=steps.schema_key(job, migrated=migrated),
            schema=schema.of_cluster(job.engine, server.resource.id, credentials),
        )

    def _initialise(self, server: StepContainer) -> None:
        """The image's own entrypoint does it, so that its extensions and init scripts work as they do anywhere."""
        job, image = self._job, self._job.recipes.database_image
        folder = "/docker-entrypoint-initdb.d"
        places = [
            (source, folder if name == "." else f"{folder}/{name}")
            for name, source in job.plan.contract.database.init.items()
        ]
        if places:
            with job.plan.source.freeze(job.recipes.init_scripts.manifest, places) as files:
                job.engine.put(server.resource.id, "/", files)
        entrypoint = image["Config"].get("Entrypoint") or []
        options = f"{self._variables.get('POSTGRES_INITDB_ARGS', '')} --no-sync"
        self._serve(server, entrypoint, user="0", more={"POSTGRES_INITDB_ARGS": options})

    def _serve_step(self, server: StepContainer) -> None:
        job = self._job
        self._serve(server, [], user="postgres")
        for service in spares.wanted(job, with_database=False):
            start = partial(
                spares.start, job, service, step_role(steps.SPARE + service.role), steps.sealed_network(job)
            )
            job.tasks.once(("spare", service.role), start).result()

    def _run_step(self, stage: str, bench: StepContainer) -> Future[list[str]]:
        """The result names the files that it wrote, where that matters."""
        steps.run(bench, stage, self._job.plan.cached)
        return self._job.tasks.once(object(), lambda: _written(bench, _watched(self._job, stage)))

    def _clear_away(self, resources: list[Resource]) -> None:
        self._removals.append(
            self._job.tasks.once(object(), lambda: self._job.provisioner.remove(resources, routine=True))
        )

    def _serve(self, server: StepContainer, entrypoint: list[str], *, user: str, more: Mapping[str, str] = {}) -> None:
        argv = ["sh", "-c", _SERVE, "sh", *entrypoint, "postgres", *database.arguments(self._job, _UNSAFE_BUT_QUICK)]
        server.ask(argv, user=user, variables={**self._variables, **more}, code="start-failed", doing="start Postgres")

    def _stop(self, server: StepContainer, sql: str, marker: str) -> bool:
        """Runs the last statements first. Returns whether a table that has changed holds `marker`."""
        argv, variables = ["sh", "-c", script("gather") + _FINISH, "sh", marker], self._variables
        found = server.ask(
            argv, user="postgres", variables=variables, stdin=sql.encode(), code="start-failed", doing="stop Postgres"
        )
        return bool(found.strip())


def _is_spent(resource: Resource, stage: str) -> bool:
    """Whether the container was for a step whose image this stage runs on."""
    return resource.role.startswith(tuple(f"{STEP_PREFIX}{name}." for name in {"install", "migrate"} - {stage}))


def _watched(job: Job, stage: str) -> list[str]:
    """The folders in which a step's writes would be lost to a snapshot, unless the contract vouches for the step."""
    app = job.plan.app
    return [] if steps.declared(job)[stage].snapshot else [*(bind.target for bind in app.binds), *app.data]


def _written(bench: StepContainer, watched: list[str]) -> list[str]:
    if not watched:
        return []
    script = _LIST_FILES + 'list "$@" | comm -3 /tmp/orch-files -; list "$@" -newer /tmp/orch-files'
    listed: list[bytes] = []  # All of it: `ask` would leave out the middle of a long list.
    argv, connection = ["sh", "-c", script, "sh", *watched], bench.job.engine.connection
    commands.execute(connection, bench.resource.id, argv, user="0", write=lambda _, piece: listed.append(piece))
    names = {line.strip() for line in b"".join(listed).decode(errors="replace").splitlines()}
    return sorted(bench.job.plan.app.in_worktree(name) or name for name in names if not paths.is_litter(name))
