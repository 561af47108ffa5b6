"""`import` and `seed`: `up` on the present data, changed on trial. The caller holds the lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Receipt
from orchestrator.git.source import Scan
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import again
from orchestrator.lifecycle.components import Components
from orchestrator.lifecycle.data import datasets, loading
from orchestrator.lifecycle.data.dump_file import DumpFile
from orchestrator.lifecycle.data.history import UNKNOWN, History
from orchestrator.lifecycle.data.replacement import Replacement, replacing
from orchestrator.lifecycle.data.steps import PHASE
from orchestrator.lifecycle.request import Request
from orchestrator.lifecycle.services import readiness, specs
from orchestrator.lifecycle.up import up
from orchestrator.runtime.cached_layers import are_whole
from orchestrator.runtime.errors import Refusal
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Dataset
from orchestrator.runtime.provisioner import step_role

_START_SECONDS = 300


def import_dump(
    handle: Handle,
    worktree: Worktree,
    request: Request,
    scan: Scan,
    dump: DumpFile,
    *,
    database: str | None,
    seeds: bool,
    force: bool,
) -> Receipt:
    """Replaces one database, by default the app's. The run then migrates it, as no migration is on record."""

    def load(parts: Components) -> None:
        own = parts.plan.real.credentials
        with parts.run.phase(PHASE), _sealed_server(parts, _go_on(replacement, parts)) as server:
            parts.run.progress(PHASE)(f"Loading {dump.name}")
            loading.load(handle.runtime, server, replace(own, name=database or parts.plan.app_database), dump)
            history = History.read(handle.runtime, server)
            replace(history, migrations={}, signature="", seed=None if seeds else UNKNOWN).write(handle.runtime, server)

    if seeds:
        again.require_step(request, "seed")
    try:
        with replacing(handle, "import", force=force) as replacement:
            return up(handle, worktree, request, scan, load)
    except OrchError as error:
        if error.code == "not-ready" and request.contract.contract.seed and not (seeds or force):
            error.repair += " If the checks need the fixture's rows, --seed adds them."
        raise


def seed(handle: Handle, worktree: Worktree, request: Request, scan: Scan, *, force: bool) -> Receipt:
    """A seed may empty tables first, or fail half way on rows that are there."""

    def forget_seed(parts: Components) -> None:
        mounts = datasets.mounts(parts.provisioner, _go_on(replacement, parts), ())
        with parts.provisioner.reader(mounts) as reader:
            replace(History.read(handle.runtime, reader), seed=None).write(handle.runtime, reader)

    again.require_step(request, "seed")
    with replacing(handle, "seed", force=force) as replacement:
        return up(handle, worktree, request, scan, forget_seed)


def _go_on(replacement: Replacement, parts: Components) -> Dataset:
    """A dataset on trial that starts as the present one is or, where there is none, as the fixture does."""
    provisioner = parts.provisioner
    present = provisioner.inventory.dataset
    frozen = present.layers if present and are_whole(provisioner.runtime, present.layers) else []
    frozen = frozen or parts.snapshots.obtain().layers
    before = replacement.begin(provisioner)
    dataset = replacement.switch(parts.run, provisioner, frozen)
    datasets.copy_volumes(provisioner, before.prefix, provisioner, dataset.prefix)
    return dataset


@contextmanager
def _sealed_server(parts: Components, dataset: Dataset) -> Iterator[str]:
    """It has no network, so nothing in a dump can reach out while it loads. After a failure it is a leftover."""
    provisioner = parts.provisioner
    runtime = provisioner.runtime
    image = parts.images.database
    spec = specs.database(parts.steps.keys, provisioner, image, datasets.mounts(provisioner, dataset, image.volumes))
    spec = replace(spec, labels={}, network="none", network_id="", hosts=(), ports={})
    server = provisioner.container(step_role("import"), spec)
    provisioner.start([server])

    def answers() -> bool:
        with suppress(Refusal):  # It has exited, which `wait` finds out.
            return not runtime.capture(server.id, ["pg_isready", "-q", "-h", "127.0.0.1"]).exit_code
        return False

    readiness.wait(runtime, server, answers, _START_SECONDS, pause=parts.run.background.pause)
    yield server.id
    provisioner.stop([server])
    provisioner.remove([server], routine=True)
