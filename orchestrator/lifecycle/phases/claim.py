"""Claims an ID for a worktree. The network, being an environment's first object, is the claim.

Nothing here needs the contract, which is slow to load. For one that has run before, the network is made meanwhile.
"""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.contract import locate
from orchestrator.core import cache, concurrency, locks, records, settings
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import host_key
from orchestrator.git.listing import check_not_copy
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.phases.visibility import is_visible
from orchestrator.runtime import destroy, inventory
from orchestrator.runtime.handle import Handle, recorded_ids
from orchestrator.runtime.inventory import NETWORK, Inventory, Resource
from orchestrator.runtime.labels import Owner
from orchestrator.runtime.provisioner import Provisioner


@dataclass(frozen=True)
class HeadStart:
    """A new environment, its worktree's only one, whose network is being made."""

    owner: Owner
    network: Future[Resource]
    is_visible: Future[bool]
    """Whether the engine sees the worktree. On a branch that is always protected it is not asked."""


def owner_of(handle: Handle, worktree: Worktree, owned: Inventory, *, aside: bool) -> Owner:
    """Refuses an ID that is another worktree's."""
    check_not_copy(worktree)
    where = {"path": str(worktree.path), "git_dir": str(worktree.common_dir)}
    if owned:
        if stranger := next(
            (resource for resource in owned.resources if resource.owner.worktree != worktree.key), None
        ):
            raise _in_use(handle.id, stranger.owner.path)
        return replace(owned.owner, **where)
    record = handle.folder.recall()
    if record.get("worktree") not in (None, worktree.key) and record.get("incoming"):
        raise _in_use(handle.id, record.get("path"))
    return Owner(
        environment=handle.id,
        repository=handle.repository,
        instance=os.urandom(6).hex(),
        worktree=worktree.key,
        host=host_key(),
        home=str(settings.home()),
        created=records.now(),
        purpose="aside" if aside else "work",
        **where,
    )


def one_at_a_time(worktree: Worktree) -> AbstractContextManager[None]:
    """Held from asking for a worktree's `others` until the network is made."""
    return locks.held(f"worktree {worktree.key}")


def others(handle: Handle, worktree: Worktree) -> list[str]:
    """The other environments that the worktree backs, on this engine or another."""
    found = inventory.find(handle.engine, inventory.KINDS, worktree=worktree.key, purpose="work")
    return sorted({*(each.owner.environment for each in found), *recorded_ids(worktree)} - {handle.id})


def known_size(worktree: Worktree) -> int | None:
    """How many addresses the network needs, if this very contract has passed `inspect` before."""
    size = cache.verdict(_contract_key(worktree))
    return int(size) if size and size.isdigit() else None


def note_size(worktree: Worktree, hosts: int) -> None:
    with suppress(OrchError):  # A run with a contract of its own needs none in the worktree.
        if known_size(worktree) != hosts:
            cache.keep_verdict(_contract_key(worktree), str(hosts))


@contextmanager
def head_start(handle: Handle, worktree: Worktree, hosts: int) -> Iterator[HeadStart | None]:
    """None unless the environment is new. If `inspect` then refuses, the network goes again."""
    started = None
    with suppress(OrchError):  # `inspect` meets the same failure, and reports it.
        started = _begin(handle, worktree, hosts)
    if not started:
        yield None
        return
    try:
        try:
            yield started
        finally:
            wait([started.network])
            wait([started.is_visible])
    except OrchError as error:
        if error.phase in (None, "inspect"):
            with suppress(OrchError):
                destroy.remove(handle, [started.network.result()], routine=True)
        raise


def _begin(handle: Handle, worktree: Worktree, hosts: int) -> HeadStart | None:
    def make_network(lock: ExitStack) -> Resource:
        with lock:
            return provisioner.network(NETWORK, hosts)

    def probe() -> bool:
        _ = handle.engine.info  # The plan needs it, and asking takes a while.
        return not worktree.protects(worktree.branch()) and is_visible(provisioner, worktree)

    with ExitStack() as lock:
        lock.enter_context(one_at_a_time(worktree))
        if handle.inventory() or others(handle, worktree):
            return None
        provisioner = Provisioner(handle, owner_of(handle, worktree, Inventory(), aside=False), Inventory())
        return HeadStart(
            provisioner.owner, concurrency.spawn(partial(make_network, lock.pop_all())), concurrency.spawn(probe)
        )


def _contract_key(worktree: Worktree) -> str:
    text = locate.contents(locate.locate(worktree.path))
    return hashlib.sha256(b"network %b %b" % (worktree.repository.encode(), text)).hexdigest()


def _in_use(environment: str, path: object) -> OrchError:
    return OrchError(
        "ownership-conflict",
        f"The ID {environment} is in use by another worktree, last seen at {path}.",
        "Choose another ID, or run the command in that worktree.",
    )
