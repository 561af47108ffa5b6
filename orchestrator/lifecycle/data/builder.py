"""Builds snapshots: the Postgres whose top layer is frozen, and the containers in which the steps run against it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import IO

from orchestrator.core import cache, concurrency, paths
from orchestrator.core.roles import BUILDER, STEP_PREFIX
from orchestrator.core.secrets import PLACEHOLDER
from orchestrator.lifecycle.data import layers, schema, sql
from orchestrator.lifecycle.data.history import History
from orchestrator.lifecycle.data.server import script
from orchestrator.lifecycle.data.steps import PHASE, SPARE, Steps
from orchestrator.lifecycle.services import specs
from orchestrator.runtime.cached_layers import CachedLayers
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import step_role
from orchestrator.runtime.specs import IDLE, ContainerSpec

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
_ANALYZE = """
SELECT 'ANALYZE ' || oid::regclass FROM pg_class
    WHERE relkind IN ('r', 'm') AND oid >= 16384 AND pg_relation_size(oid) > 65536 \\gexec
"""
_LIST_FILES = 'list() { find "$@" ! -type d ! -name "*.pyc" 2>/dev/null | sort; }; '


class Builder:
    """Each stage has a server of its own, on a new layer above those of the stage before."""

    def __init__(self, steps: Steps, inputs: Mapping[str, IO[bytes]]) -> None:
        """`inputs` has a tar for each step."""
        self._steps = steps
        self._run = steps.run
        self._plan = steps.keys.plan
        self._provisioner = steps.provisioner
        self._inputs = inputs
        self._variables = self._plan.database_variables(self._plan.cached)
        self._openings: dict[str, Future[Resource]] = {}
        self._removals: list[Future[None]] = []
        self._start_spares = concurrency.Once(self._run.background, self._spares)

    def build(self, cached: CachedLayers, frozen: Sequence[str], following: str | None) -> str | None:
        """Returns the reason, if the result turns out to be one environment's only.

        The container of the `following` step is opened meanwhile.
        """
        stage = cached.entry.kind
        step = self._plan.steps.get(stage)
        self._run.progress(PHASE)(f"Building the {stage} snapshot")
        self._open_ahead(stage if step else None)
        stack, server = self._open_server(cached.new_layer(), frozen)
        written = None
        if step:
            self._serve(server, [], user="postgres")
            written = self._run_step(stage, following)
        else:
            self._initialise(server)
            self._open_ahead(following)
        self._history(stage, server).write(self._run.runtime, server.id)
        last_words = (_ANALYZE if step else sql.CREATE_ROLES) + sql.mirror_role(self._plan.cached.credentials.user)
        has_placeholder = self._stop(server, last_words, PLACEHOLDER if step and not step.snapshot else "")
        names = written.result() if written else []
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
        """Waits for what is under way. A container that was never needed goes with the run's other leftovers."""
        wait(self._openings.values())
        concurrency.wait_for(self._removals)

    def _open_ahead(self, stage: str | None) -> None:
        def open_container(stage: str) -> Resource:
            container = self._steps.open(stage, self._inputs[stage])
            if watched := self._watched(stage):
                listing = _LIST_FILES + 'list "$@" >/tmp/orch-files; sleep 0.02'
                self._steps.runner.ask(container, ["sh", "-c", listing, "sh", *watched])
            return container

        if stage and stage not in self._openings:
            self._openings[stage] = self._run.background.spawn(lambda: open_container(stage))

    def _open_server(self, top: str, frozen: Sequence[str]) -> tuple[list[str], Resource]:
        """The cluster is made with no network. A step's server is on the sealed one, under the database's names."""
        image = self._steps.images.database
        stack, mounts = layers.temporary(self._provisioner, top, frozen, f"{BUILDER}.")
        spec = ContainerSpec(
            image.id, IDLE, mounts=mounts, in_memory=image.volumes, init=True, shm_bytes=specs.SHM_BYTES
        )
        if frozen:
            spec = replace(spec, network=self._steps.network().name, hosts=self._plan.database_hosts)
        with self._run.folder.updating() as record:
            record.builder_database = self._plan.cached.credentials.name
        server = self._provisioner.container(BUILDER, spec)
        self._run.runtime.start(server.id)
        return stack, server

    def _close_server(self) -> None:
        owned = self._provisioner.inventory
        self._provisioner.remove([owned.get("container", BUILDER), *owned.of("volume", f"{BUILDER}.")], routine=True)

    def _initialise(self, server: Resource) -> None:
        """The image's own entrypoint does it, so that its extensions and init scripts work as they do anywhere."""
        folder = "/docker-entrypoint-initdb.d"
        scripts = self._plan.contract.database.init
        if places := [(source, folder if name == "." else f"{folder}/{name}") for name, source in scripts.items()]:
            with self._plan.source.freeze(self._steps.keys.init_scripts.manifest, places) as files:
                self._run.runtime.put(server.id, "/", files)
        options = f"{self._variables.get('POSTGRES_INITDB_ARGS', '')} --no-sync"
        self._serve(server, self._steps.images.database.entrypoint, user="0", more={"POSTGRES_INITDB_ARGS": options})

    def _serve(self, server: Resource, entrypoint: list[str], *, user: str, more: Mapping[str, str] = {}) -> None:
        argv = ["sh", "-c", _SERVE, "sh", *entrypoint, "postgres", *self._plan.database_arguments(_UNSAFE_BUT_QUICK)]
        variables = {**self._variables, **more}
        self._steps.runner.ask(server, argv, "start Postgres", "start-failed", user=user, variables=variables)

    def _spares(self) -> None:
        for role in self._steps.spares(with_database=False):
            self._steps.start_spare(role, step_role(SPARE + role), self._steps.network())

    def _run_step(self, stage: str, following: str | None) -> Future[list[str]]:
        """The result names the files that it wrote, where that matters."""

        def finish() -> list[str]:
            names = self._written(container, self._watched(stage))
            self._clear_away([container])
            return names

        self._start_spares()
        container = self._openings[stage].result()
        self._open_ahead(following)
        self._clear_away(self._provisioner.inventory.of("container", f"{STEP_PREFIX}install.") if not following else [])
        self._steps.execute(container, stage, self._plan.cached)
        return self._run.background.spawn(finish)

    def _history(self, stage: str, server: Resource) -> History:
        keys = self._steps.keys
        if stage == "seed":
            return replace(History.read(self._run.runtime, server.id), seed=keys.seed_digest)
        history = History(
            major=specs.major(self._steps.images.database),
            user=self._plan.real.credentials.user,
            name=self._plan.real.credentials.name,
            init=keys.init_scripts.digest,
            schema_key=keys.cluster_key,
            schema=schema.of_cluster(self._run.runtime, server.id, self._plan.cached.credentials),
        )
        if stage == "cluster":
            return history
        return replace(
            history, migrations=keys.migrations, signature=keys.migration_signature, schema_key=keys.schema_key
        )

    def _stop(self, server: Resource, statements: str, marker: str) -> bool:
        """Runs the last statements first. Returns whether a table that has changed holds `marker`."""
        argv = ["sh", "-c", script("gather") + _FINISH, "sh", marker]
        found = self._steps.runner.ask(
            server,
            argv,
            "stop Postgres",
            "start-failed",
            user="postgres",
            variables=self._variables,
            stdin=statements.encode(),
        )
        return bool(found.strip())

    def _clear_away(self, containers: list[Resource]) -> None:
        self._removals.append(self._run.background.spawn(lambda: self._provisioner.remove(containers, routine=True)))

    def _watched(self, stage: str) -> list[str]:
        """The folders in which a step's writes would be lost to a snapshot, unless the contract vouches for it."""
        app = self._plan.app
        return [] if self._plan.steps[stage].snapshot else [*(bind.target for bind in app.binds), *app.data]

    def _written(self, container: Resource, watched: list[str]) -> list[str]:
        if not watched:
            return []
        listing = _LIST_FILES + 'list "$@" | comm -3 /tmp/orch-files -; list "$@" -newer /tmp/orch-files'
        _, listed = self._run.runtime.capture_whole(container.id, ["sh", "-c", listing, "sh", *watched], user="0")
        names = {line.strip() for line in listed.splitlines()}
        return sorted(self._plan.app.in_worktree(name) or name for name in names if not paths.is_litter(name))
