"""Snapshots: images of a cluster that is initialised, then migrated, then seeded. Each is built once."""

from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from orchestrator import cache, locks, members, paths
from orchestrator.cache import CachedImage
from orchestrator.engine import commands
from orchestrator.inventory import BUILDER
from orchestrator.lifecycle import database, start, steps
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.steps import PHASE
from orchestrator.lifecycle.workbench import IDLE, Workbench
from orchestrator.records import Json
from orchestrator.variables import EXEC_ROLE, PLACEHOLDER, READ_ROLE

_UNSAFE_BUT_QUICK = dict.fromkeys(("fsync", "synchronous_commit", "full_page_writes", "autovacuum"), "off") | {
    "max_wal_size": "4GB",
    "listen_addresses": "*",
}
# The entrypoint's temporary server has no TCP port, so only the real one answers here.
_SERVE = """
"$@" >/tmp/orch-server.log 2>&1 </dev/null &
until pg_isready -q -h 127.0.0.1 -U "$POSTGRES_USER" -d postgres; do
    kill -0 $! 2>/dev/null || { cat /tmp/orch-server.log; exit 1; }
    sleep 0.03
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


@dataclass(frozen=True)
class Snapshot:
    image: Json
    stage: str
    remaining: list[str]
    """The steps that have to run in each environment."""


def obtain(job: Job) -> Snapshot:
    """The snapshot that has the most steps behind it, built as far as is safe."""
    return job.tasks.once("snapshot", lambda: _obtain(job)).result()


def _obtain(job: Job) -> Snapshot:
    declared = steps.declared(job)
    stages = ["cluster", *declared]
    images = {stage: job.cached(stage, getattr(job.recipes, f"{stage}_key")) for stage in stages}
    image, done = job.recipes.database_image, 0
    for count in range(0 if job.request.no_cache else len(stages), 0, -1):
        if found := images[stages[count - 1]].find():
            image, done = found, count
            break
    reused = dict.fromkeys(stages[:done], True) | dict.fromkeys(stages[done:], False)
    with ExitStack() as stack:
        # All are frozen now, so that an edit made while one is built gets into none.
        frozen = {name: stack.enter_context(steps.freeze(job, declared[name])) for name in declared if not reused[name]}
        builder = _Builder(job)
        for stage in stages[done:]:
            entry = images[stage]
            with locks.held(entry.lock_name(), lambda: job.run.progress(PHASE)("Waiting for the same snapshot")):
                if not job.request.no_cache and (found := entry.find()):
                    reused[stage] = True
                elif reason := _why_not(job, stage, entry) or builder.build(stage, entry, image, frozen.get(stage)):
                    job.run.note(f"`{stage}` runs in each environment, with no snapshot: {reason}.")
                    break
            image, done = found if reused[stage] and found else job.engine.existing("image", entry.tag), done + 1
    job.run.receipt.reused |= reused
    job.run.log(PHASE, f"snapshot {images[stages[done - 1]].tag}; reused: {reused}")
    return Snapshot(image, stages[done - 1], stages[done:])


def _why_not(job: Job, stage: str, entry: CachedImage) -> str | None:
    """Why a snapshot might differ from a build from nothing, as far as is known before the step has run."""
    if stage == "cluster" or (choice := steps.declared(job)[stage].snapshot):
        return None
    if choice is False:
        return "the contract says so"
    if stage == "seed" and not all(member.is_code for member in job.plan.members.values()):
        return "it may write to a sidecar (`snapshot: true` says that it does not)"
    return None if job.request.no_cache else cache.verdict(entry.entry.key)


class _Builder:
    """One container goes through the stages in turn, and is committed after each with its server stopped."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._variables = database.variables(job, job.plan.cached)
        self._bench: Workbench | None = None
        self._holds: str | None = None

    def build(self, stage: str, entry: CachedImage, parent: Json, files: IO[bytes] | None) -> str | None:
        """Returns the reason, if the result turns out to be one environment's only."""
        job = self._job
        job.run.progress(PHASE)(f"Building the {stage} snapshot")
        opening = job.tasks.once(("bench", stage), lambda: steps.open_bench(job, stage, files=files)) if files else None
        server = self._server(parent)
        if not opening:
            self._initialise(server)
        reason = self._run_step(stage, server, opening) if opening else None
        is_forced = not opening or steps.declared(job)[stage].snapshot
        user = job.plan.cached.credentials.user
        sql = (_ANALYZE if opening else _ROLES) + database.mirror_role(user)
        marker = "" if is_forced else PLACEHOLDER
        if self._ask(server, ["sh", "-c", _FINISH, "sh", marker], "stop Postgres", stdin=sql.encode()).strip():
            reason = "it stored a value that differs between environments"
        if reason and not is_forced:
            cache.keep_verdict(entry.entry.key, reason)
            return reason
        database.Record.after(job, stage).write(job.engine, server.thing.id)
        job.run.progress(PHASE)(f"Saving the {stage} snapshot")
        entry.commit(server.thing.id, parent)
        self._holds = job.engine.existing("image", entry.tag)["Id"]
        return None

    def _server(self, parent: Json) -> Workbench:
        job = self._job
        if self._bench is None or self._holds != parent["Id"]:
            job.objects.remove([job.objects.get("container", BUILDER)], routine=True)
            network = steps.sealed_network(job)
            host = {"Init": True, "ShmSize": database.SHM_BYTES, "Tmpfs": database.unused_volumes(parent)}
            body = IDLE | {
                "Image": parent["Id"],
                "HostConfig": host | {"NetworkMode": network.name},
                "NetworkingConfig": {"EndpointsConfig": {network.name: {"Aliases": job.plan.database_hosts}}},
            }
            self._bench = Workbench(job, job.objects.container(BUILDER, body))
            job.engine.start(self._bench.thing.id)
            job.run.site.folder.remember(builderDatabase=job.plan.cached.credentials.name)
        return self._bench

    def _initialise(self, server: Workbench) -> None:
        """The image's own entrypoint does it, so that its extensions and init scripts work as they do anywhere."""
        job = self._job
        folder = "/docker-entrypoint-initdb.d"
        places = [
            (source, folder if name == "." else f"{folder}/{name}")
            for name, source in job.plan.contract.database.init.items()
        ]
        if places:
            with job.plan.source.freeze(job.recipes.init_scripts.manifest, places) as files:
                job.engine.put(server.thing.id, "/", files)
        entrypoint = job.recipes.database_image["Config"].get("Entrypoint") or []
        options = f"{self._variables.get('POSTGRES_INITDB_ARGS', '')} --no-sync"
        self._serve(server, entrypoint, user="0", more={"POSTGRES_INITDB_ARGS": options})

    def _run_step(self, stage: str, server: Workbench, opening: Future[Workbench]) -> str | None:
        job, app = self._job, self._job.plan.app
        self._serve(server, [], user="postgres")
        for role in members.backing(job.plan.members, with_database=False):
            steps.admit(job, start.ready(job, role), job.plan.members[role].hosts)
        bench = opening.result()
        watched = [*(bind.target for bind in app.binds), *app.data]
        if not watched or steps.declared(job)[stage].snapshot:
            steps.run(bench, stage, job.plan.cached)
            return None
        bench.ask(["sh", "-c", _LIST_FILES + 'list "$@" >/tmp/orch-files; sleep 0.02', "sh", *watched])
        steps.run(bench, stage, job.plan.cached)
        script = _LIST_FILES + 'list "$@" | comm -3 /tmp/orch-files -; list "$@" -newer /tmp/orch-files'
        listed: list[bytes] = []  # All of it: `ask` would leave out the middle of a long list.
        commands.execute(
            job.engine.connection,
            bench.thing.id,
            ["sh", "-c", script, "sh", *watched],
            user="0",
            write=lambda _, piece: listed.append(piece),
        )
        names = {line.strip() for line in b"".join(listed).decode(errors="replace").splitlines()}
        written = sorted(app.in_worktree(name) or name for name in names if not paths.is_litter(name))
        return f"it wrote {paths.summary(written, 3)}" if written else None

    def _serve(
        self, server: Workbench, entrypoint: list[str], *, user: str, more: dict[str, str] | None = None
    ) -> None:
        argv = ["sh", "-c", _SERVE, "sh", *entrypoint, "postgres", *database.arguments(self._job, _UNSAFE_BUT_QUICK)]
        variables = self._variables | (more or {})
        server.ask(argv, user=user, variables=variables, code="start-failed", doing="start Postgres")

    def _ask(self, server: Workbench, argv: list[str], doing: str, *, stdin: bytes) -> str:
        return server.ask(
            argv, user="postgres", variables=self._variables, stdin=stdin, code="start-failed", doing=doing
        )
