"""The Python API. The CLI, the MCP server and the pytest plugin are fronts on this class.

Each method imports what it needs, so that a quick command does not pay for the life cycle.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from orchestrator.core import concurrency, shell
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Listener, ignore
from orchestrator.core.output import Output
from orchestrator.core.roles import APP, DATABASE
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import copying, guard, logs, running
from orchestrator.lifecycle.logs import Line
from orchestrator.plan import variables
from orchestrator.runtime.access import Access
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Inventory, Resource

if TYPE_CHECKING:
    import psycopg

    from orchestrator.contract.loader import Loaded
    from orchestrator.core.receipt import Receipt
    from orchestrator.git.source import Scan
    from orchestrator.lifecycle.checkpoint import Saved
    from orchestrator.lifecycle.data.scratch import Scratch
    from orchestrator.lifecycle.down import Teardown
    from orchestrator.lifecycle.exporting import Format
    from orchestrator.lifecycle.preview import Preview
    from orchestrator.lifecycle.request import Request
    from orchestrator.runtime.interface import Write


class Environment:
    """One environment, which need not exist yet. Failures raise `OrchError`, with the receipt where there is one.

    As a context manager it is brought up, and taken down afterwards unless it was there before.
    """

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
        self._is_temporary = False

    @property
    def id(self) -> str:
        return self.handle.id

    @property
    def worktree(self) -> Worktree:
        """The worktree that it is bound to; for one that does not exist yet, the one it would be."""
        owned = self.handle.inventory()
        return self.handle.worktree(owned) if owned else Worktree.at(self._folder)

    def __enter__(self) -> Self:
        self._is_temporary = not self.handle.inventory()
        try:
            self.up()
        except BaseException as error:
            with suppress(OrchError):
                if not (isinstance(error, OrchError) and error.code == "ownership-conflict"):
                    self.__exit__()
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._is_temporary:
                self.down()
        finally:
            self.close()

    def close(self) -> None:
        """Ends this object's tunnels and connections to the engine. The environment stays."""
        self._access.close()
        self.handle.runtime.close()

    # The life cycle

    def up(self, *, no_cache: bool = False, data_from: Environment | None = None) -> Receipt:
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
        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle import again
            from orchestrator.lifecycle.up import up

            return up(self.handle, worktree, again.restarting(request, self.handle.existing(), services), scan)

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

    # Data

    def reset(self, *, force: bool = False) -> Receipt:
        """Puts the database and the sidecars back to the fixture, and keeps what it replaces as `before-reset`.

        It is undone unless the environment then reaches ready or, with `force`, the data is in place.
        """
        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle.reset import reset

            return reset(self.handle, worktree, request, scan, force=force)

    def migrate(self) -> Receipt:
        """Runs the contract's `migrate` on the data as it is, then every check."""
        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle import again
            from orchestrator.lifecycle.up import up

            again.require_step(request, "migrate")
            return up(self.handle, worktree, replace(request, migrate=True), scan)

    def seed(self, *, force: bool = False) -> Receipt:
        """Runs the contract's `seed` on the present data, which is kept as `before-seed`. `force` is as for `reset`."""
        worktree = self._bound_worktree()
        with self._planned(worktree) as (request, scan):
            from orchestrator.lifecycle.importing import seed

            return seed(self.handle, worktree, request, scan, force=force)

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

    # Daily use

    def url(self, service: str = APP, *, for_browser: bool = False) -> str:
        """An address that works from this process; with a remote engine, for as long as this object is open."""
        self._look()
        facts = self._access.service(service).facts
        if not (facts and facts.web_url):
            raise OrchError("usage", f"The service {service} has no web address.", "Give it a `port` in the contract.")
        host, port = self._access.address(service)
        if for_browser and host == "127.0.0.1":
            return f"{facts.web_url.rpartition(':')[0]}:{port}"
        return running.host_url(facts.web_url, (host, port))

    def variables(self, *, tunnels: bool = True) -> dict[str, str]:
        """The app's variables as the host needs them, secrets included.

        Without `tunnels`, a remote engine's addresses are those on that engine's own host.
        """
        address = self._access.address if tunnels else self._access.published
        return running.host_variables(self._look(), address, self._access.variables(APP))

    def connect(self, *, read_only: bool = False) -> psycopg.Connection:
        """A new connection in autocommit mode. A read-only one has a role that Postgres itself restricts."""
        self._look()
        return self._access.connect(variables.READ_ROLE if read_only else None)

    def exec(
        self,
        command: str | Sequence[str],
        *,
        service: str = APP,
        timeout: float | None = None,
        stdin: bytes | int | None = None,
        env: Mapping[str, str] = {},
        scratch_db: bool = False,
        tty: bool = False,
        write: Write | None = None,
        guarded: bool = False,
        tag: str | None = None,
    ) -> Output:
        """Runs a command in a service; a string runs under `sh -c`. The output goes to `write`, or into the result.

        A `guarded` one must pass the write guard. `tag` marks its processes, so that another thread can end them.
        """
        owned = self._look(for_command=True)
        if guarded:
            guard.check_agent(self.handle, owned)
        resource = self._access.service(service)
        running.note_copy(self.handle, resource)
        more = self._access.command_variables(service)
        with self._scratch(scratch_db, resource) as scratch:
            resource = scratch.services[service] if scratch else resource
            return running.in_service(
                self.handle,
                resource,
                _argv(command),
                write,
                variables={**more, **env},
                timeout=timeout,
                stdin=stdin,
                tty=tty,
                tag=tag,
            )

    def shell(self, *, service: str = APP, **options: Any) -> Output:
        """Runs bash in a service, or sh where there is none. The options are those of `exec`."""
        return self.exec(running.SHELL, service=service, **options)

    def attach(self, write: Write, *, stdin: int = 0, service: str = APP) -> None:
        """Shares the terminal of a service's own process, for a debugger, until Ctrl-C or the end of the input.

        A service that has no terminal first gets a new container with one.
        """
        self._look(for_command=True)
        resource = self._access.service(service)
        if service == DATABASE or (resource.facts and resource.facts.once):
            raise OrchError("usage", f"{service} has no process to attach to.", f"orch shell {self.id} -s {service}")
        if not self.handle.runtime.existing(resource.id).spec.terminal:
            self.handle.emit("note", f"{service} has no terminal, so it is started again with one.")
            self._give_terminal(service)
        running.attach(self.handle, self._access.service(service), stdin, write)

    def run(self, command: str | Sequence[str], *, timeout: float | None = None, scratch_db: bool = False) -> Output:
        """Runs a command on the host, in the worktree, with the environment's variables and this process's streams."""
        owned = self._look(for_command=True)
        root = self.handle.worktree(owned).path
        with self._scratch(scratch_db) as scratch:

            def address(role: str, port: int) -> tuple[str, int]:
                access = scratch.access if scratch and role in scratch.services else self._access
                return access.address(role, port)

            own = running.with_free_port(running.host_variables(owned, address, self._access.variables(APP)))
            folder = self._folder if self._folder.is_relative_to(root) else root
            return running.on_host(self.handle, _argv(command), own, folder, timeout)

    def psql(
        self,
        arguments: Sequence[str] = (),
        *,
        read_only: bool = False,
        stdin: bytes | int | None = None,
        tty: bool = False,
        write: Write | None = None,
    ) -> Output:
        """Runs the database's own `psql`."""
        resource, login = running.psql(self.handle, self._look(), self._access, read_only=read_only)
        argv = ["psql", "-X", *arguments]
        return running.in_service(self.handle, resource, argv, write, variables=login, stdin=stdin, tty=tty)

    def logs(self, services: Sequence[str] = (), *, tail: int | None = None, follow: bool = False) -> Iterator[Line]:
        """Pairs of a service and a line of its output. The default is all services."""
        owned = self._look()
        resources = [self._access.service(role) for role in services or sorted(owned.services)]
        return (logs.follow if follow else logs.recent)(self.handle, resources, tail)

    def screenshot(self, path: str = "/", *, service: str = APP, name: str | None = None) -> Path:
        """Saves a picture of a page, logged in as the contract's checks log in."""
        from orchestrator.lifecycle import exploring

        with self.handle.locked():
            return exploring.screenshot(self.handle, self._request, service, path, name)

    def copy_in(self, source: Path, destination: str, *, service: str = APP) -> str:
        self._look(for_command=True)
        return copying.into(self.handle, self._access.service(service), source, destination)

    def copy_out(self, source: str, destination: Path, *, service: str = APP) -> Path:
        owned = self._look()
        guard.check_destination(destination, owned)
        return copying.out_of(self.handle, self._access.service(service), source, destination)

    def _look(self, *, for_command: bool = False) -> Inventory:
        """The containers as they are now, which another command may have replaced."""
        before = {resource.id for resource in self._seen.resources}
        self._seen = owned = self.handle.inventory(("container",)) or self.handle.existing()
        checking = concurrency.spawn(lambda: guard.check_mounted(self.handle, owned)) if for_command else None
        self.handle.learn_secrets(Inventory(tuple(each for each in owned.resources if each.id not in before)))
        if checking:
            checking.result()
        return owned

    def _give_terminal(self, service: str) -> None:
        """A check that fails is a reason to debug, so that does not count."""
        from orchestrator.lifecycle.up import up

        worktree = self._bound_worktree()
        try:
            with self._planned(worktree) as (request, scan):
                up(self.handle, worktree, replace(request, terminal=[service]), scan)
        except OrchError as error:
            if error.code not in ("not-ready", "isolation-failed"):
                raise
            self.handle.emit("note", error.message)
        self._look()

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
        from orchestrator.lifecycle.data.recovery import recover

        request = None if self.handle.inventory(("volume",)) else self._request(worktree)
        with self.handle.locked():
            notes = recover(self.handle, worktree) if recovers else []
            scan = concurrency.spawn(lambda: Source.scan(worktree.path))
            yield replace(request or self._request(worktree), notes=notes), scan

    @contextmanager
    def _scratch(self, is_wanted: bool, service: Resource | None = None) -> Iterator[Scratch | None]:
        if not is_wanted:
            yield None
            return
        from orchestrator.lifecycle.data import scratch
        from orchestrator.lifecycle.health import without_receipt

        worktree = self._bound_worktree()
        with ExitStack() as stack:
            with self.handle.locked(), without_receipt(self.handle, worktree, self._request(worktree)) as parts:
                made = stack.enter_context(scratch.temporary(parts.steps))
                snapshot = parts.snapshots.obtain()
                made.build(snapshot, snapshot.remaining)
                if service:
                    made.add_twin(service)
            yield made


def _argv(command: str | Sequence[str]) -> list[str]:
    if not command:
        raise OrchError("usage", "There is no command to run.", "Put it after `--`, as in `orch exec -- ls`.")
    return shell.argv(command)
