"""The database's container, as far as that needs no contract: moving it to another dataset, and retiring it."""

import io
import tarfile
from collections.abc import Sequence
from pathlib import Path

from orchestrator.core.cache import CachedImage
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.lifecycle.data import datasets
from orchestrator.lifecycle.data.layers import FOLDER
from orchestrator.runtime import destroy, labels
from orchestrator.runtime.docker import commands
from orchestrator.runtime.inventory import DATABASE, Resource
from orchestrator.runtime.labels import Dataset
from orchestrator.runtime.provisioner import Provisioner, step_role

PGDATA = f"{FOLDER}/data"


def script(*names: str) -> str:
    """The shell scripts beside this file, joined."""
    return "\n".join(Path(__file__).with_name(f"{name}.sh").read_text("utf-8") for name in names)


def entrypoint(arguments: Sequence[str]) -> list[str]:
    return ["sh", "-c", script("gather", "serve"), "postgres", *arguments]


def serves(resource: Resource | None, dataset: Dataset) -> bool:
    return resource is not None and resource.labels.get(labels.SERVES) == dataset.id


def stop(provisioner: Provisioner) -> Json | None:
    """Stops the server with its whole cluster in the dataset, so that its container may go. Returns its inspection."""
    resource = provisioner.get("container", DATABASE)
    provisioner.stop([resource])
    found = provisioner.engine.inspect("container", resource.id) if resource else None
    if (
        resource
        and found
        and labels.SERVES in resource.labels
        and found["State"]["ExitCode"]
        and _links_out(provisioner, resource)
    ):
        salvage(provisioner, found, found["HostConfig"]["Mounts"])  # It was killed before it could.
    return found


def move(provisioner: Provisioner, inspection: Json, dataset: Dataset) -> None:
    """Makes the container again, as it was but for its data."""
    config, host = inspection["Config"], inspection["HostConfig"]
    image = provisioner.engine.existing("image", inspection["Image"])
    mounts = datasets.mounts(provisioner, dataset, image)
    taken = {mount["Target"] for mount in mounts}
    memory = {path: options for path, options in (host.get("Tmpfs") or {}).items() if path not in taken}
    config = config | {
        "Entrypoint": entrypoint(_arguments(inspection)),
        "Labels": config["Labels"] | {labels.SERVES: dataset.id},
    }
    provisioner.recreate(inspection | {"Config": config, "HostConfig": host | {"Mounts": mounts, "Tmpfs": memory}})


def salvage(provisioner: Provisioner, inspection: Json, mounts: Sequence[Json], then: str = ":") -> None:
    """Gathers the cluster from the files that a stopped container has outside its volumes. `then` runs as root."""
    engine, owner = provisioner.engine, provisioner.owner
    image = CachedImage.named(engine, owner.repository, owner.git_dir, "salvage", datasets.new_id())
    image.commit(inspection["Id"], inspection, is_idle=True)
    image_id = engine.existing("image", image.tag)["Id"]
    host = {"Mounts": list(mounts), "NetworkMode": "none"}
    body = {
        "Image": image_id,
        "Entrypoint": ["sleep", "86400"],
        "Cmd": [],
        "Labels": {labels.SERVICE: ""},
        "HostConfig": host,
    }
    resource = None
    try:
        resource = provisioner.container(step_role("salvage"), body)
        engine.start(resource.id)
        argv = ["sh", "-c", f'{script("gather")}\ngather "$@"', "gather", *_arguments(inspection)]
        output = commands.capture(engine.connection, resource.id, argv, user="postgres")
        if not output.exit_code:
            output = commands.capture(engine.connection, resource.id, ["sh", "-c", then], user="0")
    finally:
        provisioner.remove([resource], routine=True)
        destroy.remove_image(engine, image_id, image.entry, image.tag)
    if output.exit_code:
        raise OrchError(
            "start-failed",
            "The database's files could not be moved out of its container, where they still are.",
            f"Fix what the log shows, then run `orch up {owner.environment}`.",
            output=output.text,
        )


def _arguments(inspection: Json) -> list[str]:
    return list(inspection["Config"]["Entrypoint"][len(entrypoint([])) :])


def _links_out(provisioner: Provisioner, resource: Resource) -> bool:
    """Whether a tablespace lies outside the dataset."""
    with provisioner.engine.get(resource.id, f"{PGDATA}/pg_tblspc") as stream:
        if stream is None:
            return False
        with tarfile.open(fileobj=io.BytesIO(stream.read())) as tar:
            return any(entry.issym() and not entry.linkname.startswith(f"{FOLDER}/") for entry in tar)
