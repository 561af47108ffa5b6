"""Builds snapshots: the Postgres whose top layer is frozen, and the containers in which the steps run against it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple

from orchestrator.core import cache, concurrency, paths
from orchestrator.core.roles import BUILDER, STEP_PREFIX
from orchestrator.core.secrets import PLACEHOLDER
from orchestrator.lifecycle.data import loading, schema, sql
from orchestrator.lifecycle.data.history import History
from orchestrator.lifecycle.data.server import script
from orchestrator.lifecycle.data.step_server import StepServer
from orchestrator.lifecycle.data.steps import PHASE, SPARE, Steps
from orchestrator.lifecycle.data.watching import Seen, Watcher
from orchestrator.lifecycle.services import specs
from orchestrator.plan import reads
from orchestrator.runtime.cached_layers import CachedLayers
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import step_role

# It prints the tables that have changed and hold its argument, a placeholder.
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


class Built(NamedTuple):
    layers: list[str]
    read: list[str]
    why_not_kept: str | None
    """Set if the result has turned out to be one environment's only."""


class Builder:
    """Each stage has a server of its own, on a new layer above those of the stage before."""

    def __init__(self, steps: Steps, inputs: Mapping[str, IO[bytes]]) -> None:
        """`inputs` has a tar for each step."""
        self._steps = steps
        self._run = steps.run
        self._plan = steps.keys.plan
        self._provisioner = steps.provisioner
        self._inputs = inputs
        self._openings: dict[str, Future[Watcher]] = {}
        self._removals: list[Future[None]] = []
        self._start_spares = concurrency.Once(self._run.background, self._spares)

    def build(self, cached: CachedLayers, frozen: Sequence[str], following: str | None) -> Built:
        """The container of the `following` step is opened meanwhile."""
        stage = cached.entry.kind
        step = self._plan.steps.get(stage)
        self._run.progress(PHASE)(f"Building the {stage} snapshot")
        self._open_ahead(stage if step else None)
        with self._run.folder.updating() as record:
            record.builder_database = self._plan.cached.credentials.name
        network = self._steps.network().name if step else "none"
        server = StepServer(self._steps, BUILDER, cached.new_layer(), frozen, network)
        seen = Seen([], [])
        if step:
            server.serve()
            seen = self._run_step(stage, following)
        else:
            self._initialise(server)
            self._open_ahead(following)
            if dump := self._steps.keys.dump:
                self._run.progress(PHASE)(f"Loading {dump.name}")
                loading.load_fixture(self._run.runtime, server.container.id, self._plan, dump)
        self._history(stage, server.container, seen.read).write(self._run.runtime, server.container.id)
        last_words = (_ANALYZE if step else sql.CREATE_ROLES) + sql.mirror_role(self._plan.cached.credentials.user)
        marker = PLACEHOLDER if step and not step.snapshot else ""
        marked = server.shell(script("gather") + _FINISH, [marker], "stop Postgres", stdin=last_words.encode())
        server.remove()
        if not (marked.strip() or seen.written):
            cached.publish(server.layers)
            return Built(server.layers, seen.read, None)
        stored = "it stored a value that differs between environments"
        reason = stored if marked.strip() else f"it wrote {paths.summary(seen.written, 3)}"
        cache.keep_verdict(cached.entry.key, reason)
        cached.discard(server.layers[0])
        return Built(server.layers, seen.read, reason)

    def finish(self) -> None:
        """Waits for what is under way. A container that was never needed goes with the run's other leftovers."""
        wait(self._openings.values())
        concurrency.wait_for(self._removals)

    def _open_ahead(self, stage: str | None) -> None:
        if stage and stage not in self._openings:
            self._openings[stage] = self._run.background.spawn(
                partial(Watcher, self._steps, stage, self._inputs[stage])
            )

    def _initialise(self, server: StepServer) -> None:
        """The image's own entrypoint does it, so that its extensions and init scripts work as they do anywhere."""
        folder = "/docker-entrypoint-initdb.d"
        scripts = self._plan.contract.database.init
        if places := [(source, folder if name == "." else f"{folder}/{name}") for name, source in scripts.items()]:
            with self._plan.source.freeze(self._steps.keys.init_scripts.manifest, places) as files:
                self._run.runtime.put(server.container.id, "/", files)
        options = f"{server.variables.get('POSTGRES_INITDB_ARGS', '')} --no-sync"
        more = {"POSTGRES_INITDB_ARGS": options, "PGDATA": server.usual_folder or server.variables["PGDATA"]}
        server.serve(self._steps.images.database.entrypoint, user="0", more=more)
        if server.usual_folder:
            server.shell(script("settle"), [server.usual_folder], "move the new cluster", user="0")
            server.serve()

    def _spares(self) -> None:
        for role in self._steps.spares(with_database=False):
            self._steps.start_spare(role, step_role(SPARE + role), self._steps.network())

    def _run_step(self, stage: str, following: str | None) -> Seen:
        self._start_spares()
        watcher = self._openings[stage].result()
        self._open_ahead(following)
        self._clear_away(self._provisioner.inventory.of("container", f"{STEP_PREFIX}install.") if not following else [])
        self._steps.execute(watcher.container, stage, self._plan.cached)
        seen = watcher.finish()
        self._clear_away([watcher.container])
        return seen

    def _history(self, stage: str, server: Resource, read: list[str]) -> History:
        keys = self._steps.keys
        if stage == "seed":
            return History.read(self._run.runtime, server.id).seeded(keys, read)
        history = History(
            major=specs.major(self._steps.images.database),
            user=self._plan.real.credentials.user,
            name=self._plan.real.credentials.name,
            init=keys.origin_digest,
            schema_key=keys.cluster_key,
            schema=schema.of_cluster(self._run.runtime, server.id, self._plan.cached.credentials),
        )
        if stage == "cluster":
            return history
        earlier = History.read(self._run.runtime, server.id).schema_sources
        return replace(history.migrated(keys), schema_sources=earlier | (reads.sources(keys, stage, read) or {}))

    def _clear_away(self, containers: list[Resource]) -> None:
        self._removals.append(self._run.background.spawn(lambda: self._provisioner.remove(containers, routine=True)))
