"""What all of `Environment`'s methods start from: which environment it is, and its worktree, contract and lock."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.core import concurrency
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Listener, ignore
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import guard
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory

if TYPE_CHECKING:
    from orchestrator.contract.loader import Loaded
    from orchestrator.core.receipt import Receipt
    from orchestrator.git.source import Scan
    from orchestrator.lifecycle.request import Request


class Located:
    def __init__(
        self,
        id: str | None = None,
        *,
        folder: Path | str | None = None,
        listener: Listener = ignore,
        aside: bool = False,
        contract: Loaded | None = None,
    ) -> None:
        """`id` defaults to that of the worktree at `folder`, which defaults to the current directory.

        With `aside` it runs on a copy of the files, beside the worktree's own environment. A `contract` is used in
        place of the worktree's, whatever is later done to that file.
        """
        if aside and id is None:
            raise OrchError("usage", "An environment that runs aside needs an ID.", "Give it one.")
        self._folder = Path(folder or Path.cwd()).resolve()
        self.handle = Handle.locate(id, self._folder, listener)
        self._aside = aside
        self._contract = contract
        self._seen = Inventory()
        self._access = Access(self.handle.runtime, lambda: self._seen)

    @property
    def id(self) -> str:
        return self.handle.id

    @property
    def worktree(self) -> Worktree:
        """The worktree that it is bound to; for one that does not exist yet, the one it would be."""
        owned = self.handle.inventory()
        return self.handle.worktree(owned) if owned else Worktree.at(self._folder)

    def close(self) -> None:
        """Ends this object's tunnels and connections to the engine. The environment stays."""
        self._access.close()
        self.handle.runtime.close()

    def _look(self, *, for_command: bool = False) -> Inventory:
        """The containers as they are now, which another command may have replaced."""
        before = {resource.id for resource in self._seen.resources}
        self._seen = owned = self.handle.inventory(("container",)) or self.handle.existing()
        checking = concurrency.spawn(lambda: guard.check_mounted(self.handle, owned)) if for_command else None
        self.handle.learn_secrets(Inventory(tuple(each for each in owned.resources if each.id not in before)))
        if checking:
            checking.result()
        return owned

    def _bound_worktree(self) -> Worktree:
        return self.handle.worktree(self.handle.inventory(("container",)) or self.handle.existing())

    def _request(self, worktree: Worktree) -> Request:
        from orchestrator.contract.loader import load
        from orchestrator.lifecycle.request import Request

        return Request(self._contract or load(worktree.path), self._aside)

    @contextmanager
    def _planned(self, worktree: Worktree, *, recovers: bool = True) -> Iterator[tuple[Request, Scan]]:
        """Holds the lock. Recovery may bring back files, so they are read after it.

        A new environment has nothing to recover, and with a bad contract or no engine not even its lock is made.
        """
        from orchestrator.git.source import Source

        request = None if self.handle.inventory(("volume",)) else self._request(worktree)
        with self.handle.locked():
            notes = self._recover(worktree) if recovers else []
            scan = concurrency.spawn(lambda: Source.scan(worktree.path))
            yield replace(request or self._request(worktree), notes=notes), scan

    def _recover(self, worktree: Worktree) -> list[str]:
        """Whatever may be left to recover is in a volume or a container."""
        if not self.handle.inventory(("container", "volume")):
            return []
        from orchestrator.lifecycle.data.recovery import recover

        return recover(self.handle, worktree)

    def _up_again(self, adjust: Callable[[Request], Request]) -> Receipt:
        """`up` for an environment that exists, with something more asked of it."""
        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle.up import up

            return up(self.handle, worktree, adjust(request), scan)
