"""A cluster's files as a stack of volumes, of which only the top one is written to.

The engine mounts a stack as an overlay, so a new one on top of frozen layers costs no copy. Where the engine refuses
that, or the stack has grown tall, the layers are copied into the top one.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from orchestrator import cache
from orchestrator.errors import OrchError
from orchestrator.identity import digest
from orchestrator.inventory import Thing
from orchestrator.objects import Objects, step_role, volume_mount
from orchestrator.records import Json

FOLDER = "/orch/db"
"""Where a server has the stack."""
_TALLEST = 20
_LONGEST_OPTIONS = 3500
"""A mount's options must fit in one page, along with the top layer's path and the work folder's."""


def stack(objects: Objects, top: str, frozen: Sequence[str]) -> list[str]:
    """The stack that `top` is to head. If `frozen` is not in it, that has to be copied in with `fill`."""
    if not frozen or len(frozen) >= _TALLEST or len(_paths(objects, frozen)) > _LONGEST_OPTIONS:
        return [top]
    return [top, *frozen] if _can_overlay(objects) else [top]


def fill(objects: Objects, top: str, source: Objects, frozen: Sequence[str]) -> None:
    """Copies a whole stack, which may be another environment's, into an empty volume."""
    with _merged(source, frozen) as merged:
        copy(source, objects, {merged: top})


def mounts(objects: Objects, layers: Sequence[str], work: Thing, role: str) -> list[Json]:
    """`role` is for the overlay. The layers are mounted too, so that the engine counts them as in use."""
    if not layers[1:]:
        return [volume_mount(layers[0], FOLDER)]
    overlay = objects.get("volume", role) or _overlay(objects, role, layers[1:], layers[0], work.name)
    held = [volume_mount(name, f"/orch/layers/{index}", read_only=True) for index, name in enumerate(layers)]
    return [volume_mount(overlay, FOLDER), *held]


def temporary(objects: Objects, top: str, frozen: Sequence[str], prefix: str) -> tuple[list[str], list[Json]]:
    """A stack for one server, and its mounts. The roles of the volumes that this takes begin with `prefix`."""
    layers = stack(objects, top, frozen)
    if frozen and not layers[1:]:
        fill(objects, top, objects, frozen)
    return layers, mounts(objects, layers, objects.labelled_volume(f"{prefix}work"), f"{prefix}overlay")


def read_file(objects: Objects, layers: Sequence[str], name: str) -> bytes | None:
    """A file at the root of a stack. None is ever deleted there, so the topmost copy is the one."""
    places = {f"/{index}": layer for index, layer in enumerate(layers)}
    with objects.reader([volume_mount(layer, place, read_only=True) for place, layer in places.items()]) as reader:
        contents = (objects.engine.read_file(reader, f"{place}/{name}") for place in places)
        return next(filter(None, contents), None)


def copy(source: Objects, target: Objects, volumes: Mapping[str, str]) -> None:
    """Copies each volume into an empty one, with all owners and modes, its root's included."""
    if not volumes:
        return
    reading = [volume_mount(name, f"/volumes/{index}", read_only=True) for index, name in enumerate(volumes)]
    writing = [volume_mount(name, f"/volumes/{index}") for index, name in enumerate(volumes.values())]
    with (
        source.reader(reading) as reader,
        target.reader(writing) as writer,
        source.engine.get(reader, "/volumes") as tar,
    ):
        assert tar
        target.engine.put(writer, "/", tar)


def are_whole(objects: Objects, layers: Sequence[str]) -> bool:
    """The engine would put an empty volume in the place of a missing one."""
    return all(objects.engine.inspect("volume", name) for name in layers)


@contextmanager
def _merged(objects: Objects, layers: Sequence[str]) -> Iterator[str]:
    """A volume that shows the stack."""
    if not layers[1:]:
        yield layers[0]
        return
    overlay = _overlay(objects, step_role("overlay"), layers)
    try:
        yield overlay.name
    finally:
        objects.remove([overlay], routine=True)


def _overlay(objects: Objects, role: str, frozen: Sequence[str], top: str = "", work: str = "") -> Thing:
    options = f"index=off,lowerdir={_paths(objects, frozen)}"  # An index would tie a layer to the stack that made it.
    if top:
        options += f",upperdir={_paths(objects, [top])},workdir={_paths(objects, [work])}"
    return objects.labelled_volume(role, options={"type": "overlay", "device": "overlay", "o": options})


def _paths(objects: Objects, volumes: Sequence[str]) -> str:
    return ":".join(objects.engine.existing("volume", name)["Mountpoint"] for name in volumes)


def _can_overlay(objects: Objects) -> bool:
    """A rootless engine may mount one, and then fail to mark a folder as deleted."""
    key = digest("overlay volumes", objects.engine.identity)
    verdict = cache.verdict(key)
    if verdict is None:
        works = not objects.engine.has_security_option("rootless") and _try_overlay(objects)
        verdict = "work" if works else "fail"
        cache.keep_verdict(key, verdict)
    return verdict == "work"


def _try_overlay(objects: Objects) -> bool:
    made = [objects.labelled_volume(step_role("probe")) for _ in range(3)]
    try:
        made.append(_overlay(objects, step_role("probe"), [made[0].name], made[1].name, made[2].name))
        with objects.reader([volume_mount(made[-1], FOLDER)]) as reader:
            return objects.engine.has_path(reader, FOLDER)
    except OrchError as error:
        if error.code != "engine-failed":
            raise
        return False
    finally:
        objects.remove(made, routine=True)
