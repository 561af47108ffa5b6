"""The methods of `Environment` that bring it up, judge it and take it down."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.api.located import Located
from orchestrator.git.worktree import Worktree

if TYPE_CHECKING:
    from orchestrator.core.receipt import Receipt
    from orchestrator.lifecycle.down import Teardown
    from orchestrator.lifecycle.preview import Preview


class LifeCycle(Located):
    def up(self, *, no_cache: bool = False, data_from: Located | None = None) -> Receipt:
        """Brings the worktree at `folder` to ready. With `data_from`, a new one starts from that one's data."""
        worktree = self.handle.here or Worktree.at(self._folder)
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle.up import up

            if not data_from:
                return up(self.handle, worktree, replace(request, no_cache=no_cache), scan)
            from orchestrator.lifecycle.fork import forked_from

            with forked_from(data_from.handle) as copy:
                return up(self.handle, worktree, replace(request, no_cache=no_cache), scan, copy)

    def preview(self) -> Preview:
        """What `up` would do."""
        from orchestrator.lifecycle.preview import preview

        worktree = Worktree.at(self._folder)
        return preview(self.handle, worktree, self._request(worktree))

    def health(self) -> Receipt:
        """Runs every check. Starts and repairs nothing."""
        worktree = self._bound_worktree()
        with self._planned(worktree, recovers=False) as (request, scan):
            from orchestrator.lifecycle.health import health

            return health(self.handle, worktree, request, scan)

    def repair(self) -> Receipt:
        """Rebuilds only what is broken, then runs every check."""
        from orchestrator.lifecycle.repair import repair

        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, _):
            return repair(self.handle, worktree, request)

    def restart(self, services: Sequence[str] = ()) -> Receipt:
        """Starts these services afresh, by default the app and its workers, then runs every check."""
        from orchestrator.lifecycle import again

        return self._up_again(lambda request: again.restarting(request, self.handle.existing(), services))

    def stop(self) -> list[str]:
        """Frees the memory and keeps the data. Returns the services that were running."""
        from orchestrator.lifecycle.stop import stop

        with self.handle.locked():
            return stop(self.handle)

    def down(self, *, worktree: bool = False, dry_run: bool = False) -> Teardown:
        """Removes the environment and its data; with `worktree` that too, unless work would be lost."""
        from orchestrator.lifecycle.down import down

        self._access.close()
        with nullcontext() if dry_run else self.handle.locked():
            return down(self.handle, with_worktree=worktree, dry_run=dry_run)
