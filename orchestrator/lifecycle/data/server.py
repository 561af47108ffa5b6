"""The database's container, as far as that needs no contract: moving it to another dataset, and retiring it."""

import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE
from orchestrator.lifecycle.data import datasets
from orchestrator.lifecycle.data.layers import FOLDER
from orchestrator.plan.variables import PGDATA
from orchestrator.runtime import destroy, labels
from orchestrator.runtime.cached_images import CachedImage
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.labels import Dataset
from orchestrator.runtime.provisioner import Provisioner, step_role
from orchestrator.runtime.specs import IDLE, ContainerSpec, Mount
from orchestrator.runtime.states import ContainerState


def script(*names: str) -> str:
    """The shell scripts beside this file, joined."""
    return "\n".join(Path(__file__).with_name(f"{name}.sh").read_text("utf-8") for name in names)


def entrypoint(arguments: Sequence[str]) -> list[str]:
    return ["sh", "-c", script("gather", "serve"), "postgres", *arguments]


def serves(resource: Resource | None, dataset: Dataset) -> bool:
    return resource is not None and resource.labels.get(labels.SERVES) == dataset.id


def stop(provisioner: Provisioner) -> ContainerState | None:
    """Stops the server with its whole cluster in the dataset, so that its container may go."""
    provisioner.stop([provisioner.get("container", DATABASE)])
    state = provisioner.state(DATABASE)
    if state and labels.SERVES in state.spec.labels and state.exit_code and _links_out(provisioner.runtime, state.id):
        salvage(provisioner, state, state.spec.mounts)  # It was killed before it could.
    return state


def move(provisioner: Provisioner, old: ContainerSpec, dataset: Dataset) -> None:
    """Makes the container again, as it was but for its data."""
    image = provisioner.runtime.image(old.image)
    mounts = datasets.mounts(provisioner, dataset, image.volumes if image else ())
    serving = {**old.labels, labels.SERVES: dataset.id}
    provisioner.recreate(replace(old, entrypoint=entrypoint(_arguments(old)), labels=serving, mounts=mounts))


def salvage(provisioner: Provisioner, old: ContainerState, mounts: Sequence[Mount], then: str = ":") -> None:
    """Gathers the cluster from the files that a stopped container has outside its volumes. `then` runs as root."""
    runtime = provisioner.runtime
    cached = CachedImage(runtime, provisioner.cache_entry("salvage", datasets.new_id()))
    image, _ = cached.obtain(lambda: cached.save(old.id))
    spec = ContainerSpec(image.id, IDLE, labels={labels.SERVICE: ""}, mounts=mounts)
    container = None
    try:
        container = provisioner.container(step_role("salvage"), spec)
        runtime.start(container.id)
        argv = ["sh", "-c", f'{script("gather")}\ngather "$@"', "gather", *_arguments(old.spec)]
        output = runtime.capture(container.id, argv, user="postgres")
        if not output.exit_code:
            output = runtime.capture(container.id, ["sh", "-c", then], user="0")
    finally:
        provisioner.remove([container], routine=True)
        destroy.remove_cached(runtime, "image", image.id, cached.entry, cached.tag)
    if output.exit_code:
        raise OrchError(
            "start-failed",
            "The database's files could not be moved out of its container, where they still are.",
            f"Fix what the log shows, then run `orch up {provisioner.owner.environment}`.",
            output=output.text,
        )


def _arguments(spec: ContainerSpec) -> Sequence[str]:
    return (spec.entrypoint or ())[len(entrypoint([])) :]


def _links_out(runtime: Runtime, container: str) -> bool:
    """Whether a tablespace lies outside the dataset."""
    with runtime.get(container, f"{PGDATA}/pg_tblspc") as stream:
        if stream is None:
            return False
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            return any(entry.issym() and not entry.linkname.startswith(f"{FOLDER}/") for entry in tar)
