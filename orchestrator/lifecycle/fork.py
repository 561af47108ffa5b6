"""`new --from`: `up` on a copy of another environment's data. It shares no volume with that one, so either may go."""

from dataclasses import replace

from orchestrator.lifecycle import pausing
from orchestrator.lifecycle.checkpoint import settled
from orchestrator.lifecycle.data import datasets, layers, server
from orchestrator.lifecycle.data.replacement import state_limits
from orchestrator.lifecycle.job import Job, Request
from orchestrator.site import Site


def forked_from(parent: Site, request: Request) -> Request:
    """An environment that already has data keeps it."""

    def copy(job: Job) -> None:
        objects = job.objects
        if objects.holding.dataset:
            job.run.note(f"{job.id} already has data, which it keeps.")
            return
        with parent.locked():
            source, original = settled(parent)
            with pausing.paused(source), datasets.transaction(objects, "fork") as transaction:
                server.stop(source)
                dataset = datasets.create(objects, transaction.id, [], datasets.new_prefix(transaction.id))
                layers.fill(objects, dataset.layers[0], source, original.layers)
                datasets.copy_volumes(source, original.prefix, objects, dataset.prefix)
        state_limits(job, f"copied from {parent.id}")

    return replace(request, replace_data=copy)
