"""Makes datasets and checkpoints in transactions, and drops those that are no longer wanted.

A record is made before the volumes that it names, and removed after them. Nothing is removed for want of a record.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.lifecycle.data import layers
from orchestrator.runtime import labels
from orchestrator.runtime.inventory import Inventory, Resource, record_role
from orchestrator.runtime.labels import Checkpoint, Dataset, Stored, Transaction, Verb
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import Mount

S = TypeVar("S", bound=Stored)

KEPT = 5
"""How many checkpoints of one name orch keeps, of those that it makes by itself."""


def new_id() -> str:
    return os.urandom(4).hex()


def new_prefix(id: str) -> str:
    return f"data-{id}."


def layer_role(id: str) -> str:
    return f"layer.{id}"


def put(provisioner: Provisioner, record: S) -> S:
    provisioner.volume(record_role(type(record), record.id), record.labels())
    return record


def begin(
    provisioner: Provisioner, verb: Verb, *, adopts_volumes: bool = False, commit: str | None = None
) -> Transaction:
    return put(provisioner, Transaction(id=new_id(), verb=verb, adopts_volumes=adopts_volumes, commit=commit))


def commit(provisioner: Provisioner, transaction: Transaction) -> None:
    provisioner.remove([_volume_of(provisioner.inventory, transaction)], routine=True)
    with suppress(OrchError):  # It has happened, and the next command tries this again.
        drop_superseded(provisioner)


def abort(provisioner: Provisioner, transaction: Transaction) -> None:
    """Removes all that it has made. No container may have any of that."""
    _drop(provisioner, *_made_by(provisioner.inventory, transaction))
    provisioner.remove([_volume_of(provisioner.inventory, transaction)], routine=True)


def on_trial(owned: Inventory, transaction: Transaction) -> list[Resource]:
    """The volumes that `abort` would remove."""
    records, kept_prefixes = _made_by(owned, transaction)
    return [*_content(owned, records, kept_prefixes), *(_volume_of(owned, each) for each in records)]


@contextmanager
def transaction(provisioner: Provisioner, verb: Verb, *, adopts_volumes: bool = False) -> Iterator[Transaction]:
    """For a change that no service runs on until it is committed."""
    begun = begin(provisioner, verb, adopts_volumes=adopts_volumes)
    try:
        yield begun
    except BaseException:
        with suppress(OrchError):  # The next command does it otherwise.
            abort(provisioner, begun)
        raise
    commit(provisioner, begun)


def create(
    provisioner: Provisioner, id: str, frozen: Sequence[str], prefix: str, *, is_fixture: bool = False
) -> Dataset:
    """A dataset whose cluster starts as the frozen layers are. It becomes the present one."""
    previous = provisioner.inventory.dataset
    top = provisioner.owner.name(layer_role(id))
    stack = layers.stack(provisioner, top, frozen)
    number = previous.number + 1 if previous else 1
    dataset = put(provisioner, Dataset(id=id, number=number, layers=stack, prefix=prefix, is_fixture=is_fixture))
    provisioner.volume(layer_role(id))
    if frozen and not stack[1:]:
        layers.fill(provisioner, top, provisioner, frozen)
    return dataset


def create_blank(provisioner: Provisioner, id: str, count: int, frozen: Sequence[str]) -> Dataset:
    """An environment's first dataset, with `count` empty layers for the caller to fill, above the frozen ones."""
    roles = [layer_role(id), *(layer_role(f"{id}.{index}") for index in range(1, count))]
    stack = [*map(provisioner.owner.name, roles), *frozen]
    dataset = put(provisioner, Dataset(id=id, number=1, layers=stack, prefix=new_prefix(id)))
    concurrency.each(provisioner.volume, roles)
    return dataset


def mounts(provisioner: Provisioner, dataset: Dataset, image_volumes: Sequence[str]) -> list[Mount]:
    """What the server mounts. The record's volume is the overlay's work folder, and stands in for the image's own."""
    work = _volume_of(provisioner.inventory, dataset)
    places = image_volumes or ["/orch/work"]
    stack = layers.mounts(provisioner, dataset.layers, work, f"overlay.{dataset.id}")
    return [*stack, *(Mount(work.name, place, from_image=True) for place in places)]


def copy_volumes(source: Provisioner, old_prefix: str, target: Provisioner, prefix: str) -> None:
    """Copies the services' volumes, which nothing may be writing to."""
    layers.copy(source, target, blank_volumes(source, old_prefix, target, prefix))


def blank_volumes(source: Provisioner, old_prefix: str, target: Provisioner, prefix: str) -> dict[str, str]:
    """Makes an empty volume for each of the services'. Returns their names, by those of the originals."""
    pairs = {}
    for volume in source.inventory.of("volume", old_prefix):
        kept = {name: value for name, value in volume.labels.items() if name == labels.MOUNT_POINT}
        pairs[volume.name] = target.volume(prefix + volume.role.removeprefix(old_prefix), kept).name
    return pairs


def named_checkpoints(owned: Inventory) -> dict[str, Checkpoint]:
    """By the name that is listed. The newest that orch made has the bare name, unless the user has taken that."""
    named = {each.name: each for each in owned.checkpoints if each.number is None}
    automatic = [each for each in owned.checkpoints if each.number is not None]
    for name in {each.name for each in automatic}:
        newest_first = sorted((each for each in automatic if each.name == name), key=lambda each: -(each.number or 0))
        for each in newest_first[:KEPT]:
            spellings = (name, numbered_name(each), f"{numbered_name(each)}-{each.id}")
            named[next(spelling for spelling in spellings if spelling not in named)] = each
    return dict(sorted(named.items(), key=lambda pair: pair[1].time))


def numbered_name(checkpoint: Checkpoint) -> str:
    return f"{checkpoint.name}-{checkpoint.number}"


def next_number(owned: Inventory, name: str) -> int:
    return max((each.number or 0 for each in owned.checkpoints if each.name == name), default=0) + 1


def drop_superseded(provisioner: Provisioner) -> None:
    """Earlier datasets and replaced checkpoints. What a later one is built on stays."""
    owned = provisioner.inventory
    if owned.stored(Transaction):
        return
    wanted = [owned.dataset, *named_checkpoints(owned).values()]
    _drop(provisioner, [each for each in _records(owned) if each not in wanted], [])


def _records(owned: Inventory) -> list[Dataset | Checkpoint]:
    return [*owned.stored(Dataset), *owned.stored(Checkpoint)]


def _made_by(owned: Inventory, transaction: Transaction) -> tuple[list[Dataset | Checkpoint], list[str]]:
    """Its records, and the prefixes among theirs that are not its own."""
    records = [each for each in _records(owned) if each.id == transaction.id]
    return records, [each.prefix for each in records if transaction.adopts_volumes]


def _drop(provisioner: Provisioner, records: Sequence[Dataset | Checkpoint], kept_prefixes: Sequence[str]) -> None:
    owned = provisioner.inventory
    provisioner.remove(_content(owned, records, kept_prefixes), routine=True)
    provisioner.remove([_volume_of(owned, each) for each in records], routine=True)


def _content(owned: Inventory, records: Sequence[Dataset | Checkpoint], kept_prefixes: Sequence[str]) -> list[Resource]:
    """The volumes that these records name and no other does."""

    def names(record: Dataset | Checkpoint, volume: Resource) -> bool:
        own = record.large_files if isinstance(record, Checkpoint) else f"overlay.{record.id}"
        return volume.name in record.layers or volume.role.startswith(record.prefix) or volume.role == own

    others = [each for each in _records(owned) if each not in records]
    return [
        volume
        for volume in owned.of("volume")
        if any(names(each, volume) for each in records)
        and not any(names(each, volume) for each in others)
        and not volume.role.startswith(tuple(kept_prefixes))
    ]


def _volume_of(owned: Inventory, record: Stored) -> Resource:
    volume = owned.get("volume", record_role(type(record), record.id))
    assert volume
    return volume
