"""The methods of `Environment` for working in it: addresses, commands, logs and files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.api.located import Located
from orchestrator.core import shell
from orchestrator.core.errors import OrchError
from orchestrator.core.output import Output
from orchestrator.core.roles import APP, DATABASE
from orchestrator.lifecycle import copying, guard, logs, running
from orchestrator.lifecycle.logs import Line
from orchestrator.plan import variables
from orchestrator.runtime.inventory import Resource

if TYPE_CHECKING:
    import psycopg

    from orchestrator.lifecycle.data.scratch import Scratch
    from orchestrator.runtime.interface import Write


class DailyUse(Located):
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

    def _give_terminal(self, service: str) -> None:
        """A check that fails is a reason to debug, so that does not count."""
        try:
            self._up_again(lambda request: replace(request, terminal=[service]))
        except OrchError as error:
            if error.code not in ("not-ready", "isolation-failed"):
                raise
            self.handle.emit("note", error.message)
        self._look()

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
