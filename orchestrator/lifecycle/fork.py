"""`new --from`: `up` on a copy of another environment's data. It has no volume of that one's, so either may go."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

from orchestrator.core import concurrency
from orchestrator.lifecycle.checkpoint import settled
from orchestrator.lifecycle.components import Components
from orchestrator.lifecycle.data import datasets, layers, own_layers, server
from orchestrator.lifecycle.data.replacement import state_limits
from orchestrator.lifecycle.services import pausing
from orchestrator.lifecycle.up import ReplaceData
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.labels import Dataset
from orchestrator.runtime.provisioner import Provisioner


@contextmanager
def forked_from(parent: Handle) -> Iterator[ReplaceData]:
    """An environment that already has data keeps it. The parent starts again side by side with the fork."""
    resuming: list[Future[None]] = []

    def copy(parts: Components) -> None:
        if parts.provisioner.inventory.dataset:
            parts.run.note(f"{parts.run.id} already has data, which it keeps.")
            return
        with ExitStack() as holding:
            holding.enter_context(parent.locked())
            source, original = settled(parent)
            survey = concurrency.spawn(lambda: own_layers.to_copy(source, original, parts.images.database))
            holding.enter_context(pausing.paused(source, meanwhile=survey))
            server.stop(source)
            _copy(source, original, survey.result(), parts.provisioner)
            resuming.append(concurrency.spawn(holding.pop_all().close))
        state_limits(parts.run, parts.plan, f"copied from {parent.id}")

    try:
        yield copy
    finally:
        concurrency.wait_for(resuming)


def _copy(source: Provisioner, original: Dataset, own: list[str], target: Provisioner) -> None:
    """Copies the `own` layers and shares the snapshot's beneath them. With none, it copies the whole cluster."""
    with datasets.transaction(target, "fork") as transaction:
        shared = original.layers[len(own) :] if own else []
        dataset = datasets.create_blank(target, transaction.id, len(own) or 1, shared)
        if not own:
            layers.fill(target, dataset.layers[0], source, original.layers)
        volumes = datasets.blank_volumes(source, original.prefix, target, dataset.prefix)
        layers.copy(source, target, dict(zip(own, dataset.layers, strict=False)) | volumes)
