"""`new --from`: `up` on a copy of another environment's data. It shares no volume with that one, so either may go."""

from orchestrator.lifecycle.checkpoint import settled
from orchestrator.lifecycle.components import Components
from orchestrator.lifecycle.data import datasets, layers, server
from orchestrator.lifecycle.data.replacement import state_limits
from orchestrator.lifecycle.services import pausing
from orchestrator.lifecycle.up import ReplaceData
from orchestrator.runtime.handle import Handle


def forked_from(parent: Handle) -> ReplaceData:
    """An environment that already has data keeps it."""

    def copy(parts: Components) -> None:
        provisioner = parts.provisioner
        if provisioner.inventory.dataset:
            parts.run.note(f"{parts.run.id} already has data, which it keeps.")
            return
        with parent.locked():
            source, original = settled(parent)
            with pausing.paused(source), datasets.transaction(provisioner, "fork") as transaction:
                server.stop(source)
                dataset = datasets.create(provisioner, transaction.id, [], datasets.new_prefix(transaction.id))
                layers.fill(provisioner, dataset.layers[0], source, original.layers)
                datasets.copy_volumes(source, original.prefix, provisioner, dataset.prefix)
        state_limits(parts.run, parts.plan, f"copied from {parent.id}")

    return copy
