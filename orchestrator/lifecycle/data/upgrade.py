"""Moves the data of release 0.1.0 into volumes: a cluster in its container's layer, and checkpoints in tar files."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator import destroy, labels, records, state
from orchestrator.errors import OrchError
from orchestrator.inventory import DATA_PREFIX, DATABASE, Thing
from orchestrator.labels import Checkpoint
from orchestrator.lifecycle import pausing
from orchestrator.lifecycle.data import datasets, history, server
from orchestrator.lifecycle.data.layers import FOLDER
from orchestrator.objects import Objects, volume_mount
from orchestrator.records import Json

_PASSING = "_passing"
"""The name of a checkpoint that carried the data to a new container or a fork."""


def to_volumes(objects: Objects) -> list[str]:
    """Returns notes on what it has done."""
    site = objects.site
    thing = objects.get("container", DATABASE)
    is_old = thing is not None and labels.SERVES not in thing.labels
    if not objects.holding.dataset and site.folder.recall().get("incoming"):
        _load_incoming(objects)
    elif thing and is_old and not objects.holding.dataset:
        _move_cluster(objects, thing)
    notes = checkpoints_to_volumes(objects)
    return [*notes, "The database has been moved out of its container, into volumes."] if is_old else notes


def checkpoints_to_volumes(objects: Objects) -> list[str]:
    """A folder that is damaged stays where it is."""
    site, notes = objects.site, []
    if not objects.holding.dataset and site.folder.recall().get("incoming"):
        return []
    for folder in _folders(objects):
        if not _is_sound(folder):
            notes.append(f"The checkpoint in {folder} is damaged, and was left there.")
            continue
        if _name(folder) != _PASSING:
            _import(objects, folder)
        destroy.clear(site, folder)
    return notes


def _move_cluster(objects: Objects, thing: Thing) -> None:
    objects.tidy(objects.leftovers())
    if not _has_data(objects, thing):
        objects.remove([thing])
        return
    with pausing.paused(objects):
        inspection = objects.engine.existing("container", thing.id)
        with datasets.transaction(objects, "upgrade", adopts_volumes=True) as transaction:
            dataset = datasets.create(objects, transaction.id, [], DATA_PREFIX)
            command = f"cp -a {FOLDER}/. /new && sync -f /new"
            server.salvage(objects, inspection, [volume_mount(dataset.layers[0], "/new")], command)
        objects.remove([thing])
        server.move(objects, inspection, dataset)


def _has_data(objects: Objects, thing: Thing) -> bool:
    """Not if it has never started, or its first build did not finish."""
    record: Json = {}
    with suppress(ValueError, TypeError):
        record = dict(json.loads(objects.engine.read_file(thing.id, f"{FOLDER}/{history.FILE}") or b""))
    return thing.state != "created" and not record.get("building")


def _load_incoming(objects: Objects) -> None:
    """A killed command had named the checkpoints to go on with, whatever is on the engine."""
    site = objects.site
    known = {folder.name: folder for folder in _folders(objects)}
    names = site.folder.recall()["incoming"]
    candidates = [known[name] for name in map(str, names if isinstance(names, list) else ()) if name in known]
    folder = next(filter(_is_sound, candidates), None)
    if not folder:
        message = f"The data of {site.id} was on its way to a checkpoint that is now damaged or missing."
        raise OrchError("restore-failed", message, f"Look in {site.folder.path}. `orch down {site.id}` gives it up.")
    pausing.halt(objects)
    objects.remove(objects.holding.services.values())
    has_volumes = _facts(folder).get("volumes") is not None
    with datasets.transaction(objects, "upgrade", adopts_volumes=not has_volumes) as transaction:
        prefix = datasets.new_prefix(transaction.id) if has_volumes else DATA_PREFIX
        _unpack(objects, folder, datasets.create(objects, transaction.id, [], prefix).layers[0], prefix)
    site.folder.remember(incoming=[])


def _import(objects: Objects, folder: Path) -> None:
    from orchestrator.git import checkpoints

    name, worktree = _name(folder), objects.site.find_worktree(objects.owner)
    with datasets.transaction(objects, "upgrade") as transaction:
        role = datasets.layer_role(transaction.id)
        checkpoint = Checkpoint(
            id=transaction.id,
            name=name,
            time=_facts(folder).get("time") or records.now(),
            layers=[objects.owner.name(role)],
            prefix=datasets.new_prefix(transaction.id),
            commit=checkpoints.find(worktree, objects.site.id, name) if worktree else None,
            bytes=sum(path.stat().st_size for path in folder.iterdir()),
        )
        if name == "before-restore":
            checkpoint = replace(checkpoint, number=datasets.next_number(objects.holding, name))
        datasets.put(objects, checkpoint)
        _unpack(objects, folder, objects.labelled_volume(role).name, checkpoint.prefix)


def _unpack(objects: Objects, folder: Path, layer: str, prefix: str) -> None:
    roles = _facts(folder).get("volumes") or []
    mounts = [volume_mount(layer, "/db")]
    for role in roles:
        volume = objects.labelled_volume(prefix + role.removeprefix(DATA_PREFIX))
        mounts.append(volume_mount(volume, f"/volumes/{role}"))
    with objects.reader(mounts) as writer:
        for name in ("database.tar", "volumes.tar") if roles else ("database.tar",):
            with (folder / name).open("rb") as tar:
                objects.engine.put(writer, "/", tar)


def _folders(objects: Objects) -> list[Path]:
    return sorted(path.parent for path in objects.site.folder.path.glob("checkpoints/*/checkpoint.json"))


def _name(folder: Path) -> str:
    return folder.name.partition(".")[2]


def _facts(folder: Path) -> Json:
    return state.read_json(folder / "checkpoint.json")


def _is_sound(folder: Path) -> bool:
    from orchestrator.downloads import checksum

    facts = _facts(folder)
    records.require_version(facts.get("version", 1), f"The checkpoint in {folder}")
    sums = facts.get("sha256") or {}
    return "database.tar" in sums and all(checksum(folder / Path(name).name) == sums[name] for name in sums)
