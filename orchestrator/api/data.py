"""The methods of `Environment` that change, save and bring back its data."""

from __future__ import annotations

from pathlib import Path
from typing import IO, TYPE_CHECKING

from orchestrator.api.located import Located
from orchestrator.lifecycle import guard

if TYPE_CHECKING:
    from orchestrator.core.receipt import Receipt
    from orchestrator.lifecycle.checkpoint import Saved
    from orchestrator.lifecycle.exporting import Format


class Data(Located):
    def migrate(self) -> Receipt:
        """Runs the contract's `migrate` on the data as it is, then every check."""
        from orchestrator.lifecycle import again

        return self._up_again(again.migrating)

    def seed(self, *, force: bool = False) -> Receipt:
        """Runs the contract's `seed` on the present data, which is kept as `before-seed`. `force` is as for `reset`."""
        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle.importing import seed

            return seed(self.handle, worktree, request, scan, force=force)

    def reset(self, *, force: bool = False) -> Receipt:
        """Puts the database and the sidecars back to the fixture, and keeps what it replaces as `before-reset`.

        It is undone unless the environment then reaches ready or, with `force`, the data is in place.
        """
        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle.reset import reset

            return reset(self.handle, worktree, request, scan, force=force)

    def import_dump(
        self, source: Path | str | IO[bytes], *, database: str | None = None, seed: bool = False, force: bool = False
    ) -> Receipt:
        """Replaces a database, by default the app's, with a dump. Then it migrates that and, if asked, seeds it.

        What it replaces is kept as `before-import`. `force` is as for `reset`.
        """
        from orchestrator.lifecycle.data import dump_file
        from orchestrator.lifecycle.importing import import_dump

        worktree = self._bound_worktree()
        source = Path(source) if isinstance(source, str) else source
        with dump_file.received(source) as dump, self._planned(worktree) as (request, scan):
            return import_dump(self.handle, worktree, request, scan, dump, database=database, seeds=seed, force=force)

    def export_dump(
        self,
        destination: Path | str | IO[bytes],
        *,
        format: Format | None = None,
        database: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Dumps a database, by default the app's. A stream or `.sql` is plain, `.gz` is gzipped, any other custom."""
        from orchestrator.lifecycle import exporting

        owned = self._look()
        if isinstance(destination, Path | str):
            guard.check_destination(Path(destination), owned)
            exporting.to_file(self.handle, self._access, Path(destination), format, database, overwrite=overwrite)
        else:
            exporting.to_stream(self.handle, self._access, destination, format or "plain", database)

    def checkpoint(self, name: str, *, overwrite: bool = False) -> Saved:
        """Saves the data and the worktree's uncommitted state."""
        from orchestrator.lifecycle.checkpoint import checkpoint

        with self.handle.locked():
            return checkpoint(self.handle, name, overwrite=overwrite)

    def checkpoints(self) -> list[Saved]:
        from orchestrator.lifecycle.checkpoint import listing

        return listing(self.handle)

    def restore(self, name: str, *, files: bool = True, force: bool = False) -> Receipt:
        """Goes back to a checkpoint, and keeps what it replaces as `before-restore`. `force` is as for `reset`."""
        from orchestrator.lifecycle.restore import restore

        worktree = self._bound_worktree()
        with self.handle.locked():
            return restore(self.handle, worktree, lambda: self._request(worktree), name, with_files=files, force=force)
