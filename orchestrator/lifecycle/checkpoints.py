"""An environment's data as files in its folder. Checkpoints, forks and a new database container all go this way.

A checkpoint is a folder with `database.tar`, `volumes.tar` and, written last, `checkpoint.json`.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import destroy, records, state
from orchestrator.errors import OrchError
from orchestrator.inventory import DATA_PREFIX, DATABASE, Thing
from orchestrator.objects import Objects, volume_mount
from orchestrator.packing import tar_of
from orchestrator.records import Json
from orchestrator.site import Site
from orchestrator.state import StateFolder

DATABASE_FOLDER = "/orch/db"
PASSING = "_passing"
"""The name of one that is removed as soon as it has been loaded."""
_VOLUMES = "/volumes"


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name.partition(".")[2]

    @property
    def facts(self) -> Json:
        return state.read_json(self.path / "checkpoint.json")

    @property
    def has_volumes(self) -> bool:
        return self.facts.get("volumes") is not None

    def verify(self) -> None:
        from orchestrator.downloads import checksum

        sums = self.facts.get("sha256") or {}
        if self.facts.get("version") != 1 or "database.tar" not in sums:
            raise self._damaged("checkpoint.json")
        for name in ("database.tar", "volumes.tar"):
            if name in sums and checksum(self.path / name) != sums[name]:
                raise self._damaged(name)

    def load(self, objects: Objects, database: Thing) -> None:
        """Fills a database container that has never run, and makes the data volumes anew."""
        parent = DATABASE_FOLDER.rpartition("/")[0]
        with tar_of({parent: None}) as tar:
            objects.engine.put(database.id, "/", tar)
        with (self.path / "database.tar").open("rb") as tar:
            objects.engine.put(database.id, parent, tar)
        if roles := self.facts.get("volumes"):
            mounts = [volume_mount(objects.volume(role), f"{_VOLUMES}/{role}") for role in roles]
            with objects.reader(mounts) as reader, (self.path / "volumes.tar").open("rb") as tar:
                objects.engine.put(reader, "/", tar)

    def _damaged(self, name: str) -> OrchError:
        return OrchError(
            "restore-failed",
            f"The checkpoint {self.name} is damaged, or from a later orch: {self.path / name} is not as it was saved.",
            "Choose another; `orch checkpoint --list` shows them.",
        )


def save(objects: Objects, folder: StateFolder, name: str, *, with_volumes: bool = True) -> Checkpoint:
    """Saves the data of `objects`, whose containers must be stopped, in `folder`."""
    folder.create()
    path = folder.path / "checkpoints" / f"{state.stamp()}.{name}"
    path.mkdir(parents=True)
    database, volumes = objects.get("container", DATABASE), objects.holding.of("volume", DATA_PREFIX)
    assert database
    try:
        sums = {"database.tar": _download(objects, database.id, DATABASE_FOLDER, path / "database.tar")}
        if with_volumes and volumes:
            with objects.reader([volume_mount(each, f"{_VOLUMES}/{each.role}") for each in volumes]) as reader:
                sums["volumes.tar"] = _download(objects, reader, _VOLUMES, path / "volumes.tar")
        roles = [each.role for each in volumes] if with_volumes else None
        facts = {"version": 1, "name": name, "time": records.now(), "sha256": sums, "volumes": roles}
        state.write_json(path / "checkpoint.json", facts)
    except BaseException:
        destroy.remove_path(destroy.path_target(path, folder.path, folder.environment), folder.path)
        raise
    return Checkpoint(path)


def every(folder: StateFolder) -> dict[str, Checkpoint]:
    """The newest whole checkpoint of each name."""
    found = [Checkpoint(path.parent) for path in sorted(folder.path.glob("checkpoints/*/checkpoint.json"))]
    return {each.name: each for each in found if each.name != PASSING}


def drop_superseded(site: Site) -> None:
    """Removes those that a newer one of their name replaces, or that a killed command left half-made."""
    kept = {each.path for each in (*every(site.folder).values(), *incoming(site.folder))}
    for path in set(site.folder.path.glob("checkpoints/*")) - kept:
        destroy.clear(site, path)


def expect(folder: StateFolder, candidates: Sequence[Checkpoint]) -> None:
    """From now on the environment's data is the first of these that loads, whatever is on the engine."""
    folder.remember(incoming=[each.path.name for each in candidates])


def incoming(folder: StateFolder) -> list[Checkpoint]:
    names = folder.recall().get("incoming")
    return (
        [Checkpoint(folder.path / "checkpoints" / Path(str(name)).name) for name in names]
        if isinstance(names, list)
        else []
    )


def arrived(site: Site, checkpoint: Checkpoint) -> None:
    site.folder.remember(incoming=[], loaded=checkpoint.path.name, hasData=True)
    drop_superseded(site)


def _download(objects: Objects, container: str, source: str, target: Path) -> str:
    checksum = hashlib.sha256()
    with objects.engine.get(container, source) as stream, target.open("xb") as file:
        if stream is None:
            raise OrchError("not-ready", f"The database has no {source} to save.", f"orch up {objects.site.id}")
        while piece := stream.read(1 << 20):
            checksum.update(piece)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())  # It may soon be the only copy.
    return checksum.hexdigest()
