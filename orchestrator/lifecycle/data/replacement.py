"""Puts the services on other data, on trial. The data that they had is untouched, and comes back if that fails."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orchestrator.core import concurrency, state
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import DATABASE
from orchestrator.git import checkpoints
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import guard
from orchestrator.lifecycle.data import datasets, files, server
from orchestrator.lifecycle.data.size import database_bytes
from orchestrator.lifecycle.services import pausing
from orchestrator.runtime.handle import Handle
from orchestrator.runtime.inventory import Resource
from orchestrator.runtime.labels import Checkpoint, Dataset, Transaction, Verb
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.states import ContainerState

if TYPE_CHECKING:
    from orchestrator.lifecycle.run import Run
    from orchestrator.plan.plan import Plan

REPLACING: tuple[Verb, ...] = ("reset", "restore", "import", "seed")
_NOT_THE_DATAS_FAULT = ("start", "verify-user-path")


@dataclass
class Replacement:
    handle: Handle
    verb: Verb
    transaction: Transaction | None = None
    _states: dict[str, ContainerState] = field(default_factory=dict)
    _running: list[str] | None = None
    _stopping: Future[None] | None = None

    def begin(
        self, provisioner: Provisioner, worktree: Worktree | None = None, commit: str | None = None
    ) -> Checkpoint:
        """Sets the data aside as a checkpoint, and with it the files if `commit` is to replace those.

        The database may still be stopping when this returns.
        """
        old = provisioner.inventory.dataset
        name = f"before-{self.verb}"
        size = concurrency.spawn(lambda: database_bytes(provisioner))
        self._states = provisioner.states()
        self._running = pausing.running(provisioner)
        self._stopping = pausing.halt_code(provisioner, meanwhile=size)
        self.transaction = datasets.begin(provisioner, self.verb, commit=commit)
        before = Checkpoint(
            id=self.transaction.id,
            name=name,
            number=datasets.next_number(provisioner.inventory, name),
            layers=old.layers if old else [],
            prefix=old.prefix if old else datasets.new_prefix(datasets.new_id()),
            bytes=size.result(),
        )
        return files.save(provisioner, worktree, before) if worktree and commit else datasets.put(provisioner, before)

    def switch(self, run: Run, provisioner: Provisioner, frozen: Sequence[str], *, is_fixture: bool = False) -> Dataset:
        """Makes the dataset that the run goes on with. The plan has the old containers' password and ports by now."""
        from orchestrator.lifecycle.services.retiring import retire

        assert self.transaction
        self.await_stop()
        server.stop(provisioner)
        old = provisioner.inventory.dataset
        for resource in _bound_to(provisioner, provisioner.inventory.of("volume", old.prefix) if old else []):
            if resource.role == DATABASE:
                provisioner.remove([resource], routine=True)
            else:
                retire(run, provisioner, resource)
        id = self.transaction.id
        return datasets.create(provisioner, id, frozen, datasets.new_prefix(id), is_fixture=is_fixture)

    def await_stop(self) -> None:
        if self._stopping:
            self._stopping.result()

    def keep(self) -> None:
        if self.transaction:
            datasets.commit(Provisioner.of(self.handle), self.transaction)

    def undo(self) -> None:
        """As far as can be, the services run again as they did, whatever the contract now says."""
        if self._running is None:
            return
        with suppress(OrchError):
            self.await_stop()
        provisioner = Provisioner.of(self.handle)
        if self.transaction:
            roll_back(provisioner, self.transaction)
        for role, old in self._states.items():
            resource = provisioner.get("container", role)
            if (not resource or resource.id != old.id) and _can_return(provisioner, old):
                provisioner.remove([resource], routine=True)
                provisioner.recreate(old.spec)
        pausing.resume(provisioner, self._running)


@contextmanager
def replacing(handle: Handle, verb: Verb, *, force: bool) -> Iterator[Replacement]:
    """With `force`, data that is in place stays although the services or the checks fail on it."""
    replacement = Replacement(handle, verb)
    try:
        yield replacement
    except BaseException as error:
        is_in_place = isinstance(error, OrchError) and error.phase in _NOT_THE_DATAS_FAULT
        if force and is_in_place:
            replacement.keep()
            raise
        with suppress(OrchError):  # The next `up` does the rest.
            replacement.undo()
        if isinstance(error, OrchError) and replacement.transaction:
            _say_undone(handle, error, verb, may_force=is_in_place)
        raise
    replacement.keep()


def roll_back(provisioner: Provisioner, transaction: Transaction) -> None:
    """Also for a transaction whose command was killed."""
    provisioner.tidy()
    dataset = provisioner.inventory.dataset
    if dataset and dataset.id == transaction.id and transaction.verb in ("build", *REPLACING):
        pausing.halt(provisioner)
        server.stop(provisioner)
        on_trial = datasets.on_trial(provisioner.inventory, transaction)
        provisioner.remove(_bound_to(provisioner, on_trial), routine=True)
    before = next((each for each in provisioner.inventory.stored(Checkpoint) if each.id == transaction.id), None)
    worktree = provisioner.handle.find_worktree(provisioner.owner) if transaction.commit and before else None
    if worktree and before and transaction.commit and not guard.protected_branch(worktree, provisioner.inventory):
        files.restore(provisioner, worktree, before, leave=checkpoints.edited_since(worktree, transaction.commit))
    datasets.abort(provisioner, transaction)


def state_limits(run: Run, plan: Plan, done: str) -> None:
    sidecars = [role for role, service in plan.services.items() if not service.is_code]
    if sidecars and done != "reset":
        run.limit(f"What {', '.join(sidecars)} kept outside a volume, as in memory, was not {done}.")
    if plan.app.binds:
        run.limit(f"Files that the app wrote to ignored folders of the workspace, such as uploads, were not {done}.")


def _bound_to(provisioner: Provisioner, volumes: Sequence[Resource]) -> list[Resource]:
    """The services that cannot go on with other data: they hold some of this, or have run once on it."""
    users = {each.id for each in provisioner.runtime.users("volume", (volume.name for volume in volumes))}
    return [
        resource
        for resource in provisioner.inventory.services.values()
        if resource.id in users or not resource.facts or resource.facts.once or not resource.facts.code
    ]


def _can_return(provisioner: Provisioner, old: ContainerState) -> bool:
    runtime = provisioner.runtime
    return bool(runtime.image(old.spec.image)) and all(runtime.find("volume", mount.source) for mount in old.volumes)


def _say_undone(handle: Handle, error: OrchError, verb: Verb, *, may_force: bool) -> None:
    """The usual next step would lead to the data that failed, which has gone."""
    error.message += f" The {verb} was undone, and the data is as it was."
    if error.code != "restore-failed":
        error.repair = f"Fix the cause, then {verb} again."
    if may_force:
        error.repair += " With --force, the new data stays although it is not ready."
    if error.receipt and error.receipt.error:
        error.receipt.error.message = error.message
        error.receipt.error.repair = error.repair
        with suppress(OSError):
            state.write_json(handle.folder.receipt, error.receipt.to_json())
