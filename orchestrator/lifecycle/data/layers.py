"""A cluster's files as a stack of volumes, of which only the top one is written to.

The engine mounts a stack as an overlay, so a new one on top of frozen layers costs no copy. Where the engine refuses
that, or the stack has grown tall, the layers are copied into the top one.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from orchestrator.core import cache
from orchestrator.core.identity import digest
from orchestrator.runtime.errors import Refusal
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.provisioner import Provisioner, step_role
from orchestrator.runtime.specs import Mount, Stack

FOLDER = "/orch/db"
"""Where a server has the stack."""
HELD = "/orch/layers"
"""Where it has each layer, by its number from the top."""
_TALLEST = 20


def stack(provisioner: Provisioner, top: str, frozen: Sequence[str]) -> list[str]:
    """The stack that `top` is to head. If `frozen` is not in it, that has to be copied in with `fill`."""
    if not frozen or len(frozen) >= _TALLEST or not provisioner.runtime.fits_in_stack(frozen):
        return [top]
    return [top, *frozen] if _can_overlay(provisioner) else [top]


def fill(provisioner: Provisioner, top: str, source: Provisioner, frozen: Sequence[str]) -> None:
    """Copies a whole stack, which may be another environment's, into an empty volume."""
    with merged(source, frozen) as volume:
        copy(source, provisioner, {volume: top})


@contextmanager
def merged(provisioner: Provisioner, frozen: Sequence[str]) -> Iterator[str]:
    """One volume to read a whole stack from."""
    if not frozen[1:]:
        yield frozen[0]
        return
    overlay = provisioner.volume(step_role("overlay"), stack=Stack(frozen))
    try:
        yield overlay.name
    finally:
        provisioner.remove([overlay], routine=True)


def mounts(provisioner: Provisioner, layers: Sequence[str], work: Resource, role: str) -> list[Mount]:
    """`role` is for the overlay. The layers are mounted too, so that the engine counts them as in use."""
    if not layers[1:]:
        return [Mount(layers[0], FOLDER)]
    overlay = provisioner.volume(role, stack=Stack(layers[1:], layers[0], work.name))
    held = [Mount(name, f"{HELD}/{index}", read_only=True) for index, name in enumerate(layers)]
    return [Mount(overlay.name, FOLDER), *held]


def temporary(provisioner: Provisioner, top: str, frozen: Sequence[str], prefix: str) -> tuple[list[str], list[Mount]]:
    """A stack for one server, and its mounts. The roles of the volumes that this takes begin with `prefix`."""
    layers = stack(provisioner, top, frozen)
    if frozen and not layers[1:]:
        fill(provisioner, top, provisioner, frozen)
    return layers, mounts(provisioner, layers, provisioner.volume(f"{prefix}work"), f"{prefix}overlay")


def read_file(provisioner: Provisioner, layer: str, name: str) -> bytes | None:
    with provisioner.reader([Mount(layer, FOLDER, read_only=True)]) as reader:
        return provisioner.runtime.read_file(reader, f"{FOLDER}/{name}")


def copy(source: Provisioner, target: Provisioner, volumes: Mapping[str, str]) -> None:
    """Copies each volume into an empty one, with all owners and modes, its root's included."""
    if not volumes:
        return
    reading = [Mount(name, f"/volumes/{index}", read_only=True) for index, name in enumerate(volumes)]
    writing = [Mount(name, f"/volumes/{index}") for index, name in enumerate(volumes.values())]
    with source.reader(reading) as reader, target.reader(writing) as writer:
        target.runtime.copy_volumes(source.runtime, reader, writer, "/volumes")


def _can_overlay(provisioner: Provisioner) -> bool:
    """A rootless engine may mount one, and then fail to mark a folder as deleted."""
    key = digest("overlay volumes", provisioner.runtime.info.identity)
    verdict = cache.verdict(key)
    if verdict is None:
        works = not provisioner.runtime.info.is_rootless and _try_overlay(provisioner)
        verdict = "work" if works else "fail"
        cache.keep_verdict(key, verdict)
    return verdict == "work"


def _try_overlay(provisioner: Provisioner) -> bool:
    made = [provisioner.volume(step_role("probe")) for _ in range(3)]
    try:
        made.append(provisioner.volume(step_role("probe"), stack=Stack([made[0].name], made[1].name, made[2].name)))
        with provisioner.reader([Mount(made[-1].name, FOLDER)]) as reader:
            return bool(provisioner.runtime.stat(reader, FOLDER))
    except Refusal:
        return False
    finally:
        provisioner.remove(made, routine=True)
