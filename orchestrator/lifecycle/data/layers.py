"""A cluster's files as a stack of volumes, of which only the top one is written to.

The engine mounts a stack as an overlay, so a new one on top of frozen layers costs no copy. Where the engine refuses
that, or the stack has grown tall, the layers are copied into the top one.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from orchestrator.core import cache
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.core.records import Json
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner, step_role, volume_mount

FOLDER = "/orch/db"
"""Where a server has the stack."""
_TALLEST = 20
_LONGEST_OPTIONS = 3500
"""A mount's options must fit in one page, along with the top layer's path and the work folder's."""


def stack(provisioner: Provisioner, top: str, frozen: Sequence[str]) -> list[str]:
    """The stack that `top` is to head. If `frozen` is not in it, that has to be copied in with `fill`."""
    if not frozen or len(frozen) >= _TALLEST or len(_paths(provisioner, frozen)) > _LONGEST_OPTIONS:
        return [top]
    return [top, *frozen] if _can_overlay(provisioner) else [top]


def fill(provisioner: Provisioner, top: str, source: Provisioner, frozen: Sequence[str]) -> None:
    """Copies a whole stack, which may be another environment's, into an empty volume."""
    with _merged(source, frozen) as merged:
        copy(source, provisioner, {merged: top})


def mounts(provisioner: Provisioner, layers: Sequence[str], work: Resource, role: str) -> list[Json]:
    """`role` is for the overlay. The layers are mounted too, so that the engine counts them as in use."""
    if not layers[1:]:
        return [volume_mount(layers[0], FOLDER)]
    overlay = provisioner.get("volume", role) or _overlay(provisioner, role, layers[1:], layers[0], work.name)
    held = [volume_mount(name, f"/orch/layers/{index}", read_only=True) for index, name in enumerate(layers)]
    return [volume_mount(overlay, FOLDER), *held]


def temporary(provisioner: Provisioner, top: str, frozen: Sequence[str], prefix: str) -> tuple[list[str], list[Json]]:
    """A stack for one server, and its mounts. The roles of the volumes that this takes begin with `prefix`."""
    layers = stack(provisioner, top, frozen)
    if frozen and not layers[1:]:
        fill(provisioner, top, provisioner, frozen)
    return layers, mounts(provisioner, layers, provisioner.labelled_volume(f"{prefix}work"), f"{prefix}overlay")


def read_file(provisioner: Provisioner, layers: Sequence[str], name: str) -> bytes | None:
    """A file at the root of a stack. None is ever deleted there, so the topmost copy is the one."""
    places = {f"/{index}": layer for index, layer in enumerate(layers)}
    with provisioner.reader([volume_mount(layer, place, read_only=True) for place, layer in places.items()]) as reader:
        contents = (provisioner.engine.read_file(reader, f"{place}/{name}") for place in places)
        return next(filter(None, contents), None)


def copy(source: Provisioner, target: Provisioner, volumes: Mapping[str, str]) -> None:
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


def are_whole(provisioner: Provisioner, layers: Sequence[str]) -> bool:
    """The engine would put an empty volume in the place of a missing one."""
    return all(provisioner.engine.inspect("volume", name) for name in layers)


@contextmanager
def _merged(provisioner: Provisioner, layers: Sequence[str]) -> Iterator[str]:
    """A volume that shows the stack."""
    if not layers[1:]:
        yield layers[0]
        return
    overlay = _overlay(provisioner, step_role("overlay"), layers)
    try:
        yield overlay.name
    finally:
        provisioner.remove([overlay], routine=True)


def _overlay(provisioner: Provisioner, role: str, frozen: Sequence[str], top: str = "", work: str = "") -> Resource:
    options = (
        f"index=off,lowerdir={_paths(provisioner, frozen)}"  # An index would tie a layer to the stack that made it.
    )
    if top:
        options += f",upperdir={_paths(provisioner, [top])},workdir={_paths(provisioner, [work])}"
    return provisioner.labelled_volume(role, options={"type": "overlay", "device": "overlay", "o": options})


def _paths(provisioner: Provisioner, volumes: Sequence[str]) -> str:
    return ":".join(provisioner.engine.existing("volume", name)["Mountpoint"] for name in volumes)


def _can_overlay(provisioner: Provisioner) -> bool:
    """A rootless engine may mount one, and then fail to mark a folder as deleted."""
    key = digest("overlay volumes", provisioner.engine.identity)
    verdict = cache.verdict(key)
    if verdict is None:
        works = not provisioner.engine.has_security_option("rootless") and _try_overlay(provisioner)
        verdict = "work" if works else "fail"
        cache.keep_verdict(key, verdict)
    return verdict == "work"


def _try_overlay(provisioner: Provisioner) -> bool:
    made = [provisioner.labelled_volume(step_role("probe")) for _ in range(3)]
    try:
        made.append(_overlay(provisioner, step_role("probe"), [made[0].name], made[1].name, made[2].name))
        with provisioner.reader([volume_mount(made[-1], FOLDER)]) as reader:
            return provisioner.engine.has_path(reader, FOLDER)
    except OrchError as error:
        if error.code != "engine-failed":
            raise
        return False
    finally:
        provisioner.remove(made, routine=True)
