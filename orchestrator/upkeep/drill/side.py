"""One of the drill's two environments, and the change that is made in it."""

import posixpath
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property

from orchestrator.api import Environment
from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Outcome
from orchestrator.contract.checks import Check
from orchestrator.contract.loader import Loaded
from orchestrator.core.events import Listener
from orchestrator.core.roles import APP, WORKSPACE
from orchestrator.git.packing import tar_of
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.checking import checker_for
from orchestrator.lifecycle.health import without_receipt
from orchestrator.lifecycle.request import Request
from orchestrator.runtime.access import Access
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.states import ContainerState

_FILE = "orch-drill.txt"
# In a schema of its own, so that a tool which compares the app's schema with its models sees no difference.
_TABLE = "create schema orch_drill; create table orch_drill.changes (made_in text)"


class Side:
    def __init__(self, name: str, environment_id: str, worktree: Worktree, loaded: Loaded, listener: Listener) -> None:
        self.name = name
        self.id = environment_id
        self._worktree = worktree
        self._loaded = loaded
        self.environment = Environment(self.id, folder=worktree.path, listener=listener, aside=True, contract=loaded)
        self.handle = self.environment.handle
        self._open = ExitStack()

    def states(self) -> dict[str, ContainerState]:
        return Provisioner.of(self.handle).states()

    def change(self) -> Outcome:
        if drill := self._loaded.contract.drill:
            return self._run(getattr(drill, self.name))
        with self.environment.connect() as connection:
            connection.execute(_TABLE)
            connection.execute("insert into orch_drill.changes values (%s)", [self.id])
        if file := self._file:
            with tar_of({f"/{_FILE}": self.id.encode()}) as tar:
                self.handle.runtime.put(file[0], file[1], tar)
        return Outcome(True, f"added a row{' and a file' if file else ''}")

    def has_only_its_change(self) -> Outcome:
        if drill := self._loaded.contract.drill:
            return self._run(drill.both)
        with self.environment.connect() as connection:
            rows = [row[0] for row in connection.execute("select made_in from orch_drill.changes")]
        files = []
        if file := self._file:
            files.append((self.handle.runtime.read_file(file[0], posixpath.join(file[1], _FILE)) or b"").decode())
        is_own = rows == [self.id] and all(text == self.id for text in files)
        held = "its own change alone" if is_own else f"the changes of {', '.join(rows + files) or 'none'}"
        return Outcome(is_own, f"holds {held}", f"rows: {rows}\nfiles: {files}")

    def end_checks(self) -> None:
        """Lets go of the browser's profile, which `health` and `down` need."""
        self._open.close()

    @cached_property
    def _file(self) -> tuple[str, str] | None:
        """The app's container, and a folder that it can write to: its copy of the worktree, if it has one."""
        app = self.states()[APP]
        copy = self.handle.existing().get("volume", WORKSPACE)
        folders = [each.target for each in app.volumes if copy and each.source == copy.name and not each.read_only]
        folders += [] if app.is_read_only else ["/"]
        return (app.id, folders[0]) if folders else None

    @cached_property
    def _checker(self) -> Checker:
        """One for the whole drill, so that later checks have the earlier ones' cookies and captured values."""
        request = Request(self._loaded, aside=True)
        with self.handle.locked(), without_receipt(self.handle, self._worktree, request) as parts:
            plan = parts.plan
        owned = self.handle.existing()
        access = self._open.enter_context(closing(Access(self.handle.runtime, lambda: owned)))
        return self._open.enter_context(checker_for(self.handle, access, plan.resource_map().urls, plan.real.known()))

    def _run(self, checks: Sequence[Check]) -> Outcome:
        outcomes = {}
        for check in checks:
            outcomes[check.name] = self._checker.run(check)
            if not outcomes[check.name].passed:
                break
        evidence = "\n\n".join(f"{name}: {each.summary}\n{each.evidence}" for name, each in outcomes.items())
        failed = [f"{name}: {each.summary}" for name, each in outcomes.items() if not each.passed]
        return Outcome(not failed, ", ".join(failed or outcomes) or "no checks", evidence)
