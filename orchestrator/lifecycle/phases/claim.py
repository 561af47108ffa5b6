"""Claims an ID for a worktree. The network, being an environment's first object, is the claim."""

import os
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.core import records, settings
from orchestrator.core.errors import OrchError
from orchestrator.git.listing import check_not_copy
from orchestrator.git.worktree import Worktree
from orchestrator.runtime import inventory, labels
from orchestrator.runtime.errors import MountRefused
from orchestrator.runtime.handle import Handle, recorded_ids
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.labels import Owner
from orchestrator.runtime.provisioner import Provisioner, refuse_other_machine
from orchestrator.runtime.specs import Mount
from orchestrator.runtime.states import Image


def owner_of(handle: Handle, worktree: Worktree, owned: Inventory, *, aside: bool) -> Owner:
    """Refuses an ID that is another worktree's."""
    check_not_copy(worktree)
    where = {"path": str(worktree.path), "git_dir": str(worktree.common_dir)}
    if owned:
        if stranger := next((each for each in owned.resources if each.owner.worktree != worktree.key), None):
            raise in_use(handle.id, stranger.owner.path, "run the command in that worktree")
        refuse_other_machine(handle.runtime, owned.owner, handle.repository)
        return replace(owned.owner, **where)
    record = handle.folder.recall()
    if record.worktree not in ("", worktree.key) and record.incoming:
        raise in_use(handle.id, record.path, "run the command in that worktree")
    lifetime = settings.lifetime()
    return Owner(
        environment=handle.id,
        repository=handle.repository,
        instance=os.urandom(6).hex(),
        worktree=worktree.key,
        created=records.now(),
        purpose="aside" if aside else "work",
        expires=records.now(lifetime) if lifetime else "",
        **labels.ours(),
        **where,
    )


def in_use(environment: str, path: str, otherwise: str) -> OrchError:
    message = f"The ID {environment} is in use by another worktree, last seen at {path}."
    return OrchError("ownership-conflict", message, f"Choose another ID, or {otherwise}.")


def others(handle: Handle, worktree: Worktree) -> list[str]:
    """The other environments that the worktree backs, on this engine or another."""
    found = inventory.find(handle.runtime, worktree=worktree.key, purpose="work")
    return sorted({*(each.owner.environment for each in found), *recorded_ids(worktree)} - {handle.id})


def is_visible(provisioner: Provisioner, worktree: Worktree, images: Iterable[Image]) -> bool:
    """Whether the engine sees these very folders, and not nothing, or others at the same paths.

    Any of `images` that declares no volume saves making an empty one to look through.
    """
    image = next((each.id for each in images if not each.volumes), None)
    token = worktree.git_dir / "orch" / f"probe-{provisioner.owner.instance}"
    places = {"/git": token.parent, "/files": worktree.path}
    mounts = [Mount(str(path), target, "bind", read_only=True) for target, path in places.items()]
    token.touch()
    try:
        with provisioner.reader(mounts, image) as reader:
            return all(provisioner.runtime.stat(reader, path) for path in (f"/git/{token.name}", "/files/.git"))
    except MountRefused:
        return False
    finally:
        token.unlink()
