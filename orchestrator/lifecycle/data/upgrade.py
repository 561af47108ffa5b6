"""Moves the data of release 0.1.0 into volumes: a cluster in its container's layer, and checkpoints in tar files."""

from dataclasses import replace
from pathlib import Path

from orchestrator.core import records, state
from orchestrator.core.downloads import checksum
from orchestrator.core.errors import OrchError
from orchestrator.core.records import Json
from orchestrator.core.roles import DATA_PREFIX, DATABASE
from orchestrator.git import checkpoints
from orchestrator.lifecycle.data import datasets, history, server
from orchestrator.lifecycle.data.layers import FOLDER
from orchestrator.lifecycle.services import pausing
from orchestrator.runtime import destroy, labels
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.labels import Checkpoint
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount

_PASSING = "_passing"
"""The name of a checkpoint that carried the data to a new container or a fork."""


def to_volumes(provisioner: Provisioner) -> list[str]:
    """Returns notes on what it has done."""
    handle = provisioner.handle
    container = provisioner.get("container", DATABASE)
    is_old = container is not None and labels.SERVES not in container.labels
    if not provisioner.inventory.dataset and handle.folder.recall().incoming:
        _load_incoming(provisioner)
    elif container and is_old and not provisioner.inventory.dataset:
        _move_cluster(provisioner, container)
    notes = checkpoints_to_volumes(provisioner)
    return [*notes, "The database has been moved out of its container, into volumes."] if is_old else notes


def checkpoints_to_volumes(provisioner: Provisioner) -> list[str]:
    """A folder that is damaged stays where it is."""
    handle = provisioner.handle
    notes = []
    if not provisioner.inventory.dataset and handle.folder.recall().incoming:
        return []
    for folder in _folders(provisioner):
        if not _is_sound(folder):
            notes.append(f"The checkpoint in {folder} is damaged, and was left there.")
            continue
        if _name(folder) != _PASSING:
            _import(provisioner, folder)
        destroy.clear(handle, folder)
    return notes


def _move_cluster(provisioner: Provisioner, container: Resource) -> None:
    from orchestrator.lifecycle.volumes import volume_files

    provisioner.tidy()
    record = volume_files.read_json(provisioner.runtime, container.id, f"{FOLDER}/{history.FILE}")
    if container.state == "created" or record.get("building"):  # It never started, or its first build did not finish.
        provisioner.remove([container])
        return
    with pausing.paused(provisioner):
        old = provisioner.runtime.existing(container.id)
        with datasets.transaction(provisioner, "upgrade", adopts_volumes=True) as transaction:
            dataset = datasets.create(provisioner, transaction.id, [], DATA_PREFIX)
            command = f"cp -a {FOLDER}/. /new && sync -f /new"
            server.salvage(provisioner, old, [Mount(dataset.layers[0], "/new")], command)
        provisioner.remove([container])
        server.move(provisioner, old.spec, dataset)


def _load_incoming(provisioner: Provisioner) -> None:
    """A killed command had named the checkpoints to go on with, whatever is on the engine."""
    handle = provisioner.handle
    known = {folder.name: folder for folder in _folders(provisioner)}
    candidates = [known[name] for name in map(str, handle.folder.recall().incoming) if name in known]
    folder = next(filter(_is_sound, candidates), None)
    if not folder:
        message = f"The data of {handle.id} was on its way to a checkpoint that is now damaged or missing."
        raise OrchError(
            "restore-failed", message, f"Look in {handle.folder.path}. `orch down {handle.id}` gives it up."
        )
    pausing.halt(provisioner)
    provisioner.remove(provisioner.inventory.services.values())
    has_volumes = _facts(folder).get("volumes") is not None
    with datasets.transaction(provisioner, "upgrade", adopts_volumes=not has_volumes) as transaction:
        prefix = datasets.new_prefix(transaction.id) if has_volumes else DATA_PREFIX
        _unpack(provisioner, folder, datasets.create(provisioner, transaction.id, [], prefix).layers[0], prefix)
    with handle.folder.updating() as record:
        record.incoming = []


def _import(provisioner: Provisioner, folder: Path) -> None:
    name = _name(folder)
    worktree = provisioner.handle.find_worktree(provisioner.owner)
    with datasets.transaction(provisioner, "upgrade") as transaction:
        role = datasets.layer_role(transaction.id)
        checkpoint = Checkpoint(
            id=transaction.id,
            name=name,
            time=_facts(folder).get("time") or records.now(),
            layers=[provisioner.owner.name(role)],
            prefix=datasets.new_prefix(transaction.id),
            commit=checkpoints.find(worktree, provisioner.handle.id, name) if worktree else None,
            bytes=sum(path.stat().st_size for path in folder.iterdir()),
        )
        if name == "before-restore":
            checkpoint = replace(checkpoint, number=datasets.next_number(provisioner.inventory, name))
        datasets.put(provisioner, checkpoint)
        _unpack(provisioner, folder, provisioner.volume(role).name, checkpoint.prefix)


def _unpack(provisioner: Provisioner, folder: Path, layer: str, prefix: str) -> None:
    roles = _facts(folder).get("volumes") or []
    mounts = [Mount(layer, "/db")]
    for role in roles:
        volume = provisioner.volume(prefix + role.removeprefix(DATA_PREFIX))
        mounts.append(Mount(volume.name, f"/volumes/{role}"))
    with provisioner.reader(mounts) as writer:
        for name in ("database.tar", "volumes.tar") if roles else ("database.tar",):
            with (folder / name).open("rb") as tar:
                provisioner.runtime.put(writer, "/", tar)


def _folders(provisioner: Provisioner) -> list[Path]:
    return sorted(path.parent for path in provisioner.handle.folder.path.glob("checkpoints/*/checkpoint.json"))


def _name(folder: Path) -> str:
    return folder.name.partition(".")[2]


def _facts(folder: Path) -> Json:
    return state.read_json(folder / "checkpoint.json")


def _is_sound(folder: Path) -> bool:
    facts = _facts(folder)
    records.require_version(facts.get("version", 1), f"The checkpoint in {folder}")
    sums = facts.get("sha256") or {}
    return "database.tar" in sums and all(checksum(folder / Path(name).name) == sums[name] for name in sums)
