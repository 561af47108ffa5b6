"""`new --from`: `up` on a copy of another environment's data. It shares no volume with that one, so either may go."""

from dataclasses import replace

from orchestrator.lifecycle.checkpoint import settled
from orchestrator.lifecycle.data import datasets, layers, server
from orchestrator.lifecycle.data.replacement import state_limits
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.services import pausing
from orchestrator.runtime.handle import Handle


def forked_from(parent: Handle, request: Request) -> Request:
    """An environment that already has data keeps it."""

    def copy(job: Job) -> None:
        provisioner = job.provisioner
        if provisioner.inventory.dataset:
            job.run.note(f"{job.id} already has data, which it keeps.")
            return
        with parent.locked():
            source, original = settled(parent)
            with pausing.paused(source), datasets.transaction(provisioner, "fork") as transaction:
                server.stop(source)
                dataset = datasets.create(provisioner, transaction.id, [], datasets.new_prefix(transaction.id))
                layers.fill(provisioner, dataset.layers[0], source, original.layers)
                datasets.copy_volumes(source, original.prefix, provisioner, dataset.prefix)
        state_limits(job, f"copied from {parent.id}")

    return replace(request, replace_data=copy)
