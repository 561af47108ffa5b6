"""The database's container, as far as that needs no contract: moving it to another dataset, and retiring it."""

import io
import tarfile
from collections.abc import Sequence
from pathlib import Path

from orchestrator import destroy, labels
from orchestrator.cache import CachedImage
from orchestrator.engine import commands
from orchestrator.errors import OrchError
from orchestrator.inventory import DATABASE, Thing
from orchestrator.labels import Dataset
from orchestrator.lifecycle.data import datasets
from orchestrator.lifecycle.data.layers import FOLDER
from orchestrator.objects import Objects, step_role
from orchestrator.records import Json

PGDATA = f"{FOLDER}/data"


def script(*names: str) -> str:
    """The shell scripts beside this file, joined."""
    return "\n".join(Path(__file__).with_name(f"{name}.sh").read_text("utf-8") for name in names)


def entrypoint(arguments: Sequence[str]) -> list[str]:
    return ["sh", "-c", script("gather", "serve"), "postgres", *arguments]


def serves(thing: Thing | None, dataset: Dataset) -> bool:
    return thing is not None and thing.labels.get(labels.SERVES) == dataset.id


def stop(objects: Objects) -> Json | None:
    """Stops the server with its whole cluster in the dataset, so that its container may go. Returns its inspection."""
    thing = objects.get("container", DATABASE)
    objects.stop([thing])
    found = objects.engine.inspect("container", thing.id) if thing else None
    if thing and found and labels.SERVES in thing.labels and found["State"]["ExitCode"] and _links_out(objects, thing):
        salvage(objects, found, found["HostConfig"]["Mounts"])  # It was killed before it could.
    return found


def move(objects: Objects, inspection: Json, dataset: Dataset) -> None:
    """Makes the container again, as it was but for its data."""
    config, host = inspection["Config"], inspection["HostConfig"]
    image = objects.engine.existing("image", inspection["Image"])
    mounts = datasets.mounts(objects, dataset, image)
    taken = {mount["Target"] for mount in mounts}
    memory = {path: options for path, options in (host.get("Tmpfs") or {}).items() if path not in taken}
    config = config | {
        "Entrypoint": entrypoint(_arguments(inspection)),
        "Labels": config["Labels"] | {labels.SERVES: dataset.id},
    }
    objects.recreate(inspection | {"Config": config, "HostConfig": host | {"Mounts": mounts, "Tmpfs": memory}})


def salvage(objects: Objects, inspection: Json, mounts: Sequence[Json], then: str = ":") -> None:
    """Gathers the cluster from the files that a stopped container has outside its volumes. `then` runs as root."""
    engine, owner = objects.engine, objects.owner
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
    thing = None
    try:
        thing = objects.container(step_role("salvage"), body)
        engine.start(thing.id)
        argv = ["sh", "-c", f'{script("gather")}\ngather "$@"', "gather", *_arguments(inspection)]
        output = commands.capture(engine.connection, thing.id, argv, user="postgres")
        if not output.exit_code:
            output = commands.capture(engine.connection, thing.id, ["sh", "-c", then], user="0")
    finally:
        objects.remove([thing], routine=True)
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


def _links_out(objects: Objects, thing: Thing) -> bool:
    """Whether a tablespace lies outside the dataset."""
    with objects.engine.get(thing.id, f"{PGDATA}/pg_tblspc") as stream:
        if stream is None:
            return False
        with tarfile.open(fileobj=io.BytesIO(stream.read())) as tar:
            return any(entry.issym() and not entry.linkname.startswith(f"{FOLDER}/") for entry in tar)
