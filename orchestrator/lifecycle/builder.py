"""Builds snapshots: the Postgres that is committed, and the benches on which the steps run against it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from typing import IO

from orchestrator import cache, members, paths
from orchestrator.cache import CachedImage
from orchestrator.engine import commands
from orchestrator.inventory import BUILDER, STEP_PREFIX, Thing
from orchestrator.lifecycle import database, start, steps
from orchestrator.lifecycle.checkpoints import DATABASE_FOLDER
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.steps import PHASE
from orchestrator.lifecycle.workbench import IDLE, Workbench
from orchestrator.objects import step_role
from orchestrator.records import Json
from orchestrator.variables import EXEC_ROLE, PLACEHOLDER, READ_ROLE

_UNSAFE_BUT_QUICK = dict.fromkeys(("fsync", "synchronous_commit", "full_page_writes", "autovacuum"), "off") | {
    "max_wal_size": "4GB",
    "listen_addresses": "*",
}
# The stage's record comes as input. The entrypoint's temporary server has no TCP port, so only the real one answers.
_SERVE = f"""
mkdir -p {DATABASE_FOLDER} && cat >{database.RECORD} && chown postgres {database.RECORD} || exit
"$@" >/tmp/orch-server.log 2>&1 </dev/null &
until pg_isready -q -h 127.0.0.1 -U "$POSTGRES_USER" -d postgres; do
    kill -0 $! 2>/dev/null || {{ cat /tmp/orch-server.log; exit 1; }}
    sleep 0.02
done
rm /tmp/orch-server.log
"""
# The WAL is dropped. So are the statistics, which would set autovacuum to copy every large table in each environment.
_FINISH = """
set -e
PGPASSWORD=$POSTGRES_PASSWORD psql -Xq -v ON_ERROR_STOP=1 -U "$POSTGRES_USER" -d "$POSTGRES_DB" >/dev/null
server=$(head -n 1 "$PGDATA/postmaster.pid")
kill -INT "$server"
while kill -0 "$server" 2>/dev/null; do sleep 0.01; done
[ -n "$(ls "$PGDATA/pg_replslot")" ] || pg_resetwal --wal-segsize=4 "$PGDATA" >/dev/null
rm -f "$PGDATA"/pg_stat/*
[ -z "$1" ] || find "$PGDATA/base" -type f -newer "$PGDATA/postmaster.opts" -exec grep -lF -e "$1" {} + || :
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
    """A container is committed after each stage, with its server stopped.

    The cluster is made in one, and the steps run in another. Each commit holds all that its container has written, so
    theirs would otherwise repeat the whole cluster.
    """

    def __init__(self, job: Job, inputs: Mapping[str, IO[bytes]]) -> None:
        """`inputs` has a tar for each step."""
        self._job, self._inputs = job, inputs
        self._variables = database.variables(job, job.plan.cached)
        self._server: Workbench | None = None
        self._holds: str | None = None
        self._openings: dict[str, Future[Workbench]] = {}
        self._removals: list[Future[None]] = []

    def build(self, stage: str, entry: CachedImage, parent: Json, following: str | None) -> str | None:
        """Returns the reason, if the result turns out to be one environment's only.

        The bench of the `following` step is opened meanwhile.
        """
        job, step = self._job, steps.declared(self._job).get(stage)
        job.run.progress(PHASE)(f"Building the {stage} snapshot")
        opening = self._opening(stage) if step else None
        server = self._serve_step(stage, parent) if step else self._initialise(parent)
        bench = opening.result() if opening else None
        if following:
            self._opening(following)
        elif bench:  # One core is free during the last step.
            self._clear_away([each for each in job.objects.holding.of("container") if _is_spent(each, stage)])
        written = self._run_step(stage, bench) if bench else None
        sql = (_ANALYZE if step else _ROLES) + database.mirror_role(job.plan.cached.credentials.user)
        has_placeholder = self._stop(server, sql, PLACEHOLDER if step and not step.snapshot else "")
        names = written.result() if written else []
        if bench and not following:
            self._clear_away([bench.thing])
        if has_placeholder or names:
            stored = "it stored a value that differs between environments"
            reason = stored if has_placeholder else f"it wrote {paths.summary(names, 3)}"
            cache.keep_verdict(entry.entry.key, reason)
            return reason
        job.run.progress(PHASE)(f"Saving the {stage} snapshot")
        entry.commit(server.thing.id, parent, is_idle=True)
        self._holds = job.engine.existing("image", entry.tag)["Id"]
        return None

    def finish(self) -> None:
        """Waits for what is under way. A bench that was never needed goes with the run's other leftovers."""
        wait(self._openings.values())
        self._job.tasks.wait_for(self._removals)

    def _opening(self, stage: str) -> Future[Workbench]:
        def open_bench() -> Workbench:
            bench = steps.open_bench(self._job, stage, files=self._inputs[stage])
            if watched := _watched(self._job, stage):
                bench.ask(["sh", "-c", _LIST_FILES + 'list "$@" >/tmp/orch-files; sleep 0.02', "sh", *watched])
            return bench

        self._openings[stage] = self._job.tasks.once(("bench", stage), open_bench)
        return self._openings[stage]

    def _open_server(self, role: str, image: Json, network: str, aliases: Sequence[str] = ()) -> Workbench:
        host = {"Init": True, "ShmSize": database.SHM_BYTES, "Tmpfs": database.unused_volumes(image)}
        body = IDLE | {
            "Image": image["Id"],
            "HostConfig": host | {"NetworkMode": network},
            "NetworkingConfig": {"EndpointsConfig": {network: {"Aliases": list(aliases)}} if aliases else {}},
        }
        thing = self._job.objects.container(role, body)
        self._job.engine.start(thing.id)
        return Workbench(self._job, thing)

    def _initialise(self, image: Json) -> Workbench:
        """The image's own entrypoint does it, so that its extensions and init scripts work as they do anywhere."""
        job, server = self._job, self._open_server(step_role("cluster"), image, "none")
        folder = "/docker-entrypoint-initdb.d"
        places = [
            (source, folder if name == "." else f"{folder}/{name}")
            for name, source in job.plan.contract.database.init.items()
        ]
        if places:
            with job.plan.source.freeze(job.recipes.init_scripts.manifest, places) as files:
                job.engine.put(server.thing.id, "/", files)
        entrypoint = image["Config"].get("Entrypoint") or []
        options = f"{self._variables.get('POSTGRES_INITDB_ARGS', '')} --no-sync"
        self._serve("cluster", server, entrypoint, user="0", more={"POSTGRES_INITDB_ARGS": options})
        return server

    def _serve_step(self, stage: str, parent: Json) -> Workbench:
        job = self._job
        if self._server is None or self._holds != parent["Id"]:
            job.objects.remove([job.objects.get("container", BUILDER)], routine=True)
            job.run.site.folder.remember(builderDatabase=job.plan.cached.credentials.name)
            self._server = self._open_server(BUILDER, parent, steps.sealed_network(job).name, job.plan.database_hosts)
        self._serve(stage, self._server, [], user="postgres")
        for role in members.backing(job.plan.members, with_database=False):
            steps.admit(job, start.ready(job, role), job.plan.members[role].hosts)
        return self._server

    def _run_step(self, stage: str, bench: Workbench) -> Future[list[str]]:
        """The result names the files that it wrote, where that matters."""
        steps.run(bench, stage, self._job.plan.cached)
        return self._job.tasks.once(object(), lambda: _written(bench, _watched(self._job, stage)))

    def _clear_away(self, things: list[Thing]) -> None:
        self._removals.append(self._job.tasks.once(object(), lambda: self._job.objects.remove(things, routine=True)))

    def _serve(
        self, stage: str, server: Workbench, entrypoint: list[str], *, user: str, more: Mapping[str, str] = {}
    ) -> None:
        argv = ["sh", "-c", _SERVE, "sh", *entrypoint, "postgres", *database.arguments(self._job, _UNSAFE_BUT_QUICK)]
        variables, record = {**self._variables, **more}, database.Record.after(self._job, stage).encoded()
        server.ask(argv, user=user, variables=variables, stdin=record, code="start-failed", doing="start Postgres")

    def _stop(self, server: Workbench, sql: str, marker: str) -> bool:
        """Runs the last statements first. Returns whether a table that has changed holds `marker`."""
        argv, variables = ["sh", "-c", _FINISH, "sh", marker], self._variables
        found = server.ask(
            argv, user="postgres", variables=variables, stdin=sql.encode(), code="start-failed", doing="stop Postgres"
        )
        return bool(found.strip())


def _is_spent(thing: Thing, stage: str) -> bool:
    """Whether the container was for a step whose image this stage runs on."""
    return thing.role.startswith(tuple(f"{STEP_PREFIX}{name}." for name in {"install", "cluster", "migrate"} - {stage}))


def _watched(job: Job, stage: str) -> list[str]:
    """The folders in which a step's writes would be lost to a snapshot, unless the contract vouches for the step."""
    app = job.plan.app
    return [] if steps.declared(job)[stage].snapshot else [*(bind.target for bind in app.binds), *app.data]


def _written(bench: Workbench, watched: list[str]) -> list[str]:
    if not watched:
        return []
    script = _LIST_FILES + 'list "$@" | comm -3 /tmp/orch-files -; list "$@" -newer /tmp/orch-files'
    listed: list[bytes] = []  # All of it: `ask` would leave out the middle of a long list.
    argv, connection = ["sh", "-c", script, "sh", *watched], bench.job.engine.connection
    commands.execute(connection, bench.thing.id, argv, user="0", write=lambda _, piece: listed.append(piece))
    names = {line.strip() for line in b"".join(listed).decode(errors="replace").splitlines()}
    return sorted(bench.job.plan.app.in_worktree(name) or name for name in names if not paths.is_litter(name))
